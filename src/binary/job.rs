//! How deep to read, and what the threads of one reading share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::{ImageKind, Module};
use crate::arch::{Sm, Support};
use crate::catalog::Catalog;

/// Whether the headers of these modules settle all that is asked of them.
pub(crate) type IsSettled<'a> = &'a (dyn Fn(&[&Module]) -> bool + Sync);

/// How deep to read. The default decodes nothing.
#[derive(Default, Clone, Copy)]
pub(crate) struct Wanted<'a> {
    /// Which modules are empty, and in files that are not settled, the names of their kernels.
    pub names: Option<IsSettled<'a>>,
    /// The kernels' resources, in the SASS that these GPUs use; with no GPU, in all SASS.
    pub resources: Option<&'a [Sm]>,
    /// Search the data of every file for code, even where that cannot change a verdict.
    pub embedded: bool,
    /// Learn the toolkit of every module, even where the headers settle the rest.
    pub every_toolkit: bool,
    /// Of several container images in one place, the one with this tag or platform.
    pub image: Option<&'a str>,
}

impl Wanted<'_> {
    pub(crate) const NAMES: Self = Self {
        names: Some(&|_| false),
        resources: None,
        embedded: false,
        every_toolkit: false,
        image: None,
    };
    pub(crate) const RESOURCES: Self = Self {
        resources: Some(&[]),
        ..Self::NAMES
    };

    pub(super) fn has_resources_of(&self, module: &Module, image: usize) -> bool {
        let (Some(gpus), ImageKind::Sass(code)) = (self.resources, module.images[image].kind)
        else {
            return false;
        };
        let table = &Catalog::current().architectures;
        let uses = |&gpu: &Sm| table.best(module.codes(), gpu) == Some(Support::Native(code.arch));
        gpus.is_empty() || gpus.iter().any(uses)
    }
}

/// What the threads of one reading share.
pub(super) struct Job<'a> {
    pub wanted: &'a Wanted<'a>,
    pub bytes_done: Arc<AtomicU64>,
    pub bytes_in_all: AtomicU64,
}
