//! The Makefile beside a config: which settings it reads, and where it overrides them.

use std::path::{Path, PathBuf};

use super::make_syntax::{self as make, Operator};
use super::makefile_config::ARCH;
use crate::flags::read::NvccFlags;
use crate::host::{files, text::Text};

/// In the order that make tries them.
const NAMES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];

pub(super) fn find(folder: &Path) -> Option<PathBuf> {
    NAMES
        .iter()
        .map(|name| folder.join(name))
        .find(|path| path.is_file())
}

pub(crate) fn is_make_file(path: &Path) -> bool {
    let name = files::name(path).to_lowercase();
    name.contains("makefile") || name.ends_with(".mk")
}

/// False only where the folder has a Makefile and none of its make files names `variable`.
pub(super) fn may_use(folder: &Path, variable: &str) -> bool {
    let mentions =
        |path: &PathBuf| Text::read(path).is_ok_and(|text| text.content.contains(variable));
    let all = || files::walk(folder, files::is_project_folder).files;
    find(folder).is_none_or(|makefile| {
        mentions(&makefile) || all().iter().filter(|path| is_make_file(path)).any(mentions)
    })
}

/// The first line of the Makefile that names an architecture itself, other than as a default.
pub(super) fn own_architectures(folder: &Path) -> Option<String> {
    let path = find(folder)?;
    let text = Text::read(&path).ok()?;
    let included_at = text.content.find("include Makefile.config").unwrap_or(0);
    let mut defaults = make::assignments(&text.content);
    defaults.retain(|default| {
        default.name == ARCH
            && (default.operator == Operator::Default
                || default.condition.is_some()
                || default.lines.start < included_at)
    });
    let mut lines = make::logical_lines(&text.content)
        .into_iter()
        .filter(|lines| defaults.iter().all(|default| default.lines != *lines));
    lines.find_map(|lines| {
        let code = text.content[lines.clone()].split('#').next()?;
        let value = make::assignments(code)
            .first()
            .map_or(code, |assignment| &code[assignment.value.clone()]);
        let asked = *NvccFlags::read(make::words(value)).codes.last()?;
        let place = format!("{}:{}", files::name(&path), text.line_at(lines.start));
        Some(format!(
            "{place} asks for {asked} itself: put the output of `archfit flags` there"
        ))
    })
}
