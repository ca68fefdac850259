//! A file with settings, and places in it.

use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};
use crate::host::text::Text;

/// Each is weighed against the others, so the work grows with the square of their number.
const MOST_SETTINGS: usize = 1000;

/// A file that a rewrite reads and may change.
#[derive(Clone)]
pub(crate) struct Source {
    pub path: PathBuf,
    pub text: Text,
    /// False where the text is that of a file yet to be made.
    pub exists: bool,
    /// It belongs to this machine, and is not under version control.
    pub is_site_file: bool,
}

impl Source {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = Text::read(path)?;
        let signs = ["-gencode", "-arch", "--generate-code", "CUDA_ARCH"];
        if signs
            .iter()
            .map(|sign| text.content.matches(sign).count())
            .sum::<usize>()
            > MOST_SETTINGS
        {
            let message = format!(
                "`{}` is over the limit of {MOST_SETTINGS} architecture settings in a file",
                path.display()
            );
            return Err(Error::new(
                ErrorKind::InvalidInput,
                message,
                "if a program wrote it, change that program's input; or use `archfit build -- COMMAND`",
            ));
        }
        Ok(Self {
            path: path.to_owned(),
            text,
            exists: true,
            is_site_file: false,
        })
    }

    /// A site file that may not exist yet.
    pub(super) fn site_file(path: &Path) -> Result<Self> {
        let exists = path.exists() || path.is_symlink();
        let text = if exists {
            Text::read(path)?
        } else {
            Text::new(String::new())
        };
        Ok(Self {
            path: path.to_owned(),
            text,
            exists,
            is_site_file: true,
        })
    }

    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(super) fn at(&self, offset: usize) -> Place<'_> {
        Place {
            source: self,
            offset,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Place<'s> {
    pub source: &'s Source,
    pub offset: usize,
}
