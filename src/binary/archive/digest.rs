//! Reading a layer of a container image while computing its digest.

use std::io;

use sha2::{Digest, Sha256, Sha512};

use crate::binary::content::{Content, ListingKind};
use crate::binary::fault::Read;
use crate::binary::member_name::digest_in;
use crate::binary::source::Cursor;

/// Runs `unpack` on the bytes at the cursor and hashes them. The digest is stored in the resulting listing.
pub(in crate::binary) fn read_layer(
    name: &str,
    cursor: &mut Cursor<'_>,
    unpack: impl FnOnce(&mut Cursor<'_>) -> Read<Content>,
) -> Read<Content> {
    let named = digest_in(name);
    let hasher = match named.map(str::len) {
        Some(128) => Hasher::Sha512(Sha512::new()),
        _ => Hasher::Sha256(Sha256::new()),
    };
    let (content, digest) = match cursor.span() {
        // A file on disk can be read twice, so another core hashes it.
        Some(span) => std::thread::scope(|scope| {
            let hashing = scope.spawn(|| Hashing::new(span, hasher).finish());
            let content = unpack(cursor);
            let digest = hashing.join();
            (
                content,
                digest.unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            )
        }),
        None => {
            let len = cursor.len();
            let mut hashing = Hashing::new(cursor, hasher);
            let content = unpack(&mut Cursor::stream(&mut hashing, len));
            (content, hashing.finish())
        }
    };
    let (mut content, digest) = (content?, digest?);
    if let Content::Archive(listing) = &mut content {
        // umoci omits tar's end-of-archive marker. A matching digest proves that nothing is missing.
        if listing.kind == ListingKind::OpenEndedTar && named == Some(&digest) {
            listing.kind = ListingKind::Tar;
        }
        listing.digest = Some(digest);
    }
    Ok(content)
}

enum Hasher {
    Sha256(Sha256),
    Sha512(Sha512),
}

struct Hashing<R> {
    input: R,
    hasher: Hasher,
}

impl<R: io::Read> Hashing<R> {
    fn new(input: R, hasher: Hasher) -> Self {
        Self { input, hasher }
    }

    /// Reads what is left, and gives the digest in hexadecimal.
    fn finish(mut self) -> io::Result<String> {
        Cursor::stream(&mut self, None).finish()?;
        let bytes = match self.hasher {
            Hasher::Sha256(hasher) => hasher.finalize().to_vec(),
            Hasher::Sha512(hasher) => hasher.finalize().to_vec(),
        };
        Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

impl<R: io::Read> io::Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        match &mut self.hasher {
            Hasher::Sha256(hasher) => hasher.update(&buffer[..count]),
            Hasher::Sha512(hasher) => hasher.update(&buffer[..count]),
        }
        Ok(count)
    }
}
