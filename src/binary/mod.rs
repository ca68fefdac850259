//! Reading device code out of binaries, with no toolkit.

mod container;
mod cubin;
mod fatbin;
mod inventory;
mod native;
mod ptx;
pub(crate) mod symbol;
mod wheel;

pub use container::inspect;
pub(crate) use container::{is_native_file, read_all};
pub use inventory::{BinaryFile, Detail, Inventory, Kernel};
pub(crate) use inventory::{Image, Module, Packaging, Payload};

/// What is wrong with some bytes. The caller knows which file they came from.
type Damage = String;
