//! The fat binary format: containers of images, each with a header and a payload.
//!
//! NVIDIA does not document it. The layout here was read from the output of CUDA 9 to 13.5, and the
//! tests hold it against cuobjdump. Integers are little-endian.

use std::borrow::Cow;
use std::io::Read;

use super::{Damage, Detail, Image, Module, Payload, cubin, ptx};
use crate::arch::{Arch, Code, Sm, Suffix};

pub(super) const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
const MOST_DECODED_BYTES: u64 = 1 << 30;
/// No LZ4 block expands further than this.
const LZ4_MOST_RATIO: u64 = 256;

/// Offsets in a container's header.
mod container {
    pub(super) const VERSION: usize = 4;
    pub(super) const HEADER_SIZE: usize = 6;
    pub(super) const ENTRIES_SIZE: usize = 8;
    pub(super) const LEAST_SIZE: u64 = 16;
}

/// Offsets in an entry's header.
mod entry {
    pub(super) const KIND: usize = 0;
    pub(super) const HEADER_SIZE: usize = 4;
    pub(super) const PADDED_SIZE: usize = 8;
    pub(super) const COMPRESSED_SIZE: usize = 16;
    pub(super) const MINOR_VERSION: usize = 24;
    pub(super) const MAJOR_VERSION: usize = 26;
    pub(super) const ARCH: usize = 28;
    pub(super) const FLAGS: usize = 40;
    pub(super) const DECODED_SIZE: usize = 56;
    pub(super) const LEAST_SIZE: u64 = 64;
}

mod kind {
    pub(super) const PTX: u16 = 1;
    pub(super) const CUBIN: u16 = 2;
    pub(super) const LTO: u16 = 8;
}

mod flag {
    pub(super) const ZLIB: u64 = 0x1000;
    pub(super) const LZ4: u64 = 0x2000;
    pub(super) const ZSTD: u64 = 0x8000;
    pub(super) const EXACT: u64 = 0x10_0000;
    pub(super) const FAMILY: u64 = 0x20_0000;
}

/// The modules of a section or file that holds nothing else but zero padding.
pub(super) fn modules(bytes: &[u8], detail: Detail) -> Result<Vec<Module>, Damage> {
    let (mut modules, mut offset) = (Vec::new(), 0);
    while let Some(padding) = bytes[offset..].iter().position(|&byte| byte != 0) {
        offset += padding;
        let at = |damage: &str| format!("the fat binary at offset {offset:#x} {damage}");
        let (entries, length) = split(&bytes[offset..]).map_err(at)?;
        modules.push(module(&entries, detail).map_err(|damage| at(&format!("has {damage}")))?);
        offset += length;
    }
    Ok(modules)
}

/// The modules anywhere in a file that has no section table.
pub(super) fn search(bytes: &[u8], detail: Detail) -> Result<Vec<Module>, Damage> {
    let (mut modules, mut offset) = (Vec::new(), 0);
    while let Some(distance) = memchr::memmem::find(&bytes[offset..], &MAGIC) {
        offset += distance;
        match split(&bytes[offset..]) {
            Ok((entries, length)) => {
                modules.push(module(&entries, detail)?);
                offset += length;
            }
            Err(_) => offset += MAGIC.len(),
        }
    }
    Ok(modules)
}

/// A cubin or PTX file, as a module.
pub(super) fn lone_image(code: Code, bytes: &[u8], detail: Detail) -> Result<Module, Damage> {
    module(
        &[Entry {
            payload: Payload::Code(code),
            ptx_version: None,
            flags: 0,
            stored: bytes,
            decoded_size: 0,
        }],
        detail,
    )
}

struct Entry<'a> {
    payload: Payload,
    ptx_version: Option<(u16, u16)>,
    flags: u64,
    stored: &'a [u8],
    decoded_size: u64,
}

/// The one bounds-checked way to a number.
fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<u64> {
    let mut wide = [0; 8];
    wide[..N].copy_from_slice(bytes.get(offset..)?.first_chunk::<N>()?);
    Some(u64::from_le_bytes(wide))
}

/// The body that follows a header, and all that follows the body.
fn body(bytes: &[u8], header_size: u64, body_size: u64) -> Option<(&[u8], &[u8])> {
    bytes
        .get(usize::try_from(header_size).ok()?..)?
        .split_at_checked(usize::try_from(body_size).ok()?)
}

/// The entries of the container that `bytes` starts with, and its length.
fn split(bytes: &[u8]) -> Result<(Vec<Entry<'_>>, usize), &'static str> {
    let header_size =
        number::<2>(bytes, container::HEADER_SIZE).filter(|&size| size >= container::LEAST_SIZE);
    let is_container =
        bytes.starts_with(&MAGIC) && number::<2>(bytes, container::VERSION) == Some(1);
    let header_size = header_size
        .filter(|_| is_container)
        .ok_or("has no valid header")?;
    let entries_size = number::<8>(bytes, container::ENTRIES_SIZE);
    let (mut unread, rest) = entries_size
        .and_then(|size| body(bytes, header_size, size))
        .ok_or("is cut short")?;
    let mut entries = Vec::new();
    while !unread.is_empty() {
        let (entry, after) = next_entry(unread).ok_or("has an image that runs past its end")?;
        entries.push(entry);
        unread = after;
    }
    Ok((entries, bytes.len() - rest.len()))
}

fn next_entry(bytes: &[u8]) -> Option<(Entry<'_>, &[u8])> {
    let header_size =
        number::<4>(bytes, entry::HEADER_SIZE).filter(|&size| size >= entry::LEAST_SIZE)?;
    let (padded, rest) = body(bytes, header_size, number::<8>(bytes, entry::PADDED_SIZE)?)?;
    let flags = number::<8>(bytes, entry::FLAGS)?;
    let suffix = match flags {
        _ if flags & flag::EXACT != 0 => Suffix::Exact,
        _ if flags & flag::FAMILY != 0 => Suffix::Family,
        _ => Suffix::Plain,
    };
    let arch = Arch {
        sm: Sm::from_number(number::<4>(bytes, entry::ARCH)? as u32),
        suffix,
    };
    let payload = match number::<2>(bytes, entry::KIND)? as u16 {
        kind::PTX => Payload::Code(Code::ptx(arch)),
        kind::CUBIN => Payload::Code(Code::sass(arch)),
        kind::LTO => Payload::Lto,
        other => Payload::Unknown(other),
    };
    let version = (
        number::<2>(bytes, entry::MAJOR_VERSION)? as u16,
        number::<2>(bytes, entry::MINOR_VERSION)? as u16,
    );
    let ptx_version = matches!(payload, Payload::Code(code) if code.is_ptx()).then_some(version);
    let stored = match number::<4>(bytes, entry::COMPRESSED_SIZE)? {
        0 => padded,
        exact => padded.get(..exact as usize)?,
    };
    Some((
        Entry {
            payload,
            ptx_version,
            flags,
            stored,
            decoded_size: number::<8>(bytes, entry::DECODED_SIZE)?,
        },
        rest,
    ))
}

impl Entry<'_> {
    fn decode(&self) -> Result<Cow<'_, [u8]>, Damage> {
        let size = self.decoded_size;
        if self.flags & (flag::LZ4 | flag::ZSTD | flag::ZLIB) == 0 {
            return Ok(self.stored.into());
        } else if size > MOST_DECODED_BYTES {
            return Err(format!("it claims {size} bytes, over the 1 GiB limit"));
        }
        // Streams grow their buffer as they go, so a false size allocates nothing.
        let drain = |stream: &mut dyn Read| {
            let mut bytes = Vec::new();
            stream
                .take(size + 1)
                .read_to_end(&mut bytes)
                .ok()
                .map(|_| bytes)
        };
        let decoded = if self.flags & flag::LZ4 != 0 {
            let is_possible = size <= self.stored.len() as u64 * LZ4_MOST_RATIO;
            is_possible
                .then(|| lz4_flex::block::decompress(self.stored, size as usize).ok())
                .flatten()
        } else if self.flags & flag::ZSTD != 0 {
            zstd::Decoder::with_buffer(self.stored)
                .ok()
                .and_then(|decoder| drain(&mut decoder.single_frame()))
        } else {
            drain(&mut flate2::bufread::ZlibDecoder::new(self.stored))
        };
        decoded
            .filter(|bytes| bytes.len() as u64 == size)
            .map(Cow::Owned)
            .ok_or_else(|| "it does not decompress".to_owned())
    }
}

fn module(entries: &[Entry<'_>], detail: Detail) -> Result<Module, Damage> {
    let image = |entry: &Entry<'_>| Image {
        payload: entry.payload,
        ptx_version: entry.ptx_version,
        kernels: Vec::new(),
    };
    let mut module = Module {
        images: entries.iter().map(image).collect(),
        kernel_names: Vec::new(),
    };
    for (entry, image) in entries.iter().zip(&mut module.images) {
        let Payload::Code(code) = entry.payload else {
            continue;
        };
        let wants_names = detail != Detail::Images && module.kernel_names.is_empty();
        let wants_resources = detail == Detail::Kernels && !code.is_ptx();
        if !wants_names && !wants_resources {
            continue;
        }
        let bad_image = |damage: Damage| format!("a bad {code} image: {damage}");
        let bytes = entry.decode().map_err(bad_image)?;
        if wants_resources {
            image.kernels = cubin::kernels(&bytes, code).map_err(bad_image)?;
        }
        if wants_names {
            module.kernel_names = if code.is_ptx() {
                ptx::kernel_names(&bytes)
            } else {
                cubin::kernel_names(&bytes).map_err(bad_image)?
            };
        }
    }
    Ok(module)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &[u8] = b".version 8.0\n.target sm_80\n.visible .entry fill(\n)\n{ ret; }\n";

    fn container(kind: u16, flags: u64, stored: &[u8], decoded_size: u64) -> Vec<u8> {
        let mut header = [0; 64];
        let padded = stored.len().next_multiple_of(8) as u64;
        for (offset, value) in [
            (entry::KIND, kind.into()),
            (entry::HEADER_SIZE, 64),
            (entry::PADDED_SIZE, padded),
            (entry::COMPRESSED_SIZE, stored.len() as u64),
            (entry::ARCH, 80),
            (entry::FLAGS, flags),
            (entry::DECODED_SIZE, decoded_size),
        ] {
            header[offset..offset + 8].copy_from_slice(&u64::to_le_bytes(value));
        }
        let mut bytes = [
            &MAGIC[..],
            &[1, 0, 16, 0],
            &(64 + padded).to_le_bytes(),
            &header,
            stored,
        ]
        .concat();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        bytes
    }

    /// No installable nvcc writes zlib.
    #[test]
    fn the_oldest_compression_is_read() {
        let mut stored = Vec::new();
        flate2::read::ZlibEncoder::new(PTX, Default::default())
            .read_to_end(&mut stored)
            .unwrap();
        let found = modules(
            &container(kind::PTX, flag::ZLIB, &stored, PTX.len() as u64),
            Detail::KernelNames,
        )
        .unwrap();
        assert_eq!(found[0].kernel_names, ["fill"]);
    }

    #[test]
    fn a_false_decoded_size_is_damage() {
        let stored = lz4_flex::block::compress(PTX);
        for size in [1, PTX.len() as u64 + 1, 1 << 29, u64::MAX] {
            assert!(
                modules(
                    &container(kind::PTX, flag::LZ4, &stored, size),
                    Detail::KernelNames
                )
                .is_err(),
                "{size}"
            );
        }
    }

    #[test]
    fn an_unknown_kind_is_kept_and_stepped_over() {
        let bytes = [
            container(0x4000, 0, b"?", 0),
            vec![0; 8],
            container(kind::PTX, 0, PTX, 0),
        ]
        .concat();
        let found = modules(&bytes, Detail::KernelNames).unwrap();
        assert_eq!(found[0].images[0].payload, Payload::Unknown(0x4000));
        assert_eq!(found[1].kernel_names, ["fill"]);
    }
}
