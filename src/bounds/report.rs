//! What `patch` returns, and what `build` says of launches.

use std::path::PathBuf;

use serde::Serialize;

use crate::arch::Code;
use crate::diagnostic::{Diagnostic, Evidence, FindingKind};
use crate::edit::FileEdit;

/// The result of [`patch`](crate::patch).
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PatchReport {
    /// False where a kernel fails and cannot be bounded, or a GPU could not be checked.
    pub ok: bool,
    /// No binary was read, so no kernel is proved to need its bound.
    pub is_precaution: bool,
    /// The source files that were, or would be, changed.
    pub edits: Vec<FileEdit>,
    /// The kernels that do not simply fit.
    pub kernels: Vec<LaunchFinding>,
    /// How many others there are.
    pub fitting: usize,
    /// With no binary: the launches that were looked at.
    pub launches: Vec<LaunchSite>,
    /// What the user should know.
    pub warnings: Vec<String>,
}

/// A launch in the source.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct LaunchSite {
    /// The name that is launched; empty for an expression.
    pub kernel: String,
    /// `file:line`.
    pub source: String,
    /// Its block size where that is a constant, or the largest of several.
    pub threads: Option<u32>,
    /// What its block size cannot exceed, where it depends on data.
    pub at_most: Option<u32>,
}

/// A kernel that cannot launch, or may not, on one of the GPUs.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct LaunchFinding {
    /// Its name, with template arguments where it is from a binary.
    pub name: String,
    /// Its symbol, where it is from a binary.
    pub symbol: Option<String>,
    /// The SASS that the GPU would run.
    pub arch: Option<Code>,
    /// `file:line` of each definition that it may have.
    pub sources: Vec<String>,
    /// What became of it.
    pub status: LaunchStatus,
    /// Why, and what to do where archfit does nothing.
    pub reason: String,
    /// The `N` of the `__launch_bounds__(N, 1)` that it was given.
    pub bound: Option<u32>,
    /// The `N` of the `-maxrregcount=N` that its file was compiled with.
    pub max_registers: Option<u32>,
    /// Registers per thread, without either.
    pub registers: Option<u32>,
    /// Bytes of stack per thread, without either.
    pub stack: Option<u32>,
    /// Registers per thread, once rebuilt.
    pub registers_after: Option<u32>,
    /// Bytes of stack per thread, once rebuilt. Spilled registers go there.
    pub stack_after: Option<u32>,
    /// The largest block that it can launch as it was built.
    pub largest_block: Option<u32>,
    /// A launch is proved not to fit.
    #[serde(skip)]
    pub(crate) is_sure: bool,
    /// The register limit that would cure it, where one can.
    #[serde(skip)]
    pub(crate) cure: Option<u32>,
    /// The other sources that define device functions which it calls.
    #[serde(skip)]
    pub(crate) callees: Vec<PathBuf>,
}

impl LaunchFinding {
    pub(super) fn new(name: String, status: LaunchStatus, reason: String) -> Self {
        Self {
            name,
            status,
            reason,
            symbol: None,
            arch: None,
            sources: Vec::new(),
            bound: None,
            max_registers: None,
            registers: None,
            stack: None,
            registers_after: None,
            stack_after: None,
            largest_block: None,
            is_sure: false,
            cure: None,
            callees: Vec::new(),
        }
    }

    /// The error for a kernel that cannot launch and was not cured. Its file is from the project's folder.
    pub fn failure(&self) -> Option<Diagnostic> {
        if self.status != LaunchStatus::Fails {
            return None;
        }
        let places = self
            .sources
            .iter()
            .filter_map(|source| source.rsplit_once(':'));
        let evidence = places
            .map(|(path, line)| Evidence::in_file(path, line.parse().ok(), "it is defined here"));
        let summary = format!("{} cannot launch: {}", self.name, self.reason);
        let fix = "Launch it with a smaller block, or give it `__launch_bounds__` by hand.";
        Some(Diagnostic::error(
            FindingKind::LaunchResources,
            summary,
            evidence.collect(),
            fix,
        ))
    }

    /// As it stands where its bound is not written.
    pub(crate) fn unbounded(self) -> Self {
        let status = match self.status {
            LaunchStatus::Bounded | LaunchStatus::Capped if self.is_sure => LaunchStatus::Fails,
            LaunchStatus::Bounded | LaunchStatus::Capped => LaunchStatus::AtRisk,
            other => other,
        };
        Self {
            status,
            bound: None,
            max_registers: None,
            registers_after: None,
            stack_after: None,
            ..self
        }
    }
}

/// What became of a [`LaunchFinding`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LaunchStatus {
    /// It was, or would be, given a bound.
    Bounded,
    /// Its file was compiled with a limit on registers.
    Capped,
    /// It may not fit, but that is not proved. Fails no check.
    AtRisk,
    /// A launch does not fit, and it was not cured.
    Fails,
}
