//! The variables through which a Makefile finds its toolkit and its host compiler.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::lists;
use super::syntax::{self, Operator};
use super::unit::{Line, MakeUnit};
use crate::cross::CrossVariable;
use crate::error::{Error, ErrorKind, Result};
use crate::host::files;
use crate::nvcc::options;
use crate::rewrite::changes::Rewrite;
use crate::rewrite::source::{Source, missing_gcc};
use crate::toolkit::Toolkit;

/// Caffe's variable for the toolkit's folder, which is set in Makefile.config.
const DIR: &str = "CUDA_DIR";
const FOLDERS: [&str; 9] = [
    DIR,
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDAPATH",
    "CUDA_ROOT",
    "CUDADIR",
    "CUDA_INSTALL_PATH",
    "CUDA_TOOLKIT_PATH",
    "CUDA_TOOLKIT_ROOT_DIR",
];
const COMPILER: &str = "NVCC";

/// Whether a variable such as `CUDA_DIR = src/cuda` names a folder of the project's CUDA sources, and so no toolkit.
fn holds_own_sources(unit: &MakeUnit, name: &str) -> bool {
    let is_cuda = |path: &PathBuf| files::has_extension(path, &["cu", "cuh"]);
    let folder = unit.value(name).filter(|value| !value.is_empty());
    folder.is_some_and(|it| files::children(&unit.folder.join(it)).iter().any(is_cuda))
}

/// Whether the variable stands for nvcc itself. Some Makefiles keep the toolkit's folder under that name.
fn holds_nvcc(unit: &MakeUnit, name: &str) -> bool {
    let uses = [format!("$({name})/bin/"), format!("${{{name}}}/bin/")];
    name == COMPILER
        && !(unit.lines.iter()).any(|line| uses.iter().any(|it| line.text().contains(it)))
}

/// Each variable in use that names a toolkit or its nvcc, with the path that it holds.
fn places(unit: &MakeUnit) -> Vec<(&str, Option<PathBuf>)> {
    let place = |name| {
        unit.value(name)
            .filter(|value| !value.is_empty())
            .map(|value| unit.folder.join(value))
    };
    let is_path = |line: &Line| line.text().contains('/') && !line.text().contains([' ', '$']);
    let compiler =
        Some(COMPILER).filter(|name| unit.lines_of(name).any(is_path) && holds_nvcc(unit, name));
    let before_nvcc = unit.lines.iter().filter_map(|line| {
        let before = line.text().split_once("/bin/nvcc")?.0;
        syntax::inside(&before[before.rfind('$')?..]).filter(|name| {
            !name.contains(' ') && !before[..before.len() - name.len() - 3].ends_with('/')
        })
    });
    let folders: BTreeSet<_> = FOLDERS
        .into_iter()
        .filter(|name| unit.refers_to(name) && !holds_own_sources(unit, name))
        .chain(before_nvcc)
        .collect();
    compiler
        .into_iter()
        .chain(folders)
        .map(|name| (name, place(name)))
        .collect()
}

pub(super) fn cross_variables(unit: &MakeUnit) -> Vec<CrossVariable> {
    const OF_PLATFORM: [&str; 6] = [
        "CUSTOM_CXX",
        "HOST_COMPILER",
        "TARGET_ARCH",
        "TARGET_FS",
        "TEGRA",
        "NO_NVML",
    ];
    let of_platform = OF_PLATFORM.into_iter().filter(|name| unit.refers_to(name));
    places(unit)
        .into_iter()
        .map(|(name, _)| name)
        .chain(of_platform)
        .map(|name| CrossVariable {
            name: name.to_owned(),
            holds_nvcc: holds_nvcc(unit, name),
        })
        .collect()
}

/// The toolkits that a Makefile points at, each with the name of the file that does.
pub(super) fn configured(unit: &MakeUnit) -> Vec<(PathBuf, String)> {
    let with_file = |(name, place): (&str, Option<PathBuf>)| {
        let file = files::name(&unit.lines_of(name).next_back()?.source().path);
        Some((place?, file.to_owned()))
    };
    let only_config = || {
        (unit.files.len() == 1).then(|| (DIR, unit.value(DIR).map(|value| unit.folder.join(value))))
    };
    places(unit)
        .into_iter()
        .chain(only_config())
        .filter_map(with_file)
        .collect()
}

/// The program after `-ccbin`, where the Makefile picks one itself.
pub(super) fn host_compiler(unit: &MakeUnit) -> Option<String> {
    unit.lines.iter().find_map(|line| {
        let value = options::host_compiler(&syntax::words(line.text()))?;
        Some(unit.expand(value)?.trim().trim_matches('"').to_owned())
            .filter(|program| !program.is_empty())
    })
}

/// Returns `path` as text, or fails if it needs quoting: Makefiles put these variables into commands unquoted.
fn plain(name: &str, path: &Path) -> Result<String> {
    if files::is_plain(path) {
        return Ok(files::slashed(path));
    }
    let path = path.display();
    let message = format!(
        "make cannot use `{path}` as {name}: the path has a space or another special character"
    );
    let help = "move or link it to a plain path; name a toolkit's with `--cuda`";
    Err(Error::new(ErrorKind::UnsafeEdit, message, help))
}

/// Points a Makefile.config at the toolkit. Other make files must not hold paths of this machine, so for them this
/// returns `NAME=path` words for make's command line.
pub(super) fn rewrite(unit: &MakeUnit, rewrite: &mut Rewrite) -> Result<Vec<String>> {
    let Some(toolkit) = rewrite.plan.toolkit.clone() else {
        return Ok(Vec::new());
    };
    let mut places = places(unit);
    let config = unit.config();
    let is_alone = config.is_some() && unit.files.len() == 1 && !unit.assignments(DIR).is_empty();
    if let Some(config) = config
        && (is_alone || unit.refers_to(DIR))
        && !holds_own_sources(unit, DIR)
    {
        set_dir(unit, config, &toolkit, rewrite)?;
        let is_configs = unit
            .lines_of(DIR)
            .all(|line| line.source().is_machine_local || line.is(Operator::Default));
        places.retain(|(name, _)| *name != DIR || !is_configs || rewrite.tools.is_building());
        rewrite.notes.unset.push(DIR.to_owned());
    }
    let toolkit = rewrite.tools.shadow.as_ref().unwrap_or(&toolkit);
    if !rewrite.tools.is_building() {
        places.retain(|(_, place)| !place.as_ref().is_some_and(|place| toolkit.is_at(place)));
    }
    let mut assignments = Vec::new();
    for (name, _) in places {
        let path = match holds_nvcc(unit, name) {
            true => &toolkit.nvcc,
            false => &toolkit.path,
        };
        assignments.push(format!("{name}={}", plain(name, path)?));
    }
    if rewrite.tools.is_building() {
        assignments.extend(missing_compilers(
            unit,
            rewrite.tools.host_compiler.is_some(),
        ));
    }
    Ok(assignments)
}

/// Overrides for compilers that are not installed, such as `CXX=g++` for a Makefile with `CXX = g++-4.8`.
/// A Makefile may test a full path or link to it, so that stays one, unless the usual compiler `is_replaced` on PATH.
fn missing_compilers(unit: &MakeUnit, is_replaced: bool) -> Vec<String> {
    let replacement = |name: &str| {
        let value = unit.value(name).filter(|value| !value.contains(' '))?;
        let family = missing_gcc(&value)?;
        let is_due = |it: &PathBuf| value.starts_with('/') && !is_replaced && files::is_plain(it);
        let path = which::which(family).ok().filter(is_due);
        let program = path.map_or(family.to_owned(), |it| files::slashed(&it));
        (value != family).then(|| format!("{name}={program}"))
    };
    let names_one = |line: &&Line| line.text().contains("gcc") || line.text().contains("g++");
    let names = unit.lines.iter().filter(names_one).filter_map(Line::name);
    names.filter_map(replacement).collect()
}

fn set_dir(
    unit: &MakeUnit,
    config: &Source,
    toolkit: &Toolkit,
    rewrite: &mut Rewrite,
) -> Result<()> {
    let lines: Vec<_> = unit
        .lines_of(DIR)
        .filter(|line| line.source().is_machine_local)
        .collect();
    let is_right = |line: &&Line| {
        unit.expand(line.text())
            .is_some_and(|folder| toolkit.is_at(&unit.folder.join(folder)))
    };
    if lines.last().is_some_and(is_right) {
        return Ok(());
    }
    let path = &plain(DIR, &toolkit.path)?;
    let replace = |line: &&Line| {
        matches!(line.operator()?, Operator::Set | Operator::Default)
            .then(|| line.replace_value(path))
    };
    let splices: Option<Vec<_>> = lines.iter().map(replace).collect();
    match (lines.last(), splices) {
        (Some(last), Some(splices)) if last.branch.is_none() => {
            rewrite.set(last.place(), DIR, path, splices)
        }
        _ => lists::append(config, DIR, path, rewrite),
    }
    Ok(())
}
