//! What a CMake script has searched for in vain, where it then stops in words of its own.
//!
//! ```cmake
//! find_library(WAVES_LIB NAMES waves3)
//! if(NOT WAVES_LIB)
//!   message(FATAL_ERROR "No luck")
//! ```

use regex_lite::Regex;

use super::missing::{Kind, Missing};
use super::system::{BuildSystem, text_of};
use crate::diagnostic::Evidence;
use crate::rewrite::cmake::cache;

const SEARCH: &str =
    r#"(?i)\bfind_(library|path|file|program)\s*\(\s*(\w+)\s+(?:NAMES\s+)?"?([\w./+-]+)["\s)]"#;

/// The last search before the script's stop whose variable the nearest `if` tests, and that has found nothing.
pub(super) fn failed(log: &str, system: &dyn BuildSystem) -> Option<Missing> {
    let (index, heading, place) = log.lines().enumerate().find_map(|(index, line)| {
        let (place, command) = line
            .trim()
            .strip_prefix("CMake Error at ")?
            .split_once(" (")?;
        command
            .eq_ignore_ascii_case("message):")
            .then_some((index, line, place))
    })?;
    let (file, line) = place.rsplit_once(':')?;
    let script = text_of(&system.source_folder().join(file));
    let before: Vec<_> = script.lines().take(line.parse().ok()?).collect();
    let is_test = |line: &&&str| line.trim_start().to_lowercase().starts_with("if");
    let test = before.iter().rfind(is_test)?;
    let cache = text_of(&system.build_folder().join(cache::NAME));
    let (search, before) = (
        Regex::new(SEARCH).expect("the tests compile this"),
        before.join("\n"),
    );
    let found = search
        .captures_iter(&before)
        .filter(|it| test.contains(&it[2]) && cache.contains(&format!("={}-NOTFOUND", &it[2])));
    let found = found.last()?;
    let is_header = ["path", "file"]
        .iter()
        .any(|it| found[1].eq_ignore_ascii_case(it));
    Some(Missing {
        kind: if is_header { Kind::Header } else { Kind::Named },
        name: found[3].to_owned(),
        evidence: Evidence::in_log(index, heading),
    })
}
