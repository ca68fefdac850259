//! The flags for one call of nvcc.

use super::changes::Rewrite;
use super::source::Place;
use crate::nvcc::Output;
use crate::resolve::Plan;

pub(super) struct Spelled {
    pub flags: Vec<String>,
    /// The architectures that `flags` build.
    pub plan: Plan,
}

impl Spelled {
    /// Spells `plan` as nvcc flags. Returns `None`, and reports an obstacle, if `output` cannot hold the whole plan.
    pub(super) fn new(
        plan: Plan,
        output: Output,
        place: Place<'_>,
        rewrite: &mut Rewrite,
    ) -> Option<Self> {
        if output <= Output::Lto {
            let mut flags = plan.gencode();
            if output == Output::Lto {
                let pairs = plan.sass.iter().map(|&code| plan.pair(code));
                flags.extend(pairs.map(|pair| pair.replace("=sm_", "=lto_")));
            }
            return Some(Self { flags, plan });
        }
        let Some((flag, codes)) = plan.single_flag(output) else {
            let why = "these flags go to a step that takes one architecture, such as `nvcc -cubin`, `-ptx` or `-dlto`: name one GPU, or change the rule";
            // The stand-in for nvcc fits the flags to each call.
            if !rewrite.tools.is_building() {
                rewrite.obstruct_at(place, why.to_owned());
            }
            return None;
        };
        Some(Self {
            flags: vec![flag],
            plan: plan.with_codes(codes),
        })
    }

    pub(super) fn text(&self) -> String {
        self.flags.join(" ")
    }

    /// Returns each flag as one word, `-gencode=…`, because CMake would drop a repeated `-gencode`.
    pub(super) fn words(&self) -> Vec<String> {
        self.flags
            .iter()
            .map(|flag| flag.replacen(' ', "=", 1))
            .collect()
    }
}
