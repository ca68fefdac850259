//! What a host binary's headers and section table say about it.

use std::ops::Range;

use crate::arch::SymbolVersion;
use crate::binary::fault::{Fault, Read};

/// The names of the section that holds registered fat binaries. The second is for PE, which cuts names to eight bytes.
pub(in crate::binary) const MODULE_SECTIONS: [&str; 2] = [".nv_fatbin", ".nv_fatb"];
pub(in crate::binary) const RELOCATABLE_SECTIONS: [&str; 2] = ["__nv_relfatbin", "__nv_rel"];

/// The section that holds a pointer to each registered module.
pub(in crate::binary) const POINTER_SECTION: &str = ".nvFatBinSegment";

#[derive(Default)]
pub(super) struct Layout {
    pub cpu: Option<&'static str>,
    pub is_for_windows: bool,
    pub is_object: bool,
    pub is_relocatable: bool,
    pub libraries: Vec<String>,
    pub links: Option<crate::binary::Links>,
    pub needs: Vec<SymbolVersion>,
    /// The sections that hold fat binaries, in file order. `None` if the section table cannot locate them.
    pub sections: Option<Vec<Section>>,
    /// The byte range of the table of section names.
    pub names: Range<u64>,
    pub has_pointers: bool,
    /// Large parts that hold host code or tables, and need no search.
    pub not_data: Vec<Range<u64>>,
}

pub(super) struct Section {
    name: &'static str,
    pub place: Range<u64>,
    /// Whether the section holds the `-rdc` inputs of a linked file.
    pub is_for_relinking: bool,
}

impl Section {
    pub(super) fn blame(&self, fault: Fault) -> Fault {
        fault.at(format_args!("in section {}", self.name))
    }
}

impl Layout {
    /// Notes a section if it is one of those that hold fat binaries.
    pub(super) fn add_section(&mut self, name: &[u8], place: Range<u64>) {
        self.has_pointers |= name == POINTER_SECTION.as_bytes() && !place.is_empty();
        let mut known = MODULE_SECTIONS.into_iter().chain(RELOCATABLE_SECTIONS);
        if let Some(name) = known.find(|known| known.as_bytes() == name && !place.is_empty()) {
            self.is_relocatable |= self.is_object && RELOCATABLE_SECTIONS.contains(&name);
            self.sections.get_or_insert_default().push(Section {
                name,
                place,
                is_for_relinking: RELOCATABLE_SECTIONS.contains(&name) && !self.is_object,
            });
        }
    }

    /// The byte ranges to search for embedded device code, in a file of `len` bytes.
    pub(super) fn data(&self, len: u64) -> Vec<Range<u64>> {
        let fat = self.sections.iter().flatten().map(|section| &section.place);
        let mut skipped: Vec<_> = fat.chain(&self.not_data).collect();
        skipped.sort_by_key(|place| place.start);
        let (mut data, mut reached) = (Vec::new(), 0);
        for place in skipped.into_iter().chain([&(len..len)]) {
            data.extend((reached < place.start).then_some(reached..place.start));
            reached = reached.max(place.end);
        }
        data
    }
}

pub(super) fn bad_table(cause: impl std::fmt::Display) -> Fault {
    Fault::damaged(format!(
        "its headers point past its end or make no sense ({cause})"
    ))
}

/// The range of `size` bytes from `start`, or an error if it does not fit in a file of `len` bytes.
pub(super) fn within(start: u64, size: u64, len: u64) -> Read<Range<u64>> {
    match start.checked_add(size) {
        Some(end) if end <= len || size == 0 => Ok(start..end),
        _ => Err(Fault::damaged("a section reaches past its end")),
    }
}

pub(super) fn broken_at(offset: u64, fault: Fault) -> Fault {
    fault.at(format_args!("in the fat binary at offset {offset:#x}"))
}
