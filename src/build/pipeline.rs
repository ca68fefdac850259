//! The steps of a build, in order.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::driver::{self, Driver};
use super::products::{Artifacts, Products};
use super::proof;
use super::{BuildOptions, BuildReport};
use crate::binary::{self, Inventory, Wanted};
use crate::bounds::{self, LaunchFinding, LaunchStatus, Survey};
use crate::edit::{Edit, Run, StateFolder};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{OnProgress, Progress, process};
use crate::resolve::{Goal, Plan, Request};
use crate::rewrite::Rewrite;
use crate::rewrite::project::Project;
use crate::toolkit::layout;
use crate::verify::{self, VerifyOptions};
use crate::words;

/// Why a build ends before its verdict.
enum Stop {
    /// The project does not build: a finding, not an error.
    Failure(String),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(super) fn run(
    folder: &Path,
    request: &Request,
    options: &BuildOptions,
    progress: OnProgress<'_>,
) -> Result<BuildReport> {
    // Everything that can be refused is refused before the first edit.
    let project = Project::open(folder)?;
    let driver = driver::choose(&project)?;
    let goal = request.goal(&project.root)?.with_local_driver();
    refuse_cross_build(&goal)?;
    let configured = project.toolkits(true);
    let (plan, toolkit) =
        goal.plan_to_build(configured.clone(), options.install_toolkit, progress)?;
    let mut rewrite = Rewrite {
        warnings: plan.warnings.clone(),
        ..Rewrite::default()
    };
    let plan = driver.rewrite(&plan, goal.detected, &mut rewrite)?;
    let configure = driver.configure(&plan, &toolkit, !rewrite.edits.is_empty())?;

    let state = StateFolder::lock(&project.root)?;
    let mut pipeline = Pipeline {
        root: &project.root,
        options,
        environment: layout::environment(&toolkit, &state.path())?,
        products: Products::open(
            &state,
            &*driver,
            &plan,
            &toolkit,
            configured.iter().any(|old| toolkit.is_at(&old.nvcc)),
        )?,
        artifacts: Artifacts::default(),
        run: Run::new(&state),
        driver: &*driver,
        progress,
        report: BuildReport {
            ok: false,
            plan,
            edits: Vec::new(),
            kernels: Vec::new(),
            targets: Vec::new(),
            failure: None,
            // The binary will show whether an obstacle mattered.
            warnings: [rewrite.warnings, rewrite.obstacles].concat(),
        },
    };
    match pipeline.steps(&rewrite.edits, configure) {
        Ok(()) => Ok(pipeline.report),
        Err(Stop::Failure(why)) => Ok(BuildReport {
            failure: Some(why),
            ..pipeline.report
        }),
        Err(Stop::Error(error)) => Err(error),
    }
}

fn refuse_cross_build(goal: &Goal) -> Result<()> {
    let Some((gpu, board)) = goal
        .gpus
        .iter()
        .find_map(|gpu| Some((gpu, gpu.foreign_board()?)))
    else {
        return Ok(());
    };
    // A toolkit that the board cannot run is the more basic fault.
    goal.plan(None)?;
    Err(Error::new(
        ErrorKind::Unsupported,
        format!(
            "{} has an {} processor, and archfit builds only for this machine's ({})",
            gpu.name,
            board.cpu,
            std::env::consts::ARCH
        ),
        format!(
            "run archfit on the board; or pass `--gpu sm_{}` to build its GPU code with the project's own host compiler",
            gpu.cc.number()
        ),
    ))
}

struct Pipeline<'a> {
    root: &'a Path,
    options: &'a BuildOptions,
    driver: &'a dyn Driver,
    environment: Vec<(&'static str, OsString)>,
    products: Products,
    /// Of the last compile.
    artifacts: Artifacts,
    run: Run,
    progress: OnProgress<'a>,
    report: BuildReport,
}

impl Pipeline<'_> {
    fn steps(&mut self, config_edits: &[Edit], configure: Option<Command>) -> Result<(), Stop> {
        self.run.apply(config_edits)?;
        self.note(config_edits);
        if let Some(command) = configure {
            (self.progress)(Progress::Step("Configuring"));
            let configured = execute(command, &self.environment, self.progress);
            self.run.accept_rewrites(config_edits)?;
            configured?.map_err(Stop::Failure)?;
        }
        self.products.outside = [
            self.driver.outside_outputs(&self.environment),
            self.named_artifacts(),
        ]
        .concat();
        let mut inventory = self.compile(&format!(
            "Compiling for {}",
            words::list(self.report.plan.codes())
        ))?;
        let mut survey = self.survey(&inventory);
        if !survey.edits.is_empty() {
            (inventory, survey) = self.bound(survey)?;
        }

        let plan = &self.report.plan;
        let judge = |gpu| {
            let options = VerifyOptions {
                require_sass: !plan.relies_on_jit(gpu),
                ..VerifyOptions::default()
            };
            verify::judge(plan.architectures(), &inventory, gpu, options)
        };
        self.report.targets = plan.gpus.iter().map(judge).collect();
        self.report.ok =
            self.report.targets.iter().all(|target| target.ok) && !survey.has_failures();
        self.report.kernels.extend(survey.findings);
        self.report
            .warnings
            .extend(proof::other_toolkit(&self.report.plan, &inventory));
        if !inventory.files.is_empty() {
            self.report.warnings.extend(survey.warnings);
        }
        self.warn_of_gaps();
        // Whatever the user changes next must be compiled anew.
        if !self.report.ok {
            self.products.outdate_all()?;
        }
        Ok(())
    }

    /// Builds, and reads what came of it.
    fn compile(&mut self, step: &str) -> Result<Inventory, Stop> {
        (self.progress)(Progress::Step(step));
        let jobs = self
            .options
            .jobs
            .or_else(|| std::thread::available_parallelism().ok())
            .map_or(1, usize::from);
        let command = self.driver.compile(&self.report.plan, jobs);
        self.products
            .refresh(|| execute(command, &self.environment, self.progress))?
            .map_err(Stop::Failure)?;

        self.artifacts = match self.named_artifacts() {
            files if files.is_empty() => self.products.artifacts(),
            files => Artifacts {
                files,
                ..Artifacts::default()
            },
        };
        let files: Vec<_> = self.artifacts.files.iter().map(AsRef::as_ref).collect();
        Ok(binary::read_fully(&files, self.root, Wanted::RESOURCES)?)
    }

    /// Each is looked for from the project's folder, then from the working folder.
    fn named_artifacts(&self) -> Vec<PathBuf> {
        let find = |path: &PathBuf| {
            Some(self.root.join(path))
                .filter(|inside| inside.exists())
                .unwrap_or(path.clone())
        };
        self.options.artifacts.iter().map(find).collect()
    }

    /// Says what the search for artifacts may have missed.
    fn warn_of_gaps(&mut self) {
        let found = &self.artifacts;
        if found.are_parts {
            self.report.warnings.push("no program or library with GPU code was found, only its parts: name it with `--artifact`".to_owned());
        }
        let unchecked: Vec<_> = found
            .unchecked
            .iter()
            .map(|path| words::relative(path, self.root).display())
            .collect();
        if !unchecked.is_empty() {
            self.report.warnings.push(format!(
                "not made by this build, so not checked: {}",
                words::list_some(&unchecked, 3)
            ));
        }
    }

    fn survey(&self, inventory: &Inventory) -> Survey {
        let Plan { gpus, .. } = &self.report.plan;
        bounds::survey(
            &self.driver.source_folder(),
            self.report.plan.architectures(),
            inventory,
            gpus,
            self.options.at_risk,
        )
    }

    /// Writes the bounds and rebuilds. Where that does not prove them, the sources are restored.
    fn bound(&mut self, planned: Survey) -> Result<(Inventory, Survey), Stop> {
        let mut bounded: Vec<_> = planned
            .findings
            .into_iter()
            .filter(|finding| finding.status == LaunchStatus::Bounded)
            .collect();
        self.run.apply(&planned.edits)?;
        self.products.outdate_kernels(
            &bounded
                .iter()
                .map(|finding| finding.symbol.as_str())
                .collect::<Vec<_>>(),
        )?;
        let proof = self
            .compile("Recompiling with launch bounds")
            .and_then(|inventory| {
                bounded
                    .iter_mut()
                    .try_for_each(|finding| proof::find_bound(finding, &inventory))
                    .map_err(Stop::Failure)?;
                match self.survey(&inventory) {
                    again if again.edits.is_empty() => Ok((inventory, again)),
                    _ => Err(Stop::Failure("some kernels still do not fit".to_owned())),
                }
            });
        if proof.is_ok() {
            self.note(&planned.edits);
            self.report.kernels = bounded;
            return proof;
        }
        self.run
            .apply(&planned.edits.iter().map(Edit::reversed).collect::<Vec<_>>())?;
        self.products.outdate_all()?;
        let unbound = |finding| LaunchFinding {
            status: LaunchStatus::Fails,
            bound: None,
            registers_after: None,
            stack_after: None,
            ..finding
        };
        self.report.kernels = bounded.into_iter().map(unbound).collect();
        proof.map_err(|stop| match stop {
            Stop::Failure(why) => Stop::Failure(format!(
                "the launch bounds did not work, so the sources were restored: {why}"
            )),
            error => error,
        })
    }

    fn note(&mut self, edits: &[Edit]) {
        self.report
            .edits
            .extend(edits.iter().map(|edit| edit.change(self.root)));
    }
}

/// The inner error is the program's own complaint.
fn execute(
    mut command: Command,
    environment: &[(&str, OsString)],
    progress: OnProgress<'_>,
) -> Result<Result<(), String>> {
    let program = crate::host::files::name(Path::new(command.get_program())).to_owned();
    command.envs(environment.iter().cloned());
    let finished = process::stream(command, progress)?;
    Ok(if finished.status.success() {
        Ok(())
    } else {
        Err(format!(
            "{program} failed ({}):\n{}",
            finished.status, finished.output
        ))
    })
}
