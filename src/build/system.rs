//! What the pipeline needs of a build system.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::environment::Environment;
use crate::error::Result;
use crate::resolve::Plan;

pub(super) const COMPILE_COMMANDS: &str = "compile_commands.json";

/// What a build's command lines are made of.
pub(super) struct Arguments<'a> {
    pub jobs: usize,
    /// The `NAME=value` words with which archfit overrides a Makefile.
    pub make_variables: Vec<String>,
    pub definitions: &'a [(String, String)],
    pub targets: Vec<String>,
    /// The stand-in for nvcc.
    pub stand_in: PathBuf,
}

impl Arguments<'_> {
    /// The user's definitions, each as `NAME=value` after `lead`.
    pub(super) fn defined(&self, lead: &str) -> Vec<String> {
        self.definitions
            .iter()
            .map(|(name, value)| format!("{lead}{name}={value}"))
            .collect()
    }
}

pub(super) trait BuildSystem {
    fn source_folder(&self) -> PathBuf;

    fn build_folder(&self) -> PathBuf {
        self.source_folder()
    }

    /// Where else than in the build folder it may write.
    fn watched_folder(&self) -> PathBuf {
        self.source_folder()
    }

    fn compile_commands(&self) -> Option<PathBuf> {
        Some(self.build_folder().join(COMPILE_COMMANDS))
    }

    /// Brings the sources to where they are built.
    fn stage(&self) -> Result<()> {
        Ok(())
    }

    /// Whether its objects depend on the headers that they include.
    fn tracks_headers(&self) -> bool {
        false
    }

    /// Where the shadow toolkit lies, if not in the project's `.archfit`.
    fn shadow_folder(&self) -> Option<PathBuf> {
        None
    }

    /// Where the record of its outputs lies, if not there.
    fn record_folder(&self) -> Option<PathBuf> {
        None
    }

    /// Tells it of the kit of a cross-build.
    fn move_into(&mut self, _wrappers: &Path) -> Result<()> {
        Ok(())
    }

    /// What to build where the default compiles no CUDA.
    fn cuda_target(&self) -> Option<String> {
        None
    }

    fn warning(&self) -> Option<String> {
        None
    }

    /// The user's own command, or the script that is run.
    fn command_text(&self) -> String {
        String::new()
    }

    fn prepare(&self, _: &Plan, _: &mut Environment) {}

    /// The commands to run before compiling. With `is_outdated`, what they made before no longer holds.
    fn configure(&self, _: &Arguments, _is_outdated: bool) -> Vec<Command> {
        Vec::new()
    }

    fn compile(&self, arguments: &Arguments) -> Vec<Command>;

    /// The files that the build writes outside its two folders, as far as it tells.
    fn outside_outputs(&self, _: &Arguments, _: &Environment) -> Vec<PathBuf> {
        Vec::new()
    }
}
