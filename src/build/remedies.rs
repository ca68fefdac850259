//! The causes of a failed build that are not about architectures, each with its cure.

use std::path::Path;

use super::cmake_errors::CmakeError;
use super::compile_errors::UNDEFINED;
use super::dependencies::MOST_PLACES;
use super::link_errors;
use super::missing::FailedOutput;
use super::own_faults;
use super::pipeline::Pipeline;
use super::sources::Use;
use crate::arch::{Code, CudaVersion};
use crate::catalog::{Adaptation, Knowledge, Removed};
use crate::diagnostic::{Diagnostic, Evidence, FindingKind};
use crate::explain::{ExplainOptions, explain};
use crate::rewrite::Release;
use crate::words;

/// Text in the lines that say why a build has failed. The last two are nvcc's: a note that says what is not constant, and
/// a warning that the link then fails on.
const ERROR_SIGNS: [&str; 8] = [
    "error",
    "cannot find -l",
    "Error:",
    "fatal",
    "first defined here",
    "recompile with",
    "#2703-D",
    "#20280-D",
];

/// A compiler's message with one kind of quote, as nvcc's and gcc's differ.
pub(super) fn with_plain_quotes(message: &str) -> String {
    message.replace(['"', '‘', '’'], "'")
}

/// Whether `line` says that `name` is undefined, as in `identifier 'FLT_MAX' is undefined`,
/// `namespace 'std' has no member 'cout'`, or gcc's `'FLT_MAX' was not declared`.
pub(super) fn is_undefined(name: &str, line: &str) -> bool {
    let may_be_bare = !name.contains("::");
    let (space, name) = name.split_once("::").unwrap_or(("std", name));
    let of_namespace = [
        format!("'{space}' has no member '{name}'"),
        format!("'{space}::{name}' has not"),
        format!("'{name}' is not a member of '{space}'"),
        format!("'{name}' in namespace '{space}'"),
    ];
    // Other headers may declare a class without defining it.
    let is_incomplete = line.contains("incomplete")
        && ["<", " ", "'"].iter().any(|end| {
            line.replace("'class ", "'")
                .contains(&format!("'{space}::{name}{end}"))
        });
    // The streams' headers declare a `find` of their own.
    let is_other_overload = name == "find"
        && [
            "function template 'std::find' matches",
            "for call to 'find(",
        ]
        .iter()
        .any(|it| line.contains(it));
    of_namespace.iter().any(|message| line.contains(message))
        || is_other_overload
        || is_incomplete
        || may_be_bare
            && UNDEFINED
                .iter()
                .any(|ending| line.contains(&format!("'{name}'{ending}")))
}

/// nvcc does not name an unknown template that is a parameter's type, so that is read from the source's line `below`.
fn as_missing_member(line: &str, below: &str) -> Option<String> {
    line.strip_suffix("error: qualified name is not allowed")?;
    let (space, name) = below
        .split_once('<')?
        .0
        .rsplit([' ', '('])
        .next()?
        .split_once("::")?;
    Some(format!("{line}: '{space}' has no member '{name}'"))
}

impl Pipeline<'_> {
    /// The causes that the output of a failed build shows. `removed` is what [`Self::removed_in`] has found in it.
    pub(super) fn findings(
        &self,
        output: &FailedOutput,
        removed: &[(&Removed, Evidence)],
        futile: &[Adaptation],
        never_built: bool,
    ) -> Vec<Diagnostic> {
        let (log, mut findings) = (&output.text, Vec::new());
        findings.extend(removed.iter().map(|(row, it)| self.for_removed(row, it)));
        match self.for_package_manager(output) {
            Some(finding) => findings.push(finding),
            None => findings.extend(self.for_missing(output, &findings)),
        }
        let quoted = findings.iter().flat_map(|it| &it.evidence);
        let lines: Vec<_> = quoted.map(|quote| quote.line).collect();
        let is_new = |it: &Diagnostic| it.evidence.iter().all(|it| !lines.contains(&it.line));
        findings.extend(
            self.cuda_errors(log)
                .filter(is_new)
                .filter_map(|it| self.for_a_run_in_the_build(it)),
        );
        // A library that the linker cannot find does not explain a compiler's error, so look for one of those too.
        let mut quoted = findings.iter().flat_map(|it| &it.evidence);
        if quoted.all(|quote| quote.text.contains("cannot find -l")) {
            findings.extend(self.for_compile_error(log));
        }
        if findings.is_empty() {
            let found = own_faults::of_option(log)
                .or_else(|| own_faults::of_msvc_option(log, &self.failed_call.as_ref()?.invocation))
                .or_else(|| link_errors::of_prebuilt_library(log))
                .or_else(|| self.for_library_of_old_abi(log))
                .or_else(|| link_errors::of_symbol(log, futile, |name| self.for_own_function(name)))
                .or_else(|| self.for_absent_file(log))
                .or_else(|| own_faults::of_script(log))
                .or_else(|| own_faults::of_anything(log, never_built));
            findings.extend(found);
        }
        for finding in &mut findings {
            let index = finding
                .evidence
                .first()
                .and_then(|it| it.line?.checked_sub(1));
            let error = index.and_then(|index| CmakeError::around(log, index));
            let of_source = || self.switch_for_source(&finding.evidence.first()?.text);
            if let Some(switch) = error
                .and_then(|it| self.switch_before(&it))
                .or_else(of_source)
                && !finding.fix.contains("builds without it")
            {
                finding.fix.insert_str(
                    0,
                    &format!("The project leaves that step out under `-D{switch}`. Or else: "),
                );
            }
        }
        findings
    }

    pub(super) fn cuda_errors(&self, log: &str) -> impl Iterator<Item = Diagnostic> {
        let plan = &self.report.plan;
        let codes = plan.gpus.iter().map(|gpu| Code::sass(gpu.arch()));
        let options = ExplainOptions {
            gpus: codes.map(|code| code.to_string()).collect(),
            cuda: plan.cuda.map(|cuda| cuda.to_string()),
            is_own_build: true,
            ..ExplainOptions::default()
        };
        let findings = explain(log.as_bytes(), &options).map_or(Vec::new(), |it| it.findings);
        findings
            .into_iter()
            .filter(|it| it.kind != FindingKind::HarmlessWarning)
    }

    /// The removed interfaces that a compiler complains of, each with its first message.
    pub(super) fn removed_in(&self, log: &str) -> Vec<(&'static Removed, Evidence)> {
        let is_error = |line: &str| ERROR_SIGNS.iter().any(|sign| line.contains(sign));
        let below = log.lines().skip(1).chain([""]);
        let errors: Vec<_> = (log.lines().zip(below).enumerate())
            .filter(|(_, (line, _))| is_error(line) && line.len() < 1000)
            .map(|(index, (line, below))| {
                // These messages say what is at fault only in the line that comes next.
                let is_vague = line.ends_with("arguments in function call")
                    || line.contains("overloaded function \"cub::")
                    || line.contains("error: expected ");
                let shown = if is_vague { below } else { "" };
                let text = as_missing_member(line, below)
                    .unwrap_or_else(|| with_plain_quotes(line) + shown);
                (index, line, text)
            })
            .collect();
        // An error in a library's header comes from the project's flags, and not from a missing `#include`.
        let is_of_library = |line: &str| {
            let start = line.trim_start().split(['(', ':']).next();
            let path = Path::new(start.unwrap_or_default());
            path.is_absolute()
                && self.shown(path).is_absolute()
                && !path.starts_with(self.system.source_folder())
        };
        let of_row = |row: &'static Removed| {
            if row
                .last_cuda
                .is_some_and(|last| self.toolkit.version <= last)
            {
                return None;
            }
            let names = row
                .signs
                .iter()
                .map(|sign| sign.trim_matches(|c: char| !c.is_alphanumeric() && c != '_'));
            let names: Vec<_> = names.filter(|name| name.len() > 7).collect();
            // `__ballot_sync` is the successor of `__ballot`, and no use of it.
            let has_name = |line: &str, name: &str| {
                let mut places = line.match_indices(name);
                places.any(|(at, _)| !line[at + name.len()..].starts_with("_sync"))
            };
            let (index, line, _) = errors.iter().find(|(.., line)| {
                names.iter().any(|name| has_name(line, name))
                    || row.errors.iter().any(|sign| line.contains(sign))
                    || !is_of_library(line)
                        && row.undefined.iter().any(|name| is_undefined(name, line))
            })?;
            let is_meant =
                row.beside.is_empty() || !self.products.named_in_sources(&row.beside).is_empty();
            is_meant.then(|| (row, Evidence::in_log(*index, line)))
        };
        let rows = Knowledge::builtin().removed.iter();
        let mut found: Vec<_> = rows.filter_map(of_row).collect();
        // Where two rows fit one message, the first is the more exact.
        found.dedup_by_key(|(_, evidence)| evidence.line);
        found
    }

    /// Where the project's sources use what `row` describes.
    pub(super) fn places_of(&self, row: &Removed, evidence: &Evidence) -> Vec<String> {
        let place = |it: &Use| format!("{}:{}", self.shown(&it.path).display(), it.line);
        let uses = self.job.uses.iter();
        let mut places: Vec<_> = uses
            .filter(|it| std::ptr::eq(it.removed, row))
            .map(place)
            .collect();
        if places.is_empty() {
            places.extend(match self.place_in(&evidence.text) {
                // The toolkit's headers are not for the user to change.
                Some(place) if self.is_in_toolkits_header(&place) => evidence
                    .line
                    .and_then(|line| self.place_leading_to(&self.runner.latest_output, line - 1)),
                place => place.or_else(|| self.place_in_traceback(evidence)),
            });
        }
        places
    }

    fn for_removed(&self, row: &Removed, evidence: &Evidence) -> Diagnostic {
        let places = self.places_of(row, evidence);
        let at = if places.is_empty() {
            String::new()
        } else {
            format!(" at {}", words::list_some(&places, MOST_PLACES))
        };
        let change = match &row.flags {
            Some(flags) => format!("In the project's compiler flags, {flags}."),
            None => format!("Change the source{at}: {}.", row.instead),
        };
        let what = &row.what;
        let (cause, other_way) = match (row.last_cuda, row.last_torch) {
            (Some(last), _) => (
                format!("The source uses {what}, which CUDA {last} was the last to have."),
                self.older_toolkit(last),
            ),
            (_, Some(last)) => (
                format!("The source uses {what}, which torch {last} was the last to have."),
                format!(" Or build in an environment that has torch {last}."),
            ),
            _ if row.flags.is_some() => (format!("The build fails on {what}."), String::new()),
            _ => (
                format!("The source uses {what}, which does not compile here."),
                String::new(),
            ),
        };
        let (evidence, fix) = (vec![evidence.clone()], change + &other_way);
        Diagnostic::error(FindingKind::RemovedInterface, cause, evidence, fix)
    }

    fn older_toolkit(&self, last: CudaVersion) -> String {
        let is_of_torch = matches!(self.job.project.release(), Some(Release::OfTorch(_)));
        match self.job.goal.plan_for_release(last).is_ok() {
            true if is_of_torch => {
                format!(" Or build in an environment whose torch is for CUDA {last} or earlier.")
            }
            true if self.job.goal.catalog.can_install(last)
                && !self.job.has_failed_to_install(last) =>
            {
                format!(" Or build with `--cuda {last} --install-toolkit`.")
            }
            true => format!(" Or get CUDA {last} from NVIDIA, and pass `--cuda PATH`."),
            false => format!(" CUDA {last} cannot serve these GPUs."),
        }
    }
}
