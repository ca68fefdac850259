//! What a project's CMake scripts say about a command at which CMake has stopped.

use std::path::{Path, PathBuf};

use super::scripts::{Call, LISTS, Scripts};
use crate::host::files;

/// A project's scripts, to be asked about the places in CMake's messages.
pub(crate) struct StoppedScripts(Scripts);

/// A call such as `find_library(VARIABLE NAMES name)`.
pub(crate) struct Search<'s> {
    pub variable: &'s str,
    pub name: &'s str,
    pub is_for_a_header: bool,
}

impl<'s> Search<'s> {
    fn of(call: Call<'s>) -> Option<Self> {
        let mut words = call.texts().filter(|it| *it != "NAMES");
        let (variable, name) = (words.next()?, words.next().filter(|it| !it.contains('$'))?);
        let (name, is_for_a_header) = match call.name() {
            "find_path" | "find_file" => (name, true),
            "find_library" => {
                let name = name.strip_prefix("lib").unwrap_or(name);
                (name.trim_end_matches(".so").trim_end_matches(".a"), false)
            }
            "find_program" => (name, false),
            _ => return None,
        };
        Some(Self {
            variable,
            name,
            is_for_a_header,
        })
    }
}

impl StoppedScripts {
    /// `known` lists the project's scripts.
    pub(crate) fn read(root: &Path, known: &[PathBuf]) -> Self {
        Self(Scripts::read(root, None, known).unwrap_or_default())
    }

    fn call_at(&self, file: &Path, line: usize) -> Option<Call<'_>> {
        let file = files::tidy(file);
        let mut calls = self.0.calls().filter(|it| it.source().path == file);
        let last_line = |call: &Call<'_>| {
            call.source().text.content[..call.range().end]
                .lines()
                .count()
        };
        calls.find(|call| last_line(call) >= line)
    }

    /// The searches before the command at `line` whose results the `if` around it tests, the latest first.
    pub(crate) fn searches_tested_at(&self, file: &Path, line: usize) -> Vec<Search<'_>> {
        let Some(stop) = self.call_at(file, line) else {
            return Vec::new();
        };
        let test = stop.blocks().find(|it| it.name().ends_with("if"));
        let is_tested = |variable: &str| test.is_some_and(|it| it.code().contains(variable));
        let earlier = self.0.calls().filter(|it| {
            std::ptr::eq(it.source(), stop.source()) && it.range().start < stop.range().start
        });
        let searches = earlier.filter_map(Search::of);
        let mut searches: Vec<_> = searches.filter(|it| is_tested(it.variable)).collect();
        searches.reverse();
        searches
    }

    pub(crate) fn search_into(&self, variable: &str) -> Option<Search<'_>> {
        let mut searches = self.0.calls().filter_map(Search::of);
        searches.find(|it| it.variable == variable)
    }

    /// The line of the `project` command that names its languages, if no script turns `language` on.
    pub(crate) fn project_without(&self, language: &str) -> Option<usize> {
        let enables = |it: &Call<'_>| matches!(it.name(), "project" | "enable_language");
        let mut calls = self.0.calls().filter(enables);
        // A `project` that names no language turns C and C++ on.
        let names_one = |it: Call<'_>| ["C", "CXX", "CUDA"].iter().any(|name| it.has(name));
        if calls.any(|it| it.has(language) || !names_one(it) && it.name() == "project") {
            return None;
        }
        let project = self.0.top_calls().find(|it| it.name() == "project")?;
        let before = &project.source().text.content[..project.range().start];
        Some(before.matches('\n').count() + 1)
    }

    /// The options of the top script that are off unless the user turns them on.
    pub(crate) fn options_that_are_off(&self) -> Vec<&str> {
        let is_off = |it: &Call<'_>| it.name() == "option" && !it.may_be_on();
        let off = self.0.top_calls().filter(is_off);
        off.filter_map(Call::first).collect()
    }

    /// The `option` that must be on for CMake to reach the command at `line`, or to enter the folder that it is in.
    pub(crate) fn option_around(&self, file: &Path, line: usize) -> Option<&str> {
        let mut call = self.call_at(file, line)?;
        loop {
            if let Some(name) = self.option_of(call) {
                return Some(name);
            }
            let lists = &call.source().path;
            let adds_it = |it: &Call<'_>| {
                let (parent, added) = (it.source().folder(), it.first().unwrap_or_default());
                // Each step goes up a folder, so this ends.
                parent != call.source().folder()
                    && lists.starts_with(parent)
                    && files::tidy(&parent.join(added).join(LISTS)) == *lists
            };
            call = self.0.named("add_subdirectory").find(adds_it)?;
        }
    }

    fn option_of<'s>(&self, call: Call<'s>) -> Option<&'s str> {
        let inner = std::iter::once(call).chain(call.blocks());
        inner.zip(call.blocks()).find_map(|(inner, block)| {
            // An `else` is not inside its `if`, though that is its parent.
            let is_inside = block.name() == "if" && !inner.name().starts_with("else");
            let name = block
                .variables()
                .next()
                .filter(|_| is_inside && block.arguments().len() == 1)?;
            // Building without CUDA is no cure.
            let has = |words: &[&str]| words.iter().any(|it| name.to_uppercase().contains(it));
            let is_of_cuda = has(&["CUDA", "GPU"]) && !has(&["TEST", "EXAMPLE", "BENCH"]);
            let is_option = self.0.named("option").any(|it| it.first() == Some(name));
            // A `set` of the same name would override the user's choice.
            (is_option && !is_of_cuda && self.0.assignments(name).is_empty()).then_some(name)
        })
    }
}
