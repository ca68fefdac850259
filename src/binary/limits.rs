//! How much archfit reads before it refuses. Each limit is far above what real packages need.

/// Archives and compressions inside each other. A wheel in a gzipped `docker save` takes five.
pub(super) const NESTING: u8 = 8;

/// A file on disk may unpack to this many times its size...
const EXPANSION: u64 = 100;
/// ...or to this many bytes, if that is more.
const FREE_UNPACKED_BYTES: u64 = 256 << 20;

pub(super) const IMAGE_BYTES: u64 = 1 << 30;
const IMAGE_EXPANSION: u64 = 1000;
const FREE_IMAGE_BYTES: u64 = 64 << 20;

/// Modules, images and names of interest in one binary. cuBLASLt has about 10,000.
pub(super) const ITEMS_IN_BINARY: usize = 250_000;
/// Members of one archive.
pub(super) const MEMBERS: usize = 2_000_000;
/// A section table, an archive's name table or a package's list of files.
pub(super) const TABLE_BYTES: u64 = 64 << 20;
/// The window of a zstd stream or the dictionary of an xz stream: 128 MiB.
pub(super) const WINDOW_BITS: u32 = 27;

pub(super) fn unpacked_bytes(file_size: u64) -> u64 {
    file_size.saturating_mul(EXPANSION).max(FREE_UNPACKED_BYTES)
}

pub(super) fn image_bytes(stored_size: u64) -> u64 {
    stored_size
        .saturating_mul(IMAGE_EXPANSION)
        .clamp(FREE_IMAGE_BYTES, IMAGE_BYTES)
}
