//! Requirements that are not met, where that is known to stop a package from loading.

use super::{Flaw, Installation, Installed, Need, System};
use crate::diagnostic::{Diagnostic, FindingKind};
use crate::published::{KnownPackages, Torch};
use crate::python::Specified;

const FIX: &str = "install it again, which brings the packages that it requires";

pub(super) fn check<'a>(all: &'a Installation<'a>, system: &System) -> Vec<Flaw<'a>> {
    let found: Vec<_> = match (all.torch(), system) {
        (Some(torch), _) => older_library(torch, all)
            .map(|it| (torch, it))
            .into_iter()
            .collect(),
        // A folder that is judged for another machine may be only a part of an environment.
        (None, System::Unknown) => Vec::new(),
        (None, System::Here(_)) if all.is_packed => Vec::new(),
        (None, System::Here(_)) => (all.packages.iter())
            .filter(|it| {
                Torch::builtin().is_companion(&it.key) && all.requirement_on(it, "torch").is_some()
            })
            .map(|it| {
                let summary = format!("{} needs torch, which is not installed", it.package);
                (it, it.error(FindingKind::MissingLibrary, summary, [], FIX))
            })
            .collect(),
    };
    let flaw = |(package, diagnostic)| Flaw {
        package,
        diagnostic,
        gpu: None,
        need: Need::Dependencies,
    };
    found.into_iter().map(flaw).collect()
}

/// A framework's plugin that is of another release than its core, which then leaves it out and runs on the CPU.
pub(super) fn check_releases<'a>(all: &'a Installation<'a>) -> Option<Flaw<'a>> {
    all.packages.iter().rev().find_map(|package| {
        let (row, _) = KnownPackages::builtin().framework(&package.key)?;
        let core = all.get(row.core.as_ref()?)?;
        let (own, of_core) = (package.version.as_ref()?, core.version.as_ref()?);
        if own.release() == of_core.release()
            || Some(Ord::max(own, of_core)) < row.checks_core_from.as_ref()
        {
            return None;
        }
        let summary = format!("{} does not work with {}", package.package, core.package);
        let fix = format!("install one release of all the packages of {}", row.name);
        let mut diagnostic = package.error(FindingKind::RuntimeMismatch, summary, [], fix);
        diagnostic.symptom =
            Some("\"is not compatible with the installed\", and a program that runs on the CPU");
        // The user's own choice is kept, if that release has such a plugin.
        let has_it = |front: &&Installed<'_>| {
            !all.requirements(front, None, |it| it == package.key)
                .is_empty()
        };
        let front = all
            .get(&row.name.to_lowercase())
            .filter(has_it)
            .unwrap_or(package);
        Some(Flaw {
            package,
            diagnostic,
            gpu: None,
            need: Need::Release(front.version.clone()?),
        })
    })
}

fn older_library(torch: &Installed<'_>, all: &Installation<'_>) -> Option<Diagnostic> {
    let is_growing = |name: &str| KnownPackages::builtin().grows_in_minor_releases(name);
    all.requirements(torch, Some(&[]), is_growing)
        .iter()
        .find_map(|wanted| {
            let (library, pin) = (all.get(wanted.name.as_ref())?, wanted.pin()?);
            if library.version.as_ref()?.release().get(..2)? >= pin.release().get(..2)? {
                return None;
            }
            let summary = format!(
                "{} was built with {} {pin}, and this is the older {}",
                torch.package, wanted.name, library.package
            );
            let mut diagnostic = torch.error(FindingKind::RuntimeMismatch, summary, [], FIX);
            diagnostic.symptom =
                Some("\"undefined symbol\" at import, or \"cuDNN version incompatibility\"");
            Some(diagnostic)
        })
}
