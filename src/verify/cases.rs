//! Gathering the findings of all files and GPUs by their cause, so that each cause is reported once.

use std::collections::{BTreeMap, HashSet};

use super::file::JudgedFile;
use super::policy::Policy;
use crate::binary::{Package, State};
use crate::catalog::Gpu;
use crate::diagnostic::FindingKind;
use crate::words;

/// The findings that have one cause and one cure.
pub(super) struct Case<'a> {
    pub cause: FindingKind,
    /// Whether the findings count towards the verdict. False for optional parts.
    pub counts: bool,
    pub is_error: bool,
    pub gpus: Vec<&'a Gpu>,
    pub findings: Vec<(&'a Gpu, &'a JudgedFile<'a>)>,
}

impl<'a> Case<'a> {
    pub(super) fn files(&self) -> impl Iterator<Item = &'a JudgedFile<'a>> + Clone {
        self.findings.iter().map(|(_, finding)| *finding)
    }

    /// The files to name in the summary: the user's own, or NVIDIA's libraries if there are no others.
    pub(super) fn leading(&self) -> Vec<&'a JudgedFile<'a>> {
        let has_own = self.files().any(|it| !it.is_nvidias());
        let leading = self.files().filter(|it| !has_own || !it.is_nvidias());
        leading.collect()
    }

    pub(super) fn packages(&self) -> Vec<&'a Package> {
        let mut seen = HashSet::new();
        let packages = self
            .leading()
            .into_iter()
            .filter_map(|it| it.file.package.as_ref());
        packages.filter(|package| seen.insert(*package)).collect()
    }

    pub(super) fn is_nvidias(&self) -> bool {
        self.files().all(|it| it.is_nvidias())
    }

    pub(super) fn is_installed(&self) -> bool {
        let packages = self.packages();
        packages
            .first()
            .is_some_and(|it| it.state == State::Installed)
    }

    /// The names of the packages that own the `leading` files, or the path of a file that has no package.
    pub(super) fn owners(&self) -> Vec<String> {
        let mut owners = self.leading().into_iter().map(owner).collect();
        words::keep_first_of_each(&mut owners);
        owners
    }

    fn absorb(&mut self, other: Self) {
        self.cause = self.cause.min(other.cause);
        self.gpus.extend(other.gpus);
        self.findings.extend(other.findings);
    }
}

pub(super) fn owner(finding: &JudgedFile<'_>) -> String {
    match &finding.file.package {
        Some(package) => package.to_string(),
        None => finding.file.path.clone(),
    }
}

pub(super) fn gather<'a>(
    per_gpu: &'a [(&'a Gpu, Vec<JudgedFile<'a>>)],
    policy: &Policy<'_>,
) -> Vec<Case<'a>> {
    let mut cases = BTreeMap::<_, (usize, Case<'a>)>::new();
    for (gpu, findings) in per_gpu {
        let mut own = BTreeMap::<_, Case<'a>>::new();
        for finding in findings.iter().filter(|finding| !finding.is_excepted) {
            let (Some(cause), report) = (finding.report.cause, &finding.report) else {
                continue;
            };
            let is_error = report.counts && !policy.passes(report.verdict);
            // Group by cure: one new driver fixes all driver problems, while other cures depend on the installer.
            let cure = match &finding.file.package {
                _ if cause.is_of_driver() => (FindingKind::RuntimeTooNew, None),
                Some(package) => (cause, Some((package.installer as u8, package.state as u8))),
                None => (cause, None),
            };
            // Optional parts that do not run are reported separately for each package.
            let optional = (!report.counts).then(|| owner(finding));
            let case = own.entry((cure, optional, is_error)).or_insert(Case {
                cause,
                counts: report.counts,
                is_error,
                gpus: vec![gpu],
                findings: Vec::new(),
            });
            case.cause = case.cause.min(cause);
            case.findings.push((gpu, finding));
        }
        for (key, case) in own {
            // Merge GPUs' cases only if one summary would be true of every GPU and every package in it.
            let owners = (!case.cause.is_of_driver()).then(|| case.owners());
            let on_board = case.cause.is_of_driver() && gpu.board.is_some();
            let place = cases.len();
            let key = (key, owners, on_board);
            match cases.get_mut(&key) {
                Some((_, known)) => known.absorb(case),
                None => _ = cases.insert(key, (place, case)),
            }
        }
    }
    let mut cases: Vec<_> = cases.into_values().collect();
    cases.sort_by_key(|(place, _)| *place);
    let mut cases: Vec<_> = cases.into_iter().map(|(_, case)| case).collect();
    // Do not report an optional part if all of its GPUs fail anyway.
    let errors = cases.iter().filter(|case| case.is_error);
    let failing: Vec<_> = errors.flat_map(|case| case.gpus.clone()).collect();
    cases.retain(|case| case.counts || !case.gpus.iter().all(|gpu| failing.contains(gpu)));
    cases
}
