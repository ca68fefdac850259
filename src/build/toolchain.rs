//! Choosing the toolkit and the compilers for a project, and refusing what is known not to work.

use std::path::Path;

use super::job::Job;
use super::newer_compiler;
use super::sources::{self, Use};
use crate::arch::CudaVersion;
use crate::diagnostic::{Diagnostic, FindingKind};
use crate::edit::StateFolder;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{OnProgress, Progress, files};
use crate::resolve::{Goal, Plan};
use crate::rewrite::Release;
use crate::toolkit::Toolkit;
use crate::toolkit::host_compiler::{self, Replacement};
use crate::words;

/// The file that remembers the ceiling, in a line such as `12.9 k.cu does not compile with CUDA 13.5`.
const FILE: &str = "newest-toolkit";

/// The newest toolkit that a project can be built with.
pub(super) struct Ceiling {
    pub last: CudaVersion,
    pub reason: String,
}

impl Ceiling {
    /// The ceiling that an earlier build of the project in `root` has found, if any.
    pub(super) fn remembered(root: &Path) -> Option<Self> {
        let text = std::fs::read_to_string(StateFolder::path_in(root).join(FILE)).ok()?;
        let (last, reason) = text.split_once(' ')?;
        Some(Self {
            last: CudaVersion::parse(last)?,
            reason: words::one_line(reason.trim()),
        })
    }

    pub(super) fn remember(&self, root: &Path) -> Result<()> {
        let text = format!("{} {}\n", self.last, self.reason);
        files::write_if_changed(&StateFolder::path_in(root).join(FILE), text.as_bytes())
    }
}

impl Job<'_> {
    /// Chooses the toolkit of a native build, and a host compiler if the usual one will not do.
    pub(super) fn toolchain(
        &self,
        progress: OnProgress<'_>,
    ) -> Result<(Plan, Toolkit, Option<Replacement>)> {
        let (mut plan, toolkit) = match self.project.release() {
            Some(Release::OfTorch(release)) => self.for_torch(release, progress)?,
            _ => self.for_sources(progress)?,
        };
        plan.warnings.extend(self.too_new_a_torch());
        let (named, install) = (self.project.host_compiler(), self.options.install_toolkit);
        let mut replacement =
            newer_compiler::for_project(&self.project.root, &toolkit, install, progress)?;
        if replacement.is_none() && !self.project.mentions("allow-unsupported-compiler") {
            replacement =
                host_compiler::replacement(&toolkit, named.as_deref(), install, progress)?;
        }
        plan.warnings.extend(replacement.iter().map(|found| {
            FindingKind::HostCompiler.warning(format!(
                "building with `{}`, as {}",
                found.compiler.display(),
                found.reason
            ))
        }));
        Ok((plan, toolkit, replacement))
    }

    /// The known limits on how new a toolkit can compile the project, with the oldest release first.
    fn ceilings(&self) -> Vec<Ceiling> {
        let of_use = |it: &Use| {
            let file = words::relative(&it.path, &self.project.root);
            if it.is_guarded || sources::may_be_unused(file) {
                return None;
            }
            Some(Ceiling {
                last: it.removed.last_cuda?,
                reason: format!("{}:{} uses {}", file.display(), it.line, it.removed.what),
            })
        };
        let mut ceilings = Vec::new();
        if let Some(known) = self.known
            && let Some(last) = known.last_cuda
        {
            let reason = format!("this is {}", known.name);
            ceilings.push(Ceiling { last, reason });
        }
        ceilings.extend(self.uses.iter().filter_map(of_use));
        ceilings.extend(Ceiling::remembered(&self.project.root));
        ceilings.sort_by_key(|it| it.last);
        ceilings.dedup_by_key(|it| it.last);
        ceilings
    }

    /// Chooses a toolkit within the project's ceilings. One that cannot be met is skipped with a warning, since the
    /// build may never compile the file that sets it.
    fn for_sources(&self, progress: OnProgress<'_>) -> Result<(Plan, Toolkit)> {
        let ceilings = match self.goal.toolkit {
            Some(_) => Vec::new(),
            None => self.ceilings(),
        };
        let (mut chosen, mut unmet) = (None, Vec::new());
        for Ceiling { last, reason } in ceilings {
            let why = format!("{reason}, and CUDA {last} is the last release for that");
            let obstacle = match self.plan_up_to(last, progress) {
                Ok((plan, toolkit)) => {
                    let step = format!("Choosing CUDA {}: {why}", toolkit.version);
                    progress(Progress::Step(&step));
                    chosen = Some((plan, toolkit));
                    break;
                }
                Err(error) if error.kind() == ErrorKind::NoPlan => {
                    "it cannot serve these GPUs".to_owned()
                }
                Err(error) => format!("{error}; {}", error.help()),
            };
            unmet.push(FindingKind::OtherToolkit.warning(format!("{why}; {obstacle}")));
        }
        let (configured, install) = (self.configured.clone(), self.options.install_toolkit);
        let (mut plan, toolkit) = match chosen {
            Some(chosen) => chosen,
            None => self.goal.plan_to_build(configured, install, progress)?,
        };
        plan.warnings.extend(unmet);
        Ok((plan, toolkit))
    }

    /// Chooses a toolkit of torch's major version, as torch refuses others. If none will do, it advises another torch.
    fn for_torch(&self, release: CudaVersion, progress: OnProgress<'_>) -> Result<(Plan, Toolkit)> {
        let install = self.options.install_toolkit;
        let mut plan_for =
            |goal: &Goal, install| goal.plan_to_build(self.configured.clone(), install, progress);
        let lead = format!("torch was built with CUDA {release} and needs a toolkit of that major");
        let refuse = |why: String| {
            let serving = self.goal.catalog.versions().rev().find(|&version| {
                let plan = self.goal.plan_for_release(version);
                self.goal.allows(version) && shortfall(plan, version).is_none()
            });
            let help = match serving.filter(|version| version.major != release.major) {
                Some(version) => format!("install a torch that was built with CUDA {}, as https://pytorch.org/get-started/previous-versions lists them, and run this again", version.major),
                None => "leave `--cuda` out, or build for these GPUs apart, each with a torch that serves it".to_owned(),
            };
            Err(Error::new(
                ErrorKind::NoPlan,
                format!("{lead}: {why}"),
                help,
            ))
        };
        let Some(matching) = self.goal.narrowed_to(&release.major.to_string()) else {
            let is_strict = self
                .project
                .torch()
                .is_some_and(|torch| torch.insists_on_its_major());
            return match self.goal.plan(Some(Vec::new()))?.cuda {
                Some(named) if is_strict && named.major != release.major => {
                    refuse(format!("`--cuda` names {named}"))
                }
                _ => plan_for(self.goal, install),
            };
        };
        if let Some(why) = shortfall(matching.plan(None), release) {
            return refuse(why);
        }
        // Any installed release of torch's major version will do. If one must be installed, torch's own is the safest.
        let exact = self
            .goal
            .narrowed_to(&release.to_string())
            .filter(|exact| exact.plan(None).is_ok() && self.goal.catalog.can_install(release));
        // A script that reads torch's release may insist on it, as apex's does.
        let wanted = exact
            .as_ref()
            .filter(|_| self.project.mentions("torch.version.cuda"));
        if let Some(Ok(found)) = wanted.map(|exact| plan_for(exact, install)) {
            return Ok(found);
        }
        plan_for(&matching, false)
            .or_else(|_| plan_for(&exact.unwrap_or(matching), install))
            .map_err(|error| Error::new(error.kind(), format!("{lead}: {error}"), error.help()))
    }

    fn too_new_a_torch(&self) -> Option<Diagnostic> {
        let version = self.project.torch()?.release()?;
        let gone = self
            .uses
            .iter()
            .filter(|it| it.removed.adapt.is_none())
            .filter_map(|it| Some((it.removed.last_torch.filter(|last| *last < version)?, it)));
        let (last, first) = gone.min_by_key(|(last, _)| *last)?;
        let file = words::relative(&first.path, &self.project.root).display();
        Some(FindingKind::RemovedInterface.warning(format!(
            "{file}:{} uses {}, which torch {last} was the last to have, and this is torch {version}",
            first.line, first.removed.what
        )))
    }
}

/// Why what `release` builds would not run on the plan's GPUs.
fn shortfall(plan: Result<Plan>, release: CudaVersion) -> Option<String> {
    let gpus = match plan {
        Ok(plan) => plan.gpus,
        Err(refusal) => return Some(refusal.to_string()),
    };
    gpus.iter().find_map(|gpu| {
        let driver = gpu.driver.as_ref().filter(|driver| !driver.runs(release))?;
        Some(format!("{} has {driver}, which does not run it", gpu.name))
    })
}
