//! The real tools and packages that the tests use, fetched on first use and kept outside the checkout.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use archfit::Toolkit;

#[expect(clippy::disallowed_methods, reason = "the tests' own accessor")]
pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn install(version: &str) -> Toolkit {
    archfit::install_toolkit(version, |_| {})
        .unwrap_or_else(|error| panic!("{error}\n{}", error.help()))
}

pub(crate) fn cuda_13() -> &'static Toolkit {
    static TOOLKIT: LazyLock<Toolkit> = LazyLock::new(|| install("13.5"));
    &TOOLKIT
}

/// `None`, with a notice, where no conda client can install it. CI may not skip.
pub(crate) fn cuda_12() -> Option<&'static Toolkit> {
    static TOOLKIT: LazyLock<Option<Toolkit>> = LazyLock::new(|| {
        let has_client = ["micromamba", "mamba", "conda"]
            .iter()
            .any(|client| which::which(client).is_ok());
        (has_client || variable("CI").is_some_and(|ci| ci == "true")).then(|| install("12.9"))
    });
    if TOOLKIT.is_none() {
        // Not `eprintln!`, which the test runner would hide.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let notice =
            format!("SKIPPED the CUDA 12 part of {test}: it needs micromamba, mamba or conda\n");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    TOOLKIT.as_ref()
}

pub(crate) fn all_toolkits() -> impl Iterator<Item = &'static Toolkit> {
    cuda_12().into_iter().chain([cuda_13()])
}

/// The folder that holds `cmake`.
pub(crate) fn cmake() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        from_pip("cmake-4.5.1", "install cmake==4.5.1 --target").join("cmake/data/bin")
    });
    &FOLDER
}

pub(crate) fn torchvision() -> &'static str {
    static WHEEL: LazyLock<String> = LazyLock::new(|| {
        let download = "download torchvision==0.22.1 --platform manylinux_2_28_x86_64 --python-version 3.11 --dest";
        let wheel = std::fs::read_dir(from_pip("torchvision-0.22.1", download))
            .unwrap()
            .next()
            .unwrap();
        wheel.unwrap().path().display().to_string()
    });
    &WHEEL
}

/// `arguments` ends with the option that takes the folder to fill.
fn from_pip(name: &str, arguments: &str) -> PathBuf {
    let cache = variable("XDG_CACHE_HOME").map_or_else(
        || std::env::home_dir().unwrap().join(".cache"),
        PathBuf::from,
    );
    let folder = cache.join("archfit-tests").join(name);
    if !folder.exists() {
        std::fs::create_dir_all(folder.parent().unwrap()).unwrap();
        let draft = tempfile::tempdir_in(folder.parent().unwrap()).unwrap();
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip"])
            .args(arguments.split(' '))
            .arg(draft.path())
            .args(["--no-deps", "--only-binary", ":all:"]);
        stdout(pip.envs([("PIP_USER", "0"), ("PIP_REQUIRE_VIRTUALENV", "0")]));
        // Another test process may have been quicker.
        assert!(std::fs::rename(draft.path(), &folder).is_ok() || folder.exists());
    }
    folder
}

/// Runs a tool that must succeed.
pub(crate) fn stdout(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?}\n{text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    text
}
