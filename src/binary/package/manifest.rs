//! The lists that pip, conda and dpkg keep of each package's files. pip's `RECORD` is defined at
//! <https://packaging.python.org/en/latest/specifications/recording-installed-packages/>, and has lines such as:
//!
//! ```text
//! torch/lib/libtorch_cuda.so,sha256=…,902652937
//! ```

use std::collections::HashMap;
use std::io::BufRead;

use serde::{Deserialize, Serialize};

use super::Installer;
use crate::binary::claim::Claim;
use crate::binary::fault::Read;
use crate::binary::limits;
use crate::binary::member_name::{join, split};
use crate::binary::source::Cursor;
use crate::host::csv::Csv;

const DPKG_FOLDER: &str = "var/lib/dpkg/info";
/// Extensions that are dropped from file lists: they are most of the entries, and never binaries.
const SOURCES: [&str; 6] = [".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh"];

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::binary) struct Manifest {
    pub installer: Installer,
    pub name: String,
    pub version: Option<String>,
    pub conda_build: Option<String>,
    /// The relative path from the manifest's folder to the folder that the package is installed in.
    pub base: String,
    pub scope: Scope,
    /// The size that `RECORD` gives for each library.
    pub library_sizes: HashMap<String, u64>,
}

/// The files or folders that belong to a package, relative to the folder that it is installed in.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::binary) enum Scope {
    Files(Vec<String>),
    Folders(Vec<String>),
}

/// `conda-meta/NAME.json` of an environment, or `info/index.json` of a package.
#[derive(Deserialize)]
struct CondaRecord {
    name: String,
    version: String,
    build: String,
    files: Option<Vec<String>>,
}

impl Manifest {
    /// Parses a package manifest, or returns `None`. The cursor moves only if `name` is a manifest's name.
    pub(in crate::binary) fn read(name: &str, cursor: &mut Cursor<'_>) -> Read<Option<Self>> {
        let (folder, last) = split(name);
        let (installer, label, base) = match (split(folder).1, last) {
            (info, "RECORD" | "top_level.txt") if info.ends_with(".dist-info") => {
                (Installer::Pip, info, "..")
            }
            (info, "installed-files.txt" | "top_level.txt") if info.ends_with(".egg-info") => {
                (Installer::Pip, info, "..")
            }
            ("conda-meta", record) if record.ends_with(".json") => (Installer::Conda, record, ".."),
            ("info", "index.json") => (Installer::Conda, last, ".."),
            (_, list) if folder.ends_with(DPKG_FOLDER) && list.ends_with(".list") => {
                (Installer::Dpkg, list, "../../../..")
            }
            _ => return Ok(None),
        };
        let bytes = cursor.rest("a list of files", limits::TABLE_BYTES)?;
        let stem = label.rsplit_once('.').map_or(label, |(stem, _)| stem);
        let lines = bytes.lines().map_while(Result::ok);
        let (mut library_sizes, mut conda_build) = (HashMap::new(), None);
        let (name, version, mut scope) = match installer {
            Installer::Conda => {
                let Ok(record) = serde_json::from_slice::<CondaRecord>(&bytes) else {
                    return Ok(None);
                };
                let scope = match last {
                    "index.json" => Scope::Folders(vec![String::new()]),
                    _ => Scope::Files(record.files.unwrap_or_default()),
                };
                conda_build = Some(record.build);
                (record.name, Some(record.version), scope)
            }
            Installer::Dpkg => {
                let name = stem.split(':').next().unwrap_or(stem).to_owned();
                (
                    name,
                    None,
                    Scope::Files(lines.map(|line| join("", &line)).collect()),
                )
            }
            Installer::Pip => {
                let scope = match last {
                    "RECORD" => Scope::Files(files_in_record(&bytes, &mut library_sizes)),
                    "top_level.txt" => {
                        Scope::Folders(lines.filter(|line| !line.is_empty()).collect())
                    }
                    _ => Scope::Files(lines.map(|line| format!("{label}/{line}")).collect()),
                };
                let (name, version) = name_and_version(stem);
                (name, version, scope)
            }
        };
        if let Scope::Files(files) = &mut scope {
            files.retain(|file| !SOURCES.iter().any(|ending| file.ends_with(ending)));
            files.shrink_to_fit();
        }
        Ok(Some(Self {
            installer,
            name,
            version,
            conda_build,
            base: base.to_owned(),
            scope,
            library_sizes,
        }))
    }
}

/// Splits `torch-2.7.1` or `torch-2.7.1-cp311-….whl` into the package's name and version.
pub(super) fn name_and_version(stem: &str) -> (String, Option<String>) {
    let is_version =
        |(dash, _): &(usize, &str)| stem[dash + 1..].starts_with(|c: char| c.is_ascii_digit());
    match stem.match_indices('-').find(is_version) {
        Some((dash, _)) => (
            stem[..dash].to_owned(),
            stem[dash + 1..].split('-').next().map(Into::into),
        ),
        None => (stem.to_owned(), None),
    }
}

fn files_in_record(mut table: &[u8], library_sizes: &mut HashMap<String, u64>) -> Vec<String> {
    let mut csv = Csv::new(b',');
    let next_file = || {
        let row = csv.take_record(&mut table);
        let file = row.first()?.replace('\\', "/");
        if Claim::of(&file) == Claim::Library
            && let Some(size) = row.get(2).and_then(|it| it.parse().ok())
        {
            library_sizes.insert(file.clone(), size);
        }
        Some(file)
    };
    std::iter::from_fn(next_file).collect()
}
