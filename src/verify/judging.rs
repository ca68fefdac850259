//! All the files of an inventory on one GPU.

use std::collections::HashMap;

use super::file::{CountedFile, JudgedFile};
use super::launches::Launches;
use super::policy::{Policy, VerifyOptions};
use super::report::{PackageReport, TargetReport, Verdict};
use super::target::Target;
use super::{container, outcome, package};
use crate::arch::Architectures;
use crate::binary::{BinaryFile, Container, Inventory};
use crate::catalog::{Catalog, Gpu};
use crate::config::Config;
use crate::diagnostic::{Diagnostic, FindingKind};
use crate::error::Result;
use crate::words;

const FILES_IN_A_WARNING: usize = 3;

/// The files to judge. Loose device code among test data or in a compiler's cache is left out, unless the user named it.
pub(super) fn counted_files<'a>(
    catalog: &'a Catalog,
    inventory: &'a Inventory,
    policy: &Policy<'_>,
) -> Vec<CountedFile<'a>> {
    let is_judged = |file: &&BinaryFile| !(file.is_loose && file.is_by_product);
    let count = |file| CountedFile::new(catalog, file, policy.options.strict);
    inventory
        .files
        .iter()
        .filter(is_judged)
        .map(count)
        .collect()
}

/// How each file fares on one GPU.
pub(super) struct JudgedTarget<'a> {
    pub target: &'a Target<'a>,
    pub files: Vec<JudgedFile<'a>>,
    /// The oldest driver branch that supports the GPU, starts its images and runs the code that counts.
    pub oldest_driver: Option<u32>,
    images: &'a [Container],
}

impl<'a> JudgedTarget<'a> {
    pub(super) fn new(
        target: &'a Target<'a>,
        files: &'a [CountedFile<'a>],
        images: &'a [Container],
        policy: &Policy<'_>,
        launches: &Launches,
    ) -> Self {
        let in_images: Vec<_> = images.iter().map(|image| target.inside(image)).collect();
        let judge = |counted: &'a CountedFile<'a>| {
            let image = counted.file.container.filter(|index| *index < images.len());
            let target = image.map_or(target, |index| &in_images[index]);
            let mut judged = counted.judge(target, policy);
            launches.apply(&mut judged, target, policy);
            if image.is_some_and(|index| !container::is_pulled(&images[index], images, target.gpu))
            {
                judged.set_aside("that machine pulls the image for its own processor");
            }
            if counted
                .file
                .package
                .as_ref()
                .is_some_and(|it| policy.unused_packages.contains(it))
            {
                judged.set_aside("nothing in the environment loads its package");
            }
            if policy.unloaded_files.contains(&counted.file.path) {
                judged.set_aside("its package does not load it beside this torch");
            }
            judged
        };
        let mut files: Vec<_> = files.iter().map(judge).collect();
        package::excuse_optional_files(&mut files, target, policy.options.strict);
        for judged in &mut files {
            apply_exceptions(judged, target.gpu, policy);
        }
        Self {
            target,
            oldest_driver: oldest_driver(target, &files, images),
            files,
            images,
        }
    }

    /// A warning that names the kernels that are unavailable on the GPU, in files that pass nonetheless.
    pub(super) fn unavailable_kernels(&self) -> Option<Diagnostic> {
        let of_file = |judged: &JudgedFile<'_>| {
            let all = judged.modules.iter();
            let modules: Vec<_> = all.filter(|it| it.is_done_without()).collect();
            let name = judged.file.path.rsplit(['/', '!']).next()?;
            (!modules.is_empty()).then(|| format!("{name}{}", outcome::kernels(&modules)))
        };
        let passing = self.files.iter().filter(|it| it.counts_and_runs());
        let files: Vec<_> = passing.filter_map(of_file).collect();
        let gpu = self.target.gpu;
        (!files.is_empty()).then(|| {
            FindingKind::UnknownNeed.warning(format!(
                "{gpu} goes without some modules of {}, which are meant for other GPUs; `archfit verify --modules` lists them, and `--strict` counts them",
                words::list_some(&files, FILES_IN_A_WARNING)
            ))
        })
    }

    pub(super) fn into_report(self, policy: &Policy<'_>) -> TargetReport {
        let Self { target, files, .. } = self;
        let has_code = |it: &&JudgedFile<'_>| it.report.verdict != Verdict::NoDeviceCode;
        let with_code = || files.iter().filter(has_code);
        // The lowest rank decides: files that count come before excepted ones, then the worst verdict comes first.
        let rank = |it: &JudgedFile<'_>| (!it.report.counts, it.report.verdict);
        let (mut packages, mut worst) = (Vec::new(), HashMap::new());
        for judged in with_code() {
            if let Some(package) = &judged.file.package {
                packages.extend((!worst.contains_key(package)).then_some(package));
                let known = worst.entry(package).or_insert(rank(judged));
                *known = rank(judged).min(*known);
            }
        }
        let deciding = with_code().filter(|it| it.report.counts || it.is_excepted);
        let mut ranks: Vec<_> = deciding.map(rank).collect();
        if policy.is_gating {
            let refusals = target.refusals(self.images);
            ranks.extend(refusals.map(|(_, refusal)| (false, refusal.verdict)));
            ranks.extend(target.mismatch().map(|it| (false, it.verdict)));
        }
        let lowest = ranks.into_iter().min();
        let (is_excepted, verdict) = lowest.unwrap_or((false, Verdict::NoDeviceCode));
        let can_run = with_code().all(|it| !it.report.counts || !it.lacks_code());
        let packages = packages.into_iter().map(|package| PackageReport {
            package: package.clone(),
            verdict: worst[package].1,
        });
        TargetReport {
            gpu: target.gpu.clone(),
            verdict,
            ok: is_excepted || policy.passes(verdict),
            driver: target.driver.as_ref().map(ToString::to_string),
            needs_driver: if can_run { self.oldest_driver } else { None },
            packages: packages.collect(),
            files: files.into_iter().map(|judged| judged.report).collect(),
        }
    }
}

/// Leaves a failing file out of the verdict, if exceptions cover it or each of its kernels.
fn apply_exceptions(judged: &mut JudgedFile<'_>, gpu: &Gpu, policy: &Policy<'_>) {
    let report = &mut judged.report;
    let has_code = report.verdict != Verdict::NoDeviceCode;
    let reason = if !report.counts || !has_code || policy.passes(report.verdict) {
        None
    } else if judged.is_excepted {
        Some("each of its kernels is excepted")
    } else {
        policy.excepts_file(judged.file.into(), Some(gpu))
    };
    judged.is_excepted = reason.is_some();
    if let Some(reason) = reason {
        report.counts = false;
        report.reason += &format!("; not counted, by an exception: {reason}");
    }
}

fn oldest_driver(
    target: &Target<'_>,
    files: &[JudgedFile<'_>],
    images: &[Container],
) -> Option<u32> {
    let (catalog, gpu) = (target.catalog, target.gpu);
    let counting = files
        .iter()
        .filter(|it| it.report.counts && !it.lacks_code());
    let of_code = match counting.filter_map(|it| it.demand.as_ref()).max() {
        Some(demand) => Some(catalog.branch_for(demand.cuda)?),
        None => None,
    };
    let first_driver = |image| container::first_driver(catalog, image, gpu);
    let of_images = container::pulled(images, gpu).filter_map(first_driver);
    Some(
        of_images
            .chain(of_code)
            .max()?
            .max(catalog.first_driver(gpu)?),
    )
}

/// Judges a build's output on one GPU. A different nvcc than the plan's may have compiled it.
pub(crate) fn judge(
    table: &Architectures,
    inventory: &Inventory,
    gpu: &Gpu,
    options: VerifyOptions,
) -> TargetReport {
    BuildPolicy(Policy::of(VerifyOptions::default())).judge(table, inventory, gpu, options)
}

/// The exceptions of `archfit.toml`, as they hold for a build.
pub(crate) struct BuildPolicy<'a>(Policy<'a>);

impl<'a> BuildPolicy<'a> {
    pub(crate) fn new(config: &'a Config) -> Result<Self> {
        Policy::with_config(Catalog::current(), &VerifyOptions::default(), config).map(Self)
    }

    /// Like [`judge`], but applies these exceptions.
    pub(crate) fn judge(
        &mut self,
        table: &Architectures,
        inventory: &Inventory,
        gpu: &Gpu,
        options: VerifyOptions,
    ) -> TargetReport {
        (self.0.options, self.0.is_of_a_build) = (options, true);
        let (catalog, policy) = (Catalog::current(), &self.0);
        let mut target = Target::new(catalog, gpu, None);
        target.table = table;
        let files = counted_files(catalog, inventory, policy);
        JudgedTarget::new(&target, &files, &[], policy, &Launches::default()).into_report(policy)
    }

    /// Whether an exception covers this kernel of `file` on `gpu`.
    pub(crate) fn excepts(&self, file: &BinaryFile, symbol: &str, gpu: &Gpu) -> bool {
        let (policy, file) = (&self.0, file.into());
        policy.excepts_file(file, Some(gpu)).is_some()
            || policy.excepts_kernels(file, &[symbol.to_owned()], gpu)
    }

    /// A sentence for each exception that was needed.
    pub(crate) fn applied(&self) -> impl Iterator<Item = Diagnostic> {
        self.0.applied()
    }
}
