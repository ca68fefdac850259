//! The CUDA sources of a build with their headers, grouped by whose functions can call each other.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::pipeline::Pipeline;
use super::sources;
use crate::arch::Sm;
use crate::host::{files, text::Text};
use crate::nvcc::{Invocation, Record, Targets};

/// One self-contained source, or all the sources that are compiled with `-rdc` for the same architectures.
pub(super) struct DeviceLink<'r> {
    /// Each source with the call that compiled it.
    pub sources: Vec<(&'r Record, PathBuf)>,
    /// The sources and the project's headers that they include.
    pub files: Vec<PathBuf>,
    pub built: &'r Targets,
    /// The architectures that the project itself has chosen for these sources.
    pub own: BTreeSet<Sm>,
    is_relocatable: bool,
}

/// The content of each file that was read.
pub(super) type Texts = HashMap<PathBuf, Text>;

impl Pipeline<'_> {
    pub(super) fn device_links<'r>(&self, records: &'r [Record]) -> (Vec<DeviceLink<'r>>, Texts) {
        let (mut links, mut texts) = (Vec::<DeviceLink>::new(), Texts::new());
        for record in records {
            for source in record.invocation.cuda_sources() {
                let link = DeviceLink {
                    files: self.with_headers(&source, &record.invocation, &mut texts),
                    sources: vec![(record, source)],
                    built: &record.built,
                    own: self.own_numbers(record),
                    is_relocatable: record.invocation.is_relocatable(),
                };
                match links.iter_mut().find(|other| other.joins(&link)) {
                    Some(other) => {
                        other.sources.extend(link.sources);
                        other.files.extend(link.files);
                        crate::words::keep_first_of_each(&mut other.files);
                    }
                    None => links.push(link),
                }
            }
        }
        (links, texts)
    }

    /// `source` and the headers that it includes, apart from the toolkit's and the system's.
    fn with_headers(&self, source: &Path, call: &Invocation, texts: &mut Texts) -> Vec<PathBuf> {
        let toolkit = files::real(&self.toolkit.path);
        let folders = call.include_folders();
        let mut pending = vec![files::real(source)];
        let (mut seen, mut found) = (BTreeSet::new(), Vec::new());
        while let Some(path) = pending.pop() {
            let is_installed =
                path.starts_with(&toolkit) || path.iter().any(|part| part == "site-packages");
            if is_installed && !path.starts_with(self.root) || !seen.insert(path.clone()) {
                continue;
            }
            if !texts.contains_key(&path) {
                let Ok(text) = Text::read(&path) else {
                    continue;
                };
                texts.insert(path.clone(), text);
            }
            for name in texts[&path].content.lines().filter_map(sources::included) {
                let searched = folders.iter().map(PathBuf::as_path);
                let mut places = path.parent().into_iter().chain(searched);
                let place = places.find(|folder| folder.join(name).is_file());
                pending.extend(place.map(|folder| files::real(&folder.join(name))));
            }
            found.push(path);
        }
        found
    }
}

impl DeviceLink<'_> {
    fn joins(&self, other: &Self) -> bool {
        self.is_relocatable
            && other.is_relocatable
            && (self.built, &self.own) == (other.built, &other.own)
    }
}
