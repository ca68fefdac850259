//! Runs a build's programs, logs their output, and stops them when the user interrupts.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use tempfile::TempDir;

use super::BuildOptions;
use super::environment::Environment;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{OnProgress, Progress, files, process};
use crate::nvcc::{Change, Instructions, Invocation, Targets};
use crate::toolkit::ErrorLines;

const HEADING: &str = "archfit build log\n";

/// Why a build ends before its verdict.
pub(super) enum Stop {
    /// The project does not build: a finding, not an error.
    Failure(String),
    Error(Error),
}

impl Stop {
    /// Prefixes a failure's message with `context`. An error is left as it is.
    pub(super) fn after(self, context: &str) -> Self {
        match self {
            Self::Failure(why) => Self::Failure(format!("{context}: {why}")),
            error => error,
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(super) struct Runner<'a> {
    pub environment: Environment,
    options: &'a BuildOptions,
    progress: OnProgress<'a>,
    /// The log file that the user named, or else a temporary file that is kept only after a failure.
    output: File,
    log: PathBuf,
    /// The output of the latest program. Earlier output is replaced by blank lines, so that line numbers match the log.
    pub latest_output: String,
    /// The lines of the latest program's output that best explain a failure.
    pub excerpt: String,
}

impl<'a> Runner<'a> {
    pub(super) fn new(
        environment: Environment,
        options: &'a BuildOptions,
        scratch: &Path,
        progress: OnProgress<'a>,
    ) -> Result<Self> {
        let log = options.log.clone().unwrap_or(scratch.join("build.log"));
        let failed = |cause| Error::io("create", &log, cause);
        let output = match &options.log {
            Some(named) if !may_replace(named) => {
                let message = format!(
                    "`{}` is not a log, and would be overwritten",
                    named.display()
                );
                return Err(Error::new(
                    ErrorKind::UnsafeEdit,
                    message,
                    "give `--log` a new file, or one that ends in .log",
                ));
            }
            Some(named) => File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(true)
                .open(named),
            None => tempfile::tempfile_in(scratch),
        };
        let output = output
            .and_then(|mut output| output.write_all(HEADING.as_bytes()).map(|()| output))
            .map_err(failed)?;
        Ok(Self {
            environment,
            options,
            progress,
            output,
            log,
            latest_output: HEADING.to_owned(),
            excerpt: String::new(),
        })
    }

    pub(super) fn check_interrupt(&self) -> Result<(), Stop> {
        match self.options.interrupt.load(Relaxed) {
            true => Err(Stop::Failure("the build was interrupted".to_owned())),
            false => Ok(()),
        }
    }

    pub(super) fn step(&mut self, step: &str) -> Result<(), Stop> {
        self.check_interrupt()?;
        (self.progress)(Progress::Step(step));
        Ok(())
    }

    pub(super) fn progress(&mut self) -> OnProgress<'_> {
        self.progress
    }

    pub(super) fn run_all(&mut self, commands: Vec<Command>) -> Result<(), Stop> {
        commands.into_iter().try_for_each(|it| self.run(it))
    }

    pub(super) fn run(&mut self, mut command: Command) -> Result<(), Stop> {
        let program = files::name(Path::new(command.get_program())).to_owned();
        self.environment.apply_to(&mut command);
        // make takes `$(PWD)` from the environment, where it names the folder that archfit was run in.
        if let Some(folder) = command.get_current_dir().map(Path::to_owned) {
            command.env("PWD", folder);
        }
        self.latest_output = "\n".repeat(self.latest_output.matches('\n').count());
        let (mut logged, mut errors) = (Ok(()), ErrorLines::default());
        let status = process::stream_until(&command, &self.options.interrupt, &mut |progress| {
            errors.note(progress);
            if let Progress::Output(line) = progress {
                let line = format!("{line}\n");
                if logged.is_ok() {
                    logged = self.output.write_all(line.as_bytes());
                }
                self.latest_output += &line;
            }
            if self.options.log.is_none() {
                (self.progress)(progress);
            }
        })?;
        self.check_interrupt()?;
        self.excerpt = errors.to_string();
        if !status.success() {
            self.latest_output = abridged(&self.latest_output);
            return Err(Stop::Failure(format!(
                "{program} failed ({status}):\n{errors}"
            )));
        }
        Ok(logged.map_err(|cause| Error::io("write", &self.log, cause))?)
    }

    /// Runs up to `jobs` of the commands at a time, and shows the output only of the first that fails.
    pub(super) fn run_side_by_side(
        &mut self,
        mut commands: Vec<Command>,
        jobs: usize,
    ) -> Result<(), Stop> {
        commands
            .iter_mut()
            .for_each(|it| self.environment.apply_to(it));
        let (waiting, interrupt) = (Mutex::new(commands.into_iter()), &self.options.interrupt);
        let next = || {
            waiting
                .lock()
                .ok()?
                .next()
                .filter(|_| !interrupt.load(Relaxed))
        };
        let fails = |command: &Command| {
            !process::stream_until(command, interrupt, &mut |_| {}).is_ok_and(|it| it.success())
        };
        let failed = std::thread::scope(|scope| {
            let work = || std::iter::from_fn(next).find(fails);
            let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
            let outcomes = workers.into_iter().map(|it| {
                it.join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            Vec::from_iter(outcomes.flatten())
        });
        self.check_interrupt()?;
        // A worker stops at a failure, so some commands may still be waiting.
        self.run_all(failed.into_iter().chain(std::iter::from_fn(next)).collect())
    }

    pub(super) fn keep_log(&mut self, has_failed: bool) -> Result<Option<PathBuf>> {
        if self.options.log.is_some() {
            return Ok(Some(self.log.clone()));
        }
        files::remove(&self.log)?;
        // On a full disk the failure itself matters more than its log.
        let mut keep = || {
            io::Result::and(
                self.output.rewind(),
                io::copy(&mut self.output, &mut File::create(&self.log)?),
            )
        };
        Ok((has_failed && keep().is_ok()).then(|| self.log.clone()))
    }
}

/// Blanks the middle of a flood of output, as a wrong C++ standard causes, since searching it for cures would take
/// minutes. Its two ends stay, and so do the first errors with the lines around them, and make's own lines.
fn abridged(output: &str) -> String {
    const KEPT_AT_EACH_END: usize = 2000;
    const MOST_ERRORS: usize = 200;
    const AROUND_AN_ERROR: usize = 20;
    let lines: Vec<_> = output.lines().collect();
    let start = lines.iter().take_while(|it| it.is_empty()).count();
    let middle = start + KEPT_AT_EACH_END..lines.len().saturating_sub(KEPT_AT_EACH_END);
    let is_error = |index: &usize| {
        let signs = ["error:", "Error", "undefined reference"];
        signs.iter().any(|it| lines[*index].contains(it))
    };
    let errors: Vec<_> = (0..lines.len())
        .filter(is_error)
        .take(MOST_ERRORS)
        .collect();
    let kept = |(index, line): (usize, &&str)| {
        let is_kept = !middle.contains(&index)
            || line.contains("] Error ")
            || line.contains(": *** ")
            || errors
                .iter()
                .any(|it| it.abs_diff(index) <= AROUND_AN_ERROR);
        format!("{}\n", if is_kept { line } else { "" })
    };
    lines.iter().enumerate().map(kept).collect()
}

fn may_replace(path: &Path) -> bool {
    let mut start = Vec::new();
    let read =
        files::open(path).map(|file| file.take(HEADING.len() as u64).read_to_end(&mut start));
    read.is_err()
        || start.is_empty()
        || start == HEADING.as_bytes()
        || files::has_extension(path, &["log"])
}

/// The command that runs a recorded call of nvcc again. `redirect` sends its output into the temporary folder.
pub(super) fn replay(
    call: &Invocation,
    instructions: &Instructions,
    targets: Option<&Targets>,
    redirect: impl FnOnce(&Path) -> Change,
) -> Result<(Command, TempDir)> {
    let failed = |cause| Error::io("create a folder in", &std::env::temp_dir(), cause);
    let scratch = tempfile::tempdir().map_err(failed)?;
    let is_installed = |program: &Path| program.exists() || which::which(program).is_ok();
    let mut change = instructions.change(call, targets, is_installed);
    change.extend(instructions.adaptation(call));
    change.extend(redirect(scratch.path()));
    let (mut nvcc, options) = (
        Command::new(&instructions.nvcc),
        scratch.path().join("options"),
    );
    nvcc.env(Instructions::IN_NVCC, "1");
    call.apply(&change, &mut nvcc, &options).map_err(failed)?;
    Ok((nvcc, scratch))
}

#[cfg(test)]
mod tests {
    use super::abridged;

    #[test]
    fn a_flood_keeps_its_first_error_and_its_line_numbers() {
        let (warnings, errors) = (
            "warning: old\n".repeat(9000),
            "error: more\n".repeat(90_000),
        );
        let whole = format!("{warnings}error: first\n{errors}make: *** [k] Error 1\n{warnings}");
        let short = abridged(&whole);
        assert_eq!(short.lines().count(), whole.lines().count());
        assert_eq!(short.lines().nth(9000), Some("error: first"));
        assert!(short.contains("[k] Error 1") && short.len() < whole.len() / 5);
        assert_eq!(abridged("a\n\nerror: b\n"), "a\n\nerror: b\n");
    }
}
