//! From how each module fares to a file's verdict, its cause and its reason in words.

use std::collections::BTreeSet;

use super::counted::Counted;
use super::rule::Relevance;
use super::target::{DriverRequirement, Target};
use super::{ModuleReport, Verdict};
use crate::arch::{Code, Mismatch, Support};
use crate::binary::symbol;
use crate::diagnostic::FindingKind;
use crate::words;

pub(super) const KERNELS_IN_A_REASON: usize = 4;
const GROUPS_IN_DOUBT: &str =
    "it is not known whether a driver older than CUDA 13.4 reads `--concat` groups";

pub(super) struct Outcome {
    pub verdict: Verdict,
    /// Why the verdict is worse than `runs`, if it is.
    pub cause: Option<FindingKind>,
    pub reason: String,
}

impl Outcome {
    pub(super) fn new(
        verdict: Verdict,
        cause: impl Into<Option<FindingKind>>,
        reason: String,
    ) -> Self {
        Self {
            verdict,
            cause: cause.into(),
            reason,
        }
    }

    pub(super) fn lacks_code(&self) -> bool {
        self.cause.is_some_and(FindingKind::is_missing_code)
    }
}

/// How one module fares on one GPU.
pub(super) struct JudgedModule<'s> {
    pub counted: &'s Counted<'s>,
    /// The module's verdict if the driver were new enough.
    pub fit: Verdict,
    /// The module's verdict under the actual driver.
    pub verdict: Verdict,
    pub relevance: Relevance,
}

impl JudgedModule<'_> {
    pub(super) fn is_needed(&self) -> bool {
        matches!(self.relevance, Relevance::Needed | Relevance::InDoubt)
    }

    /// Whether the GPU needs the module and can run it, given a driver that is new enough.
    pub(super) fn serves(&self) -> bool {
        self.is_needed() && self.fit >= Verdict::Jit
    }

    /// Whether the module is excused although nothing replaces it, so that its kernels are unavailable on the GPU.
    pub(super) fn is_done_without(&self) -> bool {
        matches!(
            self.relevance,
            Relevance::Optional | Relevance::SetAside | Relevance::Named
        )
    }

    pub(super) fn report(&self, most_kernels: usize) -> ModuleReport {
        let module = self.counted.module;
        ModuleReport {
            index: self.counted.index,
            source: module.source.clone(),
            status: match (self.relevance, self.verdict) {
                (Relevance::SetAside, _) => "set-aside",
                (Relevance::Named, _) => "named",
                (Relevance::Dispatched, Verdict::Jit) => "jit",
                (Relevance::Dispatched, _) => "dispatched",
                (Relevance::Excepted, _) => "excepted",
                (Relevance::Optional, _) => "optional",
                (Relevance::Alternative, _) => "alternative",
                (_, Verdict::Jit) => "jit",
                (_, Verdict::Unknown) => "unknown",
                _ => "missing",
            },
            codes: module
                .images
                .iter()
                .map(|image| image.kind.to_string())
                .collect(),
            kernels: module
                .kernel_names
                .iter()
                .take(most_kernels)
                .map(|name| symbol::demangle(name))
                .collect(),
        }
    }
}

pub(super) fn excused(seen: &[JudgedModule<'_>]) -> usize {
    let is_excused = |it: &&JudgedModule<'_>| !it.is_needed() && it.verdict < Verdict::Jit;
    seen.iter().filter(is_excused).count()
}

/// A file's outcome, decided by the worst of the modules that the GPU needs.
pub(super) fn weigh(
    seen: &[JudgedModule<'_>],
    target: &Target<'_>,
    demand: Option<&DriverRequirement>,
) -> Outcome {
    let needed: Vec<_> = seen.iter().filter(|it| it.is_needed()).collect();
    let worst = needed
        .iter()
        .map(|it| it.verdict)
        .min()
        .unwrap_or(Verdict::Runs);
    let culprits: Vec<_> = needed
        .iter()
        .copied()
        .filter(|it| it.verdict == worst)
        .collect();
    let lacking: Vec<_> = culprits
        .iter()
        .copied()
        .filter(|it| it.fit == worst)
        .collect();
    let is_all = culprits.len() == needed.len();
    let verdict = if worst == Verdict::Fails && !is_all {
        Verdict::Partial
    } else {
        worst
    };
    let sm = Code::sass(target.gpu.cc);
    let unmet = demand.filter(|demand| lacking.is_empty() && target.meets(demand) < Verdict::Runs);
    let is_in_doubt = |it: &&JudgedModule<'_>| it.relevance == Relevance::InDoubt;
    let in_doubt: Vec<_> = culprits.iter().copied().filter(is_in_doubt).collect();
    let in_part = |modules: &[&JudgedModule<'_>]| {
        let (kernels, holdings) = (kernels(modules), holdings(modules, target));
        let (some, all) = (modules.len(), words::count(needed.len(), "module"));
        format!("no code for {sm} in {some} of {all}{kernels}: {holdings}")
    };
    let (cause, reason) = match (worst, unmet) {
        _ if !in_doubt.is_empty() => (
            FindingKind::UnknownNeed,
            in_part(&in_doubt) + "; that may be stale, or meant for other GPUs",
        ),
        (Verdict::Fails | Verdict::Unknown, Some(demand)) => {
            (demand.cause, too_new(demand, target))
        }
        (Verdict::Fails, _) if lacking.len() == needed.len() => (
            FindingKind::MissingArch,
            format!("no code for {sm}: {}", holdings(&lacking, target)),
        ),
        (Verdict::Fails, _) => (FindingKind::StaleObject, in_part(&lacking)),
        (Verdict::Unknown, _) if lacking.is_empty() => {
            (FindingKind::UnknownImage, GROUPS_IN_DOUBT.to_owned())
        }
        (Verdict::Unknown, _) => {
            let modules = words::count(lacking.len(), "module");
            (
                FindingKind::UnknownImage,
                format!(
                    "it depends on images whose kind or architecture is in doubt, in {modules}"
                ),
            )
        }
        _ => {
            let cause = (worst == Verdict::Jit).then_some(FindingKind::PtxOnly);
            return Outcome::new(verdict, cause, how_it_runs(seen, &culprits, is_all, target));
        }
    };
    Outcome::new(verdict, cause, reason)
}

pub(super) fn too_new(demand: &DriverRequirement, target: &Target<'_>) -> String {
    let has = target
        .driver
        .as_ref()
        .map(ToString::to_string)
        .unwrap_or_default();
    match target.meets(demand) {
        Verdict::Unknown => format!(
            "{} and {has} are both newer than archfit's tables",
            demand.of
        ),
        _ if target.gpu.board.is_some() => format!(
            "{} needs CUDA {} or newer, and the board has {has}",
            demand.of, demand.cuda
        ),
        _ => format!("{} needs {}, not {has}", demand.of, demand.driver()),
    }
}

fn how_it_runs(
    all: &[JudgedModule<'_>],
    worst: &[&JudgedModule<'_>],
    is_all: bool,
    target: &Target<'_>,
) -> String {
    let is_jit = worst.iter().any(|it| it.verdict == Verdict::Jit);
    let used = worst
        .iter()
        .filter_map(|it| target.choice(it.counted.module));
    let used = words::list(
        used.map(|image| image.kind.to_string())
            .collect::<BTreeSet<_>>(),
    );
    let mut reason = match is_jit {
        false => format!("it has {used} SASS"),
        true if worst.iter().all(|it| it.fit == Verdict::Runs) => {
            "the driver cannot decompress its SASS, and must compile its PTX at first use"
                .to_owned()
        }
        true if used.is_empty() => {
            "the driver must compile and link its relocatable PTX at first use".to_owned()
        }
        true => format!("the driver must compile its {used} code at first use"),
    };
    if is_jit && !is_all {
        reason += &format!(
            ", for {}{}",
            words::count(worst.len(), "module"),
            kernels(worst)
        );
    }
    if let count @ 1.. = excused(all) {
        reason += &format!(
            "; {} not counted, which --modules lists",
            words::count(count, "module")
        );
    }
    reason
}

/// Names the modules' sources and kernels for a message, as in " (stale.o, with fill, blur and 3 more)".
pub(super) fn kernels(modules: &[&JudgedModule<'_>]) -> String {
    let modules = || modules.iter().map(|it| it.counted.module);
    let sources: Vec<_> = modules()
        .filter_map(|module| module.source.as_ref())
        .collect();
    let symbols = modules().flat_map(|module| &module.kernel_names);
    let names = symbols
        .clone()
        .take(KERNELS_IN_A_REASON)
        .map(|name| symbol::path(name).join("::"));
    let mut names: Vec<_> = names.collect();
    names.dedup();
    let more = symbols.count().saturating_sub(KERNELS_IN_A_REASON);
    let parts = [
        (!sources.is_empty()).then(|| words::list_some(&sources, KERNELS_IN_A_REASON)),
        (!names.is_empty() && more == 0).then(|| format!("with {}", words::list(&names))),
        (more > 0).then(|| {
            format!(
                "with {} and {}",
                words::list(&names),
                words::count(more, "more kernel")
            )
        }),
    ];
    match words::join(parts.into_iter().flatten(), ", ") {
        text if text.is_empty() => text,
        text => format!(" ({text})"),
    }
}

/// Describes the code that these modules do hold, and why even the closest match does not run on the GPU.
fn holdings(modules: &[&JudgedModule<'_>], target: &Target<'_>) -> String {
    let images = || modules.iter().flat_map(|it| &it.counted.module.images);
    let codes = || images().filter_map(|image| image.code());
    let shared_since = target
        .table
        .get(target.gpu.cc)
        .and_then(|facts| facts.shares_sass_since);
    let is_shared = |code| {
        target
            .table
            .support_under(code, target.gpu.cc, shared_since)
            .code()
            .is_some()
    };
    let why = match (codes().map(|code| target.support(code)).max(), shared_since) {
        (None, _) => return "there is only input for link-time optimisation".to_owned(),
        (_, Some(cuda)) if codes().any(is_shared) => &format!(
            "which this Jetson runs only from CUDA {cuda} on (`--driver {cuda}` says that it has that)"
        ),
        (Some(Support::Never(Mismatch::NewerThanGpu)), _) => "which needs a newer GPU",
        (Some(Support::Never(Mismatch::ExactOnly)), _) => {
            "and `a` code serves one architecture alone"
        }
        (Some(Support::Never(Mismatch::Tegra)), _) => {
            "and Jetson boards share no SASS with other GPUs"
        }
        _ => "and no PTX that this GPU can compile",
    };
    let kinds: BTreeSet<_> = images()
        .filter(|image| image.code().is_some())
        .map(|image| image.kind)
        .collect();
    let mut kinds: Vec<_> = kinds.iter().map(ToString::to_string).collect();
    kinds.dedup();
    format!("there is {}, {why}", words::list(kinds))
}
