//! Two packages that install the same files, as the CPU and the GPU builds of ONNX Runtime do. The later one wins.

use super::{Flaw, Installation, Installed, Need};
use crate::binary::HostBinary;
use crate::diagnostic::FindingKind;
use crate::package::Package;

pub(super) fn check<'a>(all: &'a Installation<'a>) -> Vec<Flaw<'a>> {
    let flaw = |package: &'a Installed<'a>| {
        let name = package.package.record.as_ref()?.overwritten_by.as_ref();
        let overwriting = name.and_then(|it| all.get(&Package::key_of(it)));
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
        let mut diagnostic =
            package.error(FindingKind::DamagedPackage, summary, [], "install it again");
        diagnostic.symptom = Some("a program that runs on the CPU, or finds no CUDA provider");
        Some(Flaw {
            package,
            diagnostic,
            need: Need::Reinstall,
            gpu: None,
        })
    };
    all.packages.iter().filter_map(flaw).collect()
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
