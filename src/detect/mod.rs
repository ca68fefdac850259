//! The GPUs and the driver of this machine.

mod device_tree;
mod nvidia_smi;

use std::path::Path;

use serde::Serialize;

use crate::catalog::{Catalog, Gpu};

/// What was found on this machine.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Machine {
    /// Empty where no GPU was found.
    pub gpus: Vec<Gpu>,
    /// The driver's version, such as `550.54.14`.
    pub driver: Option<String>,
    /// Why a source that is present gave no answer, or only part of one.
    pub problems: Vec<String>,
}

/// Finds this machine's GPUs through nvidia-smi and, on a Jetson, the device tree.
pub fn detect() -> Machine {
    let catalog = Catalog::builtin();
    let mut machine = nvidia_smi::ask(catalog);
    device_tree::add_board(catalog, Path::new("/proc/device-tree"), &mut machine.gpus);
    machine
}
