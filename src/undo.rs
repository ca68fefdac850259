//! The `undo` command.

use std::path::Path;

use crate::edit::{self, UndoReport};
use crate::error::Result;
use crate::rewrite::{Tree, cmake, stale};

/// How [`undo`] works.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct UndoOptions {
    /// Restore even files that were edited since.
    pub force: bool,
}

/// Restores, byte for byte, what the last `fix`, `patch`, `build` or `init` in `folder` changed.
///
/// Refuses where a file was edited since, unless [`UndoOptions::force`] is set.
///
/// ```no_run
/// let report = archfit::undo("native", &Default::default())?;
/// report.edits.iter().for_each(|edit| println!("restored {}", edit.path.display()));
/// # Ok::<(), archfit::Error>(())
/// ```
pub fn undo(folder: impl AsRef<Path>, options: &UndoOptions) -> Result<UndoReport> {
    let report = edit::undo(folder.as_ref(), options.force, cmake::cache::since)?;
    if !report.edits.is_empty() {
        let root = edit::project_root(folder.as_ref())?;
        stale::outdate(&Tree::of(&root), &report.edits);
    }
    Ok(report)
}
