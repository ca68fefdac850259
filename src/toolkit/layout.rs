//! Bridging pip's and conda's folder layouts to the one that builds expect.
//!
//! Builds look for `include/cuda_runtime.h` and `lib64/libcudart.so` beside `bin/nvcc`. conda keeps
//! the headers under `targets/`, and pip ships only `libcudart.so.13`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Toolkit;
use crate::error::Result;
use crate::host::{env, files};

const RUNTIME: &str = "libcudart.so";

/// The folder whose `include` holds the runtime's headers.
pub(super) fn runtime_folder(root: &Path) -> PathBuf {
    let has_headers = |folder: &PathBuf| folder.join("include/cuda_runtime_api.h").exists();
    let target = |name: &str| root.join("targets").join(format!("{name}-linux"));
    [
        root.to_owned(),
        target(std::env::consts::ARCH),
        target("sbsa"),
    ]
    .into_iter()
    .find(has_headers)
    .unwrap_or(root.to_owned())
}

/// The runtime library, where `-lcudart` would not find it for want of the plain name.
fn unlinkable_runtime(toolkit: &Toolkit) -> Option<PathBuf> {
    let lib = toolkit.path.join("lib");
    let versioned = lib.join(format!("{RUNTIME}.{}", toolkit.version.major));
    (versioned.exists() && !lib.join(RUNTIME).exists()).then_some(versioned)
}

/// Adds the missing links to a toolkit of archfit's own.
pub(super) fn complete(toolkit: &Toolkit) -> Result<()> {
    if cfg!(unix) {
        files::link_if_absent(
            &runtime_folder(&toolkit.path).join("include"),
            &toolkit.path.join("include"),
        )?;
        files::link_if_absent(
            &runtime_folder(&toolkit.path).join("lib"),
            &toolkit.path.join("lib64"),
        )?;
    }
    // nvlink loads this for `-dlto`, and pip's wheel has it elsewhere.
    let (optimiser, expected) = (
        toolkit.path.join("lib/libnvvm.so.4"),
        toolkit.path.join("nvvm/lib64"),
    );
    if optimiser.exists() {
        files::create_dir(&expected)?;
        files::link_if_absent(&optimiser, &expected.join("libnvvm.so"))?;
    }
    match unlinkable_runtime(toolkit) {
        Some(runtime) => files::link_if_absent(&runtime, &runtime.with_file_name(RUNTIME)),
        None => Ok(()),
    }
}

/// Whether a build needs [`environment`] to find this toolkit's headers and runtime.
pub(crate) fn needs_bridge(toolkit: &Toolkit) -> bool {
    runtime_folder(&toolkit.path) != toolkit.path || unlinkable_runtime(toolkit).is_some()
}

/// The variables under which a build finds `toolkit`, which is not ours to change. A link that it
/// lacks is made below `scratch`.
pub(crate) fn environment(
    toolkit: &Toolkit,
    scratch: &Path,
) -> Result<Vec<(&'static str, OsString)>> {
    let mut folders = vec![(
        "PATH",
        toolkit.nvcc.parent().unwrap_or(&toolkit.path).to_owned(),
    )];
    let runtime = runtime_folder(&toolkit.path);
    if runtime != toolkit.path {
        folders.push(("CPATH", runtime.join("include")));
    }
    if let Some(library) = unlinkable_runtime(toolkit) {
        let lib = scratch.join("lib");
        if files::real(&lib.join(RUNTIME)) != files::real(&library) {
            files::remove(&lib)?;
            files::create_dir(&lib)?;
            files::link_if_absent(&library, &lib.join(RUNTIME))?;
        }
        folders.extend([("LIBRARY_PATH", lib.clone()), ("CMAKE_LIBRARY_PATH", lib)]);
    }
    let searched = folders
        .into_iter()
        .filter_map(|(name, folder)| Some((name, env::with_first(name, folder)?)));
    Ok(searched
        .chain([("CUDA_HOME", toolkit.path.clone().into())])
        .collect())
}
