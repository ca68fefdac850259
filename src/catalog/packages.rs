//! `targets/cuda-libraries.toml`: NVIDIA's archives, and the libraries that can be added to a toolkit.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use wildmatch::WildMatch;

use crate::arch::CudaVersion;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Packages {
    pub archives: Archives,
    #[serde(rename = "library")]
    pub libraries: Vec<CudaLibrary>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Archives {
    pub address: String,
    labels: Vec<String>,
    pub compiler: Vec<String>,
    pub runtime: Vec<String>,
    pub jetson: Vec<CudaVersion>,
}

/// A library that can be added to a toolkit. `targets/cuda-libraries.toml` explains the fields.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CudaLibrary {
    pub name: String,
    pub title: String,
    pub headers: Vec<String>,
    links: Vec<String>,
    pub megabytes: u32,
    pub conda: Vec<String>,
    pub pip: Vec<String>,
    pub pip_since: Option<u32>,
    pub archive: Vec<String>,
    pub product: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub stub: Option<Stub>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Stub {
    pub name: String,
    pub functions: String,
}

impl Packages {
    pub(crate) fn builtin() -> &'static Self {
        static PACKAGES: LazyLock<Packages> =
            LazyLock::new(|| super::embedded(include_str!("../../targets/cuda-libraries.toml")));
        &PACKAGES
    }

    pub(crate) fn library(&self, name: &str) -> Option<&CudaLibrary> {
        let is_named = |library: &&CudaLibrary| library.name.eq_ignore_ascii_case(name.trim());
        self.libraries.iter().find(is_named)
    }
}

impl Archives {
    /// The full version of a release's last update, such as `11.8.0`, by which NVIDIA's archives are labelled.
    pub(crate) fn label(&self, version: CudaVersion) -> Option<&str> {
        let mut labels = self.labels.iter().map(String::as_str);
        labels.find(|label| CudaVersion::parse_start(label) == Some(version))
    }
}

impl CudaLibrary {
    pub(crate) fn has_header(&self, name: &str) -> bool {
        any_matches(&self.headers, name)
    }

    /// Whether `name`, as it follows `-l` or as CMake calls it, refers to this library.
    pub(crate) fn has_link(&self, name: &str) -> bool {
        any_matches(&self.links, name)
    }
}

/// Whether one of `patterns`, in which `*` stands for any text, matches `name` in any letter case.
pub(super) fn any_matches(patterns: &[String], name: &str) -> bool {
    let matches = |pattern: &String| WildMatch::new_case_insensitive(pattern).matches(name);
    patterns.iter().any(matches)
}
