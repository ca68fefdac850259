//! Diagnostics as annotations of GitHub Actions. They go to standard error, which the runner reads too.

use std::path::Path;

use archfit::{Diagnostic, FileEdit};

/// The runner shows no more annotations than this for one step.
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

    pub(crate) fn into_warning(self) -> Self {
        Self {
            is_error: false,
            ..self
        }
    }

    fn line(&self) -> String {
        let text = |text: &str| {
            text.replace('%', "%25")
                .replace('\r', "%0D")
                .replace('\n', "%0A")
                .replace(crate::render::is_terminal_control, "\u{fffd}")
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

/// Makes an annotation of each diagnostic. The paths in their evidence are relative to `folder`.
pub(crate) fn of<'d>(
    all: impl IntoIterator<Item = &'d Diagnostic>,
    folder: &Path,
) -> Vec<Annotation> {
    let annotation = |it: &Diagnostic| {
        let first = it.evidence.first();
        let place = first.filter(|first| !first.is_of_log()).map(|first| {
            let line = first.line.map(|line| format!(":{line}"));
            folder.join(&first.on_disk).display().to_string() + &line.unwrap_or_default()
        });
        let evidence = first
            .filter(|first| !first.text.is_empty())
            .map(|first| format!("\n{first}"))
            .unwrap_or_default();
        let command = it.command.as_ref().map(|command| format!("\n{command}"));
        let message = format!(
            "{}{evidence}\nNext: {}{}",
            it.summary,
            it.fix,
            command.unwrap_or_default()
        );
        Annotation {
            is_error: it.is_error,
            ..Annotation::error(it.kind, place, message)
        }
    };
    all.into_iter().map(annotation).collect()
}

/// Makes an annotation of each edit, on the first line that the edit changes.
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
