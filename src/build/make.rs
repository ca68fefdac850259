//! Driving make.

use std::ffi::OsString;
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
        rewrite.note_make_overrides(&self.project.root);
        if let Some(config) = self.project.make_config_in_use() {
            return config.rewrite(plan, is_detected, rewrite);
        }
        rewrite.warnings.push(format!(
            "there is no CUDA_ARCH in a Makefile.config to edit, so the flags go through {APPENDED_FLAGS} for this build alone; \
             to keep them, put the output of `archfit flags` into the Makefile"
        ));
        Ok(plan.clone())
    }

    fn configure(&self, _: &Plan, _: &Toolkit, _: bool) -> Result<Option<Command>> {
        Ok(None)
    }

    /// As in `src/Makefile` with a rule for `../bin/app`.
    fn outside_outputs(&self, environment: &[(&str, OsString)]) -> Vec<PathBuf> {
        let root = &self.project.root;
        // This goal makes nothing, so make only prints its rules.
        let mut make = Command::new(&self.program);
        make.current_dir(root)
            .args(["-npq", ".DEFAULT"])
            .envs(environment.iter().cloned())
            .env("LC_ALL", "C");
        let rules = make
            .output()
            .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
            .unwrap_or_default();
        let with_recipe = rules
            .split("\n\n")
            .filter(|rule| rule.contains("\n#  recipe to execute"));
        let targets = with_recipe.filter_map(|rule| {
            Some(
                rule.lines()
                    .find(|line| !line.starts_with('#'))?
                    .split_once(':')?
                    .0,
            )
        });
        let outside = targets
            .map(|target| root.join(target))
            .filter(|path| !path.starts_with(root) || path.iter().any(|part| part == ".."));
        outside.collect()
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
