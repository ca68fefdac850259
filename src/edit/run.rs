//! The edits of one command, which one `undo` takes back.

use super::journal::Journal;
use super::{Edit, StateFolder, write_all};
use crate::error::{Error, ErrorKind, Result};
use crate::host::files;

pub(crate) struct Run {
    journal: Journal,
}

impl Run {
    pub(crate) fn new(state: &StateFolder) -> Self {
        Self {
            journal: Journal::next(state),
        }
    }

    /// Journals `edits`, then writes them all or none.
    pub(crate) fn apply(&mut self, edits: &[Edit]) -> Result<()> {
        if edits.is_empty() {
            return Ok(());
        }
        for edit in edits {
            if files::read_if_present(&edit.path)? != edit.before {
                let message = format!(
                    "`{}` changed while archfit was working",
                    edit.path.display()
                );
                return Err(Error::new(
                    ErrorKind::UnsafeEdit,
                    message,
                    "run the command again",
                ));
            }
        }
        for edit in edits {
            self.journal.note(&edit.path, &edit.before)?;
            self.journal.note(&edit.path, &edit.after)?;
        }
        self.journal.save()?;
        let written = write_all(edits);
        // A run that ends where it began must not use up an `undo`.
        if self
            .journal
            .files()?
            .iter()
            .all(|(path, states)| files::read_if_present(path).ok().as_ref() == states.first())
        {
            self.journal.discard()?;
        }
        written
    }

    /// Accepts what a tool of ours has since made of the edited files, so that `undo` does not take
    /// it for the user's work. CMake rewrites its cache at each configure.
    pub(crate) fn accept_rewrites(&mut self, edits: &[Edit]) -> Result<()> {
        for edit in edits {
            let now = files::read_if_present(&edit.path)?;
            if now != edit.after {
                self.journal.note(&edit.path, &now)?;
                self.journal.save()?;
            }
        }
        Ok(())
    }
}
