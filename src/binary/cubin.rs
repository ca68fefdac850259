//! Cubins: the ELF files that hold SASS, and each kernel's resources.

use std::collections::HashMap;

use object::LittleEndian as Le;
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, Sym};

use super::{Damage, Kernel, symbol};
use crate::arch::{Arch, Code, Sm, Suffix};

const EM_CUDA: [u8; 2] = 190_u16.to_le_bytes();
const CLASS_OFFSET: usize = 4;
const ABI_OFFSET: usize = 8;
const MACHINE_OFFSET: usize = 18;
/// In `st_other`: a function that the host can launch.
const IS_KERNEL: u8 = 0x10;

/// Attribute ids in `.nv.info`, `.nv.info.<kernel>` and `.nv.compat`.
mod id {
    pub(super) const MAX_THREADS: u8 = 0x05;
    pub(super) const IS_EXACT_ARCH: u8 = 0x09;
    pub(super) const STACK: u8 = 0x12;
    pub(super) const REGISTERS: u8 = 0x2f;
}

pub(super) fn is_cubin(head: &[u8]) -> bool {
    head.starts_with(b"\x7fELF") && head.get(MACHINE_OFFSET..MACHINE_OFFSET + 2) == Some(&EM_CUDA)
}

/// The architecture of a cubin that has no fat binary header to tell it. An `f` suffix leaves no trace.
pub(super) fn code(bytes: &[u8]) -> Result<Code, Damage> {
    let cubin = Cubin::parse(bytes)?;
    let (number, is_exact) = if cubin.abi < 8 {
        // Old cubins use this bit for something else.
        (cubin.flags & 0xff, cubin.flags & 0x8ff == 0x800 + 90)
    } else {
        let says_so = cubin
            .attributes(".nv.compat")?
            .iter()
            .any(|(id, data)| *id == id::IS_EXACT_ARCH && data.first() == Some(&1));
        (cubin.flags >> 8 & 0xff, says_so || cubin.flags & 0x8 != 0)
    };
    Ok(Code::sass(Arch {
        sm: Sm::from_number(number),
        suffix: if is_exact {
            Suffix::Exact
        } else {
            Suffix::Plain
        },
    }))
}

pub(super) fn kernel_names(bytes: &[u8]) -> Result<Vec<String>, Damage> {
    Ok(Cubin::parse(bytes)?
        .kernels
        .into_iter()
        .map(|(_, name)| name)
        .collect())
}

pub(super) fn kernels(bytes: &[u8], arch: Code) -> Result<Vec<Kernel>, Damage> {
    let cubin = Cubin::parse(bytes)?;
    let mut per_symbol = HashMap::new();
    for (id, data) in cubin.attributes(".nv.info")? {
        if let [symbol, value] = words(data)[..] {
            per_symbol.insert((id, symbol), value);
        }
    }
    let kernel = |(index, name): &(u32, String)| {
        let section = |prefix: &str| cubin.sections.get(format!("{prefix}.{name}").as_bytes());
        // CUDA 9 has the count only in the code section's header.
        let registers = per_symbol
            .get(&(id::REGISTERS, *index))
            .copied()
            .or(section(".text").map(|text| text.info >> 24));
        let own = cubin.attributes(&format!(".nv.info.{name}"))?;
        let bound = own.iter().find(|(id, _)| *id == id::MAX_THREADS);
        Ok(Kernel {
            symbol: name.clone(),
            name: symbol::demangle(name),
            arch,
            registers: registers.ok_or_else(|| format!("kernel {name} has no code"))?,
            max_threads: bound
                .map(|(_, data)| words(data).into_iter().fold(1, u32::saturating_mul)),
            // All ones stands for a size that recursion leaves open.
            stack: per_symbol
                .get(&(id::STACK, *index))
                .copied()
                .filter(|&size| size != u32::MAX)
                .unwrap_or(0),
            shared: section(".nv.shared").map_or(0, |shared| shared.size),
        })
    };
    cubin.kernels.iter().map(kernel).collect()
}

fn words(data: &[u8]) -> Vec<u32> {
    data.as_chunks()
        .0
        .iter()
        .copied()
        .map(u32::from_le_bytes)
        .collect()
}

struct Section<'a> {
    /// `None` where the header points past the file, as that of shared memory may.
    data: Option<&'a [u8]>,
    size: u64,
    info: u32,
}

struct Cubin<'a> {
    abi: u8,
    flags: u32,
    sections: HashMap<&'a [u8], Section<'a>>,
    /// Symbol index and name.
    kernels: Vec<(u32, String)>,
}

impl<'a> Cubin<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Damage> {
        if !is_cubin(bytes) {
            return Err("it is not a cubin".to_owned());
        }
        let parse = if bytes[CLASS_OFFSET] == 1 {
            Self::parse_as::<FileHeader32<Le>>
        } else {
            Self::parse_as::<FileHeader64<Le>>
        };
        parse(bytes).map_err(|cause| cause.to_string())
    }

    fn parse_as<Elf: FileHeader<Endian = Le>>(bytes: &'a [u8]) -> object::Result<Self> {
        let header = Elf::parse(bytes)?;
        let table = header.sections(Le, bytes)?;
        let mut cubin = Self {
            abi: bytes[ABI_OFFSET],
            flags: header.e_flags(Le).0,
            sections: HashMap::new(),
            kernels: Vec::new(),
        };
        for section in table.iter() {
            let found = Section {
                data: section.data(Le, bytes).ok(),
                size: section.sh_size(Le).into(),
                info: section.sh_info(Le),
            };
            cubin
                .sections
                .insert(table.section_name(Le, section)?, found);
        }
        let symbols = table.symbols(Le, bytes, elf::SHT_SYMTAB)?;
        for (index, symbol) in symbols.enumerate() {
            if symbol.st_type() == elf::STT_FUNC
                && symbol.st_other().0 & IS_KERNEL != 0
                && !symbol.is_undefined(Le)
            {
                cubin.kernels.push((
                    index.0 as u32,
                    String::from_utf8_lossy(symbols.symbol_name(Le, symbol)?).into_owned(),
                ));
            }
        }
        Ok(cubin)
    }

    /// A section's attributes, as id and data. Each is a format, an id and two bytes, which in
    /// format 4 give the length of the data that follows.
    fn attributes(&self, section: &str) -> Result<Vec<(u8, &'a [u8])>, Damage> {
        let cut = || format!("section {section} is cut short");
        let Some(found) = self.sections.get(section.as_bytes()) else {
            return Ok(Vec::new());
        };
        let (mut rest, mut attributes) = (found.data.ok_or_else(cut)?, Vec::new());
        while let Some((head, after)) = rest.split_first_chunk::<4>() {
            let [format, id, low, high] = *head;
            let data;
            (data, rest) = match format {
                4 => after
                    .split_at_checked(u16::from_le_bytes([low, high]).into())
                    .ok_or_else(cut)?,
                _ => (&head[2..], after),
            };
            attributes.push((id, data));
        }
        Ok(attributes)
    }
}
