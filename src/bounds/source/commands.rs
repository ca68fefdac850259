//! Reading each file's `-D` macros and include folders from compile_commands.json. The format is defined in
//! <https://clang.llvm.org/docs/JSONCompilationDatabase.html>.
//!
//! ```text
//! [{"directory": "/app/build", "file": "../k.cu", "command": "nvcc -DBLOCK=256 -c ../k.cu"}]
//! ```

use std::io::BufReader;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use serde::Deserialize;

use crate::error::{Error, ErrorKind, Result};
use crate::host::{files, text::Text};
use crate::nvcc::Invocation;

const NAME: &str = "compile_commands.json";
const MOST_MEBIBYTES: u64 = 256;

#[derive(Deserialize)]
struct Entry {
    directory: PathBuf,
    file: PathBuf,
    command: Option<String>,
    arguments: Option<Vec<String>>,
}

/// One way in which a file is compiled.
pub(super) struct Command {
    /// The name and value of each `-D` macro.
    pub defines: Vec<(String, String)>,
    include_folders: Vec<PathBuf>,
}

#[derive(Default)]
pub(super) struct Commands(HashMap<PathBuf, Vec<Command>>);

impl Commands {
    /// Reads the `named` database, which must be readable. If none is named, merges all that are found in `tree`.
    pub(super) fn find(
        root: &Path,
        named: Option<&Path>,
        tree: &[PathBuf],
        gaps: &mut Vec<String>,
    ) -> Result<Self> {
        let mut commands = Self::default();
        if let Some(path) = named {
            commands.add(&if path.is_dir() {
                path.join(NAME)
            } else {
                path.to_owned()
            })?;
            return Ok(commands);
        }
        let linked = Some(root.join(NAME))
            .filter(|path| path.is_symlink() && !files::real(path).starts_with(root));
        for path in tree
            .iter()
            .filter(|path| files::name(path) == NAME)
            .chain(&linked)
        {
            gaps.extend(commands.add(path).err().map(|error| error.to_string()));
        }
        Ok(commands)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        let text = Text::read_from(BufReader::new(files::open(path)?), path, MOST_MEBIBYTES)?;
        let entries: Vec<Entry> = serde_json::from_str(&text.content).map_err(|cause| {
            let message = format!(
                "`{}` is not a compilation database: {cause}",
                path.display()
            );
            Error::new(
                ErrorKind::InvalidInput,
                message,
                "write it again, as with `cmake -DCMAKE_EXPORT_COMPILE_COMMANDS=ON`",
            )
        })?;
        for entry in entries {
            let folder = path.parent().unwrap_or(path).join(entry.directory);
            let words = entry
                .arguments
                .or_else(|| shlex::split(&entry.command?))
                .unwrap_or_default();
            // Keep only CUDA compiles: no other file can hold a `<<<` launch, and a large project has few of them.
            if entry.file.extension().is_some_and(|ending| ending == "cu")
                || words
                    .iter()
                    .any(|word| word.contains("nvcc") || word == "cuda")
            {
                let call = Invocation::new(
                    words.iter().map(Into::into).collect(),
                    folder.clone(),
                    Default::default(),
                );
                let command = Command {
                    defines: call.defines(),
                    include_folders: call
                        .include_folders()
                        .iter()
                        .map(|it| files::real(it))
                        .collect(),
                };
                self.0
                    .entry(files::real(&folder.join(entry.file)))
                    .or_default()
                    .push(command);
            }
        }
        Ok(())
    }

    pub(super) fn of(&self, file: &Path) -> &[Command] {
        self.0.get(file).map_or(&[], Vec::as_slice)
    }

    /// The include folders of `file`. Empty unless exactly one command compiles it.
    pub(super) fn include_folders(&self, file: &Path) -> &[PathBuf] {
        match self.of(file) {
            [only] => &only.include_folders,
            _ => &[],
        }
    }
}
