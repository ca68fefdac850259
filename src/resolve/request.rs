//! What the user asked for, completed from the environment, `archfit.toml` and detection.

use std::path::{Path, PathBuf};

use super::Plan;
use crate::catalog::{Catalog, Gpu};
use crate::config::{Config, Ptx};
use crate::detect::{Machine, detect};
use crate::error::{Error, ErrorKind, Result};
use crate::host::env;
use crate::toolkit::{ToolkitSpec, VersionSpec};

/// The GPUs to serve and the toolkit to use. What is left unsaid comes from `ARCHFIT_GPUS`, then
/// `archfit.toml`, then this machine.
///
/// ```
/// use archfit::{Format, Request};
///
/// let plan = Request::new().gpu("RTX 3070").cuda("12.4").plan()?;
/// assert_eq!(plan.flags(Format::Torch)?, "8.6+PTX");
/// # Ok::<(), archfit::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Request {
    gpus: Vec<String>,
    cuda: Option<String>,
    ptx: Option<Ptx>,
    allow_jit: bool,
}

impl Request {
    /// A request that says nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a product name, an architecture, a family or `native`; or several, with commas between.
    pub fn gpu(mut self, name: impl Into<String>) -> Self {
        self.gpus.push(name.into());
        self
    }

    /// Names the toolkit: a version, or the path of a toolkit or of its nvcc.
    pub fn cuda(mut self, version_or_path: impl Into<String>) -> Self {
        self.cuda = Some(version_or_path.into());
        self
    }

    /// Says which architectures get PTX.
    pub fn ptx(mut self, ptx: Ptx) -> Self {
        self.ptx = Some(ptx);
        self
    }

    /// Accepts PTX for a GPU that is newer than the toolkit.
    pub fn allow_jit(mut self, allow: bool) -> Self {
        self.allow_jit = allow;
        self
    }

    /// Works out what to build, with `archfit.toml` looked up from the working folder.
    pub fn plan(&self) -> Result<Plan> {
        self.goal(Path::new("."))?.plan(None)
    }

    pub(crate) fn goal(&self, folder: &Path) -> Result<Goal> {
        let catalog = Catalog::builtin();
        let config = Config::find(folder)?;
        let (machine, detected) = self.gpus_with(&config)?;
        if machine.gpus.is_empty() {
            return Err(no_gpu(&machine, "no GPU was named, and none was detected"));
        }
        let named = self.cuda.as_ref().map(|text| (text, PathBuf::new()));
        let named = named.or(config
            .cuda
            .as_ref()
            .map(|text| (text, config.folder.clone())));
        Ok(Goal {
            catalog,
            gpus: machine.gpus,
            detected,
            problems: machine.problems,
            toolkit: named
                .map(|(text, base)| ToolkitSpec::parse(catalog, text, &base))
                .transpose()?,
            ptx: self.ptx.or(config.ptx).unwrap_or_default(),
            allow_jit: self.allow_jit || config.allow_jit,
        })
    }

    /// The GPUs alone, for jobs that need no toolkit. There may be none.
    pub(crate) fn machine(&self, config: &Config) -> Result<Machine> {
        Ok(self.gpus_with(config)?.0)
    }

    pub(crate) fn required_gpus(&self, folder: &Path) -> Result<Vec<Gpu>> {
        Ok(self.goal(folder)?.gpus)
    }

    /// The GPUs, and whether they were detected for want of a declaration.
    fn gpus_with(&self, config: &Config) -> Result<(Machine, bool)> {
        let from_environment: Vec<_> = env::text("ARCHFIT_GPUS").into_iter().collect();
        let Some(lists) = [&self.gpus, &from_environment, &config.gpus]
            .into_iter()
            .find(|lists| !lists.is_empty())
        else {
            return Ok((detect(), true));
        };
        let mut declared = Machine::default();
        for name in lists
            .iter()
            .flat_map(|list| list.split([',', ';']))
            .map(str::trim)
            .filter(|name| !name.is_empty())
        {
            if name.eq_ignore_ascii_case("native") {
                let here = detect();
                if here.gpus.is_empty() {
                    return Err(no_gpu(
                        &here,
                        "`native` stands for this machine's GPUs, and none was detected",
                    ));
                }
                declared.gpus.extend(here.gpus);
                declared.problems.extend(here.problems);
            } else {
                declared.gpus.extend(Catalog::builtin().identify(name)?);
            }
        }
        // An unset shell variable must not turn a gate off.
        if declared.gpus.is_empty() {
            return Err(no_gpu(&declared, "the list of GPUs is empty"));
        }
        Ok((declared, false))
    }
}

fn no_gpu(machine: &Machine, message: &str) -> Error {
    let problems: String = machine
        .problems
        .iter()
        .map(|problem| format!("; {problem}"))
        .collect();
    Error::new(
        ErrorKind::NoGpu,
        format!("{message}{problems}"),
        r#"pass `--gpu "RTX 3070"`, set ARCHFIT_GPUS, or write gpus = ["RTX 3070"] in archfit.toml"#,
    )
}

/// A [`Request`] with nothing left open but the choice of toolkit.
#[derive(Clone)]
pub(crate) struct Goal {
    pub catalog: &'static Catalog,
    /// Never empty.
    pub gpus: Vec<Gpu>,
    /// Detected GPUs are added to a project's list; declared ones replace it.
    pub detected: bool,
    pub(super) problems: Vec<String>,
    pub(super) toolkit: Option<ToolkitSpec>,
    pub(super) ptx: Ptx,
    pub(super) allow_jit: bool,
}

impl Goal {
    /// The same goal with a release (`12.4`) or a major (`12`). `None` where the user named a toolkit.
    pub(crate) fn narrowed_to(&self, release: &str) -> Option<Self> {
        let spec = VersionSpec::parse(self.catalog, release)
            .ok()
            .filter(|_| self.toolkit.is_none())?;
        Some(Self {
            toolkit: Some(ToolkitSpec::Version(spec)),
            ..self.clone()
        })
    }

    /// A named GPU that this machine has is most likely this machine's, and runs under its driver.
    pub(crate) fn with_local_driver(mut self) -> Self {
        let local = if self.detected {
            Vec::new()
        } else {
            detect().gpus
        };
        for gpu in &mut self.gpus {
            gpu.driver = gpu.driver.or(local
                .iter()
                .find(|own| own.cc == gpu.cc)
                .and_then(|own| own.driver));
        }
        self
    }
}
