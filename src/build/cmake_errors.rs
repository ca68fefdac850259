//! CMake's errors, and what the project's scripts say about their places.
//!
//! ```text
//! CMake Error at cmake/Waves.cmake:3 (message):
//!   No luck
//! Call Stack (most recent call first):
//!   CMakeLists.txt:8 (include)
//! ```

use std::path::{Path, PathBuf};

use super::missing::{Kind, Missing};
use super::pipeline::Pipeline;
use super::sources::may_be_unused;
use super::system::text_of;
use crate::diagnostic::Evidence;
use crate::host::files;
use crate::rewrite::cmake::{LISTS, Search, StoppedScripts, cache};
use crate::words;

/// The second is for errors in writing the build files, which have no line.
const HEADINGS: [&str; 2] = ["CMake Error at ", "CMake Error in "];
const MOST_MESSAGE_LINES: usize = 6;

pub(super) struct CmakeError<'a> {
    pub heading: Evidence,
    /// Such as `CMakeLists.txt:8`.
    pub place: &'a str,
    command: &'a str,
    /// The lines below the heading that belong to the error.
    pub body: Vec<&'a str>,
    /// The lines of the log that it takes up, counted from 0.
    lines: std::ops::RangeInclusive<usize>,
}

impl<'a> CmakeError<'a> {
    pub(super) fn all(log: &'a str) -> impl Iterator<Item = Self> {
        let mut lines = log.lines().enumerate();
        std::iter::from_fn(move || {
            let (index, line, (place, command)) = lines.find_map(|(index, line)| {
                let mut headings = HEADINGS.iter();
                let rest = headings.find_map(|it| line.trim().strip_prefix(it))?;
                Some((index, line, rest.rsplit_once(" (").unwrap_or((rest, ""))))
            })?;
            let is_inside = |line: &&str| {
                line.is_empty()
                    || line.starts_with("  ") && !HEADINGS.iter().any(|it| line.contains(it))
                    || line.starts_with("Call Stack")
            };
            let body: Vec<_> = lines.clone().map(|it| it.1).take_while(is_inside).collect();
            Some(Self {
                heading: Evidence::in_log(index, line),
                place: place.trim_end_matches(':'),
                command: command.trim_end_matches([')', ':']),
                lines: index..=index + body.len(),
                body,
            })
        })
    }

    /// The error that the line at `index` is a part of, or else the next, as a script may print its reason before it stops.
    pub(super) fn around(log: &'a str, index: usize) -> Option<Self> {
        Self::all(log).find(|it| *it.lines.end() >= index)
    }

    /// The first of the project's own places in the error [`Self::around`] the line at `index`.
    pub(super) fn own_place_around(log: &'a str, index: usize) -> Option<String> {
        Some(Self::around(log, index)?.own_places().next()?.to_owned())
    }

    pub(super) fn holds(&self, index: usize) -> bool {
        self.lines.contains(&index)
    }

    pub(super) fn message(&self) -> String {
        let lines = self.body.iter().take(MOST_MESSAGE_LINES);
        let lines = lines.take_while(|it| !it.starts_with("Call Stack"));
        words::join(lines.flat_map(|it| it.split_whitespace()), " ")
    }

    /// Its place and then those of its callers, apart from CMake's own modules.
    pub(super) fn own_places(&self) -> impl Iterator<Item = &'a str> {
        let callers = self
            .body
            .iter()
            .skip_while(|it| !it.starts_with("Call Stack"));
        let callers = callers.filter_map(|it| Some(it.strip_prefix("  ")?.rsplit_once(" (")?.0));
        let places = std::iter::once(self.place).chain(callers);
        places.filter(|it| Path::new(it).is_relative())
    }
}

fn missing(search: &Search<'_>, evidence: Evidence) -> Missing {
    let kind = if search.is_for_a_header {
        Kind::Header
    } else {
        Kind::Named
    };
    Missing {
        kind,
        name: search.name.to_owned(),
        evidence,
    }
}

/// CMake must know the flag for each standard of CUDA's, and that for C++20 came only with 3.25.2.
fn unknown_standard(log: &str) -> Option<Missing> {
    let error =
        CmakeError::all(log).find(|it| it.message().contains("language dialect \"CUDA2"))?;
    Some(Missing {
        kind: Kind::NewerTool,
        name: "CMake".to_owned(),
        evidence: error.heading,
    })
}

impl Pipeline<'_> {
    pub(super) fn cmake_scripts(&self) -> StoppedScripts {
        let known = &self.job.project.tree.cmake_scripts;
        StoppedScripts::read(&self.system.source_folder(), known)
    }

    fn script_line(&self, place: &str) -> Option<(PathBuf, usize)> {
        let (file, line) = place.rsplit_once(':')?;
        Some((self.system.source_folder().join(file), line.parse().ok()?))
    }

    /// What the scripts have searched for in vain, where the log shows only a variable, or words of the script's own.
    pub(super) fn failed_searches(&self, log: &str) -> Vec<Missing> {
        let lines = log.lines().enumerate();
        let mut listed = lines
            .skip_while(|(_, it)| !it.contains("they are set to NOTFOUND"))
            .peekable();
        if listed.peek().is_none() {
            return Vec::from_iter(
                unknown_standard(log).or_else(|| self.search_before_message(log)),
            );
        }
        let scripts = self.cmake_scripts();
        let of_line = |(index, line): (usize, &str)| {
            // CMake takes a variable among the include folders for a relative path, and prints it in full.
            let variable = line.trim_end_matches(" (ADVANCED)").rsplit('/').next()?;
            let search = scripts.search_into(variable)?;
            Some(missing(&search, Evidence::in_log(index, line)))
        };
        listed.filter_map(of_line).collect()
    }

    fn search_before_message(&self, log: &str) -> Option<Missing> {
        let error = CmakeError::all(log).find(|it| it.command.eq_ignore_ascii_case("message"))?;
        let (file, line) = self.script_line(error.place)?;
        let (scripts, cache) = (
            self.cmake_scripts(),
            text_of(&self.system.build_folder().join(cache::NAME)),
        );
        let mut searches = scripts.searches_tested_at(&file, line).into_iter();
        let search = searches.find(|it| cache.contains(&format!("={}-NOTFOUND", it.variable)))?;
        Some(missing(&search, error.heading))
    }

    /// Returns `BUILD_TESTS=OFF` if the compiler's `message` is about a test or an example that CMake then leaves out.
    pub(super) fn switch_for_source(&self, message: &str) -> Option<String> {
        let place = self.place_in(message)?;
        let source = Some(Path::new(place.rsplit_once(':')?.0)).filter(|it| may_be_unused(it))?;
        let mut lists = source.ancestors().map(|it| self.root.join(it).join(LISTS));
        let lists = lists.find(|it| it.is_file())?;
        let text = text_of(&lists);
        let line_with = |word: &str| text.lines().position(|it| it.contains(word));
        let is_for_tests = may_be_unused(words::relative(&lists, self.root));
        // Such a folder's own script may find its sources by a pattern.
        let line = line_with(files::name(source)).or(line_with("add_").filter(|_| is_for_tests))?;
        let scripts = self.cmake_scripts();
        let name = scripts.option_around(&lists, line + 1)?;
        words::is_plain_name(name).then(|| format!("{name}=OFF"))
    }

    /// Returns `WITH_X=OFF` if CMake would not come to `error` with that option off.
    pub(super) fn switch_before(&self, error: &CmakeError<'_>) -> Option<String> {
        let scripts = self.cmake_scripts();
        error.own_places().find_map(|place| {
            let (file, line) = self.script_line(place)?;
            let name = scripts
                .option_around(&file, line)
                .filter(|it| words::is_plain_name(it))?;
            Some(format!("{name}=OFF"))
        })
    }
}
