//! Setting up the cc and cmake crates, which compile host code too.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use super::{BuildScript, NativeTools, cargo, may_install, with_options};
use crate::cross::{self, Toolchain, WrapperOptions};
use crate::error::Result;
use crate::host::{env, files};
use crate::resolve::Plan;
use crate::toolkit::{Toolkit, layout};

/// The plan, toolkit and environment with which to build for cargo's target.
pub(super) struct ForTarget {
    plan: Plan,
    toolkit: Toolkit,
    host_compiler: Option<PathBuf>,
    #[cfg_attr(not(feature = "cmake"), allow(dead_code))]
    is_cross: bool,
    variables: Vec<(&'static str, OsString)>,
    /// Whether `install` has made libraries, which the script itself tells cargo of.
    has_installed: AtomicBool,
}

/// GNU ld looks for a symbol only in the libraries that follow its user, so the runtimes are named again at the end.
impl Drop for ForTarget {
    fn drop(&mut self) {
        if *self.has_installed.get_mut() {
            self.link_runtime();
            if env::text("TARGET").is_some_and(|it| it.contains("linux")) {
                cargo::tell("rustc-link-lib", "stdc++");
            }
        }
    }
}

impl ForTarget {
    fn find(tools: &NativeTools, out: &Path) -> Result<Self> {
        let mut found = Self {
            has_installed: AtomicBool::new(false),
            plan: tools.plan.clone(),
            toolkit: tools.toolkit.clone(),
            host_compiler: tools.host_compiler.clone(),
            is_cross: false,
            variables: Vec::new(),
        };
        if let Some(platform) = cross::platform(&tools.goal)? {
            let toolchain = Toolchain::find(&tools.goal, platform, may_install(), &mut |_| {})?;
            let wrappers =
                toolchain.write_wrappers(&out.join("archfit"), &WrapperOptions::default())?;
            let new = toolchain
                .plan
                .warnings
                .iter()
                .filter(|warning| !tools.plan.warnings.contains(warning));
            new.for_each(cargo::warn);
            let variables = wrappers
                .variables
                .into_iter()
                .map(|(name, value)| (name, value.into()))
                .collect();
            found = Self {
                has_installed: AtomicBool::new(false),
                plan: toolchain.plan,
                toolkit: wrappers.toolkit,
                host_compiler: None,
                is_cross: true,
                variables,
            };
        }
        let bin = found
            .toolkit
            .nvcc
            .parent()
            .map(|folder| ("PATH", folder.to_owned()));
        for (name, first) in layout::search_paths(&found.toolkit, out)?
            .into_iter()
            .chain(bin)
        {
            let joined = std::env::join_paths([first].into_iter().chain(env::paths(name)));
            found.variables.extend(joined.map(|value| (name, value)));
        }
        Ok(found)
    }

    fn link_runtime(&self) {
        let folder = layout::library_folder(&self.toolkit);
        let is_shared_only =
            folder.join("libcudart.so").exists() && !folder.join("libcudart_static.a").exists();
        cargo::tell("rustc-link-search", &format!("native={}", folder.display()));
        // With no `static=`, the system's linker looks for the library, and it knows where Debian keeps it.
        let ending = if is_shared_only { "" } else { "_static" };
        cargo::tell("rustc-link-lib", &format!("cudart{ending}"));
    }
}

impl BuildScript {
    /// The tools for cargo's target, which are found on first use. `None` on docs.rs.
    fn for_target(&self) -> Result<Option<&ForTarget>> {
        let Some(tools) = &self.tools else {
            return Ok(None);
        };
        let found = self
            .for_target
            .get_or_init(|| ForTarget::find(tools, &self.out).map_err(with_options));
        cargo::watch_variables();
        found.as_ref().map(Some).map_err(Clone::clone)
    }

    /// A `cc::Build` with the toolkit, the GPUs' flags and the host compiler for cargo's target. Add your
    /// files, and pass it to [`compile`](Self::compile).
    ///
    /// ```no_run
    /// let script = archfit::BuildScript::new()?;
    /// script.compile(script.cc()?.file("src/saxpy.cu"), "saxpy")?;
    /// # Ok::<(), archfit::Error>(())
    /// ```
    #[cfg(feature = "cc")]
    pub fn cc(&self) -> Result<cc::Build> {
        let mut build = cc::Build::new();
        // A debug build would get `-G`, under which kernels are slow and need more registers.
        build
            .cuda(true)
            .cudart("none")
            .debug(false)
            .flag("-Wno-deprecated-gpu-targets");
        if let Some(target) = self.for_target()? {
            for (name, value) in &target.variables {
                build.env(name, value);
            }
            for flag in target.plan.gencode_words() {
                build.flag(flag);
            }
            if let Some(compiler) = &target.host_compiler {
                build
                    .ccbin(false)
                    .flag(crate::nvcc::options::HOST_COMPILER)
                    .flag(compiler);
            }
        }
        Ok(build)
    }

    /// Compiles `build` into the static library `name`, verifies that, and links it and the CUDA runtime.
    #[cfg(feature = "cc")]
    pub fn compile(&self, build: &cc::Build, name: &str) -> Result<()> {
        use crate::error::{Error, ErrorKind};

        build.get_files().for_each(|it| self.watch(it));
        let Some(target) = self.for_target()? else {
            return Ok(());
        };
        let failed = |cause: cc::Error| {
            Error::new(
                ErrorKind::BuildFailed,
                format!("cannot compile `{name}`: {cause}"),
                "nvcc's messages are among the warnings above",
            )
        };
        let mut build = build.clone();
        let compiler = build
            .out_dir(&self.out)
            .try_get_compiler()
            .map_err(failed)?;
        // The cc crate reads NVCC and its like by itself, and takes no other compiler from its caller.
        let (own, chosen) = (compiler.path(), &target.toolkit.nvcc);
        if own != Path::new("nvcc")
            && which::which(own).is_ok_and(|it| files::real(&it) != files::real(chosen))
        {
            let message = format!(
                "the cc crate would compile with `{}`, but this build needs `{}`",
                own.display(),
                chosen.display()
            );
            let help = "unset NVCC, HOST_NVCC and TARGET_NVCC; CUDA_HOME or the key `cuda` chooses a toolkit";
            return Err(Error::new(ErrorKind::InvalidInput, message, help));
        }
        build.try_compile(name).map_err(failed)?;
        build
            .get_files()
            .try_for_each(|source| self.watch_headers(compiler.to_command(), source))?;
        target.link_runtime();
        let bare = name
            .strip_prefix("lib")
            .and_then(|rest| rest.strip_suffix(".a"))
            .unwrap_or(name);
        let library = self.out.join(format!("lib{bare}.a"));
        // Host code alone runs with any GPU.
        let has_kernels = |source: &Path| {
            let text = std::fs::read(source).unwrap_or_default();
            String::from_utf8_lossy(&text).contains("__global__")
        };
        if build.get_files().any(has_kernels) {
            return self.verify(library);
        }
        let inventory =
            crate::binary::read_fully(&[&library], &self.out, crate::binary::Wanted::NAMES)?;
        let mut modules = inventory.files.iter().flat_map(|it| &it.modules);
        match modules.any(|it| it.may_hold_kernels()) {
            true => self.verify(library),
            false => Ok(()),
        }
    }

    /// A `cmake::Config` for the project in `folder`, with the toolkit, the GPUs and cargo's target. Pass it
    /// to [`install`](Self::install).
    ///
    /// ```no_run
    /// let script = archfit::BuildScript::new()?;
    /// let prefix = script.install(&mut script.cmake("native")?)?;
    /// println!("cargo:rustc-link-search=native={}/lib", prefix.display());
    /// println!("cargo:rustc-link-lib=static=ops");
    /// # Ok::<(), archfit::Error>(())
    /// ```
    #[cfg(feature = "cmake")]
    pub fn cmake(&self, folder: impl AsRef<Path>) -> Result<cmake::Config> {
        use crate::flags::Format;

        self.watch(folder.as_ref());
        let mut config = cmake::Config::new(folder);
        let Some(target) = self.for_target()? else {
            return Ok(config);
        };
        for (name, value) in &target.variables {
            config.env(name, value);
        }
        let architectures = target.plan.for_cmake(None)?.flags(Format::Cmake)?;
        config
            .define("CMAKE_CUDA_ARCHITECTURES", architectures)
            .define("CMAKE_CUDA_COMPILER", &target.toolkit.nvcc);
        if let Some(compiler) = &target.host_compiler {
            config.define("CMAKE_CUDA_HOST_COMPILER", compiler);
        }
        if target.is_cross {
            config.define(
                "CMAKE_TOOLCHAIN_FILE",
                target.toolkit.path.join("toolchain.cmake"),
            );
        }
        // Given another compiler, CMake would wipe its cache and lose the other definitions.
        // It reads CUDAFLAGS only once, and knows nothing of nvcc's own variables.
        let (prefix, nvcc) = (self.out.join("cmake"), files::real(&target.toolkit.nvcc));
        let flags = Vec::from_iter(
            cargo::OF_NVCC
                .into_iter()
                .chain(["CUDAFLAGS"])
                .map(env::text),
        );
        cargo::watch_variables();
        let used = format!(
            "{:?} {nvcc:?} {:?} {flags:?}",
            target.toolkit.nvcc, target.host_compiler
        );
        let note = self.out.join("cmake.compilers");
        if files::read_if_present(&note)?.is_none_or(|old| old != used.as_bytes()) {
            files::remove(&prefix)?;
            files::write_atomically(&note, used.as_bytes())?;
        }
        config.out_dir(prefix);
        Ok(config)
    }

    /// Builds and installs `config`, verifies what it put into `lib` and `bin`, and links the CUDA runtime.
    /// Returns the folder that holds those. Tell cargo of your libraries while this `BuildScript` lives: it names the
    /// runtimes of CUDA and C++ last, when it is dropped.
    ///
    /// # Panics
    ///
    /// Where CMake fails, as the cmake crate does.
    #[cfg(feature = "cmake")]
    pub fn install(&self, config: &mut cmake::Config) -> Result<PathBuf> {
        let Some(target) = self.for_target()? else {
            return Ok(self.out.clone());
        };
        const FOLDERS: [&str; 3] = ["lib", "lib64", "bin"];
        // What a target of an earlier build has left there is no longer the project's.
        for name in FOLDERS {
            files::remove(&self.out.join("cmake").join(name))?;
        }
        let prefix = config.build();
        let mut rules = files::walk(&prefix.join("build"), |_| true).files;
        rules.retain(|it| files::has_extension(it, &["d"]));
        rules
            .iter()
            .try_for_each(|it| self.watch_prerequisites(it))?;
        let installed: Vec<_> = FOLDERS
            .iter()
            .map(|name| prefix.join(name))
            .filter(|folder| folder.is_dir())
            .collect();
        self.check(
            &prefix,
            &installed.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
        )?;
        target.link_runtime();
        target
            .has_installed
            .store(true, std::sync::atomic::Ordering::Relaxed);
        Ok(prefix)
    }
}
