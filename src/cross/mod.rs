//! Cross-compiling: finds the compiler, sysroot and runtime for another processor, and writes wrappers that use them.

mod compiler;
mod runtime;
mod sysroot;
mod wrappers;

use std::path::{Path, PathBuf};

use serde::Serialize;

use self::runtime::Runtime;
use self::sysroot::Sysroot;
#[cfg(feature = "projects")]
pub(crate) use self::wrappers::CrossVariable;
pub(crate) use self::wrappers::{WrapperOptions, Wrappers};
use crate::arch::CudaVersion;
use crate::catalog::{Driver, Gpu, Platform};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{OnProgress, process};
use crate::resolve::{Goal, Plan, assumed_jetpacks};
use crate::toolkit::{self, Toolkit, ToolkitSpec};
use crate::words;

/// The parts of a build for another processor.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CrossReport {
    /// The target platform, in words.
    pub platform: String,
    /// The C++ compiler.
    #[serde(serialize_with = "words::lossy_path")]
    pub compiler: PathBuf,
    /// The folder of that platform's CUDA libraries.
    #[serde(serialize_with = "words::lossy_path")]
    pub runtime: PathBuf,
    /// The folder that holds `env.sh`, `toolchain.cmake` and `cross.mk`, and the outputs in `build`.
    #[serde(serialize_with = "words::lossy_path")]
    pub folder: PathBuf,
}

/// A cross toolchain, whose parts are known to work with each other and with the target platform.
pub(crate) struct Toolchain {
    pub plan: Plan,
    pub toolkit: Toolkit,
    pub platform: Platform,
    compiler: PathBuf,
    sysroot: Option<Sysroot>,
    runtime: Runtime,
}

/// The platform to cross-compile for, or `None` if a native build will do for these GPUs.
pub(crate) fn platform(goal: &Goal) -> Result<Option<Platform>> {
    let foreign = goal
        .gpus
        .iter()
        .filter_map(|gpu| Some((gpu, gpu.foreign_platform()?)));
    let Some((first, platform)) =
        foreign.max_by_key(|(_, own)| (own.jetpack.is_some(), own.system.is_some()))
    else {
        return Ok(None);
    };
    let differs = |gpu: &&Gpu| match &gpu.platform {
        Some(own) => {
            own.kind() != platform.kind()
                || own.jetpack.is_some() && own.jetpack != platform.jetpack
        }
        None => !gpu.is_bare(),
    };
    if let Some(other) = goal.gpus.iter().find(differs) {
        let own = other
            .platform
            .as_ref()
            .map_or("is not known to".to_owned(), |own| format!("has {own}"));
        let message = format!(
            "one build cannot serve both: {} has {platform}, and {} {own}",
            first.name, other.name
        );
        let help = "build for them apart; or, if they share a platform, name it with `--jetpack` or `--target`";
        return Err(Error::new(ErrorKind::NoPlan, message, help));
    }
    if platform.is_windows || cfg!(windows) {
        let message = format!(
            "archfit cross-compiles only from Linux to Linux, and {} has {}",
            first.name,
            platform.kind()
        );
        return Err(Error::new(
            ErrorKind::Unsupported,
            message,
            "build on that machine; on Windows, WSL can build for Linux",
        ));
    }
    Ok(Some(platform.clone()))
}

impl Toolchain {
    /// Finds or installs the toolchain's parts. The cheap checks are made before anything is installed.
    pub(crate) fn find(
        goal: &Goal,
        platform: Platform,
        install: bool,
        progress: OnProgress<'_>,
    ) -> Result<Self> {
        let goal = goal.clone().with_jetpack_drivers();
        if goal.toolkit.is_some() {
            check_driver(&goal, goal.plan(None)?.cuda)?;
        }
        let sysroot = goal
            .host
            .sysroot
            .as_deref()
            .map(|path| Sysroot::open(path, &platform))
            .transpose()?;
        let compilers = compiler::installed(&platform)?;
        let search = runtime::Search {
            goal: &goal,
            platform: &platform,
            sysroot: sysroot.as_ref(),
            install,
        };
        let (plan, toolkit) = plan_for(&search, progress)?;
        check_driver(&goal, plan.cuda)?;
        let runtime = search.fetch(&toolkit, progress)?;
        let mut found = Self {
            plan,
            toolkit,
            platform,
            compiler: PathBuf::new(),
            sysroot,
            runtime,
        };
        found.choose_compiler(goal.catalog, compilers)?;
        let warnings = assumed_jetpacks(&goal.gpus)
            .into_iter()
            .chain(found.library_warning());
        found.plan.warnings.extend(warnings.collect::<Vec<_>>());
        Ok(found)
    }

    /// A short name for the toolchain's folder, such as "orin", or "aarch64" if there is no board.
    pub(crate) fn name(&self) -> String {
        let short = |gpu: &Gpu| {
            let name = gpu.board.as_ref()?.name.trim_start_matches("Jetson ");
            let first = name.split(|c: char| !c.is_ascii_alphanumeric()).next()?;
            Some(first.to_lowercase())
        };
        let boards: std::collections::BTreeSet<_> =
            self.plan.gpus.iter().filter_map(short).collect();
        Some(words::join(boards, "-"))
            .filter(|name| !name.is_empty())
            .unwrap_or(self.platform.cpu.to_owned())
    }

    pub(crate) fn report(&self, wrappers: &Wrappers) -> CrossReport {
        CrossReport {
            platform: self.platform.to_string(),
            compiler: self.compiler.clone(),
            runtime: self.runtime.libraries.clone(),
            folder: wrappers.folder().to_owned(),
        }
    }
}

/// What a compiler prints for one flag, such as `-dumpmachine`.
fn ask(compiler: &Path, flag: &str) -> Option<String> {
    let answer = process::query(compiler, &[flag])
        .ok()
        .filter(|answer| answer.status.success())?;
    Some(answer.output.trim().to_owned())
}

/// The first GPU whose driver does not run what `cuda` builds.
fn driver_behind(goal: &Goal, cuda: CudaVersion) -> Option<(&Gpu, &Driver)> {
    let mut drivers = goal
        .gpus
        .iter()
        .filter_map(|gpu| Some((gpu, gpu.driver.as_ref()?)));
    drivers.find(|(_, driver)| !driver.runs(cuda))
}

fn check_driver(goal: &Goal, cuda: Option<CudaVersion>) -> Result<()> {
    let Some(((gpu, driver), cuda)) = cuda.and_then(|cuda| driver_behind(goal, cuda)).zip(cuda)
    else {
        return Ok(());
    };
    let help = format!(
        "pass `--cuda {}`; if NVIDIA has a compatibility package for the board's JetPack, install it and pass `--driver {cuda}`",
        driver.cuda
    );
    Err(Error::new(
        ErrorKind::NoPlan,
        format!(
            "{} has {driver}, which does not run what CUDA {cuda} builds",
            gpu.name
        ),
        help,
    ))
}

/// Plans with an installed toolkit that has a runtime for the platform, or else with the platform's own release.
fn plan_for(search: &runtime::Search<'_>, progress: OnProgress<'_>) -> Result<(Plan, Toolkit)> {
    let (goal, install) = (search.goal, search.install);
    if matches!(goal.toolkit, Some(ToolkitSpec::Path(_))) {
        return goal.plan_to_build(Vec::new(), false, progress);
    }
    let is_allowed = |version: &CudaVersion| {
        goal.version_spec().is_none_or(|spec| spec.allows(*version))
            && driver_behind(goal, *version).is_none()
    };
    let in_sysroot = search.sysroot_releases().filter(is_allowed).max();
    let of_jetpack = search.platform.jetpack.map(|jetpack| jetpack.cuda);
    let own = in_sysroot.or(of_jetpack.filter(is_allowed));
    let mut installed = toolkit::toolkits();
    installed.retain(|toolkit| {
        is_allowed(&toolkit.version) && own.is_none_or(|own| own.major == toolkit.version.major)
    });
    installed.retain(|toolkit| {
        in_sysroot.is_none_or(|version| version == toolkit.version)
            && search.can_get(toolkit.version, Some(toolkit))
    });
    installed.sort_by_key(|toolkit| Some(toolkit.version) != own);
    if let Some(found) = installed
        .into_iter()
        .find_map(|toolkit| Some((goal.with_toolkit(toolkit.clone()).ok()?, toolkit)))
    {
        return Ok(found);
    }
    let named = goal
        .version_spec()
        .and_then(|spec| spec.releases.first().copied());
    let Some(release) = own.or(goal.catalog.versions().rfind(is_allowed)).or(named) else {
        return goal.plan_to_build(Vec::new(), install, progress);
    };
    let exact = goal.for_release(&release.to_string())?;
    exact.plan(None)?;
    let with_install = runtime::Search {
        install: true,
        ..*search
    };
    if goal.catalog.can_install(release) && !with_install.can_get(release, None) {
        return Err(search.missing(release));
    }
    exact.plan_to_build(Vec::new(), install, progress)
}
