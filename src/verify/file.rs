//! The verdict for one file on one GPU, and its reason.

use std::collections::{BTreeSet, HashSet};

use super::policy::Policy;
use super::rule::{self, Counted, Standing};
use super::target::{Demand, Target};
use super::{Cause, FileReport, ModuleReport, Verdict};
use crate::arch::{Code, Mismatch, Support};
use crate::binary::{BinaryFile, Module, symbol};
use crate::words;

const KERNELS_IN_A_REASON: usize = 4;
/// Unless all are asked for.
const MODULES_IN_A_REPORT: usize = 10;
const KERNELS_IN_A_REPORT: usize = 50;

/// A file, prepared once for all GPUs.
pub(super) struct Subject<'a> {
    pub file: &'a BinaryFile,
    counted: Vec<Counted<'a>>,
    runtime: Option<Demand>,
    /// For each counted module: whether it was linked from the file's `-rdc` inputs.
    is_linked: Vec<bool>,
}

/// A file's verdict, with what the rule for packages and the advice need to know.
pub(super) struct Finding<'a> {
    pub file: &'a BinaryFile,
    pub report: FileReport,
    /// What keeps it from `runs`.
    pub cause: Option<Cause>,
    /// The most that it asks of the driver.
    pub demand: Option<Demand>,
    pub is_excepted: bool,
    /// How many modules the rule excused.
    pub guesses: usize,
    /// All its code is `a` or `f`.
    pub is_specialised: bool,
    /// Each uncovered module starts above the GPU or holds `a` or `f` code.
    pub lacks_only_newer_code: bool,
}

/// A module, as one GPU sees it.
struct Seen<'s> {
    counted: &'s Counted<'s>,
    /// Under a driver that is new enough.
    fit: Verdict,
    /// Under the driver that there is.
    verdict: Verdict,
    standing: Standing,
}

impl<'a> Subject<'a> {
    pub(super) fn new(file: &'a BinaryFile) -> Self {
        let counted = Counted::all_of(file);
        let inputs: HashSet<_> = file
            .relinkable
            .iter()
            .flat_map(|input| &input.kernel_names)
            .collect();
        let is_linked = |it: &Counted<'_>| {
            it.module
                .kernel_names
                .iter()
                .any(|name| inputs.contains(name))
        };
        Self {
            file,
            runtime: Demand::of_runtime(file),
            is_linked: counted.iter().map(is_linked).collect(),
            counted,
        }
    }

    pub(super) fn has_kernels(&self) -> bool {
        !self.counted.is_empty()
    }

    pub(super) fn judge(&self, target: &Target<'_>, policy: &Policy<'_>) -> Finding<'a> {
        let mut seen = self.see(target, policy.options.strict);
        let is_excepted = except(&mut seen, &self.file.path, target, policy);
        let demand = self.demand(&seen, target);
        let found = if seen.is_empty() {
            (Verdict::NoDeviceCode, None, self.why_empty())
        } else {
            weigh(&seen, target, demand.as_ref())
        };
        let lacks_code = |cause| matches!(cause, Some(Cause::MissingArch | Cause::StaleObject));
        let obstacle = self.obstacle(target);
        let is_excepted = is_excepted && obstacle.is_none();
        let (verdict, cause, reason) = match (obstacle, found) {
            // A new driver would only bring the next error.
            (Some((verdict, Some(Cause::RuntimeTooNew), besides)), (own, cause, reason))
                if lacks_code(cause) =>
            {
                (
                    verdict.min(own),
                    cause,
                    format!("{reason}; besides, {besides}"),
                )
            }
            (obstacle, found) => obstacle.unwrap_or(found),
        };
        let most = |limit| {
            if policy.options.list_modules {
                usize::MAX
            } else {
                limit
            }
        };
        let is_shown = |it: &&Seen<'_>| {
            let is_stale = it.standing == Standing::Needed && it.verdict == Verdict::Fails;
            (policy.options.list_modules && it.verdict < Verdict::Runs)
                || (policy.is_gating && verdict == Verdict::Partial && is_stale)
        };
        let lacks_code = lacks_code(cause);
        let mut uncovered = seen.iter().filter(|it| it.fit < Verdict::Jit);
        Finding {
            file: self.file,
            report: FileReport {
                path: self.file.path.clone(),
                package: self.file.package.clone(),
                verdict,
                reason,
                counts: true,
                excused: excused(&seen),
                modules: seen
                    .iter()
                    .filter(is_shown)
                    .take(most(MODULES_IN_A_REPORT))
                    .map(|it| it.report(most(KERNELS_IN_A_REPORT)))
                    .collect(),
            },
            is_excepted,
            guesses: seen
                .iter()
                .filter(|it| {
                    it.fit < Verdict::Jit
                        && !matches!(it.standing, Standing::Needed | Standing::Excepted)
                })
                .count(),
            demand: demand.max(self.runtime.clone()),
            is_specialised: lacks_code && self.counted.iter().all(Counted::is_specialised),
            lacks_only_newer_code: lacks_code
                && uncovered.all(|it| it.counted.is_for_newer_than(target.gpu.cc)),
            cause,
        }
    }

    /// What stops the file before any kernel is looked for.
    fn obstacle(&self, target: &Target<'_>) -> Option<(Verdict, Option<Cause>, String)> {
        let file = self.file;
        if !self.has_kernels() && !file.is_named {
            return None;
        }
        if let (Some(board), Some(cpu)) = (&target.gpu.board, file.cpu)
            && (cpu != board.cpu || file.is_for_windows)
        {
            let system = if file.is_for_windows {
                "Windows on "
            } else {
                ""
            };
            let reason = format!(
                "it is built for {system}{cpu} processors, and the board has Linux on {}",
                board.cpu
            );
            return Some((Verdict::Fails, Some(Cause::WrongCpu), reason));
        }
        let runtime = self.runtime.as_ref()?;
        let verdict = Some(target.meets(runtime)).filter(|verdict| *verdict < Verdict::Runs)?;
        Some((verdict, Some(runtime.cause), too_new(runtime, target)))
    }

    fn see(&self, target: &Target<'_>, strict: bool) -> Vec<Seen<'_>> {
        // A module linked with -rdc has no PTX, but the driver can link it again from its inputs.
        let fits = |fit: &dyn Fn(&Module) -> Verdict| -> Vec<_> {
            let relinked = self
                .inputs()
                .map(fit)
                .min()
                .unwrap_or(Verdict::Fails)
                .min(Verdict::Jit);
            let with_inputs = |(it, &is_linked): (&Counted<'_>, &bool)| {
                fit(it.module).max(if is_linked { relinked } else { Verdict::Fails })
            };
            self.counted
                .iter()
                .zip(&self.is_linked)
                .map(with_inputs)
                .collect()
        };
        // The rule comes first: an old driver must not turn a module into one for other GPUs.
        let at_best = fits(&|module| target.fit(module));
        let standings = rule::standings(&self.counted, &at_best, target.gpu.cc, strict);
        let verdicts = fits(&|module| target.fit_under_driver(module));
        let seen = |(index, counted)| Seen {
            counted,
            fit: at_best[index],
            verdict: verdicts[index],
            standing: standings[index],
        };
        self.counted.iter().enumerate().map(seen).collect()
    }

    fn inputs(&self) -> impl Iterator<Item = &Module> {
        (self.file.relinkable.iter()).filter(|input| !input.images.is_empty())
    }

    /// The most that the images in use ask of the driver.
    fn demand(&self, seen: &[Seen<'_>], target: &Target<'_>) -> Option<Demand> {
        let used =
            (seen.iter()).filter(|it| it.standing == Standing::Needed && it.fit >= Verdict::Jit);
        let used = used.map(|it| it.counted.module);
        let relinks = used.clone().any(|module| target.choice(module).is_none());
        let modules = used.chain(self.inputs().filter(|_| relinks));
        modules.filter_map(|module| target.demand(module)).max()
    }

    fn why_empty(&self) -> String {
        let embedded: BTreeSet<_> = self
            .file
            .embedded
            .iter()
            .filter_map(|image| image.code())
            .collect();
        let mut reason = "it holds no CUDA kernel".to_owned();
        if !embedded.is_empty() {
            let codes = words::list(embedded);
            reason = format!(
                "it registers no CUDA kernel; its data holds {codes}, which it may load by itself and which was not judged"
            );
        }
        if self.file.uses_nvrtc {
            reason += "; it refers to NVRTC, so it may compile kernels at run time";
        }
        reason
    }
}

impl Seen<'_> {
    fn report(&self, most_kernels: usize) -> ModuleReport {
        let module = self.counted.module;
        ModuleReport {
            index: self.counted.index,
            source: module.source.clone(),
            status: match (self.standing, self.verdict) {
                (Standing::SetAside, _) => "set-aside",
                (Standing::Named, _) => "named",
                (Standing::Dispatched, _) => "dispatched",
                (Standing::Excepted, _) => "excepted",
                (Standing::NegligibleJit, _) | (_, Verdict::Jit) => "jit",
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

/// Applies the exceptions by kernel. True if they cover all that the file needs, which then keeps its
/// verdict and does not count.
fn except(seen: &mut [Seen<'_>], path: &str, target: &Target<'_>, policy: &Policy<'_>) -> bool {
    let mut needed: Vec<_> = seen
        .iter_mut()
        .filter(|it| it.standing == Standing::Needed)
        .collect();
    let is_excepted = |it: &&mut Seen<'_>| {
        !policy.passes(it.verdict) && policy.excepts_module(path, it.counted.module, target.gpu)
    };
    let marks: Vec<_> = needed.iter().map(is_excepted).collect();
    if !marks.contains(&false) {
        return !marks.is_empty();
    }
    for (it, _) in needed
        .iter_mut()
        .zip(marks)
        .filter(|(_, is_excepted)| *is_excepted)
    {
        it.standing = Standing::Excepted;
    }
    false
}

fn excused(seen: &[Seen<'_>]) -> usize {
    let is_excused = |it: &&Seen<'_>| it.standing != Standing::Needed && it.verdict < Verdict::Jit;
    seen.iter().filter(is_excused).count()
}

/// The worst of the modules that are needed.
fn weigh(
    seen: &[Seen<'_>],
    target: &Target<'_>,
    demand: Option<&Demand>,
) -> (Verdict, Option<Cause>, String) {
    let needed: Vec<_> = seen
        .iter()
        .filter(|it| it.standing == Standing::Needed)
        .collect();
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
    let (cause, reason) = match (worst, unmet) {
        (Verdict::Fails | Verdict::Unknown, Some(demand)) => (demand.cause, too_new(demand, target)),
        (Verdict::Fails, _) if lacking.len() == needed.len() => {
            (Cause::MissingArch, format!("no code for {sm}: {}", holdings(&lacking, target)))
        }
        (Verdict::Fails, _) => {
            let share = format!("{} of {}", lacking.len(), words::count(needed.len(), "module"));
            let (kernels, holdings) = (kernels(&lacking), holdings(&lacking, target));
            (Cause::StaleObject, format!("no code for {sm} in {share}{kernels}: {holdings}"))
        }
        (Verdict::Unknown, _) if lacking.is_empty() => (
            Cause::UnknownImage,
            "its images are packed by `nvcc --concat`, and it is not known whether a driver older than CUDA 13.4 reads that".to_owned(),
        ),
        (Verdict::Unknown, _) => (
            Cause::UnknownImage,
            format!("it depends on images of a kind that archfit cannot read, in {}", words::count(lacking.len(), "module")),
        ),
        _ => {
            let cause = (worst == Verdict::Jit).then_some(Cause::PtxOnly);
            return (verdict, cause, how_it_runs(seen, &culprits, is_all, target));
        }
    };
    (verdict, Some(cause), reason)
}

fn too_new(demand: &Demand, target: &Target<'_>) -> String {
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

fn how_it_runs(all: &[Seen<'_>], worst: &[&Seen<'_>], is_all: bool, target: &Target<'_>) -> String {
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
    let negligible = all
        .iter()
        .filter(|it| it.standing == Standing::NegligibleJit);
    if let count @ 1.. = negligible.count() {
        reason += &format!(", and only PTX in {}", words::count(count, "module"));
    }
    if let count @ 1.. = excused(all) {
        reason += &format!(
            "; {} not counted, which --modules lists",
            words::count(count, "module")
        );
    }
    reason
}

/// " (stale.o, with fill, blur and 3 more)".
fn kernels(modules: &[&Seen<'_>]) -> String {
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

/// What uncovered modules hold instead, and why the nearest of it is no use.
fn holdings(modules: &[&Seen<'_>], target: &Target<'_>) -> String {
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
