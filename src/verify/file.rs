//! The verdict for one file on one GPU.
//!
//! "Any image fits" passes a library with one stale object, and "every module fits" fails cuBLAS,
//! which keeps modules for single generations. So every module must fit unless it shows that it is
//! meant for other GPUs. The thresholds were fitted to published wheels.

use std::collections::{BTreeSet, HashSet};

use super::{FileReport, Verdict};
use crate::arch::{Architectures, Code, Mismatch, Sm, Suffix, Support};
use crate::binary::{BinaryFile, Module, symbol};
use crate::catalog::Gpu;
use crate::words;

/// With this many different sets of architectures, a library chooses its modules at run time.
const DISPATCHING_SETS: usize = 3;
/// Fewer uncovered modules than this are a stale object, even in such a library.
const DISPATCHED_MODULES: usize = 2;
/// In such a library, PTX-only modules under this share are probes, not the work.
const NEGLIGIBLE_JIT_PERCENT: usize = 5;
const GENERATIONS: [&str; 9] = [
    "fermi",
    "kepler",
    "maxwell",
    "pascal",
    "volta",
    "turing",
    "ampere",
    "hopper",
    "blackwell",
];
const BEFORE_SM_NUMBER: [&str; 2] = ["sm", "cutlass"];

/// A file's verdict, with what the rule for wheels needs to know.
pub(super) struct Finding<'a> {
    pub file: &'a BinaryFile,
    pub report: FileReport,
    /// All its code is `a` or `f`.
    pub is_specialised: bool,
    /// Each uncovered module starts above the GPU or holds `a` or `f` code.
    pub lacks_only_newer_code: bool,
}

/// A module that holds kernels, as one GPU sees it.
struct Seen<'a> {
    module: &'a Module,
    /// `Runs`, `Jit`, `Unknown` or `Fails`.
    verdict: Verdict,
    plain_sass: BTreeSet<Sm>,
}

impl Seen<'_> {
    fn is_covered(&self) -> bool {
        self.verdict >= Verdict::Jit
    }

    fn is_specialised(&self) -> bool {
        self.module
            .images
            .iter()
            .all(|image| image.code().is_some_and(has_suffix))
    }

    /// How many generations its plain SASS covers.
    fn span(&self) -> usize {
        self.plain_sass
            .iter()
            .map(|sm| sm.major())
            .collect::<HashSet<_>>()
            .len()
    }

    fn starts_above(&self, gpu: Sm) -> bool {
        self.module
            .codes()
            .map(|code| code.arch.sm)
            .min()
            .is_some_and(|lowest| lowest > gpu)
    }
}

fn has_suffix(code: Code) -> bool {
    code.arch.suffix != Suffix::Plain
}

pub(super) fn judge<'a>(
    table: &Architectures,
    file: &'a BinaryFile,
    gpu: &Gpu,
    strict: bool,
) -> Finding<'a> {
    let counted = see(table, file, gpu.cc);
    let is_specialised = counted.iter().all(Seen::is_specialised);
    let (verdict, reason) = match (&gpu.board, file.cpu) {
        _ if counted.is_empty() => (Verdict::NoDeviceCode, "it holds no CUDA kernel".to_owned()),
        (Some(board), Some(cpu)) if cpu != board.cpu => (
            Verdict::Fails,
            format!(
                "it is built for {cpu} processors, and the board has {}",
                board.cpu
            ),
        ),
        _ => weigh(table, &counted, gpu.cc, strict || is_specialised),
    };
    let mut uncovered = counted.iter().filter(|seen| !seen.is_covered()).peekable();
    let lacks_only_newer_code = uncovered.peek().is_some()
        && uncovered.all(|seen| seen.starts_above(gpu.cc) || seen.module.codes().any(has_suffix));
    Finding {
        file,
        report: FileReport {
            path: file.path.clone(),
            verdict,
            reason,
            counts: true,
        },
        is_specialised,
        lacks_only_newer_code,
    }
}

fn see<'a>(table: &Architectures, file: &'a BinaryFile, gpu: Sm) -> Vec<Seen<'a>> {
    let alone = |module: &Module| match table.best(module.codes(), gpu) {
        Some(Support::Native(_)) => Verdict::Runs,
        Some(Support::Jit(_)) => Verdict::Jit,
        _ if module.has_unknown_image() => Verdict::Unknown,
        _ => Verdict::Fails,
    };
    // A module linked with -rdc has no PTX, but the driver can link it again from its inputs.
    let can_relink = file
        .relinkable
        .iter()
        .all(|input| input.images.is_empty() || alone(input) >= Verdict::Jit);
    let relinked: HashSet<_> = file
        .relinkable
        .iter()
        .filter(|_| can_relink)
        .flat_map(|input| &input.kernel_names)
        .collect();
    let see = |module: &'a Module| {
        let is_relinked = module
            .kernel_names
            .iter()
            .any(|name| relinked.contains(name));
        let plain_sass = module
            .codes()
            .filter(|code| !code.is_ptx() && !has_suffix(*code))
            .map(|code| code.arch.sm)
            .collect();
        Seen {
            module,
            verdict: alone(module).max(if is_relinked {
                Verdict::Jit
            } else {
                Verdict::Fails
            }),
            plain_sass,
        }
    };
    file.modules
        .iter()
        .filter(|module| module.may_hold_kernels())
        .map(see)
        .collect()
}

fn weigh(
    table: &Architectures,
    counted: &[Seen<'_>],
    gpu: Sm,
    no_excuses: bool,
) -> (Verdict, String) {
    let general: Vec<_> = counted
        .iter()
        .filter(|seen| no_excuses || !seen.is_specialised())
        .collect();
    let (covered, uncovered): (Vec<&Seen<'_>>, Vec<_>) =
        general.iter().partition(|seen| seen.is_covered());
    let dispatches = !no_excuses
        && general
            .iter()
            .map(|seen| &seen.plain_sass)
            .collect::<HashSet<_>>()
            .len()
            >= DISPATCHING_SETS;
    let missing = if no_excuses || covered.is_empty() {
        uncovered
    } else {
        unexcused(&general, &uncovered, dispatches, gpu)
    };

    let sm = Code::sass(gpu);
    let lacking: Vec<_> = missing
        .iter()
        .copied()
        .filter(|seen| seen.verdict == Verdict::Fails)
        .collect();
    if lacking.len() == general.len() {
        return (
            Verdict::Fails,
            format!("no code for {sm}: {}", holdings(table, &lacking, gpu)),
        );
    } else if !lacking.is_empty() {
        let names = lacking
            .iter()
            .flat_map(|seen| &seen.module.kernel_names)
            .take(3)
            .map(|name| symbol::without_signature(name));
        let share = format!(
            "{} of {}",
            lacking.len(),
            words::count(general.len(), "module")
        );
        return (
            Verdict::Partial,
            format!(
                "no code for {sm} in {share} (with {}): {}",
                words::list(names),
                holdings(table, &lacking, gpu)
            ),
        );
    } else if !missing.is_empty() {
        return (
            Verdict::Unknown,
            format!(
                "it depends on images of a kind that archfit cannot read, in {}",
                words::count(missing.len(), "module")
            ),
        );
    }

    let jit = covered
        .iter()
        .filter(|seen| seen.verdict == Verdict::Jit)
        .count();
    let is_negligible = dispatches && jit * 100 < covered.len() * NEGLIGIBLE_JIT_PERCENT;
    let verdict = if jit == 0 || is_negligible {
        Verdict::Runs
    } else {
        Verdict::Jit
    };
    let used = covered
        .iter()
        .filter(|seen| seen.verdict == verdict)
        .filter_map(|seen| match table.best(seen.module.codes(), gpu)? {
            Support::Native(arch) => Some(Code::sass(arch)),
            Support::Jit(arch) => Some(Code::ptx(arch)),
            Support::Never(_) => None,
        });
    let used = words::list(used.collect::<BTreeSet<_>>());
    let mut reason = match verdict {
        Verdict::Runs if jit == 0 => format!("it has {used} SASS"),
        Verdict::Runs => format!(
            "it has {used} SASS, and only PTX in {}",
            words::count(jit, "module")
        ),
        _ if used.is_empty() => {
            "the driver must compile and link its relocatable PTX at first use".to_owned()
        }
        _ => format!("the driver must compile its {used} PTX at first use"),
    };
    let excused = counted.iter().filter(|seen| !seen.is_covered()).count();
    if excused > 0 {
        reason += &format!(
            "; {} for other GPUs not counted",
            words::count(excused, "module")
        );
    }
    (verdict, reason)
}

/// The uncovered modules that do not show that they are meant for other GPUs.
fn unexcused<'a, 'm>(
    all: &[&'a Seen<'m>],
    uncovered: &[&'a Seen<'m>],
    dispatches: bool,
    gpu: Sm,
) -> Vec<&'a Seen<'m>> {
    let widest = all.iter().map(|seen| seen.span()).max().unwrap_or(0);
    let is_narrow = |seen: &Seen<'_>| seen.span() * 2 <= widest;
    let broad = all.iter().filter(|seen| !is_narrow(seen));
    let is_dispatched = dispatches
        && uncovered.len() >= DISPATCHED_MODULES
        && over_half(broad.map(|seen| seen.is_covered()));
    let is_excused = |seen: &Seen<'_>| {
        let is_named = || {
            over_half(
                seen.module
                    .kernel_names
                    .iter()
                    .map(|name| names_a_generation(name)),
            )
        };
        if is_narrow(seen) {
            is_dispatched || is_named()
        } else {
            is_dispatched && seen.starts_above(gpu)
        }
    };
    uncovered
        .iter()
        .copied()
        .filter(|seen| seen.verdict == Verdict::Unknown || !is_excused(seen))
        .collect()
}

fn over_half(votes: impl Iterator<Item = bool>) -> bool {
    votes.map(|yes| if yes { 1 } else { -1 }).sum::<i64>() > 0
}

/// By whole words, so that `update_voltage` does not name Volta.
fn names_a_generation(symbol: &str) -> bool {
    let mut spaced = String::new();
    for c in symbol::demangle(symbol).chars() {
        let starts_word = spaced.chars().last().is_some_and(|last| {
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

/// What uncovered modules hold instead, and why the nearest of it is no use.
fn holdings(table: &Architectures, modules: &[&Seen<'_>], gpu: Sm) -> String {
    let codes: BTreeSet<_> = modules
        .iter()
        .flat_map(|seen| seen.module.codes())
        .collect();
    let why = match table.best(codes.iter().copied(), gpu) {
        None => return "there is only input for link-time optimisation".to_owned(),
        Some(Support::Never(Mismatch::NewerThanGpu)) => "all for newer GPUs",
        Some(Support::Never(Mismatch::ExactOnly)) => "and `a` code serves one architecture alone",
        Some(Support::Never(Mismatch::Tegra)) => "and Jetson boards share no SASS with other GPUs",
        Some(_) => "and no PTX that this GPU can compile",
    };
    format!("there is {}, {why}", words::list(codes))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::binary::{Image, Payload};
    use crate::catalog::Catalog;

    /// Each module as "kernel: code code"; `?` is an image of an unknown kind.
    pub(in crate::verify) fn file(modules: &[&str]) -> BinaryFile {
        let module = |text: &&str| {
            let (names, codes) = text.split_once(':').unwrap();
            let image = |code| Image {
                payload: Code::parse(code).map_or(Payload::Unknown(0x80), Payload::Code),
                ptx_version: None,
                kernels: Vec::new(),
            };
            Module {
                images: codes.split_whitespace().map(image).collect(),
                kernel_names: names.split_whitespace().map(Into::into).collect(),
            }
        };
        BinaryFile {
            modules: modules.iter().map(module).collect(),
            ..BinaryFile::default()
        }
    }

    fn verdict(file: &BinaryFile, sm: u32, strict: bool) -> Verdict {
        judge(
            &Catalog::builtin().architectures,
            file,
            &Gpu::bare(Sm::from_number(sm).into()),
            strict,
        )
        .report
        .verdict
    }

    const BROAD: &str = "k: sm_60 sm_70 sm_80 sm_90";

    #[test]
    fn the_rule_tells_stale_objects_from_modules_for_other_gpus() {
        use Verdict::*;
        for (modules, sm, expected) in [
            (&[BROAD][..], 86, Runs),
            (&[BROAD], 120, Fails),
            (&[BROAD, "k: sm_60 compute_60"], 86, Jit),
            (&[BROAD, ": sm_52"], 52, Fails),
            (&[BROAD, ": sm_52"], 86, Runs),
            (&[": sm_52"], 52, NoDeviceCode),
            (&[BROAD, "stale: sm_60"], 86, Partial),
            (&[BROAD, "volta_gemm: sm_70"], 86, Runs),
            (&[BROAD, "gemm_sm70: sm_70"], 86, Runs),
            (&[BROAD, "GemmSm70Simt: sm_70"], 86, Runs),
            (&[BROAD, "update_voltage: sm_70"], 86, Partial),
            (&[BROAD, "_Z4trsm10MatrixView: sm_70"], 86, Partial),
            (&["k: sm_86", "volta_gemm: sm_70"], 86, Partial),
            (&[BROAD, "a: sm_60", "b: sm_70"], 86, Runs),
            (
                &[BROAD, BROAD, "a: sm_80", "stale: sm_50 sm_60 sm_70"],
                86,
                Partial,
            ),
            (&[BROAD, "k: sm_90a"], 86, Runs),
            (&["k: sm_90a"], 100, Fails),
            (&["k: sm_90a"], 90, Runs),
            (&[BROAD, ": ?"], 86, Unknown),
            (&["k: sm_86 ?"], 86, Runs),
        ] {
            assert_eq!(
                verdict(&file(modules), sm, false),
                expected,
                "{modules:?} on {sm}"
            );
        }
    }

    #[test]
    fn strict_excuses_nothing() {
        for other in ["volta_gemm: sm_70", "k: sm_90a"] {
            assert_eq!(verdict(&file(&[BROAD, other]), 86, true), Verdict::Partial);
        }
    }

    #[test]
    fn relinking_covers_only_the_module_that_was_linked() {
        let relinkable = file(&["linked: sm_80 compute_80"]).modules;
        let linked = BinaryFile {
            relinkable: relinkable.clone(),
            ..file(&["linked: sm_80"])
        };
        assert_eq!(verdict(&linked, 90, false), Verdict::Jit);
        let with_stale = BinaryFile {
            relinkable,
            ..file(&["linked: sm_80", "stale: sm_80"])
        };
        assert_eq!(verdict(&with_stale, 90, false), Verdict::Partial);
    }
}
