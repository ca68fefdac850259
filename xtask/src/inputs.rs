//! The programs and files of the benchmark and the field checks, fetched on first use into the tests' cache.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

pub(crate) struct Inputs<'a> {
    shell: &'a Shell,

    pub archfit: PathBuf,
    /// The `bin` folder of CUDA 13.5.
    pub cuda: PathBuf,
}

pub(crate) fn cached(
    shell: &Shell,
    name: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let in_home = || std::env::home_dir().map(|home| home.join(".cache"));
    let cache = shell
        .var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(in_home);
    let cache = cache
        .context("there is no home folder")?
        .join("archfit-tests");
    let folder = cache.join(name);
    if !folder.exists() {
        fs::create_dir_all(&cache)?;
        let draft = tempfile::tempdir_in(&cache)?;
        fill(draft.path())?;
        fs::rename(draft.path(), &folder)?;
    }
    Ok(folder)
}

pub(crate) fn wheel(
    shell: &Shell,
    name: &str,
    version: &str,
    platform: &str,
    python: &str,
) -> Result<PathBuf> {
    let folder = cached(shell, &format!("{name}-{version}"), |folder| {
        let pip = cmd!(
            shell,
            "python3 -m pip download {name}=={version} --dest {folder}"
        );
        let pip = pip.args(["--no-deps", "--no-cache-dir", "--only-binary", ":all:"]);
        Ok(pip
            .args(["--platform", platform, "--python-version", python])
            .run()?)
    })?;
    shell.read_dir(folder)?.pop().context("pip got no wheel")
}

fn path_in(json: &serde_json::Value) -> Result<PathBuf> {
    Ok(json.as_str().context("a path is missing")?.into())
}

/// The `bin` folder of CUDA 13.5, which `archfit` installs.
pub(crate) fn toolkit(archfit: xshell::Cmd<'_>) -> Result<PathBuf> {
    let installed = archfit
        .args(["toolkit", "install", "13.5", "--json"])
        .read()?;
    let installed: serde_json::Value = serde_json::from_str(&installed)?;
    Ok(path_in(&installed["toolkits"][0]["path"])?.join("bin"))
}

impl<'a> Inputs<'a> {
    pub(crate) fn new(shell: &'a Shell) -> Result<Self> {
        cmd!(shell, "cargo build --locked --release").run()?;
        let workspace = cmd!(shell, "cargo metadata --no-deps --format-version 1").read()?;
        let workspace: serde_json::Value = serde_json::from_str(&workspace)?;
        let archfit = path_in(&workspace["target_directory"])?.join("release/archfit");
        Ok(Self {
            shell,
            cuda: toolkit(shell.cmd(&archfit))?,
            archfit,
        })
    }

    pub(crate) fn member(&self, wheel: &Path, member: &str) -> Result<PathBuf> {
        let name = format!(
            "{}.unpacked",
            wheel.file_name().unwrap_or_default().display()
        );
        let unzip =
            |folder: &Path| Ok(cmd!(self.shell, "unzip -q {wheel} {member} -d {folder}").run()?);
        Ok(cached(self.shell, &name, unzip)?.join(member))
    }

    pub(crate) fn cudabom(&self) -> Result<PathBuf> {
        let install = |folder: &Path| {
            Ok(cmd!(
                self.shell,
                "python3 -m pip install cudabom==0.1.0 --target {folder}"
            )
            .run()?)
        };
        Ok(cached(self.shell, "cudabom-0.1.0", install)?.join("bin/cudabom"))
    }

    /// For `PYTHONPATH`: torch with its CUDA libraries, and what builds extensions.
    pub(crate) fn torch(&self) -> Result<PathBuf> {
        let packages = ["torch==2.16.0", "setuptools", "ninja", "numpy"];
        let install = |folder: &Path| {
            Ok(cmd!(
                self.shell,
                "python3 -m pip install {packages...} --target {folder}"
            )
            .run()?)
        };
        cached(self.shell, "torch-2.16.0-installed", install)
    }

    /// A source tree of `count` files in folders of 25, a few of them CUDA, Python and build files.
    pub(crate) fn tree(&self, count: usize, root: &Path, top: (&str, &str)) -> Result<()> {
        let filler =
            "int value_of(int index) { return table[index] * scale + offset; }\n".repeat(60);
        for index in 0..count - 1 {
            let folder = root.join(format!("src/m{}/d{}", index / 1000, index / 25));
            let (name, content) = match index % 25 {
                0 => ("CMakeLists.txt".to_owned(), "add_library(part f1.cu)\n"),
                1 => (format!("f{index}.cu"), &*filler),
                2..=6 => (format!("f{index}.py"), &*filler),
                _ => (format!("f{index}.cpp"), &*filler),
            };
            self.shell.write_file(folder.join(name), content)?;
        }
        Ok(self.shell.write_file(root.join(top.0), top.1)?)
    }

    /// A wheel of `count` members, a fat binary of as many modules, and a folder of as many packages.
    pub(crate) fn multiples(&self, count: usize, scratch: &Path) -> Result<[PathBuf; 3]> {
        let scratch = self.shell.create_dir(scratch.join(count.to_string()))?;
        let compile = |mode: &str| -> Result<Vec<u8>> {
            let (nvcc, output) = (self.cuda.join("nvcc"), scratch.join("probe"));
            cmd!(
                self.shell,
                "{nvcc} {mode} templates/probe.cu -arch=sm_86 -o {output}"
            )
            .quiet()
            .run()?;
            Ok(fs::read(output)?)
        };
        let paths = ["many.whl", "many.fatbin", "site-packages"].map(|name| scratch.join(name));
        // Written in pieces, as a child process starts with the peak memory of this one.
        let (module, mut modules) = (compile("-fatbin")?, File::create(&paths[1])?);
        let (object, mut wheel) = (
            compile("-c")?,
            zip::ZipWriter::new(File::create(&paths[0])?),
        );
        for name in (0..count).map(|index| format!("p{index}/k.o")) {
            wheel.start_file(&name, zip::write::SimpleFileOptions::default())?;
            wheel.write_all(&object)?;
            modules.write_all(&module)?;
            self.shell.write_file(paths[2].join(name), &object)?;
        }
        wheel.finish()?;
        Ok(paths)
    }
}
