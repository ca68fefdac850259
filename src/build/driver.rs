//! What the pipeline needs of a build system, and which one a project uses.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::cmake::Cmake;
use super::commands::Commands;
use super::environment::Environment;
use super::make::Make;
use super::torch::Torch;
use super::{BuildOptions, remedies};
use crate::catalog::Knowledge;
use crate::error::{Error, ErrorKind, Result};
use crate::resolve::Plan;
use crate::rewrite::torch::TorchKind;
use crate::rewrite::{Part, Project};
use crate::words;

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

pub(super) trait Driver {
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
    fn move_into(&mut self, _kit: &Path) -> Result<()> {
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

/// Leaves the project with the one part to build, or else with none and returns the commands that build it.
pub(super) fn choose(project: &mut Project, options: &BuildOptions) -> Result<Option<Commands>> {
    let root = project.root.clone();
    if !options.command.is_empty() {
        return Commands::own(&root, &options.command).map(Some);
    }
    let is_at_root = |part: &Part| part.folder() == root || part.source_folder() == Some(&root);
    let has_setup = |part: &Part| is_at_root(part) && !matches!(part, Part::Make(_));
    let mut commands = None;
    if !project.parts.iter().any(has_setup) {
        commands = Commands::autotools(&root)?;
    }
    if commands.is_none() && !project.parts.iter().any(is_at_root) {
        commands = Commands::meson(&root)?;
    }
    let is_assumed = commands.is_none() && project.parts.is_empty();
    if is_assumed {
        project.assume_cuda()?;
    }
    // A Makefile may run the script, but a CMake project with no sign of CUDA is for the CPU.
    let is_in_doubt = is_assumed && !matches!(project.parts[..], [Part::Make(_)]);
    if is_in_doubt {
        commands = Commands::script(&root, &options.targets)?;
    }
    match commands {
        Some(_) => project.parts.clear(),
        None => keep_one_part(project)?,
    }
    Ok(commands)
}

/// A Python package goes before the Makefile that wraps it, and the build folder of a bundled project is
/// not this project's.
fn keep_one_part(project: &mut Project) -> Result<()> {
    let root = project.root.clone();
    let rank = |part: &Part| match part {
        Part::Torch(torch) => (torch.folder != root, 0),
        Part::Make(make) => (make.folder() != root, 1),
        Part::Cmake(cmake) => {
            let is_bundled = cmake
                .source_folder()
                .is_some_and(|sources| sources != root && sources.starts_with(&root));
            (is_bundled, if cmake.is_usual() { 2 } else { 3 })
        }
    };
    project.parts.sort_by_key(rank);
    let Some(best) = project.parts.first().map(rank) else {
        let message = format!(
            "`{}` has no Makefile or CMakeLists.txt, no meson.build or configure, no setup.py with a CUDA extension, and no script that calls nvcc",
            root.display()
        );
        let help = "name the project's folder: `archfit build DIR`; or its build command: `archfit build -- COMMAND`";
        return Err(Error::new(ErrorKind::NoProject, message, help));
    };
    let rivals: Vec<_> = project
        .parts
        .iter()
        .filter(|part| best.0 || rank(part) == best)
        .map(Part::folder)
        .collect();
    if rivals.iter().any(|folder| *folder != rivals[0]) {
        let folders: Vec<_> = rivals
            .iter()
            .map(|folder| words::relative(folder, &root).display())
            .collect();
        let message = format!(
            "`{}` has several build folders: {}",
            root.display(),
            words::list_some(&folders, 8)
        );
        return Err(Error::new(
            ErrorKind::InvalidInput,
            message,
            "name one: `archfit build FOLDER`",
        ));
    }
    // PyTorch's own build keeps a cache, which beats the environment.
    let is_checkout =
        matches!(&project.parts[0], Part::Torch(torch) if torch.kind == TorchKind::Checkout);
    project.parts.truncate(if is_checkout { 2 } else { 1 });
    Ok(())
}

/// For a project that [`choose`] has left with a part.
pub(super) fn of(project: &Project) -> Result<Box<dyn Driver + '_>> {
    Ok(match &project.parts[0] {
        Part::Make(make) => Box::new(Make::new(make)?),
        Part::Cmake(cmake) => Box::new(Cmake::new(cmake)?),
        Part::Torch(torch) => Box::new(Torch::new(torch)?),
    })
}

pub(super) fn program(name: &str) -> Result<PathBuf> {
    programs(&[name]).map(|()| which::which(name).unwrap_or_default())
}

/// Checks that all of these are on PATH.
pub(super) fn programs(names: &[&str]) -> Result<()> {
    let missing: Vec<_> = names
        .iter()
        .filter(|name| which::which(name).is_err())
        .collect();
    let rows: Vec<_> = missing
        .iter()
        .filter_map(|name| Knowledge::builtin().dependency(name))
        .collect();
    let Some(first) = missing.first() else {
        return Ok(());
    };
    let (command, elsewhere) = remedies::install_line(&rows);
    let message = format!("this project needs `{first}`, which is not on PATH");
    Err(Error::new(
        ErrorKind::MissingTool,
        message,
        format!("run `{command}` (with {elsewhere})"),
    ))
}
