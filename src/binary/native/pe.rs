//! Windows programs, libraries and objects.

use std::ops::Range;

use object::pe::{self, ImageDosHeader, ImageFileHeader, ImageSectionHeader};
use object::read::coff::CoffHeader;
use object::{LittleEndian as Le, ReadRef};

use super::layout::{Layout, bad_table, within};
use crate::binary::fault::Read;

const SIGNATURE_BYTES: u64 = 4;
/// The table of long names starts with its own length.
const LENGTH_BYTES: u64 = 4;

/// The byte ranges of an object's section table and of the start of its table of long names.
pub(super) fn tables<Coff: CoffHeader>(head: &[u8]) -> Option<Vec<Range<u64>>> {
    let mut start = 0;
    let header = Coff::parse(head, &mut start).ok()?;
    let size = u64::from(header.number_of_sections()) * size_of::<ImageSectionHeader>() as u64;
    let names = long_names(header);
    Some(vec![start..start + size, names..names + LENGTH_BYTES])
}

fn long_names<Coff: CoffHeader>(header: &Coff) -> u64 {
    let symbols = u64::from(header.number_of_symbols()) * size_of::<Coff::SymbolBytes>() as u64;
    u64::from(header.pointer_to_symbol_table()) + symbols
}

pub(super) fn image_layout<'a, R: ReadRef<'a>>(data: R) -> Read<Layout> {
    let stub = ImageDosHeader::parse(data).map_err(bad_table)?;
    let start = u64::from(stub.nt_headers_offset()) + SIGNATURE_BYTES;
    layout::<ImageFileHeader, R>(data, start, false)
}

pub(super) fn object_layout<'a, Coff: CoffHeader, R: ReadRef<'a>>(data: R) -> Read<Layout> {
    layout::<Coff, R>(data, 0, true)
}

fn layout<'a, Coff, R>(data: R, mut offset: u64, is_object: bool) -> Read<Layout>
where
    Coff: CoffHeader,
    R: ReadRef<'a>,
{
    let header = Coff::parse(data, &mut offset).map_err(bad_table)?;
    let len = data.len().unwrap_or(0);
    let mut layout = Layout {
        cpu: Some(match header.machine() {
            pe::IMAGE_FILE_MACHINE_AMD64 => "x86_64",
            pe::IMAGE_FILE_MACHINE_I386 => "x86",
            pe::IMAGE_FILE_MACHINE_ARM64 => "aarch64",
            _ => "other",
        }),
        is_for_windows: true,
        is_object,
        sections: Some(Vec::new()),
        ..Layout::default()
    };
    let names = long_names(header);
    if is_object && header.pointer_to_symbol_table() != 0 {
        let length = data.read_at::<object::U32<Le>>(names);
        let length = length.map_err(|()| bad_table("the symbol table is cut short"))?;
        within(names, length.get(Le).into(), len)?;
    }
    for section in header.sections(data, offset).map_err(bad_table)?.iter() {
        let (start, mut size) = section.coff_file_range().unwrap_or_default();
        within(start.into(), size.into(), len)?;
        if !is_object {
            // Anything past the section's virtual size is padding.
            size = size.min(section.virtual_size.get(Le));
        }
        let name = match section.name_offset() {
            Ok(Some(offset)) => data
                .read_bytes_at_until(names + u64::from(offset)..len, 0)
                .unwrap_or_default(),
            _ => section.raw_name(),
        };
        layout.add_section(name, within(start.into(), size.into(), len)?);
    }
    Ok(layout)
}
