//! Reading some paths on all cores, while the caller's thread reports progress.

use std::io::Read as _;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::content::Content;
use super::format::Format;
use super::job::{Job, Wanted};
use super::{Inventory, archive, open, package};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::host::parallel::{beside, in_parallel};
use crate::host::{OnProgress, Progress, files};
use crate::words;

const PROGRESS_EVERY: Duration = Duration::from_millis(100);

/// Reads `paths`, and reports each relative to `root`. What cannot be read is in [`Inventory::failures`].
pub(crate) fn read(
    paths: &[&Path],
    root: &Path,
    wanted: &Wanted<'_>,
    progress: OnProgress<'_>,
) -> Inventory {
    let size = |path: &&Path| path.metadata().map_or(0, |metadata| metadata.len());
    let contents = with_job(wanted, |job| {
        let files = paths.iter().filter(|path| !path.is_dir());
        job.bytes_in_all.store(files.map(size).sum(), Relaxed);
        let read_one = |path: &&Path| {
            log::debug!("reading {}", path.display());
            if path.is_dir() {
                Content::Archive(archive::folder::read(path, job))
            } else {
                open::file(path, true, job)
            }
        };
        in_background(|| in_parallel(paths, size, read_one), &mut || {
            progress(Progress::Read {
                done: job.bytes_done.load(Relaxed),
                total: job.bytes_in_all.load(Relaxed),
            })
        })
    });
    let mut inventory = Inventory::default();
    for (path, content) in paths.iter().zip(contents) {
        let label = words::relative(path, root).display().to_string();
        package::add_named(&mut inventory, &label, content, wanted.image);
    }
    inventory
}

pub(super) fn with_job<T>(wanted: &Wanted<'_>, work: impl FnOnce(&Job<'_>) -> T) -> T {
    work(&Job {
        wanted,
        architectures: &Catalog::current().architectures,
        bytes_done: Arc::default(),
        bytes_in_all: AtomicU64::new(0),
    })
}

/// Runs `work` on another thread, and calls `tick` on this one until it is done.
pub(super) fn in_background<T: Send>(work: impl FnOnce() -> T + Send, tick: &mut dyn FnMut()) -> T {
    let (done, wait) = mpsc::channel::<()>();
    let work = || {
        let _until_the_end = done;
        work()
    };
    let keep_ticking = || {
        while wait.recv_timeout(PROGRESS_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
            tick();
        }
    };
    beside(work, keep_ticking).0
}

/// As [`read`], where anything unreadable is an error.
pub(crate) fn read_fully(paths: &[&Path], root: &Path, wanted: Wanted<'_>) -> Result<Inventory> {
    read(paths, root, &wanted, &mut |_| {}).whole()
}

/// Whether a file's first bytes are those of a program, library, object or device code file.
pub(crate) fn is_native_file(path: &Path) -> bool {
    let mut head = Vec::new();
    let read = |file: std::fs::File| file.take(Format::HEAD_BYTES as u64).read_to_end(&mut head);
    files::open(path).map(read).is_ok()
        && matches!(Format::of(&head), Some(Format::Native(_) | Format::Ar))
        && !head.starts_with(b"!<arch>\ndebian-binary")
}

/// Reads one binary. Returns `None` if the file is not a binary, or is damaged.
pub(crate) fn read_one(path: &Path, wanted: Wanted<'_>) -> Option<super::BinaryFile> {
    read_fully(&[path], Path::new(""), wanted).ok()?.files.pop()
}
