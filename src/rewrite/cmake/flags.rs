//! nvcc's architecture flags, written out in a project's CMake code.

use std::ops::Range;

use super::cache::Cache;
use super::dialect::{ARCHITECTURES, Dialect, FLAGS, Family};
use super::scripts::{Call, Scripts};
use super::syntax;
use crate::arch::Arch;
use crate::host::text::Splice;
use crate::nvcc::Output;
use crate::nvcc::gencode::{self, Flag};
use crate::rewrite::changes::Rewrite;
use crate::rewrite::spelled::Spelled;
use crate::words;

const SEPARATORS: [char; 5] = [' ', '\t', '\r', '\n', ';'];

/// A CMake command whose arguments contain nvcc architecture flags.
struct FlagCall<'s> {
    call: Call<'s>,
    /// The words of the command's arguments, each with the index of the argument that it came from.
    words: Vec<(usize, &'s str)>,
    flags: Vec<Flag>,
}

impl<'s> FlagCall<'s> {
    fn of(call: Call<'s>) -> Option<Self> {
        let is_talk = matches!(
            call.name(),
            "message"
                | "if"
                | "elseif"
                | "else"
                | "endif"
                | "option"
                | "execute_process"
                | "try_run"
                | "file"
        );
        let is_rework = matches!(call.name(), "string" | "list") && call.assignment().is_none();
        if is_talk || is_rework || !(call.code().contains("arch") || call.code().contains("code")) {
            return None;
        }
        let end = call
            .texts()
            .position(|text| text == "CACHE")
            .unwrap_or(usize::MAX);
        let mut words = Vec::new();
        for (index, text) in call.texts().enumerate().take(end) {
            for word in text
                .split(SEPARATORS)
                .filter(|word| !word.is_empty() && *word != "\\")
            {
                // As in `$<$<COMPILE_LANGUAGE:CUDA>:-arch=sm_35>` and `SHELL:-gencode`.
                let (lead, rest) = word.split_at(word.find(":-").map_or(0, |colon| colon + 1));
                let (body, tail) = rest.split_at(rest.trim_end_matches('>').len());
                words.extend(
                    [lead, body, tail]
                        .into_iter()
                        .filter(|part| !part.is_empty())
                        .map(|part| (index, part)),
                );
            }
        }
        let mut flags = gencode::flags(&words.iter().map(|(_, word)| *word).collect::<Vec<_>>());
        // Apple's compilers take `-arch ${ARCH}` too, so it counts only in a command that contains `CU`.
        flags.retain(|flag| {
            !flag.is_vague
                || words[flag.words.start].1 != "-arch"
                || call.code().to_uppercase().contains("CU")
        });
        (!flags.is_empty()).then_some(Self { call, words, flags })
    }

    fn variable(&self) -> Option<&'s str> {
        Some(self.call.assignment()?.name)
    }

    fn flag_words(&self) -> impl Iterator<Item = (usize, &'s str)> {
        self.flags
            .iter()
            .flat_map(|flag| self.words[flag.words.clone()].iter().copied())
    }

    /// Whether the command can be ignored: it is a loop's special case for one item, or it runs only if the user sets a
    /// variable that its flags are made from.
    fn is_idle(&self, scripts: &Scripts, cache: &Cache) -> bool {
        let tests = || {
            self.call
                .blocks()
                .take(1)
                .filter(|block| block.name().ends_with("if"))
        };
        let is_tested = |name: &str| {
            tests().any(|test| {
                test.texts()
                    .any(|text| syntax::reference(text).unwrap_or(text) == name)
            })
        };
        let parameters: Vec<_> = self
            .flag_words()
            .flat_map(|(_, word)| syntax::references(word))
            .collect();
        let mut items = self
            .call
            .blocks()
            .filter(|block| block.name() == "foreach")
            .filter_map(|each| each.texts().next());
        let is_unset = |name: &str| {
            let values = scripts
                .assignments(name)
                .into_iter()
                .map(|(call, set)| call.list(set.values));
            let is_local = self
                .call
                .blocks()
                .any(|block| !block.name().contains("if") && block.has(name));
            !is_local
                && values
                    .chain(cache.get(name).map(str::to_owned))
                    .all(|value| value.is_empty() || value == "OFF")
        };
        parameters.is_empty() && items.any(is_tested)
            || parameters
                .iter()
                .any(|name| is_tested(name) && is_unset(name))
    }

    /// Whether this command's variable is sure to still hold these flags when `later` appends to it.
    fn reaches(&self, later: &Self, scripts: &Scripts) -> bool {
        let is_reset = |name| {
            scripts.assignments(name).iter().any(|(call, set)| {
                let is_between =
                    (self.call.range().end..later.call.range().start).contains(&call.range().start);
                !set.is_append && is_between && call.source().path == self.call.source().path
            })
        };
        self.variable() == later.variable()
            && self.call.precedes(later.call)
            && !self.variable().is_some_and(is_reset)
    }

    /// Whether the flags end up in one space-separated string, and not in a CMake list.
    fn is_string(&self, scripts: &Scripts) -> bool {
        let is_flags = |call: Call<'_>| {
            call.code().contains(FLAGS)
                || call.has("COMPILE_FLAGS")
                || call.code().contains("SHELL:")
        };
        let feeds_flags = |name| {
            scripts.calls().any(|call| {
                is_flags(call) && syntax::references(call.code()).any(|used| used == name)
            })
        };
        is_flags(self.call)
            || self.call.name() == "string"
            || self.variable().is_some_and(feeds_flags)
    }

    /// Puts `new` where the first flag stood, and drops the others.
    fn replace(&self, new: &[String], is_string: bool) -> Vec<Splice> {
        let (call, text) = (self.call, &self.call.source().text);
        let old: Vec<_> = self.flag_words().collect();
        let own = |word: &str| {
            self.variable()
                .is_some_and(|name| word == name || syntax::reference(word) == Some(name))
                || word == "APPEND"
        };
        if new.is_empty() && self.words.iter().filter(|(_, word)| !own(word)).count() == old.len() {
            return vec![(
                text.own_lines(&call.range()).unwrap_or(call.range()),
                String::new(),
            )];
        }
        let mut splices = Vec::new();
        for (position, same) in old.chunk_by(|a, b| a.0 == b.0).enumerate() {
            let (index, carries) = (same[0].0, position == 0 && !new.is_empty());
            let argument = &call.arguments()[index];
            let is_alone = self.words.iter().filter(|(own, _)| *own == index).count() == same.len();
            if is_alone && !carries {
                splices.push((
                    with_gap_before(&text.content, argument.whole.clone(), 0),
                    String::new(),
                ));
                continue;
            }
            let mut ranges = same.iter().map(|(_, word)| text.place_of(word));
            if carries && let Some(first) = ranges.next() {
                let is_spaced =
                    call.text(argument).contains(' ') && !call.text(argument).contains("$<");
                splices.push((
                    first,
                    match (argument.is_quoted(), is_alone) {
                        (false, true) if is_string && new.len() > 1 => {
                            format!("\"{}\"", new.join(" "))
                        }
                        (false, true) => new.join(" "),
                        (true, _) if is_string || is_spaced => new.join(" "),
                        _ => new.join(";"),
                    },
                ));
            }
            splices.extend(ranges.map(|range| {
                (
                    with_gap_before(&text.content, range, argument.inner.start),
                    String::new(),
                )
            }));
        }
        splices
    }
}

/// Extends `range` back over the separators before it, unless the line before ends in a comment or a backslash.
fn with_gap_before(content: &str, range: Range<usize>, earliest: usize) -> Range<usize> {
    let before = content[..range.start].trim_end_matches(SEPARATORS);
    let ends_comment = before
        .rsplit('\n')
        .next()
        .is_some_and(|line| line.contains('#'))
        || before.ends_with('\\');
    if ends_comment {
        range
    } else {
        before.len().max(earliest)..range.end
    }
}

/// Writes the plan's flags into each command that has architecture flags. nvcc accepts a flag twice, so this is right
/// whether or not CMake also adds the cache's architectures.
pub(super) fn rewrite(scripts: &Scripts, cache: &Cache, dialect: &Dialect, rewrite: &mut Rewrite) {
    let mut carriers: Vec<FlagCall<'_>> = Vec::new();
    // For each script and variable, the partial architecture lists that its commands append to one another.
    let mut parts = std::collections::BTreeMap::<_, Vec<_>>::new();
    for site in scripts.calls().filter_map(FlagCall::of) {
        let call = site.call;
        if site.is_idle(scripts, cache) {
            continue;
        }
        let listed = gencode::codes(&site.flags);
        if let Some(set) = call.assignment() {
            let lists = parts.entry((&call.source().path, set.name)).or_default();
            lists.extend((set.is_append || lists.is_empty()).then(|| listed.clone()));
        }
        let wanted = rewrite.wanted(&listed, call.source());
        let of_macro = [
            ("cuda_compile_ptx", "-ptx"),
            ("cuda_compile_cubin", "-cubin"),
        ]
        .into_iter()
        .filter(|(name, _)| *name == call.name());
        let output = Output::of(call.texts().chain(of_macro.map(|(_, option)| option)));
        let Some(spelled) = Spelled::new(wanted, output, call.place(), rewrite) else {
            continue;
        };
        let flags = spelled.words();
        let parameters: Vec<_> = site
            .flag_words()
            .flat_map(|(_, word)| syntax::references(word))
            .collect();
        if site.flag_words().any(|(_, word)| word.contains('$'))
            && (parameters.is_empty()
                || !parameters
                    .iter()
                    .all(|name| is_number(scripts, cache, name)))
        {
            // Known families, such as Caffe, make their flags from the cache entries that archfit already sets.
            let is_from_cache = call
                .blocks()
                .any(|block| block.code().contains(ARCHITECTURES))
                || parameters.contains(&ARCHITECTURES);
            if dialect.family == Family::Plain
                && !is_from_cache
                && !set_loop(&site, scripts, cache, rewrite)
            {
                rewrite.unsure(call.place(), call.code(), &flags.join(" "));
            }
            continue;
        }
        if rewrite.keeps_own(call.place(), &listed, &flags.join(" ")) {
            continue;
        }
        let (name, is_string) = (
            site.variable().unwrap_or(call.name()),
            site.is_string(scripts),
        );
        let appends = call.assignment().is_some_and(|set| set.is_append);
        let is_right = spelled.plan.is_built_by(&site.flags);
        if appends
            && !is_right
            && !rewrite.is_detected
            && carriers
                .iter()
                .any(|earlier| earlier.reaches(&site, scripts))
        {
            rewrite.clear(call.place(), name, site.replace(&[], is_string));
            continue;
        }

        let splices = if is_right {
            Vec::new()
        } else {
            site.replace(&flags, is_string)
        };
        rewrite.set(call.place(), name, &flags.join(" "), splices);
        carriers.push(site);
    }
    for lists in parts.into_values().filter(|lists| lists.len() > 1) {
        rewrite.see_as_one(&lists);
    }
}

/// Whether every value of a variable is a single literal architecture.
fn is_number(scripts: &Scripts, cache: &Cache, name: &str) -> bool {
    let sets = scripts.assignments(name);
    let mut values = sets
        .iter()
        .map(|(call, set)| call.list(set.values))
        .chain(cache.get(name).map(str::to_owned))
        .peekable();
    values.peek().is_some()
        && values.all(|value| Arch::parse(value.rsplit('_').next().unwrap_or_default()).is_some())
}

/// Sets the list of a `foreach(sm ${SMS})` around flags made from `${sm}`.
fn set_loop(site: &FlagCall<'_>, scripts: &Scripts, cache: &Cache, rewrite: &mut Rewrite) -> bool {
    let uses = |name: &str| {
        site.flag_words()
            .any(|(_, word)| syntax::references(word).any(|used| used == name))
    };
    let Some(each) = site
        .call
        .blocks()
        .find(|block| block.name() == "foreach" && block.texts().next().is_some_and(uses))
    else {
        return false;
    };
    let list = match each.texts().skip(1).collect::<Vec<_>>()[..] {
        ["IN", "LISTS", name] => Some(name),
        [list] | ["IN", "ITEMS", list] => syntax::reference(list),
        _ => None,
    };
    let Some(list) = list else { return false };
    let sets = scripts.assignments(list);
    let is_numbers = |text: &str| {
        text.split(';')
            .all(|item| Arch::parse(item).is_some() && !item.contains('.'))
    };
    if sets.is_empty()
        || !sets
            .iter()
            .all(|(call, set)| !set.is_append && is_numbers(&call.list(set.values)))
    {
        return false;
    }
    let value = words::join(rewrite.plan.sass.iter().map(|code| code.arch), ";");
    for (call, set) in sets {
        match (set.values.first(), set.values.last()) {
            (Some(first), Some(last)) if !set.is_cached => {
                let splice = (call.list(set.values) != value)
                    .then(|| (first.whole.start..last.whole.end, format!("\"{value}\"")));
                rewrite.set(call.place(), list, &value, Vec::from_iter(splice));
            }
            _ => cache.set(list, "STRING", &value, rewrite),
        }
    }
    true
}

/// Adds the plan's flags to each `set(NAME …)` that discards the cached flags and names no architecture itself.
pub(super) fn complete(scripts: &Scripts, name: &str, rewrite: &mut Rewrite) {
    for (call, set) in scripts.assignments(name) {
        let is_fed = set
            .values
            .iter()
            .any(|value| syntax::references(call.text(value)).any(|used| used.contains(name)));
        let Some(last) = set.values.last().filter(|_| {
            !set.is_append && !set.is_cached && !is_fed && FlagCall::of(call).is_none()
        }) else {
            continue;
        };
        let flags = rewrite.plan.gencode_words().join(" ");
        let splice = match name {
            FLAGS => (
                last.whole.clone(),
                format!("\"{} {flags}\"", call.text(last)),
            ),
            _ => (last.whole.end..last.whole.end, format!(" {flags}")),
        };
        rewrite.set(call.place(), name, &flags, vec![splice]);
    }
}
