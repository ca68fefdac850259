//! Findings as annotations of GitHub Actions. They go to standard error, which the runner reads too.

use std::path::Path;

use archfit::{BuildReport, FileEdit, Finding, LaunchFinding, LaunchStatus, VerifyReport};

/// The runner shows no more of one step.
const MOST: usize = 10;

pub(crate) struct Annotation {
    is_error: bool,
    title: String,
    /// `file` or `file:line`.
    place: Option<String>,
    message: String,
}

impl Annotation {
    pub(crate) fn error(title: impl ToString, place: Option<String>, message: String) -> Self {
        Self {
            is_error: true,
            title: title.to_string(),
            place,
            message,
        }
    }

    fn line(&self) -> String {
        let text = |text: &str| {
            text.replace('%', "%25")
                .replace('\r', "%0D")
                .replace('\n', "%0A")
                .replace(crate::render::steers, "\u{fffd}")
        };
        let value = |value: &str| text(value).replace(':', "%3A").replace(',', "%2C");
        let place = self.place.as_deref().map(crate::render::checkout_path);
        let place = place.as_deref().map(|place| {
            match place
                .rsplit_once(':')
                .filter(|(_, line)| line.parse::<u32>().is_ok())
            {
                Some((file, line)) => format!("file={},line={line},", value(file)),
                None => format!("file={},", value(place)),
            }
        });
        let level = if self.is_error { "error" } else { "warning" };
        format!(
            "::{level} {}title=archfit {}::{}",
            place.unwrap_or_default(),
            value(&self.title),
            text(&self.message)
        )
    }
}

#[expect(clippy::disallowed_methods, reason = "the program's one variable")]
pub(crate) fn show(annotations: impl IntoIterator<Item = Annotation>) {
    if std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true") {
        annotations
            .into_iter()
            .take(MOST)
            .for_each(|annotation| crate::output::to_stderr(&(annotation.line() + "\n")));
    }
}

pub(crate) fn of_problems(report: &VerifyReport) -> impl Iterator<Item = Annotation> {
    report.problems.iter().map(|problem| {
        let first = problem.evidence.first();
        let evidence = first
            .map(|first| format!("\n{}: {}", first.path, first.reason))
            .unwrap_or_default();
        let message = format!("{}{evidence}\nNext: {}", problem.summary, problem.fix);
        Annotation {
            is_error: problem.is_error,
            ..Annotation::error(
                problem.kind,
                first.map(|first| first.on_disk.clone()),
                message,
            )
        }
    })
}

/// Each stands at its first hunk.
pub(crate) fn of_edits(edits: &[FileEdit], folder: &Path) -> impl Iterator<Item = Annotation> {
    edits.iter().map(move |edit| {
        let hunk = edit.diff.split_once("\n@@ -").map_or("", |(_, hunk)| hunk);
        let start: usize = hunk
            .split([',', ' '])
            .next()
            .and_then(|line| line.parse().ok())
            .unwrap_or(1);
        let line = start.max(1)
            + hunk
                .lines()
                .skip(1)
                .take_while(|line| line.starts_with(' '))
                .count();
        let place = format!("{}:{line}", folder.join(&edit.path).display());
        Annotation::error(
            "check",
            Some(place),
            format!(
                "Without --check, archfit would change this file:\n{}",
                edit.diff
            ),
        )
    })
}

pub(crate) fn of_kernels(
    kernels: &[LaunchFinding],
    folder: &Path,
) -> impl Iterator<Item = Annotation> {
    kernels
        .iter()
        .filter(|kernel| kernel.status == LaunchStatus::Fails)
        .map(move |kernel| {
            let place = kernel
                .sources
                .first()
                .map(|source| folder.join(source).display().to_string());
            Annotation::error(
                "launch-resources",
                place,
                format!("{}: {}", kernel.name, kernel.reason),
            )
        })
}

pub(crate) fn of_findings(findings: &[Finding]) -> impl Iterator<Item = Annotation> {
    findings.iter().map(|finding| Annotation {
        is_error: false,
        ..Annotation::error(
            finding.kind,
            None,
            format!("{}\n{}", finding.cause, finding.fix),
        )
    })
}

pub(crate) fn of_build(report: &BuildReport, folder: &Path) -> impl Iterator<Item = Annotation> {
    let failure = report
        .failure
        .iter()
        .map(|failure| Annotation::error("build", None, failure.clone()));
    let unserved = report
        .targets
        .iter()
        .filter(|target| !target.ok)
        .map(|target| {
            Annotation::error("build", None, format!("{}: {}", target.gpu, target.verdict))
        });
    let hollow = report
        .hollow_kernels
        .iter()
        .filter(|kernel| !kernel.is_accepted)
        .map(|kernel| {
            let message = format!(
                "{}:{}: {} is empty on {}",
                kernel.path.display(),
                kernel.line,
                kernel.name,
                kernel.gpu
            );
            Annotation::error("build", None, message)
        });
    failure
        .chain(hollow)
        .chain(of_findings(&report.findings))
        .chain(unserved)
        .chain(of_kernels(&report.kernels, folder))
}
