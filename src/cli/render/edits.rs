//! The summaries of the commands that change files.

use std::io::IsTerminal;
use std::path::Path;

use archfit::{
    BuildReport, CrossReport, EditMode, FileEdit, FixReport, InitReport, LaunchFinding,
    LaunchStatus, PatchReport, Plan, Setting, UndoReport,
};

use super::diagnostics::{self, Brevity};
use super::fold::{self, folded};
use super::{count, list, one_line, summary, verdicts};

const MOST_GPUS: usize = 12;

const MOST_KERNELS: usize = 20;
const MOST_LINES: usize = 12;
const MOST_NEW_LINES: usize = 24;

pub(crate) fn build(report: &BuildReport, folder: &Path) -> String {
    let mut rows = plan(&report.plan);
    rows.extend(report.cross.iter().flat_map(cross));
    rows.extend([row(
        "Changed",
        paths(&report.edits).unwrap_or_else(|| "nothing".to_owned()),
    )]);
    rows.extend(super::calls::compiled(&report.calls).map(|text| row("Sources", text)));
    rows.extend(lines("Limited", super::calls::limited(&report.calls)));
    rows.extend(lines(
        "Empty",
        super::calls::accepted(&report.hollow_kernels),
    ));
    let has_error =
        |kernel: &LaunchFinding| report.failure.is_none() && kernel.status == LaunchStatus::Fails;
    let others: Vec<_> = report
        .kernels
        .iter()
        .filter(|it| !has_error(it))
        .cloned()
        .collect();
    rows.extend(kernels(&others, EditMode::Write));
    rows.extend(undo_row(&report.edits, folder));
    rows.extend(
        report
            .log
            .iter()
            .map(|log| row("Log", one_line(&log.to_string_lossy()))),
    );
    let mut text = summary(rows, fold::stdout_width()) + "\n";
    if let Some(line) = report.rebuild.as_ref().filter(|_| report.ok) {
        // The command is on a line of its own and never wrapped, so that it can be copied.
        let enter = argument(folder)
            .map(|folder| format!("cd {folder} && "))
            .unwrap_or_default();
        text += &format!(
            "To build again without archfit:\n  ({enter}{})\n\n",
            one_line(line)
        );
    }
    text.extend(report.targets.iter().map(verdicts::target));
    if !report.findings.is_empty() {
        text += if report.targets.is_empty() { "" } else { "\n" };
        text += &diagnostics::text(&report.findings, Brevity::default(), fold::stdout_width());
        text += "\n";
    }
    text + if report.ok {
        "Verified.\n"
    } else {
        "Not verified.\n"
    }
}

pub(crate) fn fix(report: &FixReport, mode: EditMode, folder: &Path) -> String {
    let mut rows = vec![row("Project", report.kinds.join(", "))];
    rows.extend(plan(&report.plan));
    rows.extend(lines("Settings", settings(&report.settings)));
    rows.extend(lines("Yields to", report.overrides.clone()));
    rows.extend(changes(&report.edits, mode, folder));
    if mode == EditMode::Write {
        let enter = argument(folder)
            .map(|folder| format!("cd {folder} && "))
            .unwrap_or_default();
        let commands = report
            .rebuild
            .iter()
            .map(|command| format!("{enter}{command}"));
        rows.extend(lines("Rebuild", commands.collect()));
    }
    let width = fold::stderr_width();
    if report.ok {
        return summary(rows, width);
    }
    let obstacles = diagnostics::text(&report.obstacles, Brevity::default(), width);
    format!("{}\n{obstacles}\nNot fixed.\n", summary(rows, width))
}

/// An edit's diff. On a terminal a long new file is only summarised, as a copied example would bury the settings.
pub(crate) fn diff(edit: &FileEdit) -> String {
    let lines = edit
        .diff
        .lines()
        .skip_while(|line| !line.starts_with("@@"))
        .count()
        .saturating_sub(1);
    if std::io::stdout().is_terminal()
        && edit.diff.starts_with("--- /dev/null")
        && lines > MOST_NEW_LINES
    {
        let path = one_line(&edit.path.to_string_lossy());
        return format!("{path} is new, with {lines} lines; a pipe or a file gets them all.\n");
    }
    edit.diff.clone()
}

fn settings(settings: &[Setting]) -> Vec<String> {
    let line = |setting: &Setting| {
        let value = if setting.value.is_empty() {
            "(empty)"
        } else {
            &setting.value
        };
        format!(
            "{}:{}  {} = {value}",
            setting.path.display(),
            setting.line,
            setting.name
        )
    };
    settings.iter().map(line).collect()
}

/// A labelled row of several lines. Lines past the limit are only counted.
fn lines(label: &str, mut lines: Vec<String>) -> Option<[String; 2]> {
    lines.iter_mut().for_each(|line| *line = one_line(line));
    if lines.len() > MOST_LINES {
        let more = lines.split_off(MOST_LINES).len();
        lines.push(format!("and {more} more; --json lists them all"));
    }
    (!lines.is_empty()).then(|| row(label, lines.join("\n")))
}

pub(crate) fn patch(report: &PatchReport, mode: EditMode, folder: &Path) -> String {
    let known = report
        .launches
        .iter()
        .filter(|launch| launch.threads.is_some())
        .count();
    let capped = report
        .launches
        .iter()
        .filter(|launch| launch.at_most.is_some())
        .count();
    let capped = if capped > 0 {
        format!(", and {capped} with a known ceiling")
    } else {
        String::new()
    };
    let fitting = count(report.fitting, "kernel");
    let counts = [
        (
            "Left alone",
            (report.is_precaution && report.fitting > 0)
                .then(|| format!("{fitting} with a bound or small blocks")),
        ),
        ("Fit", (!report.is_precaution).then_some(fitting)),
        (
            "Launches",
            (!report.launches.is_empty()).then(|| {
                format!(
                    "{}: {known} with a known block size{capped}",
                    report.launches.len()
                )
            }),
        ),
    ];
    let counts = counts
        .into_iter()
        .filter_map(|(label, text)| Some(row(label, text?)));
    let rows = kernels(&report.kernels, mode)
        .into_iter()
        .chain(counts)
        .chain(changes(&report.edits, mode, folder));
    let caveat = "No binary was read, so this is a precaution, not a proof.\nOnce it is built, `archfit verify BINARY --source DIR` checks the launches.\n";
    summary(rows, fold::stderr_width()) + if report.is_precaution { caveat } else { "" }
}

fn cross(report: &CrossReport) -> [[String; 2]; 3] {
    let path = |path: &Path| one_line(&path.display().to_string());
    [
        row("Platform", one_line(&report.platform)),
        row("Compiler", path(&report.compiler)),
        row("Runtime", path(&report.runtime)),
    ]
}

pub(crate) fn init(report: &InitReport, mode: EditMode, folder: &Path) -> String {
    if mode != EditMode::Write && !report.edits.is_empty() {
        return report.edits.iter().map(|file| file.diff.as_str()).collect();
    }
    let shown = |file: &FileEdit| {
        let path = folder.join(&file.path);
        one_line(&path.strip_prefix(".").unwrap_or(&path).to_string_lossy())
    };
    let gpus = super::list_some(&report.gpus, MOST_GPUS);
    let mut text = list(report.edits.iter().map(shown))
        .map(|paths| folded(&format!("Wrote {paths} for {gpus}.")))
        .unwrap_or_default();
    if let Some(wrappers) = &report.cross {
        let here = std::env::current_dir().unwrap_or_default();
        let file = |name: &str| {
            argument(
                &wrappers
                    .folder
                    .strip_prefix(&here)
                    .unwrap_or(&wrappers.folder)
                    .join(name),
            )
            .unwrap_or_default()
        };
        let mut rows = Vec::from(cross(wrappers));
        rows.push(row("For make", format!("(. {} && make)", file("env.sh"))));
        rows.push(row(
            "For CMake",
            format!(
                "cmake -B build-cross -DCMAKE_TOOLCHAIN_FILE={}",
                file("toolchain.cmake")
            ),
        ));
        text += &summary(rows, fold::stdout_width());
    }
    if text.is_empty() {
        "archfit.toml already says so.\n".to_owned()
    } else {
        text
    }
}

pub(crate) fn undo(report: &UndoReport, folder: &Path) -> String {
    let restored = paths(&report.edits).map(|paths| {
        format!("Took back the changes to {paths}.\nBuild outputs were left as they are.\n")
    });
    let kept = list(
        report
            .kept
            .iter()
            .map(|path| one_line(&path.to_string_lossy())),
    )
    .map(|paths| {
        format!(
            "Kept {paths}, which CMake has since filled in; delete its folder to start afresh.\n"
        )
    });
    restored
        .into_iter()
        .chain(kept)
        .reduce(|a, b| a + &b)
        .map(|text| folded(&text))
        .unwrap_or_else(|| format!("Nothing to undo in `{}`.\n", folder.display()))
}

fn row(label: &str, value: String) -> [String; 2] {
    [label.to_owned(), value]
}

fn plan(plan: &Plan) -> Vec<[String; 2]> {
    let toolkit = match (&plan.toolkit, plan.cuda) {
        (Some(toolkit), _) => format!("CUDA {} in {}", toolkit.version, toolkit.path.display()),
        (None, Some(version)) => format!("CUDA {version}, not found on this machine"),
        (None, None) => "none".to_owned(),
    };
    vec![
        row("GPUs", super::list_some(&plan.gpus, MOST_GPUS)),
        row("Toolkit", toolkit),
    ]
}

fn paths(edits: &[FileEdit]) -> Option<String> {
    let paths: Vec<_> = edits.iter().map(|edit| edit.path.display()).collect();
    (!paths.is_empty()).then(|| super::list_some(&paths, MOST_LINES))
}

fn changes(edits: &[FileEdit], mode: EditMode, folder: &Path) -> Vec<[String; 2]> {
    let paths = paths(edits).unwrap_or_else(|| "nothing".to_owned());
    match mode {
        EditMode::Write => [row("Changed", paths)]
            .into_iter()
            .chain(undo_row(edits, folder))
            .collect(),
        _ => vec![row("Would change", paths)],
    }
}

fn undo_row(edits: &[FileEdit], folder: &Path) -> Option<[String; 2]> {
    (!edits.is_empty()).then(|| {
        row(
            "Undo",
            format!("archfit undo {}", argument(folder).unwrap_or_default()),
        )
    })
}

/// A folder as a word of a command; `None` for the working folder.
fn argument(folder: &Path) -> Option<String> {
    let folder = folder.to_string_lossy();
    (!matches!(&*folder, "" | "."))
        .then(|| shlex::try_quote(&folder).unwrap_or_default().into_owned())
}

fn kernels(findings: &[LaunchFinding], mode: EditMode) -> Vec<[String; 2]> {
    let bounded = if mode == EditMode::Write {
        "Bounded"
    } else {
        "Would bound"
    };
    let labels = [
        (LaunchStatus::Bounded, bounded),
        (LaunchStatus::Capped, "Capped"),
        (LaunchStatus::AtRisk, "At risk"),
        (LaunchStatus::Fails, "Cannot launch"),
    ];
    let group = |(status, label)| {
        let chosen: Vec<_> = findings
            .iter()
            .filter(|finding| finding.status == status)
            .collect();
        let mut lines: Vec<_> = chosen
            .chunk_by(|a, b| (&a.name, &a.sources) == (&b.name, &b.sources))
            .map(kernel)
            .collect();
        if lines.len() > MOST_KERNELS {
            let more = lines.split_off(MOST_KERNELS).len();
            lines.push(format!("and {more} more; --json lists them all"));
        }
        (!lines.is_empty()).then(|| row(label, lines.join("\n")))
    };
    labels.into_iter().filter_map(group).collect()
}

/// Describes one kernel, with a line for each architecture.
fn kernel(findings: &[&LaunchFinding]) -> String {
    let first = findings[0];
    let place = list(&first.sources).unwrap_or("no source".to_owned());
    let mut text = one_line(&format!("{} ({place})", first.name));
    for finding in findings {
        let cure = (finding.bound.map(|bound| format!("{bound} threads"))).or(finding
            .max_registers
            .map(|most| format!("-maxrregcount={most}")));
        let price = (
            finding.arch,
            finding.registers.zip(finding.registers_after),
            finding.stack.zip(finding.stack_after),
        );
        text += &match (cure, price) {
            (
                Some(cure),
                (Some(arch), Some((registers, registers_after)), Some((stack, stack_after))),
            ) => {
                format!(
                    "\n  {arch}, {cure}: registers {registers} -> {registers_after}, stack {stack} -> {stack_after} bytes"
                )
            }
            (Some(cure), _) => format!("\n  to {cure}: {}", one_line(&finding.reason)),
            (None, _) => format!("\n  {}", one_line(&finding.reason)),
        };
    }
    text
}
