//! The facts in `targets/*.toml`, as types.

mod added;
mod brands;
mod driver;
mod gpu;
mod library;
mod names;
mod packages;
mod platform;
#[cfg(feature = "projects")]
mod projects;

use std::sync::LazyLock;

use serde::Deserialize;

pub use added::add_targets;
pub(crate) use driver::Driver;
pub(crate) use gpu::Listed;
pub use gpu::{ComputeMode, Gpu, GpuInfo, gpus};
pub(crate) use library::{Choice, Library};
pub(crate) use names::{Likeness, NVIDIA};
pub(crate) use packages::{CudaLibrary, Packages, Stub};
pub(crate) use platform::{Board, JetPack, Platform, cpu_called};
#[cfg(feature = "projects")]
pub(crate) use projects::{
    Adaptation, Dependency, Knowledge, KnownProject, KnownSetting, Removed, Unpackaged,
    system_folder_with, system_library,
};

use self::names::Names;
use self::platform::{Server, System};
use crate::arch::{Architectures, CudaVersion};

/// A row of `targets/toolkits.toml`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Release {
    pub version: CudaVersion,
    pub driver: Option<u32>,
    /// The PTX version that the toolkit writes. It is not a CUDA release, but has the same `major.minor` form.
    pub ptx: Option<CudaVersion>,
    pub gcc: Option<String>,
    pub image: Option<String>,
    #[serde(rename = "clang")]
    _clang: Option<String>,
}

/// A row of `targets/packages.toml`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Recipe {
    pub client: Client,
    releases: Vec<CudaVersion>,
    pub packages: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Client {
    Pip,
    Conda,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Catalog {
    #[serde(rename = "sm")]
    pub architectures: Architectures,
    #[serde(skip)]
    names: Names,
    #[serde(rename = "board")]
    boards: Vec<Board>,
    #[serde(rename = "jetpack")]
    jetpacks: Vec<JetPack>,
    #[serde(rename = "server")]
    servers: Vec<Server>,
    #[serde(rename = "system")]
    systems: Vec<System>,
    #[serde(rename = "release")]
    pub releases: Vec<Release>,
    #[serde(rename = "recipe")]
    recipes: Vec<Recipe>,
}

pub(crate) fn embedded<T: serde::de::DeserializeOwned>(table: &str) -> T {
    toml::from_str(table).expect("the tests parse the embedded tables")
}

/// Adds rows to `table`, replacing those with the same key. They go first, so that searches find them first.
fn put<T, K: PartialEq>(table: &mut Vec<T>, added: Vec<T>, key: impl Fn(&T) -> K) {
    let keys: Vec<_> = added.iter().map(&key).collect();
    table.retain(|row| !keys.contains(&key(row)));
    table.splice(0..0, added);
}

impl Catalog {
    /// The embedded tables, with what [`add_targets`] has added.
    pub(crate) fn current() -> &'static Self {
        added::latest().unwrap_or_else(Self::builtin)
    }

    fn builtin() -> &'static Self {
        // The files are parsed as one TOML document, so the one with `[[table]]` headers must come last.
        const FACTS: &str = concat!(
            include_str!("../../targets/architectures.toml"),
            include_str!("../../targets/boards.toml"),
            include_str!("../../targets/toolkits.toml"),
            include_str!("../../targets/packages.toml"),
        );
        static CATALOG: LazyLock<Catalog> = LazyLock::new(|| embedded(FACTS));
        &CATALOG
    }

    pub(crate) fn release(&self, version: CudaVersion) -> Option<&Release> {
        self.releases
            .iter()
            .find(|release| release.version == version)
    }

    /// The known CUDA releases, oldest first.
    pub(crate) fn versions(&self) -> impl DoubleEndedIterator<Item = CudaVersion> {
        self.releases.iter().map(|release| release.version)
    }

    pub(crate) fn is_newer_than_tables(&self, version: CudaVersion) -> bool {
        self.versions().all(|known| known < version)
    }

    /// Whether a package client or NVIDIA's archives have this release.
    pub(crate) fn can_install(&self, version: CudaVersion) -> bool {
        self.recipe(version).is_some()
            || cfg!(feature = "downloads") && Packages::builtin().archives.label(version).is_some()
    }

    pub(crate) fn recipe(&self, version: CudaVersion) -> Option<&Recipe> {
        self.recipes
            .iter()
            .find(|recipe| recipe.releases.contains(&version))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_refer_only_to_rows_that_exist() {
        let catalog = Catalog::current();
        for version in catalog.recipes.iter().flat_map(|recipe| &recipe.releases) {
            assert!(catalog.release(*version).is_some(), "{version}");
        }
        for facts in catalog.architectures.all() {
            for card in &facts.cards {
                assert_eq!(
                    catalog.identify(card).expect(card)[0].cc,
                    facts.cc,
                    "{card}"
                );
            }
        }
        for board in &catalog.boards {
            let newest = catalog.jetpacks_of(board).next_back().unwrap();
            assert_eq!(newest.cuda, board.newest_cuda, "{}", board.name);
            assert!(
                catalog
                    .jetpacks_of(board)
                    .all(|row| catalog.system(row.system.as_deref()).is_some())
            );
        }
        assert!(catalog.versions().is_sorted());
        assert!(catalog.jetpacks.is_sorted_by_key(|row| row.l4t));
        assert!(
            catalog
                .architectures
                .all()
                .is_sorted_by_key(|facts| facts.cc)
        );
    }
}
