//! From the first bytes of a file or member to the reader for its format.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::archive::{self, image};
use super::content::{Content, Listing, ListingKind};
use super::fault::{Fault, Read};
use super::format::{self, Claim, Format};
use super::job::Job;
use super::package::Manifest;
use super::source::{Cursor, Span};
use super::{limits, native};

/// PTX may start with a long licence.
const LONG_HEAD_BYTES: usize = 64 << 10;
/// An empty tar is padded with zeros up to this size.
const EMPTY_TAR_BYTES: usize = 10240;
/// Libraries for systems without CUDA: Mach-O, its universal form, WebAssembly, AIX.
const FOREIGN_LIBRARIES: [&[u8]; 7] = [
    b"\xcf\xfa\xed\xfe",
    b"\xce\xfa\xed\xfe",
    b"\xfe\xed\xfa",
    b"\xca\xfe\xba",
    b"\0asm",
    b"\x01\xf7",
    b"\x01\xdf",
];

/// The limits that are left at one place inside a file on disk.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub job: &'a Job<'a>,
    depth: u8,
    unpacked: &'a AtomicU64,
    most_unpacked: u64,
}

impl Context<'_> {
    fn inside(self) -> Read<Self> {
        let depth = self.depth + 1;
        if depth > limits::NESTING {
            let cause = format!("archives are nested over {} deep", limits::NESTING);
            return Err(Fault::past_limit(cause));
        }
        Ok(Self { depth, ..self })
    }

    /// Counts bytes that came out of a decompressor.
    pub(super) fn unpack(self, bytes: u64) -> Read<()> {
        self.unpacked.fetch_add(bytes, Relaxed);
        self.expect(0)
    }

    /// Refuses at once what would pass the limit later.
    pub(super) fn expect(self, bytes: u64) -> Read<()> {
        let most = self.most_unpacked;
        if self.unpacked.load(Relaxed).saturating_add(bytes) > most {
            let cause = format!("it unpacks to over {most} bytes, the most for a file of its size");
            return Err(Fault::past_limit(cause));
        }
        Ok(())
    }

    /// As [`Self::expect`], for what a stream says is still to come.
    pub(super) fn expect_rest(self, cursor: &Cursor<'_>) -> Read<()> {
        let rest = cursor.len().filter(|_| cursor.span().is_none());
        self.expect(rest.unwrap_or(0).saturating_sub(cursor.position()))
    }
}

/// Reads a file on disk. One that the user named must be of a known format.
pub(super) fn file(path: &Path, is_named: bool, job: &Job<'_>) -> Content {
    let read = || {
        // Opening a FIFO would block for ever.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(Fault::unsupported("it is not a regular file"));
        }
        let file = std::fs::File::open(path)?;
        let mut cursor = Cursor::on_disk(Span::new(file, metadata.len(), job.bytes_done.clone()));
        let context = Context {
            job,
            depth: 0,
            unpacked: &AtomicU64::new(0),
            most_unpacked: limits::unpacked_bytes(metadata.len()),
        };
        let name = path
            .to_string_lossy()
            .replace(std::path::MAIN_SEPARATOR, "/");
        if is_named {
            cursor.peek(LONG_HEAD_BYTES)?;
        }
        match member(&name, &mut cursor, context)? {
            known @ (Content::Binary(_) | Content::Archive(_)) => Ok(known),
            _ if is_named => Err(Fault::unsupported(
                "it is not a program, library, object, or archive with its members inside",
            )),
            other => Ok(other),
        }
    };
    read().into()
}

/// Reads what starts at the cursor. A stream is read to its end if its bytes matter.
pub(super) fn member(name: &str, cursor: &mut Cursor<'_>, context: Context<'_>) -> Read<Content> {
    let is_ptx = name.ends_with(".ptx");
    let head = cursor.peek(if is_ptx {
        LONG_HEAD_BYTES
    } else {
        Format::HEAD_BYTES
    })?;
    let Some(format) = Format::of(head) else {
        return unrecognised(name, cursor);
    };
    context.expect_rest(cursor)?;
    let content = match format {
        Format::Native(kind) => {
            Content::Binary(Box::new(native::read(kind, cursor, context.job.wanted)?))
        }
        Format::Zip => Content::Archive(match cursor.span() {
            Some(span) => archive::zip::read(&span, context.inside()?)?,
            None => archive::zip_stream::read(cursor, context.inside()?)?,
        }),
        Format::Tar => Content::Archive(archive::tar::read(cursor, context.inside()?)?),
        Format::Ar => archive::ar::read(cursor, context.inside()?)?,
        Format::ThinAr => Content::Unread,
        Format::Compressed(method) => {
            match archive::compressed::read(name, method, cursor, context.inside()?)? {
                Content::Other => return Ok(Content::Other),
                content => content,
            }
        }
    };
    cursor.finish()?;
    Ok(content)
}

fn unrecognised(name: &str, cursor: &mut Cursor<'_>) -> Read<Content> {
    if let Some(manifest) = Manifest::read(name, cursor)? {
        return Ok(Content::Manifest(Box::new(manifest)));
    } else if image::may_be_document(name, cursor)? {
        return image::document(cursor);
    }
    let len = cursor.len();
    let head = cursor.peek(Format::HEAD_BYTES)?;
    let is_foreign = FOREIGN_LIBRARIES
        .iter()
        .any(|magic| head.starts_with(magic));
    let claim = Claim::of(name);
    match claim {
        Claim::Nothing if head.starts_with(&[0; 1024]) && len <= Some(EMPTY_TAR_BYTES as u64) => {
            let all = cursor.peek(EMPTY_TAR_BYTES + 1)?;
            let is_empty_tar = all.len() <= EMPTY_TAR_BYTES && all.iter().all(|&byte| byte == 0);
            let listing = Listing::new(ListingKind::Tar);
            Ok(if is_empty_tar {
                Content::Archive(listing)
            } else {
                Content::Other
            })
        }
        Claim::Nothing => Ok(Content::Other),
        _ if head.starts_with(b"version https://git-lfs") => Err(Fault::damaged(
            "it is a Git LFS pointer, and `git lfs pull` gets the file",
        )),
        // Container runtimes leave empty files where they mount the driver's libraries.
        Claim::Library if head.is_empty() => Ok(Content::Unread),
        // Linker scripts are called `.so` too.
        Claim::Library if is_foreign || format::is_text(head) => Ok(Content::Other),
        // macOS keeps a file's attributes in a `._` twin.
        _ if head.starts_with(b"\0\x05\x16\x07") => Ok(Content::Other),
        Claim::Library => Err(Fault::damaged(
            "it is not a program or library, though named as one",
        )),
        Claim::Package => Err(Fault::damaged(
            "it is not a zip archive, though named as a package",
        )),
    }
}
