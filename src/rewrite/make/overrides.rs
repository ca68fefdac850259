//! Lines that give a variable with architecture flags another value for some builds, as `debug: FLAGS = -G` and
//! `$(MAKE) FLAGS="-G"` do.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::flag_line::FlagLine;
use super::flow::Flow;
use super::recipes::{self, IsNvcc};
use super::syntax::{self, Kind, Operator};
use crate::nvcc::gencode;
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
    let is_here = !["-C", "-f", "cd "].iter().any(|it| text.contains(it));
    let found = if parsed.line.kind == Kind::Rule {
        let assignment = text.split_once(':').and_then(|it| syntax::assignment(it.1));
        let set = assignment.filter(|it| it.1 == Operator::Set);
        Vec::from_iter(set.map(|(name, _, value)| (name, value)))
    } else if parsed.line.rule().is_some() && parsed.line.runs_make() && is_here {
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
    let is_carrier = |name: &str| flow.carriers().any(|it| it == name);
    // Where the compiler is overridden too, the value may be meant for a build without CUDA.
    let is_for_nvcc = |command: &FlagLine<'_>| {
        recipes::nvcc_in(unit, command).is_some_and(|(word, answer)| {
            let used = unit.used_by([word]);
            answer == IsNvcc::Always && !all.iter().any(|it| used.contains(it.name))
        })
    };
    for Override {
        parsed,
        name,
        value,
    } in all.iter().filter(|it| is_carrier(it.name))
    {
        let words = syntax::words(value.trim_matches(['"', '\'']));
        let has_flags = !gencode::flags(&words).is_empty()
            || gencode::mentions_flags(value)
            || syntax::references(value).any(is_carrier);
        let mut users: Vec<_> = super::flag_line::recipe_commands(unit).collect();
        users.retain(|it| {
            unit.used_by(it.words.iter().copied()).contains(name) && !it.line.runs_make()
        });
        if has_flags || users.is_empty() || !users.iter().all(is_for_nvcc) {
            continue;
        }
        let (plan, place) = (rewrite.plan.clone(), parsed.line.place());
        let Some(spelled) = Spelled::new(plan, flow.output_of(name), place, rewrite) else {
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
