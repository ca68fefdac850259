//! Taking back the last run.

use std::path::Path;

use serde::Serialize;

use super::journal::Journal;
use super::{Edit, FileChange, StateFolder, project_root, write_all};
use crate::error::{Error, ErrorKind, Result};
use crate::host::files;

/// What [`undo`](crate::undo) restored.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct UndoReport {
    /// Empty where there was nothing to undo.
    pub edits: Vec<FileChange>,
}

pub(crate) fn undo(folder: &Path, force: bool) -> Result<UndoReport> {
    let root = project_root(folder)?;
    if !StateFolder::path_in(&root).is_dir() {
        return Ok(UndoReport::default());
    }
    let state = StateFolder::lock(&root)?;
    let Some(mut journal) = Journal::last(&root)? else {
        return Ok(UndoReport::default());
    };
    let mut edits = Vec::new();
    for (path, states) in journal.files()? {
        let now = files::read_if_present(&path)?;
        if !force && !states.contains(&now) {
            return Err(Error::new(
                ErrorKind::UnsafeEdit,
                format!(
                    "`{}` was changed after archfit edited it, so nothing was undone",
                    path.display()
                ),
                "`archfit undo --force` restores it all the same, and loses that later change",
            ));
        }
        if let Some(original) = states
            .into_iter()
            .next()
            .filter(|original| *original != now)
        {
            edits.push(Edit {
                path,
                before: now,
                after: original,
            });
        }
    }
    files::remove(&state.build_record())?;
    for edit in journal.pending()? {
        files::Draft::sweep(edit.folder());
    }
    // If this is cut off, the journal is still whole, and another `undo` finishes it.
    write_all(&edits)?;
    journal.discard()?;
    Ok(UndoReport {
        edits: edits.iter().map(|edit| edit.change(&root)).collect(),
    })
}
