//! Lines that give a variable with architecture flags another value for some builds, as `debug: FLAGS = -G` and
//! `$(MAKE) FLAGS="-G"` do.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex_lite::Regex;

use super::flag_line::{FlagLine, recipe_commands};
use super::flow::{BUILT_IN, Flow};
use super::recipes::{self, IsNvcc};
use super::syntax::{self, Kind, Operator};
use crate::nvcc::{Output, gencode};
use crate::rewrite::changes::Rewrite;
use crate::rewrite::spelled::Spelled;

static ARGUMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\s(\w+)=("[^"]*"|'[^']*'|[\w.+=-]*(?:\s|$))"#).expect("the pattern is valid")
});

struct Override<'u> {
    parsed: &'u FlagLine<'u>,
    name: &'u str,
    value: &'u str,
}

fn overrides_in<'u>(parsed: &'u FlagLine<'u>) -> Vec<Override<'u>> {
    let text = parsed.line.text();
    let is_own_make = !["-C", "-f", "--directory", "cd ", "echo", "printf"]
        .iter()
        .any(|it| text.contains(it));
    let found = if parsed.line.kind == Kind::Rule {
        let assignment = text.split_once(':').and_then(|it| syntax::assignment(it.1));
        let set = assignment.filter(|it| it.1 == Operator::Set);
        Vec::from_iter(set.map(|(name, _, value)| (name, value)))
    } else if parsed.line.rule().is_some() && parsed.line.runs_make() && is_own_make {
        let arguments = ARGUMENT.captures_iter(text).map(|it| it.extract().1);
        Vec::from_iter(arguments.map(|[name, value]| (name, value.trim_end())))
    } else {
        Vec::new()
    };
    Vec::from_iter(found.into_iter().map(|(name, value)| Override {
        parsed,
        name,
        value,
    }))
}

/// Adds the flags to each such value that lacks them, if only nvcc gets the variable.
pub(super) fn fill(flow: &Flow<'_>, rewrite: &mut Rewrite) {
    // The stand-in for nvcc gives every call its flags.
    if rewrite.tools.is_building() {
        return;
    }
    let unit = flow.unit;
    let all: Vec<_> = flow.lines.iter().flat_map(overrides_in).collect();
    let (carriers, overridden): (HashSet<_>, HashSet<_>) = (
        flow.carriers().collect(),
        all.iter().map(|it| it.name).collect(),
    );
    // make's built-in rules give their variables to other compilers.
    let is_carrier = |name: &str| carriers.contains(name) && !BUILT_IN.contains(&name);
    let mut for_nvcc_alone = HashMap::new();
    if overridden.iter().any(|it| is_carrier(it)) {
        for command in recipe_commands(unit).filter(|it| !it.line.runs_make()) {
            // Where the compiler is overridden too, the value may be meant for a build without CUDA.
            let is_nvcc = recipes::nvcc_in(unit, &command).is_some_and(|(word, answer)| {
                answer == IsNvcc::Always && unit.used_by([word]).is_disjoint(&overridden)
            });
            for name in unit.used_by(command.words.iter().copied()) {
                *for_nvcc_alone.entry(name).or_insert(true) &= is_nvcc;
            }
        }
    }
    let mut outputs = HashMap::new();
    for Override {
        parsed,
        name,
        value,
    } in all.iter().filter(|it| is_carrier(it.name))
    {
        let words = syntax::words(value.trim_matches(['"', '\'']));
        let has_flags = !gencode::flags(&words).is_empty()
            || gencode::mentions_flags(value)
            || syntax::references(value).any(|it| carriers.contains(it));
        if has_flags || for_nvcc_alone.get(name) != Some(&true) {
            continue;
        }
        let of_users = *outputs.entry(name).or_insert_with(|| flow.output_of(name));
        let (plan, place) = (rewrite.plan.clone(), parsed.line.place());
        let Some(spelled) = Spelled::new(plan, of_users.max(Output::of(words)), place, rewrite)
        else {
            continue;
        };
        let flags = spelled.text();
        let new = match value.chars().next() {
            _ if parsed.line.kind == Kind::Rule => format!("{value} {flags}"),
            Some(quote @ ('"' | '\'')) => format!("{} {flags}{quote}", &value[..value.len() - 1]),
            _ => format!("\"{value} {flags}\""),
        };
        rewrite.set(place, name, &flags, vec![(parsed.place_of(value), new)]);
    }
}
