//! The newest CMake and meson, for a project that the machine's are too old for.

use std::path::PathBuf;

use super::{source, store};
use crate::arch::CudaVersion;
use crate::error::Result;
use crate::host::{OnProgress, files};

/// pip's own script for meson would not find its package, which is outside every environment.
const START_MESON: &str =
    "#!/usr/bin/env python3\nimport sys\nfrom mesonbuild.mesonmain import main\nsys.exit(main())\n";

/// The program `name` that archfit has downloaded, alone in its folder. Without `may_download`, only an earlier download counts.
pub(crate) fn newest(
    name: &str,
    may_download: bool,
    progress: OnProgress<'_>,
) -> Result<Option<PathBuf>> {
    let packages = [name.to_owned()];
    let order = source::Order {
        megabytes: 60,
        pip: &packages,
        conda: &packages,
        ..source::Order::new(name, CudaVersion { major: 0, minor: 0 })
    };
    let folder = match may_download && cfg!(unix) {
        false => store::finished(name),
        true => Some(store::install(name, progress, |folder, lock, progress| {
            let prefix = folder.join("env");
            files::create_dir(&folder.join("bin"))?;
            order.fetch(&prefix, lock, progress)?;
            let program = if prefix.join("conda-meta").is_dir() {
                prefix.join("bin").join(name)
            } else if name == "meson" {
                files::write_program(&prefix.join("meson"), START_MESON.as_bytes())?;
                prefix.join("meson")
            } else {
                prefix.join("cmake/data/bin/cmake")
            };
            // The rest of a conda prefix, such as its Python, must not come onto the build's PATH.
            files::link_if_absent(&program, &folder.join("bin").join(name))
        })?),
    };
    Ok(folder.map(|it| it.join("bin").join(name)))
}
