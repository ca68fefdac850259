//! Running other programs.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::{OnProgress, Progress};
use crate::error::{Error, Result};
use crate::words;

const QUERY_TIME: Duration = Duration::from_secs(10);
const QUERY_BYTES: u64 = 1 << 20;
const LINE_BYTES: u64 = 8 << 10;
const EXCERPT_LINES: usize = 12;

/// How a program ended, with its standard output and error as one text.
pub(crate) struct Finished {
    pub status: ExitStatus,
    pub output: String,
}

/// Asks a program a quick question. One that hangs is killed.
pub(crate) fn query(program: &Path, args: &[&str]) -> io::Result<Finished> {
    query_within(program, args, QUERY_TIME)
}

fn query_within(program: &Path, args: &[&str], limit: Duration) -> io::Result<Finished> {
    let deadline = Instant::now() + limit;
    let mut command = Command::new(program);
    command.args(args);
    let (mut child, pipe) = spawn(command)?;
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        sender.send(
            pipe.take(QUERY_BYTES)
                .read_to_end(&mut bytes)
                .map(|_| bytes),
        )
    });
    if let Ok(bytes) = receiver.recv_timeout(limit) {
        while Instant::now() < deadline {
            if let Some(status) = child.try_wait()? {
                return Ok(Finished {
                    status,
                    output: String::from_utf8_lossy(&bytes?).into_owned(),
                });
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    // No wait: a process stuck in the GPU driver does not die when killed.
    let _ = child.kill();
    Err(io::Error::new(
        io::ErrorKind::TimedOut,
        format!("no answer in {} seconds", limit.as_secs()),
    ))
}

/// Runs a long job and passes on each line. `output` keeps the lines that best explain a failure.
pub(crate) fn stream(command: Command, progress: OnProgress<'_>) -> Result<Finished> {
    let program = command.get_program().to_owned();
    follow(command, progress).map_err(|cause| Error::io("run", Path::new(&program), cause))
}

fn follow(command: Command, progress: OnProgress<'_>) -> io::Result<Finished> {
    let (mut child, pipe) = spawn(command)?;
    let mut pipe = BufReader::new(pipe);
    let (mut errors, mut tail) = (Vec::new(), VecDeque::new());
    let mut bytes = Vec::new();
    while pipe
        .by_ref()
        .take(LINE_BYTES)
        .read_until(b'\n', &mut bytes)?
        > 0
    {
        let line = String::from_utf8_lossy(&bytes).trim_end().to_owned();
        bytes.clear();
        progress(Progress::Output(&line));
        // CMake's message is on the lines after its heading.
        let is_cmakes =
            errors.first().unwrap_or(&line).starts_with("CMake Error") && !line.is_empty();
        if errors.len() < EXCERPT_LINES && (is_cmakes || is_compiler_error(&line)) {
            errors.push(line.clone());
        }
        if tail.len() == EXCERPT_LINES {
            tail.pop_front();
        }
        tail.push_back(line);
    }
    let output = if errors.is_empty() {
        words::join(tail, "\n")
    } else {
        errors.join("\n")
    };
    Ok(Finished {
        status: child.wait()?,
        output,
    })
}

fn is_compiler_error(line: &str) -> bool {
    [
        ": error",
        " error:",
        "fatal   :",
        "error   :",
        "undefined reference",
        "cannot find -l",
    ]
    .iter()
    .any(|sign| line.contains(sign))
}

/// Takes the command by value: it holds the pipe's writing ends, which must close.
fn spawn(mut command: Command) -> io::Result<(std::process::Child, io::PipeReader)> {
    let (reader, writer) = io::pipe()?;
    let child = command
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    Ok((child, reader))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_hung_program_times_out() {
        let answer = query_within(Path::new("sleep"), &["60"], Duration::from_millis(50));
        assert_eq!(
            answer.err().map(|error| error.kind()),
            Some(io::ErrorKind::TimedOut)
        );
    }

    #[test]
    fn an_early_compiler_error_outlives_later_noise() {
        let mut command = Command::new("sh");
        command.args(["-c", "echo 'a.cu(3): error: bad' >&2; seq 100; exit 2"]);
        let finished = stream(command, &mut |_| {}).unwrap();
        assert_eq!(
            (finished.status.code(), &*finished.output),
            (Some(2), "a.cu(3): error: bad")
        );
    }
}
