//! Which configs and build files a folder has.

use std::path::{Path, PathBuf};

use super::cmake_cache::{self, CmakeCache};
use super::makefile;
use super::makefile_config::{self, MakefileConfig};
use crate::edit;
use crate::error::{Error, ErrorKind, Result};
use crate::host::files;
use crate::toolkit::Toolkit;

/// As in `out/build/release`.
const DEEPEST_BUILD_FOLDER: usize = 3;

pub(crate) struct Project {
    pub root: PathBuf,
    make_config: Option<MakefileConfig>,
    /// Those of configured build folders that use CUDA.
    pub caches: Vec<CmakeCache>,
}

impl Project {
    /// `path` is a project's folder, a build folder, or one config file.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let root = edit::project_root(path)?;
        if path.is_dir() {
            let make_config = match (
                named(&root, makefile_config::NAME),
                named(&root, makefile_config::EXAMPLE),
            ) {
                (Some(config), _) => Some(MakefileConfig::read(&config)?),
                (None, Some(example)) => Some(MakefileConfig::from_example(&example)?),
                (None, None) => None,
            };
            let make_config =
                make_config.filter(|_| makefile::may_use(&root, makefile_config::ARCH));
            let caches = cache_files(&root, 0)
                .iter()
                .map(|cache| CmakeCache::read(cache))
                .collect::<Result<Vec<_>>>()?;
            return Ok(Self {
                root,
                make_config,
                caches: caches.into_iter().filter(CmakeCache::uses_cuda).collect(),
            });
        }
        let file = root.join(path.file_name().unwrap_or_default());
        if files::name(&file).eq_ignore_ascii_case(cmake_cache::NAME) {
            let caches = Some(CmakeCache::read(&file)?)
                .into_iter()
                .filter(CmakeCache::uses_cuda)
                .collect();
            return Ok(Self {
                root,
                make_config: None,
                caches,
            });
        }
        let config = MakefileConfig::read(&file)?;
        if !config.is_recognised() {
            let message = format!(
                "`{}` is no CMakeCache.txt and does not set CUDA_ARCH",
                path.display()
            );
            return Err(Error::new(
                ErrorKind::NoProject,
                message,
                "name the project's folder, or its Makefile.config",
            ));
        }
        Ok(Self {
            root,
            make_config: Some(config),
            caches: Vec::new(),
        })
    }

    /// Caffe ships an example config even to those who build it with CMake.
    pub(crate) fn make_config_in_use(&self) -> Option<&MakefileConfig> {
        self.make_config
            .as_ref()
            .filter(|config| config.exists() || self.caches.is_empty())
    }

    pub(crate) fn has_cmake_lists(&self) -> bool {
        self.root.join("CMakeLists.txt").is_file()
    }

    pub(crate) fn has_makefile(&self) -> bool {
        makefile::find(&self.root).is_some()
    }

    pub(super) fn require_config(&self) -> Result<()> {
        if self.make_config.is_some() || !self.caches.is_empty() {
            return Ok(());
        }
        let help = if self.has_cmake_lists() {
            "`archfit build` configures it; or run cmake with -DCMAKE_CUDA_ARCHITECTURES=\"$(archfit flags --format cmake)\""
        } else if self.has_makefile() {
            &makefile::own_architectures(&self.root).unwrap_or(
                "put the output of `archfit flags` where the project has its -gencode flags"
                    .to_owned(),
            )
        } else {
            "name the project's folder, or its build folder"
        };
        let message = format!(
            "`{}` has no Makefile.config that uses CUDA_ARCH, and no CMakeCache.txt that uses CUDA",
            self.root.display()
        );
        Err(Error::new(ErrorKind::NoProject, message, help))
    }

    /// The toolkits that the configs point at. One inside the project is run only if `may_run`.
    pub(crate) fn toolkits(&self, may_run: bool) -> Vec<Toolkit> {
        let from_make = self
            .make_config_in_use()
            .and_then(MakefileConfig::toolkit_folder)
            .map(|place| (place, makefile_config::NAME));
        let from_cmake = self
            .caches
            .iter()
            .filter_map(CmakeCache::compiler)
            .map(|place| (place, cmake_cache::NAME));
        let open = |(place, source): (PathBuf, &str)| {
            let is_inside = files::real(&place).starts_with(&self.root);
            if is_inside && !may_run {
                Toolkit::from_headers(&place, source)
            } else {
                Toolkit::at(&place, source).ok()
            }
        };
        from_make
            .into_iter()
            .chain(from_cmake)
            .filter_map(open)
            .collect()
    }
}

/// The file of this name, or else of this name in another letter case.
fn named(folder: &Path, name: &str) -> Option<PathBuf> {
    let any_case = || {
        files::children(folder)
            .into_iter()
            .find(|path| files::name(path).eq_ignore_ascii_case(name))
    };
    Some(folder.join(name))
        .filter(|path| path.exists())
        .or_else(any_case)
}

/// The outermost caches: those of nested builds take their settings from them.
fn cache_files(folder: &Path, depth: usize) -> Vec<PathBuf> {
    if folder.join(cmake_cache::NAME).is_file() {
        return vec![folder.join(cmake_cache::NAME)];
    }
    let enter = |child: &PathBuf| {
        depth < DEEPEST_BUILD_FOLDER
            && child.is_dir()
            && !child.is_symlink()
            && files::is_project_folder(child)
    };
    files::children(folder)
        .into_iter()
        .filter(enter)
        .flat_map(|child| cache_files(&child, depth + 1))
        .collect()
}
