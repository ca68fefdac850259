//! Reading and editing CMakeCache.txt.
//!
//! ```text
//! //CUDA architectures
//! CMAKE_CUDA_ARCHITECTURES:STRING=75;86
//! ```

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::syntax;
use crate::edit::LaterChange;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{files, text::Text};
use crate::rewrite::changes::Rewrite;
use crate::rewrite::source::Source;

pub(crate) const NAME: &str = "CMakeCache.txt";
/// The file in which CMake records what it detected about the CUDA compiler.
pub(super) const COMPILER_NOTES: &str = "CMakeCUDACompiler.cmake";

/// A CMake version: major, minor and patch.
pub(super) type Version = (u32, u32, u32);

/// A CMakeCache.txt. A missing one is created with only archfit's entries, and CMake's first run starts from them.
pub(super) struct Cache {
    pub source: Source,
}

/// One `NAME:TYPE=value` line of the cache.
pub(super) struct Entry<'a> {
    pub name: &'a str,
    pub value: &'a str,
    value_range: Range<usize>,
    /// The byte range of the entry, including the `//` lines that describe it and the line ending.
    pub lines: Range<usize>,
}

impl Cache {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            source: Source::site_file(path)?,
        })
    }

    pub(super) fn entries(&self) -> Vec<Entry<'_>> {
        let (mut entries, mut start, mut end) = (Vec::new(), 0, 0);
        for line in self.source.text.content.split_inclusive('\n') {
            let line_start = end;
            end += line.len();
            if line.trim_start().starts_with("//") {
                continue;
            }
            if let Some((key, value)) = line
                .split_once('=')
                .filter(|_| !line.trim_start().starts_with('#'))
            {
                let (value, value_start) = (value.trim_end(), line_start + key.len() + 1);
                let name = key
                    .split(':')
                    .next()
                    .unwrap_or(key)
                    .trim()
                    .trim_matches('"');
                entries.push(Entry {
                    name,
                    value,
                    value_range: value_start..value_start + value.len(),
                    lines: start..end,
                });
            }
            start = end;
        }
        entries
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        let entries = self
            .source
            .text
            .content
            .contains(name)
            .then(|| self.entries())?;
        entries
            .into_iter()
            .rfind(|entry| entry.name == name)
            .map(|entry| entry.value)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub(super) fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(syntax::is_true)
    }

    pub(super) fn folder(&self) -> &Path {
        self.source.folder()
    }

    /// The source folder that the cache records, or `None` before CMake's first run.
    pub(super) fn source_folder(&self) -> Option<PathBuf> {
        self.get("CMAKE_HOME_DIRECTORY")
            .map(|folder| files::real(Path::new(folder)))
    }

    /// The folder in which the cache was created, if the cache has since been moved or copied from there.
    pub(super) fn moved_from(&self) -> Option<&str> {
        self.get("CMAKE_CACHEFILE_DIR")
            .filter(|origin| files::real(Path::new(origin)) != files::real(self.folder()))
    }

    pub(super) fn is_from_windows(&self) -> bool {
        let has_drive = |name| {
            self.get(name)
                .is_some_and(|path| path.get(1..3) == Some(":/"))
        };
        let paths = [
            "CMAKE_CACHEFILE_DIR",
            "CMAKE_HOME_DIRECTORY",
            "CMAKE_CUDA_COMPILER",
            "CUDA_TOOLKIT_ROOT_DIR",
        ];
        paths.into_iter().any(has_drive)
            || self
                .get("CMAKE_GENERATOR")
                .is_some_and(|name| name.starts_with("Visual Studio"))
    }

    pub(super) fn version(&self) -> Option<Version> {
        let part = |name: &str| {
            self.get(&format!("CMAKE_CACHE_{name}_VERSION"))?
                .parse()
                .ok()
        };
        Some((part("MAJOR")?, part("MINOR")?, part("PATCH").unwrap_or(0)))
    }

    /// Gives an entry a value, and reports it as a setting.
    pub(super) fn set(&self, name: &str, kind: &str, value: &str, rewrite: &mut Rewrite) {
        let mut entries = self.entries();
        entries.retain(|entry| entry.name == name);
        let Some(last) = entries.last() else {
            return rewrite.append(&self.source, name, value, &format!("{name}:{kind}={value}"));
        };
        let differing = entries.iter().filter(|entry| entry.value != value);
        let splices = differing
            .map(|entry| (entry.value_range.clone(), value.to_owned()))
            .collect();
        rewrite.set(self.source.at(last.value_range.start), name, value, splices);
    }

    pub(super) fn set_path(
        &self,
        name: &str,
        kind: &str,
        path: &Path,
        rewrite: &mut Rewrite,
    ) -> Result<()> {
        let text = path
            .to_str()
            .filter(|path| !path.contains([';', '\n', '\r', '"']))
            .ok_or_else(|| {
                let message = format!("a CMake cache cannot hold the path `{}`", path.display());
                Error::new(
                    ErrorKind::UnsafeEdit,
                    message,
                    "move or link it to a plain path; name a toolkit's with `--cuda`",
                )
            })?;
        self.set(name, kind, &text.replace('\\', "/"), rewrite);
        Ok(())
    }
}

/// Tells `undo` how a file changed after archfit edited it. CMake rewrites its cache at each configure, which does not
/// count as an edit by the user.
pub(crate) fn since(path: &Path, [original, left, now]: [Option<&[u8]>; 3]) -> LaterChange {
    let settings = |bytes: Option<&[u8]>| {
        let text = Text::decode(bytes?)?;
        let is_setting = |line: &&str| {
            !line.starts_with(['#', '/'])
                && !line.contains(":INTERNAL=")
                && !line.contains(":STATIC=")
        };
        let pairs = text
            .content
            .lines()
            .filter(is_setting)
            .filter_map(|line| line.split_once('='));
        Some(
            pairs
                .map(|(key, value)| {
                    (
                        key.split(':').next().unwrap_or(key).to_owned(),
                        value.to_owned(),
                    )
                })
                .collect::<BTreeSet<_>>(),
        )
    };
    let is_configured =
        now.is_some_and(|now| memchr::memmem::find(now, b"CMAKE_HOME_DIRECTORY").is_some());
    match files::name(path) {
        NAME if original.is_none() && is_configured => LaterChange::Adopted,
        NAME if settings(left).is_some_and(|left| Some(left) == settings(now)) => {
            LaterChange::Reformatted
        }
        COMPILER_NOTES => LaterChange::Reformatted,
        _ => LaterChange::Edited,
    }
}
