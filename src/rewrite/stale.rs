//! Making a plain rebuild notice new flags.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::tree::Tree;
use super::{cmake, make};
use crate::edit::FileEdit;
use crate::host::files;

/// Touches the CUDA sources after their settings change. make and setuptools compare file times and ignore flags, so
/// this makes them recompile without anything being deleted.
pub(crate) fn outdate(tree: &Tree, changes: &[FileEdit]) {
    let is_untracked = |change: &FileEdit| {
        let name = files::name(&change.path);
        make::is_make_file(&change.path) || !(name.contains("CMake") || name.ends_with(".cmake"))
    };
    if changes.iter().any(is_untracked) {
        let now = SystemTime::now();
        tree.cuda_sources
            .iter()
            .for_each(|source| files::set_modified(source, now));
    }
    for cache in tree.caches.iter().filter(|_| !changes.is_empty()) {
        remove_stamps(cache.parent().unwrap_or(cache));
    }
}

/// Deletes the build stamps of CMake external projects that use CUDA, such as OpenPose's Caffe, so they are rebuilt.
pub(crate) fn remove_stamps(build_folder: &Path) {
    let prefixes = files::children(build_folder)
        .into_iter()
        .chain([build_folder.to_owned()]);
    let folders: Vec<PathBuf> = prefixes
        .flat_map(|prefix| files::children(&prefix.join("src")))
        .collect();
    for stamps in &folders {
        let Some(name) = files::name(stamps).strip_suffix("-stamp") else {
            continue;
        };
        let step = format!("{name}-build");
        let has_cuda = || {
            crate::host::text::Text::read(&stamps.with_file_name(&step).join(cmake::cache::NAME))
                .is_ok_and(|cache| cache.content.contains("CUDA"))
        };
        if stamps.join(&step).is_file() && has_cuda() {
            // If the stamp cannot be removed, verifying the build will show the stale code.
            let _ = std::fs::remove_file(stamps.join(step));
        }
    }
}
