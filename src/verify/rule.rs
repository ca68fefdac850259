//! Which modules of a file a GPU needs.
//!
//! "Any image fits" passes a library with one stale object, and "every module fits" fails cuBLAS,
//! which keeps modules for single generations. So every module must fit unless it shows that it is
//! meant for other GPUs. The thresholds were fitted to published wheels.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashSet};

use super::Verdict;
use crate::arch::{Code, Sm, Suffix};
use crate::binary::{BinaryFile, Module, symbol};

/// With this many different sets of architectures, a library chooses its modules at run time.
const DISPATCHING_SETS: usize = 3;
/// Fewer uncovered modules than this are a stale object, even in such a library, unless it has tiers.
const DISPATCHED_MODULES: usize = 2;
/// In such a library, PTX-only modules under this share are probes, not the work.
const NEGLIGIBLE_JIT_PERCENT: usize = 5;
/// Sets that start at this many generations, and all reach the newest, are tiers of features.
const TIERS: usize = 3;
/// In a library of fewer modules, they are more likely left from different builds.
const TIERED_MODULES: usize = 20;
/// A module is narrow if the file's widest spans this many times as many generations.
const NARROW_FACTOR: usize = 2;
const GENERATIONS: [&str; 10] = [
    "fermi",
    "kepler",
    "maxwell",
    "pascal",
    "volta",
    "turing",
    "ampere",
    "hopper",
    "blackwell",
    "rubin",
];
const BEFORE_SM_NUMBER: [&str; 2] = ["sm", "cutlass"];

/// A module that holds kernels, with what the rule asks about it on every GPU.
pub(super) struct Counted<'a> {
    pub index: usize,
    pub module: &'a Module,
    plain_sass: BTreeSet<Sm>,
    /// How many generations its plain SASS covers.
    span: usize,
    is_named: OnceCell<bool>,
}

impl<'a> Counted<'a> {
    pub(super) fn all_of(file: &'a BinaryFile) -> Vec<Self> {
        let count = |(index, module): (usize, &'a Module)| {
            let plain = module
                .codes()
                .filter(|code| !code.is_ptx() && !has_suffix(*code));
            let plain_sass: BTreeSet<_> = plain.map(|code| code.arch.sm).collect();
            Self {
                index,
                module,
                span: plain_sass
                    .iter()
                    .map(|sm| sm.major())
                    .collect::<BTreeSet<_>>()
                    .len(),
                plain_sass,
                is_named: OnceCell::new(),
            }
        };
        let modules = file.modules.iter().enumerate();
        modules
            .filter(|(_, module)| module.may_hold_kernels())
            .map(count)
            .collect()
    }

    /// All its images are `a` or `f`.
    pub(super) fn is_specialised(&self) -> bool {
        self.module
            .images
            .iter()
            .all(|image| image.code().is_some_and(has_suffix))
    }

    pub(super) fn starts_above(&self, gpu: Sm) -> bool {
        let lowest = self.module.codes().map(|code| code.arch.sm).min();
        lowest.is_some_and(|lowest| lowest > gpu)
    }

    /// It starts above the GPU, or holds `a` or `f` code.
    pub(super) fn is_for_newer_than(&self, gpu: Sm) -> bool {
        self.starts_above(gpu) || self.module.codes().any(has_suffix)
    }

    fn is_named(&self) -> bool {
        let names = self.module.kernel_names.iter();
        *self
            .is_named
            .get_or_init(|| over_half(names.map(|name| names_a_generation(name))))
    }
}

fn has_suffix(code: Code) -> bool {
    code.arch.suffix != Suffix::Plain
}

/// What the rule makes of a module.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Standing {
    /// It decides the verdict.
    Needed,
    /// Its images are all `a` or `f`, and the file has other modules.
    SetAside,
    /// It is narrow, and its kernels are named after a generation.
    Named,
    /// The library picks its modules by GPU, and has others for this one.
    Dispatched,
    /// One of a few that need PTX, in a library that picks its modules.
    NegligibleJit,
    /// The project's policy covers its kernels.
    Excepted,
}

/// The standing of each module, given how each fits the GPU.
pub(super) fn standings(
    counted: &[Counted<'_>],
    fits: &[Verdict],
    gpu: Sm,
    strict: bool,
) -> Vec<Standing> {
    if strict {
        return vec![Standing::Needed; counted.len()];
    }
    let all = || counted.iter().zip(fits.iter().copied());
    if counted.iter().all(Counted::is_specialised) {
        // Such a file may hold one implementation per generation, each named for it.
        let has_one = fits.contains(&Verdict::Runs);
        let is_for_another =
            |module: &Counted<'_>, fit| has_one && fit == Verdict::Fails && module.is_named();
        return all()
            .map(|(module, fit)| {
                if is_for_another(module, fit) {
                    Standing::Named
                } else {
                    Standing::Needed
                }
            })
            .collect();
    }
    let general = || all().filter(|(module, _)| !module.is_specialised());
    let covered = general().filter(|(_, fit)| *fit >= Verdict::Jit).count();
    let jit = general().filter(|(_, fit)| *fit == Verdict::Jit).count();
    let sets: HashSet<_> = general().map(|(module, _)| &module.plain_sass).collect();
    let dispatches = sets.len() >= DISPATCHING_SETS;

    let widest = general().map(|(module, _)| module.span).max().unwrap_or(0);
    let is_narrow = |module: &Counted<'_>| module.span * NARROW_FACTOR <= widest;
    let broad = general().filter(|(module, _)| !is_narrow(module));
    let mut uncovered = general().filter(|(_, fit)| *fit < Verdict::Jit);
    let is_higher_tier = |(module, _): (&Counted<'_>, _)| {
        counted.len() >= TIERED_MODULES
            && module.starts_above(gpu)
            && is_tier(&module.plain_sass, &sets)
    };
    let is_dispatched = dispatches
        && (general().count() - covered >= DISPATCHED_MODULES || uncovered.all(is_higher_tier))
        && over_half(broad.map(|(_, fit)| fit >= Verdict::Jit));
    let is_jit_negligible = dispatches && jit * 100 < covered * NEGLIGIBLE_JIT_PERCENT;

    let standing = |(module, fit): (&Counted<'_>, Verdict)| match fit {
        _ if module.is_specialised() => Standing::SetAside,
        Verdict::Jit if is_jit_negligible => Standing::NegligibleJit,
        Verdict::Fails if covered == 0 => Standing::Needed,
        Verdict::Fails if is_dispatched && (is_narrow(module) || module.starts_above(gpu)) => {
            Standing::Dispatched
        }
        Verdict::Fails if is_narrow(module) && module.is_named() => Standing::Named,
        _ => Standing::Needed,
    };
    all().map(standing).collect()
}

/// Whether `set` is one of several that leave out more and more old GPUs, as cuSOLVER's 50-90, 80-90
/// and 90 do. A stale object lacks new GPUs, or stands alone.
fn is_tier(set: &BTreeSet<Sm>, sets: &HashSet<&BTreeSet<Sm>>) -> bool {
    let top = |set: &BTreeSet<Sm>| set.last().map(|sm| sm.major());
    let newest = sets.iter().map(|set| top(set)).max().flatten();
    let tiers = sets.iter().filter(|set| top(set) == newest);
    let starts: HashSet<_> = tiers.filter_map(|set| Some(set.first()?.major())).collect();
    top(set) == newest && starts.len() >= TIERS
}

fn over_half(votes: impl Iterator<Item = bool>) -> bool {
    votes.map(|yes| if yes { 1 } else { -1 }).sum::<i64>() > 0
}

/// By whole words, so that `update_voltage` does not name Volta.
fn names_a_generation(symbol: &str) -> bool {
    let mut spaced = String::new();
    for c in symbol::demangle(symbol).chars() {
        let starts_word = spaced.chars().next_back().is_some_and(|last| {
            last.is_ascii_digit() != c.is_ascii_digit() || (last.is_lowercase() && c.is_uppercase())
        });
        spaced.extend(starts_word.then_some(' ').into_iter().chain([c]));
    }
    let lower = spaced.to_lowercase();
    let words: Vec<_> = lower
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let is_sm_number =
        |pair: &[&str]| BEFORE_SM_NUMBER.contains(&pair[0]) && Sm::parse(pair[1]).is_some();
    words.iter().any(|word| GENERATIONS.contains(word)) || words.windows(2).any(is_sm_number)
}
