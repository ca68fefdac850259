//! The packages that one Python would import together, and which of them needs which.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::OnceLock;

use pep508_rs::{ExtraName, MarkerEnvironment};

use crate::arch::CudaVersion;
use crate::binary::{HostBinary, Installer, Inventory, Package, State};
use crate::catalog::Library;
use crate::diagnostic::{Diagnostic, Evidence, FindingKind};
use crate::published::{KnownPackages, Torch, Variants};
use crate::python::{Interpreter, Requirement, Specified, Version, requirement};

const MOST_FILES: usize = 5;
/// How the requirements start whose version is that of CUDA itself.
const RUNTIMES: [&str; 2] = ["cuda-toolkit", "nvidia-cuda-runtime"];
/// NVIDIA's package that finds CUDA's libraries for others. It tries the name of the newest major first.
const PATHFINDER: &str = "cuda-pathfinder";

pub(crate) struct Installation<'a> {
    pub packages: Vec<Installed<'a>>,
    /// The index in `packages` for each key.
    positions: HashMap<String, usize>,
    /// For each key, the indexes of the packages that name it in a requirement.
    dependents: OnceLock<HashMap<String, BTreeSet<usize>>>,
    /// Packages that Python never reaches, as an earlier folder has one of the same name, or another plugin has their place.
    hidden: Vec<&'a Package>,
    /// Every program and library beside the packages, whoever owns it: in a container image, the whole image's.
    pub binaries: Vec<&'a HostBinary>,
    pub interpreter: Interpreter,
    markers: MarkerEnvironment,
    /// Whether these are wheels that are still to be installed, and so perhaps only a part of an environment.
    pub is_packed: bool,
    pub is_in_image: bool,
}

pub(crate) struct Installed<'a> {
    pub package: &'a Package,
    /// The name in the form in which pip compares names.
    pub key: String,
    pub version: Option<Version>,
    pub binaries: Vec<&'a HostBinary>,
    /// Its libraries for other CUDA releases than torch's, which are not among `binaries`.
    pub unloaded: Vec<&'a HostBinary>,
    pub is_from_nvidia: bool,
}

impl PartialEq for Installed<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl<'a> Installation<'a> {
    /// One for each folder of installed packages, and one for all the loose wheels if there are several.
    pub(crate) fn all_in(inventory: &'a Inventory) -> Vec<Self> {
        let python_packages = || {
            inventory
                .packages
                .iter()
                .filter(|it| it.installer != Installer::Dpkg)
        };
        let conda_prefixes: HashSet<_> = python_packages()
            .filter(|it| it.installer == Installer::Conda && it.state == State::Installed)
            .map(|it| it.path.as_str())
            .collect();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for package in python_packages() {
            let prefixes = conda_prefixes
                .iter()
                .filter(|prefix| package.path.starts_with(**prefix));
            let folder = prefixes.max().copied().unwrap_or(&package.path);
            match package.state {
                State::Installed => groups.entry(Some(folder)).or_default().push(package),
                State::Packed => groups.entry(None).or_default().push(package),
                State::LeftOver => {}
            }
        }
        // Wheels of one package are alternatives, as in a folder with one for each Python, and no environment.
        if let Some(wheels) = groups.get(&None) {
            let names: HashSet<_> = wheels.iter().map(|it| it.key()).collect();
            if names.len() < wheels.len() {
                let apart = groups
                    .remove(&None)
                    .into_iter()
                    .flatten()
                    .map(|it| vec![it]);
                return apart
                    .chain(groups.into_values())
                    .map(|it| Self::new(inventory, it))
                    .collect();
            }
        }
        groups
            .into_values()
            .map(|packages| Self::new(inventory, packages))
            .collect()
    }

    /// Of several `packages` with one name, the first counts. conda's record wins over pip's for the same files.
    pub(crate) fn new(inventory: &'a Inventory, mut packages: Vec<&'a Package>) -> Self {
        packages.sort_by_key(|it| it.installer != Installer::Conda);
        packages.retain(|it| {
            it.record
                .as_ref()
                .is_none_or(|record| record.installer != "conda")
        });
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for binary in &inventory.binaries {
            by_owner
                .entry(binary.package.as_ref().map(|it| (&it.name, &it.path)))
                .or_default()
                .push(binary);
        }
        let (mut installed, mut hidden, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        for package in packages {
            let key = package.key();
            if !names.insert(key.clone()) {
                hidden.push(package);
                continue;
            }
            let mut binaries = by_owner
                .remove(&Some((&package.name, &package.path)))
                .unwrap_or_default();
            // A package goes on without such a part if it does not load.
            let is_optional =
                |row: &Library| !row.by_nvidia && row.optional_in.iter().any(|it| it != "*");
            binaries.retain(|it| !Library::of_file(&it.path, Some(&key)).is_some_and(is_optional));
            installed.push(Installed {
                package,
                version: package.version.as_ref().and_then(|it| it.parse().ok()),
                binaries,
                unloaded: Vec::new(),
                is_from_nvidia: KnownPackages::builtin().is_from_nvidia(&key),
                key,
            });
        }
        hidden.extend(superseded_plugins(&mut installed));
        let torch = (installed.iter()).find(|it| Torch::builtin().packages.contains(&it.key));
        if let Some(cuda) = torch.and_then(Installed::cuda_release) {
            installed.iter_mut().for_each(|it| it.choose_variant(cuda));
        }
        let own = || installed.iter().flat_map(|it| it.binaries.iter().copied());
        let container = own().find_map(|it| it.container);
        let interpreter = own().find_map(|it| interpreter_of(it.name()));
        let interpreter = interpreter
            .or_else(|| {
                installed
                    .iter()
                    .find_map(|it| interpreter_of_wheel(&it.package.path))
            })
            .unwrap_or_default();
        Self {
            binaries: inventory
                .binaries
                .iter()
                .filter(|it| it.container == container)
                .collect(),
            is_packed: installed.iter().all(|it| it.package.state == State::Packed),
            is_in_image: container.is_some(),
            markers: interpreter.markers(),
            interpreter,
            positions: installed.iter().map(|it| it.key.clone()).zip(0..).collect(),
            dependents: OnceLock::new(),
            packages: installed,
            hidden,
        }
    }

    pub(crate) fn set_interpreter(&mut self, interpreter: Interpreter) {
        (self.markers, self.interpreter) = (interpreter.markers(), interpreter);
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Installed<'a>> {
        self.packages.get(*self.positions.get(key)?)
    }

    pub(crate) fn torch(&self) -> Option<&Installed<'a>> {
        Torch::builtin()
            .packages
            .iter()
            .find_map(|name| self.get(name))
    }

    /// The same package for the CPU alone, as `faiss-cpu` is to `faiss-gpu-cu12`, and `xgboost-cpu` to `xgboost`.
    pub(crate) fn cpu_twin_of(&self, package: &Installed<'_>) -> Option<&Installed<'a>> {
        self.get(&format!("{}-cpu", package.key.split("-gpu").next()?))
    }

    /// Whether `package` is a framework that loads the newest of NVIDIA's libraries, whatever CUDA it was built for.
    pub(crate) fn takes_newest_libraries(&self, package: &Installed<'_>) -> bool {
        KnownPackages::builtin()
            .framework(&package.key)
            .is_some_and(|(row, _)| {
                let is_late_enough = |first| package.version.as_ref() >= Some(first);
                row.takes_newest_from.as_ref().is_some_and(is_late_enough)
                    || self.requirement_on(package, PATHFINDER).is_some()
            })
    }

    /// The package that has put a library of its own in the place of one of those of `package`.
    pub(crate) fn overwriter_of(&self, package: &Installed<'_>) -> Option<&Installed<'a>> {
        self.get(&Package::key_of(
            package.package.record.as_ref()?.overwritten_by.as_ref()?,
        ))
    }

    /// The requirements of `package` that hold here with these extras, or with any if there is no list.
    pub(crate) fn requirements(
        &self,
        package: &Installed<'_>,
        extras: Option<&[ExtraName]>,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Vec<Requirement> {
        let lines = package
            .package
            .record
            .iter()
            .flat_map(|record| &record.requires);
        // Parsing is slow, and a large environment has thousands of requirements that do not matter.
        let parsed = lines
            .filter(|line| is_wanted(&required_key(line)))
            .filter_map(|line| requirement(line).ok());
        parsed
            .filter(|it| extras.is_none_or(|extras| it.evaluate_markers(&self.markers, extras)))
            .collect()
    }

    /// What `package` always asks of the package called `name`.
    pub(crate) fn requirement_on(
        &self,
        package: &Installed<'_>,
        name: &str,
    ) -> Option<Requirement> {
        self.requirements(package, Some(&[]), |it| it == name)
            .into_iter()
            .next()
    }

    /// A package that allows only one version of `package`, and its requirement.
    pub(crate) fn pin_on(&self, package: &Installed<'_>) -> Option<(&Installed<'a>, Requirement)> {
        self.packages.iter().find_map(|user| {
            let wanted = self.requirement_on(user, &package.key)?;
            wanted.pin().is_some().then_some((user, wanted))
        })
    }

    /// What all the other packages always ask of the one called `name`.
    pub(crate) fn all_requirements_on(&self, name: &str) -> Vec<Requirement> {
        let dependents = self.dependents.get_or_init(|| {
            let mut dependents = HashMap::<_, BTreeSet<_>>::new();
            for (index, installed) in self.packages.iter().enumerate() {
                for line in installed.package.record.iter().flat_map(|it| &it.requires) {
                    dependents
                        .entry(required_key(line))
                        .or_default()
                        .insert(index);
                }
            }
            dependents
        });
        let asking = dependents.get(name).into_iter().flatten();
        asking
            .filter_map(|&index| self.requirement_on(&self.packages[index], name))
            .collect()
    }

    /// The names of NVIDIA's packages that come with `package`: always, or also with its extras.
    pub(crate) fn brought_by(&self, package: &Installed<'_>, with_extras: bool) -> HashSet<String> {
        let is_from_nvidia = |name: &str| KnownPackages::builtin().is_from_nvidia(name);
        let mut pending = self.requirements(package, (!with_extras).then_some(&[]), is_from_nvidia);
        let mut seen = HashSet::new();
        while let Some(next) = pending.pop() {
            if seen.insert((next.name.to_string(), next.extras.clone()))
                && let Some(installed) = self.get(next.name.as_ref())
            {
                pending.extend(self.requirements(installed, Some(&next.extras), is_from_nvidia));
            }
        }
        seen.into_iter().map(|(name, _)| name).collect()
    }

    /// The packages for whose sake one of NVIDIA's is there, as they require it or link it. Torch comes first.
    pub(crate) fn users_of(&self, part: &Installed<'_>) -> Vec<&Installed<'a>> {
        let links = |user: &Installed<'_>| {
            user.needed()
                .any(|name| part.binaries.iter().any(|it| it.answers_to(name)))
        };
        let others = self.packages.iter().filter(|it| !it.is_from_nvidia);
        let mut users: Vec<_> = others
            .filter(|it| links(it) || self.brought_by(it, true).contains(&part.key))
            .collect();
        users.sort_by_key(|it| (Some(*it) != self.torch(), it.binaries.is_empty()));
        users
    }

    /// conda's one package for all of CUDA 11, if the others need none of its libraries with kernels. Every build for
    /// the GPU brings it along.
    fn idle_toolkit(&self) -> Option<&Installed<'a>> {
        let (known, toolkit) = (KnownPackages::builtin(), self.get("cudatoolkit")?);
        let mut others = self.packages.iter().filter(|it| *it != toolkit);
        let has_kernels = |name: &str| {
            !name.starts_with("libcudart") && toolkit.binaries.iter().any(|it| it.answers_to(name))
        };
        let may_use_it = |it: &Installed<'_>| {
            known.framework(&it.key).is_some()
                || it.is_from_nvidia && it.has_device_code()
                || it.needed().any(has_kernels)
        };
        (others.clone().any(Installed::has_device_code) && !others.any(may_use_it))
            .then_some(toolkit)
    }

    /// The packages whose code never runs: hidden ones, and NVIDIA's that an earlier build of a framework left behind.
    pub(crate) fn unused(&self) -> Vec<&'a Package> {
        let others = || self.packages.iter().filter(|it| !it.is_from_nvidia);
        let brought: HashSet<_> = others().flat_map(|it| self.brought_by(it, true)).collect();
        let needed: HashSet<_> = self
            .packages
            .iter()
            .filter(|it| !it.is_from_nvidia || brought.contains(&it.key))
            .flat_map(Installed::needed)
            .collect();
        let is_left_behind = |it: &&Installed<'_>| {
            // pip notes what the user asked for by name. uv notes that for every package.
            let is_asked_for = it
                .package
                .record
                .as_ref()
                .is_none_or(|it| it.is_requested && it.installer == "pip");
            // The builds of cuDNN for two CUDA majors have the same files, which are those of the later install.
            let is_linked = it.binaries.iter().any(|binary| {
                let is_elsewhere = || {
                    self.packages.iter().any(|other| {
                        brought.contains(&other.key)
                            && other.binaries.iter().any(|it| it.name() == binary.name())
                    })
                };
                needed.iter().any(|name| binary.answers_to(name)) && !is_elsewhere()
            });
            let has_replaced =
                |key: &String| self.get(key).and_then(|own| self.overwriter_of(own)) == Some(*it);
            it.is_from_nvidia
                && !brought.contains(&it.key)
                && !is_asked_for
                && !is_linked
                && !brought.iter().any(has_replaced)
        };
        let has_successors = !self.is_packed && brought.iter().any(|name| self.get(name).is_some());
        let left_behind = self
            .packages
            .iter()
            .filter(|it| has_successors && is_left_behind(it));
        left_behind
            .chain(self.idle_toolkit())
            .map(|it| it.package)
            .chain(self.hidden.iter().copied())
            .collect()
    }
}

/// Takes out a framework's plugins that an upgrade has left behind. Its core loads the one of its own release.
fn superseded_plugins<'a>(installed: &mut Vec<Installed<'a>>) -> Vec<&'a Package> {
    let mut superseded = Vec::new();
    for row in &KnownPackages::builtin().frameworks {
        let core = installed
            .iter()
            .find(|it| row.core.as_ref() == Some(&it.key));
        let Some(release) = core.map(|it| it.version.clone()) else {
            continue;
        };
        let major_of = |it: &Installed<'_>| {
            let mut majors = row.majors.iter();
            majors.find(|major| row.names(**major).any(|name| name == it.key))
        };
        let current = installed.iter().filter(|it| it.version == release);
        let current: Vec<_> = current.filter_map(major_of).collect();
        let is_superseded = |it: &mut Installed<'_>| {
            !current.is_empty() && major_of(it).is_some_and(|it| !current.contains(&it))
        };
        superseded.extend(installed.extract_if(.., is_superseded).map(|it| it.package));
    }
    superseded
}

/// The key of the package that a line such as `Torch>=2.4; extra == "gpu"` asks for.
fn required_key(line: &str) -> String {
    Package::key_of(
        line.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c))
            .next()
            .unwrap_or_default(),
    )
}

impl<'a> Installed<'a> {
    /// The file names of the libraries that its binaries link.
    pub(crate) fn needed(&self) -> impl Iterator<Item = &'a str> {
        self.binaries
            .iter()
            .flat_map(|it| &it.needed)
            .map(String::as_str)
    }

    /// The CUDA major that it was built with, by its version, its name or the libraries that it links.
    pub(crate) fn cuda_major(&self) -> Option<u32> {
        let known = KnownPackages::builtin();
        let of_version = || {
            self.package
                .version
                .as_ref()?
                .split_once("+cu")?
                .1
                .get(..2)?
                .parse()
                .ok()
        };
        let of_name = || {
            let (row, major) = known.framework(&self.key)?;
            major.or(row.earlier_major(self.version.as_ref()?))
        };
        let majors: HashSet<_> = self
            .needed()
            .filter_map(|name| known.runtime(name)?.major())
            .collect();
        // A package with a library for each major chooses among them when it runs.
        let of_links = if majors.len() == 1 {
            majors.into_iter().next()
        } else {
            None
        };
        of_version().or_else(of_name).or(of_links)
    }

    /// The CUDA release that a torch was built with, by its version or by the runtime that it pins.
    pub(crate) fn cuda_release(&self) -> Option<CudaVersion> {
        let local = self.package.version.as_ref()?.split_once("+cu");
        local.and_then(|it| Variants::release_in(it.1)).or_else(|| {
            let lines = self.package.record.iter().flat_map(|it| &it.requires);
            let is_runtime = |it: &&String| RUNTIMES.iter().any(|name| it.starts_with(name));
            let mut runtimes = lines
                .filter(is_runtime)
                .filter_map(|it| requirement(it).ok());
            runtimes.find_map(|it| CudaVersion::parse_start(&it.pin()?.to_string()))
        })
    }

    /// The `cudf` and the 12 of `cudf-cu12`.
    pub(crate) fn name_and_major(&self) -> Option<(&str, u32)> {
        let (stem, major) = self.key.rsplit_once("-cu")?;
        Some((stem, major.parse().ok()?))
    }

    pub(crate) fn has_device_code(&self) -> bool {
        !self.package.files.is_empty()
    }

    pub(crate) fn links_torch(&self) -> bool {
        self.needed()
            .any(|name| Torch::builtin().link_filter().is_library(name))
    }

    /// Whether it calls torch's C++ interface. Only the C interface stays the same from release to release.
    pub(crate) fn uses_torch_cpp(&self) -> bool {
        let mut imports = self.binaries.iter().flat_map(|it| &it.links.imports);
        imports.any(|name| name.starts_with("_Z"))
    }

    /// An error about this package, which shows in `files`.
    pub(crate) fn error<'f>(
        &self,
        kind: FindingKind,
        summary: String,
        files: impl IntoIterator<Item = (&'f HostBinary, String)>,
        fix: impl Into<String>,
    ) -> Diagnostic {
        let evidence = |(file, text): (&HostBinary, String)| Evidence {
            on_disk: file.on_disk.clone(),
            ..Evidence::in_file(&file.path, None, text)
        };
        let mut evidence: Vec<_> = files.into_iter().take(MOST_FILES).map(evidence).collect();
        if evidence.is_empty() {
            let on_disk = self
                .package
                .path
                .split('!')
                .next()
                .unwrap_or_default()
                .to_owned();
            evidence.push(Evidence {
                on_disk,
                ..Evidence::in_file(&self.package.path, None, format!("it has {}", self.package))
            });
        }
        Diagnostic {
            package: Some(self.package.identity()),
            ..Diagnostic::error(kind, summary, evidence, fix)
        }
    }
}

/// The Python that a module such as `_C.cpython-311-x86_64-linux-gnu.so` or `_C.cp311-win_amd64.pyd` is for.
fn interpreter_of(file: &str) -> Option<Interpreter> {
    let tag = file.rsplit('.').nth(1)?;
    let (version, platform) = tag
        .strip_prefix("cpython-")
        .or(tag.strip_prefix("cp"))?
        .split_once('-')?;
    let platform = platform
        .strip_suffix("-linux-gnu")
        .map_or(platform.to_owned(), |cpu| format!("linux_{cpu}"));
    Interpreter::default()
        .with_version(version)?
        .with_platform(&platform)
}

fn interpreter_of_wheel(path: &str) -> Option<Interpreter> {
    let name = crate::python::WheelName::parse(path.rsplit(['/', '\\', '!']).next()?)?;
    Interpreter::default()
        .with_version(&name.abi)?
        .with_platform(&name.platform)
}

/// Groups files whose paths differ only in their numbers, such as one for each CUDA release. One of a group is loaded.
pub(super) fn alternatives<'b>(
    binaries: &[&'b HostBinary],
) -> impl Iterator<Item = Vec<&'b HostBinary>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for binary in binaries {
        groups
            .entry(binary.path.replace(|c: char| c.is_ascii_digit(), ""))
            .or_default()
            .push(*binary);
    }
    groups.into_values()
}
