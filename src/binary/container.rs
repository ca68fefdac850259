//! From paths to an [`Inventory`]: files are known by their first bytes, not by their names.

use std::io::Read;
use std::path::Path;

use super::native::{self, Format};
use super::{BinaryFile, Damage, Detail, Inventory, Packaging, wheel};
use crate::error::{Error, ErrorKind, Result};
use crate::host::files;

/// Enough to reach a PE signature, a tar header's magic or PTX's first directives.
pub(super) const HEAD_BYTES: u64 = 1024;

/// Reads programs, libraries, objects, static archives, wheels, and folders of them.
pub fn inspect<P: AsRef<Path>>(paths: &[P], detail: Detail) -> Result<Inventory> {
    read_all(paths.iter().map(AsRef::as_ref), Path::new(""), detail)
}

/// As [`inspect`], with each path shown from `root`.
pub(crate) fn read_all<'a>(
    paths: impl IntoIterator<Item = &'a Path>,
    root: &Path,
    detail: Detail,
) -> Result<Inventory> {
    let mut inventory = Inventory::default();
    let mut read = |path: &Path, packaging| {
        let label = crate::words::relative(path, root).display().to_string();
        read_file(path, label, packaging, detail, &mut inventory)
    };
    for path in paths {
        if !path.is_dir() {
            read(path, Packaging::Named)?;
            continue;
        }
        let tree = files::walk(path, |_| true);
        if let Some(error) = tree.errors.into_iter().next() {
            return Err(error);
        }
        // A link to a file inside the folder would count that file twice.
        let folder = files::real(path);
        let outside = tree
            .symlinks
            .iter()
            .filter(|link| link.is_file() && !files::real(link).starts_with(&folder));
        for file in tree.files.iter().chain(outside) {
            read(file, Packaging::InFolder)?;
        }
    }
    Ok(inventory)
}

/// Whether a file starts as a compiler's output does.
pub(crate) fn is_native_file(path: &Path) -> bool {
    head(path).is_ok_and(|head| matches!(Format::of(&head), Some(Format::Native(_))))
}

fn head(path: &Path) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    files::open(path)?
        .take(HEAD_BYTES)
        .read_to_end(&mut head)
        .map_err(|cause| Error::io("read", path, cause))?;
    Ok(head)
}

fn read_file(
    path: &Path,
    label: String,
    packaging: Packaging,
    detail: Detail,
    inventory: &mut Inventory,
) -> Result<()> {
    let is_named = packaging == Packaging::Named;
    match Format::of(&head(path)?) {
        Some(Format::Zip) => wheel::read(files::open(path)?, &label, detail, inventory)?,
        Some(Format::Native(kind)) => {
            let file = native::read(kind, &map(path)?, detail)
                .map_err(|damage| damaged(&label, damage))?;
            if is_named || file.has_device_code() {
                inventory.files.push(BinaryFile {
                    path: label,
                    packaging,
                    ..file
                });
            }
        }
        Some(Format::OtherArchive) if !is_named => inventory.unread.push(label),
        None if !is_named => {}
        Some(Format::OtherArchive) => {
            let message = format!("`{label}` is an archive of a kind that archfit does not open");
            return Err(Error::new(
                ErrorKind::Unsupported,
                message,
                "unpack it and name the folder",
            ));
        }
        None => {
            let message = format!("`{label}` is not a program, library, object or wheel");
            return Err(Error::new(
                ErrorKind::Unsupported,
                message,
                "name what the build made; if this is it, it is damaged",
            ));
        }
    }
    Ok(())
}

#[expect(
    unsafe_code,
    reason = "a library can be gigabytes, of which only the headers are read"
)]
fn map(path: &Path) -> Result<memmap2::Mmap> {
    let file = files::open(path)?;
    // SAFETY: the map is read-only and dropped once parsed. As with any tool that maps its input,
    // nothing may shrink the file meanwhile.
    unsafe { memmap2::Mmap::map(&file) }.map_err(|cause| Error::io("read", path, cause))
}

pub(super) fn damaged(label: &str, damage: Damage) -> Error {
    Error::new(
        ErrorKind::Damaged,
        format!("`{label}` is truncated or damaged: {damage}"),
        "download or build it again",
    )
}
