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
struct DatabaseEntry {
    directory: PathBuf,
    file: PathBuf,
    command: Option<String>,
    arguments: Option<Vec<String>>,
}

/// One way in which a file is compiled.
pub(super) struct CompileCommand {
    /// The name and value of each `-D` macro.
    pub defines: Vec<(String, String)>,
    include_folders: Vec<PathBuf>,
}

#[derive(Default)]
pub(super) struct CompileCommands(HashMap<PathBuf, Vec<CompileCommand>>);

impl CompileCommands {
    /// Reads the `named` database, which must be readable. If none is named, merges all that are found in `tree`.
    pub(super) fn find(
        root: &Path,
        named: Option<&Path>,
        tree: &[PathBuf],
        gaps: &mut Vec<String>,
    ) -> Result<Self> {
        let mut commands = Self::default();
        if let Some(path) = named {
            let in_folder = path.join(NAME);
            commands.add(if path.is_dir() { &in_folder } else { path })?;
            return Ok(commands);
        }
        let linked = Some(root.join(NAME))
            .filter(|path| path.is_symlink() && !files::real(path).starts_with(root));
        let found = tree.iter().filter(|path| files::name(path) == NAME);
        for path in found.chain(&linked) {
            gaps.extend(commands.add(path).err().map(|error| error.to_string()));
        }
        Ok(commands)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        let text = Text::read_from(BufReader::new(files::open(path)?), path, MOST_MEBIBYTES)?;
        let entries: Vec<DatabaseEntry> = serde_json::from_str(&text.content).map_err(|cause| {
            let path = path.display();
            let message = format!("`{path}` is not a compilation database: {cause}");
            let help = "write it again, as with `cmake -DCMAKE_EXPORT_COMPILE_COMMANDS=ON`";
            Error::new(ErrorKind::InvalidInput, message, help)
        })?;
        for entry in entries {
            let folder = path.parent().unwrap_or(path).join(entry.directory);
            let words = entry
                .arguments
                .or_else(|| shlex::split(&entry.command?))
                .unwrap_or_default();
            // Keep only CUDA compiles: no other file can hold a `<<<` launch, and a large project has few of them.
            let is_cuda = files::has_extension(&entry.file, &["cu"])
                || words.iter().any(|it| it.contains("nvcc") || it == "cuda");
            if !is_cuda {
                continue;
            }
            let file = files::real(&folder.join(entry.file));
            let words = words.iter().map(Into::into).collect();
            let call = Invocation::new(words, folder, Default::default());
            let folders = call.include_folders();
            self.0.entry(file).or_default().push(CompileCommand {
                defines: call.defines(),
                include_folders: folders.iter().map(|it| files::real(it)).collect(),
            });
        }
        Ok(())
    }

    pub(super) fn of(&self, file: &Path) -> &[CompileCommand] {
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
