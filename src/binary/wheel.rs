//! Wheels and other zip files, read without unpacking them to disk.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, Read};

use super::container::{HEAD_BYTES, damaged};
use super::native::{self, Format};
use super::{BinaryFile, Detail, Inventory, Packaging};
use crate::error::{Error, ErrorKind, Result};

/// A native member is inflated into memory. PyTorch's largest is about 1 GB.
const MOST_MEMBER_BYTES: u64 = 4 << 30;

pub(super) fn read(
    file: File,
    wheel: &str,
    detail: Detail,
    inventory: &mut Inventory,
) -> Result<()> {
    let broken = |cause: zip::result::ZipError| damaged(wheel, cause.to_string());
    let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(broken)?;
    let names: Vec<String> = archive
        .file_names()
        .map(|name| name.map(Into::into).map_err(broken))
        .collect::<Result<_>>()?;
    let python_packages: HashSet<_> = names
        .iter()
        .filter_map(|name| name.strip_suffix("/__init__.py"))
        .collect();
    let mut bytes = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let path = format!("{wheel}!{name}");
        let unreadable = |cause: &dyn std::fmt::Display| damaged(&path, cause.to_string());
        let mut member = archive
            .by_index(index)
            .map_err(|cause| unreadable(&cause))?;
        bytes.clear();
        member
            .by_ref()
            .take(HEAD_BYTES)
            .read_to_end(&mut bytes)
            .map_err(|cause| unreadable(&cause))?;
        let kind = match Format::of(&bytes) {
            Some(Format::Native(kind)) => kind,
            Some(Format::Zip | Format::OtherArchive) => {
                inventory.unread.push(path);
                continue;
            }
            None => continue,
        };
        let size = member.size();
        if size > MOST_MEMBER_BYTES {
            let message = format!("`{path}` is over the 4 GiB limit for a member of a wheel");
            return Err(Error::new(
                ErrorKind::InvalidInput,
                message,
                "unpack the wheel and name the folder",
            ));
        }
        // The limit is never reached by a whole member, so its checksum is checked.
        member
            .take(size)
            .read_to_end(&mut bytes)
            .map_err(|cause| unreadable(&cause))?;
        if bytes.len() as u64 != size {
            return Err(unreadable(&"its size differs from the one recorded"));
        }
        let file = native::read(kind, &bytes, detail).map_err(|damage| unreadable(&damage))?;
        if file.has_device_code() {
            let in_python_package = name
                .rsplit_once('/')
                .is_some_and(|(folder, _)| python_packages.contains(folder));
            inventory.files.push(BinaryFile {
                path,
                packaging: Packaging::InWheel {
                    wheel: wheel.to_owned(),
                    in_python_package,
                },
                ..file
            });
        }
    }
    Ok(())
}
