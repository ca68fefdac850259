//! Runs nvidia-smi with `--query-gpu=name,compute_cap,driver_version,compute_mode,uuid` and reads its CSV.
//!
//! ```text
//! Tesla T4, 7.5, 550.54.14, Default, GPU-00000000-0000-0000-0000-000000000001
//! ```
//!
//! `nvidia-smi --help-query-gpu` defines the fields. See also <https://docs.nvidia.com/deploy/nvidia-smi/index.html>.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::driver::IN_WSL;
use super::{Answer, Sighting, TIMEOUT, sighting};
use crate::catalog::Catalog;
use crate::host::process;

fn program() -> Option<PathBuf> {
    which::which("nvidia-smi")
        .or_else(|_| which::which(Path::new(IN_WSL).join("nvidia-smi")))
        .ok()
}

/// The programs that hold a GPU, as "python (process 1234)".
pub(crate) fn processes() -> Vec<String> {
    let query = [
        "--query-compute-apps=pid,process_name",
        "--format=csv,noheader",
    ];
    let answer =
        program().and_then(|program| process::query_within(&program, &query, TIMEOUT).ok());
    let describe = |line: &str| {
        let (pid, name) = line.split_once(',')?;
        Some(format!(
            "{} (process {})",
            name.split(',').next()?.trim(),
            pid.trim().parse::<u32>().ok()?
        ))
    };
    answer
        .iter()
        .flat_map(|answer| answer.output.lines())
        .filter_map(describe)
        .collect()
}

pub(super) fn ask(timeout: Duration) -> Result<Answer, String> {
    let Some(program) = program() else {
        return Ok(Answer::default());
    };
    let deadline = Instant::now() + timeout;
    let mut fields = vec![
        "name",
        "compute_cap",
        "driver_version",
        "compute_mode",
        "uuid",
    ];
    loop {
        let query = format!("--query-gpu={}", fields.join(","));
        let left = deadline.saturating_duration_since(Instant::now());
        let answer = process::query_within(&program, &[&query, "--format=csv,noheader"], left)
            .map_err(|cause| cause.to_string())?;
        let refused = fields
            .iter()
            .position(|field| answer.output.contains(&format!("\"{field}\"")));
        let found = parse(&answer.output);
        match (answer.output.trim().lines().next(), refused) {
            // nvidia-smi fails if one GPU has a fault, such as a corrupt infoROM, but it still lists them all.
            _ if answer.status.success() || found.driver.is_some() => return Ok(found),
            // Drivers up to 470 lack `compute_cap`, so ask for the PCI id instead.
            (_, Some(index)) if fields[index] == "compute_cap" => fields[index] = "pci.device_id",
            (_, Some(index @ 1..)) => drop(fields.remove(index)),
            (Some("No devices were found"), _) => return Ok(Answer::default()),
            (Some(complaint), _) => return Err(complaint.to_owned()),
            (None, _) => return Err(answer.status.to_string()),
        }
    }
}

/// Any cell can be `[N/A]` and any field may have been left out, so each cell is recognised by its shape.
fn parse(listing: &str) -> Answer {
    let mut answer = Answer::default();
    for line in listing.lines().filter(|line| !line.trim().is_empty()) {
        let cells: Vec<_> = line.split(',').map(str::trim).collect();
        let Some(name) = cells
            .iter()
            .find(|cell| cell.parse::<u32>().is_err())
            .filter(|name| cells.len() > 1 && !name.contains(':'))
        else {
            answer.doubts.push(format!("nvidia-smi said: {line}"));
            continue;
        };
        let driver = cells
            .iter()
            .find(|cell| cell.contains('.') && Catalog::branch_in(cell).is_some());
        answer.driver = answer.driver.or(driver.map(ToString::to_string));
        answer.gpus.push(Sighting {
            cc: cells.iter().find_map(|cell| sighting::capability(cell)),
            device: cells.iter().find_map(|cell| sighting::device_id(cell)),
            uuid: cells
                .iter()
                .find(|cell| cell.starts_with("GPU-"))
                .map(ToString::to_string),
            mode: cells.iter().find_map(|cell| sighting::compute_mode(cell)),
            ..Sighting::named(name)
        });
    }
    answer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_capability_beats_the_pci_id_and_that_beats_the_name() {
        let listing = "GeForce RTX 3050, 12.0, 595.45.04\r\nGeForce GT 730, 0x128710DE, 595.45.04\n\nTesla T4, [N/A], N/A\n";
        let answer = parse(listing);
        let placed = answer
            .gpus
            .iter()
            .map(|gpu| gpu.place(Catalog::current()).unwrap()[0].cc);
        assert_eq!(crate::words::list(placed), "12.0, 3.5, 7.5");
        assert_eq!(answer.driver.as_deref(), Some("595.45.04"));
    }
}
