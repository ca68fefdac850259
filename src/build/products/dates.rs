//! The dates of files, by which make decides what to rebuild.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::host::files;

/// The date given to an outdated file, as time since 1970. It is not zero, which some tools take for "missing".
pub(super) const LONG_AGO: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub modified: SystemTime,
    bytes: u64,
}

pub(super) type Stamps = BTreeMap<PathBuf, Stamp>;

pub(super) fn stamps<'p>(
    paths: impl IntoIterator<Item = &'p PathBuf>,
    is_wanted: fn(&Path) -> bool,
) -> Stamps {
    let stamp = |path: &PathBuf| {
        let metadata = path.metadata().ok()?;
        let (modified, bytes) = (metadata.modified().ok()?, metadata.len());
        Some((path.clone(), Stamp { modified, bytes }))
    };
    paths
        .into_iter()
        .filter(|path| is_wanted(path))
        .filter_map(stamp)
        .collect()
}

/// Makes the file older than anything that it is made from.
pub(super) fn date_back(path: &Path) {
    files::set_modified(path, SystemTime::UNIX_EPOCH + LONG_AGO);
    // With libtool, make knows `.libs/k.o` only as `k.lo`.
    if let Some(folder) = path.parent().filter(|it| it.ends_with(".libs"))
        && files::has_extension(path, &["o"])
    {
        date_back(
            &folder
                .with_file_name(files::name(path))
                .with_extension("lo"),
        );
    }
}
