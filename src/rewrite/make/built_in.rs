//! Makefiles that set `CXX = nvcc`, and leave the compiling or the linking to make's built-in rules.

use std::collections::HashSet;

use super::flag_line::FlagLine;
use super::flow::Flow;
use super::recipes::{self, IsNvcc};
use super::unit::MakeUnit;
use super::{delivery, syntax};
use crate::nvcc::options;
use crate::rewrite::changes::Rewrite;
use crate::rewrite::spelled::Spelled;

/// For C++ and for C: the variables that make's built-in rule uses, compiler first, and those that hold its commands.
const RULES: [([&str; 4], [&str; 4]); 2] = [
    (
        ["CXX", "CXXFLAGS", "CPPFLAGS", "TARGET_ARCH"],
        ["COMPILE.cc", "COMPILE.cpp", "LINK.cc", "LINK.cpp"],
    ),
    (
        ["CC", "CFLAGS", "CPPFLAGS", "TARGET_ARCH"],
        ["COMPILE.c", "LINK.c", "COMPILE.s", "LINK.o"],
    ),
];

/// The variables of each built-in rule that makes nvcc compile CUDA. make has no rule for `.cu` files, so this needs
/// either `-x cu` or a recipe that uses a built-in command such as `$(COMPILE.cc)`.
fn compiling_cuda(unit: &MakeUnit) -> impl Iterator<Item = &'static [&'static str; 4]> {
    let compiles = |(variables, commands): &&([&str; 4], [&str; 4])| {
        let mut values = unit.lines_of(variables[0]);
        if !values.any(|line| nvcc_in(unit, line.text()).is_some()) {
            return false;
        }
        // `-x cu` may be given for single targets, as in `k.o: CXXFLAGS += -x cu`.
        let lines = unit.lines.iter().filter(|line| line.rule().is_none());
        let is_for_the_rule = |line: &&super::unit::Line| {
            let whole = &line.source().text.content[line.lines.clone()];
            variables.iter().any(|name| whole.contains(name))
        };
        let words = lines
            .filter(is_for_the_rule)
            .flat_map(|line| syntax::words(line.text()));
        let words = recipes::words_behind(unit, &words.collect::<Vec<_>>());
        words.iter().any(|word| recipes::says_cuda(word))
            || commands.iter().any(|name| unit.refers_to(name))
    };
    let compiling = RULES.iter().filter(compiles);
    compiling.map(|(variables, _)| variables)
}

/// Finds nvcc in the value of a compiler variable. A launcher such as ccache may come before it.
fn nvcc_in<'t>(unit: &MakeUnit, value: &'t str) -> Option<&'t str> {
    let mut first = syntax::words(value).into_iter().take(2);
    first.find(|word| recipes::is_nvcc(unit, word, 0) == IsNvcc::Always)
}

pub(super) fn compiles_cuda(unit: &MakeUnit) -> bool {
    compiling_cuda(unit).next().is_some()
}

/// The variables of the built-in rule that links, if it makes nvcc link relocatable code, as it does for `app: app.o`
/// with no recipe. That link generates the code for the GPU.
fn linking_device_code(unit: &MakeUnit) -> Option<&'static [&'static str; 4]> {
    const VARIABLES: [&str; 4] = ["CC", "LDFLAGS", "LDLIBS", "TARGET_ARCH"];
    let mut words = unit
        .lines
        .iter()
        .flat_map(|line| syntax::words(line.text()));
    let is_nvcc = unit
        .lines_of(VARIABLES[0])
        .any(|line| nvcc_in(unit, line.text()).is_some());
    if !is_nvcc || !words.any(options::is_relocatable) {
        return None;
    }
    let with_recipe: HashSet<_> = unit.lines.iter().filter_map(|line| line.rule()).collect();
    if with_recipe.iter().any(|it| it.starts_with("%:")) {
        return None;
    }
    let is_built_in = |rule: &str| {
        let rule = unit.expand(rule)?;
        let (target, inputs) = rule.split_once(':')?;
        let object = format!("{}.o", target.trim());
        Some(inputs.split_whitespace().any(|it| it == object))
    };
    let mut bare = unit.rules().filter(|it| !with_recipe.contains(it));
    bare.any(|it| is_built_in(it) == Some(true))
        .then_some(&VARIABLES)
}

pub(super) fn needs_flags(unit: &MakeUnit) -> bool {
    compiles_cuda(unit) || linking_device_code(unit).is_some()
}

/// Adds the flags after nvcc in `CXX` or `CC` itself, because `CXXFLAGS` may also go to other compilers.
pub(super) fn fill(
    flow: &Flow<'_>,
    edited: &MakeUnit,
    settled: &HashSet<&str>,
    rewrite: &mut Rewrite,
) {
    let unit = flow.unit;
    for variables in compiling_cuda(unit).chain(linking_device_code(unit)) {
        if delivery::any_has_flags(edited, settled, variables) {
            continue;
        }
        let lines = unit.lines_of(variables[0]);
        for line in lines.filter(|line| FlagLine::new(unit, line).flags.is_empty()) {
            let Some(nvcc) = nvcc_in(unit, line.text()) else {
                continue;
            };
            if let Some(spelled) = Spelled::new(
                rewrite.plan.clone(),
                flow.output_of(variables[0]),
                line.place(),
                rewrite,
            ) {
                let (end, flags) = (line.source().text.place_of(nvcc).end, spelled.text());
                let splice = (end..end, format!(" {flags}"));
                rewrite.set(line.place(), variables[0], &flags, vec![splice]);
            }
        }
    }
}
