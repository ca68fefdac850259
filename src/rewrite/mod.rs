//! Writing a plan into a project's configs: one module per format.

pub(crate) mod cmake_cache;
mod cmake_lists;
mod make_syntax;
pub(crate) mod makefile;
pub(crate) mod makefile_config;
pub(crate) mod project;

use std::path::Path;

use serde::Serialize;

use self::project::Project;
use crate::arch::Code;
use crate::edit::{self, Edit, FileChange, Mode};
use crate::error::Result;
use crate::resolve::{Plan, Request};
use crate::toolkit::layout;
use crate::words;

/// The result of [`fix`].
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct FixReport {
    /// False where there are `obstacles`.
    pub ok: bool,
    /// What the GPUs need.
    pub plan: Plan,
    /// The files that were, or would be, changed.
    pub edits: Vec<FileChange>,
    /// Settings that override those edits and must be changed by hand, each with its place.
    pub obstacles: Vec<String>,
    /// The commands that make the edits take effect.
    pub rebuild: Vec<String>,
    /// What the user should know.
    pub warnings: Vec<String>,
}

/// The planned changes to a project's configs.
#[derive(Default)]
pub(crate) struct Rewrite {
    pub edits: Vec<Edit>,
    pub obstacles: Vec<String>,
    pub warnings: Vec<String>,
}

impl Rewrite {
    pub(crate) fn note_make_overrides(&mut self, folder: &Path) {
        self.obstacles.extend(makefile::own_architectures(folder));
    }

    pub(crate) fn note_cmake_overrides(&mut self, sources: &Path, plan: &Plan) {
        for obstacle in cmake_lists::overrides(sources, plan) {
            // Several build folders can share their sources.
            if !self.obstacles.contains(&obstacle) {
                self.obstacles.push(obstacle);
            }
        }
    }

    /// What a config that lists `listed` should ask for. Detected GPUs join the list, since other
    /// machines may depend on it.
    fn wanted(&mut self, plan: &Plan, is_detected: bool, listed: &[Code], file: &Path) -> Plan {
        if !is_detected {
            return plan.clone();
        }
        let (wanted, dropped) = plan.keeping(listed);
        if !dropped.is_empty() {
            let dropped = words::list(dropped.iter().collect::<std::collections::BTreeSet<_>>());
            self.warnings.push(format!(
                "`{}` loses {dropped}, which the toolkit cannot build",
                file.display()
            ));
        }
        wanted
    }
}

/// Writes the request's GPUs into the Makefile.config and CMake caches of a folder, or into one such
/// file. Runs none of the project's code.
pub fn fix(path: impl AsRef<Path>, request: &Request, mode: Mode) -> Result<FixReport> {
    let project = Project::open(path.as_ref())?;
    project.require_config()?;
    let goal = request.goal(&project.root)?;
    let configured = project.toolkits(false);
    let plan = goal.plan(Some(configured.clone()))?;
    let mut rewrite = Rewrite {
        warnings: plan.warnings.clone(),
        ..Rewrite::default()
    };
    let mut rebuild = Vec::new();
    if let (None, Some(named)) = (&plan.toolkit, plan.cuda) {
        for other in configured.iter().filter(|toolkit| toolkit.version != named) {
            rewrite.warnings.push(format!(
                "{} points at CUDA {}, and no {named} was found to put there",
                other.source, other.version
            ));
        }
    }

    if let Some(config) = project.make_config_in_use() {
        config.rewrite(&plan, goal.detected, &mut rewrite)?;
        if path.as_ref().is_dir() {
            rewrite.note_make_overrides(&project.root);
        }
        // Its objects do not depend on the config.
        rebuild.push("make clean && make".to_owned());
        if let Some(toolkit) = plan
            .toolkit
            .as_ref()
            .filter(|toolkit| layout::needs_bridge(toolkit))
        {
            let path = toolkit.path.display();
            rewrite.warnings.push(format!("plain `make` may miss the headers or libcudart.so of `{path}`; `archfit build` finds them"));
        }
    }
    for cache in &project.caches {
        cache.rewrite(&plan, goal.detected, false, &mut rewrite)?;
        let folder = Path::new(".").join(words::relative(cache.folder(), &project.root));
        rebuild.push(format!(
            "cmake --build {}",
            words::shell_word(&folder.to_string_lossy())
        ));
    }
    let edits = edit::carry_out(&project.root, &rewrite.edits, mode)?;
    Ok(FixReport {
        ok: rewrite.obstacles.is_empty(),
        plan,
        edits,
        obstacles: rewrite.obstacles,
        rebuild,
        warnings: rewrite.warnings,
    })
}
