//! The cure for a failure that is not about architectures: a package, a switch, or a change to a source.

use std::path::Path;

use super::missing::{self, Kind, Missing};
use super::own_faults;
use super::packages::{self, install_line};
use super::pipeline::Pipeline;
use super::runner::Runner;
use super::sources::{self, Use};
use crate::catalog::{CudaLibrary, Dependency, Knowledge, Removed};
use crate::diagnostic::{Diagnostic, Evidence, FindingKind};
use crate::host::text::Text;
use crate::toolkit::{layout, libraries};
use crate::words;

const MOST_PLACES: usize = 4;

/// Whether `line` says that `name` is undefined, as in `identifier "FLT_MAX" is undefined`,
/// `namespace "std" has no member "cout"`, or gcc's `‘FLT_MAX’ was not declared`.
fn is_undefined(name: &str, line: &str) -> bool {
    let (space, name) = name.split_once("::").unwrap_or(("std", name));
    let line = line.replace(['"', '‘', '’'], "'");
    let of_namespace = [
        format!("'{space}' has no member '{name}'"),
        format!("'{space}::{name}' has not"),
        format!("'{name}' is not a member of '{space}'"),
        format!("'{name}' in namespace '{space}'"),
    ];
    let bare = [
        "is undefined",
        "was not declared",
        "has not been declared",
        "does not name",
    ];
    of_namespace.iter().any(|message| line.contains(message))
        || space == "std"
            && bare
                .iter()
                .any(|ending| line.contains(&format!("'{name}' {ending}")))
}

fn finding(
    kind: FindingKind,
    evidence: Vec<Evidence>,
    cause: String,
    fix: String,
    command: Option<String>,
) -> Diagnostic {
    Diagnostic {
        command,
        ..Diagnostic::error(kind, cause, evidence, fix)
    }
}

impl Pipeline<'_> {
    /// NVIDIA's libraries that the output shows to be missing, and that the toolkit does lack.
    pub(super) fn lacking_libraries(&self, log: &str) -> Vec<&'static CudaLibrary> {
        let mut lacking: Vec<&CudaLibrary> = Vec::new();
        for library in missing::in_log(log)
            .iter()
            .filter_map(Missing::cuda_library)
        {
            let is_new = lacking.iter().all(|known| known.name != library.name);
            if is_new
                && self.report.cross.is_none()
                && !libraries::is_present(self.toolkit, library)
            {
                lacking.push(library);
            }
        }
        lacking
    }

    /// Whether the compiler or the linker failed to find a file that the toolkit has.
    pub(super) fn misses_part_of_toolkit(&self, log: &str) -> bool {
        let headers = layout::runtime_folder(&self.toolkit.path).join("include");
        let libraries = layout::library_folder(self.toolkit);
        missing::in_log(log).iter().any(|it| match it.kind {
            Kind::Header => headers.join(&it.name).is_file(),
            _ => {
                it.evidence.text.contains(" -l")
                    && [libraries.clone(), libraries.join("stubs")]
                        .iter()
                        .any(|folder| folder.join(format!("lib{}.so", it.name)).exists())
            }
        })
    }

    /// The causes that the output of a failed build shows, each with its cure.
    pub(super) fn findings(&self, log: &str) -> Vec<Diagnostic> {
        let mut findings = self.remedies(log);
        let quoted: Vec<_> = findings.iter().flat_map(|it| it.evidence.clone()).collect();
        let is_new = |finding: &Diagnostic| {
            let mut lines = finding.evidence.iter().map(|quote| quote.line);
            !lines.any(|line| quoted.iter().any(|quote| quote.line == line))
        };
        findings.extend(
            Runner::explain(log, &self.report.plan)
                .into_iter()
                .filter(is_new),
        );
        // A library that the linker cannot find does not explain a compiler's error, so look for one of those too.
        if findings.iter().all(|it| {
            it.evidence
                .iter()
                .all(|quote| quote.text.contains("cannot find -l"))
        }) {
            findings.extend(self.for_compile_error(log));
        }
        if findings.is_empty() {
            findings.extend(own_faults::of_linker(log).or_else(|| own_faults::of_script(log)));
        }
        findings
    }

    fn remedies(&self, log: &str) -> Vec<Diagnostic> {
        let removed = self.removed_in(log).into_iter();
        let mut findings: Vec<_> = removed
            .map(|(row, evidence)| self.for_removed(row, evidence))
            .collect();
        let is_explained = |it: &Missing| {
            findings
                .iter()
                .any(|found| found.evidence[0].line == it.evidence.line)
        };
        let missing: Vec<_> = missing::in_log(log)
            .into_iter()
            .filter(|it| !is_explained(it))
            .collect();
        let (known, others): (Vec<_>, Vec<_>) =
            missing.iter().partition(|it| it.dependency().is_some());
        if !known.is_empty() {
            findings.push(self.for_packages(&known));
        }
        // A name that is in no table may be a false lead, so it counts only where nothing else does.
        let (named, unknown): (Vec<_>, Vec<_>) = others.into_iter().partition(|it| {
            it.cuda_library().is_some()
                || it.unpackaged().is_some()
                || matches!(it.kind, Kind::PythonModule | Kind::OwnNvcc)
        });
        findings.extend(
            named
                .into_iter()
                .take(MOST_PLACES)
                .map(|it| self.for_other(it)),
        );
        let compiler_failed =
            log.contains("): error") || log.contains(": error: ‘") || log.contains(": error: '");
        if findings.is_empty() {
            let first = unknown
                .iter()
                .find(|it| it.kind == Kind::Header || !compiler_failed);
            findings.extend(first.map(|it| self.for_other(it)));
        }
        findings
    }

    /// One finding with one install command for all missing packages, plus any others that a known project lacks.
    fn for_packages(&self, missing: &[&Missing]) -> Diagnostic {
        let mut wanted: Vec<&Dependency> = Vec::new();
        let next = self.known.iter().flat_map(|project| project.lacking());
        for dependency in missing.iter().filter_map(|it| it.dependency()).chain(next) {
            wanted.extend((!wanted.contains(&dependency)).then_some(dependency));
        }
        let (command, elsewhere) = install_line(&wanted);
        let mut cause = format!(
            "The build finds no {}.",
            words::list(missing.iter().map(|it| format!("`{}`", it.name)))
        );
        if self.report.cross.is_none() && wanted.iter().all(|it| it.is_installed()) {
            cause += " Its package seems to be installed, so the project may look in another folder or for another release. If so, correct the line that looks for it.";
        }
        let whose = if self.report.cross.is_some() {
            " on the board, and copy them into the sysroot"
        } else {
            ""
        };
        let fix = format!(
            "{}Install the packages{whose} (with {elsewhere}):",
            self.switch_for(missing[0])
        );
        let evidence = missing
            .iter()
            .take(MOST_PLACES)
            .map(|it| it.evidence.clone())
            .collect();
        finding(
            FindingKind::MissingDependency,
            evidence,
            cause,
            fix,
            Some(command),
        )
    }

    fn for_other(&self, missing: &Missing) -> Diagnostic {
        let (name, switch) = (&missing.name, self.switch_for(missing));
        let guessed = packages::line_for_namesake(name, &missing.evidence.text);
        let folder = self.products.folder_with(name);
        let (is_in_project, folder) = (folder.is_some(), folder.unwrap_or_default());
        let (cause, fix, command) = match (missing.cuda_library(), missing.kind) {
            (Some(library), _) if self.report.cross.is_some() => (
                format!("The build needs the board's {}.", library.title),
                format!(
                    "{switch}Pass `--sysroot DIR` for a copy of the board's root folder that has it."
                ),
                None,
            ),
            (Some(library), _) if name.ends_with("_static") && libraries::is_present(self.toolkit, library) => (
                format!("The build links {} statically, and this CUDA {} has only the shared library.", library.title, self.toolkit.version),
                format!("Write `{}` for `{name}` in the project's link line, or pass `--cuda PATH` for NVIDIA's full toolkit.", name.trim_end_matches("_static")),
                None,
            ),
            (Some(library), _) if libraries::is_present(self.toolkit, library) => (
                format!(
                    "The build finds no `{name}`, though CUDA {} has {} here.",
                    self.toolkit.version, library.title
                ),
                format!(
                    "{switch}The project looks in a folder of its own, or needs a static or older form of the library: correct that line, or pass `--cuda PATH` for NVIDIA's full toolkit."
                ),
                None,
            ),
            (Some(library), _) => (
                format!(
                    "The build needs {}, which this CUDA {} lacks.",
                    library.title, self.toolkit.version
                ),
                format!(
                    "{switch}Run the same command with `--install-toolkit`, which fetches it (about {} MB).",
                    library.megabytes
                ),
                None,
            ),
            (None, Kind::OwnNvcc) => (
                format!("The build runs `{name}`, which is not on this machine."),
                "Make that line call plain `nvcc`, which is then the toolkit that archfit has chosen.".to_owned(),
                None,
            ),
            (None, Kind::PythonModule) => (
                format!("The build's Python has no module `{name}`."),
                "Install it:".to_owned(),
                Some(format!(
                    "python3 -m pip install {}",
                    Knowledge::builtin()
                        .python_packages
                        .get(name)
                        .unwrap_or(name)
                )),
            ),
            (None, Kind::ListedHeader) => (
                format!(
                    "A `.d` file that an earlier build has left lists `{name}`, which is not on this machine."
                ),
                "Remove that build's outputs, and run archfit again:".to_owned(),
                Some(format!(
                    "make -C {} clean",
                    words::shell_word(&self.system.source_folder().to_string_lossy())
                )),
            ),
            (None, Kind::NewerTool) => (
                format!("The project needs a newer {name} than this machine's."),
                "Install the newest, ahead of the system's on PATH:".to_owned(),
                Some(format!("pipx install {}", name.to_lowercase())),
            ),
            (None, Kind::Choice) => (
                format!("The project has no default for its option {name}."),
                format!(
                    "Run the same command with `-D{name}=VALUE`; the log or the project's README has the values."
                ),
                None,
            ),
            (None, Kind::Header) if is_in_project => (
                format!("The project has `{name}` in `{}`, where the compiler does not look.", self.shown(&folder).display()),
                "Add that folder to the project's include folders by its full path, or run the same command after this one:".to_owned(),
                Some(format!("export CPATH={}", words::shell_word(&folder.to_string_lossy()))),
            ),
            (None, _) if missing.unpackaged().is_some() => (
                format!("The build finds no `{name}`."),
                format!("{switch}{}", words::list(missing.unpackaged().map(|row| &row.cure))),
                None,
            ),
            (None, Kind::Named) if guessed.is_some() => (
                format!("The build finds no `{name}`."),
                format!("{switch}apt has a package of that name, which most likely brings it:"),
                guessed,
            ),
            (None, kind) => (
                format!("The build finds no `{name}`, and archfit knows no package that has it."),
                format!(
                    "{switch}If it is part of the project, fetch the submodules with `git submodule update --init --recursive`. Otherwise look for its package, with `dnf provides` or:"
                ),
                Some(format!(
                    "apt-file search {}",
                    words::shell_word(&if kind == Kind::Header {
                        format!("/{name}")
                    } else {
                        name.clone()
                    })
                )),
            ),
        };
        finding(
            FindingKind::MissingDependency,
            vec![missing.evidence.clone()],
            cause,
            fix,
            command,
        )
    }

    /// A sentence, with a space after it, that names the option that builds without `missing`. Empty if none is known.
    fn switch_for(&self, missing: &Missing) -> String {
        let is_its = |name: &str| {
            missing.dependency().is_some_and(|row| row.is_called(name))
                || missing.cuda_library().is_some_and(|row| row.name == name)
        };
        let listed = self
            .known
            .and_then(|project| project.switches.iter().find(|(name, _)| is_its(name)));
        let switch = listed
            .map(|(_, switch)| switch.clone())
            .or_else(|| self.switch_around(missing));
        switch.map_or(String::new(), |switch| {
            format!("The project builds without it under `-D{switch}`. ")
        })
    }

    /// Returns `USE_X=0` if the `#include` that failed is under `#ifdef USE_X`, and a build file mentions that name.
    fn switch_around(&self, missing: &Missing) -> Option<String> {
        let file = Path::new(missing.evidence.text.split(':').next()?);
        let places = [self.system.source_folder(), self.system.build_folder()]
            .map(|folder| folder.join(file));
        let text = places
            .iter()
            .find_map(|path| Text::read(path).ok())?
            .content;
        let mut open = Vec::new();
        for line in text
            .lines()
            .take_while(|line| sources::included(line) != Some(&missing.name))
        {
            match line.trim_start().strip_prefix('#').map(str::trim_start) {
                Some(test) if test.starts_with("if") => {
                    open.push(if test.starts_with("ifndef") { "" } else { test })
                }
                Some(end) if end.starts_with("endif") => _ = open.pop(),
                _ => {}
            }
        }
        let names = open
            .iter()
            .rev()
            .flat_map(|test| test.split(|c: char| !c.is_alphanumeric() && c != '_'));
        let mut names = names.filter(|name| name.len() > 2 && *name == name.to_uppercase());
        Some(format!(
            "{}=0",
            names.find(|name| self.project.mentions(name))?
        ))
    }

    /// The removed interfaces that a compiler complains of, each with its first message.
    pub(super) fn removed_in(&self, log: &str) -> Vec<(&'static Removed, Evidence)> {
        let is_error = |line: &str| line.contains("error") || line.contains("first defined here");
        let errors: Vec<_> = log
            .lines()
            .enumerate()
            .filter(|(_, line)| is_error(line) && line.len() < 1000)
            .collect();
        // An error in a library's header comes from the project's flags, and not from a missing `#include`.
        let is_of_library = |line: &str| {
            let path = Path::new(
                line.trim_start()
                    .split(['(', ':'])
                    .next()
                    .unwrap_or_default(),
            );
            path.is_absolute()
                && self.shown(path).is_absolute()
                && !path.starts_with(self.system.source_folder())
        };
        let of_row = |row: &'static Removed| {
            let names = row
                .signs
                .iter()
                .map(|sign| sign.trim_matches(|c: char| !c.is_alphanumeric() && c != '_'));
            let signs: Vec<_> = names
                .filter(|name| name.len() > 7)
                .chain(row.errors.iter().map(String::as_str))
                .collect();
            let (index, line) = errors.iter().find(|(_, line)| {
                signs.iter().any(|sign| line.contains(sign))
                    || !is_of_library(line)
                        && row.undefined.iter().any(|name| is_undefined(name, line))
            })?;
            let is_there = row
                .last_cuda
                .is_some_and(|last| self.toolkit.version <= last);
            let evidence = Evidence::in_log(*index, line);
            (!is_there).then_some((row, evidence))
        };
        Knowledge::builtin()
            .removed
            .iter()
            .filter_map(of_row)
            .collect()
    }

    fn for_removed(&self, row: &Removed, evidence: Evidence) -> Diagnostic {
        let place = |it: &Use| format!("{}:{}", self.shown(&it.path).display(), it.line);
        let uses = self.uses.iter().filter(|it| std::ptr::eq(it.removed, row));
        let mut places: Vec<_> = uses.map(place).collect();
        let is_in_toolkit = evidence
            .text
            .starts_with(&*self.toolkit.path.to_string_lossy());
        if places.is_empty() && !is_in_toolkit {
            places.extend(self.place_in(&evidence.text));
        }
        let at = if places.is_empty() {
            String::new()
        } else {
            format!(" at {}", words::list_some(&places, MOST_PLACES))
        };
        let change = match &row.flags {
            Some(flags) => format!("In the project's compiler flags, {flags}."),
            None => format!("Change the source{at}: {}.", row.instead),
        };
        let (fate, other_way) = match (row.last_cuda, row.last_torch) {
            (Some(last), _) => (
                format!("CUDA {last} was the last to have"),
                self.older_toolkit(last),
            ),
            (_, Some(last)) => (
                format!("torch {last} was the last to have"),
                format!(" Or build in an environment that has torch {last}."),
            ),
            _ => ("no longer compiles".to_owned(), String::new()),
        };
        let cause = format!("The source uses {}, which {fate}.", row.what);
        finding(
            FindingKind::RemovedInterface,
            vec![evidence],
            cause,
            change + &other_way,
            None,
        )
    }

    fn older_toolkit(&self, last: crate::arch::CudaVersion) -> String {
        match self.goal.plan_for_release(last).is_ok() {
            true if self.goal.catalog.can_install(last) => {
                format!(" Or build with `--cuda {last} --install-toolkit`.")
            }
            true => format!(" Or get CUDA {last} from NVIDIA, and pass `--cuda PATH`."),
            false => format!(" CUDA {last} cannot serve these GPUs."),
        }
    }
}
