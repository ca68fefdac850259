//! GPUs, toolkits and the contents of binaries.

use archfit::{BinaryFile, GpuInfo, Inventory, Machine, Toolkit};

use super::{list, one_line, table};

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

pub(crate) fn inventory(inventory: &Inventory) -> String {
    let mut text: String = inventory.files.iter().map(file).collect();
    if inventory.files.is_empty() {
        text += "No device code.\n";
    }
    text.extend(
        inventory
            .unread
            .iter()
            .map(|path| format!("{}\n  an archive that was not opened\n", one_line(path))),
    );
    text
}

fn file(file: &BinaryFile) -> String {
    let codes = |ptx: bool| {
        list(
            file.codes()
                .iter()
                .filter(|(code, _)| code.is_ptx() == ptx)
                .map(|(code, count)| format!("{code} ({count})")),
        )
    };
    let others = list(
        file.other_images()
            .iter()
            .map(|(kind, count)| format!("{kind} ({count})")),
    );
    let kinds = [
        ("SASS", codes(false)),
        ("PTX", codes(true)),
        ("Other", others),
    ];
    let mut body: String = kinds
        .into_iter()
        .filter_map(|(label, images)| Some(format!("{label:<6}{}\n", images?)))
        .collect();
    if body.is_empty() {
        body += "no device code\n";
    }
    if file.kernels().next().is_some() {
        let rows = file.kernels().map(|kernel| {
            let bound = kernel
                .max_threads
                .map_or("-".to_owned(), |bound| bound.to_string());
            [
                kernel.arch.to_string(),
                kernel.registers.to_string(),
                bound,
                kernel.stack.to_string(),
                one_line(&kernel.name),
            ]
        });
        body += &table(
            Some(["Arch", "Registers", "Bound", "Stack", "Kernel"]),
            rows,
        );
    }
    body.lines()
        .fold(one_line(file.path()) + "\n", |text, line| {
            text + "  " + line + "\n"
        })
}
