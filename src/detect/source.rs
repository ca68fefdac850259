//! What can tell of this machine's GPUs, and how long each may take.

use std::fmt;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::{PATIENCE, Sighting, driver, jetson, kernel, nvidia_smi};
use crate::arch::CudaVersion;
use crate::host::env;
use crate::words;

/// The others ask the same kernel module, so they will most likely hang too.
const PATIENCE_AFTER_A_HANG: Duration = Duration::from_secs(1);

/// A way to learn of this machine's GPUs, in the order in which they are tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum DetectionSource {
    /// libcuda.
    DriverApi,
    /// The driver's management library.
    Nvml,
    /// That program.
    NvidiaSmi,
    /// A Jetson's device tree and L4T release.
    DeviceTree,
    /// `/proc/driver/nvidia`.
    Proc,
    /// The PCI bus in `/sys`, which needs no driver.
    Sysfs,
}

impl DetectionSource {
    const ALL: [Self; 6] = [
        Self::DriverApi,
        Self::Nvml,
        Self::NvidiaSmi,
        Self::DeviceTree,
        Self::Proc,
        Self::Sysfs,
    ];

    /// Those in `ARCHFIT_DETECT`, or all.
    pub(super) fn enabled(warnings: &mut Vec<String>) -> Vec<Self> {
        let Some(setting) = env::text("ARCHFIT_DETECT") else {
            return Self::ALL.into();
        };
        let mut names: Vec<_> = setting
            .split([',', ';', ' '])
            .filter(|name| !name.is_empty())
            .collect();
        let mut is_named = |source: &Self| {
            names
                .extract_if(.., |name| name.eq_ignore_ascii_case(&source.to_string()))
                .count()
                > 0
        };
        let enabled = Self::ALL.into_iter().filter(&mut is_named).collect();
        warnings.extend(names.iter().map(|name| {
            format!(
                "ARCHFIT_DETECT names `{name}`; the sources are {}",
                words::list(Self::ALL)
            )
        }));
        enabled
    }
}

impl fmt::Display for DetectionSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::DriverApi => "driver-api",
            Self::Nvml => "nvml",
            Self::NvidiaSmi => "nvidia-smi",
            Self::DeviceTree => "device-tree",
            Self::Proc => "proc",
            Self::Sysfs => "sysfs",
        })
    }
}

impl Serialize for DetectionSource {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

/// Empty from a source that is not there.
#[derive(Default)]
pub(super) struct Answer {
    pub gpus: Vec<Sighting>,
    pub driver: Option<String>,
    pub cuda: Option<CudaVersion>,
    pub l4t: Option<String>,
    /// What the user must know if these GPUs are the ones taken.
    pub doubts: Vec<String>,
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.gpus[..] {
            [] => f.write_str("no GPU")?,
            gpus => f.write_str(&words::list(gpus))?,
        }
        self.driver
            .iter()
            .try_for_each(|driver| write!(f, ", and driver {driver}"))
    }
}

pub(super) struct Asker {
    /// Where `proc`, `sys` and `etc` are.
    root: PathBuf,
    patience: Duration,
}

impl Asker {
    pub(super) fn new(root: PathBuf) -> Self {
        Self {
            root,
            patience: PATIENCE,
        }
    }

    /// A call into a stuck driver cannot be ended, so it gets a thread that can be left behind.
    pub(super) fn ask(&mut self, source: DetectionSource) -> Result<Answer, String> {
        let (root, patience, (sender, receiver)) =
            (self.root.clone(), self.patience, mpsc::channel());
        let ask = move || match source {
            DetectionSource::DriverApi => driver::api::ask(),
            DetectionSource::Nvml => driver::nvml::ask(),
            DetectionSource::NvidiaSmi => nvidia_smi::ask(patience),
            DetectionSource::DeviceTree => Ok(jetson::ask(&root)),
            DetectionSource::Proc => Ok(kernel::ask_module(&root)),
            DetectionSource::Sysfs => Ok(kernel::ask_bus(&root)),
        };
        let started = std::time::Instant::now();
        // nvidia-smi has its own limit, at which it is killed.
        let answer = if source == DetectionSource::NvidiaSmi {
            ask()
        } else {
            std::thread::Builder::new()
                .spawn(move || sender.send(ask()))
                .map_err(|cause| cause.to_string())?;
            receiver.recv_timeout(patience).unwrap_or_else(|_| {
                Err(format!(
                    "no answer in {}",
                    words::count(patience.as_secs() as usize, "second")
                ))
            })
        };
        if started.elapsed() >= patience {
            self.patience = PATIENCE_AFTER_A_HANG;
        }
        answer
    }
}
