//! What was found in binaries.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::ser::SerializeMap;

use crate::arch::Code;

/// How deep to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// Which images there are. Decodes nothing.
    Images,
    /// Also the names of each module's kernels. Decodes about one image per module.
    KernelNames,
    /// Also each kernel's registers and bound. Decodes all SASS.
    Kernels,
}

/// The device code in some files.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Inventory {
    /// Each file that was named, and each with device code in a wheel or folder.
    pub files: Vec<BinaryFile>,
    /// Archives inside a wheel or folder that were not opened.
    pub unread: Vec<String>,
}

/// One program, library, object or loose piece of device code.
#[derive(Debug, Clone, Default)]
pub struct BinaryFile {
    pub(crate) path: String,
    /// The host processor, as `std::env::consts::ARCH` spells it.
    pub(crate) cpu: Option<&'static str>,
    /// An object file, which is linked into something else before it runs.
    pub(crate) is_object: bool,
    /// Not a host binary: a fat binary, cubin or PTX file that some program may load.
    pub(crate) is_loose: bool,
    pub(crate) packaging: Packaging,
    pub(crate) modules: Vec<Module>,
    /// The `-rdc` inputs that a linked file keeps, so that the driver can link them again.
    pub(crate) relinkable: Vec<Module>,
    pub(crate) has_resources: bool,
    /// The names of the shared libraries that it links.
    pub(crate) libraries: Vec<String>,
}

/// How a file was reached.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Packaging {
    #[default]
    Named,
    InFolder,
    InWheel {
        wheel: String,
        /// Whether its folder has an `__init__.py`.
        in_python_package: bool,
    },
}

/// One fat binary: normally one source file, compiled for several architectures.
#[derive(Debug, Clone, Default)]
pub(crate) struct Module {
    pub images: Vec<Image>,
    /// Mangled, from the first image that has any. Empty at [`Detail::Images`].
    pub kernel_names: Vec<String>,
}

impl Module {
    pub(crate) fn codes(&self) -> impl Iterator<Item = Code> {
        self.images.iter().filter_map(Image::code)
    }

    pub(crate) fn has_unknown_image(&self) -> bool {
        self.images
            .iter()
            .any(|image| matches!(image.payload, Payload::Unknown(_)))
    }

    /// False only where that is known: nvcc adds empty modules, which no GPU needs.
    pub(crate) fn may_hold_kernels(&self) -> bool {
        !self.kernel_names.is_empty()
            || self.has_unknown_image()
            || (!self.images.is_empty() && self.codes().next().is_none())
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Image {
    pub payload: Payload,
    /// The major and minor ISA version of PTX in a fat binary.
    pub ptx_version: Option<(u16, u16)>,
    /// Only for SASS, at [`Detail::Kernels`].
    pub kernels: Vec<Kernel>,
}

impl Image {
    pub(crate) fn code(&self) -> Option<Code> {
        match self.payload {
            Payload::Code(code) => Some(code),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Payload {
    Code(Code),
    /// Input to link-time optimisation. No driver runs it.
    Lto,
    /// The entry's kind.
    Unknown(u16),
}

/// One kernel, as compiled for one architecture.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Kernel {
    /// Its symbol.
    pub symbol: String,
    /// Its demangled name.
    pub name: String,
    /// The SASS that it is in.
    pub arch: Code,
    /// Registers per thread.
    pub registers: u32,
    /// Its launch bound, if it has one.
    pub max_threads: Option<u32>,
    /// Bytes of stack per thread: spilled registers and local arrays.
    pub stack: u32,
    /// Bytes of static shared memory.
    pub shared: u64,
}

impl BinaryFile {
    /// Its path. A member's follows its wheel's, after `!`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// How many images it holds of each code.
    pub fn codes(&self) -> BTreeMap<Code, usize> {
        tally(self.modules.iter().flat_map(Module::codes))
    }

    /// How many images it holds that are neither SASS nor PTX, by kind.
    pub fn other_images(&self) -> BTreeMap<String, usize> {
        tally(self.images().filter_map(|image| match image.payload {
            Payload::Code(_) => None,
            Payload::Lto => Some("lto".to_owned()),
            Payload::Unknown(kind) => Some(format!("unknown kind {kind:#x}")),
        }))
    }

    /// Its kernels, if it was read at [`Detail::Kernels`].
    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.images().flat_map(|image| &image.kernels)
    }

    pub(crate) fn has_device_code(&self) -> bool {
        self.images().next().is_some()
    }

    pub(crate) fn images(&self) -> impl Iterator<Item = &Image> {
        self.modules.iter().flat_map(|module| &module.images)
    }
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

impl Serialize for BinaryFile {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (ptx, sass): (BTreeMap<_, _>, BTreeMap<_, _>) = self
            .codes()
            .into_iter()
            .partition(|(code, _)| code.is_ptx());
        let mut map = out.serialize_map(None)?;
        map.serialize_entry("path", &self.path)?;
        map.serialize_entry("sass", &sass)?;
        map.serialize_entry("ptx", &ptx)?;
        map.serialize_entry("other", &self.other_images())?;
        if self.has_resources {
            map.serialize_entry("kernels", &self.kernels().collect::<Vec<_>>())?;
        }
        map.end()
    }
}
