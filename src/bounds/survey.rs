//! Holding a binary's kernels against their launches, and planning the bounds.

use std::collections::BTreeMap;
use std::path::Path;

use super::fit::{Fit, Instance};
use super::kernel::{Finder, Signature};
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
    /// Whether every GPU had SASS to check, and there was source to hold it against.
    pub is_complete: bool,
}

impl Survey {
    pub(crate) fn has_failures(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.status == LaunchStatus::Fails)
    }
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
    let mut instances = BTreeMap::new();
    for gpu in gpus {
        let mut kernels = kernels_for(table, inventory, gpu).peekable();
        if kernels.peek().is_none() {
            survey.is_complete = false;
            survey.warnings.push(format!(
                "launches on {gpu} were not checked: the binary has no SASS for it"
            ));
        }
        for kernel in kernels {
            let largest_block = launch::largest_block(
                kernel.registers,
                kernel.max_threads,
                table.block_registers(gpu.cc),
            );
            instances.insert(
                (&kernel.name, kernel.arch, largest_block),
                Instance {
                    kernel,
                    largest_block,
                },
            );
        }
    }
    if !instances.is_empty() {
        plan(
            root,
            &Sources::read(root),
            instances.into_values(),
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
    instances: impl Iterator<Item = Instance<'k>>,
    at_risk: bool,
    survey: &mut Survey,
) {
    let index = Index::new(sources);
    let finder = Finder::new(&index);
    let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for instance in instances {
        by_name
            .entry(symbol::path(&instance.kernel.symbol))
            .or_default()
            .push(instance);
    }
    let mut bounds: BTreeMap<usize, BTreeMap<usize, u32>> = BTreeMap::new();
    let mut sourceless = Vec::new();

    let place = |definition: &Signature<'_>| {
        let (file, text) = &sources.files[definition.file];
        format!(
            "{}:{}",
            words::relative(file, root).display(),
            text.line_at(definition.offset)
        )
    };
    for (path, siblings) in &by_name {
        let source = &finder.find(path, |other| by_name.contains_key(other));
        for &instance in siblings {
            let fit = Fit {
                instance,
                siblings,
                source,
            };
            let Some((status, reason)) = fit.classify(at_risk) else {
                continue;
            };
            let name = symbol::without_signature(&instance.kernel.symbol);
            let bound = (status == LaunchStatus::Bounded).then(|| fit.safe_bound());
            let definitions = if bound.is_some() {
                fit.open_definitions()
            } else {
                source.definitions().collect()
            };
            if status == LaunchStatus::AtRisk && definitions.is_empty() {
                sourceless.push(name);
                continue;
            }
            for (definition, bound) in definitions
                .iter()
                .filter_map(|definition| Some((definition, bound?)))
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
            } = instance.kernel.clone();
            let source =
                (!definitions.is_empty()).then(|| words::list(definitions.into_iter().map(place)));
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
        survey.is_complete &= !sources.files.is_empty();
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
