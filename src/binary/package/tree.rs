//! From a tree of archives to an [`Inventory`], in which each binary has its path and its package.

use std::collections::HashSet;
use std::sync::Arc;

use super::State;
use super::owners::Owners;
use crate::binary::archive::image;
use crate::binary::archive::layers::Files;
use crate::binary::claim::{self, Claim};
use crate::binary::content::{Content, Listing, ListingKind, Member};
use crate::binary::fault::Fault;
use crate::binary::inventory::Failure;
use crate::binary::member_name::split;
use crate::binary::{Container, HostBinary, Inventory, Unread};

/// The names of folders that hold test data. Python itself ships broken archives in such folders, on purpose.
const TEST_FOLDERS: [&str; 6] = [
    "test",
    "tests",
    "testdata",
    "test_data",
    "test_fixtures",
    "fixtures",
];

/// Adds a path that the user named. `image` picks one of several container images.
pub(in crate::binary) fn add_named(
    inventory: &mut Inventory,
    path: &str,
    content: Content,
    image: Option<&str>,
) {
    match content {
        Content::Binary(file) => {
            let mut file = Arc::unwrap_or_clone(file);
            (file.path, file.on_disk, file.is_named) = (path.to_owned(), path.to_owned(), true);
            inventory.note_uses(&file, None);
            inventory.files.push(file);
        }
        other => {
            let place = Place {
                path,
                on_disk: None,
                image,
                is_test_data: false,
                is_in_system: false,
                container: None,
            };
            add(inventory, place, other);
        }
    }
}

/// A folder, archive or image, or a member of one.
#[derive(Clone, Copy)]
struct Place<'a> {
    path: &'a str,
    /// The path of the outermost archive on disk, if this place is an archive or is inside one.
    on_disk: Option<&'a str>,
    image: Option<&'a str>,
    /// Whether a broken archive here is only data that nothing unpacks: a test's, or a member of a wheel.
    is_test_data: bool,
    /// Whether this place is in a container image, or in a folder or archive that has installed packages.
    is_in_system: bool,
    /// The index in `Inventory::containers` of the container image that holds this place.
    container: Option<usize>,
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

fn add(inventory: &mut Inventory, place: Place<'_>, content: Content) {
    let mut unread = |reason| {
        inventory.unread.push(Unread {
            path: place.path.to_owned(),
            reason,
        })
    };
    match content {
        Content::Archive(listing) if listing.kind == ListingKind::OpenEndedTar => {
            add(inventory, place, Err(Fault::cut_short()).into());
        }
        Content::Archive(listing) => {
            let is_packed = listing.kind != ListingKind::Folder;
            let on_disk = place.on_disk.or(is_packed.then_some(place.path));
            add_files(
                inventory,
                Place { on_disk, ..place },
                listing.kind,
                unpacked(listing),
            );
        }
        Content::Unread(reason) => unread(reason),
        Content::Failed(fault) if place.is_test_data && fault.is_of_archive() => {
            unread("it is a broken archive among test data or a wheel's data".into())
        }
        Content::Failed(fault) => inventory.failures.push(Failure {
            path: place.path.to_owned(),
            package: None,
            error: fault.into_error(place.path),
        }),
        _ => {}
    }
}

/// The files that unpacking an archive gives. A `.conda` file is a zip of two tars, which install as one folder.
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
        let is_part = is_part(&member);
        match member.content {
            Content::Archive(part) if is_part => files.unpack(part.members),
            _ => files.unpack(vec![member]),
        }
    }
    files
}

fn add_images(inventory: &mut Inventory, place: Place<'_>, files: &mut Files) {
    let mut sets: Vec<(String, Vec<String>)> = Vec::new();
    let known = inventory.containers.len();
    for image in image::extract(files, place.image) {
        let layout = place.of(&image.folder);
        let path = image
            .name
            .as_ref()
            .map_or(layout.clone(), |name| format!("{layout}!{name}"));
        let on_disk = place.on_disk.unwrap_or(&layout);
        let inside = Place {
            path: &path,
            on_disk: Some(on_disk),
            image: None,
            is_test_data: place.is_test_data || is_test_folder(&image.folder),
            is_in_system: true,
            container: Some(inventory.containers.len()),
        };
        inventory.containers.push(Container {
            path: path.clone(),
            on_disk: on_disk.to_owned(),
            family: format!("{layout}!{}", image.container.family),
            ..image.container
        });
        match image.files {
            Ok(files) => add_files(inventory, inside, ListingKind::Folder, files),
            Err(fault) => add(
                inventory,
                Place {
                    path: &layout,
                    ..inside
                },
                Err(fault).into(),
            ),
        }
        match sets.last_mut() {
            Some((same, names)) if *same == layout => names.extend(image.name),
            _ => sets.push((layout, Vec::from_iter(image.name))),
        }
    }
    // Were it to pass for the code of another processor's image, an image with none would get an all-clear.
    let has_code = |index| {
        inventory
            .files
            .iter()
            .any(|it| it.container == Some(index) && it.has_any_image())
    };
    let images = inventory.containers.iter().enumerate().skip(known);
    let without_code =
        images.filter(|(index, it)| it.cpu == Some(Container::USUAL_CPU) && !has_code(*index));
    let families: Vec<_> = without_code.map(|(_, it)| it.family.clone()).collect();
    for image in &mut inventory.containers[known..] {
        image.assumes_usual_cpu |= families.contains(&image.family);
    }
    inventory
        .image_sets
        .extend(sets.into_iter().filter(|(_, names)| names.len() > 1));
}

fn add_files(inventory: &mut Inventory, place: Place<'_>, kind: ListingKind, mut files: Files) {
    add_images(inventory, place, &mut files);
    let path_of = |member: &str| place.of(member);
    let mut owners = Owners::of(&files, kind, &path_of);
    let is_installed = |it: &super::Package| it.state == State::Installed;
    let is_in_system = place.is_in_system
        || (kind != ListingKind::Zip && owners.packages.iter().any(is_installed));
    let python_packages: HashSet<_> = files
        .0
        .keys()
        .filter_map(|name| Some(name.strip_suffix("/__init__.py")?.to_owned()))
        .collect();
    // A container image or a conda environment may bring its own glibc and libstdc++, in place of the host's.
    let brings = |library: &str| files.0.keys().any(|name| split(name).1 == library);
    let (has_glibc, has_libstdcxx) = (brings("libc.so.6"), brings("libstdc++.so.6"));
    let is_dead_library = |member: &&Member| {
        matches!(member.content, Content::Symlink(_) | Content::HardLink(_))
            && Claim::of(&member.name) == Claim::Library
            && !claim::is_of_driver(&member.name)
            && files
                .follow(&member.name)
                .is_none_or(|end| matches!(end.content, Content::HardLink(_)))
    };
    inventory
        .unread
        .extend(files.0.values().filter(is_dead_library).map(|link| Unread {
            path: place.of(&link.name),
            reason: "it is a link that leads nowhere".into(),
        }));
    for Member { name, content, .. } in files.0.into_values() {
        let mut file = match content {
            Content::Binary(file) => Arc::unwrap_or_clone(file),
            Content::Other | Content::Folder => continue,
            other => {
                let is_test_data = place.is_test_data
                    || is_test_folder(split(&name).0)
                    || place.path.ends_with(".whl") && Claim::of(&name) == Claim::Archive;
                let member = Place {
                    path: &place.of(&name),
                    is_test_data: is_test_data && Claim::of(&name) != Claim::Package,
                    is_in_system,
                    ..place
                };
                let earlier_failures = inventory.failures.len();
                let is_library = Claim::of(&name) == Claim::Library;
                add(inventory, member, other);
                if is_library && let Some(failure) = inventory.failures.get_mut(earlier_failures) {
                    failure.package = owners.listing(&name).map(|it| it.name);
                }
                continue;
            }
        };
        file.path = place.of(&name);
        let owner = owners.listing(&name);
        if let Some(links) = file.links.take()
            && !file.is_object
            && !is_by_product(split(&name).0)
        {
            inventory.binaries.push(HostBinary {
                path: file.path.clone(),
                on_disk: place.on_disk.unwrap_or(&file.path).to_owned(),
                package: owner.clone(),
                container: place.container,
                needed: file.libraries.clone(),
                links,
                release: file.release,
            });
        }
        inventory.note_uses(&file, owner);
        if file.has_any_image() {
            file.needs.retain(|need| match need.is_glibc() {
                true => !has_glibc,
                false => !has_libstdcxx,
            });
            file.on_disk = place.on_disk.unwrap_or(&file.path).to_owned();
            file.container = place.container;
            file.is_by_product = is_by_product(split(&name).0);
            file.in_python_package = python_packages.contains(split(&name).0);
            file.package = owners.enter(&name, inventory.files.len(), &path_of);
            inventory.files.push(file);
        }
    }
    for package in &mut owners.packages {
        if package.state == State::Packed && is_in_system {
            package.state = State::LeftOver;
        }
    }
    inventory.packages.extend(owners.packages);
    inventory.unread.extend(owners.unread);
    // Skip the scan if nothing is lost: this runs for each archive, and `unread` covers the whole run.
    if !owners.lost.is_empty() {
        let lost: HashSet<_> = owners.lost.iter().map(|lost| &lost.path).collect();
        inventory.unread.retain(|it| !lost.contains(&it.path));
    }
    inventory.failures.extend(owners.lost);
}

fn is_test_folder(folder: &str) -> bool {
    folder.split('/').any(|part| TEST_FOLDERS.contains(&part))
}

/// Whether `folder` holds test data or a compiler's cache. Tests keep device code for any GPU, and a cache holds code
/// for the GPU last used, which is compiled again for another.
fn is_by_product(folder: &str) -> bool {
    let is_scratch = |part: &str| {
        [
            "CMakeFiles",
            ".triton",
            ".nv",
            ".cupy",
            ".cache",
            "__pycache__",
        ]
        .contains(&part)
            || part.starts_with("torchinductor_")
    };
    is_test_folder(folder) || folder.split('/').any(is_scratch)
}
