//! Reading, replacing and finding files.

use std::fs::{self, File, FileType};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Component, MAIN_SEPARATOR, Path, PathBuf, Prefix};
use std::time::SystemTime;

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

/// A file or folder that is removed when this is dropped.
pub(crate) struct Temporary(PathBuf);

impl Temporary {
    pub(crate) const PREFIX: &str = ".archfit-";

    /// A path in `parent` that nobody can guess, as the system seeds `RandomState`.
    fn random_path(parent: &Path, suffix: &str) -> PathBuf {
        let random = RandomState::new().hash_one(());
        parent.join(format!("{}{random:016x}{suffix}", Self::PREFIX))
    }

    pub(crate) fn folder_in(parent: &Path) -> Result<Self> {
        let path = Self::random_path(parent, "");
        let created =
            std::path::absolute(path).and_then(|path| fs::create_dir(&path).map(|()| Self(path)));
        created.map_err(|cause| Error::io("create a folder in", parent, cause))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = remove(&self.0);
    }
}

/// A file's new content, in a temporary file beside it. Dropping the draft leaves the file as it was.
pub(crate) struct Draft {
    path: PathBuf,
    content: Temporary,
}

impl Draft {
    const SUFFIX: &str = ".draft";

    pub(crate) fn new(path: &Path, bytes: &[u8]) -> Result<Self> {
        let path = real(path);
        let content =
            Self::write(&path, bytes).map_err(|cause| Error::io("write", &path, cause))?;
        Ok(Self { path, content })
    }

    fn write(path: &Path, bytes: &[u8]) -> io::Result<Temporary> {
        let place = Temporary::random_path(path.parent().unwrap_or(Path::new(".")), Self::SUFFIX);
        let mut file = File::create_new(&place)?;
        let draft = Temporary(place);
        if let Ok(old) = fs::metadata(path) {
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // A failure is ignored: only root may change a file's owner, and only root needs to.
                let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
            }
            file.set_permissions(old.permissions())?;
        }
        file.write_all(bytes)?;
        file.sync_all()?;
        Ok(draft)
    }

    pub(crate) fn put_in_place(self) -> Result<()> {
        fs::rename(self.content.path(), &self.path)
            .map_err(|cause| Error::io("write", &self.path, cause))
    }

    /// Removes the drafts that a killed run left in `folder`.
    pub(crate) fn sweep(folder: &Path) {
        let is_draft = |path: &&PathBuf| name(path).ends_with(Self::SUFFIX);
        for draft in starting_with(folder, Temporary::PREFIX)
            .iter()
            .filter(is_draft)
        {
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
    if !is_folder(from) {
        return Ok(());
    }
    for path in &children(from) {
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

pub(crate) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let own = path.extension();
    own.is_some_and(|own| extensions.iter().any(|it| own == *it))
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
    for (path, kind) in descendants(root, enter) {
        match kind {
            Ok(kind) if kind.is_file() => tree.files.push(path),
            Ok(kind) if kind.is_symlink() => tree.symlinks.push(path),
            Ok(_) => {}
            Err(cause) => tree.errors.push(Error::io("list", &path, cause)),
        }
    }
    tree
}

/// What lies below `root` apart from folders, in name order, and each folder that cannot be listed. Links are not
/// followed.
pub(crate) fn descendants(
    root: &Path,
    enter: impl Fn(&Path) -> bool,
) -> Vec<(PathBuf, io::Result<FileType>)> {
    let listing = |folder: &Path| {
        let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries: Vec<_> = match entries {
            Ok(entries) => entries
                .iter()
                .map(|it| (it.path(), it.file_type()))
                .collect(),
            Err(cause) if cause.kind() == io::ErrorKind::NotADirectory => Vec::new(),
            Err(cause) => vec![(folder.to_owned(), Err(cause))],
        };
        entries.sort_unstable_by(|a, b| b.0.as_os_str().cmp(a.0.as_os_str()));
        entries
    };
    let (mut found, mut stack) = (Vec::new(), listing(root));
    while let Some((path, kind)) = stack.pop() {
        if !kind.as_ref().is_ok_and(FileType::is_dir) {
            found.push((path, kind));
        } else if enter(&path) {
            stack.extend(listing(&path));
        }
    }
    found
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

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_walk_is_in_name_order_and_a_temporary_folder_goes_without_what_it_links_to() {
        let outside = tempfile::tempdir().unwrap();
        write_atomically(&outside.path().join("kept"), b"").unwrap();
        let scratch = Temporary::folder_in(outside.path()).unwrap();
        let root = scratch.path().to_owned();
        for name in ["b", "a/z", "a.c", "skipped/x", "a/y/x"] {
            create_dir(root.join(name).parent().unwrap()).unwrap();
            write_atomically(&root.join(name), b"").unwrap();
        }
        link_if_absent(outside.path(), &root.join("link")).unwrap();
        let tree = walk(&root, |folder| name(folder) != "skipped");
        assert_eq!(
            tree.files,
            ["a/y/x", "a/z", "a.c", "b"].map(|name| root.join(name))
        );
        assert_eq!(tree.symlinks, [root.join("link")]);
        drop((
            Draft::new(&outside.path().join("unwritten"), b"").unwrap(),
            scratch,
        ));
        assert_eq!(children(outside.path()), [outside.path().join("kept")]);
        assert_eq!(walk(&root, |_| true).errors.len(), 1);
    }
}
