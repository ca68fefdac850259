//! CMake projects: the cache, and the scripts and presets that override it.

pub(crate) mod cache;
mod compiler;
mod dialect;
mod entries;
mod flags;
mod openpose;
mod presets;
mod scripts;
mod switches;
mod syntax;
mod variables;

use std::path::{Path, PathBuf};

use self::cache::{Cache, Version};
use self::dialect::{ARCHITECTURES, COMPILER, Dialect, Family, LEGACY_FLAGS, LEGACY_TOOLKIT};
use self::presets::Presets;
pub(crate) use self::scripts::LISTS;
use self::scripts::Scripts;
use super::changes::Rewrite;
use super::torch::{self, Installed};
use crate::arch::CudaVersion;
use crate::error::Result;
use crate::host::{env, files, process};
use crate::words;

const USUAL_BUILD_FOLDER: &str = "build";

/// One build folder, with its sources.
pub(crate) struct CmakeProject {
    cache: Cache,
    /// The source folder, or `None` if the sources are not on this machine.
    sources: Option<PathBuf>,
    scripts: Scripts,
    dialect: Dialect,
    /// The preset that the first configure must use, if any.
    pub preset: Option<String>,
}

impl CmakeProject {
    /// Opens the build whose cache is at `path`; `None` if it does not use CUDA. `known` lists a folder's scripts.
    pub(super) fn of_cache(
        path: &Path,
        root: &Path,
        known: &dyn Fn(&Path) -> Vec<PathBuf>,
    ) -> Result<Option<Self>> {
        let cache = Cache::open(path)?;
        // The cache of a copied project names the original's sources.
        let noted = cache
            .source_folder()
            .filter(|_| cache.moved_from().is_none());
        let around = cache
            .folder()
            .ancestors()
            .take_while(|folder| folder.starts_with(root) || Some(*folder) == root.parent());
        let sources = noted
            .into_iter()
            .chain(around.map(Path::to_owned))
            .find(|folder| folder.join(LISTS).is_file());
        let presets = sources
            .as_deref()
            .filter(|_| cache.source_folder().is_none())
            .map(Presets::read)
            .transpose()?;
        let preset = presets
            .iter()
            .flat_map(Presets::choices)
            .find(|choice| choice.build_folder == cache.folder());
        // PyTorch and OpenCV are large and their scripts never override the cache, so the scripts are not read.
        let is_known = |folder: &&PathBuf| {
            torch::is_checkout(folder) || folder.join("cmake/OpenCVDetectCUDA.cmake").exists()
        };
        let scripts = match sources.as_ref().filter(|folder| !is_known(folder)) {
            Some(folder) => {
                let toolchain = cache
                    .get("CMAKE_TOOLCHAIN_FILE")
                    .filter(|file| !file.is_empty())
                    .map(|file| folder.join(file))
                    .or_else(|| preset.as_ref()?.toolchain.clone());
                Scripts::read(
                    [folder.join(LISTS)].into_iter().chain(toolchain).collect(),
                    &known(folder),
                )?
            }
            None => Scripts::default(),
        };
        let dialect = Dialect::of(&cache, sources.as_deref(), &scripts);
        Ok(dialect.map(|dialect| Self {
            preset: preset.map(|preset| preset.name),
            cache,
            sources,
            scripts,
            dialect,
        }))
    }

    /// Opens a source folder that has no build folder yet.
    pub(super) fn unconfigured(
        folder: &Path,
        known: &dyn Fn(&Path) -> Vec<PathBuf>,
    ) -> Result<Option<Self>> {
        if !folder.join(LISTS).is_file() {
            return Ok(None);
        }
        let mut choices = Presets::read(folder)?.choices();
        let is_only = choices.len() == 1;
        choices.retain(|choice| {
            (is_only || choice.name == "default") && choice.build_folder.starts_with(folder)
        });
        let build_folder = choices
            .pop()
            .map_or(folder.join(USUAL_BUILD_FOLDER), |choice| {
                choice.build_folder
            });
        Self::of_cache(&build_folder.join(cache::NAME), folder, known)
    }

    /// Like [`CmakeProject::unconfigured`], but assumes that the project uses CUDA, without reading its scripts.
    pub(super) fn assumed(folder: &Path) -> Result<Option<Self>> {
        let dialect = Dialect {
            family: Family::Plain,
            has_language: true,
            is_legacy: false,
        };
        let cache = Cache::open(&folder.join(USUAL_BUILD_FOLDER).join(cache::NAME))?;
        let assumed = Self {
            preset: None,
            cache,
            sources: Some(folder.to_owned()),
            scripts: Scripts::default(),
            dialect,
        };
        Ok(folder.join(LISTS).is_file().then_some(assumed))
    }

    pub(crate) fn may_write_among_sources(&self) -> bool {
        self.scripts.redirect_outputs()
    }

    pub(crate) fn build_folder(&self) -> &Path {
        self.cache.folder()
    }

    pub(crate) fn source_folder(&self) -> Option<&Path> {
        self.sources.as_deref()
    }

    /// The source folder that the cache records.
    pub(super) fn noted_sources(&self) -> Option<PathBuf> {
        self.cache.source_folder()
    }

    pub(crate) fn moved_from(&self) -> Option<&str> {
        self.cache.moved_from()
    }

    pub(crate) fn is_usual(&self) -> bool {
        files::name(self.build_folder()) == USUAL_BUILD_FOLDER
    }

    /// Whether CMake is older than 3.12, which added `cmake --build --parallel`.
    pub(crate) fn lacks_parallel_builds(&self) -> bool {
        self.cache
            .version()
            .or_else(installed_version)
            .is_some_and(|version| version < (3, 12, 0))
    }

    pub(crate) fn is_generated(&self) -> bool {
        ["Makefile", "build.ninja"]
            .iter()
            .any(|name| self.build_folder().join(name).exists())
    }

    /// Whether the cache has any CUDA entry. A folder that was configured for the CPU alone has none.
    pub(super) fn has_found_cuda(&self) -> bool {
        [
            ARCHITECTURES,
            COMPILER,
            LEGACY_FLAGS,
            LEGACY_TOOLKIT,
            "CUDA_ARCH_NAME",
            torch::LIST,
        ]
        .iter()
        .any(|name| self.cache.has(name))
    }

    pub(super) fn kind(&self) -> &'static str {
        self.dialect.name()
    }

    pub(super) fn toolkits(&self) -> Vec<(PathBuf, String)> {
        compiler::configured(&self.cache, &self.scripts)
    }

    pub(super) fn host_compiler(&self) -> Option<String> {
        // FindCUDA passes the C compiler to nvcc, which overrides the host compiler that the toolkit would pick.
        let usual = || Some(which::which("cc").ok()?.display().to_string());
        let named = compiler::host_compiler(&self.cache).or_else(|| env::text("CUDAHOSTCXX"));
        named.or_else(|| {
            self.dialect
                .is_legacy
                .then(|| env::text("CC").or_else(usual))?
        })
    }

    pub(super) fn mentions(&self, text: &str) -> bool {
        self.cache.source.text.content.contains(text) || self.scripts.mention(text)
    }

    /// The CUDA version in a cache that was written on Windows and is being read on another system.
    pub(super) fn foreign_release(&self) -> Option<CudaVersion> {
        compiler::noted_release(&self.cache).filter(|_| self.is_foreign())
    }

    fn is_foreign(&self) -> bool {
        self.cache.is_from_windows() && !cfg!(windows)
    }

    /// The prebuilt PyTorch that the project links against.
    pub(super) fn torch(&self) -> Option<Installed> {
        Installed::at(Path::new(self.cache.get("Torch_DIR")?).ancestors().nth(3)?)
    }

    pub(super) fn rebuild(&self, rewrite: &Rewrite) -> String {
        let build = rewrite.argument(self.build_folder());
        match &self.sources {
            Some(sources) if self.preset.is_some() => {
                let preset = words::shell_word(self.preset.as_deref().unwrap_or_default());
                format!(
                    "cmake -S {} --preset {preset} && cmake --build {build}",
                    rewrite.argument(sources)
                )
            }
            Some(sources) if self.cache.source_folder().is_none() => format!(
                "cmake -S {} -B {build} && cmake --build {build}",
                rewrite.argument(sources)
            ),
            _ => format!("cmake --build {build}"),
        }
    }
}

/// The version of the `cmake` on PATH.
fn installed_version() -> Option<Version> {
    let banner = process::query(&which::which("cmake").ok()?, &["--version"])
        .ok()?
        .output;
    let mut numbers = banner
        .split_once("version ")?
        .1
        .split(|c: char| !c.is_ascii_digit())
        .map(str::parse);
    Some((
        numbers.next()?.ok()?,
        numbers.next()?.ok()?,
        numbers.next()?.ok()?,
    ))
}
