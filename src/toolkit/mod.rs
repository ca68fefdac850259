//! Finds, queries and installs CUDA toolkits.

#[cfg(feature = "downloads")]
mod archives;
pub(crate) mod build_tools;
mod errors;
mod find;
pub(crate) mod host_compiler;
mod install;
pub(crate) mod layout;
pub(crate) mod libraries;
pub(crate) mod shadow;
mod source;
mod spec;
mod store;

use std::path::{Component, Path, PathBuf};

use serde::Serialize;

pub(crate) use errors::ErrorLines;
pub use find::toolkits;
pub(crate) use find::{CROSS_MARK, is_for_cross_builds};
pub(crate) use install::{ForeignRuntime, install};
pub use install::{install_toolkit, install_toolkit_with};
pub(crate) use spec::{ToolkitSpec, VersionSpec};

use crate::arch::{Arch, Code, CudaVersion};
use crate::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{files, process, text::Text};

const NVCC: &str = if cfg!(windows) { "nvcc.exe" } else { "nvcc" };

/// An installed CUDA toolkit.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Toolkit {
    /// The toolkit's CUDA release.
    pub version: CudaVersion,
    /// The folder that holds `bin/nvcc`.
    #[serde(serialize_with = "crate::words::lossy_path")]
    pub path: PathBuf,
    /// Where it was found, such as `PATH` or `CUDA_HOME`.
    pub source: String,
    /// The path of the toolkit's nvcc.
    #[serde(serialize_with = "crate::words::lossy_path")]
    pub nvcc: PathBuf,
    /// The architectures that its nvcc lists. They are asked for only if the release is newer than the catalog.
    #[serde(skip)]
    pub(crate) listed: Option<Vec<Arch>>,
    /// Whether the toolkit is merely on the machine, with nothing to suggest that the user builds with it.
    #[serde(skip)]
    pub(crate) is_unreferenced: bool,
}

impl Toolkit {
    /// Opens the toolkit at `place`, which may be its root folder, its `bin` folder or its nvcc.
    pub(crate) fn at(place: &Path, source: &str) -> Result<Self> {
        let broken = |why: String| {
            let help =
                "name a toolkit's folder or its nvcc; `archfit toolkit list` shows those installed";
            Error::new(
                ErrorKind::MissingTool,
                format!("no CUDA toolkit at `{}`: {why}", place.display()),
                help,
            )
        };
        let nvcc = nvcc_at(place).ok_or_else(|| broken("there is no nvcc there".to_owned()))?;
        let ask = |flag| {
            process::query(&nvcc, &[flag])
                .map(|answer| answer.output)
                .map_err(|cause| broken(format!("nvcc does not run: {cause}")))
        };
        let version = release_in(&ask("--version")?)
            .ok_or_else(|| broken("`nvcc --version` names no release".to_owned()))?;
        let listed = if Catalog::current().is_newer_than_tables(version) {
            let in_text = |text: &str| {
                let codes = text
                    .split(|c: char| !c.is_alphanumeric() && c != '_')
                    .filter_map(Code::parse);
                codes.map(|code| code.arch).collect::<Vec<_>>()
            };
            let mut archs = in_text(&ask("--list-gpu-code")?);
            // nvcc's list leaves out the `a` and `f` targets, so they are read from ptxas's help.
            let help = process::query(&nvcc.with_file_name("ptxas"), &["--help"])
                .map(|answer| answer.output);
            let mut suffixed = in_text(&help.unwrap_or_default());
            suffixed.retain(|arch| archs.contains(&arch.sm.into()));
            archs.extend(suffixed);
            Some(archs).filter(|archs| !archs.is_empty())
        } else {
            None
        };
        Ok(Self {
            listed,
            ..Self::new(version, nvcc, source)
        })
    }

    /// Like [`Toolkit::at`], but runs nothing: for a toolkit inside a project that is only being fixed.
    pub(crate) fn from_headers(place: &Path, source: &str) -> Option<Self> {
        let nvcc = nvcc_at(place)?;
        let path = layout::runtime_folder(root_of(&nvcc)).join("include/cuda_runtime_api.h");
        let header = Text::read(&path).ok()?.content;
        let (_, rest) = header.split_once("#define CUDART_VERSION")?;
        let number = rest.split_whitespace().next()?.parse().ok()?;
        Some(Self::new(CudaVersion::from_number(number), nvcc, source))
    }

    fn new(version: CudaVersion, nvcc: PathBuf, source: &str) -> Self {
        Self {
            version,
            path: root_of(&nvcc).to_owned(),
            source: source.to_owned(),
            nvcc,
            listed: None,
            is_unreferenced: false,
        }
    }

    /// Whether `place` is this toolkit under any name.
    pub(crate) fn is_at(&self, place: &Path) -> bool {
        nvcc_at(place).is_some_and(|nvcc| files::real(&nvcc) == files::real(&self.nvcc))
    }

    /// Whether the `nvcc` on PATH is this toolkit's.
    pub(crate) fn is_on_path(&self) -> bool {
        which::which("nvcc").is_ok_and(|nvcc| self.is_at(&nvcc))
    }
}

fn nvcc_at(place: &Path) -> Option<PathBuf> {
    let mut place = std::path::absolute(place).ok()?;
    // A build folder or a shell may still point at the shadow toolkit of an earlier build.
    if !is_for_cross_builds(&place) {
        place = shadow::instructions_at(&place).map_or(place, |given| given.nvcc);
    }
    // Symlinks are otherwise left unresolved: `/usr/local/cuda` is the better path to write into a config.
    if place.components().any(|part| part == Component::ParentDir) {
        place = files::real(&place);
    }
    let nvcc = [place.join("bin").join(NVCC), place.join(NVCC), place]
        .into_iter()
        .find(|path| path.is_file())?;
    // nvcc finds its parts from the folder it is called in, so a link to it must be followed;
    // a link to ccache must not.
    let real = files::real(&nvcc);
    Some(if nvcc.is_symlink() && files::name(&real) == NVCC {
        real
    } else {
        nvcc
    })
}

fn root_of(nvcc: &Path) -> &Path {
    let folder = nvcc.parent().unwrap_or(nvcc);
    match folder.parent() {
        Some(root) if files::name(folder) == "bin" => root,
        _ => folder,
    }
}

/// Reads "Cuda compilation tools, release 12.9, V12.9.86".
fn release_in(banner: &str) -> Option<CudaVersion> {
    let (_, rest) = banner.split_once(", release ")?;
    CudaVersion::parse(rest.split([',', '\r', '\n']).next()?)
}
