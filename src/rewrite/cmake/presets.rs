//! CMakePresets.json, whose variables overwrite the cache at each `cmake --preset`. The format is defined in
//! <https://cmake.org/cmake/help/latest/manual/cmake-presets.7.html>.
//!
//! ```text
//! {"configurePresets": [{"name": "default", "cacheVariables": {"CMAKE_CUDA_ARCHITECTURES": "75"}}]}
//! ```

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::dialect::{ARCHITECTURES, Value};
use crate::error::Result;
use crate::host::{env, files};
use crate::rewrite::changes::Rewrite;
use crate::rewrite::source::Source;
use crate::rewrite::torch;

const SHARED: &str = "CMakePresets.json";
const OWN: &str = "CMakeUserPresets.json";
/// The limit on macro expansions in one path, because an environment variable may refer to itself.
const MOST_MACROS: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File<'a> {
    #[serde(default)]
    include: Vec<String>,
    #[serde(default, borrow)]
    configure_presets: Vec<Preset<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Preset<'a> {
    name: String,
    #[serde(default)]
    hidden: bool,
    /// The parent presets: either one name or an array of names.
    #[serde(default)]
    inherits: serde_json::Value,
    generator: Option<String>,
    binary_dir: Option<String>,
    toolchain_file: Option<String>,
    #[serde(default, borrow)]
    cache_variables: BTreeMap<String, &'a RawValue>,
    #[serde(default, borrow)]
    environment: BTreeMap<String, &'a RawValue>,
}

impl<'a> Preset<'a> {
    /// The value that the preset gives a cache variable, or gives the environment variable that initialises it.
    fn value_of(&self, name: &str, is_in_environment: bool) -> Option<&'a RawValue> {
        let value = match name {
            _ if !is_in_environment => self.cache_variables.get(name),
            ARCHITECTURES => self.environment.get("CUDAARCHS"),
            torch::LIST => self.environment.get(name),
            _ => None,
        };
        text_of(value?)
    }
}

type Defined<'a> = (&'a Source, Preset<'a>);

/// A preset that users can name.
pub(super) struct Choice {
    pub name: String,
    pub build_folder: PathBuf,
    pub toolchain: Option<PathBuf>,
}

pub(super) struct Presets {
    folder: PathBuf,
    sources: Vec<Source>,
}

impl Presets {
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let (mut sources, mut pending) = (
            Vec::<Source>::new(),
            vec![folder.join(SHARED), folder.join(OWN)],
        );
        while let Some(path) = pending.pop() {
            if path.is_file() && sources.iter().all(|source| source.path != path) {
                let source = Source {
                    is_machine_local: files::name(&path) == OWN,
                    ..Source::read(&path)?
                };
                let included =
                    serde_json::from_str::<File<'_>>(&source.text.content).map(|file| file.include);
                pending.extend(
                    included
                        .iter()
                        .flatten()
                        .map(|name| files::tidy(&source.folder().join(name))),
                );
                sources.push(source);
            }
        }
        Ok(Self {
            folder: folder.to_owned(),
            sources,
        })
    }

    /// The presets that are not hidden and whose build folder can be worked out.
    pub(super) fn choices(&self) -> Vec<Choice> {
        let parsed = self.sources.iter().filter_map(|source| {
            Some((
                source,
                serde_json::from_str::<File<'_>>(&source.text.content).ok()?,
            ))
        });
        let presets: Vec<_> = parsed
            .flat_map(|(source, file)| {
                file.configure_presets
                    .into_iter()
                    .map(move |preset| (source, preset))
            })
            .collect();
        let choice = |preset: &Defined<'_>| {
            let in_variables = |preset: &Preset<'_>| {
                serde_json::from_str(
                    text_of(preset.cache_variables.get("CMAKE_TOOLCHAIN_FILE")?)?.get(),
                )
                .ok()
            };
            let toolchain = inherited(&presets, preset, |(source, preset)| {
                let file = preset.toolchain_file.clone();
                Some((*source, file.or_else(|| in_variables(preset))?))
            });
            let toolchain =
                toolchain.and_then(|(source, file)| self.path(&file, source, &presets, preset));
            Some(Choice {
                name: preset.1.name.clone(),
                build_folder: self.build_folder(&presets, preset)?,
                toolchain,
            })
        };
        presets
            .iter()
            .filter(|(_, preset)| !preset.hidden)
            .filter_map(choice)
            .collect()
    }

    /// Edits the presets that configure `build_folder`; with `is_new`, also a variable that only one preset defines.
    /// Other presets may be meant for other GPUs, so they are only reported.
    pub(super) fn rewrite(
        &self,
        build_folder: &Path,
        is_new: bool,
        variables: &[(&str, Value)],
        rewrite: &mut Rewrite,
    ) -> Result<()> {
        let mut presets = Vec::new();
        for source in &self.sources {
            match serde_json::from_str::<File<'_>>(&source.text.content) {
                Ok(file) => presets.extend(
                    file.configure_presets
                        .into_iter()
                        .map(|preset| (source, preset)),
                ),
                Err(cause)
                    if variables
                        .iter()
                        .any(|(name, _)| source.text.content.contains(name)) =>
                {
                    rewrite.obstruct(format!(
                        "`{}` may override the cache, and is not plain JSON: {cause}",
                        rewrite.shown(&source.path)
                    ));
                }
                Err(_) => {}
            }
        }
        let places = variables
            .iter()
            .flat_map(|variable| [(*variable, false), (*variable, true)]);
        for ((name, value), is_in_environment) in places {
            let definitions = presets
                .iter()
                .filter(|(_, preset)| preset.value_of(name, is_in_environment).is_some())
                .count();
            let visible = presets.iter().filter(|(_, preset)| !preset.hidden);
            let is_own = |preset: &Defined<'_>| {
                self.build_folder(&presets, preset)
                    .is_some_and(|folder| folder == build_folder)
            };
            for used in visible {
                let defines = |(source, preset): &Defined<'_>| {
                    Some((
                        source.path.clone(),
                        source
                            .text
                            .place_of(preset.value_of(name, is_in_environment)?.get()),
                    ))
                };
                let Some((path, range)) = inherited(&presets, used, defines) else {
                    continue;
                };
                let Some(source) = self.sources.iter().find(|source| source.path == path) else {
                    continue;
                };
                let old: String =
                    serde_json::from_str(&source.text.content[range.clone()]).unwrap_or_default();
                // The preset's `CUDAARCHS` environment variable is edited in a later pass of this loop.
                if old == "$env{CUDAARCHS}"
                    && inherited(&presets, used, |(_, it)| it.value_of(name, true)).is_some()
                {
                    continue;
                }
                let is_edited = is_own(used) || is_new && definitions == 1;
                let wanted = if is_edited {
                    rewrite.wanted(&value.codes(&old), source)
                } else {
                    rewrite.plan.clone()
                };
                let new = value.spell(name, Some(&old), &wanted)?;
                if new != old && !is_edited {
                    rewrite.may_override(format!(
                        "`cmake --preset {}`, which sets {name} to `{old}`",
                        used.1.name
                    ));
                } else if is_edited && (new != old || matches!(value, Value::List(_))) {
                    let splice = (new != old).then(|| {
                        (
                            range.clone(),
                            serde_json::Value::from(new.clone()).to_string(),
                        )
                    });
                    rewrite.set(source.at(range.start), name, &new, Vec::from_iter(splice));
                }
            }
        }
        Ok(())
    }

    fn build_folder(&self, presets: &[Defined<'_>], preset: &Defined<'_>) -> Option<PathBuf> {
        let defined = |(source, preset): &Defined<'_>| {
            Some((source.path.clone(), preset.binary_dir.clone()?))
        };
        let (file, path) = inherited(presets, preset, defined)?;
        let source = self.sources.iter().find(|source| source.path == file)?;
        self.path(&path, source, presets, preset)
    }

    /// Expands the macros in `path`, which is written in `source`, for `preset`. Returns `None` for an unknown macro.
    fn path(
        &self,
        path: &str,
        source: &Source,
        presets: &[Defined<'_>],
        preset: &Defined<'_>,
    ) -> Option<PathBuf> {
        let mut path = path.to_owned();
        for _ in 0..MOST_MACROS {
            let starts = ["${", "$env{", "$penv{", "$vendor{"]
                .iter()
                .filter_map(|it| path.find(it));
            let Some(start) = starts.min() else {
                return Some(files::real(&files::tidy(&self.folder.join(path))));
            };
            let end = start + path[start..].find('}')?;
            let value = match path[start + 1..end].split_once('{')? {
                ("", "sourceDir") => self.folder.to_str()?.to_owned(),
                ("", "sourceParentDir") => self.folder.parent()?.to_str()?.to_owned(),
                ("", "sourceDirName") => files::name(&self.folder).to_owned(),
                ("", "fileDir") => source.folder().to_str()?.to_owned(),
                ("", "presetName") => preset.1.name.clone(),
                ("", "generator") => inherited(presets, preset, |(_, it)| it.generator.clone())?,
                ("", "hostSystemName") => {
                    if cfg!(windows) { "Windows" } else { "Linux" }.to_owned()
                }
                ("env", name) => {
                    let own =
                        inherited(presets, preset, |(_, it)| it.environment.get(name).copied());
                    let own = own.and_then(|value| serde_json::from_str(value.get()).ok());
                    own.or_else(|| env::text(name)).unwrap_or_default()
                }
                ("penv", name) => env::text(name).unwrap_or_default(),
                _ => return None,
            };
            path.replace_range(start..=end, &value);
        }
        None
    }
}

/// Calls `ask` on a preset and then on its ancestors, in CMake's order, and returns the first `Some`.
fn inherited<'a, T>(
    presets: &[Defined<'a>],
    first: &Defined<'a>,
    ask: impl Fn(&Defined<'a>) -> Option<T>,
) -> Option<T> {
    let (mut pending, mut seen) = (vec![first], HashSet::new());
    while let Some(next) = pending.pop() {
        if let Some(answer) = ask(next) {
            return Some(answer);
        }
        let inherits = &next.1.inherits;
        let names = inherits
            .as_array()
            .map_or(std::slice::from_ref(inherits), Vec::as_slice);
        let names = names
            .iter()
            .rev()
            .filter_map(|name| name.as_str())
            .filter(|name| seen.insert(*name));
        pending.extend(
            names.filter_map(|name| presets.iter().find(|(_, preset)| preset.name == name)),
        );
    }
    None
}

/// The string of `"text"` or of `{"value": "text"}`.
fn text_of(variable: &RawValue) -> Option<&RawValue> {
    let typed = serde_json::from_str::<BTreeMap<String, &RawValue>>(variable.get()).ok();
    let value = typed.map_or(Some(variable), |typed| typed.get("value").copied())?;
    value.get().starts_with('"').then_some(value)
}
