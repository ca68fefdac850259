//! The pipeline: resolve, fix, compile, bound, recompile, verify.

mod cmake;
mod driver;
mod make;
mod pipeline;
mod products;
mod proof;

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::bounds::LaunchFinding;
use crate::edit::FileChange;
use crate::error::Result;
use crate::host::Progress;
use crate::resolve::{Plan, Request};
use crate::verify::TargetReport;

/// How to build.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct BuildOptions {
    /// Install a toolkit into the user's cache folder where none serves the GPUs.
    pub install_toolkit: bool,
    /// The files to verify, from the project's folder. Where empty, all that the build made.
    pub artifacts: Vec<PathBuf>,
    /// Also bound the kernels whose block size is unknown and might not fit.
    pub at_risk: bool,
    /// How many compilers run at once. Where `None`, one per core.
    pub jobs: Option<std::num::NonZeroUsize>,
}

/// The result of [`build`].
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct BuildReport {
    /// Whether the artifacts were read, serve every GPU, and have no launch that is known not to fit.
    pub ok: bool,
    /// What was built, and with which toolkit.
    pub plan: Plan,
    /// The configs and sources that were changed.
    pub edits: Vec<FileChange>,
    /// The kernels that do not simply fit.
    pub kernels: Vec<LaunchFinding>,
    /// A verdict per GPU. Empty where there is a `failure`.
    pub targets: Vec<TargetReport>,
    /// Why the build stopped, with the compiler's message.
    pub failure: Option<String>,
    /// What the user should know.
    pub warnings: Vec<String>,
}

/// Builds the make or CMake project in `folder` for the request's GPUs, and proves the result from
/// its binaries. One [`undo`](crate::undo) takes back all its edits.
pub fn build(
    folder: impl AsRef<Path>,
    request: &Request,
    options: &BuildOptions,
    mut progress: impl FnMut(Progress<'_>),
) -> Result<BuildReport> {
    pipeline::run(folder.as_ref(), request, options, &mut progress)
}
