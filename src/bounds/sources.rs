//! A project's source files, and what each can see of the others.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::lexer::Macro;
use super::unit::Unit;
use crate::host::{files, text::Text};

const COMPILED: [&str; 5] = ["cu", "cpp", "cc", "cxx", "c"];
const HEADERS: [&str; 11] = [
    "cuh", "h", "hpp", "hxx", "hh", "inl", "inc", "ipp", "tpp", "txx", "tcc",
];

pub(super) struct Sources {
    pub files: Vec<(PathBuf, Text)>,
    /// Why some source was not read. A launch may hide there.
    pub gaps: Vec<String>,
}

impl Sources {
    pub(super) fn read(root: &Path) -> Self {
        let tree = files::walk(root, files::is_project_folder);
        let mut sources = Self {
            files: Vec::new(),
            gaps: tree.errors.iter().map(ToString::to_string).collect(),
        };
        let is_source = |path: &Path| has_extension(path, &COMPILED) || is_header(path);
        let (mut pending, mut others): (Vec<_>, Vec<_>) =
            tree.files.into_iter().partition(|path| is_source(path));
        // Then whatever those include, under any name.
        while !pending.is_empty() {
            let mut included = HashSet::new();
            for path in pending {
                match Text::read(&path) {
                    Ok(text) => {
                        let lines = text.content.lines().filter(|line| {
                            line.trim_start().starts_with('#') && line.contains("include")
                        });
                        included.extend(
                            lines
                                .filter_map(|line| line.split(['"', '<', '>']).nth(1))
                                .map(file_key),
                        );
                        sources.files.push((path, text));
                    }
                    Err(error) => sources.gaps.push(error.to_string()),
                }
            }
            // A name with no extension is a standard header's, or by chance a program's.
            let is_included = |path: &PathBuf| {
                path.extension().is_some() && included.contains(&file_key(files::name(path)))
            };
            (pending, others) = others.into_iter().partition(is_included);
        }
        let leads_out = |link: &&PathBuf| {
            (link.is_dir() || is_source(link)) && !files::real(link).starts_with(root)
        };
        sources.gaps.extend(
            tree.symlinks
                .iter()
                .filter(leads_out)
                .map(|link| format!("`{}` leads out of the project", link.display())),
        );
        sources
    }
}

pub(crate) fn is_header(path: &Path) -> bool {
    has_extension(path, &HEADERS)
}

/// The include path is not known, so a file is known by its name alone.
fn file_key(include: &str) -> String {
    include
        .rsplit(['/', '\\'])
        .next()
        .unwrap_or(include)
        .to_lowercase()
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| {
        extensions
            .iter()
            .any(|other| own.eq_ignore_ascii_case(other))
    })
}

/// The sources, lexed. A file is known by its place in [`Sources::files`].
pub(super) struct Index<'a> {
    pub sources: &'a Sources,
    pub units: Vec<Unit<'a>>,
    includes: Vec<Vec<usize>>,
    included_by: Vec<Vec<usize>>,
}

impl<'a> Index<'a> {
    pub(super) fn new(sources: &'a Sources) -> Self {
        let units: Vec<_> = sources
            .files
            .iter()
            .map(|(_, text)| Unit::new(&text.content))
            .collect();
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for (file, (path, _)) in sources.files.iter().enumerate() {
            by_name
                .entry(file_key(files::name(path)))
                .or_default()
                .push(file);
        }
        let named = |include: &&str| by_name.get(&file_key(include));
        let includes: Vec<Vec<_>> = units
            .iter()
            .map(|unit| {
                unit.lexed
                    .includes
                    .iter()
                    .filter_map(named)
                    .flatten()
                    .copied()
                    .collect()
            })
            .collect();
        let mut included_by = vec![Vec::new(); units.len()];
        for (file, targets) in includes.iter().enumerate() {
            targets
                .iter()
                .for_each(|&target| included_by[target].push(file));
        }
        Self {
            sources,
            units,
            includes,
            included_by,
        }
    }

    /// False for a file that code outside the project could include.
    pub(super) fn is_compiled(&self, file: usize) -> bool {
        has_extension(&self.sources.files[file].0, &COMPILED)
    }

    /// The files that may be compiled together with `file`.
    pub(super) fn visible_from(&self, file: usize) -> BTreeSet<usize> {
        reach(
            &self.includes,
            reach(&self.included_by, BTreeSet::from([file])),
        )
    }

    pub(super) fn macros(&self) -> impl Iterator<Item = &Macro<'a>> {
        self.units.iter().flat_map(|unit| &unit.lexed.macros)
    }

    /// The macros that pass `test`, and those that use them.
    pub(super) fn macros_leading_to(&self, test: impl Fn(&Macro<'a>) -> bool) -> HashSet<&'a str> {
        let mut found: HashSet<_> = self
            .macros()
            .filter(|definition| test(definition))
            .map(|definition| definition.name)
            .collect();
        loop {
            let is_new_user = |definition: &&Macro<'a>| {
                !found.contains(definition.name)
                    && definition
                        .body
                        .iter()
                        .any(|token| found.contains(token.text))
            };
            let users: Vec<_> = self
                .macros()
                .filter(is_new_user)
                .map(|definition| definition.name)
                .collect();
            if users.is_empty() {
                return found;
            }
            found.extend(users);
        }
    }
}

fn reach(edges: &[Vec<usize>], mut seen: BTreeSet<usize>) -> BTreeSet<usize> {
    let mut pending: Vec<_> = seen.iter().copied().collect();
    while let Some(file) = pending.pop() {
        pending.extend(edges[file].iter().filter(|&&next| seen.insert(next)));
    }
    seen
}
