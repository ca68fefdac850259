//! Finds GPUs in Linux's /proc and /sys. Neither gives a compute capability, so that comes from the catalog.
//!
//! ```text
//! /proc/driver/nvidia/version              NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.14  …
//! /proc/driver/nvidia/gpus/*/information   Model:           Tesla T4
//! /sys/bus/pci/devices/*/vendor            0x10de
//! ```
//!
//! The files in /sys are defined at <https://docs.kernel.org/PCI/sysfs-pci.html>.

use std::path::Path;

use super::{Answer, Sighting};
use crate::catalog::{Catalog, NVIDIA};
use crate::host::{env, files};

const BUS: &str = "sys/bus/pci/devices";
/// The PCI classes of VGA and 3D controllers. NVIDIA also makes audio functions, bridges and switches.
const GPU_CLASSES: [u32; 2] = [0x0300, 0x0302];

pub(super) fn host_name(root: &Path) -> Option<String> {
    let name = std::fs::read_to_string(root.join("proc/sys/kernel/hostname")).ok();
    name.map(|name| name.trim().to_owned())
        .or_else(|| env::text("COMPUTERNAME"))
}

pub(super) fn ask_module(root: &Path) -> Answer {
    let folder = root.join("proc/driver/nvidia");
    let version = std::fs::read_to_string(folder.join("version")).unwrap_or_default();
    let mut words = version
        .lines()
        .next()
        .unwrap_or_default()
        .split_whitespace();
    let sighting = |gpu: &std::path::PathBuf| {
        let information = std::fs::read_to_string(gpu.join("information")).unwrap_or_default();
        let field = |label| {
            information
                .lines()
                .find_map(|line| line.strip_prefix(label))
                .map(str::trim)
        };
        Sighting {
            device: number(&root.join(BUS).join(files::name(gpu)), "device")
                .and_then(|id| id.try_into().ok()),
            uuid: field("GPU UUID:").map(String::from),
            ..Sighting::named(
                field("Model:")
                    .filter(|model| *model != "Unknown")
                    .unwrap_or_default(),
            )
        }
    };
    Answer {
        gpus: files::children(&folder.join("gpus"))
            .iter()
            .map(sighting)
            .collect(),
        driver: words
            .find(|word| word.contains('.') && Catalog::branch_in(word).is_some())
            .map(String::from),
        ..Answer::default()
    }
}

pub(super) fn ask_bus(root: &Path) -> Answer {
    let sighting = |device: &std::path::PathBuf| {
        let is_gpu = number(device, "vendor")? == u32::from(NVIDIA)
            && GPU_CLASSES.contains(&(number(device, "class")? >> 8));
        is_gpu.then(|| Sighting {
            device: number(device, "device").and_then(|id| id.try_into().ok()),
            ..Sighting::default()
        })
    };
    let is_container = [".dockerenv", "run/.containerenv"]
        .iter()
        .any(|sign| root.join(sign).exists());
    let why = if is_container {
        "this container was not given them (`docker run --gpus all` does that)"
    } else {
        "NVIDIA's driver is not installed or not loaded"
    };
    Answer {
        gpus: files::children(&root.join(BUS))
            .iter()
            .filter_map(sighting)
            .collect(),
        doubts: vec![format!(
            "the GPUs were found on the PCI bus alone, so CUDA cannot use them yet: {why}"
        )],
        ..Answer::default()
    }
}

fn number(device: &Path, name: &str) -> Option<u32> {
    let text = std::fs::read_to_string(device.join(name)).ok()?;
    u32::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()
}
