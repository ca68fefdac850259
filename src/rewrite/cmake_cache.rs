//! CMakeCache.txt: `CMAKE_CUDA_ARCHITECTURES`, and the CUDA compiler.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::Rewrite;
use crate::edit::Edit;
use crate::error::{Error, ErrorKind, Result};
use crate::flags::Format;
use crate::flags::read::{self, NvccFlags};
use crate::host::files;
use crate::host::text::{Splice, Text};
use crate::resolve::Plan;
use crate::toolkit::Toolkit;

pub(crate) const NAME: &str = "CMakeCache.txt";
pub(crate) const ARCHITECTURES: &str = "CMAKE_CUDA_ARCHITECTURES";
pub(crate) const COMPILER: &str = "CMAKE_CUDA_COMPILER";
/// The signs of projects that keep their own list and ignore CMake's.
const OWN_LISTS: [&str; 4] = [
    "CUDA_ARCH_NAME",
    "CUDA_ARCH_BIN",
    "TORCH_CUDA_ARCH_LIST",
    "Torch_DIR",
];
const LEGACY_FLAGS: &str = "CUDA_NVCC_FLAGS";

pub(crate) struct CmakeCache {
    path: PathBuf,
    text: Text,
}

/// `NAME:TYPE=value`.
struct Entry<'a> {
    name: &'a str,
    value: &'a str,
    value_range: Range<usize>,
    /// With the `//` lines that describe it, and the line end.
    lines: Range<usize>,
}

impl CmakeCache {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            text: Text::read(path)?,
        })
    }

    fn entries(&self) -> Vec<Entry<'_>> {
        let (mut entries, mut start, mut end) = (Vec::new(), 0, 0);
        for line in self.text.content.split_inclusive('\n') {
            let line_start = end;
            end += line.len();
            if line.trim_start().starts_with("//") {
                continue;
            }
            if let Some((key, value)) = line
                .split_once('=')
                .filter(|_| !line.trim_start().starts_with('#'))
            {
                let (value, value_start) = (value.trim_end(), line_start + key.len() + 1);
                let name = key
                    .split(':')
                    .next()
                    .unwrap_or(key)
                    .trim()
                    .trim_matches('"');
                entries.push(Entry {
                    name,
                    value,
                    value_range: value_start..value_start + value.len(),
                    lines: start..end,
                });
            }
            start = end;
        }
        entries
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.entries()
            .into_iter()
            .rfind(|entry| entry.name == name)
            .map(|entry| entry.value)
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(crate) fn source_folder(&self) -> Option<PathBuf> {
        self.get("CMAKE_HOME_DIRECTORY")
            .map(|folder| files::real(Path::new(folder)))
    }

    /// The folder that the cache was made in, where that is not where it lies now.
    pub(crate) fn moved_from(&self) -> Option<&str> {
        self.get("CMAKE_CACHEFILE_DIR")
            .filter(|origin| files::real(Path::new(origin)) != files::real(self.folder()))
    }

    pub(super) fn compiler(&self) -> Option<PathBuf> {
        self.get(COMPILER)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    }

    pub(super) fn uses_cuda(&self) -> bool {
        [ARCHITECTURES, COMPILER, LEGACY_FLAGS]
            .iter()
            .chain(&OWN_LISTS)
            .any(|name| self.get(name).is_some())
    }

    /// Plans the edit, and returns the plan that the cache will then ask for. The compiler is
    /// changed only if `may_switch`, since CMake must then configure again.
    pub(crate) fn rewrite(
        &self,
        plan: &Plan,
        is_detected: bool,
        may_switch: bool,
        rewrite: &mut Rewrite,
    ) -> Result<Plan> {
        let file = self.path.display();
        let is_legacy = self.get(COMPILER).is_none() && self.get(LEGACY_FLAGS).is_some();
        if let Some(own) = OWN_LISTS
            .into_iter()
            .find(|name| self.get(name).is_some())
            .or(is_legacy.then_some(LEGACY_FLAGS))
        {
            rewrite.obstacles.push(format!("`{file}` has {own}: this project ignores {ARCHITECTURES}, so set its own list by hand"));
            return Ok(plan.clone());
        }
        let current = self.get(ARCHITECTURES);
        let listed = current.and_then(read::cmake);
        let wanted = rewrite.wanted(
            plan,
            is_detected,
            listed.as_deref().unwrap_or_default(),
            &self.path,
        );
        let is_right = match (current, &listed) {
            (_, Some(listed)) => wanted.is_listed_as(listed),
            (Some("all" | "native"), _) => is_detected,
            (Some("all-major"), _) => {
                is_detected
                    && !plan
                        .gpus
                        .iter()
                        .any(|gpu| plan.architectures().is_tegra(gpu.cc))
            }
            _ => false,
        };
        let mut splices = if is_right {
            Vec::new()
        } else {
            self.set(ARCHITECTURES, "STRING", &wanted.flags(Format::Cmake)?)
        };

        let compiler = self.compiler();
        let mut forgotten = Vec::new();
        match plan.toolkit.as_ref().filter(|toolkit| !compiler.as_ref().is_some_and(|compiler| toolkit.is_at(compiler))) {
            Some(toolkit) if may_switch => {
                splices.extend(self.switch_compiler(toolkit)?);
                forgotten = self.forget_compiler()?;
            }
            Some(toolkit) if compiler.as_ref().is_some_and(|compiler| compiler.exists()) => rewrite.obstacles.push(format!(
                "`{file}` uses another compiler than the CUDA {} that was chosen: `archfit build` switches it and keeps your options",
                toolkit.version
            )),
            _ => {}
        }
        rewrite.edits.extend(Edit::of_text(
            &self.path,
            Some(&self.text),
            &self.text.spliced(splices),
        ));
        rewrite.edits.extend(forgotten);

        if self
            .get("CMAKE_CUDA_FLAGS")
            .is_some_and(|flags| NvccFlags::read(flags.split_whitespace()).has_architectures())
        {
            rewrite.obstacles.push(format!(
                "CMAKE_CUDA_FLAGS in `{file}` adds architectures of its own: remove them"
            ));
        }
        if let Some(sources) = self.source_folder() {
            rewrite.note_cmake_overrides(&sources, &wanted);
        }
        Ok(wanted)
    }

    fn set(&self, name: &str, kind: &str, value: &str) -> Vec<Splice> {
        let existing: Vec<_> = self
            .entries()
            .into_iter()
            .filter(|entry| entry.name == name)
            .map(|entry| (entry.value_range, value.to_owned()))
            .collect();
        if existing.is_empty() {
            vec![self.text.append_line(&format!("{name}:{kind}={value}"))]
        } else {
            existing
        }
    }

    /// Passing a new compiler to CMake would wipe the cache, with the user's options. So it is set
    /// here, and only what CMake found out about the old toolkit is dropped.
    fn switch_compiler(&self, toolkit: &Toolkit) -> Result<Vec<Splice>> {
        let nvcc = toolkit
            .nvcc
            .to_str()
            .filter(|path| !path.contains([';', '\n', '\r']))
            .ok_or_else(|| {
                let message = format!(
                    "a CMake cache cannot hold the path `{}`",
                    toolkit.nvcc.display()
                );
                Error::new(
                    ErrorKind::UnsafeEdit,
                    message,
                    "link the toolkit to a plain path, and pass that with `--cuda`",
                )
            })?;
        let is_found = |name: &str| {
            [
                "CUDAToolkit_",
                "_cmake_CUDAToolkit",
                "FIND_PACKAGE_MESSAGE_DETAILS_CUDAToolkit",
                "CUDA_CUDART",
            ]
            .iter()
            .any(|prefix| name.starts_with(prefix))
                || (name.starts_with("CUDA_")
                    && name.trim_end_matches("-ADVANCED").ends_with("_LIBRARY"))
        };
        let dropped = self
            .entries()
            .into_iter()
            .filter(|entry| is_found(entry.name))
            .map(|entry| (entry.lines, String::new()));
        Ok(dropped
            .chain(self.set(COMPILER, "FILEPATH", &nvcc.replace('\\', "/")))
            .collect())
    }

    /// Without these files CMake examines the compiler anew, and sees no change to wipe the cache for.
    fn forget_compiler(&self) -> Result<Vec<Edit>> {
        let per_version = files::children(&self.folder().join("CMakeFiles"))
            .into_iter()
            .map(|folder| folder.join("CMakeCUDACompiler.cmake"));
        per_version
            .filter(|path| path.is_file())
            .map(|path| {
                Ok(Edit {
                    before: files::read_if_present(&path)?,
                    after: None,
                    path,
                })
            })
            .collect()
    }
}
