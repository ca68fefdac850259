//! GPUs and toolkits.

use archfit::{GpuInfo, Machine, Toolkit};

use super::{list, table};

pub(crate) fn gpus(gpus: &[GpuInfo]) -> String {
    let row = |gpu: &GpuInfo| {
        let toolkits = match (gpu.first_cuda, gpu.last_cuda) {
            (Some(first), Some(last)) => format!("{first} to {last}"),
            (Some(first), None) => format!("{first} and later"),
            (None, _) => "unknown".to_owned(),
        };
        let family = gpu.family.clone().unwrap_or_default();
        [
            gpu.name.clone(),
            format!("sm_{}", gpu.cc.number()),
            family,
            toolkits,
            gpu.registers_per_block.to_string(),
        ]
    };
    table(
        Some(["GPU", "Arch", "Family", "CUDA", "Registers/block"]),
        gpus.iter().map(row),
    )
}

pub(crate) fn toolkits(toolkits: &[Toolkit]) -> String {
    if toolkits.is_empty() {
        return "No CUDA toolkit was found. `archfit toolkit install 13` gets one.\n".to_owned();
    }
    let row = |toolkit: &Toolkit| {
        [
            toolkit.version.to_string(),
            toolkit.source.clone(),
            toolkit.path.display().to_string(),
        ]
    };
    table(Some(["CUDA", "Found by", "Path"]), toolkits.iter().map(row))
}

pub(crate) fn machine(machine: &Machine, found: &[Toolkit]) -> String {
    let gpus = list(&machine.gpus)
        .unwrap_or_else(|| "none detected; other commands take `--gpu NAME`".to_owned());
    let driver = machine
        .driver
        .clone()
        .unwrap_or_else(|| "none detected".to_owned());
    format!(
        "{}\n{}",
        table(
            None,
            [["GPUs".to_owned(), gpus], ["Driver".to_owned(), driver]]
        ),
        toolkits(found)
    )
}
