//! Picking the lines that explain a failure from the output of a compiler, a linker or a package client.

use std::collections::VecDeque;
use std::fmt;
use std::process::Command;

use crate::error::Result;
use crate::host::{Progress, process};
use crate::words;

const MOST_LINES: usize = 12;
const ERROR_SIGNS: [&str; 9] = [
    ": error",
    " error:",
    "fatal   :",
    "error   :",
    "undefined reference",
    "cannot find -l",
    "multiple definition of",
    "No space left on device",
    "Error: ",
];

/// The first errors of a job, or else its last lines.
#[derive(Default)]
pub(crate) struct ErrorLines {
    errors: Vec<String>,
    tail: VecDeque<String>,
}

impl ErrorLines {
    /// Runs `command` without showing its output. Returns its error lines, or `None` if it succeeds.
    pub(crate) fn of_failure(command: &Command) -> Result<Option<Self>> {
        let mut lines = Self::default();
        let status = process::stream(command, &mut |progress| lines.note(progress))?;
        Ok((!status.success()).then_some(lines))
    }

    pub(crate) fn note(&mut self, progress: Progress<'_>) {
        let Progress::Output(line) = progress else {
            return;
        };
        // CMake's message is on the lines after its heading.
        let first = self.errors.first().map_or(line, String::as_str);
        let is_error = first.starts_with("CMake Error") && !line.is_empty()
            || ERROR_SIGNS.iter().any(|sign| line.contains(sign));
        if is_error && self.errors.len() < MOST_LINES {
            self.errors.push(line.to_owned());
        }
        if self.tail.len() == MOST_LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(line.to_owned());
    }
}

impl fmt::Display for ErrorLines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.errors.is_empty() {
            true => f.write_str(&words::join(&self.tail, "\n")),
            false => f.write_str(&self.errors.join("\n")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn early_errors_outlive_later_noise() {
        let errors = [
            "a.cu(3): error: bad",
            "/usr/bin/ld: final link failed: No space left on device",
            "b.cu:(.text+0x0): multiple definition of `main'",
        ];
        let mut lines = ErrorLines::default();
        for line in errors.into_iter().chain(["nvcc -c error.cu"; 100]) {
            lines.note(Progress::Output(line));
        }
        assert_eq!(lines.to_string(), errors.join("\n"));
    }
}
