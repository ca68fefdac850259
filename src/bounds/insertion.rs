//! Where bounds may go, and the edits that put them there.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::kernel::{KernelSource, Kernels};
use super::signature::Signature;
use crate::edit::Edit;
use crate::words;

pub(super) struct Insertions<'k, 'a> {
    kernels: &'k Kernels<'k, 'a>,
    /// The insertion points that already have a limit, with its name. In a macro, several kernels share one point.
    taken: HashMap<(usize, u32), &'a str>,
    bounds: BTreeMap<usize, BTreeMap<u32, u32>>,
}

impl<'k, 'a> Insertions<'k, 'a> {
    pub(super) fn new(kernels: &'k Kernels<'k, 'a>) -> Self {
        let signatures = kernels.by_name.values().flat_map(|named| &named.signatures);
        let taken = signatures
            .filter_map(|signature| Some((signature.origin, signature.limit?)))
            .collect();
        Self {
            kernels,
            taken,
            bounds: BTreeMap::new(),
        }
    }

    /// The existing limit that rules out a new bound on `definition`. Given two, nvcc would silently keep the last.
    pub(super) fn limit_of(
        &self,
        source: &KernelSource<'_, 'a>,
        definition: &Signature<'a>,
    ) -> Option<&'a str> {
        source
            .limit_of(definition)
            .or(self.taken.get(&definition.origin).copied())
    }

    pub(super) fn add(&mut self, definitions: &[&Signature<'a>], bound: u32) {
        for &(file, offset) in definitions.iter().map(|definition| &definition.origin) {
            let planned = self
                .bounds
                .entry(file)
                .or_default()
                .entry(offset)
                .or_default();
            *planned = bound.max(*planned);
        }
    }

    /// The `file:line` at which each definition is written, without duplicates.
    pub(super) fn places(&self, definitions: &[&Signature<'a>]) -> Vec<String> {
        let mut places: Vec<_> = definitions
            .iter()
            .map(|definition| {
                self.kernels
                    .index
                    .place(definition.origin.0, definition.origin.1)
            })
            .collect();
        words::keep_first_of_each(&mut places);
        places
    }

    pub(super) fn edits(self) -> Vec<Edit> {
        let sources = self.kernels.index.sources;
        let edit = |(file, bounds): (usize, BTreeMap<u32, u32>)| {
            let text = sources.text(file);
            let insertion = |(offset, bound): (u32, u32)| {
                (
                    offset as usize..offset as usize,
                    format!("__launch_bounds__({bound}, 1) "),
                )
            };
            Edit::of_text(
                &sources.paths[file],
                Some(text),
                &text.spliced(bounds.into_iter().map(insertion).collect()),
            )
        };
        self.bounds.into_iter().filter_map(edit).collect()
    }
}
