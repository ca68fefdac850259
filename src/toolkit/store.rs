//! The folder in the user's cache that holds what archfit has installed.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};
use crate::host::{OnProgress, Progress, env, files};

/// The file that marks an install as complete. A conda prefix cannot be moved, so it cannot be renamed into place.
const FINISHED_MARK: &str = ".archfit-finished";

pub(super) fn home() -> Result<PathBuf> {
    let cache = env::cache_dir().ok_or_else(|| {
        Error::new(
            ErrorKind::Io,
            "this user has no cache folder",
            "set ARCHFIT_CACHE_DIR",
        )
    })?;
    Ok(cache.join("toolkits"))
}

/// The store's folder called `name`, if its install was completed.
pub(super) fn finished(name: &str) -> Option<PathBuf> {
    Some(home().ok()?.join(name)).filter(|folder| folder.join(FINISHED_MARK).exists())
}

/// Calls `fill` to make the store's folder called `name`, unless that is complete already. `fill` is given the lock
/// that keeps other installs out. If it fails, the folder is removed.
pub(super) fn install(
    name: &str,
    progress: OnProgress<'_>,
    fill: impl FnOnce(&Path, &File, OnProgress<'_>) -> Result<()>,
) -> Result<PathBuf> {
    let home = home()?;
    files::create_dir(&home)?;
    let lock = files::lock_file(&home.join(format!("{name}.lock")))?;
    if lock.try_lock().is_err() {
        progress(Progress::Step(&format!(
            "Waiting for another install of {name}"
        )));
        lock.lock()
            .map_err(|cause| Error::io("lock", &home, cause))?;
    }
    if let Some(folder) = finished(name) {
        return Ok(folder);
    }
    let folder = home.join(name);
    files::remove(&folder)?;
    let filled = fill(&folder, &lock, progress)
        .and_then(|()| files::write_atomically(&folder.join(FINISHED_MARK), b""));
    if filled.is_err() {
        files::remove(&folder)?;
    }
    filled.map(|()| folder)
}

/// Marks `folder` as incomplete, so that the next [`install`] into it starts afresh.
pub(super) fn discard(folder: &Path) -> Result<()> {
    files::remove(&folder.join(FINISHED_MARK))
}
