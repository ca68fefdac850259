//! Holding a binary's kernels against their launches, and planning the bounds.

use std::collections::BTreeMap;
use std::path::Path;

use super::kernel::{Finder, KernelSource};
use super::sources::{Index, Sources};
use super::{LaunchFinding, LaunchStatus};
use crate::arch::launch::{self, MOST_THREADS};
use crate::arch::{Architectures, Code, Support};
use crate::binary::{Inventory, Kernel, symbol};
use crate::catalog::Gpu;
use crate::edit::Edit;
use crate::words;

#[derive(Default)]
pub(crate) struct Survey {
    pub findings: Vec<LaunchFinding>,
    pub edits: Vec<Edit>,
    pub warnings: Vec<String>,
    /// Whether every GPU had SASS to check.
    pub is_complete: bool,
}

impl Survey {
    pub(crate) fn has_failures(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.status == LaunchStatus::Fails)
    }
}

/// A kernel that cannot take the largest block.
pub(super) struct Tight<'k> {
    pub kernel: &'k Kernel,
    pub largest_block: u32,
}

pub(crate) fn survey(
    root: &Path,
    table: &Architectures,
    inventory: &Inventory,
    gpus: &[Gpu],
    at_risk: bool,
) -> Survey {
    let mut survey = Survey {
        is_complete: true,
        ..Survey::default()
    };
    // A library and the programs that link it hold the same kernels.
    let mut tight = BTreeMap::new();
    for gpu in gpus {
        let mut kernels = kernels_for(table, inventory, gpu).peekable();
        if kernels.peek().is_none() {
            survey.is_complete = false;
            survey.warnings.push(format!(
                "launches on {gpu} were not checked: only SASS built for it shows its registers"
            ));
        }
        for kernel in kernels {
            let largest_block = launch::largest_block(
                kernel.registers,
                kernel.max_threads,
                table.block_registers(gpu.cc),
            );
            if largest_block < MOST_THREADS {
                tight.insert(
                    (&kernel.name, kernel.arch, largest_block),
                    Tight {
                        kernel,
                        largest_block,
                    },
                );
            }
        }
    }
    if !tight.is_empty() {
        plan(
            root,
            &Sources::read(root),
            tight.into_values(),
            at_risk,
            &mut survey,
        );
    }
    survey
}

/// The kernels in the SASS that the driver would pick for `gpu`.
fn kernels_for<'k>(
    table: &Architectures,
    inventory: &'k Inventory,
    gpu: &Gpu,
) -> impl Iterator<Item = &'k Kernel> {
    inventory
        .files
        .iter()
        .flat_map(|file| &file.modules)
        .flat_map(|module| {
            let chosen = match table.best(module.codes(), gpu.cc) {
                Some(Support::Native(arch)) => Some(Code::sass(arch)),
                _ => None,
            };
            module
                .images
                .iter()
                .flat_map(|image| &image.kernels)
                .filter(move |kernel| Some(kernel.arch) == chosen)
        })
}

pub(super) fn plan<'k>(
    root: &Path,
    sources: &Sources,
    tight: impl Iterator<Item = Tight<'k>>,
    at_risk: bool,
    survey: &mut Survey,
) {
    let index = Index::new(sources);
    let finder = Finder::new(&index);
    let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
    tight.for_each(|tight| {
        by_name
            .entry(symbol::path(&tight.kernel.symbol))
            .or_default()
            .push(tight)
    });
    let mut bounds: BTreeMap<usize, BTreeMap<usize, u32>> = BTreeMap::new();
    let mut sourceless = Vec::new();

    for (path, instances) in by_name {
        let source = finder.find(&path);
        let definitions = || {
            source
                .signatures
                .iter()
                .filter(|signature| signature.has_body)
        };
        let place = definitions().next().map(|definition| {
            let (file, text) = &sources.files[definition.file];
            format!(
                "{}:{}",
                words::relative(file, root).display(),
                text.line_at(definition.offset)
            )
        });
        for tight in instances {
            let Some((status, reason)) = classify(&tight, &source, at_risk) else {
                continue;
            };
            let name = symbol::without_signature(&tight.kernel.symbol);
            if status == LaunchStatus::AtRisk && place.is_none() {
                sourceless.push(name);
                continue;
            }
            let bound = (status == LaunchStatus::Bounded).then(|| safe_bound(&source));
            for (definition, bound) in
                definitions().filter_map(|definition| Some((definition, bound?)))
            {
                let planned = bounds
                    .entry(definition.file)
                    .or_default()
                    .entry(definition.offset)
                    .or_default();
                *planned = bound.max(*planned);
            }
            let Kernel {
                symbol,
                arch,
                registers,
                stack,
                ..
            } = tight.kernel.clone();
            let source = place.clone();
            survey.findings.push(LaunchFinding {
                name,
                symbol,
                arch,
                source,
                status,
                reason,
                bound,
                registers,
                stack,
                registers_after: None,
                stack_after: None,
            });
        }
    }

    for (file, bounds) in bounds {
        let (path, text) = &sources.files[file];
        let insertions = bounds
            .into_iter()
            .map(|(offset, bound)| (offset..offset, format!("__launch_bounds__({bound}, 1) ")));
        survey.edits.extend(Edit::of_text(
            path,
            Some(text),
            &text.spliced(insertions.collect()),
        ));
    }
    sourceless.dedup();
    if !sourceless.is_empty() {
        let names = words::list_some(&sourceless, 3);
        survey.warnings.push(format!("no source was found for these kernels, which cannot launch {MOST_THREADS} threads: {names}"));
    }
    survey.warnings.extend(
        sources
            .gaps
            .iter()
            .take(3)
            .map(|gap| format!("some source was not searched for launches: {gap}")),
    );
}

/// `None` where the kernel fits all its launches.
fn classify(
    tight: &Tight<'_>,
    source: &KernelSource<'_>,
    at_risk: bool,
) -> Option<(LaunchStatus, String)> {
    let Tight {
        kernel,
        largest_block,
    } = *tight;
    let too_large = source
        .launches
        .iter()
        .filter_map(|launch| launch.threads.last().copied())
        .max()
        .filter(|&size| size > largest_block);
    let cause = match kernel.max_threads {
        Some(bound) if bound == largest_block => format!("its bound allows {bound} threads"),
        _ => format!(
            "{} registers allow {largest_block} threads on {}",
            kernel.registers, kernel.arch
        ),
    };
    let reason = match too_large {
        Some(size) => format!("{cause}, and it is launched with {size}"),
        // Whoever wrote a bound knew the launches.
        None if source.has_unknown_launch && kernel.max_threads.is_none() => {
            format!("{cause}, and its block size is unknown")
        }
        None => return None,
    };
    let limit = source
        .signatures
        .iter()
        .find_map(|signature| signature.limit)
        .or(kernel.max_threads.map(|_| "__launch_bounds__"));
    let obstacle = match limit {
        _ if too_large.is_some_and(|size| size > MOST_THREADS) => {
            Some(format!("no GPU launches more than {MOST_THREADS}"))
        }
        Some(limit) => Some(format!(
            "it already has `{limit}`: change that or the launch"
        )),
        None if !source.signatures.iter().any(|signature| signature.has_body) => {
            Some("its definition was not found: bound it by hand".to_owned())
        }
        None => None,
    };
    Some(match obstacle {
        None if too_large.is_some() || at_risk => (LaunchStatus::Bounded, reason),
        None => (
            LaunchStatus::AtRisk,
            format!("{reason}; `--at-risk` bounds it"),
        ),
        Some(obstacle) if surely_fails(tight, source) => {
            (LaunchStatus::Fails, format!("{reason}; {obstacle}"))
        }
        Some(obstacle) => (LaunchStatus::AtRisk, format!("{reason}; {obstacle}")),
    })
}

/// A needless bound costs only speed, but failing a check takes proof: whatever the build's flags,
/// and whichever of the launches belong to this instance or overload.
fn surely_fails(tight: &Tight<'_>, source: &KernelSource<'_>) -> bool {
    let mut failing = source.launches.iter().map(|launch| {
        !launch.can_change
            && launch
                .threads
                .first()
                .is_some_and(|&size| size > tight.largest_block)
    });
    let is_alone = !tight.kernel.name.contains('<')
        && source
            .signatures
            .iter()
            .filter(|signature| signature.has_body)
            .count()
            <= 1;
    if is_alone {
        failing.any(|fails| fails)
    } else {
        !source.has_unknown_launch && failing.all(|fails| fails)
    }
}

/// A bound below a real launch breaks that launch on every GPU, so any doubt means the largest.
fn safe_bound(source: &KernelSource<'_>) -> u32 {
    let is_certain = !source.has_unknown_launch
        && !source.is_exposed
        && source.launches.iter().all(|launch| !launch.can_change);
    let largest = source
        .launches
        .iter()
        .filter_map(|launch| launch.threads.last().copied())
        .max();
    largest.filter(|_| is_certain).unwrap_or(MOST_THREADS)
}
