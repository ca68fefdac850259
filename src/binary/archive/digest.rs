//! Reading a layer of a container image while computing its digest.

use std::io::{self, Read as _};

use sha2::{Digest, Sha256, Sha512};

use super::remembered::RememberedLayer;
use super::{compressed, relay};
use crate::binary::content::{Content, ListingKind};
use crate::binary::context::Context;
use crate::binary::fault::{Fault, Read};
use crate::binary::format::Format;
use crate::binary::member_name::digest_in;
use crate::binary::source::Cursor;
use crate::host::parallel::beside;

/// Reads the layer at the cursor, unless the cache has it. Its digest is stored in the resulting listing.
pub(in crate::binary) fn read_layer(
    name: &str,
    cursor: &mut Cursor<'_>,
    context: Context<'_>,
) -> Read<Content> {
    let Some(remembered) =
        digest_in(name).and_then(|it| RememberedLayer::new(it, context.job.wanted))
    else {
        return read_and_hash(name, cursor, context);
    };
    let file_state = cursor.span().and_then(|it| it.state());
    let content = match remembered.get() {
        Some(known)
            if file_state
                .as_ref()
                .is_some_and(|it| remembered.was_checked_in(it)) =>
        {
            return Ok(known);
        }
        // This copy of the layer may be damaged, though another was sound.
        Some(known) => {
            let digest = match cursor.span() {
                Some(span) => Hashing::new(span, name).finish()?,
                None => Hashing::new(&mut *cursor, name).finish()?,
            };
            match (Some(&*digest) == digest_in(name), cursor.span()) {
                (true, _) => known,
                // Reading it says what the damage is, as it would with an empty cache.
                (false, Some(_)) => read_and_hash(name, cursor, context)?,
                (false, None) => {
                    return Err(Fault::damaged("this layer does not match its digest"));
                }
            }
        }
        None => remembered.read(context, |context| read_and_hash(name, cursor, context))?,
    };
    if let (Content::Archive(tar), Some(state)) = (&content, file_state)
        && tar.digest.as_deref() == digest_in(name)
    {
        remembered.note_checked_in(&state);
    }
    Ok(content)
}

fn read_and_hash(name: &str, cursor: &mut Cursor<'_>, context: Context<'_>) -> Read<Content> {
    let is_compressed = matches!(
        Format::of(cursor.peek(Format::HEAD_BYTES)?),
        Some(Format::Compressed(_))
    );
    let Some(span) = cursor.span().filter(|_| !is_compressed) else {
        let len = cursor.len();
        return read_streamed_layer(name, cursor, len, context);
    };
    // Most of a plain tar on disk is skipped by its reader, so another core reads it again to hash it.
    let (digest, content) = beside(
        || Hashing::new(span, name).finish(),
        || (context.read_contents)(name, cursor, context),
    );
    Ok(with_digest(content?, name, digest?))
}

/// Reads a layer in one pass. This thread hashes it, a second inflates
/// it, and a third searches it.
pub(in crate::binary) fn read_streamed_layer(
    name: &str,
    stream: impl io::Read,
    len: Option<u64>,
    context: Context<'_>,
) -> Read<Content> {
    let (inlet, mut outlet) = relay::ends();
    let read = move || {
        let mut head = Vec::new();
        let mut start = outlet.by_ref().take(Format::HEAD_BYTES as u64);
        start.read_to_end(&mut head)?;
        let mut whole = head.chain(&mut outlet);
        let content = match Format::of(&head) {
            Some(Format::Compressed(method)) => {
                compressed::read_relayed(name, method, || whole, context.inside()?)
            }
            _ => (context.read_contents)(name, &mut Cursor::stream(&mut whole, len), context),
        }?;
        // The digest covers the padding too, and an error in it must come out.
        Cursor::stream(&mut outlet, None).finish()?;
        Read::Ok(content)
    };
    let mut hashing = Hashing::new(stream, name);
    let (content, ()) = beside(read, || inlet.pour(Ok(&mut hashing)));
    Ok(with_digest(content?, name, hashing.finish()?))
}

fn with_digest(mut content: Content, name: &str, digest: String) -> Content {
    if let Content::Archive(listing) = &mut content {
        // umoci omits tar's end-of-archive marker. A matching digest proves that nothing is missing.
        if listing.kind == ListingKind::OpenEndedTar && digest_in(name) == Some(&digest) {
            listing.kind = ListingKind::Tar;
        }
        listing.digest = Some(digest);
    }
    content
}

enum Hasher {
    Sha256(Sha256),
    Sha512(Sha512),
}

impl Hasher {
    fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(hasher) => hasher.update(bytes),
            Self::Sha512(hasher) => hasher.update(bytes),
        }
    }
}

struct Hashing<R> {
    input: R,
    hasher: Hasher,
}

impl<R: io::Read> Hashing<R> {
    /// The hash function is that of the digest in the layer's `name`.
    fn new(input: R, name: &str) -> Self {
        let hasher = match digest_in(name).map(str::len) {
            Some(128) => Hasher::Sha512(Sha512::new()),
            _ => Hasher::Sha256(Sha256::new()),
        };
        Self { input, hasher }
    }

    /// Reads what is left, and gives the digest in hexadecimal.
    fn finish(mut self) -> io::Result<String> {
        Cursor::stream(&mut self, None).finish()?;
        let bytes = match self.hasher {
            Hasher::Sha256(hasher) => hasher.finalize().to_vec(),
            Hasher::Sha512(hasher) => hasher.finalize().to_vec(),
        };
        Ok(crate::words::hexadecimal(&bytes))
    }
}

impl<R: io::Read> io::Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
