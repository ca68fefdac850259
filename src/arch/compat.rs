//! The compatibility rule: whether a piece of device code runs on a GPU.

use serde::Deserialize;

use super::{Arch, Code, CudaVersion, Sm, Suffix};

/// The registers per block on all but the small Tegra chips, and so the guess for an SM newer than the table.
const USUAL_BLOCK_REGISTERS: u32 = 65536;

/// A row of `targets/architectures.toml`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SmFacts {
    pub cc: Sm,
    pub family: String,
    pub first: CudaVersion,
    pub last: Option<CudaVersion>,
    a_since: Option<CudaVersion>,
    f_since: Option<CudaVersion>,
    #[serde(default)]
    pub tegra: bool,
    block_registers: Option<u32>,
    compiled_from: Option<Sm>,
    pub renamed: Option<Sm>,
    pub shares_sass_since: Option<CudaVersion>,
    pub last_driver: Option<u32>,
    #[serde(default)]
    pub not_in_torch: bool,
    #[serde(default)]
    pub cards: Vec<String>,
}

impl SmFacts {
    /// The first toolkit that takes this SM with `suffix`, if any does.
    pub(crate) fn since(&self, suffix: Suffix) -> Option<CudaVersion> {
        match suffix {
            Suffix::Plain => Some(self.first),
            Suffix::Family => self.f_since,
            Suffix::Exact => self.a_since,
        }
    }
}

/// How a GPU can run a piece of code, ordered from worst to best. The driver picks the best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Support {
    Never(Mismatch),
    Jit(Arch),
    Native(Arch),
}

impl Support {
    /// The code that the GPU uses, if it can.
    pub(crate) fn code(self) -> Option<Code> {
        match self {
            Self::Never(_) => None,
            Self::Jit(arch) => Some(Code::ptx(arch)),
            Self::Native(arch) => Some(Code::sass(arch)),
        }
    }
}

/// Why code does not run on a GPU, from the widest miss to the nearest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mismatch {
    NewerThanGpu,
    OlderGeneration,
    /// `a` code for an older SM of the GPU's generation.
    ExactOnly,
    /// The SM numbers are compatible, but the code or the GPU is a Tegra's, and Tegras do not share SASS.
    Tegra,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(transparent)]
pub(crate) struct Architectures(Vec<SmFacts>);

impl Architectures {
    /// Whether and how `code` runs on `gpu` when the driver is not known.
    pub(crate) fn support(&self, code: Code, gpu: Sm) -> Support {
        self.support_under(code, gpu, None)
    }

    /// Whether and how `code` runs on `gpu`: the one rule that every verdict and plan rests on. `driver` is the newest
    /// CUDA release that the driver supports.
    pub(crate) fn support_under(
        &self,
        code: Code,
        gpu: Sm,
        driver: Option<CudaVersion>,
    ) -> Support {
        let Arch { sm, suffix } = code.arch;
        let shares_sass = || {
            let since = self.get(gpu).and_then(|facts| facts.shares_sass_since);
            since.is_some() && driver >= since
        };
        let mismatch = if sm == gpu || self.current_name(sm) == self.current_name(gpu) {
            None
        } else if sm > gpu {
            Some(Mismatch::NewerThanGpu)
        } else if code.is_ptx() && suffix == Suffix::Plain {
            None
        } else if sm.major() != gpu.major() {
            Some(Mismatch::OlderGeneration)
        } else if suffix == Suffix::Exact {
            Some(Mismatch::ExactOnly)
        } else if self.is_tegra(sm) || (self.is_tegra(gpu) && !shares_sass()) {
            Some(Mismatch::Tegra)
        } else {
            None
        };
        match mismatch {
            Some(why) => Support::Never(why),
            None if code.is_ptx() => Support::Jit(code.arch),
            None => Support::Native(code.arch),
        }
    }

    /// How `gpu` runs whichever of `codes` suits it best, or `None` if there are no codes.
    pub(crate) fn best(&self, codes: impl IntoIterator<Item = Code>, gpu: Sm) -> Option<Support> {
        codes.into_iter().map(|code| self.support(code, gpu)).max()
    }

    /// Adds a row, in place of any for the same SM.
    pub(crate) fn put(&mut self, row: SmFacts) {
        self.0.retain(|facts| facts.cc != row.cc);
        self.0
            .insert(self.0.partition_point(|facts| facts.cc < row.cc), row);
    }

    pub(crate) fn all(&self) -> &[SmFacts] {
        &self.0
    }

    pub(crate) fn get(&self, sm: Sm) -> Option<&SmFacts> {
        let index = self.0.binary_search_by_key(&sm, |facts| facts.cc).ok()?;
        self.0.get(index)
    }

    /// `sm` and any other number that toolkits have given the same chip, such as 101 and 110.
    pub(crate) fn names(&self, sm: Sm) -> impl Iterator<Item = Sm> {
        let others = self
            .0
            .iter()
            .map(|facts| facts.cc)
            .filter(move |&other| other != sm);
        std::iter::once(sm)
            .chain(others.filter(move |&other| self.current_name(other) == self.current_name(sm)))
    }

    /// The `compute_` architecture that `arch` is compiled from.
    pub(crate) fn virtual_of(&self, arch: Arch) -> Arch {
        Arch {
            sm: self
                .get(arch.sm)
                .and_then(|facts| facts.compiled_from)
                .unwrap_or(arch.sm),
            ..arch
        }
    }

    pub(crate) fn block_registers(&self, sm: Sm) -> u32 {
        self.get(sm)
            .and_then(|facts| facts.block_registers)
            .unwrap_or(USUAL_BLOCK_REGISTERS)
    }

    pub(crate) fn is_tegra(&self, sm: Sm) -> bool {
        self.get(sm).is_some_and(|facts| facts.tegra)
    }

    fn current_name(&self, sm: Sm) -> Sm {
        self.get(sm).and_then(|facts| facts.renamed).unwrap_or(sm)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Catalog;

    fn served(code: &str) -> String {
        let table = &Catalog::current().architectures;
        let runs = |gpu: &Sm| {
            !matches!(
                table.support(Code::parse(code).unwrap(), *gpu),
                Support::Never(_)
            )
        };
        crate::words::join(
            table
                .all()
                .iter()
                .map(|facts| facts.cc)
                .filter(runs)
                .map(Sm::number),
            " ",
        )
    }

    #[test]
    fn each_kind_of_code_serves_exactly_these_gpus() {
        for (code, gpus) in [
            ("sm_30", "30 35 37"),
            ("sm_50", "50 52"),
            ("sm_60", "60 61"),
            ("sm_62", "62"),
            ("sm_70", "70 75"),
            ("sm_72", "72"),
            ("sm_80", "80 86 89"),
            ("sm_86", "86 89"),
            ("sm_87", "87"),
            ("sm_90a", "90"),
            ("sm_100", "100 103 107"),
            ("sm_100f", "100 103 107"),
            ("sm_100a", "100"),
            ("sm_101", "101 110"),
            ("sm_120", "120 121"),
            ("compute_89", "89 90 100 101 103 107 110 120 121"),
            ("compute_90a", "90"),
            ("compute_100f", "100 103 107"),
            ("compute_120", "120 121"),
            ("sm_130", ""),
        ] {
            assert_eq!(served(code), gpus, "{code}");
        }
    }

    #[test]
    fn the_nearest_sass_beats_older_sass_and_any_ptx() {
        let codes =
            ["compute_89", "sm_80", "sm_86", "sm_90"].map(|code| Code::parse(code).unwrap());
        let best = Catalog::current()
            .architectures
            .best(codes, Sm::from_number(89));
        assert_eq!(best, Some(Support::Native(Sm::from_number(86).into())));
    }
}
