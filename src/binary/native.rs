//! Compilers' outputs: where each format keeps its device code.

use object::read::archive::ArchiveFile;
use object::{Architecture, Object, ObjectKind, ObjectSection};

use super::{BinaryFile, Damage, Detail, cubin, fatbin, ptx};

/// PE cuts section names to eight bytes.
const MODULE_SECTIONS: [&[u8]; 2] = [b".nv_fatbin", b".nv_fatb"];
const RELOCATABLE_SECTIONS: [&[u8]; 2] = [b"__nv_relfatbin", b"__nv_rel"];
/// gzip, zstd, xz, bzip2, and a static archive that only points at its members.
const UNOPENED: [&[u8]; 5] = [
    b"\x1f\x8b\x08",
    b"\x28\xb5\x2f\xfd",
    b"\xfd7zXZ\0",
    b"BZh",
    b"!<thin>\n",
];

pub(super) enum Format {
    Native(Kind),
    Zip,
    OtherArchive,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Host,
    StaticArchive,
    Fatbin,
    Cubin,
    Ptx,
}

impl Format {
    pub(super) fn of(head: &[u8]) -> Option<Self> {
        let is_pe = || {
            let signature = u32::from_le_bytes(*head.get(0x3c..)?.first_chunk()?);
            Some(head.get(signature as usize..)?.starts_with(b"PE\0\0"))
        };
        Some(match head {
            _ if cubin::is_cubin(head) => Self::Native(Kind::Cubin),
            [0x7f, b'E', b'L', b'F', ..] => Self::Native(Kind::Host),
            [b'M', b'Z', ..] if is_pe() == Some(true) => Self::Native(Kind::Host),
            _ if head.starts_with(b"!<arch>\n") => Self::Native(Kind::StaticArchive),
            _ if head.starts_with(&fatbin::MAGIC) => Self::Native(Kind::Fatbin),
            _ if ptx::target(head).is_some() => Self::Native(Kind::Ptx),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Zip,
            _ if UNOPENED.iter().any(|magic| head.starts_with(magic)) => Self::OtherArchive,
            _ if head.get(257..262) == Some(b"ustar") => Self::OtherArchive,
            _ => return None,
        })
    }
}

pub(super) fn read(kind: Kind, bytes: &[u8], detail: Detail) -> Result<BinaryFile, Damage> {
    let loose = |modules| BinaryFile {
        is_loose: true,
        modules,
        ..BinaryFile::default()
    };
    let file = match kind {
        Kind::Host => host(bytes, detail)?,
        Kind::StaticArchive => static_archive(bytes, detail)?,
        Kind::Fatbin => loose(fatbin::modules(bytes, detail)?),
        Kind::Cubin => loose(vec![fatbin::lone_image(
            cubin::code(bytes)?,
            bytes,
            detail,
        )?]),
        Kind::Ptx => loose(vec![fatbin::lone_image(
            ptx::target(bytes).ok_or("it has no `.target`")?,
            bytes,
            detail,
        )?]),
    };
    Ok(BinaryFile {
        has_resources: detail == Detail::Kernels,
        ..file
    })
}

fn host(bytes: &[u8], detail: Detail) -> Result<BinaryFile, Damage> {
    let unreadable =
        |cause: object::Error| format!("its headers point past its end or make no sense ({cause})");
    let object = object::File::parse(bytes).map_err(unreadable)?;
    let mut file = BinaryFile {
        cpu: cpu(object.architecture()),
        is_object: object.kind() == ObjectKind::Relocatable,
        ..BinaryFile::default()
    };
    for section in object.sections() {
        let (name, data) = (
            section.name_bytes().map_err(unreadable)?,
            section.data().map_err(unreadable)?,
        );
        if name == b".dynstr" {
            let names = data
                .split(|&byte| byte == 0)
                .filter(|name| memchr::memmem::find(name, b".so").is_some());
            file.libraries = names
                .map(|name| String::from_utf8_lossy(name).into_owned())
                .collect();
        }
        let is_relocatable = RELOCATABLE_SECTIONS.contains(&name);
        if is_relocatable || MODULE_SECTIONS.contains(&name) {
            let modules = fatbin::modules(data, detail)
                .map_err(|damage| format!("in section {}, {damage}", name.escape_ascii()))?;
            if is_relocatable && !file.is_object {
                &mut file.relinkable
            } else {
                &mut file.modules
            }
            .extend(modules);
        }
    }
    if object.sections().next().is_none() {
        file.modules = fatbin::search(bytes, detail)?;
    }
    Ok(file)
}

/// An archive counts as the one library that it will become.
fn static_archive(bytes: &[u8], detail: Detail) -> Result<BinaryFile, Damage> {
    let unreadable = |cause: object::Error| cause.to_string();
    let mut file = BinaryFile::default();
    for member in ArchiveFile::parse(bytes).map_err(unreadable)?.members() {
        let member = member.map_err(unreadable)?;
        let data = member.data(bytes).map_err(unreadable)?;
        if object::FileKind::parse(data).is_ok_and(|kind| {
            kind != object::FileKind::CoffImport && kind != object::FileKind::Archive
        }) {
            let object = host(data, detail).map_err(|damage| {
                format!("in member {}, {damage}", member.name().escape_ascii())
            })?;
            file.cpu = file.cpu.or(object.cpu);
            file.modules.extend(object.modules);
        }
    }
    Ok(file)
}

fn cpu(architecture: Architecture) -> Option<&'static str> {
    match architecture {
        Architecture::X86_64 => Some("x86_64"),
        Architecture::I386 => Some("x86"),
        Architecture::Aarch64 => Some("aarch64"),
        Architecture::Arm => Some("arm"),
        Architecture::PowerPc64 => Some("powerpc64"),
        _ => None,
    }
}
