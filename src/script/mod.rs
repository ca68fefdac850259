//! Compiling CUDA code from a cargo build script.

mod cargo;
#[cfg(any(feature = "cc", feature = "cmake"))]
mod crates;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use crate::binary::{self, Wanted};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{env, files};
use crate::nvcc::Output;
use crate::nvcc::options::HOST_COMPILER;
use crate::resolve::{Goal, Plan, Request};
use crate::toolkit::{ErrorLines, Toolkit, host_compiler};
use crate::verify::{self, Verdict, VerifyOptions};

const INSTALL: &str = "ARCHFIT_INSTALL_TOOLKIT";
const OPTIONS: &str = "in a build script, ARCHFIT_GPUS stands for `--gpu`, ARCHFIT_INSTALL_TOOLKIT=1 for `--install-toolkit`, and other options are keys of [package.metadata.archfit]";

/// Compiles CUDA code in build.rs, for GPUs that need not be there, and checks what it made.
///
/// The GPUs come from `ARCHFIT_GPUS`, `CUDA_COMPUTE_CAP`, `CUDAARCHS`, `[package.metadata.archfit]`,
/// `archfit.toml` or this machine, in that order. It tells cargo when to run again. On docs.rs it needs
/// no toolkit, and leaves empty files.
///
/// ```no_run
/// // The crate then has include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin")).
/// archfit::BuildScript::new()?.fatbin("src/kernels.cu")?;
/// # Ok::<(), archfit::Error>(())
/// ```
pub struct BuildScript {
    out: PathBuf,
    flags: Vec<OsString>,
    /// Maps each output made so far to its source, to catch two sources with the same output name.
    made: Mutex<HashMap<PathBuf, PathBuf>>,
    /// The plan and the compilers. `None` on docs.rs, which has no toolkit.
    tools: Option<NativeTools>,
    #[cfg(any(feature = "cc", feature = "cmake"))]
    for_target: std::sync::OnceLock<Result<crates::ForTarget>>,
}

struct NativeTools {
    #[cfg_attr(not(any(feature = "cc", feature = "cmake")), allow(dead_code))]
    goal: Goal,
    plan: Plan,
    toolkit: Toolkit,
    /// The host compiler to use if the default one is too new for nvcc.
    host_compiler: Option<PathBuf>,
}

impl BuildScript {
    /// Sets up a build from the environment and the package's settings.
    pub fn new() -> Result<Self> {
        Self::with(&Request::new())
    }

    /// Sets up a build in which `request` overrides the environment and the settings. The target is always cargo's.
    pub fn with(request: &Request) -> Result<Self> {
        let (out, package) = (
            cargo::required("OUT_DIR")?,
            cargo::required("CARGO_MANIFEST_DIR")?,
        );
        let target = cargo::required("TARGET")?.display().to_string();
        let tools = env::text("DOCS_RS")
            .is_none()
            .then(|| NativeTools::find(&request.clone().for_cargo(target), &package));
        cargo::watch_variables();
        Ok(Self {
            out,
            flags: Vec::new(),
            made: Mutex::default(),
            #[cfg(any(feature = "cc", feature = "cmake"))]
            for_target: Default::default(),
            tools: tools.transpose().map_err(with_options)?,
        })
    }

    /// What is built, and with which toolkit. `None` on docs.rs.
    pub fn plan(&self) -> Option<&Plan> {
        Some(&self.tools.as_ref()?.plan)
    }

    /// Adds an argument for nvcc, such as `-Iinclude`, to [`fatbin`](Self::fatbin) and [`ptx`](Self::ptx).
    pub fn flag(&mut self, flag: impl Into<OsString>) -> &mut Self {
        self.flags.push(flag.into());
        self
    }

    /// Compiles `kernels.cu` to `kernels.fatbin` in `OUT_DIR`, with machine code for every GPU.
    pub fn fatbin(&self, source: impl AsRef<Path>) -> Result<PathBuf> {
        self.device_code(source.as_ref(), "fatbin", |plan| plan.gencode_words())
    }

    /// Compiles `kernels.cu` to `kernels.ptx` in `OUT_DIR`, for the lowest architecture. The driver compiles that PTX
    /// for each GPU, and must be as new as the toolkit.
    pub fn ptx(&self, source: impl AsRef<Path>) -> Result<PathBuf> {
        self.device_code(source.as_ref(), "ptx", |plan| {
            Vec::from_iter(plan.single_flag(Output::Ptx).map(|(flag, _)| flag))
        })
    }

    /// Fails unless the device code in a file, or in a folder, serves every GPU.
    pub fn verify(&self, path: impl AsRef<Path>) -> Result<()> {
        self.check(path.as_ref(), &[path.as_ref()])
    }

    /// Verifies `parts`, which are the files or folders of `path` that matter. Errors name `path`.
    fn check(&self, path: &Path, parts: &[&Path]) -> Result<()> {
        let Some(NativeTools { plan, .. }) = &self.tools else {
            return Ok(());
        };
        let inventory = binary::read_fully(parts, &self.out, Wanted::NAMES)?;
        let is_ptx = files::has_extension(path, &["ptx"]);
        for gpu in &plan.gpus {
            let options = VerifyOptions {
                require_sass: !is_ptx && !plan.relies_on_jit(gpu),
                ..VerifyOptions::default()
            };
            let report = verify::judge(plan.architectures(), &inventory, gpu, options);
            if !report.ok {
                let worst = report.files.iter().find(|it| it.verdict == report.verdict);
                let why = worst.map_or(String::new(), |it| format!(": {}: {}", it.path, it.reason));
                let older = gpu
                    .driver
                    .as_ref()
                    .map(|driver| driver.cuda)
                    .filter(|cuda| Some(*cuda) < plan.cuda);
                let help = match (report.verdict, older) {
                    (Verdict::NoDeviceCode, _) => {
                        "it holds no kernel: a template needs an instance, and a library must be installed".to_owned()
                    }
                    (_, Some(cuda)) if is_ptx => format!(
                        "PTX needs a toolkit no newer than the driver: set cuda = \"{cuda}\" beside the GPUs, or use `fatbin`"
                    ),
                    _ if is_ptx => "one PTX file cannot serve all these GPUs: use `fatbin`".to_owned(),
                    _ => "take the project's own architecture flags out, and rebuild any library that it links".to_owned(),
                };
                return Err(Error::new(
                    ErrorKind::BuildFailed,
                    format!("`{}` does not serve {gpu}{why}", path.display()),
                    help,
                ));
            }
        }
        Ok(())
    }

    fn device_code(
        &self,
        source: &Path,
        kind: &str,
        flags: impl Fn(&Plan) -> Vec<String>,
    ) -> Result<PathBuf> {
        let output = self
            .out
            .join(source.file_name().unwrap_or_default())
            .with_extension(kind);
        let real = files::real(source);
        let earlier = self
            .made
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(output.clone(), real.clone());
        if let Some(other) = earlier.filter(|earlier| *earlier != real) {
            let message = format!(
                "`{}` and `{}` would both become `{}`",
                other.display(),
                source.display(),
                files::name(&output)
            );
            return Err(Error::new(
                ErrorKind::InvalidInput,
                message,
                "rename one of them",
            ));
        }
        self.watch(source);
        let Some(tools) = &self.tools else {
            return files::write_atomically(&output, b"").map(|()| output);
        };
        let nvcc = || {
            let mut nvcc = Command::new(&tools.toolkit.nvcc);
            if let Some(compiler) = &tools.host_compiler {
                nvcc.arg(HOST_COMPILER).arg(compiler);
            }
            nvcc.arg("-Wno-deprecated-gpu-targets")
                .args(flags(&tools.plan))
                .args(&self.flags);
            nvcc
        };
        let mut compile = nvcc();
        compile
            .arg(format!("--{kind}"))
            .arg(source)
            .arg("-o")
            .arg(&output);
        run(compile, source)?;
        self.watch_headers(nvcc(), source)?;
        self.verify(&output).map(|()| output)
    }

    /// Tells cargo to watch the headers that `source` includes. `nvcc` must have the flags that compile `source`.
    fn watch_headers(&self, mut nvcc: Command, source: &Path) -> Result<()> {
        let rule = self.out.join("headers.d");
        nvcc.arg("-M").arg(source).arg("-o").arg(&rule);
        run(nvcc, source)?;
        self.watch_prerequisites(&rule)
    }

    /// Tells cargo to watch what the make rule in the file `rule` lists, apart from what is installed.
    fn watch_prerequisites(&self, rule: &Path) -> Result<()> {
        let rule = files::read_if_present(rule)?.unwrap_or_default();
        let toolkit = self.tools.iter().map(|tools| tools.toolkit.path.as_path());
        let fixed: Vec<_> = toolkit
            .chain(["/usr/include", "/usr/lib"].map(Path::new))
            .collect();
        let mut headers = cargo::prerequisites(&String::from_utf8_lossy(&rule));
        headers.retain(|path| !fixed.iter().any(|folder| path.starts_with(folder)));
        headers.iter().for_each(|path| self.watch(path));
        Ok(())
    }

    /// Tells cargo to watch a file or a folder, but nothing that a build writes, as that would always have changed.
    fn watch(&self, path: &Path) {
        let (real, out) = (files::real(path), files::real(&self.out));
        if out.starts_with(&real) {
            let is_input = |it: &PathBuf| !out.starts_with(it) && !files::name(it).starts_with('.');
            files::children(&real)
                .iter()
                .filter(|it| is_input(it))
                .for_each(|it| cargo::watch(it));
        } else if !real.starts_with(&out) {
            cargo::watch(path);
        }
    }
}

impl NativeTools {
    fn find(request: &Request, package: &Path) -> Result<Self> {
        let config = Config::find(package)?;
        // A manifest that the search has passed may get a table later.
        let manifests = package
            .ancestors()
            .map(|it| it.join(crate::config::MANIFEST));
        let settings = [config.path(), config.folder.join(crate::config::FILE_NAME)];
        let settings: Vec<_> = manifests.chain(settings).collect();
        settings
            .iter()
            .chain(&config.gpus_from)
            .chain(request.listings())
            .filter(|path| path.is_file())
            .for_each(|path| cargo::watch(path));
        let goal = request
            .goal_with(&config)?
            .with_local_driver()
            .with_jetpack_drivers();
        let named =
            env::path("NVCC").and_then(|nvcc| Toolkit::at(&which::which(nvcc).ok()?, "NVCC").ok());
        if let (Some(value), None) = (env::text("NVCC"), &named) {
            let value = crate::words::excerpt(&value);
            cargo::tell(
                "warning",
                &format!("NVCC is `{value}`, which is no toolkit's nvcc, so it is passed over"),
            );
        }
        let (plan, toolkit) =
            goal.plan_to_build(Vec::from_iter(named), may_install(), &mut |_| {})?;
        cargo::watch(&toolkit.nvcc);
        cargo::watch_links(&toolkit.path);
        plan.warnings.iter().for_each(cargo::warn);
        let host_compiler = host_compiler::replacement(&toolkit, None, may_install(), &mut |_| {})?
            .map(|found| found.compiler);
        Ok(Self {
            goal,
            plan,
            toolkit,
            host_compiler,
        })
    }
}

fn may_install() -> bool {
    env::text(INSTALL)
        .is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()))
}

fn with_options(error: Error) -> Error {
    match error.help().contains("`--") {
        true => Error::new(
            error.kind(),
            error.to_string(),
            format!("{}; {OPTIONS}", error.help()),
        ),
        false => error,
    }
}

fn run(nvcc: Command, source: &Path) -> Result<()> {
    let Some(errors) = ErrorLines::of_failure(&nvcc)? else {
        return Ok(());
    };
    let message = format!("nvcc cannot compile `{}`:\n{errors}", source.display());
    Err(Error::new(
        ErrorKind::BuildFailed,
        message,
        "if that is about an architecture or a compiler, `archfit explain` finds the cause",
    ))
}
