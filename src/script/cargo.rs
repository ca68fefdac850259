//! What cargo tells a build script, and what the script tells it.

use std::path::{Path, PathBuf};

use crate::diagnostic::Diagnostic;
use crate::error::{Error, ErrorKind, Result};
use crate::host::env;
use crate::nvcc::FLAG_VARIABLES;
use crate::words;

/// Variables that cause no rerun. cargo sets the first three. PATH differs between a shell and an editor, so each would
/// make the other rebuild.
const UNWATCHED: [&str; 4] = ["OUT_DIR", "TARGET", "CARGO_MANIFEST_DIR", "PATH"];
const MOST_LINKS: usize = 4;
/// The variables that nvcc reads by itself.
pub(super) const OF_NVCC: [&str; 3] = [FLAG_VARIABLES[0], FLAG_VARIABLES[1], "NVCC_CCBIN"];

pub(super) fn required(name: &str) -> Result<PathBuf> {
    env::path(name).ok_or_else(|| {
        Error::new(
            ErrorKind::InvalidInput,
            format!("{name} is not set"),
            "`BuildScript` is for build.rs; elsewhere, use `Request::plan`",
        )
    })
}

pub(super) fn tell(key: &str, value: &str) {
    println!("cargo:{key}={}", words::one_line(value));
}

pub(super) fn warn(warning: &Diagnostic) {
    tell("warning", &warning.summary);
}

pub(super) fn watch(path: &Path) {
    tell("rerun-if-changed", &path.to_string_lossy());
}

pub(super) fn watch_variables() {
    let asked = env::take_asked();
    let names = asked.iter().map(String::as_str).chain(OF_NVCC);
    names
        .filter(|name| !UNWATCHED.contains(name))
        .for_each(|name| tell("rerun-if-env-changed", name));
}

/// Has cargo watch the links that lead to `folder`, as /usr/local/cuda does to a toolkit. Of the files behind such a
/// link, cargo notices only a later date.
pub(super) fn watch_links(folder: &Path) {
    let next = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let chain = std::iter::successors(Some(folder.to_owned()), next).take(MOST_LINKS);
    chain.filter(|it| it.is_symlink()).for_each(|it| watch(&it));
}

/// The files that a make rule from `nvcc -M` or `gcc -MD` depends on.
pub(super) fn prerequisites(rule: &str) -> Vec<PathBuf> {
    // No path has this character, so it can stand for an escaped space.
    let rule = rule.replace("\\ ", "\0");
    let names = rule
        .split_once(": ")
        .map_or("", |(_, rest)| rest)
        .split_whitespace();
    let paths = names.map(|it| PathBuf::from(it.replace('\0', " ")));
    paths.filter(|path| path.is_file()).collect()
}
