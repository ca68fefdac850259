//! Driving make.

use std::path::PathBuf;
use std::process::Command;

use super::driver::{self, Driver};
use crate::error::Result;
use crate::host::env;
use crate::resolve::Plan;
use crate::rewrite::project::Project;
use crate::rewrite::{Rewrite, makefile_config};
use crate::toolkit::Toolkit;
use crate::words;

/// nvcc adds this variable's words to every call.
const APPENDED_FLAGS: &str = "NVCC_APPEND_FLAGS";

pub(super) struct Make<'p> {
    project: &'p Project,
    program: PathBuf,
}

impl<'p> Make<'p> {
    pub(super) fn new(project: &'p Project) -> Result<Self> {
        Ok(Self {
            project,
            program: driver::program("make", "install it with your system's package manager")?,
        })
    }
}

impl Driver for Make<'_> {
    fn source_folder(&self) -> PathBuf {
        self.project.root.clone()
    }

    fn build_folder(&self) -> PathBuf {
        self.source_folder()
    }

    fn rewrite(&self, plan: &Plan, is_detected: bool, rewrite: &mut Rewrite) -> Result<Plan> {
        if let Some(config) = self.project.make_config_in_use() {
            return config.rewrite(plan, is_detected, rewrite);
        }
        rewrite.warnings.push(format!(
            "there is no Makefile.config to edit, so the flags go through {APPENDED_FLAGS} for this build alone; \
             to keep them, put the output of `archfit flags` into the Makefile"
        ));
        Ok(plan.clone())
    }

    fn configure(&self, _: &Plan, _: &Toolkit, _: bool) -> Result<Option<Command>> {
        Ok(None)
    }

    fn compile(&self, plan: &Plan, jobs: usize) -> Command {
        let mut make = Command::new(&self.program);
        make.current_dir(&self.project.root)
            .arg(format!("-j{jobs}"));
        if self.project.make_config_in_use().is_some() {
            // These would beat a `?=` in the config.
            make.env_remove(makefile_config::ARCH)
                .env_remove(makefile_config::DIR);
        } else {
            make.env(
                APPENDED_FLAGS,
                words::join(
                    env::text(APPENDED_FLAGS).into_iter().chain(plan.gencode()),
                    " ",
                ),
            );
        }
        make
    }
}
