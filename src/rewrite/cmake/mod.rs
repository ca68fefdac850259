//! CMake projects: the cache, and the scripts and presets that override it.

pub(crate) mod cache;
mod commands;
mod compiler;
mod dialect;
mod entries;
mod flags;
mod openpose;
mod presets;
mod scripts;
mod stop;
mod switches;
mod syntax;
mod variables;

use std::path::{Path, PathBuf};

use self::cache::{Cache, Version};
use self::dialect::{ARCHITECTURES, COMPILER, Dialect, Family, LEGACY_FLAGS, LEGACY_TOOLKIT};
pub(crate) use self::scripts::LISTS;
use self::scripts::Scripts;
pub(crate) use self::stop::{Search, StoppedScripts};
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
        let noted = match cache.moved_from() {
            None => cache.source_folder(),
            Some(_) => None,
        };
        let around = cache
            .folder()
            .ancestors()
            .take_while(|folder| folder.starts_with(root) || Some(*folder) == root.parent());
        let sources = noted
            .into_iter()
            .chain(around.map(Path::to_owned))
            .find(|folder| folder.join(LISTS).is_file());
        let mut preset = None;
        if let (Some(sources), None) = (&sources, cache.source_folder()) {
            let mut choices = presets::choices(sources)?.into_iter();
            preset = choices.find(|choice| choice.build_folder == cache.folder());
        }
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
                Scripts::read(folder, toolchain, &known(folder))?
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
        let mut choices = presets::choices(folder)?;
        let is_only = choices.len() == 1;
        choices.retain(|choice| {
            (is_only || choice.name == "default") && choice.build_folder.starts_with(folder)
        });
        let usual = folder.join(USUAL_BUILD_FOLDER);
        let build_folder = choices.pop().map_or(usual, |choice| choice.build_folder);
        Self::of_cache(&build_folder.join(cache::NAME), folder, known)
    }

    /// Like [`CmakeProject::unconfigured`], but assumes that the project uses CUDA, without reading its scripts.
    pub(super) fn assumed(folder: &Path) -> Result<Option<Self>> {
        let dialect = Dialect {
            family: Family::Plain,
            has_language: true,
            is_legacy: false,
        };
        let path = folder.join(USUAL_BUILD_FOLDER).join(cache::NAME);
        let assumed = Self::without_scripts(&path, Some(folder.to_owned()), dialect)?;
        Ok(folder.join(LISTS).is_file().then_some(assumed))
    }

    fn without_scripts(cache: &Path, sources: Option<PathBuf>, dialect: Dialect) -> Result<Self> {
        Ok(Self {
            preset: None,
            cache: Cache::open(cache)?,
            sources,
            scripts: Scripts::default(),
            dialect,
        })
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
        match named {
            None if self.dialect.is_legacy => env::text("CC").or_else(usual),
            named => named,
        }
    }

    pub(crate) fn exports_targets(&self) -> bool {
        self.scripts.calls().any(|call| call.has("EXPORT"))
    }

    pub(super) fn mentions(&self, text: &str) -> bool {
        self.cache.source.text.content.contains(text) || self.scripts.mention(text)
    }

    /// The CUDA version in a cache that was written on Windows and is being read on another system.
    pub(super) fn foreign_release(&self) -> Option<CudaVersion> {
        self.is_foreign()
            .then(|| compiler::noted_release(&self.cache))?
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
        let sources = self.source_folder().map(|folder| rewrite.argument(folder));
        let configure = match (sources, self.preset.as_deref().map(words::shell_word)) {
            (Some(sources), Some(preset)) => format!("cmake -S {sources} --preset {preset} && "),
            (Some(sources), None) if self.cache.source_folder().is_none() => {
                format!("cmake -S {sources} -B {build} && ")
            }
            _ => String::new(),
        };
        format!("{configure}cmake --build {build}")
    }
}

/// The version of the `cmake` on PATH.
fn installed_version() -> Option<Version> {
    let answer = process::query(&which::which("cmake").ok()?, &["--version"]).ok()?;
    let (_, version) = answer.output.split_once("version ")?;
    let mut parts = version.split(|c: char| !c.is_ascii_digit());
    let mut next = || parts.next()?.parse().ok();
    Some((next()?, next()?, next()?))
}
