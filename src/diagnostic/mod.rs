//! What `explain` returns.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::words;

/// One cause, however often the log shows it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its class.
    pub kind: FindingKind,
    /// How sure that is.
    pub confidence: Confidence,
    /// What went wrong, and what will not help.
    pub cause: String,
    /// What to do. It ends with `command`, in backticks.
    pub fix: String,
    /// What to type, quoted for a POSIX shell.
    pub command: Option<String>,
    /// How to get the one fact that would settle it.
    pub confirm: Option<String>,
    /// The first lines that show it.
    pub evidence: Vec<Quote>,
    /// How often the log shows it.
    pub count: usize,
}

/// A line of the log.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Quote {
    /// From 1.
    pub line: usize,
    /// Without colour codes; of a long line, the part that matters.
    pub text: String,
}

impl Quote {
    /// `index` counts from 0.
    pub(crate) fn of_line(index: usize, line: &str) -> Self {
        Self {
            line: index + 1,
            text: words::one_line(line.trim()),
        }
    }
}

/// How sure a [`Finding`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Confidence {
    /// Another cause is as likely.
    Low,
    /// It is the usual cause, and the log does not rule others out.
    Medium,
    /// The log or a binary shows it.
    High,
}

/// The class of a [`Finding`]. It is shown as a stable code, such as `missing-arch`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FindingKind {
    /// The program has no code for the GPU.
    MissingArch,
    /// The compiler predates an architecture or an option.
    ToolkitTooOld,
    /// The compiler has dropped an architecture.
    ToolkitTooNew,
    /// The driver is older than the program needs.
    DriverTooOld,
    /// The driver's libraries and its kernel module differ.
    DriverLibraryMismatch,
    /// A block needs too many registers or too much shared memory.
    LaunchResources,
    /// A grid or a block has an impossible shape.
    LaunchConfiguration,
    /// The code needs an `a` or `f` target, or has one too many.
    ArchSuffix,
    /// The code is compiled for an architecture that lacks what it uses.
    ArchTooLow,
    /// No such architecture exists.
    MisspeltArch,
    /// The GPU itself lacks a feature.
    GpuTooOld,
    /// The build looked for a GPU to compile for, and saw none.
    NoGpuAtBuild,
    /// nvcc cannot work with the C++ compiler.
    HostCompiler,
    /// A framework's own list lacks an architecture.
    FrameworkArchTable,
    /// Parts that were built with different CUDA releases meet.
    RuntimeMismatch,
    /// A TensorRT engine is from another GPU or version.
    EngineMismatch,
    /// TensorRT could not build a layer.
    TensorrtWorkspace,
    /// The GPU is taken, or closed to programs.
    DeviceBusy,
    /// A kernel touched memory that is not its own.
    IllegalAddress,
    /// A kernel's own check failed.
    DeviceAssert,
    /// The GPU's memory is full.
    OutOfMemory,
    /// The program sees no GPU.
    NoDevice,
    /// The build finds no nvcc.
    NoToolkit,
    /// The library was built without CUDA.
    CpuOnlyBuild,
    /// The program is for another processor, or a newer system, than the board's.
    WrongPlatform,
    /// A build lacks a header, a library or a program.
    MissingDependency,
    /// The source uses an interface that the installed release no longer has.
    RemovedInterface,
    /// A source does not compile or link, or a build script stops, for a reason of the project's own.
    ProjectError,
    /// Nothing is wrong.
    HarmlessWarning,
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Confidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Finding {
    /// Makes the sentences whole, once every rule has had its say.
    pub(crate) fn finish(&mut self) {
        self.fix
            .extend(self.command.iter().map(|command| format!(" `{command}`")));
        for text in [&mut self.cause, &mut self.fix] {
            *text = words::one_line(&words::join(
                text.split(' ').filter(|word| !word.is_empty()),
                " ",
            ));
        }
    }
}
