//! How much archfit reads before it refuses. Each limit is far above what real packages need.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::fault::{Fault, Read};

/// How deep archives and compressed streams may nest. A wheel in a gzipped `docker save` takes five levels.
pub(super) const NESTING: u8 = 8;

/// A file on disk may unpack to this many times its size...
const EXPANSION: u64 = 100;
/// ...or to this many bytes, if that is more.
const FREE_UNPACKED_BYTES: u64 = 256 << 20;

pub(super) const IMAGE_BYTES: u64 = 1 << 30;
const IMAGE_EXPANSION: u64 = 1000;
const FREE_IMAGE_BYTES: u64 = 64 << 20;

/// The bytes charged to the unpacking limit for each kernel, so that many short names cannot fill the memory.
pub(super) const KERNEL_BYTES: u64 = 1 << 10;

/// The most modules and images in one binary, or kernels in one image. cuBLASLt has about 10,000 images.
pub(super) const ITEMS_IN_BINARY: usize = 250_000;
/// The most members in one archive, or in all the layers of the container images in it.
pub(super) const MEMBERS: usize = 2_000_000;
/// The largest section table, archive name table or package file list.
pub(super) const TABLE_BYTES: u64 = 64 << 20;
/// The base-2 logarithm of the largest zstd window or xz dictionary: 128 MiB.
pub(super) const WINDOW_BITS: u32 = 27;

/// The budget of unpacked bytes for one file on disk, shared by all the archives and images in it.
pub(super) struct Allowance {
    used: AtomicU64,
    most: u64,
}

impl Allowance {
    pub(super) fn for_file(size: u64) -> Self {
        Self {
            used: AtomicU64::new(0),
            most: size.saturating_mul(EXPANSION).max(FREE_UNPACKED_BYTES),
        }
    }

    pub(super) fn spend(&self, bytes: u64) -> Read<()> {
        _ = self
            .used
            .fetch_update(Relaxed, Relaxed, |used| Some(used.saturating_add(bytes)));
        self.expect(0)
    }

    /// Fails now if `bytes` more would exceed the limit, without spending them.
    pub(super) fn expect(&self, bytes: u64) -> Read<()> {
        let most = self.most;
        if self.used.load(Relaxed).saturating_add(bytes) > most {
            let cause = format!("it unpacks to over {most} bytes, the most for a file of its size");
            return Err(Fault::past_limit(cause));
        }
        Ok(())
    }
}

pub(super) fn image_bytes(stored_size: u64) -> u64 {
    stored_size
        .saturating_mul(IMAGE_EXPANSION)
        .clamp(FREE_IMAGE_BYTES, IMAGE_BYTES)
}
