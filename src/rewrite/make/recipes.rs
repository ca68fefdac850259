//! Recipes that call nvcc with no architecture at all.

use std::collections::HashSet;

use super::delivery;
use super::flow::Flow;
use super::site::Site;
use super::syntax;
use super::unit::Unit;
use crate::flags::Output;
use crate::rewrite::changes::Rewrite;
use crate::rewrite::spelled::Spelled;

const LONGEST_CHAIN: u32 = 4;

/// The word of a recipe that runs nvcc on some file.
pub(super) fn nvcc_in<'u>(unit: &Unit, site: &Site<'u>) -> Option<&'u str> {
    site.line.rule()?;
    let at = site
        .words
        .iter()
        .position(|word| is_nvcc(unit, word.trim_start_matches(['@', '-', '+']), 0))?;
    let is_file = |word: &&str| ["-o", "-c", "$<", "$^"].contains(word) || word.ends_with(".cu");
    site.words[at + 1..]
        .iter()
        .any(is_file)
        .then_some(site.words[at])
}

fn is_nvcc(unit: &Unit, word: &str, depth: u32) -> bool {
    let word = word.trim_matches('"');
    let last = word
        .rfind('$')
        .and_then(|start| syntax::inside(&word[start..]));
    match last {
        Some(name) if !name.contains(' ') => {
            let mut words = unit
                .lines_of(name)
                .flat_map(|line| syntax::words(line.text()).into_iter().take(2));
            name == "NVCC"
                || depth < LONGEST_CHAIN && words.any(|word| is_nvcc(unit, word, depth + 1))
        }
        _ => word
            .trim_end_matches([')', '`'])
            .rsplit(['/', ' ', ')'])
            .next()
            .is_some_and(|name| name == "nvcc" || name == "nvcc.exe"),
    }
}

/// Adds the flags where nvcc would use its default even in the `edited` Makefile. Where other recipes have flags, only those that
/// compile CUDA get them; otherwise links too, which need them after `-rdc`.
pub(super) fn fill(flow: &Flow<'_>, edited: &Unit, settled: &HashSet<&str>, rewrite: &mut Rewrite) {
    let recipes = flow.sites.iter().filter(|site| site.line.rule().is_some());
    let with_state = recipes.zip(delivery::recipes_with_flags(edited, settled));
    let calls: Vec<_> = with_state
        .filter_map(|(site, has_flags)| Some((site, nvcc_in(flow.unit, site)?, has_flags)))
        .collect();
    let are_all_bare = calls.iter().all(|(_, _, has_flags)| !has_flags);
    for (site, nvcc, _) in calls.into_iter().filter(|(_, _, has_flags)| !has_flags) {
        let texts = [site.line.text(), site.line.rule().unwrap_or_default()];
        let through = flow
            .unit
            .used_by(texts)
            .into_iter()
            .flat_map(|name| flow.sites_of(name));
        let is_cuda = |text: &str| {
            text.split([' ', '\t', ':', ')'])
                .any(|word| word.ends_with(".cu"))
        };
        if !are_all_bare && !texts.into_iter().any(is_cuda) {
            continue;
        }
        let output = through
            .chain([site])
            .map(Site::output)
            .max()
            .unwrap_or(Output::Any);
        if let Some(spelled) =
            Spelled::new(rewrite.plan.clone(), output, site.line.place(), rewrite)
        {
            let end = site.place_of(nvcc).end;
            rewrite.set(
                site.line.place(),
                "nvcc",
                &spelled.text(),
                vec![(end..end, format!(" {}", spelled.text()))],
            );
        }
    }
}
