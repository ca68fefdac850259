//! The one place that reads environment variables.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

static ASKED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

#[expect(clippy::disallowed_methods, reason = "this is the accessor")]
fn exact(name: &str) -> Option<OsString> {
    ASKED
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .insert(name.to_owned());
    std::env::var_os(name)
}

/// The variables that were read since the last call, on which a build script's result may depend.
pub(crate) fn take_asked() -> BTreeSet<String> {
    std::mem::take(&mut ASKED.lock().unwrap_or_else(PoisonError::into_inner))
}

/// An empty variable counts as unset.
fn raw(name: &str) -> Option<OsString> {
    exact(name).filter(|value| !value.is_empty())
}

/// Reads a variable for which an empty value is not the same as an unset one.
pub(crate) fn text_or_empty(name: &str) -> Option<String> {
    exact(name).map(|value| value.to_string_lossy().into_owned())
}

pub(crate) fn text(name: &str) -> Option<String> {
    raw(name).map(|value| value.to_string_lossy().into_owned())
}

pub(crate) fn path(name: &str) -> Option<PathBuf> {
    raw(name).map(PathBuf::from)
}

/// The folders of a variable like `PATH`.
pub(crate) fn paths(name: &str) -> Vec<PathBuf> {
    raw(name)
        .map(|value| std::env::split_paths(&value).collect())
        .unwrap_or_default()
}

pub(crate) fn home() -> Option<PathBuf> {
    std::env::home_dir()
}

/// archfit's folder in the user's cache.
pub(crate) fn cache_dir() -> Option<PathBuf> {
    let user_cache = || {
        path(if cfg!(windows) {
            "LOCALAPPDATA"
        } else {
            "XDG_CACHE_HOME"
        })
        .or_else(|| Some(home()?.join(".cache")))
    };
    let folder = path("ARCHFIT_CACHE_DIR").or_else(|| Some(user_cache()?.join("archfit")))?;
    std::path::absolute(folder).ok()
}
