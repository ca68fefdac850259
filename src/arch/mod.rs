//! Architectures, the compatibility rule and the launch-fit rule. No I/O.

mod compat;
pub(crate) mod launch;
mod sm;
mod version;

pub(crate) use compat::{Architectures, Mismatch, Support};
pub(crate) use sm::{Arch, Suffix};
pub use sm::{Code, Sm};
pub use version::CudaVersion;
