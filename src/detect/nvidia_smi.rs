//! Asking nvidia-smi.

use std::path::Path;

use super::Machine;
use crate::arch::Sm;
use crate::catalog::{Catalog, Gpu};
use crate::host::process;

/// WSL keeps it here, which is not on `PATH` under sudo or ssh.
const IN_WSL: &str = "/usr/lib/wsl/lib/nvidia-smi";

pub(super) fn ask(catalog: &Catalog) -> Machine {
    let Ok(program) = which::which("nvidia-smi").or_else(|_| which::which(IN_WSL)) else {
        return Machine::default();
    };
    match listing(&program) {
        Ok(listing) => parse(catalog, &listing),
        Err(why) => Machine {
            problems: vec![format!("nvidia-smi failed: {why}")],
            ..Machine::default()
        },
    }
}

fn listing(program: &Path) -> Result<String, String> {
    let query = |field: &str| {
        let fields = format!("--query-gpu=name,{field},driver_version");
        process::query(program, &[&fields, "--format=csv,noheader"])
            .map_err(|cause| cause.to_string())
    };
    let mut answer = query("compute_cap")?;
    // Drivers up to 470 lack that field.
    if !answer.status.success() && answer.output.contains("compute_cap") {
        answer = query("pci.device_id")?;
    }
    match answer.output.trim().lines().next() {
        _ if answer.status.success() => Ok(answer.output),
        Some("No devices were found") => Ok(String::new()),
        Some(complaint) => Err(complaint.to_owned()),
        None => Err(answer.status.to_string()),
    }
}

/// Reads lines of name, capability or PCI id, and driver.
fn parse(catalog: &Catalog, listing: &str) -> Machine {
    let mut machine = Machine::default();
    for line in listing.lines().filter(|line| !line.trim().is_empty()) {
        let cells: Vec<_> = line.rsplitn(3, ',').map(str::trim).collect();
        let [driver, id, name] = cells[..] else {
            machine.problems.push(format!("nvidia-smi said: {line}"));
            continue;
        };
        let branch = driver
            .split('.')
            .next()
            .and_then(|branch| branch.parse().ok());
        if branch.is_some() {
            machine.driver = Some(driver.to_owned());
        }
        match capability(catalog, id, name) {
            Some(cc) => machine.gpus.push(Gpu {
                driver: branch,
                ..Gpu::new(name, cc)
            }),
            None => machine.problems.push(format!(
                "nvidia-smi lists `{name}`, whose architecture is unknown"
            )),
        }
    }
    machine
}

fn capability(catalog: &Catalog, id: &str, name: &str) -> Option<Sm> {
    // 0x220410DE is the device, then the vendor.
    let device = || u16::from_str_radix(id.strip_prefix("0x")?.get(..4)?, 16).ok();
    Sm::parse(id)
        .or_else(|| Some(catalog.product_with_pci_id(device()?)?.cc))
        .or_else(|| Some(catalog.identify(name).ok()?.first()?.cc))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_capability_beats_the_pci_id_and_that_beats_the_name() {
        let listing = "GeForce RTX 3050, 12.0, 595.45.04\r\nGeForce GT 730, 0x128710DE, 595.45.04\n\nTesla T4, [N/A], N/A\n";
        let machine = parse(Catalog::builtin(), listing);
        assert_eq!(
            crate::words::list(machine.gpus.iter().map(|gpu| gpu.cc)),
            "12.0, 3.5, 7.5"
        );
        assert_eq!(machine.driver.as_deref(), Some("595.45.04"));
    }

    #[test]
    fn a_gpu_that_cannot_be_placed_is_named() {
        let machine = parse(Catalog::builtin(), "Graphics Device, [N/A], 470.256.02\n");
        assert!(machine.gpus.is_empty());
        assert!(machine.problems[0].contains("Graphics Device"));
    }
}
