//! What the pipeline needs of a build system, and which one a project uses.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use super::cmake::Cmake;
use super::make::Make;
use crate::error::{Error, ErrorKind, Result};
use crate::resolve::Plan;
use crate::rewrite::Rewrite;
use crate::rewrite::project::Project;
use crate::toolkit::Toolkit;

pub(super) trait Driver {
    fn source_folder(&self) -> PathBuf;

    fn build_folder(&self) -> PathBuf;

    /// Plans the edits to the project's config, and returns the plan that it will then build.
    fn rewrite(&self, plan: &Plan, is_detected: bool, rewrite: &mut Rewrite) -> Result<Plan>;

    /// The command to run before compiling, if one is needed.
    fn configure(
        &self,
        plan: &Plan,
        toolkit: &Toolkit,
        was_edited: bool,
    ) -> Result<Option<Command>>;

    fn compile(&self, plan: &Plan, jobs: usize) -> Command;

    /// The files that the build writes outside its two folders, as far as it tells.
    fn outside_outputs(&self, _environment: &[(&str, OsString)]) -> Vec<PathBuf> {
        Vec::new()
    }
}

/// A config that is in use decides; after that, CMake goes before a plain Makefile, which it may have written.
pub(super) fn choose(project: &Project) -> Result<Box<dyn Driver + '_>> {
    let uses_cmake = !project.caches.is_empty() || project.has_cmake_lists();
    if project.has_makefile() && (project.make_config_in_use().is_some() || !uses_cmake) {
        Ok(Box::new(Make::new(project)?))
    } else if uses_cmake {
        Ok(Box::new(Cmake::new(project)?))
    } else {
        let message = format!(
            "`{}` has no Makefile or CMakeLists.txt",
            project.root.display()
        );
        Err(Error::new(
            ErrorKind::NoProject,
            message,
            "name the project's folder: `archfit build DIR`",
        ))
    }
}

pub(super) fn program(name: &str, how_to_get: &str) -> Result<PathBuf> {
    which::which(name).map_err(|_| {
        Error::new(
            ErrorKind::MissingTool,
            format!("this project needs `{name}`, which is not on PATH"),
            how_to_get,
        )
    })
}
