//! A package that binaries belong to.

use serde::Serialize;

/// A wheel, a conda package, or a package that is installed in a folder or an image.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Package {
    /// The package's name.
    pub name: String,
    /// The package's version, if one is recorded.
    pub version: Option<String>,
    /// The path of the package's file, or of the folder that it is installed in.
    pub path: String,
    #[serde(skip)]
    pub(crate) installer: Installer,
    #[serde(skip)]
    pub(crate) state: State,
    /// The indexes of the package's binaries in `Inventory::files`. Filled in only in `Inventory::packages`.
    #[serde(skip)]
    pub(crate) files: Vec<usize>,
    /// What pip's or uv's files say of it. Filled in only in `Inventory::packages`, and only if links were read.
    #[serde(skip)]
    pub(crate) record: Option<Box<InstallRecord>>,
    /// The name of conda's build, such as `cuda129_py312h1234_0`.
    #[serde(skip)]
    pub(crate) conda_build: Option<String>,
}

/// What a package's `.dist-info` folder says, beside its list of files.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct InstallRecord {
    /// The values of `Requires-Dist`.
    pub requires: Vec<String>,
    /// The program that installed it, such as `pip`.
    pub installer: String,
    /// Whether the installer was asked for it by name.
    pub is_requested: bool,
    /// The folder or repository that it was built from, as pip takes it, if it did not come as a wheel.
    pub source: Option<String>,
    /// The name of a package that has put a library of its own in the place of one of this one's.
    pub overwritten_by: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, serde::Deserialize)]
pub(crate) enum Installer {
    Pip,
    Conda,
    Dpkg,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum State {
    Installed,
    /// A package file, such as a wheel, that has not been installed.
    Packed,
    /// A package file inside a system that has installed packages, usually left in a download cache.
    LeftOver,
}

impl Package {
    /// A name in the form in which pip compares names.
    pub(crate) fn key_of(name: &str) -> String {
        let parts = name.trim().split(['-', '_', '.']);
        crate::words::join(parts.filter(|part| !part.is_empty()), "-").to_lowercase()
    }

    /// A copy with only what tells it from other packages.
    pub(crate) fn identity(&self) -> Self {
        Self {
            name: self.name.clone(),
            version: self.version.clone(),
            path: self.path.clone(),
            files: Vec::new(),
            record: None,
            conda_build: None,
            ..*self
        }
    }

    pub(crate) fn key(&self) -> String {
        Self::key_of(&self.name)
    }
}
