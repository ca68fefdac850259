//! From a tree of archives to an [`Inventory`], in which each binary has its path and its package.

mod manifest;
mod owners;

use std::collections::HashSet;
use std::fmt;

use serde::Serialize;

pub(super) use self::manifest::Manifest;
use self::owners::Owners;
use super::Inventory;
use super::archive::image;
use super::archive::layers::Files;
use super::content::{Content, Listing, ListingKind, Member, split};
use super::fault::Fault;
use super::format::Claim;

/// Python itself ships broken archives in such folders, on purpose.
const TEST_FOLDERS: [&str; 6] = [
    "test",
    "tests",
    "testdata",
    "test_data",
    "test_fixtures",
    "fixtures",
];

/// A wheel, a conda package, or a package that is installed in a folder or an image.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Package {
    /// Its name.
    pub name: String,
    /// Its version, where that is recorded.
    pub version: Option<String>,
    /// Its file, or the folder that it is installed in.
    pub path: String,
    #[serde(skip)]
    pub(crate) installer: Installer,
    #[serde(skip)]
    pub(crate) is_installed: bool,
    /// Its binaries, by their index in [`Inventory::files`]. Filled in [`Inventory::packages`] alone.
    #[serde(skip)]
    pub(crate) files: Vec<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Installer {
    Pip,
    Conda,
    Dpkg,
}

impl Package {
    fn without_files(&self) -> Self {
        Self {
            name: self.name.clone(),
            version: self.version.clone(),
            path: self.path.clone(),
            files: Vec::new(),
            ..*self
        }
    }
}

impl fmt::Display for Package {
    /// "torch 2.7.1".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.version
            .iter()
            .try_for_each(|version| write!(f, " {version}"))
    }
}

/// Adds a path that the user named.
pub(super) fn add_named(inventory: &mut Inventory, path: &str, content: Content) {
    match content {
        Content::Binary(mut file) => {
            (file.path, file.on_disk, file.is_named) = (path.to_owned(), path.to_owned(), true);
            inventory
                .nvrtc
                .extend(file.uses_nvrtc.then(|| path.to_owned()));
            inventory.files.push(*file);
        }
        other => add(inventory, path, None, other),
    }
}

/// `on_disk` is the archive that `path` is in, if it is in one.
fn add(inventory: &mut Inventory, path: &str, on_disk: Option<&str>, content: Content) {
    match content {
        Content::Archive(Listing {
            kind: ListingKind::OpenEndedTar,
            ..
        }) => {
            fail(inventory, path, Fault::cut_short());
        }
        Content::Archive(listing) => {
            let is_folder = listing.kind == ListingKind::Folder;
            let place = Place {
                path,
                on_disk: on_disk.or(Some(path).filter(|_| !is_folder)),
            };
            add_files(inventory, &place, listing.kind, unpacked(listing));
        }
        Content::Unread => inventory.unread.push(path.to_owned()),
        Content::Failed(fault) => fail(inventory, path, *fault),
        _ => {}
    }
}

fn fail(inventory: &mut Inventory, path: &str, fault: Fault) {
    (inventory.failures).push((path.to_owned(), fault.into_error(path)));
}

/// A `.conda` file is a zip of two tars, which install as one folder.
fn unpacked(listing: Listing) -> Files {
    let is_part = |member: &Member| {
        listing.kind == ListingKind::Zip
            && member.name.ends_with(".tar.zst")
            && ["pkg-", "info-"]
                .iter()
                .any(|start| member.name.starts_with(start))
    };
    let mut files = Files::default();
    for member in listing.members {
        match (is_part(&member), member) {
            (
                true,
                Member {
                    content: Content::Archive(part),
                    ..
                },
            ) => files.unpack(part.members),
            (_, member) => files.unpack(vec![member]),
        }
    }
    files
}

/// A folder, archive or image.
struct Place<'a> {
    path: &'a str,
    /// `None` for a folder.
    on_disk: Option<&'a str>,
}

impl Place<'_> {
    fn of(&self, member: &str) -> String {
        match self.on_disk {
            _ if member.is_empty() => self.path.to_owned(),
            Some(_) => format!("{}!{member}", self.path),
            None => std::path::Path::new(self.path)
                .join(member)
                .display()
                .to_string(),
        }
    }
}

fn add_files(inventory: &mut Inventory, place: &Place<'_>, kind: ListingKind, mut files: Files) {
    for image in image::extract(&mut files) {
        let layout = place.of(&image.folder);
        let path = image
            .name
            .map_or(layout.clone(), |name| format!("{layout}!{name}"));
        let inside = Place {
            path: &path,
            on_disk: Some(place.on_disk.unwrap_or(&layout)),
        };
        match image.files {
            Ok(files) => add_files(inventory, &inside, ListingKind::Folder, files),
            Err(fault) => fail(inventory, &layout, fault),
        }
    }
    let path_of = |member: &str| place.of(member);
    let mut owners = Owners::of(&files, kind == ListingKind::Folder, &path_of);
    if kind == ListingKind::Zip {
        owners.own_rest(place.path);
    }
    let python_packages: HashSet<_> = (files.0.keys())
        .filter_map(|name| Some(name.strip_suffix("/__init__.py")?.to_owned()))
        .collect();
    for Member { name, content, .. } in files.0.into_values() {
        let mut file = match content {
            Content::Binary(file) => *file,
            Content::Other | Content::Folder => continue,
            other => {
                let known = inventory.failures.len();
                add(inventory, &place.of(&name), place.on_disk, other);
                if is_test_data(&name) {
                    inventory
                        .unread
                        .extend(inventory.failures.drain(known..).map(|(path, _)| path));
                }
                continue;
            }
        };
        file.path = place.of(&name);
        inventory
            .nvrtc
            .extend(file.uses_nvrtc.then(|| file.path.clone()));
        if file.has_any_image() {
            file.on_disk = place.on_disk.unwrap_or(&file.path).to_owned();
            file.in_python_package = python_packages.contains(split(&name).0);
            file.package = owners.enter(&name, inventory.files.len(), &path_of);
            inventory.files.push(file);
        }
    }
    inventory.packages.extend(owners.packages);
}

fn is_test_data(name: &str) -> bool {
    Claim::of(name) == Claim::Nothing
        && split(name)
            .0
            .split('/')
            .any(|folder| TEST_FOLDERS.contains(&folder))
}
