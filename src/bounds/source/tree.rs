//! A project's source files: the words in each, and which includes which.

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::commands::CompileCommands;
use crate::host::{files, text::Text};

const COMPILED: [&str; 5] = ["cu", "cpp", "cc", "cxx", "c"];
const HEADERS: [&str; 11] = [
    "cuh", "h", "hpp", "hxx", "hh", "inl", "inc", "ipp", "tpp", "txx", "tcc",
];
/// How PyCUDA, CuPy and cuda-python find a kernel by its name.
const LOOKUPS: [&str; 4] = ["get_function", "RawKernel", "get_kernel", "GetFunction"];
/// This and the next two markers are indexed like words, so that the files that contain them can be looked up.
pub(crate) const LAUNCH_SIGN: &str = "<<<";
pub(crate) const PASTE_SIGN: &str = "##";
/// The prefix of a mangled C++ name. Every file that contains such a name is indexed under it.
pub(crate) const MANGLED_SIGN: &str = "_Z";

/// The source files of a project. Each file is identified by its index in `paths`.
#[derive(Default)]
pub(crate) struct Sources {
    pub(crate) root: PathBuf,
    pub(crate) paths: Vec<PathBuf>,
    pub(super) commands: CompileCommands,
    /// The files that nvcc was seen to compile, where archfit has run the build.
    pub(crate) built: Vec<PathBuf>,
    /// Each file's text, read again on first use so that a large tree is never in memory all at once.
    texts: Vec<OnceLock<Text>>,
    /// The word index: sorted pairs of a word's hash and a file that contains the word.
    words: Vec<(u32, u32)>,
    pub(super) includes: Vec<Vec<usize>>,
    pub(super) included_by: Vec<Vec<usize>>,
    /// For each file, whether it has an `#include "…"` of a file that is not in the tree, such as a generated one.
    pub(super) lacks_header: Vec<bool>,
    /// The Python scripts that take kernels from a module by their names.
    pub(crate) loading_scripts: Vec<String>,
    gaps: Mutex<Vec<String>>,
}

/// What one pass over a file's bytes finds, also in comments and strings.
#[derive(Default)]
struct FileScan {
    words: Vec<u32>,
    /// The name in each `#include`, with its opening `"` or `<`.
    includes: Vec<String>,
}

impl Sources {
    /// Scans the sources below `root`. `database` is a compile_commands.json; without it, any in the tree are used.
    pub(crate) fn read(root: &Path, database: Option<&Path>) -> crate::Result<Self> {
        let tree = files::walk(root, files::is_project_folder);
        let mut gaps: Vec<_> = tree.errors.iter().map(ToString::to_string).collect();
        let commands = CompileCommands::find(root, database, &tree.files, &mut gaps)?;
        let is_source = |path: &Path| has_extension(path, &COMPILED) || is_header(path);
        let (mut pending, mut others): (Vec<_>, Vec<_>) =
            tree.files.into_iter().partition(|path| is_source(path));
        let mut scanned = Vec::new();
        // Scan the sources, and then the files that they include, whatever extension those have.
        while !pending.is_empty() {
            let scan =
                |path: PathBuf| Text::read(&path).map(|text| (path, FileScan::of(&text.content)));
            let start = scanned.len();
            for result in pending.into_par_iter().map(scan).collect::<Vec<_>>() {
                match result {
                    Ok(file) => scanned.push(file),
                    Err(error) => gaps.push(error.to_string()),
                }
            }
            let included: HashSet<_> = scanned[start..]
                .iter()
                .flat_map(|(_, scan)| &scan.includes)
                .map(|include| file_key(include))
                .collect();
            // An include with no extension is a standard header, so a file of that name is probably a program.
            let is_included = |path: &PathBuf| {
                path.extension().is_some() && included.contains(&file_key(files::name(path)))
            };
            (pending, others) = others.into_iter().partition(is_included);
        }
        let leads_out = |link: &&PathBuf| {
            (link.is_dir() || is_source(link)) && !files::real(link).starts_with(root)
        };
        for link in tree.symlinks.iter().filter(leads_out) {
            gaps.push(format!("`{}` leads out of the project", link.display()));
        }
        let scripts = others.par_iter().filter(|it| has_extension(it, &["py"]));
        let scripts = scripts.filter_map(|it| Some(Text::read(it).ok()?.content));
        let loads_kernels = |text: &String| LOOKUPS.iter().any(|it| text.contains(it));
        Ok(Self {
            root: root.to_owned(),
            loading_scripts: scripts.filter(loads_kernels).collect(),
            gaps: gaps.into(),
            ..Self::of_scans(scanned, commands)
        })
    }

    #[cfg(test)]
    pub(crate) fn of_texts(files: &[(&str, &str)]) -> Self {
        let scans = files
            .iter()
            .map(|(name, content)| (name.into(), FileScan::of(content)))
            .collect();
        let texts = files
            .iter()
            .map(|(_, content)| Text::new((*content).to_owned()).into())
            .collect();
        Self {
            texts,
            ..Self::of_scans(scans, CompileCommands::default())
        }
    }

    fn of_scans(scanned: Vec<(PathBuf, FileScan)>, commands: CompileCommands) -> Self {
        let count = scanned.len();
        let mut by_tail: HashMap<String, Vec<usize>> = HashMap::default();
        let mut by_path = HashMap::default();
        for (file, (path, _)) in scanned.iter().enumerate() {
            by_path.insert(path.as_path(), file);
            let path = path.to_string_lossy();
            let mut tails: Vec<_> = (1..=LONGEST_TAIL).map(|parts| tail(&path, parts)).collect();
            tails.dedup();
            for tail in tails {
                by_tail.entry(tail).or_default().push(file);
            }
        }
        let resolve = |path: &Path, include: &str| -> Vec<usize> {
            let name = include[1..].replace('\\', "/");
            let own_folder = include.starts_with('"').then(|| path.parent()).flatten();
            let given = commands.include_folders(path).iter().map(AsRef::as_ref);
            let mut folders = own_folder.into_iter().chain(given);
            let exact = folders.find_map(|folder| by_path.get(&*files::tidy(&folder.join(&name))));
            // If no exact path matches, the include may mean any file whose path ends with that name.
            let by_end = || by_tail.get(&tail(&name, LONGEST_TAIL)).cloned();
            exact.map_or_else(|| by_end().unwrap_or_default(), |&file| vec![file])
        };
        let of_file = |(path, scan): &(PathBuf, FileScan)| {
            let (mut all, mut lacks_header) = (Vec::new(), false);
            for include in &scan.includes {
                let found = resolve(path, include);
                lacks_header |= found.is_empty() && !include.starts_with('<');
                all.extend(found);
            }
            (all, lacks_header)
        };
        let (includes, lacks_header): (Vec<_>, _) = scanned.par_iter().map(of_file).unzip();
        let (mut paths, mut included_by) = (Vec::new(), vec![Vec::new(); count]);
        let mut words = Vec::with_capacity(scanned.iter().map(|(_, scan)| scan.words.len()).sum());
        for (file, (path, scan)) in scanned.into_iter().enumerate() {
            for &target in &includes[file] {
                included_by[target].push(file);
            }
            words.extend(scan.words.into_iter().map(|word| (word, file as u32)));
            paths.push(path);
        }
        words.par_sort_unstable();
        Self {
            paths,
            commands,
            texts: vec![OnceLock::new(); count],
            words,
            includes,
            included_by,
            lacks_header,
            ..Self::default()
        }
    }

    /// The text of a file. If it can no longer be read, this is empty and the error is added to `gaps`.
    pub(crate) fn text(&self, file: usize) -> &Text {
        self.texts[file].get_or_init(|| {
            Text::read(&self.paths[file]).unwrap_or_else(|error| {
                let mut gaps = self.gaps.lock().unwrap_or_else(PoisonError::into_inner);
                gaps.push(error.to_string());
                Text::new(String::new())
            })
        })
    }

    /// The reasons why some source files were not read. Those files may hold launches that were missed.
    pub(crate) fn gaps(&self) -> Vec<String> {
        let gaps = self.gaps.lock().unwrap_or_else(PoisonError::into_inner);
        gaps.clone()
    }

    /// A file's path as messages show it: relative to the root.
    pub(crate) fn shown(&self, file: usize) -> std::path::Display<'_> {
        crate::words::relative(&self.paths[file], &self.root).display()
    }

    /// The files that contain `word`, in order. A hash collision can add a file that does not.
    pub(crate) fn holding(&self, word: &str) -> impl ExactSizeIterator<Item = usize> + use<'_> {
        self.with_hash(hash(word.as_bytes()))
    }

    /// Like [`Self::holding`], but for the files that `#define` `name`.
    pub(super) fn defining(&self, name: &str) -> impl ExactSizeIterator<Item = usize> + use<'_> {
        self.with_hash(!hash(name.as_bytes()))
    }

    fn with_hash(&self, hash: u32) -> impl ExactSizeIterator<Item = usize> + use<'_> {
        let rest = &self.words[self.words.partition_point(|(word, _)| *word < hash)..];
        rest[..rest.partition_point(|(word, _)| *word == hash)]
            .iter()
            .map(|&(_, file)| file as usize)
    }

    pub(crate) fn holds(&self, file: usize, word: &str) -> bool {
        self.words
            .binary_search(&(hash(word.as_bytes()), file as u32))
            .is_ok()
    }

    /// Whether the file is compiled directly, as a `.cu` is. Other files could be included from outside the project.
    pub(crate) fn is_compiled(&self, file: usize) -> bool {
        has_extension(&self.paths[file], &COMPILED)
    }

    /// Whether the build may have read the file. It has not if it is an old copy that nothing compiles or includes.
    pub(crate) fn may_be_built(&self, file: usize) -> bool {
        !self.is_compiled(file)
            || !self.included_by[file].is_empty()
            || self.built.contains(&files::real(&self.paths[file]))
    }
}

/// How many trailing path components are used to match an include. More seldom tell files apart.
const LONGEST_TAIL: usize = 3;
const LONGEST_INCLUDE: usize = 512;

fn tail(path: &str, parts: usize) -> String {
    let mut parts: Vec<_> = path
        .rsplit(['/', '\\'])
        .take_while(|part| !matches!(*part, "" | "." | ".."))
        .take(parts)
        .collect();
    parts.reverse();
    parts.join("/").to_lowercase()
}

fn file_key(include: &str) -> String {
    tail(include.trim_start_matches(['"', '<']), 1)
}

fn hash(word: &[u8]) -> u32 {
    foldhash::fast::FixedState::default().hash_one(word) as u32
}

impl FileScan {
    fn of(source: &str) -> Self {
        let (bytes, mut words, mut includes) = (source.as_bytes(), HashSet::default(), Vec::new());
        let is_word = |byte: u8| {
            byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || !byte.is_ascii()
        };
        let (mut at, mut follows_define) = (0, false);
        while let Some(&byte) = bytes.get(at) {
            let rest = &bytes[at..];
            let length = rest.iter().take_while(|&&byte| is_word(byte)).count();
            let word = &rest[..length];
            let is_blank = |byte: &&u8| byte.is_ascii_whitespace() || **byte == b'\\';
            let third = || rest[2..].iter().find(|byte| !is_blank(byte));
            let sign = match byte {
                b'_' if rest.starts_with(MANGLED_SIGN.as_bytes()) => Some(MANGLED_SIGN),
                b'#' if rest.starts_with(b"##") => Some(PASTE_SIGN),
                b'<' if rest.starts_with(b"<<") && third() == Some(&b'<') => Some(LAUNCH_SIGN),
                _ => None,
            };
            words.extend(sign.map(|sign| hash(sign.as_bytes())));
            if length > 0 {
                words.insert(hash(word));
                words.extend(follows_define.then(|| !hash(word)));
                follows_define = word == b"define";
            }
            let before = || bytes[..at].iter().rfind(|it| !matches!(it, b' ' | b'\t'));
            if word == b"include" && before() == Some(&b'#') {
                let line = source[at + length..].trim_start_matches([' ', '\t']);
                let mut characters = line.char_indices().skip(1).take(LONGEST_INCLUDE);
                includes.push(match characters.find(|(_, c)| "\">\n".contains(*c)) {
                    Some((end, _)) if line.starts_with(['"', '<']) => line[..end].to_owned(),
                    // An `#include MACRO` is recorded as an include of a missing file.
                    _ => "\"".to_owned(),
                });
            }
            at += length.max(1);
        }
        Self {
            words: words.into_iter().collect(),
            includes,
        }
    }
}

pub(crate) fn is_header(path: &Path) -> bool {
    has_extension(path, &HEADERS)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let own = path.extension().unwrap_or_default();
    extensions.iter().any(|it| own.eq_ignore_ascii_case(it))
}
