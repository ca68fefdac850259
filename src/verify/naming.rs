//! The architectures that kernels and files are named for.

use std::collections::BTreeSet;

use crate::arch::{Architectures, Sm};
use crate::binary::symbol;
use crate::catalog::cpu_called;

/// The words that stand before an architecture's number, as in `gemm_sm80` and `cutlass_80_simt`.
const BEFORE_A_NUMBER: [&str; 3] = ["sm", "cutlass", "compute"];
/// How many kernel names to sample per module. Demangling is slow, and a module's kernels are named alike.
const KERNELS_TO_READ: usize = 32;

/// The architecture that most of a module's kernels have in their names.
#[derive(Clone, Copy)]
pub(super) struct Naming {
    pub sm: Sm,
    /// Whether only template arguments name it. There it often means "or later", as CUTLASS's `Sm80` does.
    pub is_in_arguments: bool,
}

impl Naming {
    /// In a module that `is_specialised`, one kernel's own name is enough, as the others are its helpers.
    pub(super) fn of_kernels(
        table: &Architectures,
        symbols: &[String],
        is_specialised: bool,
    ) -> Option<Self> {
        let symbols = &symbols[..symbols.len().min(KERNELS_TO_READ)];
        let by_most = |name: fn(&str) -> String, is_in_arguments: bool| {
            let named = symbols.iter().filter_map(|it| named_sm(table, &name(it)));
            let named: Vec<_> = named.collect();
            let sm = *named.iter().max()?;
            (named.len() * 2 > symbols.len() || is_specialised && !is_in_arguments).then_some(
                Self {
                    sm,
                    is_in_arguments,
                },
            )
        };
        by_most(|symbol| symbol::path(symbol).join("::"), false)
            .or_else(|| by_most(symbol::demangle, true))
    }
}

/// Splits `text` into lower-case words, also where the case changes or a number starts, so that `GemmSm70` has `sm` and
/// `70` and `update_voltage` has no `volta`.
fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in text.chars() {
        let starts_word = spaced.chars().next_back().is_some_and(|last| {
            last.is_ascii_digit() != c.is_ascii_digit() || (last.is_lowercase() && c.is_uppercase())
        });
        spaced.extend(starts_word.then_some(' ').into_iter().chain([c]));
    }
    let lower = spaced.to_lowercase();
    let words = lower.split(|c: char| !c.is_alphanumeric());
    words.filter(|it| !it.is_empty()).map(Into::into).collect()
}

/// The first architecture of a generation. "Ada" is left out, as it also starts AdaGrad and AdaBoost.
fn generation(table: &Architectures, word: &str) -> Option<Sm> {
    let all = table.all().iter();
    let mut named = all.filter(|facts| facts.family.eq_ignore_ascii_case(word) && word != "ada");
    named.next().map(|facts| facts.cc)
}

fn known_sm(table: &Architectures, word: &str) -> Option<Sm> {
    let sm = Sm::from_number(word.parse().ok()?);
    Some(table.get(sm)?.cc)
}

/// The newest architecture that `text` names.
fn named_sm(table: &Architectures, text: &str) -> Option<Sm> {
    let words = words(text);
    let is_announced = |pair: &&[String]| BEFORE_A_NUMBER.contains(&pair[0].as_str());
    let announced = words.windows(2).filter(is_announced);
    let by_number = announced.filter_map(|pair| known_sm(table, &pair[1]));
    let by_name = words.iter().filter_map(|word| generation(table, word));
    by_number.chain(by_name).max()
}

/// Removes the architecture from the name of code built for the architectures `own`. `gemm_sm80` and `gemm_86` give the
/// same result, while `gemm_64` and `gemm_128` stay different.
pub(super) fn without_architecture(
    table: &Architectures,
    name: &str,
    own: &BTreeSet<Sm>,
) -> String {
    let words = words(name);
    // CUB and Thrust write 800 for sm_80 into their namespaces.
    let is_own = |word: &str| {
        let is_held = |number: &str| known_sm(table, number).is_some_and(|sm| own.contains(&sm));
        is_held(word) || word.strip_suffix('0').is_some_and(is_held)
    };
    let (mut kept, mut follows_number) = (Vec::<&str>::new(), false);
    for word in &words {
        let before = kept.last().copied().unwrap_or_default();
        let is_announced = BEFORE_A_NUMBER.contains(&before) && known_sm(table, word).is_some();
        let is_number = is_announced || is_own(word) && before != "x";
        let is_suffix = follows_number && ["a", "f"].contains(&word.as_str());
        if is_announced && before != "cutlass" {
            kept.pop();
        }
        if !is_number && !is_suffix && generation(table, word).is_none() {
            kept.push(word);
        }
        follows_number = is_number;
    }
    kept.join(" ")
}

/// Removes the architecture, CUDA version and processor from a path, so that builds of one library get the same key.
pub(super) fn without_variant(
    table: &Architectures,
    path: &str,
    own: &BTreeSet<Sm>,
    cpu: Option<&str>,
) -> String {
    let path = path.replace("x86_64", "x64").replace("x86-64", "x64");
    let parts = path.split(|c: char| !c.is_alphanumeric());
    let mut rest = String::new();
    for part in parts.filter(|part| cpu.is_none() || cpu_called(part) != cpu) {
        for c in part.chars() {
            let is_version = c.is_ascii_digit() && (rest.ends_with("cu") || rest.ends_with("cuda"));
            rest.extend((!is_version).then_some(c));
        }
        rest.push(' ');
    }
    without_architecture(table, &rest, own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_architecture_the_cuda_version_and_the_processor_make_a_variant() {
        let table = &crate::catalog::Catalog::current().architectures;
        let key = |(path, sm): (&str, _)| {
            let cpu = if path.starts_with("aarch64") {
                "aarch64"
            } else {
                "x86_64"
            };
            without_variant(table, path, &[Sm::from_number(sm)].into(), Some(cpu))
        };
        for (one, other, are_variants) in [
            (("k_sm75", 75), ("k.sm_90a", 90), true),
            (("75/k", 75), ("86/k", 86), true),
            (("k_turing", 75), ("k", 86), true),
            (("k_cuda118.so", 75), ("k_cuda126.so", 86), true),
            (("x86_64/k.so", 86), ("aarch64/k.so", 86), true),
            (("arm/k.so", 75), ("k.so", 86), false),
            (("gemm_64", 75), ("gemm_128", 86), false),
            (("head_80", 75), ("head_120", 86), false),
            (("blur_75", 75), ("sharpen_86", 86), false),
        ] {
            assert_eq!(key(one) == key(other), are_variants, "{one:?} {other:?}");
        }
    }
}
