//! What `verify` returns.

use std::fmt;

use serde::Serialize;

use crate::binary::Package;
use crate::catalog::Gpu;
use crate::diagnostic::{Diagnostic, FindingKind, json};

/// Whether code runs on a GPU. Ordered from worst to best, with `NoDeviceCode` last because it
/// counts only when no part has any.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// None of the code runs.
    Fails,
    /// Some code that the GPU needs is missing.
    Partial,
    /// Something that the input does not tell would decide it.
    Unknown,
    /// It runs once the driver has compiled its PTX.
    Jit,
    /// SASS serves the GPU.
    Runs,
    /// There is nothing to judge.
    NoDeviceCode,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fails => "fails",
            Self::Partial => "partial",
            Self::Unknown => "unknown",
            Self::Jit => "jit",
            Self::Runs => "runs",
            Self::NoDeviceCode => "no-device-code",
        })
    }
}

impl Serialize for Verdict {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

/// The result of [`verify`](crate::verify).
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct VerifyReport {
    /// Whether every GPU passes, and no other problem is an error.
    pub ok: bool,
    /// One per GPU, in the order given. Empty where none was named or detected.
    pub targets: Vec<TargetReport>,
    /// Where `targets` is empty: a verdict for every known architecture, which gates nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub survey: Vec<SurveyRow>,
    /// What is wrong and what to do about it, errors first.
    #[serde(serialize_with = "json::problems")]
    pub problems: Vec<Diagnostic>,
    /// What else the user should know.
    pub warnings: Vec<String>,
}

/// The verdict for one GPU.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct TargetReport {
    /// The GPU.
    #[serde(flatten)]
    pub gpu: Gpu,
    /// The worst of its files that count.
    pub verdict: Verdict,
    /// Whether that verdict passes, or exceptions cover every file.
    pub ok: bool,
    /// The driver that was checked, in words.
    pub driver: Option<String>,
    /// The oldest driver branch under which the code runs as well as it can.
    pub needs_driver: Option<u32>,
    /// The verdict for each package with device code.
    pub packages: Vec<PackageReport>,
    /// The verdict for each file.
    pub files: Vec<FileReport>,
}

/// The verdict for one architecture, where no GPU is known.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SurveyRow {
    /// The architecture and its verdict.
    #[serde(flatten)]
    pub target: TargetReport,
    /// Its generation, such as `Ampere`.
    pub family: String,
    /// Well-known products that have it.
    pub cards: Vec<String>,
}

/// The verdict for one package on one GPU.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PackageReport {
    /// The package.
    #[serde(flatten)]
    pub package: Package,
    /// The worst of its files that count.
    pub verdict: Verdict,
}

/// The verdict for one file on one GPU.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct FileReport {
    /// As in [`BinaryFile::path`](crate::BinaryFile::path).
    pub path: String,
    /// The package that it belongs to.
    pub package: Option<Package>,
    /// The verdict.
    pub verdict: Verdict,
    /// Why.
    pub reason: String,
    /// False for an alternative or optional library of a package, and for one that an exception covers.
    pub counts: bool,
    /// How many of its modules lack the GPU without harm to the verdict.
    pub excused: usize,
    /// The first modules that make it `partial` or `unknown`; with [`list_modules`](super::VerifyOptions::list_modules),
    /// all that the GPU has no SASS for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<ModuleReport>,
    /// What keeps it from running as SASS, where anything does.
    #[serde(skip)]
    pub(crate) cause: Option<FindingKind>,
}

/// A module, normally one source file, that has no SASS for a GPU.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ModuleReport {
    /// Its place among the file's modules, from 0. Those among its data come last.
    pub index: usize,
    /// Its source file or its object in a static library, where that is recorded.
    pub source: Option<String>,
    /// `missing`, `unknown`, `jit`, or why it is excused: `alternative`, `dispatched`, `optional`, `set-aside`,
    /// `named` or `excepted`.
    pub status: &'static str,
    /// The images that it has.
    pub codes: Vec<String>,
    /// Its kernels, demangled.
    pub kernels: Vec<String>,
}
