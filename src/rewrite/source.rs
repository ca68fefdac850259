//! A file with settings, and places in it.

use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};
use crate::host::text::Text;

/// The limit on settings in one file. Each is compared with the others, so the work is quadratic.
const MOST_SETTINGS: usize = 1000;

/// A file that a rewrite reads and may change.
#[derive(Clone)]
pub(crate) struct Source {
    pub path: PathBuf,
    pub text: Text,
    /// Whether the file is on disk. If not, `text` is what the new file starts from.
    pub exists: bool,
    /// Whether this is a site file: one local to this machine and not under version control, such as CMakeCache.txt.
    pub is_machine_local: bool,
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
            is_machine_local: false,
        })
    }

    /// Reads a site file, or starts an empty one if it does not exist yet.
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
            is_machine_local: true,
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
