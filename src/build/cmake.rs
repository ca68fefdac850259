//! Driving CMake.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use super::driver::{self, Driver};
use crate::error::{Error, ErrorKind, Result};
use crate::flags::Format;
use crate::resolve::Plan;
use crate::rewrite::Rewrite;
use crate::rewrite::cmake_cache::{self, CmakeCache};
use crate::rewrite::project::Project;
use crate::toolkit::Toolkit;
use crate::words;

const USUAL_BUILD_FOLDER: &str = "build";

pub(super) struct Cmake<'p> {
    project: &'p Project,
    /// `None` where CUDA has not been configured yet.
    cache: Option<&'p CmakeCache>,
    program: PathBuf,
}

impl<'p> Cmake<'p> {
    pub(super) fn new(project: &'p Project) -> Result<Self> {
        let root = &project.root;
        // The build folder of a bundled project is not this project's.
        let is_bundled = |cache: &CmakeCache| {
            project.has_cmake_lists()
                && cache
                    .source_folder()
                    .is_some_and(|sources| sources != *root && sources.starts_with(root))
        };
        let own: Vec<_> = project
            .caches
            .iter()
            .filter(|cache| !is_bundled(cache))
            .collect();
        let cache = match (
            own.iter()
                .find(|cache| cache.folder() == root.join(USUAL_BUILD_FOLDER)),
            &own[..],
        ) {
            (Some(cache), _) | (None, [cache]) => Some(*cache),
            (None, []) => None,
            (None, several) => {
                let folders = words::list(
                    several
                        .iter()
                        .map(|cache| words::relative(cache.folder(), root).display()),
                );
                let message = format!("`{}` has several build folders: {folders}", root.display());
                return Err(Error::new(
                    ErrorKind::InvalidInput,
                    message,
                    "name one: `archfit build FOLDER`",
                ));
            }
        };
        if let Some((cache, origin)) = cache.and_then(|cache| Some((cache, cache.moved_from()?))) {
            let message = format!(
                "`{}` was configured in `{origin}`, and CMake would build there",
                cache.folder().display()
            );
            return Err(Error::new(
                ErrorKind::UnsafeEdit,
                message,
                "delete that folder's CMakeCache.txt and run this again",
            ));
        }
        Ok(Self {
            project,
            cache,
            program: driver::program("cmake", "install it, for example with `pip install cmake`")?,
        })
    }
}

impl Driver for Cmake<'_> {
    fn source_folder(&self) -> PathBuf {
        self.cache
            .and_then(CmakeCache::source_folder)
            .unwrap_or(self.project.root.clone())
    }

    fn build_folder(&self) -> PathBuf {
        self.cache
            .map_or(self.project.root.join(USUAL_BUILD_FOLDER), |cache| {
                cache.folder().to_owned()
            })
    }

    fn rewrite(&self, plan: &Plan, is_detected: bool, rewrite: &mut Rewrite) -> Result<Plan> {
        match self.cache {
            Some(cache) => cache.rewrite(plan, is_detected, true, rewrite),
            None => {
                rewrite.note_cmake_overrides(&self.project.root, plan);
                Ok(plan.clone())
            }
        }
    }

    fn configure(
        &self,
        plan: &Plan,
        toolkit: &Toolkit,
        was_edited: bool,
    ) -> Result<Option<Command>> {
        let is_generated = ["Makefile", "build.ninja"]
            .iter()
            .any(|name| self.build_folder().join(name).exists());
        if self.cache.is_some() && is_generated && !was_edited {
            return Ok(None);
        }
        let mut cmake = Command::new(&self.program);
        cmake
            .arg("-S")
            .arg(self.source_folder())
            .arg("-B")
            .arg(self.build_folder());
        if self.cache.is_none() {
            let mut compiler = OsString::from(format!("-D{}=", cmake_cache::COMPILER));
            compiler.push(&toolkit.nvcc);
            cmake.arg(compiler).arg(format!(
                "-D{}={}",
                cmake_cache::ARCHITECTURES,
                plan.flags(Format::Cmake)?
            ));
        }
        Ok(Some(cmake))
    }

    fn compile(&self, _: &Plan, jobs: usize) -> Command {
        let mut cmake = Command::new(&self.program);
        cmake
            .arg("--build")
            .arg(self.build_folder())
            .args(["--parallel", &jobs.to_string()]);
        cmake
    }
}
