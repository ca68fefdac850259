//! Architectures, the compatibility rule and the launch-fit rule. No I/O.

mod abi;
mod compat;
pub(crate) mod launch;
mod list_entry;
mod serial;
mod sm;
mod version;

pub(crate) use abi::SymbolVersion;
pub(crate) use compat::{Architectures, Mismatch, SmFacts, Support};
pub(crate) use list_entry::{Ending, ListEntry};
pub(crate) use sm::{Arch, Suffix};
pub use sm::{Code, Sm};
pub use version::CudaVersion;
