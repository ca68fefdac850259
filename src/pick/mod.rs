//! The newest published builds that serve a fleet.

mod declared;
mod refusal;
mod search;

use std::path::Path;

use serde::Serialize;

pub(crate) use self::search::Searcher;
use self::search::{Found, Outcome};
use crate::catalog::Catalog;
use crate::config::Config;
use crate::diagnostic::{Diagnostic, json};
use crate::error::{Error, ErrorKind, Result};
use crate::host::Progress;
use crate::index::Index;
use crate::published::{Fleet, KnownPackages, Torch, TorchBuild};
use crate::python::{Client, Environment, Install, Requirement, Specified, requirement};
use crate::repair::{Wish, WishedTorch};
use crate::resolve::Request;
use crate::verify::{Verifier, VerifyOptions};
use crate::words;

/// What [`pick`] chooses wheels for.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PickOptions {
    /// The version of Python, such as `3.12`. By default it is the active one.
    pub python: Option<String>,
    /// The platform as a wheel's tag, such as `win_amd64`. By default it is that of the GPUs' machine, or this one.
    pub platform: Option<String>,
    /// Answer from archfit's table alone.
    pub offline: bool,
}

/// The result of [`pick`].
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PickReport {
    /// Whether every package has a build that serves all the GPUs.
    pub ok: bool,
    /// What the wheels are for, as in "Python 3.12 on Linux x86_64".
    pub python: String,
    /// The builds, in the order in which they were asked for. torch is added where a package needs a certain build of it.
    pub picks: Vec<Pick>,
    /// The line that installs them, if `ok`.
    pub command: Option<String>,
    /// A line that needs only the user's usual index, where `command` needs PyTorch's own.
    pub alternative: Option<String>,
    /// For each package with no such build, why, and what to do.
    #[serde(serialize_with = "json::problems")]
    pub problems: Vec<Diagnostic>,
    /// What else the user should know.
    #[serde(serialize_with = "json::sentences")]
    pub warnings: Vec<Diagnostic>,
}

/// One package's build.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Pick {
    /// The package's name.
    pub package: String,
    /// Its version as the index lists it, such as `2.14.1+cu126`.
    pub version: String,
    /// How archfit knows that it serves the GPUs.
    pub basis: Basis,
    /// The oldest driver branch that runs it, where that is known.
    pub needs_driver: Option<u32>,
}

/// Where the answer for a [`Pick`] comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Basis {
    /// archfit's table of PyTorch's builds.
    Table,
    /// The list of architectures that the wheel declares.
    Declared,
    /// The device code in the wheel.
    Read,
}

/// Finds the newest published builds of `packages` that serve the request's GPUs under their driver. A package may be
/// limited as for pip, as in `torch<2.9`. Only packages and releases that archfit's table lacks are looked up on an index.
///
/// ```
/// let mut options = archfit::PickOptions::default();
/// (options.python, options.platform) = (Some("3.12".into()), Some("linux_x86_64".into()));
/// let report = archfit::pick(&["torch"], &archfit::Request::new().gpu("GTX 1080"), &options, |_| {})?;
/// assert_eq!(report.picks[0].version, "2.14.1+cu126");
/// # Ok::<(), archfit::Error>(())
/// ```
pub fn pick<S: AsRef<str>>(
    packages: &[S],
    request: &Request,
    options: &PickOptions,
    mut progress: impl FnMut(Progress<'_>),
) -> Result<PickReport> {
    let wanted: Vec<_> = packages
        .iter()
        .map(|it| parse(it.as_ref()))
        .collect::<Result<_>>()?;
    let config = Config::find(Path::new("."))?;
    let mut verifier = Verifier::new(
        Catalog::current(),
        request,
        &VerifyOptions::default(),
        &config,
    )?;
    verifier.require_gpus()?;
    let environment = Environment::active();
    let mut usual = environment
        .as_ref()
        .map(Environment::interpreter)
        .unwrap_or_default();
    if options.platform.is_none() {
        usual = usual.with_local_glibc();
    }
    let interpreter = verifier.interpreter(
        usual,
        options.python.as_deref(),
        options.platform.as_deref(),
    )?;
    // The line is for whichever environment the user has active when it is pasted.
    let client = match environment.as_ref().map(|it| it.wheel_client(None)) {
        Some(Client::Uv { .. }) => Client::Uv { python: None },
        _ => Client::default(),
    };
    let index = Index::new(environment.as_ref(), &client, options.offline)?;
    let (fleet, warnings) = (
        verifier.fleet(),
        std::mem::take(&mut verifier.machine.warnings),
    );
    let mut picker = Picker {
        report: PickReport {
            ok: true,
            python: interpreter.to_string(),
            picks: Vec::new(),
            command: None,
            alternative: None,
            problems: Vec::from_iter(verifier.unsupported_gpu()),
            warnings,
        },
        searcher: Searcher {
            verifier: &mut verifier,
            index: &index,
            interpreter: &interpreter,
            progress: &mut progress,
        },
        fleet: &fleet,
        steps: Vec::new(),
        alternative: None,
    };
    if picker.report.problems.is_empty() {
        picker.pick_all(&wanted)?;
    }

    let Picker {
        mut report,
        steps,
        alternative,
        ..
    } = picker;
    report.picks.sort_by_key(|pick| {
        wanted
            .iter()
            .position(|it| it.name.as_ref() == pick.package)
            .unwrap_or(usize::MAX)
    });
    report.ok = report.problems.is_empty();
    if report.ok {
        report.command = Some(words::join(
            steps
                .iter()
                .map(|it| client.line(it, interpreter.is_windows)),
            " && ",
        ));
        if steps.len() == 1 {
            report.alternative = alternative.map(|it| client.line(&it, interpreter.is_windows));
        }
    }
    Ok(report)
}

fn parse(text: &str) -> Result<Requirement> {
    let parsed = requirement(text).and_then(|it| {
        match it.version_or_url.is_some() && it.specifiers().is_none() {
            true => Err("it has an address".to_owned()),
            false => Ok(it),
        }
    });
    parsed.map_err(|cause| {
        let message = format!(
            "`{}` is not a package: {cause}",
            words::excerpt(&words::without_logins(text))
        );
        Error::new(
            ErrorKind::InvalidInput,
            message,
            "give a name, or a name with versions such as \"torch<2.9\"",
        )
    })
}

struct Picker<'a, 'v> {
    searcher: Searcher<'a, 'v>,
    fleet: &'a Fleet<'v>,
    report: PickReport,
    steps: Vec<Install>,
    alternative: Option<Install>,
}

impl Picker<'_, '_> {
    fn pick_all(&mut self, wanted: &[Requirement]) -> Result<()> {
        let (table, interpreter) = (Torch::builtin(), self.searcher.interpreter);
        let (family, mut others): (Vec<_>, Vec<_>) =
            wanted.iter().partition(|it| table.covers(it.name.as_ref()));
        let is_allowed = |build: &TorchBuild| {
            family
                .iter()
                .all(|it| it.allows(&build.version_of(it.name.as_ref())))
        };
        let mut builds = table.serving(self.fleet, interpreter);
        builds.retain(is_allowed);
        let is_in_table = table.builds(interpreter).iter().any(is_allowed);
        let mut torch = None;
        if !is_in_table && !family.is_empty() {
            // torch comes first, as its companions are chosen for it.
            let mut family = family.clone();
            family.sort_by_key(|it| table.is_companion(it.name.as_ref()));
            others.splice(0..0, family);
        }

        let mut needs_certain_torch = false;
        for wanted in others {
            let wished = torch.clone().map(|(version, cuda_major)| WishedTorch {
                version,
                cuda_major,
                exports: None,
            });
            let Some(found) = self.look_up(wanted, wished, &builds)? else {
                continue;
            };
            if table.packages.contains(&found.package) {
                torch = Some((found.version.clone(), found.cuda_major));
            } else if found.torch.is_some() && torch.is_none() {
                builds.retain(|build| found.takes(build));
                // Left to itself, the installer takes the newest torch on the general index that the package allows.
                let all = table.builds(interpreter);
                let by_itself = all.iter().find(|it| {
                    it.is_on_general_index && found.torch.iter().all(|own| own.allows(it.version()))
                });
                let is_right = |build: &TorchBuild| {
                    builds
                        .iter()
                        .any(|it| (it.version(), it.cuda) == (build.version(), build.cuda))
                };
                needs_certain_torch |= !by_itself.is_some_and(is_right);
            }
        }
        if is_in_table && (needs_certain_torch || !family.is_empty()) {
            self.pick_in_table(&family, &builds, &is_allowed);
        }
        Ok(())
    }

    /// `builds` serve the fleet and suit all the packages.
    fn pick_in_table(
        &mut self,
        family: &[&Requirement],
        builds: &[TorchBuild],
        is_allowed: &dyn Fn(&TorchBuild) -> bool,
    ) {
        let Some(build) = builds.first() else {
            return self.report.problems.push(refusal::of_torch(
                self.fleet,
                self.searcher.interpreter,
                is_allowed,
            ));
        };
        let mut names = vec![Torch::builtin().packages[0].as_str()];
        names.extend(family.iter().map(|it| it.name.as_ref()));
        words::keep_first_of_each(&mut names);
        self.report.picks.extend(names.iter().map(|name| Pick {
            package: (*name).to_owned(),
            version: build.version_of(name).to_string(),
            basis: Basis::Table,
            needs_driver: self.fleet.catalog.oldest_driver(build.cuda),
        }));
        let install = |build: &TorchBuild| build.install(names.iter().copied(), |_| None);
        for later in std::mem::replace(&mut self.steps, vec![install(build)]) {
            later.merge_into(&mut self.steps);
        }
        if !build.is_on_general_index {
            self.alternative = builds.iter().find(|it| it.is_on_general_index).map(install);
        }
    }

    fn look_up(
        &mut self,
        wanted: &Requirement,
        torch: Option<WishedTorch<'_>>,
        builds: &[TorchBuild],
    ) -> Result<Option<Found>> {
        let (name, known) = (wanted.name.as_ref(), KnownPackages::builtin());
        // `cupy` and `jax` stand for their builds for the newest CUDA major that suits the GPUs.
        let framework = known
            .frameworks
            .iter()
            .find(|row| row.name.to_lowercase() == name || row.has_package(name));
        let extras = match wanted.extras.is_empty() {
            true => String::new(),
            false => format!("[{}]", words::join(&wanted.extras, ",")),
        };
        let typed = format!("{name}{extras}");
        let variant = framework.and_then(|row| {
            let majors = || row.majors.iter().copied();
            let named = majors().rfind(|major| row.requirement(*major) == typed);
            Some((
                row,
                named.or(majors().rfind(|major| self.fleet.takes_major(*major)))?,
            ))
        });
        let package = variant
            .and_then(|(row, major)| row.names(major).next())
            .unwrap_or(name.to_owned());
        let wish = Wish {
            requirements: vec![wanted.clone()],
            torch,
            installed: None,
        };
        let mut found = match self.searcher.search(&package, &wish, builds)? {
            Outcome::Found(found) => found,
            Outcome::Unpublished => {
                let message = format!("no index has a package called {package} (404 Not Found)");
                return Err(Error::new(
                    ErrorKind::InvalidInput,
                    message,
                    "check its name, and the index that pip or uv is set to use",
                ));
            }
            Outcome::Refused {
                releases: refused, ..
            } => {
                self.report.problems.push(refusal::of_package(
                    &package,
                    &refused,
                    self.fleet,
                    self.searcher.interpreter,
                ));
                return Ok(None);
            }
        };
        let start = variant.map_or(typed, |(row, major)| row.requirement(major));
        let ceilings = found
            .requires
            .iter()
            .filter_map(|it| known.ceiling(it.name.as_ref(), self.fleet));
        Install::of(
            [format!("{start}=={}", found.version)]
                .into_iter()
                .chain(ceilings),
        )
        .merge_into(&mut self.steps);
        self.report.warnings.append(&mut found.warnings);
        self.report.picks.push(Pick {
            package,
            version: found.version.to_string(),
            basis: found.basis,
            needs_driver: found.needs_driver,
        });
        Ok(Some(*found))
    }
}
