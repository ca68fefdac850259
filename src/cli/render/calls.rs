//! What a build's calls of nvcc came to, for a terminal.

use std::collections::BTreeSet;

use archfit::{Call, HollowKernel};
use serde_json::json;

use super::{count, list};

pub(super) fn compiled(calls: &[Call]) -> Option<String> {
    let sources = |wanted: fn(&&Call) -> bool| {
        calls
            .iter()
            .filter(wanted)
            .map(|call| &call.source)
            .collect::<BTreeSet<_>>()
            .len()
    };
    let (all, retargeted) = (
        sources(|call| call.ok),
        sources(|call| call.ok && call.asked != call.built),
    );
    let others = if retargeted > 0 {
        format!(", {retargeted} with other architectures than the project asked for")
    } else {
        String::new()
    };
    (all > 0).then(|| format!("compiled {}{others}", count(all, "CUDA file")))
}

pub(super) fn limited(calls: &[Call]) -> Vec<String> {
    let line = |call: &Call| {
        let (source, built) = (call.source.display(), call.built.join(", "));
        Some(format!(
            "{source} has {built} and no code for {}: {}",
            list(&call.unserved)?,
            call.limit.as_ref()?
        ))
    };
    calls
        .iter()
        .filter(|call| call.ok)
        .filter_map(line)
        .collect()
}

pub(super) fn hollow(kernels: &[HollowKernel]) -> Vec<String> {
    let line = |kernel: &HollowKernel| {
        let HollowKernel {
            name,
            gpu,
            path,
            line,
            ..
        } = kernel;
        let effect = if kernel.traps {
            "only traps"
        } else {
            "does nothing"
        };
        let accepted = if kernel.is_accepted {
            " (accepted)"
        } else {
            ""
        };
        format!(
            "{name} {effect} on {gpu}, by the test at {}:{line}{accepted}",
            path.display()
        )
    };
    kernels.iter().map(line).collect()
}

/// The cure for the kernels that are not accepted. JSON's lists are TOML's too.
pub(super) fn exception(kernels: &[HollowKernel]) -> String {
    let failing = kernels.iter().filter(|kernel| !kernel.is_accepted);
    let names: BTreeSet<_> = failing.clone().map(|kernel| &kernel.name).collect();
    let gpus: BTreeSet<_> = failing
        .map(|kernel| format!("sm_{}", kernel.gpu.cc.number()))
        .collect();
    if names.is_empty() {
        return String::new();
    }
    format!(
        "The project was not written for these GPUs: give the empty kernels a body for them,\nor leave the GPUs out. If the program never launches them there, put this into\narchfit.toml:\n\n[[exception]]\nkernel = {}\ngpus = {}\nreason = \"not used on these GPUs\"\n\n",
        json!(names),
        json!(gpus)
    )
}
