//! The libraries of a wheel that a GPU can do without.

use super::Verdict;
use super::file::Finding;
use crate::binary::Packaging;

/// Marks the members whose verdict does not count, and says why.
pub(super) fn excuse_optional_members(findings: &mut [Finding<'_>]) {
    let excuses: Vec<_> = findings
        .iter()
        .map(|finding| excuse(finding, findings))
        .collect();
    for (finding, excuse) in findings.iter_mut().zip(excuses) {
        if let Some(excuse) = excuse {
            finding.report.counts = false;
            finding.report.reason += &format!("; not counted, as {excuse}");
        }
    }
}

fn excuse(member: &Finding<'_>, all: &[Finding<'_>]) -> Option<&'static str> {
    let Packaging::InWheel {
        wheel,
        in_python_package,
    } = &member.file.packaging
    else {
        return None;
    };
    let (path, verdict) = (&member.file.path, member.report.verdict);
    let is_better_sibling = |other: &&Finding<'_>| {
        matches!(&other.file.packaging, Packaging::InWheel { wheel: its, .. } if its == wheel)
            && other.report.verdict > verdict
            && other.report.verdict != Verdict::NoDeviceCode
    };
    let mut better = all.iter().filter(is_better_sibling);
    let mut passing = better
        .clone()
        .filter(|other| other.report.verdict >= Verdict::Jit && verdict < Verdict::Jit);
    let is_below = |other: &Finding<'_>| {
        folder(path)
            .strip_prefix(folder(&other.file.path))
            .is_some_and(|rest| !rest.is_empty())
    };

    if better.any(|other| without_cuda_version(&other.file.path) == without_cuda_version(path)) {
        Some("its twin for another CUDA version does better")
    } else if member.is_specialised && passing.clone().next().is_some() {
        Some("it is specialised for other GPUs")
    } else if *in_python_package && member.lacks_only_newer_code && passing.any(is_below) {
        Some("it is an optional sub-package for newer GPUs")
    } else {
        None
    }
}

/// With the separator that ends it.
fn folder(path: &str) -> &str {
    path.trim_end_matches(|c| c != '/' && c != '!')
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

#[cfg(test)]
mod tests {
    use super::super::file::tests::file;
    use super::super::{VerifyOptions, judge};
    use super::*;
    use crate::arch::Sm;
    use crate::binary::{BinaryFile, Inventory};
    use crate::catalog::{Catalog, Gpu};

    fn on_sm_75(members: [(&str, &str); 2]) -> Verdict {
        let packaging = Packaging::InWheel {
            wheel: "a.whl".to_owned(),
            in_python_package: true,
        };
        let member = |(name, module)| BinaryFile {
            path: format!("a.whl!{name}"),
            packaging: packaging.clone(),
            ..file(&[module])
        };
        let inventory = Inventory {
            files: members.map(member).into(),
            unread: Vec::new(),
        };
        judge(
            &Catalog::builtin().architectures,
            &inventory,
            &Gpu::bare(Sm::from_number(75).into()),
            VerifyOptions::default(),
        )
        .verdict
    }

    #[test]
    fn only_alternatives_and_extras_for_newer_gpus_are_optional() {
        let main = ("p/_C_cuda126.so", "k: sm_75");
        for (other, expected) in [
            (("p/_C_cuda130.so", "k: sm_80"), Verdict::Runs),
            (("p/mla.so", "k: sm_90a"), Verdict::Runs),
            (("p/flash/_C.so", "k: sm_80"), Verdict::Runs),
            (("p/flash/_C.so", "k: sm_60"), Verdict::Fails),
            (("p/other.so", "k: sm_80"), Verdict::Fails),
            (("p2/_C.so", "k: sm_80"), Verdict::Fails),
        ] {
            assert_eq!(on_sm_75([main, other]), expected, "{other:?}");
        }
    }
}
