//! The toolkit and the compilers in a CMake cache.

use std::path::{Path, PathBuf};

use super::cache::{self, Cache};
use super::dialect::{COMPILER, Dialect, Family, LEGACY_TOOLKIT};
use super::scripts::Scripts;
use crate::arch::CudaVersion;
use crate::diagnostic::FindingKind;
use crate::error::Result;
use crate::host::{files, text::Text};
use crate::rewrite::changes::Rewrite;
use crate::rewrite::source::missing_gcc;
use crate::toolkit::shadow;

const CXX_COMPILER: &str = "CMAKE_CXX_COMPILER";
const HOST_COMPILER: &str = "CMAKE_CUDA_HOST_COMPILER";
const LEGACY_HOST_COMPILER: &str = "CUDA_HOST_COMPILER";

pub(super) fn configured(cache: &Cache, scripts: &Scripts) -> Vec<(PathBuf, String)> {
    let in_scripts = scripts
        .assignments(COMPILER)
        .into_iter()
        .filter(|(call, set)| !set.is_cached && call.blocks().next().is_none());
    let in_scripts =
        in_scripts.map(|(call, set)| (call.list(set.values), files::name(&call.source().path)));
    let in_cache = [COMPILER, LEGACY_TOOLKIT]
        .into_iter()
        .filter_map(|name| Some((cache.get(name)?.to_owned(), cache::NAME)));
    let places = in_scripts
        .chain(in_cache)
        .map(|(place, file)| (PathBuf::from(place), file.to_owned()));
    places.filter(|(place, _)| place.is_absolute()).collect()
}

pub(super) fn host_compiler(cache: &Cache) -> Option<String> {
    let program = |name| cache.get(name).filter(|program| !program.is_empty());
    Some(
        program(HOST_COMPILER)
            .or(program(LEGACY_HOST_COMPILER))?
            .to_owned(),
    )
}

/// The CUDA version that a cache was configured with, read from what CMake recorded.
pub(super) fn noted_release(cache: &Cache) -> Option<CudaVersion> {
    let from_notes = notes(cache, cache::COMPILER_NOTES)
        .into_iter()
        .find_map(|path| {
            let text = Text::read(&path).ok()?.content;
            CudaVersion::parse_start(text.split_once("CMAKE_CUDA_COMPILER_VERSION \"")?.1)
        });
    // As in `C:/…/CUDA/v11.1/bin/nvcc.exe`.
    let in_path = |name| {
        cache.get(name)?.split('/').find_map(|part| {
            CudaVersion::parse_start(part.strip_prefix('v').or(part.strip_prefix("cuda-"))?)
        })
    };
    from_notes
        .or_else(|| CudaVersion::parse_start(cache.get("CUDA_VERSION")?))
        .or_else(|| in_path(COMPILER))
        .or_else(|| in_path(LEGACY_TOOLKIT))
}

fn notes(cache: &Cache, name: &str) -> Vec<PathBuf> {
    let per_version = files::children(&cache.folder().join("CMakeFiles")).into_iter();
    per_version
        .map(|folder| folder.join(name))
        .filter(|path| path.is_file())
        .collect()
}

/// Points the cache at the chosen toolkit and compilers. Passing a new compiler to CMake would wipe the cache and the
/// user's options, so it is set here, and only what CMake detected about the old one is dropped.
pub(super) fn rewrite(
    cache: &Cache,
    scripts: &Scripts,
    dialect: &Dialect,
    rewrite: &mut Rewrite,
) -> Result<()> {
    let Some(chosen) = rewrite.plan.toolkit.clone() else {
        return Ok(());
    };
    if cache.get(COMPILER).is_some_and(|it| it.contains("clang")) {
        let file = rewrite.shown(&cache.source.path);
        let summary = format!(
            "`{file}` compiles CUDA with clang, which stays; the plan was checked against nvcc"
        );
        rewrite.warn(FindingKind::NotChecked, summary);
        return Ok(());
    }
    let toolkit = rewrite.tools.shadow.clone().unwrap_or(chosen);
    // Outside `build`, any path to the real toolkit may stay, but not a shadow toolkit that was made for other GPUs.
    let is_building = rewrite.tools.is_building();
    let planned = rewrite.plan.codes().collect();
    let has_the_plan =
        |old: &Path| shadow::instructions_at(old).is_none_or(|given| given.plan == planned);
    let is_right = |old: &Path| !is_building && toolkit.is_at(old) && has_the_plan(old);
    let differs = |name, place: &Path| {
        let old = cache.get(name).map(Path::new);
        old.is_none_or(|old| old != place && !is_right(old))
    };
    let is_new_compiler = dialect.has_language && differs(COMPILER, &toolkit.nvcc);
    if is_new_compiler {
        cache.set_path(COMPILER, "FILEPATH", &toolkit.nvcc, rewrite)?;
        let entries = cache.entries.iter();
        let found = entries.filter(|entry| was_found_in_toolkit(&entry.name));
        let removals = found.map(|entry| (entry.lines.clone(), String::new()));
        rewrite.splice(&cache.source, removals.collect());
    }
    // When `CUDA_TOOLKIT_ROOT_DIR` changes, FindCUDA searches again for its other paths.
    let runs_find_cuda =
        dialect.is_legacy || dialect.family == Family::Torch || scripts.finds("CUDA");
    if (runs_find_cuda || cache.has(LEGACY_TOOLKIT)) && differs(LEGACY_TOOLKIT, &toolkit.path) {
        cache.set_path(LEGACY_TOOLKIT, "PATH", &toolkit.path, rewrite)?;
    }
    let host = rewrite.tools.host_compiler.clone();
    if let (Some(host), true) = (&host, dialect.has_language) {
        cache.set_path(HOST_COMPILER, "FILEPATH", host, rewrite)?;
    }
    if let (Some(host), true) = (&host, dialect.is_legacy) {
        cache.set_path(LEGACY_HOST_COMPILER, "FILEPATH", host, rewrite)?;
    }
    if let (Some(host), true) = (&host, rewrite.tools.replaces_cxx_compiler)
        && cache
            .get(CXX_COMPILER)
            .is_some_and(|old| Path::new(old) != host)
    {
        cache.set_path(CXX_COMPILER, "FILEPATH", host, rewrite)?;
        for path in notes(cache, cache::CXX_COMPILER_NOTES) {
            rewrite.remove(path)?;
        }
    }
    if is_new_compiler
        || host.is_some_and(|host| cache.get(HOST_COMPILER).map(Path::new) != Some(&host))
    {
        // Without these files CMake detects the compiler again, and sees no change that would make it wipe the cache.
        for path in notes(cache, cache::COMPILER_NOTES) {
            rewrite.remove(path)?;
        }
    }
    if let Some(launcher) = rewrite.tools.launcher.clone() {
        // CUDA is left out, because the nvcc stand-in calls the launcher itself.
        for name in ["CMAKE_C_COMPILER_LAUNCHER", "CMAKE_CXX_COMPILER_LAUNCHER"] {
            cache.set_path(name, "FILEPATH", &launcher, rewrite)?;
        }
    }
    if is_building {
        yield_to_cache(scripts, rewrite);
        return Ok(());
    }
    for (call, set) in scripts.assignments(COMPILER) {
        let named = call.list(set.values);
        if !set.is_cached
            && !call.is_guarded_by(&[COMPILER])
            && Path::new(&named).has_root()
            && !toolkit.is_at(Path::new(&named))
        {
            let version = toolkit.version;
            let why = format!(
                "this names another compiler than the CUDA {version} that was chosen: remove the line"
            );
            rewrite.obstruct_at(call.place(), why);
        }
    }
    Ok(())
}

/// Edits two kinds of `set()`. One that fixes the toolkit's path would override the cache, so it becomes a default. One
/// that names a missing host compiler would stop the build, so it gets plain `gcc` or `g++`.
fn yield_to_cache(scripts: &Scripts, rewrite: &mut Rewrite) {
    for (name, kind) in [(COMPILER, "FILEPATH"), (LEGACY_TOOLKIT, "PATH")] {
        for (call, set) in scripts.assignments(name) {
            let (Some(last), named) = (set.values.last(), call.list(set.values)) else {
                continue;
            };
            if !set.is_cached && Path::new(&named).has_root() && !call.is_guarded_by(&[name]) {
                let rest = last.whole.end..call.range().end - 1;
                let splice = (rest, format!(" CACHE {kind} \"\""));
                rewrite.set(call.place(), name, "that of the cache", vec![splice]);
            }
        }
    }
    for name in [
        HOST_COMPILER,
        LEGACY_HOST_COMPILER,
        CXX_COMPILER,
        "CMAKE_C_COMPILER",
    ] {
        for (call, set) in scripts.assignments(name) {
            let named = call.list(set.values);
            if let ([value], Some(family)) = (set.values, missing_gcc(&named)) {
                let splice = (value.whole.clone(), family.to_owned());
                rewrite.set(call.place(), name, family, vec![splice]);
            }
        }
    }
}

fn was_found_in_toolkit(name: &str) -> bool {
    let starts = [
        "CUDAToolkit_",
        "_cmake_CUDAToolkit",
        "FIND_PACKAGE_MESSAGE_DETAILS_CUDAToolkit",
        "CUDA_CUDART",
    ];
    starts.iter().any(|start| name.starts_with(start))
        || (name.starts_with("CUDA_") && name.trim_end_matches("-ADVANCED").ends_with("_LIBRARY"))
}
