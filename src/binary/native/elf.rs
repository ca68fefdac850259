//! ELF programs, libraries and objects.

use std::ops::Range;

use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, ReadRef, elf};

use super::layout::{Layout, bad_table, within};
use crate::arch::SymbolVersion;
use crate::binary::fault::Read;
use crate::binary::limits;

const WORTH_SKIPPING_BYTES: u64 = 256 << 10;

/// The byte ranges of the section table, the program headers and the dynamic segment, which lists linked libraries.
pub(super) fn tables<Elf: FileHeader<Endian = Endianness>>(head: &[u8]) -> Option<Vec<Range<u64>>> {
    let header = Elf::parse(head).ok()?;
    let endian = header.endian().ok()?;
    let range = |start: u64, size: u64| start..start.saturating_add(size);
    let table_size = |count: u16, each: u16| u64::from(count) * u64::from(each);
    let sections = match (header.e_shoff(endian).into(), header.e_shnum(endian)) {
        (0, _) => 0..0,
        // With more than 65,279 sections the count is stored in the table itself, so the size is unknown here.
        (start, 0) => range(start, u64::MAX),
        (start, count) => range(start, table_size(count, header.e_shentsize(endian))),
    };
    let segments = range(
        header.e_phoff(endian).into(),
        table_size(header.e_phnum(endian), header.e_phentsize(endian)),
    );
    let dynamic = (header
        .program_headers(endian, head)
        .unwrap_or_default()
        .iter())
    .find(|segment| segment.p_type(endian) == elf::PT_DYNAMIC)
    .map(|segment| {
        range(
            segment.p_offset(endian).into(),
            segment.p_filesz(endian).into(),
        )
    });
    Some([sections, segments].into_iter().chain(dynamic).collect())
}

pub(super) fn layout<'a, Elf, R>(data: R) -> Read<Layout>
where
    Elf: FileHeader<Endian = Endianness>,
    R: ReadRef<'a>,
{
    let header = Elf::parse(data).map_err(bad_table)?;
    let endian = header.endian().map_err(bad_table)?;
    let len = data.len().unwrap_or(0);
    let mut layout = Layout {
        cpu: Some(match header.e_machine(endian) {
            elf::EM_X86_64 => "x86_64",
            elf::EM_386 => "x86",
            elf::EM_AARCH64 => "aarch64",
            elf::EM_ARM => "arm",
            elf::EM_PPC64 => "powerpc64",
            _ => "other",
        }),
        is_object: header.e_type(endian) == elf::ET_REL,
        ..Layout::default()
    };
    let sections = header.section_headers(endian, data).map_err(bad_table)?;
    // A table may hold only its null entry.
    if sections.len() < 2 {
        for segment in header.program_headers(endian, data).map_err(bad_table)? {
            let (start, size) = segment.file_range(endian);
            within(start, size, len)?;
        }
        return Ok(layout);
    }

    let place = |section: &Elf::SectionHeader| {
        let (start, size) = section.file_range(endian).unwrap_or_default();
        within(start, size, len)
    };
    let strings = |index: u32| {
        let table = sections.get(index as usize);
        let table = table.filter(|table| table.sh_type(endian) == elf::SHT_STRTAB);
        place(table.ok_or_else(|| bad_table("a table of names is missing"))?)
    };
    let string = |table: &Range<u64>, offset: u64| {
        let start = table.start.saturating_add(offset);
        if start >= table.end {
            return Err(bad_table("a name lies outside its table"));
        }
        // Only a name of several kilobytes fails here, and none of those matters.
        Ok(data
            .read_bytes_at_until(start..table.end, 0)
            .unwrap_or_default())
    };
    let names = strings(header.shstrndx(endian, data).map_err(bad_table)?)?;
    (layout.sections, layout.names) = (Some(Vec::new()), names.clone());
    for section in sections {
        let place = place(section)?;
        let is_code = section.sh_flags(endian).contains(elf::SHF_EXECINSTR);
        let is_table = matches!(
            section.sh_type(endian),
            elf::SHT_SYMTAB | elf::SHT_DYNSYM | elf::SHT_RELA
        );
        let is_loaded = section.sh_flags(endian).contains(elf::SHF_ALLOC);
        if (is_code || is_table || !is_loaded) && place.end - place.start >= WORTH_SKIPPING_BYTES {
            layout.not_data.push(place.clone());
        }
        match section.sh_type(endian) {
            elf::SHT_PROGBITS if !is_code => {
                layout.add_section(string(&names, section.sh_name(endian).into())?, place);
            }
            elf::SHT_DYNAMIC
                if layout.libraries.is_empty() && place.end - place.start < 1 << 20 =>
            {
                // A file that has been stripped down to its debug information has no such table.
                let Ok(table) = strings(section.sh_link(endian)) else {
                    continue;
                };
                // archfit's tables give glibc and libstdc++ versions only for Arm machines.
                let size = (table.end - table.start).min(limits::TABLE_BYTES / 4);
                if matches!(layout.cpu, Some("aarch64" | "arm")) {
                    layout.needs = SymbolVersion::newest_in(
                        data.read_bytes_at(table.start, size).unwrap_or_default(),
                    );
                }
                let entries = section.data_as_array::<Elf::Dyn, _>(endian, data);
                for entry in entries.unwrap_or_default() {
                    if entry.d_tag(endian) == elf::DT_NEEDED {
                        let name = String::from_utf8_lossy(string(&table, entry.val(endian))?);
                        layout
                            .libraries
                            .extend((!name.is_empty()).then(|| name.into()));
                    }
                }
            }
            _ => {}
        }
    }
    Ok(layout)
}
