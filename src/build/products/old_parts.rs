//! The outdated files that a compile has left as they were, and which of them its outputs hold.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use object::read::archive::ArchiveFile;

use super::changes::stem;
use super::dates::{LONG_AGO, stamps};
use super::links::{by_output, is_part};
use super::{Products, holds_any, kernel_symbols};
use crate::binary::{Wanted, read_one as read};

/// The names that a static library's members share with their sources.
pub(super) struct Members(BTreeSet<String>);

impl Members {
    pub(super) fn of(library: &Path) -> Self {
        let bytes = std::fs::read(library).unwrap_or_default();
        let Ok(archive) = ArchiveFile::parse(&*bytes) else {
            return Self(BTreeSet::new());
        };
        let members = archive.members().map_while(Result::ok);
        let stems = members.filter_map(|member| {
            let name = String::from_utf8_lossy(member.name());
            // `nvcc -lib` names a member as in `tmpxft_00001a2b_00000000-11_k.o`.
            let own = match name.starts_with("tmpxft_") {
                true => name.splitn(4, '_').last().unwrap_or_default(),
                false => &name,
            };
            stem(Path::new(own)).map(str::to_owned)
        });
        Self(stems.collect())
    }

    pub(super) fn has_one_of(&self, source: &Path) -> bool {
        stem(source).is_some_and(|it| self.0.contains(it))
    }
}

impl Products<'_> {
    /// The kernels of `part` that no current file of its kind has. The same source may have been compiled into another file.
    fn kernels_only_in(&self, part: &Path) -> Vec<String> {
        let Some(own) = read(part, Wanted::NAMES) else {
            return Vec::new();
        };
        let is_fresh = |it: &&PathBuf| *it != part && it.extension() == part.extension();
        let fresh = self.record.files.keys().filter(is_fresh);
        let fresh: Vec<_> = fresh.filter_map(|it| read(it, Wanted::NAMES)).collect();
        kernel_symbols(&own)
            .filter(|name| !fresh.iter().any(|it| holds_any(it, &[name])))
            .map(str::to_owned)
            .collect()
    }

    /// The files in or among `outputs` that the build has not made afresh after a change of their sources or flags.
    pub(in crate::build) fn stale_parts(&self, outputs: &[PathBuf]) -> Vec<PathBuf> {
        let calls = by_output(&self.calls);
        let linked = || outputs.iter().filter(|it| !is_part(it));
        let is_held = |part: &Path| {
            let kernels = LazyCell::new(|| self.kernels_only_in(part));
            linked().any(|output| match calls.get(output) {
                Some(call) => call.may_link(part),
                None => read(output, Wanted::NAMES).is_some_and(|file| {
                    holds_any(&file, &Vec::from_iter(kernels.iter().map(String::as_str)))
                }),
            })
        };
        // `ar` keeps a member whose source is gone, and the linker may take that one.
        let keeping = self.record.gone.iter().filter(|(library, source)| {
            self.record.files.contains_key(library)
                && !source.exists()
                && Members::of(library).has_one_of(source)
        });
        let overdue: BTreeSet<_> = keeping
            .map(|it| &it.0)
            .chain(&self.record.overdue)
            .collect();
        overdue
            .into_iter()
            .filter(|old| linked().any(|it| it == *old) || is_part(old) && is_held(old))
            .cloned()
            .collect()
    }

    /// The static libraries that the last compile has not made again, though the flags may have changed.
    pub(in crate::build) fn take_doubted_libraries(&mut self) -> BTreeSet<PathBuf> {
        let mut doubted = std::mem::take(&mut self.record.doubted_libraries);
        // A library that is not as a build left it is the user's own.
        let now = stamps(doubted.keys(), |_| true);
        doubted.retain(|path, stamp| now.get(path) == Some(stamp));
        doubted.into_keys().collect()
    }

    /// The outdated files that the last compile has not made again.
    pub(in crate::build) fn left_outdated(&self) -> Vec<PathBuf> {
        let mut objects = stamps(&self.paths().0, is_part);
        objects.retain(|_, it| it.modified == std::time::UNIX_EPOCH + LONG_AGO);
        objects
            .into_keys()
            .chain(self.not_rebuilt.clone())
            .chain(self.record.overdue.clone())
            .collect()
    }
}
