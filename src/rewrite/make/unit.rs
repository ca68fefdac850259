//! What one run of make reads: a Makefile and the files that it includes.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;

use regex_lite::Regex;
use wildmatch::WildMatch;

use super::syntax::{self, Kind, Operator, Statement, Syntax};
use crate::error::Result;
use crate::host::files;
use crate::host::text::Splice;
use crate::rewrite::changes::Rewrite;
use crate::rewrite::source::{Place, Source, nearness};

const CONFIG: &str = "Makefile.config";
const EXAMPLE: &str = "Makefile.config.example";
/// The default names of a Makefile, in the order that make tries them.
const NAMES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
const DEEPEST_INCLUDE: usize = 32;
const OTHER_PLATFORMS: [&str; 6] = ["hip", "rocm", "sycl", "opencl", "metal", "cpu"];
/// A variable or a call with none inside it, as in `mk/$(OS).mk`.
static COMPUTED_PART: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$[({][^$(){}]*[)}]").expect("the pattern is valid"));

/// The Makefile that make would read in a folder, unless CMake wrote it.
pub(crate) fn makefile_in(folder: &Path) -> Option<PathBuf> {
    let mut paths = NAMES.iter().map(|name| folder.join(name));
    let path = paths.find(|path| path.is_file())?;
    (!folder.join("cmake_install.cmake").exists()).then_some(path)
}

/// The Makefile.config in a folder, or the path that it will get if there is only its example.
pub(super) fn config_in(folder: &Path) -> Option<PathBuf> {
    files::named(folder, CONFIG).or(files::named(folder, EXAMPLE).map(|_| folder.join(CONFIG)))
}

pub(crate) fn is_make_file(path: &Path) -> bool {
    let name = files::name(path).to_lowercase();
    name.contains("makefile") || name.starts_with("make.") || name.ends_with(".mk")
}

pub(super) struct MakeFile {
    pub source: Source,
    pub syntax: Syntax,
}

impl MakeFile {
    fn new(source: Source) -> Rc<Self> {
        Rc::new(Self {
            syntax: Syntax::parse(&source.text.content),
            source,
        })
    }
}

/// A statement of a make file, at the point where one run of make reads it.
#[derive(Clone)]
pub(super) struct Line {
    pub file: Rc<MakeFile>,
    index: usize,
    /// Whether make always reads the line: neither it nor the `include` of its file is in a conditional.
    pub is_certain: bool,
}

impl Deref for Line {
    type Target = Statement;

    fn deref(&self) -> &Statement {
        &self.file.syntax.statements[self.index]
    }
}

impl Line {
    pub(super) fn source(&self) -> &Source {
        &self.file.source
    }

    pub(super) fn text(&self) -> &str {
        &self.source().text.content[self.value.clone()]
    }

    pub(super) fn replace_value(&self, value: &str) -> Splice {
        let gap = if self.value.is_empty() { " " } else { "" };
        (self.value.clone(), format!("{gap}{value}"))
    }

    pub(super) fn place(&self) -> Place<'_> {
        self.source().at(self.lines.start)
    }

    pub(super) fn name(&self) -> Option<&str> {
        match &self.kind {
            Kind::Assignment(name, _) => Some(name),
            _ => None,
        }
    }

    /// The assignment's operator. `A := $(A) more` counts as an append.
    pub(super) fn operator(&self) -> Option<Operator> {
        let Kind::Assignment(name, operator) = &self.kind else {
            return None;
        };
        let appends = *operator == Operator::Set && self.refers_to(name);
        Some(if appends { Operator::Append } else { *operator })
    }

    pub(super) fn is(&self, operator: Operator) -> bool {
        self.operator() == Some(operator)
    }

    pub(super) fn refers_to(&self, name: &str) -> bool {
        syntax::references(self.text()).any(|used| used == name)
    }

    /// What comes before the value, such as `override CUDA_ARCH :=`.
    pub(super) fn head(&self) -> &str {
        &self.source().text.content[self.lines.start..self.value.start]
    }

    /// Whether it is `:=`, which expands its value at once.
    pub(super) fn is_immediate(&self) -> bool {
        self.head().contains(":=")
    }

    pub(super) fn has_modifier(&self, modifier: &str) -> bool {
        self.head().split_whitespace().any(|word| word == modifier)
    }

    pub(super) fn runs_make(&self) -> bool {
        let is_make = |word: &str| {
            ["make", "$(MAKE)", "${MAKE}"].contains(&word.trim_start_matches(['@', '+', '-', '(']))
        };
        self.kind != Kind::Test && self.text().split_whitespace().any(is_make)
    }

    /// For a recipe line, the first line of its rule: `target: prerequisites`.
    pub(super) fn rule(&self) -> Option<&str> {
        let Kind::Recipe(rule) = self.kind else {
            return None;
        };
        Some(&self.source().text.content[self.file.syntax.statements[rule].value.clone()])
    }
}

pub(super) struct MakeUnit {
    /// The folder in which make runs.
    pub folder: PathBuf,
    pub files: Vec<Rc<MakeFile>>,
    pub lines: Vec<Line>,
    assignments: HashMap<String, Vec<usize>>,
    /// For each variable that some line calls, whether no call passes it options.
    plainly_called: OnceCell<HashMap<String, bool>>,
}

impl MakeUnit {
    /// The indices of the lines that assign to `name`, in order.
    pub(super) fn assignments(&self, name: &str) -> &[usize] {
        self.assignments.get(name).map_or(&[], Vec::as_slice)
    }

    pub(super) fn lines_of(&self, name: &str) -> impl DoubleEndedIterator<Item = &Line> + use<'_> {
        self.assignments(name).iter().map(|&at| &self.lines[at])
    }

    /// Whether the shell runs `line`: it is in a recipe, or in a `define` that is called with no options.
    pub(super) fn is_command(&self, line: &Line) -> bool {
        let plainly_called = self.plainly_called.get_or_init(|| {
            let mut found = HashMap::new();
            for call in self
                .lines
                .iter()
                .flat_map(|it| it.text().split("$(call ").skip(1))
            {
                let (name, arguments) = call.split_once(',').unwrap_or((call, ""));
                let mut values = self
                    .used_by([arguments])
                    .into_iter()
                    .flat_map(|it| self.lines_of(it))
                    .map(Line::text);
                let has_options = |text: &str| text.split([' ', ',']).any(|it| it.starts_with('-'));
                *found.entry(name.to_owned()).or_insert(true) &=
                    !has_options(arguments) && !values.any(has_options);
            }
            found
        });
        line.rule().is_some()
            || line.is(Operator::Define)
                && line.name().and_then(|it| plainly_called.get(it)) == Some(&true)
    }

    /// The first line of each rule: `target: prerequisites`.
    pub(super) fn rules(&self) -> impl Iterator<Item = &str> {
        let rules = self.lines.iter().filter(|line| line.kind == Kind::Rule);
        rules.map(Line::text)
    }

    /// The targets and prerequisites of the rules whose first one make takes for its default goal.
    pub(super) fn goals(&self) -> impl Iterator<Item = (&str, &str)> {
        let rules = self.rules().filter_map(|rule| rule.split_once(':'));
        rules.filter(|(it, _)| !it.starts_with('.') && !it.contains('%'))
    }

    pub(super) fn refers_to(&self, name: &str) -> bool {
        self.lines.iter().any(|line| line.refers_to(name))
    }

    pub(super) fn config(&self) -> Option<&Source> {
        self.files
            .iter()
            .map(|file| &file.source)
            .find(|source| source.is_machine_local)
    }

    /// The variables that `texts` use, directly or through others.
    pub(super) fn used_by<'u>(
        &'u self,
        texts: impl IntoIterator<Item = &'u str>,
    ) -> HashSet<&'u str> {
        let mut pending: Vec<_> = texts.into_iter().flat_map(syntax::references).collect();
        let mut used = HashSet::new();
        while let Some(name) = pending.pop() {
            if used.insert(name) {
                let values = self.lines_of(name).map(Line::text);
                pending.extend(values.flat_map(syntax::references));
            }
        }
        used
    }

    /// Returns this unit as make will read it once the planned edits are written.
    pub(super) fn edited(&self, known: &[PathBuf], rewrite: &Rewrite) -> Result<Self> {
        let edited = |file: &Rc<MakeFile>| match rewrite.edited(&file.source) {
            Some(text) => MakeFile::new(Source {
                text,
                ..file.source.clone()
            }),
            None => file.clone(),
        };
        let read = self
            .files
            .iter()
            .map(|file| (file.source.path.clone(), edited(file)))
            .collect();
        UnitReader { known, read }.unit(&self.files[0].source.path)
    }

    pub(super) fn runs_make(&self) -> bool {
        self.lines.iter().any(Line::runs_make)
    }

    /// The Makefiles that this unit runs make on, with `None` for each that cannot be known without running make.
    fn children(&self) -> Vec<Option<PathBuf>> {
        let mut children = Vec::new();
        for line in self.lines.iter().filter(|line| line.runs_make()) {
            let (words, mut folder) = (syntax::words(line.text()), self.folder.clone());
            let known = |path: &str| self.expand(path.trim_matches([';', '"']));
            for (index, word) in words.iter().enumerate() {
                let next = words.get(index + 1).copied();
                let subfolder = match word.trim_start_matches(['@', '+', '(']) {
                    "-C" | "cd" | "--directory" => next,
                    "-f" => {
                        let file = next.and_then(known).map(|it| files::real(&folder.join(it)));
                        let file = file.filter(|file| file.is_file() && is_make_file(file));
                        children.extend(file.map(Some));
                        continue;
                    }
                    word => word
                        .strip_prefix("-C")
                        .or(word.strip_prefix("--directory=")),
                };
                let Some(name) = subfolder else { continue };
                match known(name).map(|name| self.folder.join(name)) {
                    Some(found) if found.is_dir() => {
                        folder = files::real(&found);
                        children.extend(makefile_in(&folder).map(Some));
                    }
                    _ => children.push(None),
                }
            }
        }
        children
    }
}

/// Reads each file once, however many Makefiles include it.
pub(super) struct UnitReader<'t> {
    /// The make files in the project.
    known: &'t [PathBuf],
    read: HashMap<PathBuf, Rc<MakeFile>>,
}

impl<'t> UnitReader<'t> {
    pub(super) fn new(known: &'t [PathBuf]) -> Self {
        Self {
            known,
            read: HashMap::new(),
        }
    }

    /// Reads the Makefile `first` and, with `recurse`, the Makefiles that it runs make on.
    pub(super) fn units(&mut self, first: &Path, recurse: bool) -> Result<Vec<MakeUnit>> {
        let (mut units, mut pending) = (Vec::new(), vec![first.to_owned()]);
        let mut seen = HashSet::from([first.to_owned()]);
        while let Some(path) = pending.pop() {
            let unit = self.unit(&path)?;
            let mut children = if recurse { unit.children() } else { Vec::new() };
            if children.contains(&None) {
                let below = self.known.iter().filter(|it| it.starts_with(&unit.folder));
                children.extend(below.map(|path| makefile_in(path.parent()?)));
            }
            let children = children.into_iter().rev().flatten();
            pending.extend(children.filter(|path| seen.insert(path.clone())));
            units.push(unit);
        }
        Ok(units)
    }

    fn unit(&mut self, path: &Path) -> Result<MakeUnit> {
        let folder = path.parent().unwrap_or(path).to_owned();
        let mut unit = MakeUnit {
            folder,
            files: Vec::new(),
            lines: Vec::new(),
            assignments: HashMap::new(),
            plainly_called: OnceCell::new(),
        };
        self.include(&mut unit, path, true, 0)?;
        Ok(unit)
    }

    fn include(
        &mut self,
        unit: &mut MakeUnit,
        path: &Path,
        is_certain: bool,
        depth: usize,
    ) -> Result<()> {
        if depth > DEEPEST_INCLUDE || unit.files.iter().any(|file| file.source.path == path) {
            return Ok(());
        }
        let file = self.file(path)?;
        unit.files.push(file.clone());
        for (index, statement) in file.syntax.statements.iter().enumerate() {
            let line = Line {
                file: file.clone(),
                index,
                is_certain: is_certain && statement.branch.is_none(),
            };
            if let Some(name) = line.name() {
                let indices = unit.assignments.entry(name.to_owned()).or_default();
                indices.push(unit.lines.len());
            }
            unit.lines.push(line.clone());
            if line.kind == Kind::Include {
                let is_optional = !line.head().trim_start().starts_with("include");
                for word in syntax::words(line.text()) {
                    let expanded = unit.expand(word);
                    let found = self.find(unit, word, expanded.as_deref(), is_optional);
                    // Of the files that a computed name may mean, make reads only one.
                    let is_certain = line.is_certain && (found.len() == 1 || expanded.is_some());
                    for included in found {
                        self.include(unit, &included, is_certain, depth + 1)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The files that a word of an `include` stands for. One that `is_optional` and computed mostly names none.
    fn find(
        &self,
        unit: &MakeUnit,
        word: &str,
        expanded: Option<&str>,
        is_optional: bool,
    ) -> Vec<PathBuf> {
        let existing = |name: &str| {
            let path = files::tidy(&unit.folder.join(name));
            // Generated `.d` dependency files are numerous and hold no flags.
            if files::has_extension(&path, &["d"]) {
                return None;
            }
            match files::name(&path) {
                CONFIG => config_in(path.parent()?),
                _ => path.is_file().then_some(path),
            }
        };
        if let Some(names) = expanded.filter(|names| !names.contains('*')) {
            return names.split_whitespace().filter_map(existing).collect();
        }
        let starred = COMPUTED_PART.replace_all(word, "*");
        let pattern = files::tidy(&unit.folder.join(expanded.unwrap_or(&starred)));
        let (folder, name) = (pattern.parent(), WildMatch::new(files::name(&pattern)));
        let is_match = |it: &&PathBuf| it.parent() == folder && name.matches(files::name(it));
        let mut matching: Vec<_> = self.known.iter().filter(is_match).cloned().collect();
        // A computed name may mean a file for another maker's GPUs, which the build for CUDA does not read.
        matching.retain(|it| {
            !OTHER_PLATFORMS
                .iter()
                .any(|name| files::name(it).to_lowercase().contains(name))
        });
        let is_meant = !is_optional || expanded.is_some();
        if is_meant && !matching.is_empty() && files::name(&pattern) != "*" {
            return matching;
        }
        // The folder cannot be expanded, as in `$(shell pwd)/common.mk`, so take the nearest file with that ending.
        let mut pieces = word.trim_end_matches(')').rsplit([')', '}', '*']);
        let ending = pieces
            .next()
            .unwrap_or_default()
            .trim_start_matches(['/', '.']);
        let is_candidate = |path: &&PathBuf| !ending.is_empty() && path.ends_with(ending);
        let candidates = self.known.iter().filter(is_candidate).cloned();
        Vec::from_iter(candidates.max_by_key(|path| nearness(path, &unit.folder)))
    }

    fn file(&mut self, path: &Path) -> Result<Rc<MakeFile>> {
        if let Some(file) = self.read.get(path) {
            return Ok(file.clone());
        }
        let is_machine_local = files::name(path).eq_ignore_ascii_case(CONFIG);
        let is_missing = is_machine_local && !path.exists() && !path.is_symlink();
        let example = match path.parent() {
            Some(folder) if is_missing => files::named(folder, EXAMPLE),
            _ => None,
        };
        let text = Source::read(example.as_deref().unwrap_or(path))?.text;

        let source = Source {
            path: path.to_owned(),
            text,
            exists: example.is_none(),
            is_machine_local,
        };
        let file = MakeFile::new(source);
        self.read.insert(path.to_owned(), file.clone());
        Ok(file)
    }
}
