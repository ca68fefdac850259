//! Recipes that call nvcc with no architecture at all.

use std::collections::HashSet;

use super::delivery;
use super::flag_line::FlagLine;
use super::flow::Flow;
use super::syntax::{self, Operator};
use super::unit::MakeUnit;
use crate::nvcc::{Output, options};
use crate::rewrite::changes::Rewrite;
use crate::rewrite::spelled::Spelled;

const LONGEST_CHAIN: u32 = 4;
/// A variable with more assignments is a list of files, not a compiler.
const MOST_VALUES: usize = 16;

/// Whether a word of a recipe expands to nvcc.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum IsNvcc {
    Never,
    /// Only in some builds, as with a `$(CC)` that one branch sets to nvcc and another to g++.
    Sometimes,
    Always,
}

/// The word of a recipe's command that runs nvcc on some file.
pub(super) fn nvcc_in<'u>(unit: &MakeUnit, command: &FlagLine<'u>) -> Option<(&'u str, IsNvcc)> {
    unit.is_command(command.line).then_some(())?;
    let judged = command
        .words
        .iter()
        .map(|word| is_nvcc(unit, word.trim_start_matches(['@', '-', '+']), 0));
    let (at, answer) = judged
        .enumerate()
        .find(|(_, answer)| *answer != IsNvcc::Never)?;
    let is_file = |word: &str| ["-o", "-c", "$<", "$^"].contains(&word) || word.ends_with(".cu");
    words_behind(unit, &command.words[at..])
        .into_iter()
        .any(is_file)
        .then_some((command.words[at], answer))
}

/// Whether an nvcc call only links object files, and compiles nothing.
pub(super) fn is_a_link(unit: &MakeUnit, command: &FlagLine<'_>) -> bool {
    let rule = command.line.rule().unwrap_or_default();
    let inputs = syntax::words(rule.split_once(':').map_or("", |(_, inputs)| inputs));
    let words = words_behind(unit, &[&command.words[..], &inputs].concat());
    let is_object = |word: &&str| word.trim_end_matches([')', '}']).ends_with(".o");
    let is_cuda = |word: &&str| word.contains(".cu") && !is_object(word) || says_cuda(word);
    let compiles = options::only_compiles(&command.words);
    // `OBJECTS = $(SOURCES:.cu=.o)` leads to the sources, though none of them is passed.
    let named = command.words.iter().chain(&inputs);
    let passes_sources = named.clone().any(is_cuda)
        || named
            .map(|word| words_behind(unit, &[word]))
            .any(|behind| behind.iter().any(is_cuda) && !behind.iter().any(is_object));
    words.iter().any(is_object) && !compiles && !passes_sources
}

/// Whether a word is the end of nvcc's `-x cu`, which compiles a file as CUDA whatever its extension.
pub(super) fn says_cuda(word: &str) -> bool {
    matches!(word, "cu" | "-x=cu" | "--x=cu")
}

/// Returns `words`, together with the words in the value of every variable that they use.
pub(super) fn words_behind<'u>(unit: &'u MakeUnit, words: &[&'u str]) -> Vec<&'u str> {
    let lines = unit
        .used_by(words.iter().copied())
        .into_iter()
        .flat_map(|name| unit.lines_of(name));
    lines
        .flat_map(|line| syntax::words(line.text()))
        .chain(words.iter().copied())
        .collect()
}

pub(super) fn is_nvcc(unit: &MakeUnit, word: &str, depth: u32) -> IsNvcc {
    let word = word.trim_matches('"');
    let variable = word
        .rfind('$')
        .and_then(|start| syntax::inside(&word[start..]))
        .filter(|name| !name.contains(' ') && depth < LONGEST_CHAIN);
    let Some(name) = variable else {
        // This also matches `$(shell which nvcc)`.
        let is_named = word
            .split([' ', '(', ')', '`'])
            .any(|part| matches!(part.rsplit('/').next(), Some("nvcc" | "nvcc.exe")));
        let is_program =
            !word.contains(' ') || word.contains("which ") || word.contains("command -v ");
        return if is_named && is_program && !word.contains('|') {
            IsNvcc::Always
        } else {
            IsNvcc::Never
        };
    };
    let values = unit
        .lines_of(name)
        .take(MOST_VALUES)
        .filter(|line| !line.is(Operator::Append));
    let of_value = |text| {
        let first = syntax::words(text).into_iter().take(2);
        first.map(|word| is_nvcc(unit, word, depth + 1)).max()
    };
    let answers = values.map(
        |line| match of_value(line.text()).unwrap_or(IsNvcc::Never) {
            IsNvcc::Never if name == "NVCC" && line.text().contains('$') => IsNvcc::Always,
            answer => answer,
        },
    );
    let unset = if name == "NVCC" {
        IsNvcc::Always
    } else {
        IsNvcc::Never
    };
    answers
        .reduce(|a, b| if a == b { a } else { IsNvcc::Sometimes })
        .unwrap_or(unset)
}

/// Adds the flags to nvcc calls that would still use the default architecture in the `edited` Makefile. If other calls
/// have flags and no code is relocatable, only the calls that compile CUDA get them.
pub(super) fn fill(
    flow: &Flow<'_>,
    edited: &MakeUnit,
    settled: &HashSet<&str>,
    rewrite: &mut Rewrite,
) {
    let unit = flow.unit;
    let recipes = flow.lines.iter().filter(|it| unit.is_command(it.line));
    let commands = recipes.flat_map(FlagLine::commands);
    let with_state = commands.zip(delivery::commands_with_flags(edited, settled));
    let calls: Vec<_> = with_state
        .filter_map(|(command, has_flags)| Some((nvcc_in(unit, &command)?, command, has_flags)))
        .collect();
    let mut all_words = flow.lines.iter().flat_map(|it| &it.words);
    let fills_all = calls.iter().all(|(_, _, has_flags)| !has_flags)
        || all_words.any(|word| options::is_relocatable(word));
    let has_any_flags =
        flow.carriers().next().is_some() || flow.lines.iter().any(|parsed| parsed.has_flags());
    for ((nvcc, answer), command, _) in calls.iter().filter(|(_, _, has_flags)| !has_flags) {
        let words = words_behind(unit, &command.words);
        let rule = command.line.rule().unwrap_or_default();
        let in_rule = rule.split([' ', '\t', ':', ')']);
        let mut named = command.words.iter().copied().chain(in_rule);
        let is_cuda = named.any(|word| word.trim_end_matches(';').ends_with(".cu"))
            || words.iter().any(|word| says_cuda(word));
        // The sources of a `define` are its caller's.
        if !fills_all && !is_cuda && command.line.rule().is_some() {
            continue;
        }
        let (plan, place) = (rewrite.plan.clone(), command.place());
        let Some(spelled) = Spelled::new(plan, Output::of(words), place, rewrite) else {
            continue;
        };
        let (end, flags) = (command.place_of(nvcc).end, spelled.text());
        if *answer == IsNvcc::Always {
            rewrite.set(place, "nvcc", &flags, vec![(end..end, format!(" {flags}"))]);
        } else if !has_any_flags {
            rewrite.obstruct_at(place, format!("`{nvcc}` is nvcc only in some builds, so it was left; in those it needs: {flags}"));
        }
    }
}
