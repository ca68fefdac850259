//! The libraries of a package that a GPU can do without.

use std::collections::{HashMap, HashSet};

use super::Verdict;
use super::file::Finding;

/// Marks the members whose verdict does not count, and says why.
pub(super) fn excuse_optional_members(findings: &mut [Finding<'_>]) {
    let mut packages: HashMap<_, Vec<_>> = HashMap::new();
    for finding in findings {
        if let Some(package) = &finding.file.package
            && finding.report.verdict != Verdict::NoDeviceCode
        {
            packages.entry(package).or_default().push(finding);
        }
    }
    for members in packages.into_values() {
        let (mut best_twins, mut passing_folders) = (HashMap::new(), HashSet::new());
        for member in &members {
            let (path, verdict) = (&member.file.path, member.report.verdict);
            let best = best_twins
                .entry(without_cuda_version(path))
                .or_insert(verdict);
            *best = verdict.max(*best);
            passing_folders.extend(folders(path).next().filter(|_| verdict >= Verdict::Jit));
        }
        for member in members {
            let path = &member.file.path;
            let is_below_passing = || {
                folders(path)
                    .skip(1)
                    .any(|folder| passing_folders.contains(folder))
            };
            let excuse = if best_twins[&without_cuda_version(path)] > member.report.verdict {
                member.cause = None;
                "its twin for another CUDA version does better"
            } else if member.is_specialised && !passing_folders.is_empty() {
                "it is specialised for other GPUs"
            } else if member.file.in_python_package
                && member.lacks_only_newer_code
                && is_below_passing()
            {
                "it is an optional sub-package for newer GPUs"
            } else {
                continue;
            };
            member.report.counts = false;
            member.report.reason += &format!("; not counted, as {excuse}");
        }
    }
}

/// The folders that `path` is in, from its own up.
fn folders(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices(['/', '\\', '!'])
        .map(|(end, _)| &path[..end])
}

/// `libbnb_cuda118.so` and `libbnb_cuda126.so` give the same.
fn without_cuda_version(path: &str) -> String {
    let mut key = String::new();
    for c in path.chars() {
        if !(c.is_ascii_digit() && (key.ends_with("cu") || key.ends_with("cuda"))) {
            key.push(c);
        }
    }
    key
}
