//! Writing the plan into the variables and recipes that hold architecture flags.

use super::flag_line::FlagLine;
use super::flow::Flow;
use super::syntax::{self, Operator};
use super::unit::Line;
use crate::host::env;
use crate::host::text::Splice;
use crate::nvcc::gencode;
use crate::rewrite::changes::Rewrite;
use crate::rewrite::source::Source;
use crate::rewrite::spelled::Spelled;

impl Spelled {
    fn is_on(&self, site: &FlagLine<'_>) -> bool {
        self.plan.is_built_by(&site.flags)
    }

    fn put_on(&self, site: &FlagLine<'_>, name: &str, rewrite: &mut Rewrite) {
        let splices = if self.is_on(site) {
            Vec::new()
        } else {
            site.replace(&self.flags)
        };
        rewrite.set(site.place(), name, &self.text(), splices);
    }
}

/// Replaces the flags in a recipe, a `define` or a target-specific variable.
pub(super) fn set_in_place(site: &FlagLine<'_>, rewrite: &mut Rewrite) {
    for command in site
        .commands()
        .iter()
        .filter(|command| !command.flags.is_empty())
    {
        let (listed, place) = (command.codes(), command.place());
        let wanted = rewrite.wanted(&listed, place.source);
        if !rewrite.keeps_own(place, &listed, &wanted.gencode().join(" "))
            && let Some(spelled) = Spelled::new(wanted, command.output(), place, rewrite)
        {
            spelled.put_on(command, site.line.name().unwrap_or("nvcc"), rewrite);
        }
    }
}

/// Gives a variable the plan's flags and no others, whichever branches make takes. If the variable is never assigned,
/// an assignment is added to the file `home`.
pub(super) fn set_variable(flow: &Flow<'_>, name: &str, home: &Source, rewrite: &mut Rewrite) {
    let mut sites = flow.winning(name);
    let instead = rewrite.plan.gencode().join(" ");
    let listed: Vec<_> = sites.iter().flat_map(|site| site.codes()).collect();
    let Some(&first) = sites
        .iter()
        .find(|site| !site.flags.is_empty())
        .or(sites.first())
    else {
        return super::append(home, name, &instead, rewrite);
    };
    if rewrite.keeps_own(first.line.place(), &listed, &instead) {
        return;
    }
    let wanted = rewrite.wanted(&listed, first.line.source());
    let Some(spelled) = Spelled::new(wanted, flow.output_of(name), first.line.place(), rewrite)
    else {
        return;
    };
    note_overrides(
        name,
        &sites,
        |value| {
            spelled
                .plan
                .is_listed_as(&gencode::codes(&gencode::flags(&syntax::words(value))))
        },
        rewrite,
    );
    let is_one_list = sites
        .iter()
        .all(|site| site.line.branch.is_none() && !site.is_vague())
        && sites[1..].iter().all(|site| is_append(site));
    if is_one_list && spelled.plan.is_listed_as(&listed) {
        return rewrite.set(first.line.place(), name, &spelled.text(), Vec::new());
    }

    let Placement { carriers, new_line } = Placement::choose(flow, name, &sites, first);
    if let Some((line, (range, lead))) = new_line {
        let text = format!("{lead} {}{}", spelled.text(), line.source().text.newline());
        rewrite.set(
            line.source().at(range.start),
            name,
            &spelled.text(),
            vec![(range, text)],
        );
    }
    sites.retain(|site| !site.flags.is_empty() || !flow.is_fed(site));
    for site in sites {
        if carriers.iter().any(|carrier| std::ptr::eq(*carrier, site))
            || !is_append(site) && !site.flags.is_empty()
        {
            spelled.put_on(site, name, rewrite);
        } else if !site.flags.is_empty() && !spelled.is_on(site) {
            rewrite.clear(site.line.place(), name, site.replace(&[]));
        }
    }
}

fn is_append(site: &FlagLine<'_>) -> bool {
    site.line.operator() == Some(Operator::Append)
}

/// The assignments of a variable that get the plan's flags. Its other appends lose their architecture flags.
struct Placement<'s, 'u> {
    carriers: Vec<&'s FlagLine<'u>>,
    /// A line to insert, if needed: an existing line in the same file, and the splice that starts the new assignment.
    new_line: Option<(&'u Line, Splice)>,
}

impl<'s, 'u> Placement<'s, 'u> {
    fn choose(
        flow: &Flow<'u>,
        name: &str,
        sites: &[&'s FlagLine<'u>],
        first: &'s FlagLine<'u>,
    ) -> Self {
        let in_place = |carriers| Self {
            carriers,
            new_line: None,
        };
        let has_flags = |site: &&FlagLine<'u>| !site.flags.is_empty();
        let sets: Vec<_> = sites
            .iter()
            .copied()
            .filter(|site| !is_append(site))
            .collect();
        let after_sets = &sites[sites
            .iter()
            .rposition(|site| !is_append(site))
            .map_or(0, |last| last + 1)..];
        let is_always_set = sets.iter().any(|set| {
            let in_file = sets
                .iter()
                .filter(|other| std::rc::Rc::ptr_eq(&other.line.file, &set.line.file));
            set.line
                .file
                .syntax
                .always_takes(in_file.map(|other| other.line.branch))
        });
        let is_list = name == super::ARCH || flow.pure.contains_key(name);
        let sets_carry = is_list || sets.iter().all(|set| has_flags(set) || flow.is_fed(set));
        let anchor = after_sets
            .iter()
            .copied()
            .find(|site| site.line.branch.is_none() && (is_list || has_flags(site)));
        let is_for_nvcc = ["NV", "CU", "GPU", "GENCODE", "ARCH"]
            .iter()
            .any(|part| name.to_uppercase().contains(part));
        let forced = if sites.iter().any(|site| site.line.has_modifier("override")) {
            "override "
        } else {
            ""
        };
        let block = |site: &FlagLine<'u>| site.line.file.syntax.block_of(site.line);

        if sets_carry && is_always_set {
            in_place(sets)
        } else if let Some(anchor) = anchor {
            in_place(vec![anchor])
        } else if is_list {
            let is_default = !sets.is_empty()
                && sets
                    .iter()
                    .all(|set| set.line.operator() == Some(Operator::Default));
            let (start, operator) = (block(sites[0]).start, if is_default { "?=" } else { ":=" });
            Self {
                carriers: sets,
                new_line: Some((sites[0].line, (start..start, format!("{name} {operator}")))),
            }
        } else if is_for_nvcc && (sets.is_empty() || !sets_carry) {
            let last = after_sets
                .iter()
                .copied()
                .find(has_flags)
                .or(sets.last().copied())
                .unwrap_or(first);
            let (end, text) = (block(last).end, &last.line.source().text);
            let gap = if text.content[..end].ends_with('\n') {
                ""
            } else {
                text.newline()
            };
            Self {
                carriers: Vec::new(),
                new_line: Some((last.line, (end..end, format!("{gap}{forced}{name} +=")))),
            }
        } else {
            // Outside its conditional the variable may go to a compiler that knows no such flags.
            in_place(sites.iter().copied().filter(has_flags).collect())
        }
    }
}

/// Reports what could override a variable's assignments. `is_right` says whether an environment value is acceptable.
pub(super) fn note_overrides(
    name: &str,
    sites: &[&FlagLine<'_>],
    is_right: impl Fn(&str) -> bool,
    rewrite: &mut Rewrite,
) {
    let yields = !sites
        .iter()
        .any(|site| site.line.operator() == Some(Operator::Set) && site.line.branch.is_none());
    let default = sites
        .iter()
        .find(|site| site.line.operator() == Some(Operator::Default) && !site.words.is_empty());
    match (default.filter(|_| yields), env::text(name)) {
        (Some(site), Some(value)) if !is_right(&value) && !rewrite.tools.is_building() => {
            let why = format!(
                "{name} is `{}` in your environment, which beats this `?=`: run `unset {name}`",
                crate::words::excerpt(&value)
            );
            rewrite.obstruct_at(site.line.place(), why);
        }
        (Some(_), _) => {
            rewrite.notes.unset.push(name.to_owned());
            rewrite.may_override(format!(
                "{name} in the environment, or on make's command line"
            ));
        }
        (None, _) if sites.iter().any(|site| site.line.has_modifier("override")) => {}
        (None, _) => rewrite.may_override(format!("{name} on make's command line")),
    }
}
