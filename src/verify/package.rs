//! The files that a GPU can do without: alternatives, and the optional libraries of a package.

use std::collections::{HashMap, HashSet};

use super::Verdict;
use super::file::JudgedFile;
use super::naming;
use super::rule::{BestFits, Part, Relevance, Rest};
use crate::arch::Sm;
use crate::binary::Package;
use crate::catalog::Library;
use crate::diagnostic::FindingKind;

/// Marks the files whose verdict does not count, and says why.
pub(super) fn excuse_optional_files(findings: &mut [JudgedFile<'_>], gpu: Sm, strict: bool) {
    for mut members in by_package(findings) {
        excuse_variants(&mut members, strict);
        if !strict {
            excuse_loose_alternatives(&mut members);
        }
    }
    if strict {
        return;
    }
    excuse_by_the_table(findings);
    for mut members in by_package(findings) {
        if members[0].file.package.is_some() {
            excuse_below_their_oldest(&mut members, gpu);
            excuse_by_the_rest(&mut members, gpu);
        }
    }
}

/// Groups the files by package. Loose files outside any package form a group too, as a program picks among them.
fn by_package<'f, 'a>(findings: &'f mut [JudgedFile<'a>]) -> Vec<Vec<&'f mut JudgedFile<'a>>> {
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    for finding in findings {
        let file = finding.file;
        let has_code = finding.report.verdict != Verdict::NoDeviceCode;
        if has_code && (file.is_loose || file.package.is_some()) {
            let group = (&file.package, file.container);
            groups.entry(group).or_default().push(finding);
        }
    }
    groups.into_values().collect()
}

/// Excuses a library with `optional_in = ["*"]` in `targets/libraries.toml` on GPUs older than it supports, provided
/// that its package has other code for them.
fn excuse_below_their_oldest(members: &mut [&mut JudgedFile<'_>], gpu: Sm) {
    if !members
        .iter()
        .any(|it| it.report.verdict == Verdict::Runs && it.shows_intent())
    {
        return;
    }
    for member in members
        .iter_mut()
        .filter(|it| it.report.counts && it.lacks_code())
    {
        let is_optional = |row: &&Library| row.optional_in == ["*"] && row.oldest > Some(gpu);
        if let Some(row) = member.library.filter(is_optional) {
            member.make_optional(&format!("{} is for newer GPUs alone", row.name));
        }
    }
}

/// Among files whose paths differ only in an architecture, a CUDA version or a processor, only the best counts.
fn excuse_variants(members: &mut [&mut JudgedFile<'_>], strict: bool) {
    let shared = shared_folder(members);
    let mut variants: HashMap<_, Vec<_>> = HashMap::new();
    for member in members
        .iter_mut()
        .filter(|it| it.report.counts && (it.file.is_loose || !strict))
    {
        let path = &member.file.path[shared..];
        let stem = path.rsplit_once('.').filter(|_| member.file.is_loose);
        let own = member.seen.iter().flat_map(|it| it.counted.architectures());
        let key = naming::without_variant(
            stem.map_or(path, |(stem, _)| stem),
            &own.collect(),
            member.file.cpu,
        );
        variants.entry(key).or_default().push(member);
    }
    for mut variants in variants.into_values() {
        let best = variants.iter().map(|it| it.report.verdict).max();
        let of_best = variants.iter().filter(|it| Some(it.report.verdict) == best);
        let least_demand = of_best.map(|it| it.demand.clone()).min().flatten();
        for variant in &mut variants {
            if Some(variant.report.verdict) < best {
                variant.set_aside("its twin for another GPU or CUDA version does better");
            } else if best >= Some(Verdict::Jit) {
                variant.demand.clone_from(&least_demand);
            }
        }
    }
}

/// Excuses a loose file found in a folder or archive if another such file has the same kernels and does better.
fn excuse_loose_alternatives(members: &mut [&mut JudgedFile<'_>]) {
    let is_found = |it: &JudgedFile<'_>| it.file.is_loose && !it.file.is_named;
    let found = || members.iter().filter(|it| is_found(it));
    let verdicts: HashSet<_> = found().map(|it| it.report.verdict).collect();
    if verdicts.len() < 2 {
        return;
    }
    let best = BestFits::of(
        found()
            .flat_map(|it| &it.seen)
            .map(|it| (it.counted, it.verdict)),
    );
    for member in members
        .iter_mut()
        .filter(|it| is_found(it) && it.report.counts)
    {
        if member
            .seen
            .iter()
            .all(|it| best.beat(it.counted, it.verdict))
        {
            member.set_aside("another file has its kernels and does better");
        }
    }
}

/// Judges each library against the rest of its package, by the rules that judge a module against the rest of its file.
fn excuse_by_the_rest(members: &mut [&mut JudgedFile<'_>], gpu: Sm) {
    let passes = |it: &JudgedFile<'_>| it.report.counts && it.report.verdict >= Verdict::Jit;
    let passing = members.iter().filter(|it| passes(it) && it.shows_intent());
    let passing_folders: HashSet<_> = passing
        .filter_map(|it| folders(&it.file.path).next())
        .collect();
    let is_in_sub_package = |it: &JudgedFile<'_>| {
        let mut above = folders(&it.file.path).skip(1);
        it.file.in_python_package && above.any(|folder| passing_folders.contains(folder))
    };
    let is_candidate = |it: &JudgedFile<'_>| {
        let serves_in_part = it.seen.iter().any(|it| it.serves());
        // NVIDIA's libraries are split into files that all need each other.
        let is_a_part = it
            .library
            .is_some_and(|row| row.by_nvidia && row.chooses.is_some());
        it.report.counts
            && it.lacks_code()
            && !is_a_part
            && (!serves_in_part || is_in_sub_package(it))
    };
    let others = members
        .iter()
        .filter(|it| (passes(it) || !it.report.counts) && !it.is_bundled());
    let modules = others.flat_map(|member| {
        member.seen.iter().map(|it| match member.report.counts {
            true => (it.counted, it.fit, it.relevance),
            false => (it.counted, it.fit, Relevance::Alternative),
        })
    });
    let beside = members
        .iter()
        .filter(|it| is_candidate(it) && !is_in_sub_package(it));
    let rest = Rest::new(modules, beside.flat_map(|it| it.lacking()), gpu);
    let relevances = |member: &&mut JudgedFile<'_>| -> Vec<_> {
        let part = match is_in_sub_package(member) {
            true => Part::SubPackage,
            false => Part::Library,
        };
        let lacking = member.lacking().filter(|_| is_candidate(member));
        lacking.map(|module| rest.excuse(module, part)).collect()
    };
    let relevances: Vec<_> = members.iter().map(relevances).collect();
    for (member, relevances) in members.iter_mut().zip(relevances) {
        if relevances.is_empty() || relevances.contains(&Relevance::Needed) {
            continue;
        } else if relevances.contains(&Relevance::InDoubt) {
            (member.report.verdict, member.report.cause) =
                (Verdict::Unknown, Some(FindingKind::UnknownNeed));
            member.report.reason += "; it may be stale, or an optional part for other GPUs";
        } else {
            member.make_optional("it is an optional part for other GPUs");
        }
    }
}

/// Excuses a library if `targets/libraries.toml` calls it optional for a package that is present and serves the GPU.
fn excuse_by_the_table(findings: &mut [JudgedFile<'_>]) {
    let is_optional =
        |it: &JudgedFile<'_>| it.library.is_some_and(|row| !row.optional_in.is_empty());
    let serves = |it: &&JudgedFile<'_>| !is_optional(it) && it.shows_intent();
    let serving = findings.iter().filter(serves);
    let users: HashSet<_> = serving
        .filter_map(|it| {
            Some((
                it.file.package.as_ref().map(Package::key)?,
                it.file.container,
            ))
        })
        .collect();
    for finding in findings.iter_mut().filter(|it| it.report.counts) {
        let Some((row, feature)) = finding
            .library
            .and_then(|row| Some((row, row.optional.as_ref()?)))
        else {
            continue;
        };
        let is_there = |user: &&String| users.contains(&((*user).clone(), finding.file.container));
        let stops_the_import = finding
            .report
            .cause
            .is_some_and(FindingKind::is_of_host_code);
        if let Some(user) = row.optional_in.iter().find(is_there)
            && finding.report.verdict < Verdict::Runs
            && !stops_the_import
        {
            finding.make_optional(&format!("{user} needs it only for {feature}"));
        }
    }
}

/// The length of the folder prefix that all the members' paths share.
fn shared_folder(members: &[&mut JudgedFile<'_>]) -> usize {
    let is_shared = |folder: &&str| members.iter().all(|it| it.file.path.starts_with(folder));
    let path = &members[0].file.path;
    let mut with_separator = folders(path).map(|folder| &path[..=folder.len()]);
    with_separator.find(is_shared).map_or(0, str::len)
}

/// The folders that contain `path`, innermost first.
fn folders(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices(['/', '\\', '!'])
        .map(|(end, _)| &path[..end])
}
