//! The code to build for a set of GPUs.

use std::collections::BTreeSet;

use serde::Serialize;

use super::compiler::Compiler;
use super::{Goal, refusal};
use crate::arch::{Arch, Architectures, Code, CudaVersion, Suffix, Support};
use crate::catalog::Gpu;
use crate::config::Ptx;
use crate::error::Result;
use crate::toolkit::Toolkit;
use crate::words;

/// The SASS and PTX to build. [`Plan::flags`] spells it for a build system.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// Machine code, lowest first.
    pub sass: Vec<Code>,
    /// PTX, lowest first.
    pub ptx: Vec<Code>,
    /// The GPUs that it serves.
    pub gpus: Vec<Gpu>,
    /// The release that it was checked against; `None` where none was named or found.
    pub cuda: Option<CudaVersion>,
    /// The installed toolkit that was chosen.
    pub toolkit: Option<Toolkit>,
    /// What the user should know.
    pub warnings: Vec<String>,
    /// The toolkits that may end up building it. Never empty.
    #[serde(skip)]
    pub(super) compilers: Vec<Compiler>,
}

impl Plan {
    pub(super) fn solve(goal: &Goal, compiler: Compiler) -> Result<Self> {
        let table = &goal.catalog.architectures;
        let (mut codes, mut warnings) = (BTreeSet::new(), goal.problems.clone());
        let version = compiler.version;
        if compiler.is_guessed() {
            warnings.push(format!("CUDA {version} is newer than archfit's tables; it is assumed to drop no architecture"));
        }
        for gpu in &goal.gpus {
            if !compiler.suits_board(gpu) {
                return Err(refusal::for_gpu(goal, &compiler, gpu));
            } else if let Some(arch) = compiler.target_for(gpu) {
                codes.insert(Code::sass(arch));
                if arch != gpu.arch() {
                    warnings.push(format!("CUDA {version} calls {gpu} {}", Code::sass(arch)));
                }
            } else if let Some(arch) = compiler.stand_in_for(gpu).filter(|_| goal.allow_jit) {
                codes.insert(Code::ptx(arch));
                if let Support::Native(_) = table.support(Code::sass(arch), gpu.cc) {
                    codes.insert(Code::sass(arch));
                    warnings.push(format!(
                        "{gpu} is newer than CUDA {version}; it gets sm_{arch} code, which it runs"
                    ));
                } else {
                    warnings.push(format!("{gpu} is newer than CUDA {version}; its driver will compile compute_{arch} PTX at first use"));
                }
            } else {
                return Err(refusal::for_gpu(goal, &compiler, gpu));
            }
            warnings.extend(platform_warning(&compiler, gpu));
        }
        words::keep_first_of_each(&mut warnings);

        let targets = codes
            .iter()
            .filter(|code| !code.is_ptx())
            .map(|code| table.virtual_of(code.arch));
        let ptx: Vec<_> = match goal.ptx {
            Ptx::None => Vec::new(),
            Ptx::Highest => targets
                .filter(|arch| arch.suffix != Suffix::Exact)
                .max()
                .into_iter()
                .collect(),
            Ptx::All => targets.collect(),
        };
        codes.extend(ptx.into_iter().map(Code::ptx));
        let (sass, ptx) = split(codes);
        Ok(Self {
            sass,
            ptx,
            gpus: goal.gpus.clone(),
            cuda: Some(version),
            toolkit: None,
            warnings,
            compilers: vec![compiler],
        })
    }

    /// This plan with the codes that a project already lists, and those of them that no toolkit in
    /// question builds.
    pub(crate) fn keeping(&self, listed: &[Code]) -> (Self, Vec<Code>) {
        let is_buildable = |code: &Code| {
            self.compilers
                .iter()
                .any(|compiler| compiler.builds(code.arch))
        };
        let (kept, dropped): (Vec<_>, _) = listed.iter().copied().partition(is_buildable);
        (self.with_codes(self.codes().chain(kept)), dropped)
    }

    /// Keeps the `a` or `f` form in which a project lists a named GPU's architecture: its code may
    /// not compile without.
    pub(crate) fn with_suffixes_of(&self, listed: &[Code]) -> Self {
        let is_named = |sm| self.gpus.iter().any(|gpu| gpu.cc == sm && !gpu.is_bare());
        let special = |sm| {
            let mut same = listed
                .iter()
                .filter(|code| code.arch.sm == sm && !code.is_ptx());
            let first = same.clone().next().filter(|_| is_named(sm))?;
            let is_special = |code: &Code| code.arch.suffix != Suffix::Plain;
            (same.all(is_special) && self.compilers[0].builds(first.arch)).then_some(*first)
        };
        let kept = self.codes().filter_map(|code| match special(code.arch.sm) {
            Some(_) if code.is_ptx() => listed
                .iter()
                .copied()
                .find(|own| own.is_ptx() && own.arch.sm == code.arch.sm),
            special => special.or(Some(code)),
        });
        self.with_codes(kept)
    }

    /// The same GPUs and toolkit with other code.
    pub(crate) fn with_codes(&self, codes: impl IntoIterator<Item = Code>) -> Self {
        let (sass, ptx) = split(codes.into_iter().collect());
        Self {
            sass,
            ptx,
            ..self.clone()
        }
    }

    /// SASS, then PTX.
    pub(crate) fn codes(&self) -> impl Iterator<Item = Code> {
        self.sass.iter().chain(&self.ptx).copied()
    }

    /// Whether `listed` asks for exactly this plan's code, in any order.
    pub(crate) fn is_listed_as(&self, listed: &[Code]) -> bool {
        listed
            .iter()
            .copied()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .eq(self.codes())
    }

    /// Whether `listed` has SASS for every GPU that this plan has it for, and PTX for the others.
    pub(crate) fn is_served_by(&self, listed: &[Code]) -> bool {
        self.gpus.iter().all(|gpu| {
            match self.architectures().best(listed.iter().copied(), gpu.cc) {
                Some(Support::Native(_)) => true,
                Some(Support::Jit(_)) => self.relies_on_jit(gpu),
                _ => false,
            }
        })
    }

    pub(crate) fn relies_on_jit(&self, gpu: &Gpu) -> bool {
        !matches!(
            self.architectures().best(self.codes(), gpu.cc),
            Some(Support::Native(_))
        )
    }

    pub(crate) fn architectures(&self) -> &'static Architectures {
        &self.compilers[0].catalog.architectures
    }
}

/// SASS and PTX apart. nvcc refuses `sm_100` beside `sm_100f`, which serves the same GPUs.
fn split(codes: BTreeSet<Code>) -> (Vec<Code>, Vec<Code>) {
    let has_family_twin = |code: &Code| {
        *code == Code::sass(code.arch.sm)
            && codes.contains(&Code::sass(Arch {
                suffix: Suffix::Family,
                ..code.arch
            }))
    };
    codes
        .iter()
        .copied()
        .filter(|code| !has_family_twin(code))
        .partition(|code| !code.is_ptx())
}

/// Why code that builds may still not start on the GPU's machine.
fn platform_warning(compiler: &Compiler, gpu: &Gpu) -> Option<String> {
    let version = compiler.version;
    if let (Some(needed), Some(branch)) = (compiler.outruns_driver(gpu), gpu.driver) {
        return Some(format!(
            "CUDA {version} needs driver {needed} or newer, and this machine has {branch}"
        ));
    }
    let board = compiler
        .catalog
        .board_with(gpu.cc)
        .filter(|board| board.newest_cuda < version)?;
    let newest = board.newest_cuda;
    if !board.upgradable {
        Some(format!(
            "sm_{} exists only in the {}, which stops at CUDA {newest}: no board can run a CUDA {version} build",
            gpu.cc.number(),
            board.name
        ))
    } else if newest.major < version.major {
        Some(format!(
            "the {}'s last JetPack has CUDA {newest}; a CUDA {version} build needs a compatibility package there",
            board.name
        ))
    } else {
        None
    }
}
