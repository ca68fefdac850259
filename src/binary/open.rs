//! From the first bytes of a file or member to the reader for its format.

use std::path::Path;
use std::sync::Arc;

use super::archive::{self, image, oci};
use super::claim::Claim;
use super::content::{Content, Listing, ListingKind};
use super::context::Context;
use super::fault::{Fault, Read};
use super::format::{self, Format};
use super::job::Job;
use super::limits::Allowance;
use super::native;
use super::package::{Manifest, record};
use super::source::{Cursor, Span};

/// How many bytes to look at to recognise PTX, which may start with a long licence comment.
const LONG_HEAD_BYTES: usize = 64 << 10;
/// An empty tar is padded with zeros up to this size.
const EMPTY_TAR_BYTES: usize = 10240;

const WHAT_TO_NAME: &str =
    "name a binary, package, tar, container image or folder; if this is one, it is damaged";

pub(super) fn context<'a>(job: &'a Job<'a>, allowance: &'a Allowance) -> Context<'a> {
    Context {
        job,
        depth: 0,
        read_member: member,
        read_contents: contents,
        allowance,
    }
}

/// Reads a file on disk. One that the user named must be of a known format.
pub(super) fn file(path: &Path, is_named: bool, job: &Job<'_>) -> Content {
    let read = || {
        // Opening a FIFO would block for ever.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(
                Fault::unsupported("it is not a regular file").with_help("name a file on disk")
            );
        }
        let file = std::fs::File::open(path)?;
        let mut cursor = Cursor::on_disk(Span::new(file, metadata.len(), job.bytes_done.clone()));
        let allowance = Allowance::for_file(metadata.len());
        let context = context(job, &allowance);
        let name = crate::host::files::slashed(path);
        if is_named {
            cursor.peek(LONG_HEAD_BYTES)?;
        }
        match member(&name, &mut cursor, context)? {
            known @ (Content::Binary(_) | Content::Archive(_)) => Ok(known),
            Content::Unread(why) if is_named => {
                Err(Fault::unsupported(why).with_help("name the files that hold the code"))
            }
            _ if is_named => Err(Fault::unsupported(
                "it is not a program, library, object or archive",
            )
            .with_help(WHAT_TO_NAME)),
            other => Ok(other),
        }
    };
    read().into()
}

/// Reads what starts at the cursor. A stream is read to its end if its bytes matter.
fn member(name: &str, cursor: &mut Cursor<'_>, context: Context<'_>) -> Read<Content> {
    #[cfg(feature = "archives")]
    if image::may_be_layer(name) {
        let head = cursor.peek(Format::HEAD_BYTES)?;
        let is_packed = matches!(Format::of(head), Some(Format::Tar | Format::Compressed(_)));
        if is_packed || head.iter().all(|&byte| byte == 0) {
            return archive::digest::read_layer(name, cursor, context);
        }
    }
    contents(name, cursor, context)
}

/// Like [`member`], but never computes the digest of a container layer.
fn contents(name: &str, cursor: &mut Cursor<'_>, context: Context<'_>) -> Read<Content> {
    let is_ptx = name.ends_with(".ptx");
    let head = cursor.peek(if is_ptx {
        LONG_HEAD_BYTES
    } else {
        Format::HEAD_BYTES
    })?;
    let Some(format) = Format::of(head) else {
        let lines = context
            .job
            .wanted
            .linking
            .and_then(|_| record::read(name, cursor));
        return lines.map_or_else(
            || unrecognised(name, cursor),
            |lines| Ok(Content::Lines(lines)),
        );
    };
    context.expect_rest(cursor)?;
    let content = match format {
        Format::Native(kind) => {
            let file =
                native::read(name, kind, cursor, context.decoding()).map_err(Fault::in_binary)?;
            Content::Binary(Arc::new(if context.job.wanted.packs_names {
                file.with_packed_names()
            } else {
                file
            }))
        }
        Format::Ar => archive::ar::read(cursor, context.inside()?).map_err(Fault::in_binary)?,
        Format::ThinAr => {
            Content::Unread("it is a thin archive, which only points at its members".into())
        }
        packed => match unpack(packed, name, cursor, context.inside()?)? {
            Content::Other => return Ok(Content::Other),
            content => content,
        },
    };
    cursor.finish()?;
    Ok(content)
}

#[cfg(feature = "archives")]
fn unpack(
    format: Format,
    name: &str,
    cursor: &mut Cursor<'_>,
    inside: Context<'_>,
) -> Read<Content> {
    Ok(Content::Archive(match (format, cursor.span()) {
        (Format::Compressed(method), _) => {
            return archive::compressed::read(name, method, cursor, inside);
        }
        (Format::Tar, _) => archive::tar::read(cursor, inside)?,
        (Format::ZipApplication, _) => {
            let head = cursor.peek(Format::HEAD_BYTES)?;
            let line = head.len() - format::after_first_line(head).len();
            cursor.skip_to(line as u64)?;
            archive::zip_stream::read(cursor, inside)?
        }
        (_, Some(span)) => archive::zip::read(&span, inside)?,
        (_, None) => archive::zip_stream::read(cursor, inside)?,
    }))
}

#[cfg(not(feature = "archives"))]
fn unpack(_: Format, _: &str, _: &mut Cursor<'_>, _: Context<'_>) -> Read<Content> {
    Err(Fault::unsupported("it is an archive").with_help("turn on archfit's feature `archives`"))
}

fn unrecognised(name: &str, cursor: &mut Cursor<'_>) -> Read<Content> {
    if let Some(manifest) = Manifest::read(name, cursor)? {
        return Ok(Content::Manifest(Box::new(manifest)));
    } else if oci::may_be_document(name, cursor)? {
        return image::document(name, cursor);
    } else if image::may_be_layer(name) && cursor.peek(1)?.is_empty() {
        // Container runtimes accept an empty file as a layer with no files.
        return Ok(Content::Archive(Listing::new(ListingKind::Tar)));
    }
    if cursor
        .peek(Format::HEAD_BYTES)?
        .starts_with(&[0; Format::HEAD_BYTES])
    {
        let all = cursor.peek(EMPTY_TAR_BYTES + 1)?;
        let may_be_tar = matches!(Claim::of(name), Claim::Archive | Claim::Nothing);
        if may_be_tar && all.len() <= EMPTY_TAR_BYTES && all.iter().all(|&byte| byte == 0) {
            return Ok(Content::Archive(Listing::new(ListingKind::Tar)));
        }
    }
    Claim::of(name).unmet(name, cursor.peek(Format::HEAD_BYTES)?)
}
