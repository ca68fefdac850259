//! CMake projects: the cache, and the scripts and presets that override it.

pub(crate) mod cache;
mod compiler;
mod dialect;
mod flags;
mod openpose;
mod presets;
mod scripts;
mod switches;
mod syntax;
mod variables;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use self::cache::{Cache, Version};
use self::dialect::{
    ARCHITECTURES, COMPILER, Dialect, FLAGS, Family, LEGACY_FLAGS, LEGACY_TOOLKIT, Value,
};
use self::presets::Presets;
pub(crate) use self::scripts::LISTS;
use self::scripts::Scripts;
use self::variables::Steering;
use super::changes::Rewrite;
use super::torch::{self, Installed};
use crate::arch::{Code, CudaVersion};
use crate::error::Result;
use crate::host::{files, process};
use crate::words;

const USUAL_BUILD_FOLDER: &str = "build";

/// One build folder, with its sources.
pub(crate) struct CmakeProject {
    cache: Cache,
    /// `None` where they are not on this machine.
    sources: Option<PathBuf>,
    scripts: Scripts,
    dialect: Dialect,
    /// The one that its first configure must go through.
    pub preset: Option<String>,
}

impl CmakeProject {
    /// `None` where it does not use CUDA. `known` lists the scripts below a folder.
    pub(super) fn of_cache(
        path: &Path,
        root: &Path,
        known: &dyn Fn(&Path) -> Vec<PathBuf>,
    ) -> Result<Option<Self>> {
        let cache = Cache::open(path)?;
        // The cache of a copied project names the original's sources.
        let noted = cache
            .source_folder()
            .filter(|_| cache.moved_from().is_none());
        let around = cache
            .folder()
            .ancestors()
            .take_while(|folder| folder.starts_with(root) || Some(*folder) == root.parent());
        let sources = noted
            .into_iter()
            .chain(around.map(Path::to_owned))
            .find(|folder| folder.join(LISTS).is_file());
        let presets = sources
            .as_deref()
            .filter(|_| cache.source_folder().is_none())
            .map(Presets::read)
            .transpose()?;
        let preset = presets
            .iter()
            .flat_map(Presets::choices)
            .find(|choice| choice.build_folder == cache.folder());
        // These two are large, and all their scripts yield to the cache.
        let is_known = |folder: &&PathBuf| {
            torch::is_checkout(folder) || folder.join("cmake/OpenCVDetectCUDA.cmake").exists()
        };
        let scripts = match sources.as_ref().filter(|folder| !is_known(folder)) {
            Some(folder) => {
                let toolchain = cache
                    .get("CMAKE_TOOLCHAIN_FILE")
                    .filter(|file| !file.is_empty())
                    .map(|file| folder.join(file))
                    .or_else(|| preset.as_ref()?.toolchain.clone());
                Scripts::read(
                    [folder.join(LISTS)].into_iter().chain(toolchain).collect(),
                    &known(folder),
                )?
            }
            None => Scripts::default(),
        };
        let dialect = Dialect::of(&cache, sources.as_deref(), &scripts);
        Ok(dialect.map(|dialect| Self {
            preset: preset.map(|preset| preset.name),
            cache,
            sources,
            scripts,
            dialect,
        }))
    }

    /// For sources that have no build folder yet.
    pub(super) fn unconfigured(
        folder: &Path,
        known: &dyn Fn(&Path) -> Vec<PathBuf>,
    ) -> Result<Option<Self>> {
        if !folder.join(LISTS).is_file() {
            return Ok(None);
        }
        let mut choices = Presets::read(folder)?.choices();
        let is_only = choices.len() == 1;
        choices.retain(|choice| {
            (is_only || choice.name == "default") && choice.build_folder.starts_with(folder)
        });
        let build_folder = choices
            .pop()
            .map_or(folder.join(USUAL_BUILD_FOLDER), |choice| {
                choice.build_folder
            });
        Self::of_cache(&build_folder.join(cache::NAME), folder, known)
    }

    /// As [`CmakeProject::unconfigured`], whatever the scripts say.
    pub(super) fn assumed(folder: &Path) -> Result<Option<Self>> {
        let dialect = Dialect {
            family: Family::Plain,
            has_language: true,
            is_legacy: false,
        };
        let cache = Cache::open(&folder.join(USUAL_BUILD_FOLDER).join(cache::NAME))?;
        let assumed = Self {
            preset: None,
            cache,
            sources: Some(folder.to_owned()),
            scripts: Scripts::default(),
            dialect,
        };
        Ok(folder.join(LISTS).is_file().then_some(assumed))
    }

    pub(crate) fn uses_find_cuda(&self) -> bool {
        self.dialect.is_legacy
    }

    pub(crate) fn build_folder(&self) -> &Path {
        self.cache.folder()
    }

    pub(crate) fn source_folder(&self) -> Option<&Path> {
        self.sources.as_deref()
    }

    /// The sources that its cache names.
    pub(super) fn noted_sources(&self) -> Option<PathBuf> {
        self.cache.source_folder()
    }

    pub(crate) fn moved_from(&self) -> Option<&str> {
        self.cache.moved_from()
    }

    pub(crate) fn is_usual(&self) -> bool {
        files::name(self.build_folder()) == USUAL_BUILD_FOLDER
    }

    /// `cmake --build` has `--parallel` from 3.12.
    pub(crate) fn lacks_parallel_builds(&self) -> bool {
        self.cache
            .version()
            .or_else(installed_version)
            .is_some_and(|version| version < (3, 12, 0))
    }

    pub(crate) fn is_generated(&self) -> bool {
        ["Makefile", "build.ninja"]
            .iter()
            .any(|name| self.build_folder().join(name).exists())
    }

    /// False for a folder that was configured for the CPU.
    pub(super) fn has_found_cuda(&self) -> bool {
        [
            ARCHITECTURES,
            COMPILER,
            LEGACY_FLAGS,
            LEGACY_TOOLKIT,
            "CUDA_ARCH_NAME",
            torch::LIST,
        ]
        .iter()
        .any(|name| self.cache.has(name))
    }

    pub(super) fn kind(&self) -> &'static str {
        self.dialect.name()
    }

    pub(super) fn toolkits(&self) -> Vec<(PathBuf, String)> {
        compiler::configured(&self.cache, &self.scripts)
    }

    pub(super) fn host_compiler(&self) -> Option<String> {
        compiler::host_compiler(&self.cache)
    }

    pub(super) fn mentions(&self, text: &str) -> bool {
        self.cache.source.text.content.contains(text) || self.scripts.mention(text)
    }

    /// The release of a cache that was written on another machine.
    pub(super) fn foreign_release(&self) -> Option<CudaVersion> {
        compiler::noted_release(&self.cache).filter(|_| self.is_foreign())
    }

    fn is_foreign(&self) -> bool {
        self.cache.is_from_windows() && !cfg!(windows)
    }

    /// The prebuilt PyTorch that it links.
    pub(super) fn torch(&self) -> Option<Installed> {
        Installed::at(Path::new(self.cache.get("Torch_DIR")?).ancestors().nth(3)?)
    }

    pub(super) fn rewrite(&self, rewrite: &mut Rewrite) -> Result<()> {
        let (cache, scripts, dialect) = (&self.cache, &self.scripts, &self.dialect);
        let is_windows = cfg!(windows) || cache.is_from_windows();
        let version = cache
            .version()
            .or_else(|| (dialect.has_language && !self.is_foreign()).then(installed_version)?);
        let listed =
            |(name, value): (&str, Value)| value.codes(cache.get(name).unwrap_or_default());
        let listed: Vec<Code> = dialect
            .variables(&rewrite.plan, None, is_windows)
            .into_iter()
            .flat_map(listed)
            .collect();
        let wanted = rewrite.wanted(&listed, &cache.source);
        let mut variables = dialect.variables(&wanted, version, is_windows);

        flags::rewrite(scripts, cache, dialect, rewrite);
        if dialect.family == Family::Plain {
            let selections = Steering::of_selections(scripts, cache);
            variables.extend(
                selections
                    .rewrite(rewrite)?
                    .into_iter()
                    .map(|name| (name, Value::List(crate::flags::List::Torch))),
            );
        }
        for index in 0..variables.len() {
            match variables[index] {
                (name, Value::Flags { has_plan: true }) => flags::complete(scripts, name, rewrite),
                (_, Value::Flags { .. }) => {}
                (name, value) => {
                    let own =
                        Steering::of_variable(scripts, cache, name, value).rewrite(rewrite)?;
                    variables.extend(own.into_iter().map(|name| (name, value)));
                }
            }
        }
        let per_configuration =
            cache
                .entries()
                .into_iter()
                .map(|entry| entry.name)
                .filter(|name| {
                    [FLAGS, LEGACY_FLAGS].iter().any(|flags| {
                        name.strip_prefix(flags)
                            .is_some_and(|rest| rest.starts_with('_') && !rest.contains('-'))
                    })
                });
        variables.extend(per_configuration.map(|name| (name, Value::Flags { has_plan: false })));
        for &(name, value) in &variables {
            let old = cache.get(name);
            let new = value.spell(name, old, &wanted)?;
            let is_void =
                matches!(value, Value::Flags { has_plan: false }) && old.unwrap_or_default() == new;
            let is_open = name == ARCHITECTURES
                && rewrite.is_detected
                && old.is_some_and(|old| serves_this_machine(old, &wanted));
            if !is_void && !is_open {
                cache.set(name, "STRING", &new, rewrite);
            }
        }
        if let Some(sources) = &self.sources {
            let presets = Presets::read(sources)?;
            let is_apart = |choice: &presets::Choice| {
                !choice.build_folder.join(cache::NAME).exists()
                    && choice.build_folder != self.build_folder()
            };
            if presets.choices().iter().any(is_apart) {
                rewrite.may_override("a preset with a build folder of its own: run `archfit fix` again once that is configured".to_owned());
            }
            presets.rewrite(
                self.build_folder(),
                cache.source_folder().is_none(),
                &variables,
                rewrite,
            )?;
        }
        self.point_at_own_settings(&variables, rewrite);
        rewrite.may_override("-D on cmake's command line, or deleting the build folder".to_owned());
        switches::rewrite(cache, scripts, dialect, rewrite);
        if !self.is_foreign() {
            compiler::rewrite(cache, scripts, dialect, rewrite)?;
        }
        self.check_bundled(is_windows, rewrite)
    }

    /// A project whose list could not be edited often has a setting of its own for it.
    fn point_at_own_settings(&self, set: &[(&str, Value)], rewrite: &mut Rewrite) {
        let is_for_gpus = |name: &str| {
            ["CUDA_ARCH", "GPU_ARCH", "COMPUTE", "GENCODE"]
                .iter()
                .any(|part| name.contains(part))
                || name.ends_with("SM") && name.len() < 4
        };
        let declared = self.scripts.calls().filter_map(|call| match call.name() {
            "option" => call.texts().next(),
            _ => call
                .assignment()
                .filter(|set| set.is_cached)
                .map(|set| set.name),
        });
        let own: BTreeSet<_> = declared
            .filter(|name| is_for_gpus(name) && set.iter().all(|(other, _)| other != name))
            .collect();
        if rewrite.has_obstacles() && !own.is_empty() {
            let numbers = words::join(rewrite.plan.sass.iter().map(|code| code.arch), ";");
            rewrite.warn(format!("the project has its own setting for GPUs, {}: giving it `{numbers}` with cmake's -D may do", words::list(own)));
        }
    }

    fn check_bundled(&self, is_windows: bool, rewrite: &mut Rewrite) -> Result<()> {
        if let Some(torch) = self.torch() {
            torch.check(rewrite);
        }
        if self.dialect.family != Family::OpenPose {
            return Ok(());
        }
        openpose::check_prebuilt(&self.cache, self.source_folder(), is_windows, rewrite);
        // OpenPose passes its lists on, but not its toolkit.
        match openpose::inner_cache(self.build_folder()) {
            Some(path) => {
                let dialect = Dialect {
                    family: Family::Caffe,
                    has_language: false,
                    is_legacy: true,
                };
                Self {
                    preset: None,
                    cache: Cache::open(&path)?,
                    sources: None,
                    scripts: Scripts::default(),
                    dialect,
                }
                .rewrite(rewrite)
            }
            None => {
                let toolkit = rewrite.plan.toolkit.as_ref().filter(|_| !is_windows);
                rewrite.notes.environment.extend(toolkit.map(|toolkit| {
                    (
                        "CUDA_BIN_PATH".to_owned(),
                        toolkit.path.display().to_string(),
                    )
                }));
                Ok(())
            }
        }
    }

    pub(super) fn rebuild(&self, rewrite: &Rewrite) -> String {
        let build = rewrite.argument(self.build_folder());
        match &self.sources {
            Some(sources) if self.preset.is_some() => {
                let preset = words::shell_word(self.preset.as_deref().unwrap_or_default());
                format!(
                    "cmake -S {} --preset {preset} && cmake --build {build}",
                    rewrite.argument(sources)
                )
            }
            Some(sources) if self.cache.source_folder().is_none() => format!(
                "cmake -S {} -B {build} && cmake --build {build}",
                rewrite.argument(sources)
            ),
            _ => format!("cmake --build {build}"),
        }
    }
}

/// These leave the choice to nvcc, which is right for a GPU that was detected.
fn serves_this_machine(value: &str, plan: &crate::resolve::Plan) -> bool {
    let is_tegra = plan
        .gpus
        .iter()
        .any(|gpu| plan.architectures().is_tegra(gpu.cc));
    matches!(value, "all" | "native") || value == "all-major" && !is_tegra
}

/// That of the `cmake` on PATH.
fn installed_version() -> Option<Version> {
    let banner = process::query(&which::which("cmake").ok()?, &["--version"])
        .ok()?
        .output;
    let mut numbers = banner
        .split_once("version ")?
        .1
        .split(|c: char| !c.is_ascii_digit())
        .map(str::parse);
    Some((
        numbers.next()?.ok()?,
        numbers.next()?.ok()?,
        numbers.next()?.ok()?,
    ))
}
