//! The kinds of problem.

use std::fmt;

use serde::Serialize;

/// The kind of a [`Problem`](super::Problem). It is shown as a stable word, such as `missing-arch`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ProblemKind {
    /// No code suits the GPU.
    MissingArch,
    /// Some modules have no code for the GPU.
    StaleObject,
    /// The host code is for another processor than the machine's.
    WrongCpu,
    /// The host code needs a newer glibc or libstdc++ than the board has.
    SystemTooOld,
    /// The CUDA runtime is newer than the driver.
    RuntimeTooNew,
    /// The GPU needs PTX that is newer than the driver.
    PtxTooNew,
    /// The images are compressed in a way that is newer than the driver.
    CompressionTooNew,
    /// The driver does not support the GPU.
    WrongDriver,
    /// A container image asks for a newer driver, and is not started.
    ImageNeedsDriver,
    /// A kernel cannot launch its block.
    LaunchResources,
    /// Launches were to be checked, and only PTX serves the GPU.
    UnknownLaunch,
    /// An image that archfit cannot judge would decide it.
    UnknownImage,
    /// Some code lacks the GPU, and nothing tells whether the program needs it there.
    UnknownNeed,
    /// Only PTX serves the GPU.
    PtxOnly,
    /// There is no kernel at all.
    NoDeviceCode,
    /// A required package is not there.
    MissingPackage,
    /// A package is a build without CUDA.
    CpuOnlyPackage,
    /// An exception in `archfit.toml` excuses nothing.
    UnusedException,
}

impl ProblemKind {
    /// What it means, in one sentence.
    pub fn meaning(self) -> &'static str {
        self.words().1
    }

    pub(super) fn is_missing_code(self) -> bool {
        matches!(
            self,
            Self::MissingArch | Self::StaleObject | Self::UnknownNeed
        )
    }

    pub(super) fn is_of_driver(self) -> bool {
        matches!(
            self,
            Self::RuntimeTooNew | Self::PtxTooNew | Self::CompressionTooNew
        )
    }

    pub(super) fn is_of_host_code(self) -> bool {
        matches!(self, Self::WrongCpu | Self::SystemTooOld)
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::MissingArch => ("missing-arch", "No device code suits the GPU."),
            Self::StaleObject => ("stale-object", "Some modules have no code for the GPU."),
            Self::WrongCpu => ("wrong-cpu", "The host code does not run on the machine."),
            Self::SystemTooOld => (
                "system-too-old",
                "The board's glibc or libstdc++ is too old.",
            ),
            Self::RuntimeTooNew => (
                "runtime-too-new",
                "The CUDA runtime is newer than the driver.",
            ),
            Self::PtxTooNew => (
                "ptx-too-new",
                "The GPU needs PTX that is newer than the driver.",
            ),
            Self::CompressionTooNew => (
                "compression-too-new",
                "The driver cannot decompress the code.",
            ),
            Self::WrongDriver => ("wrong-driver", "The driver does not support the GPU."),
            Self::ImageNeedsDriver => (
                "image-needs-driver",
                "The container image asks for a newer driver.",
            ),
            Self::UnknownNeed => (
                "unknown-need",
                "Code lacks the GPU, and may or may not be needed.",
            ),
            Self::UnknownImage => (
                "unknown-image",
                "An image that archfit cannot judge decides.",
            ),
            Self::LaunchResources => ("launch-resources", "A kernel cannot launch its block."),
            Self::UnknownLaunch => ("unknown-launch", "The launches of PTX cannot be checked."),
            Self::PtxOnly => ("ptx-only", "Only PTX serves the GPU."),
            Self::NoDeviceCode => ("no-device-code", "There is no CUDA kernel."),
            Self::MissingPackage => ("missing-package", "A required package is not there."),
            Self::CpuOnlyPackage => ("cpu-only-package", "A package is a build without CUDA."),
            Self::UnusedException => ("unused-exception", "An exception excuses nothing."),
        }
    }
}

impl fmt::Display for ProblemKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().0)
    }
}

impl Serialize for ProblemKind {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}
