//! What `verify` found.

use archfit::{Report, TargetReport, Verdict};

use super::{list, one_line, table};

const MOST_FILES: usize = 8;

pub(crate) fn report(report: &Report) -> String {
    if report.targets.is_empty() {
        return survey(&report.survey);
    }
    let mut text: String = report.targets.iter().map(target).collect();
    let failed = |verdicts: &[Verdict]| {
        report
            .targets
            .iter()
            .any(|target| !target.ok && verdicts.contains(&target.verdict))
    };
    if failed(&[Verdict::Fails, Verdict::Partial]) {
        text += "\nExpect \"no kernel image is available\" or \"invalid device function\" there.\n";
    }
    if failed(&[Verdict::Fails, Verdict::Partial, Verdict::Jit]) {
        let all = report
            .targets
            .iter()
            .map(|target| format!("sm_{}", target.gpu.cc.number()))
            .collect::<Vec<_>>()
            .join(",");
        text += &format!("Get another build, or make one: archfit build --gpu {all}\n");
    }
    if failed(&[Verdict::NoDeviceCode]) {
        text += "\nThis is a CPU-only build, or it compiles or loads its kernels at run time.\nIf that is intended, pass --allow-empty.\n";
    }
    text
}

/// The verdict, then its files from the worst on.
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
    text
}

fn survey(survey: &[TargetReport]) -> String {
    let verdicts = [
        Verdict::Runs,
        Verdict::Jit,
        Verdict::Unknown,
        Verdict::Partial,
        Verdict::Fails,
    ];
    let mut rows = Vec::new();
    for verdict in verdicts {
        let names: Vec<_> = survey
            .iter()
            .filter(|target| target.verdict == verdict)
            .map(|target| &target.gpu.name)
            .collect();
        let lines = names.chunks(8).filter_map(list).collect::<Vec<_>>();
        rows.extend((!lines.is_empty()).then(|| [verdict.to_string(), lines.join(",\n")]));
    }
    let found = if rows.is_empty() {
        format!("{}\n", Verdict::NoDeviceCode)
    } else {
        table(Some(["Verdict", "Architectures"]), rows)
    };
    found + "\nNo GPU was named or detected, so nothing was gated. Name one with --gpu.\n"
}
