//! Timing whole programs.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

/// A comparison is repeated for this long, within these counts.
const LEAST_TIME: Duration = Duration::from_secs(40);
const ROUNDS: std::ops::Range<usize> = 3..20;

#[derive(Clone, Copy)]
pub(super) struct Cost {
    /// Seconds, user and system.
    pub cpu: f64,
    pub wall: f64,
    pub megabytes: f64,
}

pub(super) type Work<'a> = Box<dyn Fn() -> Result<Cost> + 'a>;

/// The least time and the most memory of each. They take turns, so that a busy spell hits all.
pub(super) fn compare<const N: usize>(works: [Work<'_>; N]) -> Result<[Cost; N]> {
    let mut best = [Cost {
        cpu: f64::MAX,
        wall: f64::MAX,
        megabytes: 0.0,
    }; N];
    let start = Instant::now();
    for _ in
        (0..ROUNDS.end).take_while(|&round| round < ROUNDS.start || start.elapsed() < LEAST_TIME)
    {
        for (work, best) in works.iter().zip(&mut best) {
            let cost = work()?;
            best.cpu = best.cpu.min(cost.cpu);
            best.wall = best.wall.min(cost.wall);
            best.megabytes = best.megabytes.max(cost.megabytes);
        }
    }
    Ok(best)
}

/// Runs `program WORDS… input`, which must exit with `status`.
pub(super) fn run<'a>(
    program: &'a Path,
    words: &'a [&str],
    input: impl AsRef<OsStr> + 'a,
    status: i32,
) -> Work<'a> {
    Box::new(move || {
        let mut command = Command::new(program);
        command
            .args(words)
            .arg(&input)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let start = Instant::now();
        let used = command
            .spawn()
            .with_context(|| format!("{command:?}"))?
            .wait4()?;
        ensure!(
            used.status.code() == Some(status),
            "{command:?}: {}",
            used.status
        );
        Ok(Cost {
            cpu: (used.rusage.utime + used.rusage.stime).as_secs_f64(),
            wall: start.elapsed().as_secs_f64(),
            megabytes: used.rusage.maxrss as f64 / 1e6,
        })
    })
}

/// Inflates a wheel's largest member with zlib-rs, and does nothing else. Only its wall time is taken.
pub(super) fn floor(wheel: &Path) -> Work<'_> {
    Box::new(move || {
        let mut archive = zip::ZipArchive::new(BufReader::new(File::open(wheel)?))?;
        let size = |&index: &usize| archive.by_index_data(index).map_or(0, |entry| entry.size());
        let largest = (0..archive.len())
            .max_by_key(size)
            .context("the wheel is empty")?;
        let mut buffer = vec![0; 256 << 10];
        let start = Instant::now();
        let input = BufReader::with_capacity(buffer.len(), archive.by_index_raw(largest)?);
        let mut member = flate2::bufread::DeflateDecoder::new(input);
        while member.read(&mut buffer)? > 0 {}
        let wall = start.elapsed().as_secs_f64();
        Ok(Cost {
            cpu: wall,
            wall,
            megabytes: 0.0,
        })
    })
}
