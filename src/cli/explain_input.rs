//! Decides whether the argument of `explain` is a log file, an error message or standard input.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

pub(crate) enum Log {
    File(PathBuf),
    Message(String),
    Input,
}

/// A word that looks like a path is taken for one, so that a mistyped name is an error and is not read as a message.
pub(crate) fn of(words: &[OsString]) -> Log {
    let is_path = |word: &OsString| {
        let text = word.to_string_lossy();
        Path::new(word).exists()
            || !text.contains(char::is_whitespace) && text.contains(['.', '/', '\\'])
    };
    match words {
        [only] if only == "-" => Log::Input,
        [only] if is_path(only) => Log::File(only.into()),
        _ => Log::Message(words.join(" ".as_ref()).to_string_lossy().into_owned()),
    }
}

pub(crate) fn input() -> impl Read {
    if io::stdin().is_terminal() {
        eprintln!(
            "Paste the error, then press {}.",
            if cfg!(windows) {
                "Ctrl-Z and Enter"
            } else {
                "Ctrl-D"
            }
        );
    }
    io::stdin().lock()
}
