//! The cure for a problem: what to do or type next.

use std::collections::BTreeSet;

use super::Verdict;
use super::cases::Case;
use super::summary::NAMES_IN_A_SUMMARY;
use super::target::Mismatch;
use crate::arch::{Code, CudaVersion};
use crate::binary::{Installer, Package};
use crate::catalog::{Catalog, Gpu};
use crate::diagnostic::FindingKind;
use crate::words;

/// Each GPU being checked, with the oldest driver branch that would fix all of its driver problems. All advice is drawn
/// from this one list, so that no two pieces contradict each other.
pub(super) struct OldestDrivers<'a>(pub Vec<(&'a Gpu, Option<u32>)>);

impl OldestDrivers<'_> {
    fn gpus(&self) -> Vec<&Gpu> {
        self.0.iter().map(|(gpu, _)| *gpu).collect()
    }

    /// Advice such as "install driver 580 or newer", or `None` if no driver is new enough and still supports `gpus`.
    fn install_driver(&self, gpus: &[&Gpu]) -> Option<String> {
        let own = self.0.iter().filter(|(gpu, _)| gpus.contains(gpu));
        let branch = own
            .map(|(_, branch)| *branch)
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .max()?;
        let facts = |gpu: &&Gpu| Catalog::current().architectures.get(gpu.cc)?.last_driver;
        match gpus.iter().filter_map(facts).min() {
            None => Some(format!("install driver {branch} or newer")),
            Some(last) if branch == last => Some(format!("install driver {last}")),
            Some(last) if branch < last => {
                Some(format!("install driver {branch} or newer, up to {last}"))
            }
            Some(_) => None,
        }
    }
}

pub(super) fn fix(case: &Case<'_>, run: &OldestDrivers<'_>) -> String {
    if !case.counts {
        return "nothing, unless your program uses that part on this GPU; `--strict` makes this an error".to_owned();
    }
    let archs = architectures(run);
    let (is_prebuilt, is_installed) = (case.is_nvidias(), case.is_installed());
    let other_build = match (is_prebuilt || is_installed, case.packages().is_empty()) {
        (true, _) => replace(case, run),
        (false, false) => format!("{}, or {}", replace(case, run), rebuild(case, run)),
        (false, true) => rebuild(case, run),
    };
    let or_else = |cure: &str| match newer_driver(case, run) {
        Some(driver) => format!("{driver}, or {cure}"),
        None => cure.to_owned(),
    };
    match case.cause {
        FindingKind::WrongCpu | FindingKind::SystemTooOld => for_host_code(case, is_prebuilt || is_installed),
        FindingKind::PtxTooNew if !is_prebuilt && !is_installed => or_else(&rebuild(case, run)),
        FindingKind::CompressionTooNew if !is_prebuilt && !is_installed => {
            or_else("add `--compress-mode=speed` to nvcc's flags and rebuild it")
        }
        cause if cause.is_of_driver() => match newer_driver(case, run) {
            // A build that the old driver runs would have no code for so new a GPU.
            Some(driver) if !has_older_build(case, run) => driver,
            _ => or_else("get a build that was made with an older CUDA"),
        },
        FindingKind::LaunchResources => format!(
            "launch smaller blocks, or bound the kernels: run `archfit build --gpu {archs}` in its source folder"
        ),
        FindingKind::UnknownImage => {
            "try it on the GPU, or see whether a newer archfit knows it".to_owned()
        }
        FindingKind::UnknownNeed => format!(
            "if they are, {other_build}; if they are not, add this exception to archfit.toml"
        ),
        FindingKind::PtxOnly if !case.is_error && !case.packages().is_empty() => {
            "nothing, as it works; the driver keeps what it has compiled, unless its cache is lost with a container".to_owned()
        }
        FindingKind::MissingArch | FindingKind::StaleObject if is_installed && (is_prebuilt || case.cause == FindingKind::StaleObject) => {
            format!("{other_build}; if nothing calls it on this GPU, add an `[[exception]]` to archfit.toml")
        }
        _ => other_build,
    }
}

pub(super) fn for_image(gpus: &[&Gpu], run: &OldestDrivers<'_>) -> String {
    let driver = run.install_driver(gpus).map(|driver| driver + ", or ");
    format!(
        "{}start from a base image of an older CUDA; NVIDIA_DISABLE_REQUIRE=1 in the image lifts the check, and a runtime in CDI mode makes none",
        driver.unwrap_or_default()
    )
}

pub(super) fn for_driver(gpu: &Gpu, mismatch: &Mismatch, run: &OldestDrivers<'_>) -> String {
    if let Some(last) = mismatch.last_branch {
        return format!("install driver {last} or older");
    }
    let first = Catalog::current().first_driver(gpu).unwrap_or_default();
    let install =
        (run.install_driver(&[gpu])).unwrap_or(format!("install driver {first} or newer"));
    match mismatch.verdict {
        Verdict::Unknown => format!(
            "{install}; if that machine works as it is, give its nvidia-smi output to `--gpus-from`"
        ),
        _ => install,
    }
}

/// The `--gpu` list for a rebuild, which must serve all the GPUs being checked and not only those that fail.
fn architectures(run: &OldestDrivers<'_>) -> String {
    let archs: BTreeSet<_> = run
        .gpus()
        .iter()
        .map(|gpu| Code::sass(gpu.arch()))
        .collect();
    words::join(archs, ",")
}

fn rebuild(case: &Case<'_>, run: &OldestDrivers<'_>) -> String {
    let archs = architectures(run);
    if Toolkits::for_gpus(&run.gpus()).is_empty() {
        "make a build for each of these GPUs, as no one toolkit serves them all".to_owned()
    } else if !case.packages().is_empty() {
        format!(
            "rebuild it with the flags from `archfit flags --gpu {archs}` (for PyTorch, add `--format torch`)"
        )
    } else if case.gpus.iter().all(|gpu| gpu.foreign_platform().is_some()) {
        format!("rebuild it: {}", cross_build(case))
    } else {
        format!(
            "rebuild it: run `archfit build --gpu {archs}` in its source folder, and add any other GPU that it must serve"
        )
    }
}

fn newer_driver(case: &Case<'_>, run: &OldestDrivers<'_>) -> Option<String> {
    let cuda = case.files().filter_map(|it| it.demand.as_ref()).max()?.cuda;
    let Some(board) = case.gpus.iter().find_map(|gpu| gpu.board.as_ref()) else {
        // Do not suggest a driver if another GPU being checked needs a build from an older toolkit anyway.
        let last = Toolkits::for_gpus(&run.gpus()).1;
        let is_replaced = last.is_some_and(|last| last < cuda) && has_older_build(case, run);
        return run.install_driver(&case.gpus).filter(|_| !is_replaced);
    };
    if !board.upgradable || board.last_upgrade.is_some_and(|last| last < cuda) {
        None
    } else if board.newest_cuda < cuda {
        Some(format!(
            "if the JetPack has one, install NVIDIA's compatibility package for CUDA {cuda} and pass `--driver {cuda}`"
        ))
    } else {
        Some(format!("move to a JetPack with CUDA {cuda} or newer"))
    }
}

/// Whether a build from an older toolkit would work: one builds for these GPUs, and their drivers support them.
fn has_older_build(case: &Case<'_>, run: &OldestDrivers<'_>) -> bool {
    let first = Toolkits::for_gpus(&run.gpus()).0;
    let is_older = |demand: &super::target::DriverRequirement| first < Some(demand.cuda);
    case.files()
        .all(|it| it.is_driver_supported && it.demand.as_ref().is_none_or(is_older))
}

fn for_host_code(case: &Case<'_>, is_prebuilt: bool) -> String {
    let gpu = case.gpus[0];
    let kind = match &gpu.platform {
        Some(platform) if case.cause == FindingKind::SystemTooOld => platform.to_string(),
        Some(platform) => platform.kind(),
        None => gpu.host_cpu().unwrap_or_default().to_owned(),
    };
    match (case.cause, cross_build(case)) {
        (_, command) if is_prebuilt || command.is_empty() => format!("get a build for {kind}"),
        (FindingKind::SystemTooOld, command) => {
            format!("{command}, with `--sysroot DIR` for a copy of the board's root folder")
        }
        (_, command) => format!("get a build for {kind}, or {command}"),
    }
}

fn cross_build(case: &Case<'_>) -> String {
    let Some((gpu, platform)) = case
        .gpus
        .iter()
        .find_map(|gpu| Some((gpu, gpu.platform.as_ref()?)))
    else {
        return String::new();
    };
    let is_named = Catalog::current().identify(&gpu.name).is_ok();
    let name = if is_named {
        words::shell_word(&gpu.name)
    } else {
        Code::sass(gpu.arch()).to_string()
    };
    let host = match platform.jetpack {
        Some(jetpack) => format!(
            "--jetpack {}",
            jetpack.version.rsplit(' ').next().unwrap_or_default()
        ),
        None if platform.is_windows => return "build it on Windows".to_owned(),
        None => format!("--target {}", platform.triple()),
    };
    format!("run `archfit build --gpu {name} {host}` in its source folder")
}

/// The first and last toolkit that builds for some GPUs.
struct Toolkits(Option<CudaVersion>, Option<CudaVersion>);

impl Toolkits {
    fn for_gpus(gpus: &[&Gpu]) -> Self {
        let facts = || {
            gpus.iter()
                .filter_map(|gpu| Catalog::current().architectures.get(gpu.cc))
        };
        Self(
            facts().map(|it| it.first).max(),
            facts().filter_map(|it| it.last).min(),
        )
    }

    fn is_empty(&self) -> bool {
        self.1.is_some_and(|last| self.0 > Some(last))
    }
}

/// Advice on getting another build of the packages. A toolkit is named only if the packages' own will not do.
fn replace(case: &Case<'_>, run: &OldestDrivers<'_>) -> String {
    let packages = case.packages();
    let mut names: Vec<_> = packages
        .iter()
        .map(|it| plain_name(it).to_owned())
        .collect();
    words::keep_first_of_each(&mut names);
    let is_installed = case.is_installed();
    let is_dependency = is_installed && case.is_nvidias();
    let subject = match words::list_some(&names, NAMES_IN_A_SUMMARY) {
        _ if names.is_empty() => "the library".to_owned(),
        // Frameworks pin NVIDIA's packages, so replacing one alone breaks the framework.
        names if is_dependency => format!("the package that brought {names}"),
        names => names,
    };
    let build = format!("get a build of {subject} that lists this GPU");
    let built_with = case.files().filter_map(|it| it.toolkit).max();
    let is_for_newer_gpus = (case.findings.iter())
        .all(|(gpu, it)| it.lacks_code() && it.lacking().all(|module| module.starts_above(gpu.cc)));
    let upgrade = match packages.first().map(|it| it.installer) {
        _ if !is_installed || is_dependency || !packages.iter().all(|it| is_plain(&it.name)) => {
            None
        }
        Some(Installer::Pip) => Some("pip install --upgrade"),
        Some(Installer::Conda) => Some("conda update"),
        Some(Installer::Dpkg) => Some("apt install --only-upgrade"),
        None => None,
    };
    let upgrade = upgrade.map(|command| format!(" (try `{command} {}`)", names.join(" ")));
    match Toolkits::for_gpus(&run.gpus()) {
        _ if case.gpus.iter().any(|gpu| gpu.board.is_some()) => {
            format!("get a build of {subject} for Jetson")
        }
        range if range.is_empty() => format!("get a build of {subject} for each of these GPUs"),
        Toolkits(_, Some(last)) if built_with.is_none_or(|own| own > last) => {
            format!("{build}, made with CUDA {last} or older")
        }
        _ if is_for_newer_gpus => format!("{build}, which may be an older release"),
        Toolkits(Some(first), Some(last)) if built_with < Some(first) && first == last => {
            format!("{build}, made with CUDA {first}")
        }
        Toolkits(Some(first), Some(last)) if built_with < Some(first) => {
            format!("{build}, made with CUDA {first} to {last}")
        }
        // Suggest no upgrade: the newest release likely uses a toolkit that has dropped one of these GPUs.
        Toolkits(_, Some(_)) => build,
        Toolkits(Some(first), None) if built_with < Some(first) => {
            format!(
                "{build}, made with CUDA {first} or newer{}",
                upgrade.unwrap_or_default()
            )
        }
        Toolkits(_, None) => build + &upgrade.unwrap_or_default(),
    }
}

pub(super) fn install(name: &str) -> String {
    format!("install it with `pip install {name}`, or check the name and the path")
}

pub(super) fn cuda_build(package: &Package) -> String {
    format!(
        "replace it with a CUDA build of {}, from its makers' package index or channel",
        plain_name(package)
    )
}

fn plain_name(package: &Package) -> &str {
    if is_plain(&package.name) {
        &package.name
    } else {
        "the package"
    }
}

/// Whether a name read from a file is safe in a suggested command: no shell syntax, and not an option.
pub(super) fn is_plain(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c))
}
