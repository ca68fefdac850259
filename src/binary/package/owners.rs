//! Which package each file of a folder, archive or image belongs to.

use std::collections::HashMap;

use super::{Installer, Package, manifest};
use crate::binary::archive::layers::Files;
use crate::binary::content::{Content, join, split};

const SITE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];

#[derive(Default)]
pub(super) struct Owners {
    pub packages: Vec<Package>,
    /// For a member, the packages that list it: its owner first.
    claims: HashMap<String, Vec<usize>>,
    /// Folders that belong to one package as a whole.
    folders: HashMap<String, usize>,
}

impl Owners {
    /// `place` gives the path that users know a folder of `files` by.
    pub(super) fn of(files: &Files, is_installed: bool, place: &dyn Fn(&str) -> String) -> Self {
        let mut owners = Self::default();
        let mut claims = Vec::new();
        for member in files.0.values() {
            let Content::Manifest(manifest) = &member.content else {
                continue;
            };
            let base = join(split(&member.name).0, manifest.base);
            let index = owners.packages.len();
            for file in manifest.files.iter().flatten() {
                let listed = join(&base, file);
                if let Some(found) = files.follow(&listed)
                    && matches!(found.content, Content::Binary(_))
                {
                    // conda's record of a package also covers the record that pip left in it.
                    let rank = (found.name != listed, manifest.installer == Installer::Pip);
                    claims.push((rank, &found.name, index));
                }
            }
            if manifest.files.is_none() {
                owners.folders.insert(base.clone(), index);
            }
            owners.packages.push(Package {
                name: manifest.name.clone(),
                version: manifest.version.clone(),
                path: place(&base),
                installer: manifest.installer,
                is_installed: is_installed || !base.is_empty(),
                files: Vec::new(),
            });
        }
        claims.sort();
        for (_, name, package) in claims {
            owners.claims.entry(name.clone()).or_default().push(package);
        }
        owners
    }

    /// Makes a zip the package of all that no other claims. Even without metadata it is one wheel.
    pub(super) fn own_rest(&mut self, zip: &str) {
        let mut at_root =
            (0..self.packages.len()).filter(|&index| self.packages[index].path == zip);
        let index = match (at_root.next(), at_root.next()) {
            (Some(only), None) => only,
            _ => {
                let file_name = zip.rsplit(['/', '\\', '!']).next().unwrap_or(zip);
                let (name, version) = match file_name.strip_suffix(".whl") {
                    Some(stem) => manifest::name_and_version(stem),
                    None => (file_name.to_owned(), None),
                };
                self.add(name, version, zip.to_owned(), false)
            }
        };
        self.folders.entry(String::new()).or_insert(index);
    }

    fn add(
        &mut self,
        name: String,
        version: Option<String>,
        path: String,
        is_installed: bool,
    ) -> usize {
        self.packages.push(Package {
            name,
            version,
            path,
            installer: Installer::Pip,
            is_installed,
            files: Vec::new(),
        });
        self.packages.len() - 1
    }

    /// Enters a binary with the packages that list it, and returns its owner.
    pub(super) fn enter(
        &mut self,
        name: &str,
        file: usize,
        place: &dyn Fn(&str) -> String,
    ) -> Option<Package> {
        let claimants = match self.claims.remove(name) {
            Some(claimants) => claimants,
            None => vec![self.by_folder(name, place)?],
        };
        for &package in &claimants {
            self.packages[package].files.push(file);
        }
        Some(self.packages[claimants[0]].without_files())
    }

    /// What no record lists belongs to the folder that it has in site-packages.
    fn by_folder(&mut self, name: &str, place: &dyn Fn(&str) -> String) -> Option<usize> {
        let mut folder = name;
        while !folder.is_empty() {
            folder = split(folder).0;
            let (parent, last) = split(folder);
            if let Some(&package) = self.folders.get(folder) {
                return Some(package);
            }
            let site = place(parent);
            if !last.is_empty() && SITE_FOLDERS.iter().any(|end| site.ends_with(end)) {
                let (name, version) = manifest::name_and_version(last);
                let package = self.add(name, version, site, true);
                self.folders.insert(folder.to_owned(), package);
                return Some(package);
            }
        }
        None
    }
}
