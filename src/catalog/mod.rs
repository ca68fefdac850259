//! The facts in `targets/*.toml`, as types.

mod driver;
mod gpu;
mod names;

use std::sync::LazyLock;

use serde::Deserialize;

pub(crate) use driver::Driver;
pub use gpu::{Gpu, GpuInfo, gpus};

use crate::arch::{Architectures, CudaVersion, Sm};

/// A row of `targets/gpus.toml`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Product {
    pub name: String,
    pub cc: Sm,
    chip: String,
    #[serde(default)]
    pci: Vec<u16>,
    board: Option<String>,
}

/// A row of `targets/boards.toml`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Board {
    soc: String,
    #[serde(default)]
    also: Vec<String>,
    pub name: String,
    pub cc: Sm,
    /// As `std::env::consts::ARCH` spells it.
    pub cpu: String,
    pub newest_cuda: CudaVersion,
    #[serde(default)]
    pub upgradable: bool,
}

impl Board {
    /// The newest toolkit whose output can run on the board, where nothing lifts that limit.
    pub(crate) fn cuda_ceiling(&self) -> Option<CudaVersion> {
        (!self.upgradable).then_some(self.newest_cuda)
    }
}

/// A row of `targets/toolkits.toml`.
#[derive(Debug, Deserialize)]
pub(crate) struct Release {
    pub version: CudaVersion,
    pub driver: Option<u32>,
    /// Not a CUDA release, but a version of the same form.
    pub ptx: Option<CudaVersion>,
    pub gcc: Option<String>,
}

/// A row of `targets/packages.toml`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Recipe {
    pub client: Client,
    releases: Vec<CudaVersion>,
    pub packages: Vec<String>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Client {
    Pip,
    Conda,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Catalog {
    #[serde(rename = "sm")]
    pub architectures: Architectures,

    #[serde(rename = "board")]
    boards: Vec<Board>,
    #[serde(rename = "release")]
    pub releases: Vec<Release>,
    #[serde(rename = "recipe")]
    recipes: Vec<Recipe>,
}

fn embedded<T: serde::de::DeserializeOwned>(table: &str) -> T {
    toml::from_str(table).expect("the tests parse the embedded tables")
}

impl Catalog {
    pub(crate) fn builtin() -> &'static Self {
        // One document, so the file with table headers comes last.
        const FACTS: &str = concat!(
            include_str!("../../targets/architectures.toml"),
            include_str!("../../targets/boards.toml"),
            include_str!("../../targets/toolkits.toml"),
            include_str!("../../targets/packages.toml"),
        );
        static CATALOG: LazyLock<Catalog> = LazyLock::new(|| embedded(FACTS));
        &CATALOG
    }

    /// Parsed only when a name is looked up, as that takes longer than the verdict on a large library.
    fn products(&self) -> &[Product] {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Products {
            gpu: Vec<Product>,
        }
        static PRODUCTS: LazyLock<Products> =
            LazyLock::new(|| embedded(include_str!("../../targets/gpus.toml")));
        &PRODUCTS.gpu
    }

    pub(crate) fn board(&self, soc: &str) -> Option<&Board> {
        self.boards
            .iter()
            .find(|board| board.soc == soc || board.also.iter().any(|name| name == soc))
    }

    pub(crate) fn board_with(&self, sm: Sm) -> Option<&Board> {
        self.boards.iter().find(|board| board.cc == sm)
    }

    pub(crate) fn product_with_pci_id(&self, id: u16) -> Option<&Product> {
        self.products()
            .iter()
            .find(|product| product.pci.contains(&id))
    }

    pub(crate) fn release(&self, version: CudaVersion) -> Option<&Release> {
        self.releases
            .iter()
            .find(|release| release.version == version)
    }

    /// Oldest first.
    pub(crate) fn versions(&self) -> impl DoubleEndedIterator<Item = CudaVersion> {
        self.releases.iter().map(|release| release.version)
    }

    pub(crate) fn is_newer_than_tables(&self, version: CudaVersion) -> bool {
        self.versions().all(|known| known < version)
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
        let catalog = Catalog::builtin();
        for product in catalog.products() {
            let facts = catalog.architectures.get(product.cc).expect(&product.name);
            let board = product
                .board
                .as_ref()
                .map(|soc| catalog.board(soc).expect(soc));
            assert_eq!(
                board.map(|board| board.cc),
                facts.tegra.then_some(product.cc),
                "{}",
                product.name
            );
            for &id in &product.pci {
                assert_eq!(
                    catalog.product_with_pci_id(id).unwrap().cc,
                    product.cc,
                    "{id:04x}"
                );
            }
        }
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
        assert!(catalog.versions().is_sorted());
        assert!(
            catalog
                .architectures
                .all()
                .is_sorted_by_key(|facts| facts.cc)
        );
    }
}
