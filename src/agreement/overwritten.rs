//! Two packages that install the same files, as the CPU and the GPU builds of ONNX Runtime do. The later one wins.

use super::{Flaw, Installation, Installed, Need};
use crate::binary::HostBinary;
use crate::diagnostic::FindingKind;
use crate::published::Fleet;

pub(super) fn check<'a>(all: &'a Installation<'a>, fleet: &Fleet<'_>) -> Vec<Flaw<'a>> {
    let flaw = |package: &'a Installed<'a>| {
        let overwriting = all.overwriter_of(package);
        // If the library with the kernels is the one that has gone, only the twin's name shows that there were any.
        let twin = all.cpu_twin_of(package);
        let other = overwriting
            .filter(|it| package.has_device_code() || Some(*it) == twin)
            .or(twin.filter(|it| share_a_module(it, package)))
            .filter(|it| !it.has_device_code())?;
        let summary = format!(
            "{} has overwritten a part of {}, and cannot use a GPU",
            other.package, package.package
        );
        let symptom = "a program that runs on the CPU, or finds no CUDA provider";
        Some(damaged(package, summary, symptom))
    };
    let of_nvidia = all
        .packages
        .iter()
        .filter_map(|it| by_other_major(it, all, fleet));
    all.packages
        .iter()
        .filter_map(flaw)
        .chain(of_nvidia)
        .collect()
}

/// NVIDIA's wheels of cuDNN or NCCL for two CUDA majors have the same files. The other major's do no harm, unless they
/// are older than torch needs, or of a CUDA that does not suit the GPUs.
fn by_other_major<'a>(
    package: &'a Installed<'a>,
    all: &Installation<'a>,
    fleet: &Fleet<'_>,
) -> Option<Flaw<'a>> {
    let other = all.overwriter_of(package).filter(|it| it.is_from_nvidia)?;
    let (own_major, major) = (package.name_and_major()?.1, other.name_and_major()?.1);
    let computes = |it: &&Installed<'_>| it.has_device_code();
    let user = all.users_of(package).into_iter().find(computes)?;
    let minor = |it: &Installed<'_>| it.version.as_ref()?.release().get(..2).map(<[_]>::to_vec);
    let is_too_old = Some(user) == all.torch()
        && all.requirement_on(user, &package.key).is_some()
        && minor(other) < minor(package);
    if !is_too_old && (fleet.takes_major(major) || !fleet.takes_major(own_major)) {
        return None;
    }
    let summary = format!(
        "{} has overwritten the libraries of {}, which {} needs",
        other.package, package.package, user.package
    );
    let symptom = "\"undefined symbol\" at import, or a library that does not start";
    Some(damaged(package, summary, symptom))
}

fn damaged<'a>(package: &'a Installed<'a>, summary: String, symptom: &'static str) -> Flaw<'a> {
    let mut diagnostic =
        package.error(FindingKind::DamagedPackage, summary, [], "install it again");
    diagnostic.symptom = Some(symptom);
    Flaw {
        package,
        diagnostic,
        need: Need::Reinstall,
        gpu: None,
    }
}

/// Whether both have a module of one name, as with `_faiss.so` and `_faiss.abi3.so`. Python imports only one of these.
fn share_a_module(one: &Installed<'_>, other: &Installed<'_>) -> bool {
    let module = |it: &HostBinary| {
        let folder = &it.path[..it.path.len() - it.name().len()];
        [folder, it.name().split('.').next().unwrap_or_default()].concat()
    };
    let own: Vec<_> = one.binaries.iter().map(|it| module(it)).collect();
    other.binaries.iter().any(|it| own.contains(&module(it)))
}
