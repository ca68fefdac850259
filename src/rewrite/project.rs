//! A project as a whole: its parts, its toolkits, and one rewrite of them all.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::changes::{Changes, Rewrite, Tools};
use super::cmake::{self, CmakeProject};
use super::make::MakeProject;
use super::own_lists::OwnLists;
use super::part::Part;
use super::torch::{Installed, TorchKind};
use super::tree::Tree;
use super::{dockerfile, environment, full_paths, known};
use crate::arch::{Code, CudaVersion};
use crate::diagnostic::FindingKind;
use crate::edit::{self, EditMode, StateFolder};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{env, files};
use crate::nvcc::{FLAG_VARIABLES, gencode};
use crate::resolve::Plan;
use crate::toolkit::{Toolkit, shadow};

#[derive(Clone, Copy)]
pub(crate) enum Release {
    Foreign(CudaVersion),
    /// The CUDA version of the project's PyTorch. Any toolkit with the same major version will do.
    OfTorch(CudaVersion),
}

pub(crate) struct Project {
    pub root: PathBuf,
    pub tree: Tree,
    /// The build systems that are in use.
    pub parts: Vec<Part>,
    /// The Dockerfile, if one was named in place of a project.
    pub(super) dockerfile: Option<PathBuf>,
    /// Messages about other ways to build the project, which are not edited.
    pub(super) spares: Vec<String>,
}

impl Project {
    /// Opens the project at `path`: its folder, a build folder, or one file that holds settings.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let root = edit::project_root(path)?;
        let mut project = Self::without_parts(root);
        let file = project.root.join(path.file_name().unwrap_or_default());
        if path.is_dir() {
            project.find_parts()?;
        } else if dockerfile::is_dockerfile(path) {
            project.dockerfile = Some(file);
        } else {
            project.parts = project.parts_of_file(&file)?;
        }
        for part in &project.parts {
            let (kind, folder) = (part.kind(), part.folder().display());
            log::info!("found a build of the kind `{kind}` in {folder}");
        }
        Ok(project)
    }

    pub(crate) fn without_parts(root: PathBuf) -> Self {
        Self {
            tree: Tree::of(&root),
            root,
            parts: Vec::new(),
            dockerfile: None,
            spares: Vec::new(),
        }
    }

    /// Adds a CMake or make build even though no CUDA was found. The scripts may hide it, and the build will tell.
    pub(crate) fn assume_cuda(&mut self) -> Result<()> {
        let cmake = CmakeProject::assumed(&self.root)?.map(Part::Cmake);
        let make = MakeProject::in_folder(&self.root, &self.tree.make_files)?.map(Part::Make);
        self.parts.extend(cmake.or(make));
        Ok(())
    }

    /// Fails if no CUDA build was found. `path` is what the user named, and is used in the message.
    pub(crate) fn require_parts(&self, path: &Path) -> Result<()> {
        if !self.parts.is_empty() {
            return Ok(());
        }
        let (root, file) = (self.root.display(), path.display());
        let message = if path.is_dir() {
            format!(
                "`{root}` has no Makefile, CMakeLists.txt, CMakeCache.txt or setup.py that builds CUDA code"
            )
        } else if dockerfile::is_dockerfile(path) {
            format!("`{file}` is built by Docker; `archfit fix` edits it")
        } else {
            format!("`{file}` builds no CUDA code, and sets no GPU architecture")
        };
        let help = "name the project's folder; for a build of another kind, `archfit build` sets the flags, and with `--force-arch` edits nothing";
        Err(Error::new(ErrorKind::NoProject, message, help))
    }

    /// The folders that may be edited: the project, its build folders, and the sources if the root is a build folder.
    pub(crate) fn editable_folders(&self) -> Vec<PathBuf> {
        let mut folders = vec![self.root.clone()];
        for part in &self.parts {
            if let Part::Cmake(build) = part {
                folders.push(files::real(build.build_folder()));
                if build.build_folder() == self.root {
                    folders.extend(build.source_folder().map(Path::to_owned));
                }
            }
        }
        folders
    }

    /// Locks the projects nested in this one and the sources of its build folder, to keep other archfit runs out.
    pub(crate) fn lock_sources(&self) -> Result<Vec<StateFolder>> {
        let mut others = BTreeSet::from_iter(self.editable_folders());
        others.retain(|it| !it.starts_with(&self.root) && it.join(cmake::LISTS).exists());
        let folders = self.parts.iter().map(Part::folder);
        let inner = folders.filter(|it| *it != self.root && StateFolder::was_used_in(it));
        others.extend(inner.map(files::real));
        others.iter().map(|it| StateFolder::lock(it)).collect()
    }

    /// The toolkits that the project points at. One inside the project or its repository is run only if `may_run`.
    pub(crate) fn toolkits(&self, may_run: bool) -> Vec<Toolkit> {
        let places = self.parts.iter().flat_map(|part| match part {
            Part::Make(make) => make.toolkits(),
            Part::Cmake(cmake) => cmake.toolkits(),
            Part::Torch(_) => Vec::new(),
        });
        let (mut seen, mut editable_folders) = (BTreeSet::new(), self.editable_folders());
        let repository = self.root.ancestors().find(|it| it.join(".git").exists());
        editable_folders.extend(repository.map(Path::to_owned));
        let open = |(place, source): (PathBuf, String)| {
            let place = shadow::instructions_at(&place).map_or(place, |given| given.nvcc);
            let is_inside = editable_folders
                .iter()
                .any(|folder| files::real(&place).starts_with(folder));
            if is_inside && !may_run {
                Toolkit::from_headers(&place, &source)
            } else {
                Toolkit::at(&place, &source).ok()
            }
        };
        places
            .filter(|(place, _)| seen.insert(place.clone()))
            .filter_map(open)
            .collect()
    }

    /// The CUDA version that the project calls for: that of another machine that configured it, or that of its PyTorch.
    pub(crate) fn release(&self) -> Option<Release> {
        self.parts.iter().find_map(|part| match part {
            Part::Cmake(cmake) => cmake
                .foreign_release()
                .map(Release::Foreign)
                .or_else(|| cmake.torch()?.cuda.map(Release::OfTorch)),
            Part::Torch(project) => project.torch.as_ref()?.cuda.map(Release::OfTorch),
            Part::Make(_) => None,
        })
    }

    /// The prebuilt PyTorch that the project builds against.
    pub(crate) fn torch(&self) -> Option<&Installed> {
        self.parts.iter().find_map(|part| match part {
            Part::Torch(project) => project.torch.as_ref(),
            _ => None,
        })
    }

    /// The host compiler that the project names for nvcc.
    pub(crate) fn host_compiler(&self) -> Option<String> {
        self.parts.iter().find_map(|part| match part {
            Part::Make(make) => make.host_compiler(),
            Part::Cmake(cmake) => cmake.host_compiler(),
            Part::Torch(_) => env::text("CC"),
        })
    }

    /// The Makefile variables that a cross-build must set. The user's own command may run the root's Makefile too.
    pub(crate) fn cross_variables(&self) -> Vec<crate::cross::CrossVariable> {
        let of_part = self.parts.iter().find_map(|part| match part {
            Part::Make(make) => Some(make.cross_variables()),
            _ => None,
        });
        let in_root = || {
            let make = MakeProject::in_folder(&self.root, &self.tree.make_files).ok()??;
            Some(make.cross_variables())
        };
        let mut names = of_part.or_else(in_root).unwrap_or_default();
        crate::words::keep_first_of_each(&mut names);
        names
    }

    pub(crate) fn mentions(&self, text: &str) -> bool {
        self.parts.iter().any(|part| match part {
            Part::Make(make) => make.mentions(text),
            Part::Cmake(cmake) => cmake.mentions(text),
            Part::Torch(torch) => torch.mentions(text),
        })
    }

    pub(crate) fn kinds(&self) -> Vec<String> {
        let mut kinds: Vec<_> = self.parts.iter().map(|it| it.kind().to_owned()).collect();
        kinds.extend(self.dockerfile.as_ref().map(|_| "Dockerfile".to_owned()));
        crate::words::keep_first_of_each(&mut kinds);
        kinds
    }

    /// Plans the edits that make every part build `plan`.
    pub(crate) fn rewrite(
        &self,
        plan: &Plan,
        is_detected: bool,
        tools: Tools,
        mode: EditMode,
    ) -> Result<Changes> {
        let start = || Rewrite::new(self.editable_folders(), plan, is_detected, tools.clone());
        let mut rewrite = self.plan_edits(start())?;
        let lists = OwnLists::with(&self.root, &rewrite.seen);
        // A list is narrow (short on purpose) only in comparison with others, so this needs a second pass.
        let mut narrow = rewrite.seen.clone();
        narrow.retain(|list| lists.is_narrow(list, plan));
        if tools.is_building() && !narrow.is_empty() {
            rewrite = start();
            rewrite.narrow = narrow;
            rewrite = self.plan_edits(rewrite)?;
        }
        Ok(rewrite.finish(lists, mode))
    }

    fn plan_edits(&self, mut rewrite: Rewrite) -> Result<Rewrite> {
        let is_building = rewrite.tools.is_building();
        let is_checkout = matches!(self.parts.first(), Some(Part::Torch(torch)) if torch.kind == TorchKind::Checkout);
        for part in &self.parts {
            let (variables, found) = (rewrite.notes.environment.len(), rewrite.places_found());
            let command = part.rewrite(&mut rewrite)?;
            if let Part::Make(make) = part
                && (rewrite.places_found() == found
                    || !rewrite.has_obstacles() && make.only_links())
            {
                let flags = rewrite.plan.gencode().join(" ");
                let cure = format!("give nvcc these flags: {flags}");
                no_setting(part.folder(), &cure, &mut rewrite);
            }
            if is_building {
                known::rewrite(part, &mut rewrite)?;
            }
            let lead = if rewrite.notes.environment.len() > variables {
                environment::READ
            } else {
                ""
            };
            if !is_checkout || rewrite.notes.rebuild.is_empty() {
                rewrite.notes.rebuild.push(format!("{lead}{command}"));
            }
        }
        self.rewrite_dockerfiles(&mut rewrite)?;
        if is_building {
            let sources = self.parts.first().and_then(Part::source_folder);
            let (folder, command) = (sources.unwrap_or(&self.root), rewrite.tools.command.clone());
            full_paths::rewrite(&self.tree, folder, &command, &mut rewrite);
        } else {
            warn_of_added_flags(&mut rewrite);
        }
        if !rewrite.notes.environment.is_empty() {
            environment::write(&mut rewrite)?;
        }
        rewrite.notes.overrides.extend(self.spares.clone());
        Ok(rewrite)
    }

    /// Edits the Dockerfile that was named, or else the Dockerfiles of a PyTorch or CMake build, because such a build
    /// keeps its architecture list in a file that Docker does not read.
    fn rewrite_dockerfiles(&self, rewrite: &mut Rewrite) -> Result<()> {
        if let Some(named) = &self.dockerfile {
            dockerfile::rewrite(named, rewrite)?;
            let command = format!("docker build -f {} .", rewrite.argument(named));
            rewrite.notes.rebuild.push(command);
            if rewrite.places_found() == 0 {
                let cure = "run `archfit fix` on the folder that it builds";
                no_setting(named, cure, rewrite);
            }
        }
        let builds = |path: &&PathBuf| {
            let mut parts = self.parts.iter().filter(|it| !matches!(it, Part::Make(_)));
            parts.any(|part| dockerfile::may_build(path, part.folder(), &self.root))
        };
        if !rewrite.tools.is_building() {
            for path in self.tree.dockerfiles.iter().filter(builds) {
                dockerfile::rewrite(path, rewrite)?;
            }
        }
        Ok(())
    }
}

/// Warns if nvcc's own environment variables add architectures that are not in the plan.
fn warn_of_added_flags(rewrite: &mut Rewrite) {
    for name in FLAG_VARIABLES {
        let value = env::text(name).unwrap_or_default();
        let added = gencode::codes(&gencode::flags(&Vec::from_iter(value.split_whitespace())));
        let is_planned = |code: &Code| rewrite.plan.codes().any(|own| own == *code);
        if !added.iter().all(is_planned) {
            let added = crate::words::list(added);
            let summary = format!("{name} in your environment adds {added} to every build");
            rewrite.warn(FindingKind::ProjectSetting, summary);
        }
    }
}

/// Reports that no architecture setting was found. `build` stays silent and goes on, as it checks the binary.
fn no_setting(path: &Path, cure: &str, rewrite: &mut Rewrite) {
    if !rewrite.tools.is_building() {
        let place = rewrite.argument(path);
        rewrite.obstruct(format!(
            "no setting that decides the GPUs was found in `{place}`; {cure}"
        ));
    }
}
