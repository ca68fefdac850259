//! [`Inventory`] + GPUs → [`Report`].

mod file;
mod wheel;

use std::fmt;
use std::path::Path;

use serde::Serialize;

use crate::arch::{Architectures, Sm};
use crate::binary::{self, BinaryFile, Detail, Inventory, Packaging};
use crate::catalog::{Catalog, Gpu};
use crate::error::Result;
use crate::resolve::Request;
use crate::words;

/// Whether code runs on a GPU. Ordered from worst to best, with `NoDeviceCode` last because it
/// counts only when no part has any.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Verdict {
    /// None of the code runs.
    Fails,
    /// Some code that the GPU needs is missing.
    Partial,
    /// An image that archfit cannot judge would decide it.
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

/// What passes.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// Fail `jit`.
    pub require_sass: bool,
    /// Excuse no module for being meant for other GPUs.
    pub strict: bool,
    /// Pass `no-device-code`.
    pub allow_empty: bool,
}

impl VerifyOptions {
    fn passes(self, verdict: Verdict) -> bool {
        match verdict {
            Verdict::Runs => true,
            Verdict::Jit => !self.require_sass,
            Verdict::NoDeviceCode => self.allow_empty,
            Verdict::Fails | Verdict::Partial | Verdict::Unknown => false,
        }
    }
}

/// The result of [`verify`].
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Whether every GPU passed; with no GPU, whether there is device code.
    pub ok: bool,
    /// One per GPU, in the order given. Empty where none was named or detected.
    pub targets: Vec<TargetReport>,
    /// Where `targets` is empty: a verdict for every known architecture, which gates nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub survey: Vec<TargetReport>,
    /// What the user should know.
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
    /// Whether that verdict passes.
    pub ok: bool,
    /// The verdict for each file.
    pub files: Vec<FileReport>,
}

/// The verdict for one file on one GPU.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct FileReport {
    /// As in [`BinaryFile::path`].
    pub path: String,
    /// The verdict.
    pub verdict: Verdict,
    /// Why.
    pub reason: String,
    /// False for an alternative or optional library of a wheel, whose verdict is only a warning.
    pub counts: bool,
}

/// Checks whether the device code in `paths` runs on the request's GPUs.
///
/// ```no_run
/// use archfit::{Request, VerifyOptions};
///
/// let report = archfit::verify(&["dist/ops.whl"], &Request::new().gpu("Tesla T4"), VerifyOptions::default())?;
/// assert!(report.ok);
/// # Ok::<(), archfit::Error>(())
/// ```
pub fn verify<P: AsRef<Path>>(
    paths: &[P],
    request: &Request,
    options: VerifyOptions,
) -> Result<Report> {
    let machine = request.machine(Path::new("."))?;
    let inventory = binary::inspect(paths, Detail::KernelNames)?;
    let table = &Catalog::builtin().architectures;
    let judge_all = |gpus: &[Gpu]| {
        gpus.iter()
            .map(|gpu| judge(table, &inventory, gpu, options))
            .collect::<Vec<_>>()
    };
    let mut warnings = machine.problems;
    warnings.extend(unjudged(&inventory));

    let targets = judge_all(&machine.gpus);
    if !targets.is_empty() {
        return Ok(Report {
            ok: targets.iter().all(|target| target.ok),
            targets,
            survey: Vec::new(),
            warnings,
        });
    }
    let current: Vec<Sm> = table
        .all()
        .iter()
        .filter(|facts| facts.renamed.is_none())
        .map(|facts| facts.cc)
        .collect();
    let survey = judge_all(
        &current
            .into_iter()
            .map(|sm| Gpu::bare(sm.into()))
            .collect::<Vec<_>>(),
    );
    let ok = options.allow_empty
        || survey
            .iter()
            .any(|target| target.verdict != Verdict::NoDeviceCode);
    Ok(Report {
        ok,
        targets,
        survey,
        warnings,
    })
}

pub(crate) fn judge(
    table: &Architectures,
    inventory: &Inventory,
    gpu: &Gpu,
    options: VerifyOptions,
) -> TargetReport {
    let judged = inventory.files.iter().filter(|file| is_judged(file));
    let mut findings: Vec<_> = judged
        .map(|binary| file::judge(table, binary, gpu, options.strict))
        .collect();
    if !options.strict {
        wheel::excuse_optional_members(&mut findings);
    }
    let files: Vec<_> = findings.into_iter().map(|finding| finding.report).collect();
    let verdict = files
        .iter()
        .filter(|file| file.counts)
        .map(|file| file.verdict)
        .min()
        .unwrap_or(Verdict::NoDeviceCode);
    TargetReport {
        gpu: gpu.clone(),
        verdict,
        ok: options.passes(verdict),
        files,
    }
}

/// Programs choose among loose files by architecture, so one counts only when it is named.
fn is_judged(file: &BinaryFile) -> bool {
    !file.is_loose || file.packaging == Packaging::Named
}

fn unjudged(inventory: &Inventory) -> Vec<String> {
    let loose = inventory
        .files
        .iter()
        .filter(|file| !is_judged(file))
        .map(|file| file.path.clone())
        .collect();
    let groups = [
        ("loose device code is judged only when named", &loose),
        ("archives that were not opened", &inventory.unread),
    ];
    groups
        .iter()
        .filter(|(_, paths)| !paths.is_empty())
        .map(|(what, paths)| format!("{what}: {}", words::list_some(paths, 3)))
        .collect()
}
