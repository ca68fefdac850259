//! Calls of nvcc by a full path, which would bypass archfit's stand-in and may lead nowhere.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::changes::Rewrite;
use super::source::Source;
use super::tree::Tree;
use crate::host::files;

const NVCC: &str = "/bin/nvcc";
/// The files that build tools read by default, without being given their names.
const IMPLIED: [&str; 8] = [
    "Makefile",
    "makefile",
    "GNUmakefile",
    "Makefile.am",
    "Makefile.in",
    "CMakeLists.txt",
    "meson.build",
    "configure",
];
/// A path that follows one of these words is only inspected, and not run.
const TESTS: [&str; 6] = ["-x", "-f", "-e", "wildcard", "dirname", "EXISTS"];

/// These commands move or read the file, and do not run it.
const FILE_COMMANDS: [&str; 14] = [
    "mv", "cp", "ln", "rm", "ls", "cat", "tee", "chmod", "chown", "install", "touch", "readlink",
    "realpath", "stat",
];

/// Replaces each full path to nvcc with a plain `nvcc`, in the build files that `command` leads to.
pub(super) fn rewrite(tree: &Tree, folder: &Path, command: &str, rewrite: &mut Rewrite) {
    let sources = reached(tree, folder, command);
    let of_qmake = sources.iter().filter(|it| is_of_qmake(&it.path));
    let of_qmake = crate::words::join(of_qmake.map(|it| &it.text.content), "\n");
    for source in &sources {
        let text = &source.text.content;
        // qmake's files include each other, and so share their variables.
        let assignments = match is_of_qmake(&source.path) {
            true => Some(&of_qmake),
            false => (!super::make::is_make_file(&source.path)).then_some(text),
        };
        let is_overridden = |line: &str| {
            let name = line.split([' ', '\t', ':', '?', '=']).next();
            let start = format!("{}=", name.unwrap_or_default());
            let mut given = rewrite.notes.make_variables.iter();
            given.any(|word| word.starts_with(&start))
        };
        let paths = text.match_indices(NVCC).filter_map(|(at, _)| {
            let path = full_path(text, at, assignments.map(String::as_str))?;
            let before = text[..path.start].rsplit('\n').next()?.trim();
            let lead = before.trim_end_matches(['"', '\'', ' ']);
            // `CMAKE_CUDA_COMPILER` stays, since the `cmake` module lets the cache override it instead.
            let stays = before.starts_with('#')
                || is_operand(lead)
                || TESTS.iter().any(|test| lead.ends_with(test))
                || lead.contains("CMAKE_CUDA_COMPILER") && !lead.contains("-D");
            (!stays && !is_overridden(before)).then_some(path)
        });
        for path in paths.collect::<Vec<_>>() {
            let (place, splice) = (source.at(path.start), (path, "nvcc".to_owned()));
            rewrite.set(place, "the compiler", "nvcc", vec![splice]);
        }
    }
}

/// Whether the path after `lead` in a shell line is the operand of a redirection or of a command such as `cp`.
fn is_operand(lead: &str) -> bool {
    let command = lead.rsplit([';', '|', '&', '(']).next().unwrap_or(lead);
    let mut words = command
        .split_whitespace()
        .map(|word| word.trim_start_matches(['@', '-']));
    let program = words.find(|word| !["sudo", "then", "else", "do", "COMMAND"].contains(word));
    lead.ends_with(['>', '<']) || program.is_some_and(|program| FILE_COMMANDS.contains(&program))
}

fn is_of_qmake(path: &Path) -> bool {
    files::has_extension(path, &["pro", "pri"])
}

/// The range of the path whose `/bin/nvcc` starts at `at`, if the path is hard-coded, or starts with a variable that
/// the text of `assignments` hard-codes. A Makefile has no such text, because its variable is overridden instead.
fn full_path(text: &str, at: usize, assignments: Option<&str>) -> Option<Range<usize>> {
    let is_in_path = |c: char| c.is_alphanumeric() || "/._-+~${}".contains(c);
    let end = at + NVCC.len();
    let word = text[..at].rsplit(|c| !is_in_path(c)).next()?;
    let start = at - word.len();
    if text[end..].starts_with(|c: char| is_in_path(c) && c != '}')
        || text[..start].ends_with([')', '`'])
    {
        return None;
    }
    let is_fixed = match word.split_once('$') {
        Some((_, rest)) => {
            let mut names = rest.split(|c: char| !c.is_alphanumeric() && c != '_');
            let after_name = assignments?
                .split(names.find(|name| !name.is_empty())?)
                .skip(1);
            // qmake allows spaces around the sign.
            let mut values = after_name
                .filter_map(|rest| rest.trim_start_matches([' ', '\t']).strip_prefix('='))
                .map(|rest| rest.trim_start_matches([' ', '\t', '"', '\'']));
            values.any(|value| value.starts_with(|c: char| c == '/' || c.is_alphabetic()))
        }
        None => word.starts_with('/'),
    };
    is_fixed.then_some(start..end)
}

/// The build files that `command` names, those that they name, and so on.
fn reached(tree: &Tree, folder: &Path, command: &str) -> Vec<Source> {
    let kinds = [&tree.make_files, &tree.cmake_scripts, &tree.scripts];
    let mut left: Vec<&PathBuf> = kinds.into_iter().flatten().collect();
    // A folder such as `.ci` sets up machines, and is no part of the build unless the user runs it.
    left.retain(|path| {
        let mut folders = crate::words::relative(path, folder)
            .iter()
            .map(|part| part.to_string_lossy());
        !folders.any(|name| name.starts_with('.') && !command.contains(&*name))
    });
    let (mut found, mut unread) = (Vec::new(), vec![command.to_owned()]);
    while let Some(text) = unread.pop() {
        let is_named = |path: &&PathBuf| {
            let (name, parent) = (files::name(path), path.parent().unwrap_or(folder));
            match IMPLIED.contains(&name) {
                true => parent == folder || text.contains(files::name(parent)),
                // `SUBDIRS = app` stands for `app/app.pro`.
                false => text.contains(name.trim_end_matches(".pro")),
            }
        };
        let named: Vec<_>;
        (named, left) = left.into_iter().partition(is_named);
        // An unreadable file is skipped, and left for the build to report.
        for source in named.into_iter().flat_map(|path| Source::read(path)) {
            let lines = source.text.content.lines();
            let code = lines.filter(|line| !line.trim_start().starts_with('#'));
            unread.push(crate::words::join(code, "\n"));
            found.push(source);
        }
    }
    found
}
