//! From what a user typed (a product, an architecture, a family) to GPUs.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Board, Catalog, Product, names};
use crate::arch::{Arch, Code, CudaVersion, Sm, Suffix};
use crate::error::{Error, ErrorKind, Result};
use crate::words;

const LONGEST_NAME: usize = 200;

/// A GPU to build for or to check against.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Gpu {
    /// The product's name, or an architecture such as `sm_86`.
    pub name: String,
    /// Its compute capability.
    pub cc: Sm,
    #[serde(skip)]
    pub(crate) suffix: Suffix,
    /// Only where the GPU was named as, or detected in, a board.
    #[serde(skip)]
    pub(crate) board: Option<Board>,
    /// The driver's branch, where the GPU was detected.
    #[serde(skip)]
    pub(crate) driver: Option<u32>,
}

impl Gpu {
    pub(crate) fn new(name: impl Into<String>, cc: Sm) -> Self {
        Self {
            name: name.into(),
            cc,
            suffix: Suffix::Plain,
            board: None,
            driver: None,
        }
    }

    pub(crate) fn bare(arch: Arch) -> Self {
        Self {
            suffix: arch.suffix,
            ..Self::new(Code::sass(arch).to_string(), arch.sm)
        }
    }

    pub(crate) fn arch(&self) -> Arch {
        Arch {
            sm: self.cc,
            suffix: self.suffix,
        }
    }

    pub(crate) fn is_bare(&self) -> bool {
        Code::parse(&self.name).is_some()
    }

    /// The board, where this machine's processor is not the board's.
    pub(crate) fn foreign_board(&self) -> Option<&Board> {
        self.board
            .as_ref()
            .filter(|board| board.cpu != std::env::consts::ARCH)
    }
}

impl std::fmt::Display for Gpu {
    /// "Tesla T4 (sm_75)", or "sm_75" for a bare architecture.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_bare() {
            f.write_str(&self.name)
        } else {
            write!(f, "{} ({})", self.name, Code::sass(self.arch()))
        }
    }
}

/// What the tables say of a GPU.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct GpuInfo {
    /// The product's name, or an architecture such as `sm_86`.
    pub name: String,
    /// Its compute capability.
    pub cc: Sm,
    /// Its generation, such as `Ampere`.
    pub family: Option<String>,
    /// The first toolkit that builds for it.
    pub first_cuda: Option<CudaVersion>,
    /// The last toolkit that builds for it and that its board runs; `None` while the newest does.
    pub last_cuda: Option<CudaVersion>,
    /// The registers that one thread block may use.
    pub registers_per_block: u32,
}

/// Every GPU that `query` stands for, or all known products. Several capabilities mean that the
/// query is ambiguous.
///
/// ```
/// let found = archfit::gpus(Some("1050ti"))?;
/// assert_eq!(found[0].cc.to_string(), "6.1");
/// # Ok::<(), archfit::Error>(())
/// ```
pub fn gpus(query: Option<&str>) -> Result<Vec<GpuInfo>> {
    let catalog = Catalog::builtin();
    let found = match query {
        Some(query) => catalog.meaning(query)?.candidates(),
        None => catalog
            .products()
            .iter()
            .map(|product| catalog.gpu(product))
            .collect(),
    };
    Ok(found.into_iter().map(|gpu| catalog.info(gpu)).collect())
}

enum Meaning {
    AllOf(Vec<Gpu>),
    /// Best match first.
    OneOf(Vec<Gpu>),
}

impl Meaning {
    fn candidates(self) -> Vec<Gpu> {
        let (Self::AllOf(gpus) | Self::OneOf(gpus)) = self;
        gpus
    }
}

impl Catalog {
    /// The GPUs to serve for one name. Never guesses between architectures.
    pub(crate) fn identify(&self, query: &str) -> Result<Vec<Gpu>> {
        match self.meaning(query)? {
            Meaning::AllOf(gpus) => Ok(gpus),
            Meaning::OneOf(mut gpus) if gpus.iter().all(|gpu| gpu.cc == gpus[0].cc) => {
                gpus.truncate(1);
                Ok(gpus)
            }
            Meaning::OneOf(gpus) => Err(ambiguous(query, &gpus)),
        }
    }

    fn meaning(&self, query: &str) -> Result<Meaning> {
        if query.len() > LONGEST_NAME {
            let message = format!(
                "a GPU's name has at most {LONGEST_NAME} bytes; this one has {}",
                query.len()
            );
            return Err(Error::new(
                ErrorKind::InvalidInput,
                message,
                "separate several GPUs with commas",
            ));
        }
        let typed = query.trim().to_lowercase();
        if let Some(arch) = self.architecture(&typed)? {
            return Ok(Meaning::AllOf(vec![Gpu::bare(arch)]));
        }
        // A family means its cards: Tegra parts have their own toolkits and processors.
        let members = self
            .architectures
            .all()
            .iter()
            .filter(|facts| !facts.tegra && facts.family.eq_ignore_ascii_case(&typed));
        let family: Vec<_> = members.map(|facts| Gpu::bare(facts.cc.into())).collect();
        if !family.is_empty() {
            return Ok(Meaning::AllOf(family));
        }
        match names::matching(self.products(), &typed) {
            products if products.is_empty() => Err(self.unknown(query.trim())),
            products => Ok(Meaning::OneOf(
                products
                    .into_iter()
                    .map(|product| self.gpu(product))
                    .collect(),
            )),
        }
    }

    /// Reads `sm_86`, `sm86`, `compute_86`, `8.6` or `86`.
    fn architecture(&self, typed: &str) -> Result<Option<Arch>> {
        let prefixed = ["sm", "compute"]
            .iter()
            .find_map(|prefix| typed.strip_prefix(prefix));
        let Some(arch) =
            Arch::parse(prefixed.map_or(typed, |rest| rest.trim_start_matches(['_', '-', ' '])))
        else {
            return Ok(None);
        };
        let known = self.architectures.all();
        let exists = match self.architectures.get(arch.sm) {
            Some(facts) => facts.since(arch.suffix).is_some(),
            // A bare 750 is a GeForce, not a capability.
            None if prefixed.is_none() && !typed.contains('.') => return Ok(None),
            // A toolkit newer than the tables may know it.
            None => known.iter().all(|facts| facts.cc < arch.sm),
        };
        if exists {
            return Ok(Some(arch));
        }
        Err(Error::new(
            ErrorKind::UnknownGpu,
            format!("there is no architecture {}", Code::sass(arch)),
            format!(
                "the architectures are {}; `a` exists from sm_90 on and `f` from sm_100 on",
                words::list(known.iter().map(|facts| facts.cc.number()))
            ),
        ))
    }

    fn gpu(&self, product: &Product) -> Gpu {
        let board = product
            .board
            .as_ref()
            .and_then(|soc| self.board(soc))
            .cloned();
        Gpu {
            board,
            ..Gpu::new(&product.name, product.cc)
        }
    }

    fn info(&self, gpu: Gpu) -> GpuInfo {
        let facts = self.architectures.get(gpu.cc);
        GpuInfo {
            family: facts.map(|facts| facts.family.clone()),
            first_cuda: facts.and_then(|facts| facts.since(gpu.suffix)),
            last_cuda: gpu
                .board
                .and_then(|board| board.cuda_ceiling())
                .or(facts.and_then(|facts| facts.last)),
            registers_per_block: self.architectures.block_registers(gpu.cc),
            name: gpu.name,
            cc: gpu.cc,
        }
    }

    fn unknown(&self, query: &str) -> Error {
        const OTHERWISE: &str =
            "`archfit gpus` lists all names, and an architecture such as `sm_86` works too";
        let help = match names::nearest(self.products(), query) {
            nearest if nearest.is_empty() => OTHERWISE.to_owned(),
            nearest => format!(
                "the nearest names are {}; {OTHERWISE}",
                words::list(nearest)
            ),
        };
        Error::new(
            ErrorKind::UnknownGpu,
            format!("unknown GPU `{query}`"),
            help,
        )
    }
}

fn ambiguous(query: &str, gpus: &[Gpu]) -> Error {
    let mut best_per_sm = BTreeMap::new();
    for gpu in gpus {
        best_per_sm.entry(gpu.cc).or_insert(gpu);
    }
    Error::new(
        ErrorKind::AmbiguousGpu,
        format!(
            "`{}` stands for several architectures: {}",
            query.trim(),
            words::list(best_per_sm.values())
        ),
        "give the full name or the architecture; `archfit detect` on that machine shows both",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capabilities(query: &str) -> String {
        let found = gpus(Some(query)).unwrap_or_default();
        let distinct: std::collections::BTreeSet<_> = found.iter().map(|gpu| gpu.cc).collect();
        words::join(distinct, " ")
    }

    #[test]
    fn every_product_is_found_by_its_own_name() {
        let products = Catalog::builtin().products();
        for product in products {
            let namesakes = products.iter().filter(|other| other.name == product.name);
            let expected = words::join(namesakes.map(|other| other.cc), " ");
            assert_eq!(
                capabilities(&format!("NVIDIA {}", product.name)),
                expected,
                "{}",
                product.name
            );
        }
    }

    #[test]
    fn names_resolve_as_people_type_them() {
        for (typed, expected) in [
            ("1050ti", "6.1"),
            ("rtx3070 laptop", "8.6"),
            ("RTX 3050", "8.6"),
            ("RTX 3050 A Laptop GPU", "8.9"),
            ("rtx 2050", "8.6"),
            ("32GB V100", "7.0"),
            ("A100 40 GB", "8.0"),
            ("Tesla A100", "8.0"),
            ("t4", "7.5"),
            ("K4000", "3.0"),
            ("RTX A4000", "8.6"),
            ("rtxa4000", "8.6"),
            ("RTX 6000 Ada", "8.9"),
            ("Quadro M2000", "5.2"),
            ("Quadro M2000 Mobile", "5.0"),
            ("GTX 960 laptop", "5.0"),
            ("GTX 960 M", "5.0"),
            ("1060 notebook", "6.1"),
            ("jetson nano", "5.3"),
            ("Orin Nano", "8.7"),
            ("Jetson orin agx", "8.7"),
            ("tx2", "6.2"),
            ("GK208 GeForce GT 730", "3.5"),
            ("SM_90a", "9.0"),
            ("8.6", "8.6"),
            ("120", "12.0"),
            ("ampere", "8.0 8.6"),
            ("RTX 5000", "7.5 8.9 12.0"),
            ("Titan X", "5.2 6.1"),
            ("GeForce GT 640", "2.1 3.0 3.5"),
            ("nano", "5.3 8.7"),
            ("GeForce", "2.0 2.1 3.0 3.5 5.0 5.2 6.1 7.5 8.6 8.9 12.0"),
        ] {
            assert_eq!(capabilities(typed), expected, "{typed}");
        }
    }

    #[test]
    fn near_misses_are_not_guessed() {
        for typed in [
            "RTX 3075",
            "A1000X",
            "Radeon RX 580",
            "Arc A310",
            "sm_85",
            "sm_86a",
            "2GB",
            "NVIDIA",
            "",
            "GeForce 210",
            "GeForce RTX 4000",
        ] {
            assert_eq!(capabilities(typed), "", "{typed}");
        }
    }
}
