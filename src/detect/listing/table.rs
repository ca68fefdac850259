//! Reads a table with a heading: a spreadsheet's export, or the CSV of `nvidia-smi --query-gpu`.
//!
//! ```text
//! index, name, driver_version, memory.total [MiB]
//! 0, NVIDIA H200, 610.57.04, 143771 MiB
//! ```

use std::borrow::Cow;

use super::cells::is_void;
use super::fleet::{Fleet, Placement};
use super::{is_any_of, is_number};
use crate::arch::{Code, CudaVersion, Sm};
use crate::catalog::{Catalog, Likeness, cpu_called};
use crate::detect::{Sighting, sighting};
use crate::words;

/// Words in a heading that mark a column as a measurement or a count, and not as a GPU's name.
const MEASURES: [&str; 14] = [
    "count", "num", "qty", "mem", "ram", "uuid", "index", "util", "temp", "power", "serial",
    "clock", "slot", "mode",
];

const PROCESSOR: [&str; 4] = ["arch", "cpu", "processor", "platform"];

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Gpu,
    /// A column headed "Second GPU", "GPU notes" or nothing. A GPU's name in it counts, and other text is ignored.
    Maybe,
    /// A column that names the GPU only if no other does, since "Model" may also mean the server's model.
    Model,
    /// A column headed "Name". It names the GPU in nvidia-smi's CSV, but the machine if there is a GPU column too.
    Name,
    Host,
    Capability,
    Driver,
    /// A column such as "CUDA driver", which has the driver's own version or the newest CUDA that it runs.
    CudaDriver,
    DeviceId,
    /// The host's processor, though "Architecture" may also head the GPU's generation.
    Cpu,
    /// A column with such a word inside another: "HostArch" holds the processor, but "Research box" does not.
    MaybeCpu,
    Other,
}

impl Column {
    fn of(heading: &str) -> Self {
        let lower = heading.to_lowercase();
        let parts: Vec<_> = lower
            .split(|c: char| !c.is_alphanumeric())
            .filter(|part| !part.is_empty())
            .collect();
        let joined = parts.concat();
        let has = |pieces: &[&str]| pieces.iter().any(|piece| joined.contains(piece));
        let is = |names: &[&str]| names.contains(&joined.as_str());
        let is_about_gpu = |part: &&str| {
            let part = part.trim_end_matches(|c: char| c.is_ascii_digit());
            let rest = ["gpu", "graphics", "grafik", "accelerator", "video", "card"]
                .iter()
                .find_map(|start| part.strip_prefix(start));
            rest.is_some_and(|rest| {
                ["", "s", "name", "model", "type", "product", "card", "karte"].contains(&rest)
            })
        };
        let is_plain = |part: &&str| {
            is_about_gpu(part)
                || is_number(part) && part.len() == 1
                || [
                    "s",
                    "name",
                    "model",
                    "modell",
                    "type",
                    "product",
                    "nvidia",
                    "com",
                    "device",
                    "installed",
                    "sku",
                ]
                .contains(part)
        };
        match () {
            () if has(&["computecap", "capability"]) || is(&["cc", "sm"]) => Self::Capability,
            () if has(&["driver"]) && has(&["cuda"]) => Self::CudaDriver,
            () if has(&["driver", "treiber"]) && !has(&["model", "date"]) => Self::Driver,
            () if is(&["pcideviceid"]) => Self::DeviceId,
            () if parts.iter().any(is_about_gpu) && parts.iter().all(is_plain) => Self::Gpu,
            () if has(&["gpu", "card", "graphic", "video", "accelerator"]) && !has(&MEASURES)
                || heading.is_empty() =>
            {
                Self::Maybe
            }
            () if is(&["name"]) => Self::Name,
            () if is(&[
                "model",
                "modell",
                "modelname",
                "product",
                "productname",
                "device",
                "devicename",
                "hardware",
                "type",
                "instance",
                "instancetype",
                "machinetype",
                "vmsize",
                "size",
                "sku",
            ]) =>
            {
                Self::Model
            }
            () if [
                "host",
                "node",
                "machine",
                "server",
                "computer",
                "rechner",
                "workstation",
                "instance",
            ]
            .iter()
            .any(|start| {
                joined
                    .strip_prefix(start)
                    .is_some_and(|rest| ["", "s", "name", "names", "list", "id"].contains(&rest))
            }) || is(&["fqdn", "ip", "ipaddress"]) =>
            {
                Self::Host
            }
            () if parts
                .iter()
                .any(|part| PROCESSOR.iter().any(|word| part.starts_with(word))) =>
            {
                Self::Cpu
            }
            () if has(&PROCESSOR) => Self::MaybeCpu,
            () => Self::Other,
        }
    }
}

pub(super) struct Table {
    pub separator: u8,
    columns: Vec<Column>,
}

impl Table {
    /// Makes a table with `cells` as its heading, or returns `None` if they are not a heading.
    pub(super) fn with_heading(
        cells: &[Cow<'_, str>],
        separator: u8,
        fleet: &mut Fleet<'_>,
    ) -> Option<Self> {
        let columns: Vec<_> = cells.iter().map(|cell| Column::of(cell)).collect();
        let is_named = |cell: &&Cow<'_, str>| !cell.is_empty();
        // "Our GPU fleet,,," is a title.
        let has_several = cells.iter().filter(is_named).count() > 1;
        let tells_gpu = |(column, cell): (&Column, &Cow<'_, str>)| match column {
            Column::Host
            | Column::Driver
            | Column::CudaDriver
            | Column::Cpu
            | Column::MaybeCpu
            | Column::Other => false,
            Column::Maybe => has_several && !cell.is_empty() && columns.contains(&Column::Host),
            _ => true,
        };
        let is_heading = columns.iter().zip(cells).any(tells_gpu)
            && cells
                .iter()
                .all(|cell| !is_number(cell) && fleet.likeness(cell) != Likeness::Name);
        is_heading.then_some(Self { separator, columns })
    }

    pub(super) fn has_columns(&self) -> bool {
        self.columns.len() > 1
    }

    /// Whether `cells` repeat the heading, as in the outputs of many machines in one file.
    pub(super) fn is_headed_by(&self, cells: &[Cow<'_, str>]) -> bool {
        cells
            .iter()
            .map(|cell| Column::of(cell))
            .eq(self.columns.iter().copied())
    }

    pub(super) fn read(&self, cells: &[Cow<'_, str>], line: usize, fleet: &mut Fleet<'_>) {
        let all = |wanted| {
            self.columns
                .iter()
                .zip(cells)
                .filter(move |(column, cell)| **column == wanted && !is_void(cell))
                .map(|(_, cell)| &**cell)
        };
        let first = |wanted| all(wanted).next();
        let has_own_column = self.columns.contains(&Column::Gpu);
        let unheaded = cells.first().filter(|cell| {
            let is_open = match self.columns[0] {
                Column::MaybeCpu => cpu_called(cell).is_none(),
                column => column == Column::Other,
            };
            is_open && super::hosts::is_host(cell) && !cell.starts_with("GPU-")
        });
        let is_total =
            |cell: &Cow<'_, str>| is_any_of(cell, &["total", "totals", "sum", "grand total"]);
        if cells.first().is_some_and(is_total) {
            return;
        }
        // A row with a column for each GPU's driver is judged under the oldest.
        let drivers = all(Column::Driver).filter(|cell| !is_any_of(cell, &["unknown", "?", "tbd"]));
        let typed_driver = drivers.min_by_key(|cell| Catalog::branch_in(&driver_in(cell)?));
        let driver = typed_driver
            .or(first(Column::CudaDriver))
            .and_then(driver_in);
        let cuda = first(Column::CudaDriver)
            .filter(|_| driver.is_none())
            .and_then(CudaVersion::parse);
        let of_instance =
            || all(Column::Model).find_map(|it| fleet.catalog.identify(it).ok()?.first()?.cpu);
        let named_host = has_own_column.then(|| first(Column::Name)).flatten();
        let mut placement = Placement {
            host: first(Column::Host)
                .or(named_host)
                .or(unheaded.map(|cell| &**cell)),
            driver: driver.as_deref(),
            cuda,
            cpu: (all(Column::Cpu).find_map(cpu_in))
                .or_else(|| all(Column::MaybeCpu).find_map(cpu_called))
                .or_else(|| has_own_column.then(of_instance)?),
            ..Placement::at(line)
        };
        // A column called "GPU" or "GPUs" may hold an index or a count.
        let mut names: Vec<_> = all(Column::Gpu)
            .filter(|cell| !is_number(cell) || cell.len() > 2)
            .flat_map(|cell| several(cell, fleet))
            .collect();
        names.extend(
            all(Column::Maybe)
                .filter(|cell| {
                    !is_number(cell) && cell.len() < 40 && fleet.likeness(cell) != Likeness::Other
                })
                .collect::<Vec<_>>(),
        );
        let (cc, device) = (
            first(Column::Capability),
            first(Column::DeviceId).and_then(sighting::device_id),
        );
        if names.is_empty() {
            let others: Vec<_> = all(Column::Model).chain(all(Column::Name)).collect();
            let known = others
                .iter()
                .copied()
                .find(|name| fleet.likeness(name) == Likeness::Name);
            let is_expected = !has_own_column || first(Column::Gpu).is_some();
            names.extend(if is_expected {
                known.or(others.first().copied())
            } else {
                known
            });
            if names.first().copied() == placement.host {
                placement.host = None;
            } else if !has_own_column {
                placement.host = placement
                    .host
                    .or(first(Column::Name).filter(|name| !names.contains(name)));
            }
        }
        if let (Some(typed), None) = (typed_driver, placement.driver) {
            let typed = words::excerpt(typed);
            return fleet.fault(
                line,
                format!("`{typed}` is not a driver version such as 550.54.14"),
            );
        }
        let parsed = cc.and_then(|cell| capability_in(cell, fleet.catalog));
        if let (Some(typed), None) = (cc, parsed) {
            let typed = words::excerpt(typed);
            return fleet.fault(
                line,
                format!("`{typed}` is not a compute capability such as 8.6"),
            );
        }
        let gpu = |name| Sighting {
            device,
            ..Sighting::new(name, parsed)
        };
        let may_name_gpu =
            |column: &Column| matches!(column, Column::Gpu | Column::Model | Column::Name);
        let is_cut_short =
            || cells.len() <= self.columns.iter().position(may_name_gpu).unwrap_or(0);
        match names[..] {
            [] if parsed.is_some() || device.is_some() => fleet.add(gpu(""), placement),
            // A row that is cut short, or that has only a count, does not prove that the machine has no GPU.
            [] if first(Column::Gpu).is_some() || is_cut_short() => {
                let row = words::excerpt(&cells.join(" "));
                fleet.fault(line, format!("the row `{row}` names no GPU"));
            }
            [] => fleet.add_none(placement),
            [name] => fleet.add(gpu(name), placement),
            _ => names
                .iter()
                .for_each(|name| fleet.add_name(name, placement)),
        }
        // Cells past the last column may name GPUs too, as when `T4,A100` should have been quoted.
        for extra in cells.iter().skip(self.columns.len()) {
            if fleet.likeness(extra) != Likeness::Other {
                fleet.add_name(extra, placement);
            }
        }
    }
}

/// Splits a cell that names several GPUs, such as "2x T4 + A100". "A100, 80 GB" stays whole.
fn several<'a>(cell: &'a str, fleet: &mut Fleet<'_>) -> Vec<&'a str> {
    const JOINTS: [char; 5] = [',', ';', '+', '&', '/'];
    if !cell.contains(JOINTS) || fleet.likeness(cell) == Likeness::Name {
        return vec![cell];
    }
    let names: Vec<_> = cell
        .split(JOINTS)
        .map(str::trim)
        .filter(|part| fleet.likeness(part) != Likeness::Other || is_number(part) && part.len() > 3)
        .collect();
    if names.len() > 1 { names } else { vec![cell] }
}

/// Reads a cell such as `8.6`, `sm_86` or `86`.
fn capability_in(cell: &str, catalog: &Catalog) -> Option<Sm> {
    // A spreadsheet shows 9.0 as 9.
    if is_number(cell) && cell.parse().is_ok_and(|major: u32| major < 20) {
        return capability_in(&format!("{cell}.0"), catalog);
    }
    let of_code = Code::parse(&cell.to_lowercase()).map(|code| code.arch.sm);
    sighting::capability(cell)
        .or(of_code)
        .or_else(|| match &catalog.identify(cell).ok()?[..] {
            [gpu] if gpu.is_bare() => Some(gpu.cc),
            _ => None,
        })
}

/// Finds the driver version in a cell such as `550.54.14`, `nvidia-driver-550-open` or Windows' `31.0.15.5012`.
fn driver_in(cell: &str) -> Option<String> {
    if let [_, "0" | "21", third, fourth] = cell.split('.').collect::<Vec<_>>()[..] {
        let digits = format!("{}{fourth:0>4}", third.get(1..)?);
        return Catalog::branch_in(digits.get(..3)?).map(|branch| branch.to_string());
    }
    cell.split(['-', '_', ' '])
        .find(|part| Catalog::branch_in(part).is_some())
        .map(String::from)
}

/// Finds the processor in a cell such as `linux/arm64` or `AWS Graviton2`. "Grace Hopper" is an Arm machine too.
fn cpu_in(cell: &str) -> Option<&'static str> {
    const OF_ARM: [&str; 6] = ["graviton", "grace", "neoverse", "altra", "armv8", "armv9"];
    let lower = cell.to_lowercase();
    let mut words = lower.split(['/', ' ', '(', ')']);
    if words
        .clone()
        .any(|word| OF_ARM.iter().any(|it| word.starts_with(it)))
    {
        return Some("aarch64");
    }
    // Beside other words, "Arm" is the maker's name and not the 32-bit processor.
    cpu_called(cell).or_else(|| words.find_map(|it| cpu_called(it).filter(|cpu| *cpu != "arm")))
}
