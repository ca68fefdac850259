//! What `verify` found.

use archfit::{Report, TargetReport, Verdict};

use super::{list, one_line, table};

const MOST_FILES: usize = 8;
const CPU_ONLY: &str = "\nThis is a CPU-only build, or it compiles or loads its kernels at run time.\nIf that is intended, pass --allow-empty.\n";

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
        text += "\nMissing code shows as \"no kernel image is available\" or \"invalid device function\".";
    }
    if failed(&[Verdict::Fails, Verdict::Partial, Verdict::Jit]) {
        text += "\nGet a build for these GPUs, or make one from source with `archfit build`.\n";
    }
    if failed(&[Verdict::NoDeviceCode]) {
        text += CPU_ONLY;
    }
    text
}

/// The verdict, then its files from the worst on.
pub(super) fn target(target: &TargetReport) -> String {
    let mut files: Vec<_> = target.files.iter().collect();
    files.sort_by_key(|file| (!file.counts, file.verdict));
    let mut text = format!("{}: {}\n", target.gpu, target.verdict);
    let wheel = files.first().and_then(|file| {
        file.path
            .split_inclusive('!')
            .next()
            .filter(|start| start.ends_with('!'))
    });
    let only_wheel = wheel
        .filter(|wheel| files.iter().all(|file| file.path.starts_with(wheel)))
        .unwrap_or_default();
    for file in files.iter().take(MOST_FILES) {
        let verdict = if file.verdict == target.verdict {
            String::new()
        } else {
            format!("{}, ", file.verdict)
        };
        text += &format!(
            "  {}: {verdict}{}\n",
            one_line(&file.path[only_wheel.len()..]),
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
    if rows.is_empty() {
        return format!("{}\n{CPU_ONLY}", Verdict::NoDeviceCode);
    }
    table(Some(["Verdict", "Architectures"]), rows)
        + "\nNo GPU was named or detected, so nothing was gated. Name one with --gpu.\n"
}
