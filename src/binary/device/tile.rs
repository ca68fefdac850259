//! Reads the kernel names in Tile IR bytecode, which is laid out as:
//!
//! ```text
//! "\x7fTileIR\0" | version (4 bytes) | sections, each: id, length, optional alignment, body | 0
//! ```

use crate::binary::source::number;

const MAGIC: &[u8] = b"\x7fTileIR\0";
const VERSION_BYTES: usize = 4;
const IS_ALIGNED: u8 = 0x80;

mod section {
    pub(super) const END: u8 = 0;
    pub(super) const STRINGS: u8 = 1;
    pub(super) const FUNCTIONS: u8 = 2;
}

/// The first function's name and every mangled name, or `None` for a layout that archfit does not know.
pub(super) fn kernel_names(bytes: &[u8]) -> Option<Vec<String>> {
    bytes.starts_with(MAGIC).then_some(())?;
    let mut offset = MAGIC.len() + VERSION_BYTES;
    let (mut strings, mut functions) = (&[][..], &[0][..]);
    while let id = *bytes.get(offset)?
        && id != section::END
    {
        offset += 1;
        let len = varint(bytes, &mut offset)?;
        if id & IS_ALIGNED != 0 {
            let alignment = varint(bytes, &mut offset)?;
            offset = offset.checked_next_multiple_of(alignment)?;
        }
        let body = bytes.get(offset..)?.get(..len)?;
        match id & !IS_ALIGNED {
            section::STRINGS => strings = body,
            section::FUNCTIONS => functions = body,
            _ => {}
        }
        offset += len;
    }
    let mut offset = 0;
    if varint(functions, &mut offset)? == 0 {
        return Some(Vec::new());
    }
    let first = varint(functions, &mut offset)?;
    let names = string_table(strings)?.into_iter().enumerate();
    let names = names.filter(|(index, name)| *index == first || name.starts_with(b"_Z"));
    let names: Vec<_> = names
        .map(|(_, name)| String::from_utf8_lossy(name).into_owned())
        .collect();
    (!names.is_empty()).then_some(names)
}

/// Parses the string section: a count, an offset per string, then the text.
fn string_table(table: &[u8]) -> Option<Vec<&[u8]>> {
    let mut offset = 0;
    let count = varint(table, &mut offset)?;
    let (starts, text) = table
        .get(offset.next_multiple_of(4)..)?
        .split_at_checked(count.checked_mul(4)?)?;
    let start = |index: usize| number::<4>(starts, index * 4).map_or(text.len(), |at| at as usize);
    (0..count)
        .map(|index| text.get(start(index)..start(index + 1)))
        .collect()
}

fn varint(bytes: &[u8], offset: &mut usize) -> Option<usize> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = *bytes.get(*offset)?;
        *offset += 1;
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
