//! Makefiles, and Caffe's Makefile.config.

mod architectures;
mod built_in;
mod delivery;
mod expand;
mod flag_line;
mod flow;
mod lists;
mod numbers;
mod overrides;
mod recipes;
mod switches;
mod syntax;
mod toolkit;
mod unit;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use self::flag_line::FlagLine;
use self::flow::{ARCH, Flow};
pub(crate) use self::switches::is_switch;
use self::syntax::Operator;
use self::unit::{MakeUnit, UnitReader};
pub(crate) use self::unit::{is_make_file, makefile_in};
use super::changes::Rewrite;
use super::options_file;
use super::source::{CAFFE_SIGN, Source};
use crate::cross::CrossVariable;
use crate::diagnostic::FindingKind;
use crate::error::Result;
use crate::nvcc::options;
use crate::words;

/// The names of the folders and targets that hold a project's build for another operating system.
pub(crate) const OTHER_SYSTEMS: &[&str] = match cfg!(windows) {
    true => &["linux", "unix", "mac", "macos", "osx"],
    false => &["windows", "win", "win32", "win64", "mac", "macos", "osx"],
};

/// Targets that build nothing.
const CHORES: [&str; 8] = [
    "clean",
    "distclean",
    "data",
    "dataset",
    "download",
    "help",
    "list",
    "usage",
];

pub(crate) struct MakeProject {
    /// One unit for each Makefile. The first is the Makefile that the user runs.
    units: Vec<MakeUnit>,
    /// The make files in the project.
    known: Vec<PathBuf>,
}

impl MakeProject {
    /// Opens the make project in `folder`, if there is one. `known` lists the project's make files.
    pub(super) fn in_folder(folder: &Path, known: &[PathBuf]) -> Result<Option<Self>> {
        let Some(first) = makefile_in(folder).or_else(|| unit::config_in(folder)) else {
            return Ok(None);
        };
        let (units, known) = (UnitReader::new(known).units(&first, true)?, known.to_vec());
        Ok(Some(Self { units, known }))
    }

    /// Opens a single make file. If the Makefile beside it includes it, as with a config, it is read in that context.
    pub(super) fn of_file(path: &Path, known: &[PathBuf]) -> Result<Self> {
        let (mut reader, mut units) = (UnitReader::new(known), Vec::new());
        if let Some(makefile) = path.parent().and_then(makefile_in).filter(|it| it != path) {
            units = reader.units(&makefile, false)?;
            units.retain(|unit| unit.files.iter().any(|file| file.source.path == path));
        }
        if units.is_empty() {
            units = reader.units(path, false)?;
        }
        let known = known.to_vec();
        Ok(Self { units, known })
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.units[0].folder
    }

    /// The goal to name where a plain `make` would only build one object file, clean up, print help, fetch data or build for another
    /// system, because that rule comes first.
    pub(crate) fn needed_goal(&self) -> Option<String> {
        let unit = &self.units[0];
        let mut targets = unit.goals();
        let (first, needs) = targets.next()?;
        let is_chore = CHORES.contains(&first.trim()) && needs.trim().is_empty();
        let names_goal = unit
            .files
            .iter()
            .any(|it| it.source.text.content.contains(".DEFAULT_GOAL"));
        if OTHER_SYSTEMS.contains(&first.trim()) && !names_goal && cfg!(target_os = "linux") {
            let names: Vec<_> = targets.map(|(it, _)| it.trim().to_owned()).collect();
            let mut ours = ["linux64", "linux", "unix"].map(String::from).into_iter();
            return ours.find(|it| names.contains(it));
        }
        if names_goal || !is_chore && !first.trim().ends_with(".o") {
            return None;
        }
        let all = targets
            .any(|(it, _)| it.trim() == "all")
            .then(|| "all".to_owned());
        all.or_else(|| self.cuda_target().filter(|_| is_chore))
    }

    /// Whether there is a target `all` that is not the default one, as below a line such as `$(OBJECTS): config.h`.
    pub(crate) fn has_later_all(&self) -> bool {
        self.units[0].goals().position(|(it, _)| it.trim() == "all") > Some(0)
    }

    /// The target that builds the CUDA program, for a Makefile whose default target does not. This is the target named
    /// `cuda` or `gpu`, or else the first whose recipe runs nvcc.
    pub(crate) fn cuda_target(&self) -> Option<String> {
        let unit = &self.units[0];
        let name = |rule: &str| {
            let name = unit.expand(rule.split_once(':')?.0)?.trim().to_owned();
            let is_plain =
                !name.contains([' ', '%']) && !name.starts_with('-') && !name.ends_with(".o");
            (is_plain && !name.contains("test") && !name.contains("install")).then_some(name)
        };
        let mut targets = unit.rules().filter_map(name);
        let named = targets.find(|name| ["cuda", "gpu"].contains(&name.as_str()));
        let compiles = |line: &&_| recipes::nvcc_in(unit, &FlagLine::new(unit, line)).is_some();
        let mut compiling = unit.lines.iter().filter(compiles);
        named.or_else(|| compiling.find_map(|line| name(line.rule()?)))
    }

    pub(super) fn config(&self) -> Option<&Source> {
        self.units[0].config()
    }

    /// Whether a Makefile.config is there already, and not only its example.
    pub(super) fn is_configured(&self) -> bool {
        self.units[0].config().is_some_and(|config| config.exists)
    }

    pub(super) fn kind(&self) -> &'static str {
        match self.units[0].config() {
            Some(_) if self.folder().join(CAFFE_SIGN).exists() => "Caffe with make",
            _ => "make",
        }
    }

    pub(crate) fn uses_cuda(&self) -> bool {
        self.units.iter().any(|unit| {
            let has_flags = |line| {
                let parsed = FlagLine::new(unit, line);
                parsed.mentions_flags() || recipes::nvcc_in(unit, &parsed).is_some()
            };
            unit.refers_to(ARCH)
                || unit.files[0].source.is_machine_local
                || unit.lines.iter().any(has_flags)
                || built_in::compiles_cuda(unit)
        })
    }

    /// Whether the Makefiles appear to use nvcc only to link, and pass architecture flags to no other command. Flags on
    /// a link line generate no GPU code.
    pub(super) fn only_links(&self) -> bool {
        let mut links = false;
        for unit in &self.units {
            let is_defined = |line: &unit::Line| line.is(Operator::Define);
            if built_in::compiles_cuda(unit) || unit.lines.iter().any(is_defined) {
                return false;
            }
            let with_flags = delivery::commands_with_flags(unit, &HashSet::new());
            for (command, has_flags) in flag_line::recipe_commands(unit).zip(with_flags) {
                match recipes::nvcc_in(unit, &command) {
                    Some(_) if recipes::is_a_link(unit, &command) => links = true,
                    None if !has_flags => {}
                    _ => return false,
                }
            }
        }
        links
    }

    pub(super) fn toolkits(&self) -> Vec<(PathBuf, String)> {
        self.units.iter().flat_map(toolkit::configured).collect()
    }

    pub(super) fn cross_variables(&self) -> Vec<CrossVariable> {
        Vec::from_iter(self.units.iter().flat_map(toolkit::cross_variables))
    }

    pub(super) fn host_compiler(&self) -> Option<String> {
        self.units.iter().find_map(toolkit::host_compiler)
    }

    pub(super) fn mentions(&self, text: &str) -> bool {
        let mut lines = self.units.iter().flat_map(|unit| &unit.lines);
        lines.any(|line| line.text().contains(text))
    }

    pub(super) fn rewrite(&self, rewrite: &mut Rewrite) -> Result<()> {
        let undefined = |unit| {
            MakeUnit::used_by(unit, unit.lines.iter().map(|line| line.text()))
                .into_iter()
                .filter(move |name| unit.assignments(name).is_empty())
        };
        let borrowed: HashSet<_> = self.units.iter().flat_map(undefined).collect();
        let mut flows = Vec::from_iter(self.units.iter().map(|unit| Flow::new(unit, &borrowed)));
        let mut lent: Vec<_> = flows.iter().flat_map(Flow::carriers).collect();
        lent.retain(|name| borrowed.contains(name));
        let parents: Vec<_> = self.units.iter().filter(|unit| unit.runs_make()).collect();
        let mut assignments = Vec::new();
        for flow in &mut flows {
            let unit = flow.unit;
            let mut from_outside = lent.clone();
            from_outside.retain(|name| unit.assignments(name).is_empty());
            flow.feed(from_outside.clone());
            flow.parents = parents.clone();
            flow.parents.retain(|other| !std::ptr::eq(*other, unit));
            let mut settled = architectures::set(flow, rewrite);
            settled.extend(from_outside);
            if built_in::needs_flags(unit) {
                built_in::fill(flow, &unit.edited(&self.known, rewrite)?, &settled, rewrite);
            }
            recipes::fill(flow, &unit.edited(&self.known, rewrite)?, &settled, rewrite);
            overrides::fill(flow, rewrite);
            for parsed in &flow.lines {
                let names = options::options_files(&parsed.words).into_iter();
                for name in names.filter_map(|name| unit.expand(name)) {
                    let path = unit.folder.join(name.trim_matches(['"', '\'']));
                    options_file::rewrite(&path, parsed.output(), rewrite)?;
                }
            }
            assignments.extend(switches::rewrite(unit, rewrite));
            assignments.extend(toolkit::rewrite(unit, rewrite)?);
            for source in unit.files.iter().map(|file| &file.source) {
                if !source.exists {
                    rewrite.splice(source, Vec::new());
                }
                if source.text.is_utf16() {
                    let file = rewrite.shown(&source.path);
                    let summary = format!("make cannot read `{file}` until it is saved as UTF-8");
                    rewrite.warn(FindingKind::ProjectError, summary);
                }
            }
        }
        words::keep_first_of_each(&mut assignments);

        rewrite.notes.make_variables = assignments;
        Ok(())
    }

    pub(super) fn rebuild(&self, rewrite: &Rewrite) -> String {
        let assignments = &rewrite.notes.make_variables;
        let mut make = match rewrite.argument(self.folder()) {
            here if here == "." => "make".to_owned(),
            folder => format!("make -C {folder}"),
        };
        let names_toolkit = !self.toolkits().is_empty();
        let toolkit = rewrite.plan.toolkit.as_ref().filter(|toolkit| {
            !names_toolkit
                && !assignments.iter().any(|word| word.contains('/'))
                && !toolkit.is_on_path()
        });
        let path = toolkit
            .and_then(|toolkit| toolkit.nvcc.parent())
            .map(|bin| format!("PATH={}:$PATH ", words::shell_word(&bin.to_string_lossy())));
        let can_clean = self.units[0].rules().any(|rule| rule.starts_with("clean"));
        let clean = if can_clean {
            format!("{make} clean && ")
        } else {
            make += " -B";
            String::new()
        };
        make.extend(assignments.iter().map(|word| format!(" {word}")));
        format!("{clean}{}{make}", path.unwrap_or_default())
    }
}
