//! What the architecture flags of one call ask for.

use std::collections::BTreeSet;

use super::gencode;
use crate::arch::{Arch, Code, Sm, Suffix};

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Targets {
    /// The SASS and PTX to build.
    pub codes: BTreeSet<Code>,
    /// Code for link-time optimisation, which the link turns into SASS.
    pub lto: BTreeSet<Arch>,
    /// A word that leaves the choice to nvcc, such as `native` or `all`.
    pub keyword: Option<String>,
}

impl Targets {
    pub(crate) fn new(codes: impl IntoIterator<Item = Code>) -> Self {
        Self {
            codes: codes.into_iter().collect(),
            ..Self::default()
        }
    }

    /// What the flags among `words` ask for.
    pub(crate) fn of_flags(words: &[&str]) -> Self {
        let mut targets = Self::default();
        for flag in gencode::flags(words) {
            if flag.is_vague {
                let value = words[flag.words.end - 1].rsplit('=').next();
                targets.keyword = value.map(str::to_owned);
            }
            targets.codes.extend(flag.codes);
            targets.lto.extend(flag.lto);
        }
        targets
    }

    /// Reads what [`Targets::names`] gives, joined by spaces.
    pub(crate) fn parse(text: &str) -> Self {
        let mut targets = Self::default();
        for name in text.split_whitespace() {
            match (Code::parse(name), gencode::lto_target(name)) {
                (Some(code), _) => _ = targets.codes.insert(code),
                (_, Some(arch)) => _ = targets.lto.insert(arch),
                _ => targets.keyword = Some(name.to_owned()),
            }
        }
        targets
    }

    /// The targets as nvcc spells them: `sm_86`, `compute_86`, `lto_86`, `native`.
    pub(crate) fn names(&self) -> Vec<String> {
        let codes = self.codes.iter().map(Code::to_string);
        let lto = self.lto.iter().map(|arch| format!("lto_{arch}"));
        codes.chain(lto).chain(self.keyword.clone()).collect()
    }

    /// The code that the linked program has.
    pub(crate) fn linked(&self) -> BTreeSet<Code> {
        let from_lto = self.lto.iter().map(|&arch| Code::sass(arch));
        self.codes.iter().copied().chain(from_lto).collect()
    }

    pub(crate) fn lowest(&self) -> Option<Sm> {
        self.linked().iter().map(|code| code.arch.sm).min()
    }

    /// Whether every target has an `a` or `f` suffix. Such code may compile for nothing else.
    pub(crate) fn are_all_suffixed(&self) -> bool {
        // `-arch=sm_90a` brings plain PTX too, so SASS decides where there is some.
        let mut codes = self.linked();
        if codes.iter().any(|code| !code.is_ptx()) {
            codes.retain(|code| !code.is_ptx());
        }
        !codes.is_empty() && codes.iter().all(|code| code.arch.suffix != Suffix::Plain)
    }
}
