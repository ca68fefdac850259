//! What `verify` found, for a terminal.

use archfit::{TargetReport, Verdict, VerifyReport};
use comfy_table::{ColumnConstraint, ContentArrangement};

use super::fold::{self, folded};
use super::matrix::{self, Grid};
use super::{columns, diagnostics, one_line};

const MOST_FILES: usize = 8;

/// Renders the verdicts, the table, and then each problem with its fix.
pub(crate) fn report(report: &VerifyReport, lists_modules: bool) -> String {
    let verdict = |target: &TargetReport| {
        format!(
            "{}: {}{}{}\n",
            one_line(&target.gpu.to_string()),
            target.verdict,
            matrix::qualifier(target),
            matrix::machines(target.gpu.hosts())
        )
    };
    let mut parts = vec![folded(
        &report.targets.iter().map(verdict).collect::<String>(),
    )];
    let survey = matrix::generations(&report.survey);
    if report.targets.is_empty() && survey.is_none() {
        parts.push(format!("{}\n", Verdict::NoDeviceCode));
    }
    if !report.ok
        && report.targets.iter().all(|target| target.ok)
        && (survey.is_some() || report.survey.is_empty())
    {
        parts[0].insert_str(0, "Not passed: a required package is absent or CPU-only.\n");
    }
    parts.extend(
        matrix::files(&report.targets)
            .iter()
            .chain(&survey)
            .map(grid),
    );
    let (problems, rest) = matrix::problems(report);
    parts.push(diagnostics::text(
        problems,
        diagnostics::Brevity::of(report),
        fold::stdout_width(),
    ));
    parts.extend(rest.map(|rest| rest + "\n"));
    for (heading, kernels) in matrix::modules(&report.targets).filter(|_| lists_modules) {
        let kernels = kernels
            .iter()
            .map(|kernel| format!("  {}\n", one_line(kernel)));
        parts.push(one_line(&heading) + "\n" + &kernels.collect::<String>());
    }
    parts.extend(
        survey
            .filter(|_| report.ok)
            .map(|_| format!("{}\n", matrix::NOT_GATED)),
    );
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn grid(grid: &Grid) -> String {
    let row = |row: &Vec<String>| row.iter().map(|cell| one_line(cell)).collect::<Vec<_>>();
    let notes = grid.notes.iter().map(|note| format!("{note}\n"));
    let mut table = columns(grid.rows.iter().map(row));
    // Lists break at their spaces; a name that has none stays whole.
    if let Ok(width) = u16::try_from(fold::stdout_width()) {
        table
            .set_width(width + 2)
            .set_content_arrangement(ContentArrangement::Dynamic);
        for column in table.column_iter_mut() {
            let is_list = |row: &Vec<String>| {
                row.get(column.index)
                    .is_some_and(|cell| cell.contains(", "))
            };
            if !grid.rows.iter().any(is_list) {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
    }
    table.trim_fmt() + "\n" + &folded(&notes.collect::<String>())
}

/// Renders one GPU's verdict for `build`, followed by its files, worst first.
pub(super) fn target(target: &TargetReport) -> String {
    let mut files: Vec<_> = target.files.iter().collect();
    files.sort_by_key(|file| (!file.counts, file.verdict));
    let mut text = format!("{}: {}\n", target.gpu, target.verdict);
    for file in files.iter().take(MOST_FILES) {
        let verdict = if file.verdict == target.verdict {
            String::new()
        } else {
            format!("{}, ", file.verdict)
        };
        text += &format!(
            "  {}: {verdict}{}\n",
            one_line(&file.path),
            one_line(&file.reason)
        );
    }
    if files.len() > MOST_FILES {
        text += &format!(
            "  and {} more; --json lists them all\n",
            files.len() - MOST_FILES
        );
    }
    folded(&text)
}
