//! A Python and the folders that it imports from. None of its packages is ever run: not even a `.pth` file.

use std::path::{Path, PathBuf};

use super::text::Text;
use super::{env, files, process};
use crate::error::{Error, ErrorKind, Result};

/// The folders that hold a project's own Python. ComfyUI spells its embedded one with one `d`.
const USUAL_FOLDERS: [&str; 4] = [".venv", "venv", "python_embeded", "python_embedded"];
const PROGRAMS: [&str; 4] = [
    "bin/python",
    "bin/python3",
    "Scripts/python.exe",
    "python.exe",
];

pub(crate) struct Environment {
    pub program: PathBuf,
    pub prefix: PathBuf,
    /// The version as the environment spells it, such as `python3.12`, `python312` or `3.12.1`.
    pub version: Option<String>,
    /// The folders with packages, in the order in which Python searches them.
    pub folders: Vec<PathBuf>,
}

pub(crate) fn program_on_path() -> Option<PathBuf> {
    which::which("python3")
        .or_else(|_| which::which("python"))
        .ok()
}

/// The folders that the Python on PATH imports from.
pub(crate) fn package_folders() -> Vec<PathBuf> {
    let on_path = program_on_path().and_then(Environment::of_program);
    let mut folders = on_path.map_or_else(|| env::paths("PYTHONPATH"), |it| it.folders);
    folders.extend(
        env::path("VIRTUAL_ENV")
            .iter()
            .flat_map(|it| site_packages(it)),
    );
    folders.retain(|folder| folder.is_absolute());
    folders
}

impl Environment {
    /// The environment that the user works in: an activated one, one in the working folder, or the Python on PATH.
    pub(crate) fn active() -> Option<Self> {
        // Installing conda activates its base environment in every shell, which says nothing of the project at hand.
        let is_chosen = env::text("CONDA_DEFAULT_ENV").as_deref() != Some("base");
        let activated = env::path("VIRTUAL_ENV")
            .or_else(|| is_chosen.then(|| env::path("CONDA_PREFIX")).flatten());
        let mut folders = activated
            .into_iter()
            .chain(USUAL_FOLDERS.map(PathBuf::from));
        Self::of_program(
            folders
                .find_map(|it| program_in(&it))
                .or_else(program_on_path)?,
        )
    }

    /// `path` is a Python program, the folder of an environment, or the folder above one with a usual name.
    pub(crate) fn named(path: &Path) -> Result<Self> {
        let program = if path.is_dir() {
            let below = USUAL_FOLDERS.iter().map(|name| path.join(name));
            let mut folders = [path.to_owned()].into_iter().chain(below);
            folders.find_map(|folder| program_in(&folder))
        } else if path.symlink_metadata().is_ok() {
            Some(path.to_owned())
        } else {
            which::which(path).ok()
        };
        program.and_then(Self::of_program).ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidInput,
                format!("`{}` is neither a Python 3 nor an environment", path.display()),
                "name the program, such as .venv/bin/python or python_embeded\\python.exe, or its environment's folder",
            )
        })
    }

    fn of_program(program: PathBuf) -> Option<Self> {
        // A link is not followed, as an environment's program leads to the Python that it was made from.
        let program = files::tidy(&std::path::absolute(program).ok()?);
        let mut prefixes = program.ancestors().skip(1).take(2);
        let mut found = match prefixes.find(|prefix| is_environment(prefix)) {
            Some(prefix) => Self::from_files(&program, prefix),
            None => Self::from_answer(&program)?,
        };
        found.folders = found
            .folders
            .iter()
            .flat_map(|it| with_added_folders(it))
            .collect();
        found.folders.splice(0..0, env::paths("PYTHONPATH"));
        found
            .folders
            .retain(|folder| folder.is_absolute() && folder.is_dir());
        crate::words::keep_first_of_each(&mut found.folders);
        log::info!("{} imports from {:?}", program.display(), found.folders);
        Some(found)
    }

    fn from_files(program: &Path, prefix: &Path) -> Self {
        let own = site_packages(prefix);
        let lib = own.first().and_then(|folder| folder.parent());
        let dlls = files::starting_with(prefix, "python3");
        let versions = (lib.into_iter().chain(dlls.iter().map(PathBuf::as_path)))
            .map(|path| files::name(path).trim_end_matches(".dll").to_owned())
            .chain(
                ["version_info", "version"]
                    .into_iter()
                    .filter_map(|key| setting(prefix, key)),
            );
        let mut versions =
            versions.filter(|text| text.matches(|c: char| c.is_ascii_digit()).count() > 1);
        let mut folders = own.clone();
        if prefix.join("conda-meta").is_dir() && env::text("PYTHONNOUSERSITE").is_none() {
            // Unlike a virtual environment, conda's Python looks first at what `pip install --user` has installed.
            let base = env::path("PYTHONUSERBASE").or(env::home().map(|it| it.join(".local")));
            let user = lib.zip(base).map(|(lib, base)| {
                base.join("lib")
                    .join(files::name(lib))
                    .join("site-packages")
            });
            folders.splice(0..0, user);
        } else if setting(prefix, "include-system-site-packages").as_deref() == Some("true") {
            let base = setting(prefix, "home").map(|home| Path::new(&home).join("python3"));
            folders.extend(
                base.and_then(|it| Self::from_answer(&it))
                    .into_iter()
                    .flat_map(|it| it.folders),
            );
        }
        Self {
            program: program.to_owned(),
            prefix: prefix.to_owned(),
            version: versions.next(),
            folders,
        }
    }

    /// Asks a Python that is no environment. `-S` keeps `.pth` files from running, and `-I` ignores the working folder.
    fn from_answer(program: &Path) -> Option<Self> {
        const SCRIPT: &str = "import site, sys; print('3.%d%s' % (sys.version_info[1], getattr(sys, 'abiflags', '')), \
            sys.prefix, site.getusersitepackages(), *site.getsitepackages(), sep='\\n')";
        let answer = process::query(program, &["-I", "-S", "-c", SCRIPT]).ok()?;
        let mut lines = answer.output.lines();
        let skips_user_folder = env::text("PYTHONNOUSERSITE").is_some();
        Some(Self {
            program: program.to_owned(),
            version: Some(lines.next().filter(|it| it.starts_with("3."))?.to_owned()),
            prefix: lines.next()?.into(),
            folders: lines
                .skip(usize::from(skips_user_folder))
                .map(PathBuf::from)
                .collect(),
        })
    }

    /// The folders that only PYTHONPATH makes it import from.
    pub(crate) fn added_folders(&self) -> Vec<PathBuf> {
        let mut folders = env::paths("PYTHONPATH");
        folders.retain(|it| !it.starts_with(&self.prefix));
        folders
    }

    pub(crate) fn is_conda(&self) -> bool {
        self.prefix.join("conda-meta").is_dir()
    }
}

/// A folder of packages, and then those that its `.pth` files name. Python runs their `import` lines, which name none.
fn with_added_folders(folder: &Path) -> Vec<PathBuf> {
    let mut lists = files::children(folder);
    lists.retain(|file| files::has_extension(file, &["pth"]));
    let mut folders = vec![folder.to_owned()];
    for list in lists.iter().filter_map(|file| Text::read(file).ok()) {
        let lines = list
            .content
            .lines()
            .map(str::trim_end)
            .filter(|it| !it.is_empty());
        folders.extend(lines.map(|line| files::tidy(&folder.join(line))));
    }
    folders
}

fn is_environment(prefix: &Path) -> bool {
    let is_windows_python = prefix.join("python.exe").exists() && !site_packages(prefix).is_empty();
    is_windows_python
        || ["pyvenv.cfg", "conda-meta"]
            .iter()
            .any(|sign| prefix.join(sign).exists())
}

fn program_in(prefix: &Path) -> Option<PathBuf> {
    let mut programs = PROGRAMS.iter().map(|name| {
        name.split('/')
            .fold(prefix.to_owned(), |path, part| path.join(part))
    });
    programs.find(|path| path.symlink_metadata().is_ok())
}

fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    let versions = files::starting_with(&prefix.join("lib"), "python").into_iter();
    // conda links lib/python3.1 to lib/python3.11.
    let real = versions.filter(|lib| !lib.is_symlink());
    let folders = real
        .chain([prefix.join("Lib")])
        .map(|lib| lib.join("site-packages"));
    folders.filter(|folder| folder.is_dir()).collect()
}

/// A value of `pyvenv.cfg`, whose lines are like `home = /usr/bin`.
pub(crate) fn setting(prefix: &Path, key: &str) -> Option<String> {
    let config = Text::read(&prefix.join("pyvenv.cfg")).ok()?.content;
    let mut pairs = config.lines().filter_map(|line| line.split_once('='));
    let (_, value) = pairs.find(|(name, _)| name.trim() == key)?;
    Some(value.trim().to_owned())
}
