//! What is wrong, as one list that every output format shows.

use std::collections::{BTreeMap, HashSet};

use super::advice::{self, OldestDrivers};
use super::cases::Case;
use super::file::{JudgedFile, how_it_works};
use super::policy::Policy;
use super::target::Target;
use super::{Verdict, summary};
use crate::binary::{Container, GpuUse, Inventory, Package, State};
use crate::catalog::Gpu;
use crate::config::Exception;
use crate::diagnostic::{Diagnostic, Evidence, FindingKind};
use crate::words;

fn evidence_of(judged: &JudgedFile<'_>) -> Evidence {
    Evidence {
        on_disk: judged.file.on_disk.clone(),
        ..Evidence::in_file(&judged.file.path, None, &judged.report.reason)
    }
}

fn on_disk(path: &str, reason: &str) -> Evidence {
    Evidence::in_file(path, None, reason)
}

fn new(
    kind: FindingKind,
    is_error: bool,
    summary: String,
    evidence: Vec<Evidence>,
    fix: String,
) -> Diagnostic {
    Diagnostic {
        is_error,
        symptom: summary::symptom(kind),
        ..Diagnostic::error(kind, summary, evidence, fix)
    }
}

pub(super) fn of_case(case: &Case<'_>, run: &OldestDrivers<'_>) -> Diagnostic {
    // Only the first few lines are shown, so lead with one per GPU, and put the user's packages before NVIDIA's.
    let mut findings = case.findings.clone();
    findings.sort_by_key(|(_, finding)| finding.is_nvidias());
    let mut gpus_seen = HashSet::new();
    findings.sort_by_cached_key(|(gpu, _)| !gpus_seen.insert(std::ptr::from_ref(*gpu)));
    let mut shown = HashSet::new();
    let evidence = findings
        .iter()
        .filter(|(_, it)| shown.insert((&it.file.path, &it.report.reason)))
        .map(|(_, finding)| evidence_of(finding));
    let (summary, fix) = (summary::of_case(case), advice::fix(case, run));
    let problem = new(case.cause, case.is_error, summary, evidence.collect(), fix);
    Diagnostic {
        package: match case.packages()[..] {
            [only] => Some(only.clone()),
            _ => None,
        },
        hosts: hosts_of(&case.gpus),
        symptom: problem.symptom.filter(|_| case.counts),
        exception: (case.cause == FindingKind::UnknownNeed).then(|| super::exception::text(case)),
        ..problem
    }
}

fn hosts_of(gpus: &[&Gpu]) -> Vec<String> {
    let mut hosts = gpus.iter().flat_map(|gpu| gpu.hosts()).cloned().collect();
    words::keep_first_of_each(&mut hosts);
    hosts
}

/// One problem for each container image that some machines would refuse to start.
pub(super) fn of_images(
    targets: &[Target<'_>],
    images: &[Container],
    run: &OldestDrivers<'_>,
) -> Vec<Diagnostic> {
    let mut refused = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for target in targets {
        for (image, refusal) in target.refusals(images) {
            let (gpus, evidence) = refused.entry(&image.path).or_default();
            let driver = words::list(&target.driver);
            let on = match refusal.verdict {
                Verdict::Unknown => format!("some products of {}", target.gpu),
                _ => target.gpu.to_string(),
            };
            gpus.push(target.gpu);
            evidence.push(Evidence {
                path: image.path.clone(),
                on_disk: image.on_disk.clone(),
                line: None,
                text: format!(
                    "unsatisfied condition: {}, on {on} with {driver}",
                    refusal.condition
                ),
            });
        }
    }
    let problem = |(path, (gpus, evidence)): (_, (Vec<_>, _))| {
        let summary = format!(
            "{path} is not started under the driver of {}",
            summary::named(&gpus)
        );
        let fix = advice::for_image(&gpus, run);
        Diagnostic {
            hosts: hosts_of(&gpus),
            ..new(FindingKind::ImageNeedsDriver, true, summary, evidence, fix)
        }
    };
    refused.into_iter().map(problem).collect()
}

/// The problem for machines that would pull an image with no kernels, when another processor's image has some.
pub(super) fn pulled_without_code(
    per_gpu: &[(&Gpu, Vec<JudgedFile<'_>>)],
    paths: &[String],
    policy: &Policy<'_>,
) -> Option<Diagnostic> {
    let has_only_others = |findings: &[JudgedFile<'_>]| {
        let mut with_code = findings.iter().filter(|it| !it.seen.is_empty()).peekable();
        with_code.peek().is_some() && with_code.all(|it| !it.report.counts && !it.is_excepted)
    };
    let without = per_gpu
        .iter()
        .filter(|(_, findings)| has_only_others(findings));
    let gpus: Vec<_> = without.map(|(gpu, _)| *gpu).collect();
    let cpu = gpus.first()?.host_cpu()?;
    Some(new(
        FindingKind::NoDeviceCode,
        !policy.passes(Verdict::NoDeviceCode),
        format!(
            "the image for {} holds no CUDA kernel",
            summary::named(&gpus)
        ),
        vec![on_disk(
            paths.first()?,
            "only its images for other processors do",
        )],
        format!("build the image for {cpu} with CUDA too"),
    ))
}

/// The problem for input with no kernel at all. `findings` may be those of any one GPU.
pub(super) fn no_device_code(
    paths: &[String],
    inventory: &Inventory,
    findings: &[JudgedFile<'_>],
    is_error: bool,
) -> Diagnostic {
    let mut evidence: Vec<_> = findings.iter().map(evidence_of).collect();
    if evidence.is_empty() {
        evidence.extend(
            paths
                .iter()
                .map(|path| on_disk(path, "nothing in it holds a CUDA kernel")),
        );
    }
    let kind = FindingKind::NoDeviceCode;
    // Such a program may well run, so no CUDA error is given as a symptom.
    let may_work = |summary, evidence, check: &str| {
        let then = if is_error {
            ", and pass --allow-empty to accept it"
        } else {
            ""
        };
        Diagnostic {
            symptom: None,
            ..new(kind, is_error, summary, evidence, format!("{check}{then}"))
        }
    };
    if !inventory.has_binaries && !inventory.packages.is_empty() {
        let summary = "no CUDA kernel was found, and no compiled library at all".to_owned();
        let check = "if it compiles its kernels at run time or takes them from another package, try it on the GPU";
        return may_work(summary, evidence, check);
    }
    let Some((user, _, way)) = inventory.uses.iter().min_by_key(|(.., way)| *way) else {
        let summary = "no CUDA kernel was found, as in a CPU-only build".to_owned();
        let fix = "get or make a build with CUDA";
        let or = "; if this one is meant to have no kernels, pass --allow-empty";
        let fix = if is_error {
            format!("{fix}{or}")
        } else {
            format!("if it is meant to use a GPU, {fix}")
        };
        return new(kind, is_error, summary, evidence, fix);
    };
    let user = user.rsplit(['/', '!']).next().unwrap_or(user);
    let summary = format!(
        "no CUDA kernel was found, but {user} {}",
        how_it_works(*way)
    );
    let check = match way {
        GpuUse::CudaApi => "verify it together with what it loads, or try it on the GPU",
        _ => "try it on the GPU",
    };
    may_work(summary, evidence, check)
}

/// Problems for required packages that are absent or have no kernel, and for `+cpu` packages that have none.
pub(super) fn of_packages(
    paths: &[String],
    inventory: &Inventory,
    with_kernels: &HashSet<&str>,
    required: &[String],
) -> Vec<Diagnostic> {
    let key = Package::key_of;
    let mut required: Vec<_> = required.iter().map(|name| key(name)).collect();
    required.sort();
    required.dedup();
    let mut problems = Vec::new();
    let present = || {
        inventory
            .packages
            .iter()
            .filter(|package| package.state != State::LeftOver)
    };
    for name in &required {
        if !present().any(|package| key(&package.name) == *name) {
            let evidence = paths
                .iter()
                .map(|path| on_disk(path, "no such package is in it"));
            let summary = format!("the required package {name} is not there");
            problems.push(new(
                FindingKind::MissingPackage,
                true,
                summary,
                evidence.collect(),
                advice::install(name),
            ));
        }
    }
    for package in present() {
        let is_required = required.contains(&key(&package.name));
        let says_so = package
            .version
            .as_ref()
            .is_some_and(|version| version.contains("+cpu"));
        let has_kernels = |&file: &usize| with_kernels.contains(&*inventory.files[file].path);
        if (is_required || says_so) && !package.files.iter().any(has_kernels) {
            let is_own =
                |owner: &Package| (&owner.name, &owner.path) == (&package.name, &package.path);
            let uses = inventory
                .uses
                .iter()
                .filter(|(_, owner, _)| owner.as_ref().is_some_and(is_own));
            let way = uses.map(|(.., way)| *way).min().filter(|_| !says_so);
            let (summary, fix) = match way {
                None => (
                    format!("{package} holds no CUDA kernel, as a CPU-only build does"),
                    advice::cuda_build(package),
                ),
                Some(way) => (
                    format!(
                        "{package} holds no CUDA kernel to judge, but it {}",
                        how_it_works(way)
                    ),
                    "try it on the GPU, and take it off the required packages".to_owned(),
                ),
            };
            let evidence = Evidence {
                on_disk: package
                    .path
                    .split('!')
                    .next()
                    .unwrap_or_default()
                    .to_owned(),
                ..on_disk(&package.path, "none of its files holds a kernel")
            };
            problems.push(Diagnostic {
                package: Some(package.clone()),
                symptom: summary::symptom(FindingKind::CpuOnlyPackage).filter(|_| way.is_none()),
                ..new(
                    FindingKind::CpuOnlyPackage,
                    is_required,
                    summary,
                    vec![evidence],
                    fix,
                )
            });
        }
    }
    problems
}

pub(super) fn wrong_driver(
    target: &Target<'_>,
    paths: &[String],
    run: &OldestDrivers<'_>,
) -> Option<Diagnostic> {
    let (mismatch, driver, gpu) = (target.mismatch()?, target.driver.as_ref()?, target.gpu);
    let (summary, reason) = match mismatch.verdict {
        Verdict::Unknown => (
            format!("{driver} does not list {gpu}"),
            "NVIDIA supports that product only under later drivers",
        ),
        _ => (
            format!("{driver} does not support {gpu}"),
            "nothing runs on that pair",
        ),
    };
    let evidence = vec![on_disk(paths.first()?, reason)];
    let fix = advice::for_driver(gpu, &mismatch, run);
    Some(Diagnostic {
        hosts: gpu.hosts().into(),
        ..new(FindingKind::WrongDriver, true, summary, evidence, fix)
    })
}

pub(super) fn unused_exception(exception: &Exception, config: &str) -> Diagnostic {
    let summary = format!("the exception for {exception} matches nothing that fails");
    let fix = match (&exception.kernel[..], &exception.path) {
        ([], None) => "remove it or correct it: it must be a package's name, without its version",
        ([_, ..], _) => {
            "remove it or correct it: it must match whole names, as in `*blur*`, and every kernel of a module"
        }
        ([], Some(_)) => {
            "remove it or correct it: it must match the end of a file's path, as in `lib/*.so` or `ops/**`"
        }
    };
    let evidence = on_disk(config, &format!("its reason is: {}", exception.reason));
    new(
        FindingKind::UnusedException,
        false,
        summary,
        vec![evidence],
        fix.to_owned(),
    )
}
