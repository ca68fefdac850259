//! Reading the tables of a host binary of any format.

use std::io::{self, Seek};
use std::ops::Range;

use object::elf::{FileHeader32, FileHeader64};
use object::pe::{AnonObjectHeaderBigobj, ImageFileHeader};
use object::{Endianness, ReadCache};

use super::layout::Layout;
use super::scan::Scan;
use super::{dynamic, elf, pe};
use crate::binary::fault::{Fault, Read};
use crate::binary::format::HostFormat;
use crate::binary::job::Decoding;
use crate::binary::{BinaryFile, GpuUse, limits};

impl Layout {
    /// Enough to hold an ELF file's program headers.
    pub(super) const HEAD_BYTES: usize = 4096;

    /// The byte ranges that [`Self::read`] needs, apart from name strings, so that they can be kept from a stream.
    pub(super) fn tables(host: HostFormat, head: &[u8]) -> Vec<Range<u64>> {
        let others = match host {
            HostFormat::Elf32 => elf::tables::<FileHeader32<Endianness>>(head),
            HostFormat::Elf64 => elf::tables::<FileHeader64<Endianness>>(head),
            HostFormat::Pe => None,
            HostFormat::Coff => pe::tables::<ImageFileHeader>(head),
            HostFormat::BigCoff => pe::tables::<AnonObjectHeaderBigobj>(head),
        };
        let most = |range: Range<u64>| {
            let limit = range.start.saturating_add(limits::TABLE_BYTES / 4);
            range.start..range.end.min(limit)
        };
        let head = 0..Self::HEAD_BYTES as u64 * 2;
        others
            .into_iter()
            .flatten()
            .map(most)
            .chain([head])
            .collect()
    }

    /// Reads the layout of the file called `name`, and its links if they are wanted.
    pub(super) fn read_with_links(
        name: &str,
        host: HostFormat,
        mut file: impl io::Read + Seek,
        decoding: Decoding<'_>,
    ) -> Read<Self> {
        let mut layout = Self::read(host, &mut file)?;
        layout.links = decoding
            .wanted
            .linking
            .map(|filter| dynamic::read(file, name, &layout.libraries, filter));
        Ok(layout)
    }

    fn read(host: HostFormat, file: impl io::Read + Seek) -> Read<Self> {
        let data = &ReadCache::new(file);
        let mut layout = match host {
            HostFormat::Elf32 => elf::layout::<FileHeader32<Endianness>, _>(data),
            HostFormat::Elf64 => elf::layout::<FileHeader64<Endianness>, _>(data),
            HostFormat::Pe => pe::image_layout(data),
            HostFormat::Coff => pe::object_layout::<ImageFileHeader, _>(data),
            HostFormat::BigCoff => pe::object_layout::<AnonObjectHeaderBigobj, _>(data),
        }?;
        // Pointers to modules but no fat binary section: it has another name, so the whole file must be searched.
        layout
            .sections
            .take_if(|sections| sections.is_empty() && layout.has_pointers);
        if let Some(sections) = &mut layout.sections {
            sections.sort_by_key(|section| section.place.start);
            if !sections.is_sorted_by(|a, b| a.place.end <= b.place.start) {
                return Err(Fault::damaged("its sections overlap"));
            }
        }
        Ok(layout)
    }

    /// A `BinaryFile` with the facts from this layout and `scan`. The caller adds the modules.
    pub(super) fn file(&self, scan: Scan) -> BinaryFile {
        let linked = self
            .libraries
            .iter()
            .filter_map(|name| GpuUse::of_library(name));
        BinaryFile {
            cpu: self.cpu,
            is_for_windows: self.is_for_windows,
            is_object: self.is_object,
            is_relocatable: self.is_relocatable,
            libraries: self.libraries.clone(),
            needs: self.needs.clone(),
            links: self.links.clone(),
            release: scan.release,
            compat_note: scan.compat_note,
            uses: scan.uses.into_iter().chain(linked).collect(),
            ..BinaryFile::default()
        }
    }
}
