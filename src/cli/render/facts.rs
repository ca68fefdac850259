//! Renders GPUs, toolkits and the detected machine as text.

use archfit::{ComputeMode, Gpu, GpuInfo, Machine, Purpose, Toolkit};

use super::{fold, list, list_some, one_line, summary, table};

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

pub(crate) fn machine(
    machine: &Machine,
    found: &[Toolkit],
    chosen: &archfit::Result<Option<Toolkit>>,
) -> String {
    let gpu = |gpu: &Gpu| {
        let mode = gpu.compute_mode.map(|mode| match mode {
            ComputeMode::Default => format!(", compute mode {mode}"),
            ComputeMode::Prohibited => format!(", compute mode {mode}: no program may use it"),
            _ => format!(", compute mode {mode}: one program at a time"),
        });
        ("GPU", Some(format!("{gpu}{}", mode.unwrap_or_default())))
    };
    let none = machine
        .gpus
        .is_empty()
        .then(|| "none detected; other commands take `--gpu NAME`".to_owned());
    let driver = match (&machine.driver, machine.driver_cuda) {
        (Some(version), Some(cuda)) => format!("{version}, which runs CUDA up to {cuda}"),
        (None, Some(cuda)) => format!("runs CUDA up to {cuda}"),
        (version, None) => version.clone().unwrap_or("none detected".to_owned()),
    };
    let jetpack = machine.l4t.as_ref().map(|l4t| {
        format!(
            "{} (L4T {l4t})",
            machine.jetpack.as_deref().unwrap_or("unknown")
        )
    });
    let toolkit = match chosen {
        Ok(Some(toolkit)) => Some(format!(
            "CUDA {} in {} would be used",
            toolkit.version,
            toolkit.path.display()
        )),
        Ok(None) => (!found.is_empty()).then(|| "none of those below serves these GPUs".to_owned()),
        Err(error) => Some(format!("none would be used: {error}")),
    };
    let rest = [
        ("GPU", none),
        ("Found by", machine.source.map(|source| source.to_string())),
        (
            "Visible",
            machine
                .visible_devices
                .as_ref()
                .map(|setting| format!("CUDA_VISIBLE_DEVICES={setting}")),
        ),
        ("Driver", Some(driver)),
        ("JetPack", jetpack),
        ("Toolkit", toolkit),
    ];
    let rows = machine.gpus.iter().map(gpu).chain(rest);
    let rows = rows.filter_map(|(label, value)| Some([label.to_owned(), one_line(&value?)]));
    format!(
        "{}\n{}",
        summary(rows, fold::stdout_width()),
        toolkits(found)
    )
}

/// The table of `flags --why`, which says what each SASS or PTX target is for.
pub(crate) fn purposes(purposes: &[Purpose]) -> String {
    let row = |purpose: &Purpose| {
        let gpus = (!purpose.gpus.is_empty()).then(|| list_some(&purpose.gpus, usize::MAX));
        let users = list(gpus.iter().chain(&purpose.also));
        let kind = if purpose.code.is_ptx() {
            "PTX, compiled by the driver for"
        } else {
            "machine code for"
        };
        [
            purpose.code.to_string(),
            users.map_or("asked for, but no GPU would load it".to_owned(), |users| {
                format!("{kind} {users}")
            }),
        ]
    };
    summary(purposes.iter().map(row), fold::stderr_width())
}
