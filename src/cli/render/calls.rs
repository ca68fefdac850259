//! Summarises a build's calls of nvcc for a terminal.

use std::collections::BTreeSet;

use archfit::{Call, HollowKernel};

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

/// A line for each empty kernel that an exception accepts. The others are shown as errors.
pub(super) fn accepted(kernels: &[HollowKernel]) -> Vec<String> {
    let line = |it: &HollowKernel| {
        format!(
            "{it}, by the test at {}:{} (accepted)",
            it.path.display(),
            it.line
        )
    };
    kernels
        .iter()
        .filter(|it| it.is_accepted)
        .map(line)
        .collect()
}
