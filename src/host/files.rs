//! Reading, replacing and finding files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, MAIN_SEPARATOR, Path, PathBuf, Prefix};
use std::time::SystemTime;

use walkdir::WalkDir;

use crate::error::{Error, ErrorKind, Result};

/// Opens a regular file. Opening a FIFO would block for ever.
pub(crate) fn open(path: &Path) -> Result<File> {
    let failed = |cause| Error::io("read", path, cause);
    if !fs::metadata(path).map_err(failed)?.is_file() {
        let message = format!("`{}` is not a regular file", path.display());
        return Err(Error::new(
            ErrorKind::InvalidInput,
            message,
            "name a file on disk",
        ));
    }
    File::open(path).map_err(failed)
}

/// A file's bytes, or `None` where there is no such file.
pub(crate) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::io("read", path, cause)),
    }
}

/// Replaces a file in one step, through any symlink, keeping its mode and owner.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    Draft::new(path, bytes)?.put_in_place()
}

/// Like [`write_atomically`], but leaves a file that has these bytes already, so that it keeps its date.
pub(crate) fn write_if_changed(path: &Path, bytes: &[u8]) -> Result<()> {
    match read_if_present(path)? {
        Some(old) if old == bytes => Ok(()),
        _ => write_atomically(path, bytes),
    }
}

/// Writes an executable file.
pub(crate) fn write_program(path: &Path, bytes: &[u8]) -> Result<()> {
    write_atomically(path, bytes)?;
    #[cfg(unix)]
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .map_err(|cause| Error::io("write", path, cause))?;
    Ok(())
}

/// A file's new content, in a temporary file beside it. Dropping the draft leaves the file as it was.
pub(crate) struct Draft {
    path: PathBuf,
    content: tempfile::TempPath,
}

impl Draft {
    const PREFIX: &str = ".archfit-";
    const SUFFIX: &str = ".draft";

    pub(crate) fn new(path: &Path, bytes: &[u8]) -> Result<Self> {
        let path = real(path);
        let content =
            Self::write(&path, bytes).map_err(|cause| Error::io("write", &path, cause))?;
        Ok(Self { path, content })
    }

    fn write(path: &Path, bytes: &[u8]) -> io::Result<tempfile::TempPath> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut draft = builder
            .prefix(Self::PREFIX)
            .suffix(Self::SUFFIX)
            .tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
        if let Ok(old) = fs::metadata(path) {
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // A failure is ignored: only root may change a file's owner, and only root needs to.
                let _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
            }
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.as_file_mut().write_all(bytes)?;
        draft.as_file().sync_all()?;
        Ok(draft.into_temp_path())
    }

    pub(crate) fn put_in_place(self) -> Result<()> {
        let moved = self.content.persist(&self.path);
        moved.map_err(|failure| Error::io("write", &self.path, failure.error))
    }

    /// Removes the drafts that a killed run left in `folder`.
    pub(crate) fn sweep(folder: &Path) {
        let is_draft = |path: &&PathBuf| name(path).ends_with(Self::SUFFIX);
        for draft in starting_with(folder, Self::PREFIX).iter().filter(is_draft) {
            let _ = fs::remove_file(draft);
        }
    }
}

pub(crate) fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|cause| Error::io("create", path, cause))
}

/// Removes a file or a folder. One that is not there is no error.
pub(crate) fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() {
        fs::remove_dir_all(path)
    } else {
        fs::remove_file(path)
    };
    match removed {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
            Err(Error::io("remove", path, cause))
        }
        _ => Ok(()),
    }
}

/// Makes `link` point at `target`, unless something has that name.
pub(crate) fn link_if_absent(target: &Path, link: &Path) -> Result<()> {
    if link.symlink_metadata().is_ok() {
        return Ok(());
    }
    #[cfg(unix)]
    let linked = std::os::unix::fs::symlink(target, link);
    #[cfg(not(unix))]
    let linked = fs::hard_link(target, link);
    linked.map_err(|cause| Error::io("create", link, cause))
}

/// Moves all that `from` holds into `to`, joining the folders that both have. Links are not followed.
pub(crate) fn move_into(from: &Path, to: &Path) -> io::Result<()> {
    let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|about| about.is_dir());
    fs::create_dir_all(to)?;
    for path in children(from).iter().filter(|_| is_folder(from)) {
        let place = to.join(path.file_name().unwrap_or_default());
        if is_folder(path) && is_folder(&place) {
            move_into(path, &place)?;
        } else {
            fs::rename(path, place)?;
        }
    }
    Ok(())
}

/// Opens a file to hold a lock on, without changing one that exists.
pub(crate) fn lock_file(path: &Path) -> Result<File> {
    File::options()
        .create(true)
        .read(true)
        .append(true)
        .open(path)
        .map_err(|cause| Error::io("create", path, cause))
}

/// The path with its symlinks resolved, or as it is where it does not exist.
pub(crate) fn real(path: &Path) -> PathBuf {
    resolved(path).unwrap_or_else(|_| path.to_owned())
}

/// The canonical path. On Windows it has no leading `\\?\`, which few programs accept.
pub(crate) fn resolved(path: &Path) -> io::Result<PathBuf> {
    let resolved = fs::canonicalize(path)?;
    #[cfg(windows)]
    let resolved = dunce::simplified(&resolved).to_owned();
    Ok(resolved)
}

/// `path` with `/` between its parts, on Windows too.
pub(crate) fn slashed(path: &Path) -> String {
    path.to_string_lossy().replace(MAIN_SEPARATOR, "/")
}

pub(crate) fn name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

/// Whether make and a shell take `path`, written with slashes, as one word with no quotes.
pub(crate) fn is_plain(path: &Path) -> bool {
    path.components().all(|part| match part {
        Component::Prefix(drive) => matches!(drive.kind(), Prefix::Disk(_)),
        Component::Normal(name) => name.to_str().is_some_and(|name| {
            name.chars()
                .all(|c| c.is_alphanumeric() || "._-+@~".contains(c))
        }),
        _ => true,
    })
}

/// What a folder holds, sorted; nothing where it cannot be read.
pub(crate) fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub(crate) fn starting_with(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let mut paths = children(folder);
    paths.retain(|path| name(path).starts_with(prefix));
    paths
}

/// The file `wanted` in `folder`, or else one whose name differs only in letter case.
pub(crate) fn named(folder: &Path, wanted: &str) -> Option<PathBuf> {
    let any_case = || {
        children(folder)
            .into_iter()
            .find(|path| name(path).eq_ignore_ascii_case(wanted))
    };
    Some(folder.join(wanted))
        .filter(|path| path.exists())
        .or_else(any_case)
}

/// `path` without its `.` and `..`, which are resolved as text.
pub(crate) fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(tidy.pop()),
            part => tidy.push(part),
        }
    }
    tidy
}

/// Sets a file's modification time if it can. A file of another owner keeps its date.
pub(crate) fn set_modified(path: &Path, time: SystemTime) {
    let now = path.metadata().and_then(|metadata| metadata.modified());
    let open = || File::options().read(true).write(cfg!(windows)).open(path);
    if !now.is_ok_and(|now| now == time) {
        _ = open().and_then(|file| file.set_modified(time));
    }
}

/// What lies below a folder, in name order.
#[derive(Default)]
pub(crate) struct Tree {
    pub files: Vec<PathBuf>,
    /// The symbolic links, which are not followed.
    pub symlinks: Vec<PathBuf>,
    pub errors: Vec<Error>,
}

/// Lists `root`, leaving out the folders below it that `enter` refuses.
pub(crate) fn walk(root: &Path, enter: impl Fn(&Path) -> bool) -> Tree {
    let mut tree = Tree::default();
    let entries = WalkDir::new(root)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter();
    for entry in entries.filter_entry(|entry| !entry.file_type().is_dir() || enter(entry.path())) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => tree.files.push(entry.into_path()),
            Ok(entry) if entry.file_type().is_symlink() => tree.symlinks.push(entry.into_path()),
            Ok(_) => {}
            Err(cause) => tree.errors.push(Error::io("list", root, cause)),
        }
    }
    tree
}

/// False for folders that sit in a project without being part of it: version control, Python
/// environments, toolkits.
pub(crate) fn is_project_folder(folder: &Path) -> bool {
    const NAMES: [&str; 7] = [
        ".git",
        ".hg",
        ".svn",
        ".archfit",
        "CMakeFiles",
        "node_modules",
        "site-packages",
    ];
    const SIGNS: [&str; 3] = ["pyvenv.cfg", "conda-meta", "bin/nvcc.profile"];
    !NAMES.contains(&name(folder)) && !SIGNS.iter().any(|sign| folder.join(sign).exists())
}
