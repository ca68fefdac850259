//! The CMake code that a project's configure step reads.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::syntax::{self, Argument, ParsedCommand};
use crate::error::Result;
use crate::host::files;
use crate::rewrite::source::{Place, Source, nearness};

pub(crate) const LISTS: &str = "CMakeLists.txt";
const DEEPEST_BLOCK: usize = 256;

struct CmakeScript {
    source: Source,
    commands: Vec<ParsedCommand>,
}

#[derive(Default)]
pub(super) struct Scripts(Vec<CmakeScript>);

/// A CMake command, together with the script that contains it.
#[derive(Clone, Copy)]
pub(super) struct Call<'s> {
    script: &'s CmakeScript,
    command: &'s ParsedCommand,
}

/// A command that assigns to a variable, such as `set(NAME values…)` or `list(APPEND NAME values…)`.
pub(super) struct Assignment<'s> {
    pub name: &'s str,
    pub values: &'s [Argument],
    pub is_append: bool,
    /// Whether it is a `set(… CACHE …)` that only gives a default, so that an existing cache entry wins.
    pub is_cached: bool,
}

impl<'s> Call<'s> {
    pub(super) fn name(self) -> &'s str {
        &self.command.name
    }

    pub(super) fn source(self) -> &'s Source {
        &self.script.source
    }

    pub(super) fn range(self) -> Range<usize> {
        self.command.range.clone()
    }

    pub(super) fn place(self) -> Place<'s> {
        self.source().at(self.command.range.start)
    }

    pub(super) fn code(self) -> &'s str {
        &self.source().text.content[self.range()]
    }

    pub(super) fn arguments(self) -> &'s [Argument] {
        &self.command.arguments
    }

    pub(super) fn text(self, argument: &Argument) -> &'s str {
        &self.source().text.content[argument.inner.clone()]
    }

    pub(super) fn texts(self) -> impl Iterator<Item = &'s str> + Clone {
        self.arguments()
            .iter()
            .map(move |argument| self.text(argument))
    }

    pub(super) fn first(self) -> Option<&'s str> {
        self.texts().next()
    }

    /// The arguments read as names of variables, so that `NAME` and `${NAME}` are alike.
    pub(super) fn variables(self) -> impl Iterator<Item = &'s str> {
        self.texts().map(|it| syntax::reference(it).unwrap_or(it))
    }

    /// The arguments as the list that CMake makes of them.
    pub(super) fn list(self, arguments: &[Argument]) -> String {
        crate::words::join(arguments.iter().map(|argument| self.text(argument)), ";")
    }

    /// Whether an `option` is on by default, or may be so through a variable.
    pub(super) fn may_be_on(self) -> bool {
        let value = self.texts().nth(2).unwrap_or_default();
        syntax::is_true(value) || value.contains('$')
    }

    pub(super) fn has(self, word: &str) -> bool {
        self.texts().any(|text| text == word)
    }

    /// The `if`, loop and function commands that enclose this command, innermost first.
    pub(super) fn blocks(self) -> impl Iterator<Item = Self> {
        let parent = |call: &Self| {
            Some(Self {
                command: &call.script.commands[call.command.parent?],
                ..*call
            })
        };
        std::iter::successors(parent(&self), parent).take(DEEPEST_BLOCK)
    }

    /// Whether this command has always run by the time that `other` runs.
    pub(super) fn precedes(self, other: Self) -> bool {
        let block = |call: Self| call.blocks().next().map(Self::range);
        // An `else` is not inside its `if`, though that is its parent.
        let mut around = std::iter::once(other)
            .chain(other.blocks())
            .filter(|call| !call.name().starts_with("else"));
        std::ptr::eq(self.script, other.script)
            && self.range().start < other.range().start
            && around.any(|call| block(call) == block(self))
    }

    /// Whether an `if` lets this command run only when one of `names` is unset or has some particular value.
    pub(super) fn is_guarded_by(self, names: &[&str]) -> bool {
        let inner = std::iter::once(self).chain(self.blocks());
        inner.zip(self.blocks()).any(|(inner, block)| {
            let texts: Vec<_> = block.texts().collect();
            let tests_one = |texts: &[&str]| {
                let mut tested = texts
                    .iter()
                    .flat_map(|it| syntax::references(it).chain([*it]));
                tested.any(|name| names.contains(&name))
            };
            if !block.name().ends_with("if") || !tests_one(&texts) {
                return false;
            }
            let asks_if_set = block.texts().filter(|text| *text != "DEFINED").count() == 1;
            let asks_if_unset = block.first() == Some("NOT") && block.arguments().len() <= 3;
            match inner.name().starts_with("else") {
                true => !asks_if_unset,
                false => !asks_if_set && texts.split(|it| *it == "OR").all(tests_one),
            }
        })
    }

    pub(super) fn assignment(self) -> Option<Assignment<'s>> {
        let is_append = match (self.name(), self.first()?) {
            ("set", _) => false,
            ("list" | "string", "APPEND" | "PREPEND") => true,
            _ => return None,
        };
        let (name, rest) = self.arguments()[usize::from(is_append)..].split_first()?;
        let name = self.text(name);
        let end = rest
            .iter()
            .position(|argument| matches!(self.text(argument), "CACHE" | "PARENT_SCOPE"));
        let values = &rest[..end.unwrap_or(rest.len())];
        let keeps_old = values
            .iter()
            .any(|value| syntax::refers_to(self.text(value), name));
        let is_cached = self.has("CACHE") && !self.has("FORCE") && !self.has("INTERNAL");
        Some(Assignment {
            name,
            values,
            is_append: is_append || keeps_old,
            is_cached,
        })
    }
}

impl Scripts {
    /// Reads the CMakeLists.txt in `root`, the toolchain file, and the scripts that they reach by `add_subdirectory`,
    /// `include` and `find_package`. `known` lists the project's scripts.
    pub(super) fn read(root: &Path, toolchain: Option<PathBuf>, known: &[PathBuf]) -> Result<Self> {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for path in known {
            by_name.entry(files::name(path)).or_default().push(path);
        }
        let (mut scripts, mut seen) = (Vec::new(), HashSet::new());
        let mut pending: Vec<_> = toolchain.into_iter().chain([root.join(LISTS)]).collect();
        while let Some(path) = pending.pop() {
            if !path.is_file() || !seen.insert(files::real(&path)) {
                continue;
            }
            let source = Source::read(&path)?;
            let script = CmakeScript {
                commands: syntax::commands(&source.text.content),
                source,
            };
            let reached = |call| reached_by(call, root, &by_name);
            let next: Vec<_> = script.calls().flat_map(reached).collect();
            pending.extend(next.into_iter().rev());
            scripts.push(script);
        }
        Ok(Self(scripts))
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = Call<'_>> {
        self.0.iter().flat_map(CmakeScript::calls)
    }

    /// The commands with this name, which must be in lower case.
    pub(super) fn named(&self, name: &str) -> impl Iterator<Item = Call<'_>> {
        self.calls().filter(move |call| call.name() == name)
    }

    /// The commands of the top-level CMakeLists.txt.
    pub(super) fn top_calls(&self) -> impl Iterator<Item = Call<'_>> {
        self.0.iter().take(1).flat_map(CmakeScript::calls)
    }

    pub(super) fn assignments<'s>(&'s self, name: &str) -> Vec<(Call<'s>, Assignment<'s>)> {
        let naming = self.0.iter().filter(|script| script.source.contains(name));
        let all = naming
            .flat_map(CmakeScript::calls)
            .filter_map(|call| Some((call, call.assignment()?)));
        all.filter(|(_, assignment)| assignment.name == name)
            .collect()
    }

    pub(super) fn mention(&self, text: &str) -> bool {
        self.0.iter().any(|script| script.source.contains(text))
    }

    /// Whether a script sets an output directory that is not clearly inside the build folder.
    pub(super) fn redirect_outputs(&self) -> bool {
        let is_setting =
            |name: &str| name.contains("OUTPUT_DIRECTORY") || name.ends_with("_OUTPUT_PATH");
        let is_below = |folder: &str| {
            let is_relative = !folder.starts_with('/') && !folder.contains('$');
            (is_relative || folder.contains("BINARY_DIR")) && !folder.contains("..")
        };
        self.calls().any(|call| {
            let texts: Vec<_> = call.texts().collect();
            texts
                .windows(2)
                .any(|pair| is_setting(pair[0]) && !is_below(pair[1]))
        })
    }

    /// Whether `command` is one of the project's own functions or macros.
    pub(super) fn define(&self, command: &str) -> bool {
        let definitions = self.named("function").chain(self.named("macro"));
        let mut names = definitions.filter_map(Call::first);
        names.any(|name| name.eq_ignore_ascii_case(command))
    }

    pub(super) fn finds(&self, package: &str) -> bool {
        self.named("find_package")
            .any(|call| call.first() == Some(package))
    }
}

impl CmakeScript {
    fn calls(&self) -> impl Iterator<Item = Call<'_>> {
        self.commands.iter().map(|command| Call {
            script: self,
            command,
        })
    }
}

/// The scripts that a command makes CMake read. If a variable hides the name, returns every candidate.
fn reached_by(call: Call<'_>, root: &Path, known: &HashMap<&str, Vec<&PathBuf>>) -> Vec<PathBuf> {
    let Some(first) = call.first() else {
        return Vec::new();
    };
    let folder = call.source().folder();
    let named = |name: &str| known.get(name).into_iter().flatten().copied().cloned();
    let last = first.rsplit('/').next().unwrap_or(first);
    let literal = || {
        let variable = first.strip_prefix("${").and_then(|it| it.split_once("}/"));
        let (base, rest) = match variable {
            Some(("CMAKE_CURRENT_SOURCE_DIR" | "CMAKE_CURRENT_LIST_DIR", rest)) => (folder, rest),
            Some(("CMAKE_SOURCE_DIR" | "PROJECT_SOURCE_DIR", rest)) => (root, rest),
            _ => (folder, first),
        };
        (!rest.contains('$')).then(|| files::tidy(&base.join(rest)))
    };
    match call.name() {
        "add_subdirectory" | "subdirs" => match literal() {
            Some(subfolder) => vec![subfolder.join(LISTS)],
            None => {
                // A function in a module runs in its caller's folder.
                let is_module = files::name(&call.source().path) != LISTS;
                let base = if is_module { root } else { folder };
                let ending = Path::new(if last.contains('}') { "" } else { last }).join(LISTS);
                let may_be_meant = |it: &PathBuf| it.starts_with(base) && it.ends_with(&ending);
                named(LISTS).filter(may_be_meant).collect()
            }
        },
        "include" => match literal().filter(|path| path.is_file()) {
            Some(path) => vec![path],
            // A variable included in a loop, as over `file(GLOB …)`, could be any module below this folder.
            None if syntax::reference(first).is_some()
                && call.blocks().any(|block| block.name() == "foreach") =>
            {
                let names = known.keys().filter(|name| **name != LISTS);
                let mut modules: Vec<_> = names.flat_map(|name| named(name)).collect();
                modules.retain(|path| path.starts_with(folder));
                modules.sort();
                modules
            }
            None => {
                let candidates = named(&format!("{}.cmake", last.trim_end_matches(".cmake")));
                Vec::from_iter(candidates.rev().max_by_key(|path| nearness(path, folder)))
            }
        },
        // A bundled copy of CMake's FindCUDA module holds none of the project's settings, so it is skipped.
        "find_package" if !first.starts_with("CUDA") => {
            named(&format!("Find{first}.cmake")).take(1).collect()
        }
        _ => Vec::new(),
    }
}
