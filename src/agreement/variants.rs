//! Packages that bring a library for each CUDA release and load the one for torch's, as bitsandbytes does.

use super::{Flaw, Installation, Installed, Need};
use crate::arch::CudaVersion;
use crate::binary::HostBinary;
use crate::diagnostic::FindingKind;
use crate::host::env;
use crate::published::{KnownPackages, Variants};

impl<'a> Installed<'a> {
    /// Its row among the packages that load one of several libraries, if it is such a package.
    pub(crate) fn variants(&self) -> Option<&'static Variants> {
        KnownPackages::builtin().variants(&self.key, self.version.as_ref()?)
    }

    /// The release whose library it loads beside a torch for `cuda`, if it has one that it would take.
    pub(crate) fn variant_for(&self, cuda: CudaVersion) -> Option<CudaVersion> {
        let row = self.variants()?;
        let all = self.binaries.iter().chain(&self.unloaded);
        let releases = all.filter_map(|it| row.release_of(it.name()));
        let named = env::text(&row.variable).and_then(|it| CudaVersion::parse_undotted(&it));
        let wanted = named.unwrap_or(cuda);
        let falls_back = named.is_none() && self.version.as_ref() >= Some(&row.falls_back_from);
        let (older, newer): (Vec<_>, Vec<_>) = releases
            .filter(|it| *it == wanted || falls_back && it.major == wanted.major)
            .partition(|it| *it <= wanted);
        older.into_iter().max().or(newer.into_iter().min())
    }

    /// Moves the libraries that it does not load beside a torch for `cuda` to `unloaded`.
    pub(super) fn choose_variant(&mut self, cuda: CudaVersion) {
        let Some(row) = self.variants() else {
            return;
        };
        let chosen = self.variant_for(cuda);
        let is_other = |it: &mut &HostBinary| {
            (row.release_of(it.name())).is_some_and(|release| Some(release) != chosen)
        };
        self.unloaded = self.binaries.extract_if(.., is_other).collect();
    }
}

pub(super) fn check<'a>(all: &'a Installation<'a>) -> Vec<Flaw<'a>> {
    let flaw = |package: &'a Installed<'a>| {
        let (row, torch) = (package.variants()?, all.torch()?);
        let cuda = torch.cuda_release()?;
        if package.unloaded.is_empty() || package.variant_for(cuda).is_some() {
            return None;
        }
        let (summary, fix, need) = match env::text(&row.variable) {
            Some(value) => (
                format!("the release that {} names, `{value}`", row.variable),
                format!("run `unset {}`", row.variable),
                Need::OtherSetting,
            ),
            None => (
                format!("CUDA {cuda}, for which {} was built", torch.package),
                "install a newer release".to_owned(),
                Need::NewerRelease,
            ),
        };
        let summary = format!("{} has no library for {summary}", package.package);
        let mut diagnostic = package.error(FindingKind::RuntimeMismatch, summary, [], fix);
        diagnostic.symptom = Some("\"Configured CUDA binary not found\"");
        Some(Flaw {
            package,
            diagnostic,
            need,
            gpu: None,
        })
    };
    all.packages.iter().filter_map(flaw).collect()
}
