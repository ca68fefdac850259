//! Which compiled files are out of date, and which ones a build made.
//!
//! Makefiles seldom let objects depend on flags or headers. archfit deletes no output: it dates a
//! file back, so that make rebuilds it if it has a rule for it, and a prebuilt file stays whole.

mod artifacts;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub(super) use self::artifacts::Artifacts;
use super::sources::{self, Digests};
use super::system::BuildSystem;
use super::{BuildOptions, records};
use crate::binary::{self, BinaryFile, Wanted, read_one as read};
use crate::bounds;
use crate::error::Result;
use crate::host::files;
use crate::nvcc;
use crate::resolve::Plan;
use crate::rewrite::cmake::cache;
use crate::rewrite::{make, stale, torch};
use crate::toolkit::Toolkit;

/// The date given to an outdated file, as time since 1970. It is not zero, which some tools take for "missing".
const LONG_AGO: Duration = Duration::from_secs(1);

/// The prefix that marks the user's own options among the recorded flags.
const DEFINITION: &str = "defined ";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Stamp {
    modified: SystemTime,
    bytes: u64,
}

type Stamps = BTreeMap<PathBuf, Stamp>;

/// The files that earlier builds made, and with which toolkit, flags and inputs. Losing it costs only a rebuild.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    toolkit: String,
    /// The architecture flags, followed by the user's command and options.
    flags: Vec<String>,
    /// The headers, make files and scripts, which a Makefile may not track.
    inputs: Stamps,
    files: Stamps,
    /// A hash of each source that the files were made from.
    #[serde(default)]
    sources: Digests,
    /// The latest call of nvcc for each output, as the stand-in recorded it.
    #[serde(default)]
    calls: BTreeMap<String, String>,
    own_target: Option<String>,
}

pub(super) struct Products {
    source_folder: PathBuf,
    build_folder: PathBuf,
    /// The outputs that lie outside both the source folder and the build folder.
    pub outside: Vec<PathBuf>,
    record_path: PathBuf,
    record: Record,
    /// Whether host objects must be rebuilt too, because the toolkit, a header or an option has changed.
    outdates_host_objects: bool,
    /// Whether the plan, the toolkit or the user's options differ from those of the last build.
    pub is_new_setup: bool,
    /// Whether the build system itself recompiles an object when a header changes.
    tracks_headers: bool,
    sources: Vec<PathBuf>,
    /// Programs and libraries with device code that the last build left as they were.
    not_rebuilt: Vec<PathBuf>,
    /// The files in other build folders, which count only if this build writes or links them.
    foreign: Vec<PathBuf>,
}

impl Products {
    /// `was_configured` says whether the project pointed at `toolkit` before this build.
    pub(super) fn open(
        record_path: PathBuf,
        system: &dyn BuildSystem,
        sources: Vec<PathBuf>,
        plan: &Plan,
        toolkit: &Toolkit,
        was_configured: bool,
        options: &BuildOptions,
    ) -> Result<Self> {
        let (source_folder, build_folder) = (system.watched_folder(), system.build_folder());

        let old: Record = files::read_if_present(&record_path)?
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default();
        let toolkit_id = format!(
            "{} {}",
            toolkit.version,
            files::real(&toolkit.nvcc).display()
        );
        let is_new_toolkit = if old.toolkit.is_empty() {
            !was_configured
        } else {
            old.toolkit != toolkit_id
        };
        let command = options
            .command
            .iter()
            .map(|word| word.to_string_lossy().into_owned());
        let definitions = options
            .definitions
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        let definitions: Vec<_> = definitions
            .map(|text| format!("{DEFINITION}{text}"))
            .collect();
        let had = old.flags.iter().filter(|flag| flag.starts_with(DEFINITION));
        // A Makefile's objects seldom depend on its variables.
        let has_new_options = !system.tracks_headers() && !had.eq(&definitions);
        let flags: Vec<_> = plan
            .gencode()
            .into_iter()
            .chain(options.force_arch.then(|| "forced".to_owned()))
            .chain(command)
            .chain(definitions)
            .collect();
        let is_same = old.toolkit == toolkit_id && old.flags == flags;
        let record = Record {
            toolkit: toolkit_id,
            flags,
            inputs: old.inputs,
            files: if is_same { old.files } else { BTreeMap::new() },
            sources: old.sources,
            calls: old.calls,
            own_target: old.own_target,
        };
        Ok(Self {
            source_folder,
            build_folder,
            outside: Vec::new(),
            record_path,
            record,
            outdates_host_objects: is_new_toolkit || has_new_options,
            is_new_setup: !is_same,
            tracks_headers: system.tracks_headers(),
            sources,
            not_rebuilt: Vec::new(),
            foreign: Vec::new(),
        })
    }

    /// Makes sure that each source whose content has changed is compiled again, whatever its date.
    pub(super) fn notice_changed_sources(&mut self) {
        let outputs = stamps(&self.paths().0, binary::is_native_file);
        let Some(last_built) = outputs.values().map(|stamp| stamp.modified).max() else {
            return;
        };
        let changed = sources::redate_changed(&self.digests(), &self.record.sources, last_built);
        if !self.tracks_headers && changed.iter().any(|path| bounds::is_header(path)) {
            self.outdates_host_objects = true;
            self.record.files.clear();
        }
    }

    /// Hashes the project's sources, and those outside the project that nvcc was seen to compile.
    fn digests(&self) -> Digests {
        let compiled = self
            .calls()
            .into_iter()
            .flat_map(|record| record.invocation.sources());
        let paths: Vec<_> = self
            .sources
            .iter()
            .cloned()
            .chain(compiled.map(|path| files::real(&path)))
            .collect();
        sources::digests(&paths)
    }

    /// The target that archfit has chosen in place of the default one.
    pub(super) fn own_target(&mut self) -> &mut Option<String> {
        &mut self.record.own_target
    }

    /// Whether `path`, which may be relative to any folder, names a source that the project had before the build.
    pub(super) fn has_source(&self, path: &Path) -> bool {
        let path = files::tidy(path);
        path.file_name().is_some() && self.sources.iter().any(|source| source.ends_with(&path))
    }

    /// The include folder that would lead to the project's own file `name`.
    pub(super) fn folder_with(&self, name: &str) -> Option<PathBuf> {
        let source = self.sources.iter().find(|source| source.ends_with(name))?;
        Some(
            source
                .ancestors()
                .nth(Path::new(name).iter().count())?
                .to_owned(),
        )
    }

    pub(super) fn has_cuda_source(&self) -> bool {
        self.sources
            .iter()
            .any(|path| path.extension().is_some_and(|ending| ending == "cu"))
    }

    pub(super) fn has_in_sources(&self, text: &str) -> bool {
        !self.named_in_sources([text]).is_empty()
    }

    /// The `names` that occur in some source file.
    pub(super) fn named_in_sources<N: AsRef<str>>(
        &self,
        names: impl IntoIterator<Item = N>,
    ) -> Vec<N> {
        let (mut pending, mut found) = (Vec::from_iter(names), Vec::new());
        for path in self.record.sources.keys() {
            if pending.is_empty() {
                break;
            }
            let bytes = std::fs::read(path).unwrap_or_default();
            let holds =
                |name: &mut N| memchr::memmem::find(&bytes, name.as_ref().as_bytes()).is_some();
            found.extend(pending.extract_if(.., holds));
        }
        found
    }

    /// The calls of nvcc that made the current outputs, in this build or an earlier one.
    pub(super) fn calls(&self) -> Vec<nvcc::Record> {
        let records = self
            .record
            .calls
            .values()
            .map(|text| nvcc::Record::parse(text));
        records
            .filter(|record| {
                record
                    .invocation
                    .sources()
                    .iter()
                    .all(|source| source.exists())
            })
            .collect()
    }

    /// Marks as outdated all device code that no earlier build vouches for, runs `compile`, and records what that made.
    /// `compile` adds its calls of nvcc to the list that it is given.
    pub(super) fn refresh<E>(
        &mut self,
        compile: impl FnOnce(&mut Vec<nvcc::Record>) -> Result<(), E>,
    ) -> Result<Result<(), E>> {
        let (paths, foreign) = self.paths();
        if self.record.inputs != self.inputs(&paths) {
            self.record.files.clear();
        }
        if self.record.files.is_empty() {
            self.record.calls.clear();
        }
        let (mut linked, only_links_cuda) = (Vec::new(), !self.has_cuda_source());
        let found = stamps(&paths, binary::is_native_file);
        for (path, &stamp) in found
            .iter()
            .filter(|(path, stamp)| self.record.files.get(*path) != Some(stamp))
        {
            // An unreadable file is what a killed compiler leaves.
            let file = read(path, Wanted::default());
            let is_object = file.as_ref().is_some_and(|file| file.is_object);
            let is_proof = |file: &BinaryFile| {
                file.has_device_code()
                    || only_links_cuda
                        && file
                            .libraries
                            .iter()
                            .any(|name| artifacts::is_of_cuda(name))
            };
            let is_outdated =
                file.as_ref().is_none_or(is_proof) || (is_object && self.outdates_host_objects);
            if is_outdated {
                log::debug!("dating {} back, to have it rebuilt", path.display());
                // A file of another owner keeps its date. If that leaves stale code, the verdict shows it.
                files::set_modified(path, SystemTime::UNIX_EPOCH + LONG_AGO);
                let is_outside =
                    !path.starts_with(&self.source_folder) && !path.starts_with(&self.build_folder);
                linked.extend((!is_object || is_outside).then(|| (path.clone(), stamp)));
            }
        }
        self.outdates_host_objects = false;
        stale::remove_stamps(&self.build_folder);
        let mut before = stamps(found.keys(), |_| true);
        before.extend(stamps(&paths, is_wheel));
        before.extend(stamps(&foreign, |_| true));
        let mut made = Vec::new();
        let outcome = compile(&mut made);
        made.retain(|record| record.succeeded && !record.invocation.makes_no_code());
        self.record.calls.extend(
            made.iter()
                .map(|record| (records::key(record), record.text())),
        );
        self.record.sources = self.digests();
        let (paths, foreign) = self.paths();
        let mut after = stamps(paths.iter().chain(&foreign), |path| {
            is_wheel(path) || binary::is_native_file(path)
        });
        self.foreign = foreign;

        // Linked files that were not rebuilt get their dates back. Objects stay outdated, for later targets.
        linked.retain(|(path, _)| after.get(path) == before.get(path));
        linked
            .iter()
            .for_each(|(path, old)| files::set_modified(path, old.modified));
        if outcome.is_err() {
            // A compiler that was stopped may have left half a file.
            after.retain(|path, stamp| {
                before.get(path) == Some(stamp) || read(path, Wanted::default()).is_some()
            });
        }
        self.not_rebuilt = linked.into_iter().map(|(path, _)| path).collect();
        after.retain(|path, stamp| {
            before.get(path) != Some(stamp) || self.record.files.get(path) == Some(stamp)
        });
        self.record.files = after;
        self.record.inputs = self.inputs(&paths);
        self.save()?;
        Ok(outcome)
    }

    /// Outdates the files that hold any of these kernels, whose source archfit has just changed.
    pub(super) fn outdate_kernels(&mut self, symbols: &[&str]) -> Result<()> {
        let holds_one = |file: BinaryFile| holds_any(&file, symbols);
        self.record
            .files
            .retain(|path, _| !read(path, Wanted::NAMES).is_none_or(holds_one));
        self.record.inputs = self.inputs(&self.paths().0);
        self.save()
    }

    /// Outdates the objects that hold any of `symbols` (any device code for `None`), and those that are named after
    /// `sources`. They are dated back at once, since even CMake would not rebuild them for an unchanged source.
    pub(super) fn outdate_objects(
        &mut self,
        symbols: Option<&[&str]>,
        sources: &[&Path],
    ) -> Result<()> {
        let stem = |path: &Path| files::name(path).split('.').next().map(String::from);
        let is_wanted = |path: &Path| {
            let is_named = sources.iter().any(|source| stem(source) == stem(path));
            read(path, Wanted::NAMES).is_some_and(|file| {
                file.is_object
                    && file.has_device_code()
                    && (is_named || symbols.is_none_or(|symbols| holds_any(&file, symbols)))
            })
        };
        let mut paths = self.paths().0;
        paths.extend(self.record.files.keys().cloned());
        let objects: Vec<_> = paths
            .into_iter()
            .filter(|path| binary::is_native_file(path) && is_wanted(path))
            .collect();
        objects
            .iter()
            .for_each(|path| files::set_modified(path, SystemTime::UNIX_EPOCH + LONG_AGO));
        // A program may be compiled and linked in one call.
        match symbols {
            Some(symbols) => self.outdate_kernels(symbols),
            None => self.outdate_all(),
        }
    }

    /// Outdates what these calls of nvcc made, or all device code where one of them names no output.
    pub(super) fn outdate_calls(&mut self, records: &[nvcc::Record]) -> Result<()> {
        for record in records {
            match record.invocation.output() {
                Some(output) => _ = self.record.files.remove(&files::real(&output)),
                None => self.record.files.clear(),
            }
        }
        self.save()
    }

    pub(super) fn outdate_all(&mut self) -> Result<()> {
        self.record.files.clear();
        self.save()
    }

    /// Returns two lists: every file that the build may read or write, and the files in other build folders.
    fn paths(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let others = RefCell::new(Vec::new());
        let is_other_build = |folder: &Path| {
            let is_other =
                !folder.starts_with(&self.build_folder) && folder.join(cache::NAME).exists();
            others
                .borrow_mut()
                .extend(is_other.then(|| folder.to_owned()));
            is_other
        };
        let is_watched = |folder: &Path| match folder.parent().map(files::name) {
            Some("CMakeFiles") => files::name(folder).ends_with(".dir"),
            _ if files::name(folder) == "meson-private" => false,
            _ => files::is_project_folder(folder) || files::name(folder) == "CMakeFiles",
        };
        let mut roots = vec![&self.source_folder];
        roots.extend(
            Some(&self.build_folder)
                .filter(|folder| !folder.starts_with(&self.source_folder) || folder.is_symlink()),
        );
        let paths = roots.into_iter().flat_map(|root| {
            files::walk(root, |folder| is_watched(folder) && !is_other_build(folder)).files
        });
        let own = paths
            .chain(self.outside.iter().map(|path| files::real(path)))
            .collect();
        let foreign = others
            .take()
            .into_iter()
            .flat_map(|folder| files::walk(&folder, files::is_project_folder).files);
        (own, foreign.collect())
    }

    fn inputs(&self, paths: &[PathBuf]) -> Stamps {
        stamps(paths.iter().filter(|_| !self.tracks_headers), is_input)
    }

    fn save(&self) -> Result<()> {
        match serde_json::to_vec(&self.record) {
            Ok(bytes) => files::write_if_changed(&self.record_path, &bytes),
            // A path that is not Unicode, or a date before 1970, cannot be saved, so the record is dropped.
            Err(_) => files::remove(&self.record_path),
        }
    }
}

fn stamps<'p>(
    paths: impl IntoIterator<Item = &'p PathBuf>,
    is_wanted: fn(&Path) -> bool,
) -> Stamps {
    let stamp = |path: &PathBuf| {
        let metadata = path.metadata().ok()?;
        let (modified, bytes) = (metadata.modified().ok()?, metadata.len());
        Some((path.clone(), Stamp { modified, bytes }))
    };
    paths
        .into_iter()
        .filter(|path| is_wanted(path))
        .filter_map(stamp)
        .collect()
}

fn is_wheel(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "whl")
}

fn is_input(path: &Path) -> bool {
    bounds::is_header(path)
        || make::is_make_file(path)
        || files::name(path) == torch::SETUP
        || files::name(path).ends_with(".sh")
}

fn holds_any(file: &BinaryFile, symbols: &[&str]) -> bool {
    let mut names = file
        .modules
        .iter()
        .chain(&file.relinkable)
        .flat_map(|module| &module.kernel_names);
    names.any(|name| symbols.contains(&name.as_str()))
}
