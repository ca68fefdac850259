//! Where a project expects a library or a source that is not on this machine: in a submodule, in a folder that its build
//! files name, at an address in its README, or with a package manager.

use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::cmake_errors::CmakeError;
use super::missing::{FailedOutput, Missing};
use super::own_faults::own_fault;
use super::pipeline::Pipeline;
use super::readme;
use super::system::text_of;
use crate::catalog::Knowledge;
use crate::diagnostic::{Diagnostic, Evidence, FindingKind};
use crate::host::files;
use crate::rewrite::make::makefile_in;
use crate::words;

/// The messages of make, ninja, gcc, the linkers, CMake and meson for a file or a folder that is not there.
const ABSENT_FILE: &str = concat!(
    r"\*\*\* No rule to make target [`']([^']+)'",
    r"|ninja: error: '([^']+)', needed by '[^']+', missing and no known rule",
    r"|Cannot find source file:\s+(\S+)",
    r#"|add_subdirectory given source\s+"([^"]+)"\s+which\s+is\s+not"#,
    r"|include could not find \w+ file:\s+(\S+)",
    r"|cc1(?:plus)?: fatal error: (\S+): No such file",
    r"|ld: cannot find (\S+\.[oa]): No such file",
    r"|Could not open input file '(\S+\.[oa])'",
    r"|The source directory\s+(\S+)\s+does not contain a CMakeLists",
    r"|(?:ERROR|CMake Error): (?:File|Include dir) (\S+) does not exist",
);
const MOST_ADDRESSES: usize = 3;

/// The values of the options that start with one of `options` in the command lines of `text`.
fn option_values<'a>(text: &'a str, options: &[&str]) -> Vec<&'a str> {
    let mut words = text
        .split([' ', '\t', '\n', '"'])
        .filter(|it| !it.is_empty());
    let mut values = Vec::new();
    while let Some(word) = words.next() {
        match options.iter().find_map(|option| word.strip_prefix(option)) {
            Some("") => values.extend(words.next()),
            value => values.extend(value),
        }
    }
    words::keep_first_of_each(&mut values);
    values
}

impl Pipeline<'_> {
    /// The Makefile's word that a shell has turned into `path`, by dropping its backslashes.
    fn with_backslashes(&self, path: &str) -> Option<String> {
        let rules = self.makefile_text()?;
        let mut written = rules.split_whitespace().filter(|it| it.contains('\\'));
        written
            .find(|it| it.replace('\\', "") == path)
            .map(words::excerpt)
    }

    /// The place of the Makefile's rule that has `name` among its prerequisites.
    fn prerequisite_line(&self, name: &str) -> Option<String> {
        let makefile = makefile_in(&self.system.source_folder())?;
        let lists_it = |line: &str| {
            let rule = line
                .split_once(':')
                .filter(|_| !line.starts_with(['\t', '#', '.']));
            rule.is_some_and(|it| it.1.split_whitespace().any(|word| word == name))
        };
        let line = text_of(&makefile).lines().position(lists_it)? + 1;
        Some(format!("{}:{line}", self.shown(&makefile).display()))
    }

    /// The folder of an absent object or library, as a word for the shell, if that has a Makefile that this build has not run.
    fn own_build_of(&self, path: &Path) -> Option<String> {
        let ending = path.extension()?.to_str()?;
        let start = self.system.build_folder();
        let folder = files::tidy(start.join(path).parent()?);
        let was_entered = |line: &str| {
            line.contains("Entering directory") && line.ends_with(&format!("{}'", folder.display()))
        };
        let is_apart = ["o", "a", "so"].contains(&ending)
            && folder != start
            && makefile_in(&folder).is_some()
            && !self.runner.latest_output.lines().any(was_entered);
        is_apart.then(|| words::shell_path(&folder))
    }

    /// Diagnoses a source or a folder that the build files name, and that is not there.
    pub(super) fn for_absent_file(&self, log: &str) -> Option<Diagnostic> {
        let pattern = Regex::new(ABSENT_FILE).expect("the tests compile this");
        let found = pattern.captures(log)?.iter().skip(1).flatten().next()?;
        let index = log[..found.start()].matches('\n').count();
        let (path, name) = (
            Path::new(found.as_str()),
            files::name(Path::new(found.as_str())),
        );
        let of_cmake = || CmakeError::own_place_around(log, index);
        let place = self
            .line_naming(&[path])
            .map(|(_, place)| place)
            .or_else(of_cmake)
            .or_else(|| self.prerequisite_line(found.as_str()))
            .or_else(|| {
                // A list of objects is mostly made from that of their sources.
                name.strip_suffix(".o")?;
                let sources = ["cu", "cpp", "cc", "c"].map(|it| path.with_extension(it));
                self.line_naming(&sources).map(|(_, place)| place)
            });
        let place = place.map_or("in the project's build files".to_owned(), |it| {
            format!("at {it}")
        });
        let is_a_goal = !found.as_str().contains(['.', '/']);
        let fix = if let Some(cure) = self.for_empty_submodule() {
            cure
        } else if let Some(folder) = self.own_build_of(path) {
            format!(
                "Its folder has a Makefile of its own, which most likely makes it. Build there first, with `archfit build {folder}` and the same GPUs."
            )
        } else if let Some(written) = self.with_backslashes(found.as_str()) {
            format!("The Makefile has `{written}`, as for Windows. Write `/` for each `\\` there.")
        } else if let Some(own) = self.sources.only_one_named(name) {
            match files::name(own) {
                spelled if spelled != name => format!(
                    "The file is called `{spelled}`, and letter case counts here. Write that {place}."
                ),
                _ => {
                    let own = self.shown(own).display().to_string();
                    format!("The project has `{own}`. If that is the file, write its path {place}.")
                }
            }
        } else if let Some(target) = self.system.cuda_target().filter(|_| is_a_goal) {
            format!(
                "The Makefile asks for it {place}, and has no rule for it. Correct that, or put a target that has one, such as `{target}`, after the project's folder."
            )
        } else if let Some(row) = Knowledge::builtin()
            .unpackaged
            .iter()
            .find(|it| it.is_called(name))
        {
            format!("{} Then write its folder {place}.", row.cure)
        } else {
            format!(
                "If it belongs to another project, get that, and write its folder {place}. If it was renamed, correct it there, and if it was removed, take it out."
            )
        };
        let cause = format!(
            "The build needs `{}`, which is not there.",
            words::excerpt(found.as_str())
        );
        Some(own_fault(
            Evidence::in_log(index, log.lines().nth(index)?),
            cause,
            fix,
        ))
    }

    /// The finding for a failed CMake project that lists its libraries for a package manager, if that has not been run.
    pub(super) fn for_package_manager(&self, output: &FailedOutput) -> Option<Diagnostic> {
        // The system's packages come first, as they are quicker to get than what Conan or vcpkg would compile.
        if output.missing.iter().any(Missing::is_packaged) {
            return None;
        }
        let folder = self.system.source_folder();
        let row = Knowledge::builtin().manifest(&folder)?;
        let mut given = self.options.definitions.iter().map(|(name, _)| name);
        let has_run = given.any(|it| it == "CMAKE_PREFIX_PATH" || it == "CMAKE_TOOLCHAIN_FILE")
            || self
                .system
                .build_folder()
                .join("conanbuildinfo.cmake")
                .exists();
        let mut errors = CmakeError::all(&output.text).peekable();
        errors.peek().filter(|_| !has_run)?;
        let plain = |text: &str| text.to_lowercase().replace('_', "-");
        let manifests = files::starting_with(&folder, &row.program);
        let listed = plain(&words::join(manifests.iter().map(|it| text_of(it)), "\n"));
        let is_listed = |it: &&Missing| it.is_named() && listed.contains(&plain(&it.name));
        let evidence = match output.missing.iter().find(is_listed) {
            Some(missing) => missing.evidence.clone(),
            None => {
                errors
                    .find(|it| plain(&it.message()).contains(&row.program))?
                    .heading
            }
        };
        let cause = format!(
            "The project gets its libraries through {}, and the build lacks them.",
            row.program
        );
        Some(Diagnostic {
            command: Some(row.command.clone()),
            ..Diagnostic::error(
                FindingKind::MissingDependency,
                cause,
                vec![evidence],
                &row.cure,
            )
        })
    }

    /// The cure for a checkout with a submodule that was never fetched, if this is one.
    fn for_empty_submodule(&self) -> Option<String> {
        let sources = self.system.source_folder();
        let root = sources
            .ancestors()
            .find(|it| it.join(".gitmodules").is_file())?;
        let listing = text_of(&root.join(".gitmodules"));
        let mut paths = listing.lines().filter_map(|line| {
            let (key, value) = line.split_once('=')?;
            (key.trim() == "path").then(|| value.trim())
        });
        let empty = paths.find(|path| files::children(&root.join(path)).is_empty())?;
        Some(format!(
            "The submodule `{}` is empty, and may have it. In a clone of the project, fetch it with `git submodule update --init --recursive`.",
            words::excerpt(empty)
        ))
    }

    /// The cure for the missing header or library `name`, if the project tells where that comes from.
    pub(super) fn source_of(&self, name: &str, log: &str) -> Option<String> {
        if let Some(cure) = self.for_empty_submodule() {
            return Some(cure);
        }
        let folder = self.absent_folder(log);
        let stem = name
            .split(['/', '.', '_'])
            .find(|it| !it.is_empty())
            .unwrap_or(name);
        let linked = option_values(log, &["-l"]).into_iter();
        let is_unknown = |name: &&str| name.len() > 2 && !super::missing::is_known_library(name);
        let bare = stem.strip_prefix("lib").filter(|it| it.len() > 2);
        let names = linked.filter(is_unknown).chain([stem]).chain(bare);
        let names: Vec<_> = names.map(str::to_lowercase).collect();

        let mut found = readme::addresses(&readme::text(&self.system.source_folder()), &names);
        // A README also links to the project itself.
        found.retain(|it| {
            !it.trim_end_matches(".git")
                .ends_with(files::name(self.root))
        });
        let in_readme = (!found.is_empty()).then(|| {
            let listed = words::list_some(&found, MOST_ADDRESSES);
            format!("The project's README points to {listed}, which most likely has it. Build and install that first")
        });
        // A folder inside the project that has another name is for another library.
        let is_its = |folder: &str| !folder.starts_with("./") || folder.contains(stem);
        let folder = folder.filter(|(folder, _)| in_readme.is_none() || is_its(folder));
        Some(match (in_readme, folder) {
            (None, None) => return None,
            (Some(in_readme), None) => in_readme + ".",
            (Some(in_readme), Some((folder, place))) => {
                format!("{in_readme}, and write its folder for `{folder}` at {place}.")
            }
            (None, Some((folder, place))) => format!(
                "The build looks in `{folder}`, which is not on this machine. Get what belongs there, and write its folder at {place}."
            ),
        })
    }

    /// The first folder of headers or libraries that the build has searched in vain, with the line that names it.
    pub(super) fn absent_folder(&self, log: &str) -> Option<(String, String)> {
        // CMake does not print its commands.
        let unprinted = self.system.compile_commands().map(|it| text_of(&it));
        let commands = format!("{log}\n{}", unprinted.unwrap_or_default());
        let mut folders: Vec<PathBuf> = option_values(&commands, &["-I", "-isystem", "-L"])
            .into_iter()
            .map(PathBuf::from)
            .collect();
        folders.extend(
            self.failed_call
                .iter()
                .flat_map(|it| it.invocation.include_folders()),
        );
        // archfit makes up for the toolkit's own folders.
        let is_of_toolkit = |it: &Path| {
            it.iter()
                .any(|part| part.to_string_lossy().starts_with("cuda"))
        };
        let start = self.system.build_folder();
        folders.retain(|it| !start.join(it).exists() && !is_of_toolkit(it));
        self.line_naming(&folders)
    }

    /// The longest start of one of the absent `paths` that a build file spells out, and the file and line where it does.
    pub(super) fn line_naming(&self, paths: &[impl AsRef<Path>]) -> Option<(String, String)> {
        self.line_naming_where(paths, |_| true)
    }

    /// The same, among the lines that pass `test`.
    pub(super) fn line_naming_where(
        &self,
        paths: &[impl AsRef<Path>],
        test: impl Fn(&str) -> bool,
    ) -> Option<(String, String)> {
        let start = self.system.build_folder();
        let is_absent = |it: &&Path| !start.join(it).exists();
        let absent = paths
            .iter()
            .flat_map(|it| it.as_ref().ancestors().take_while(is_absent));
        // A single name, such as `include`, is in too many lines.
        let is_telling = |it: &&str| it.trim_start_matches('/').contains(['/', '.']);
        let mut spellings = absent.filter_map(Path::to_str).filter(is_telling);
        let scripts = self.build_files();
        spellings.find_map(|spelling| {
            let place = self.line_among(&scripts, |it| it.contains(spelling) && test(it))?;
            Some((spelling.to_owned(), place))
        })
    }

    /// The first place in the build's files whose line passes `test`, without its comment.
    pub(super) fn line_with(&self, test: impl Fn(&str) -> bool) -> Option<String> {
        self.line_among(&self.build_files(), test)
    }

    fn line_among(
        &self,
        scripts: &[(&PathBuf, String)],
        test: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let passes = |line: &str| line.split('#').next().is_some_and(&test);
        scripts.iter().find_map(|(file, text)| {
            let line = text.lines().position(passes)? + 1;
            Some(format!("{}:{line}", self.shown(file).display()))
        })
    }

    /// The build's files with their texts, first those that its commands name.
    fn build_files(&self) -> Vec<(&PathBuf, String)> {
        let tree = &self.job.project.tree;
        let kinds = [
            &tree.make_files,
            &tree.cmake_scripts,
            &tree.scripts,
            &tree.python,
        ];
        let mut scripts: Vec<_> = kinds.into_iter().flatten().collect();
        // A Makefile that is run with `-f` may have siblings for other machines.
        let (start, commands) = (
            self.system.build_folder(),
            self.system.compile(&self.commands),
        );
        let arguments = || commands.iter().flat_map(|it| it.get_args());
        scripts.sort_by_key(|file| !arguments().any(|it| start.join(it) == **file));
        scripts.into_iter().map(|it| (it, text_of(it))).collect()
    }
}
