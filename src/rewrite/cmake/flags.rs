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
        let mut words = Vec::new();
        for (index, text) in call.texts().take_while(|it| *it != "CACHE").enumerate() {
            let pieces = text.split(SEPARATORS);
            for word in pieces.filter(|word| !word.is_empty() && *word != "\\") {
                // As in `$<$<COMPILE_LANGUAGE:CUDA>:-arch=sm_35>` and `SHELL:-gencode`.
                let (lead, rest) = word.split_at(word.find(":-").map_or(0, |colon| colon + 1));
                let (body, tail) = rest.split_at(rest.trim_end_matches('>').len());
                let parts = [lead, body, tail].into_iter().filter(|it| !it.is_empty());
                words.extend(parts.map(|part| (index, part)));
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

    /// The variables that its flags are made from.
    fn parameters(&self) -> Vec<&'s str> {
        let words = self.flag_words().map(|(_, word)| word);
        words.flat_map(syntax::references).collect()
    }

    /// Whether the command can be ignored: it is a loop's special case for one item, or it runs only if the user sets a
    /// variable that its flags are made from.
    fn is_idle(&self, scripts: &Scripts, cache: &Cache) -> bool {
        let (blocks, parameters) = (|| self.call.blocks(), self.parameters());
        let test = blocks().next().filter(|block| block.name().ends_with("if"));
        let is_tested = |name: &str| test.is_some_and(|it| it.variables().any(|own| own == name));
        let loops = blocks().filter(|block| block.name() == "foreach");
        let mut items = loops.filter_map(Call::first);
        let is_unset = |name: &str| {
            let is_local = blocks().any(|block| !block.name().contains("if") && block.has(name));
            let is_off = |value: &String| value.is_empty() || value == "OFF";
            !is_local && values_of(scripts, cache, name).iter().all(is_off)
        };
        parameters.is_empty() && items.any(is_tested)
            || parameters.iter().any(|it| is_tested(it) && is_unset(it))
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
            let mut calls = scripts.calls();
            calls.any(|call| is_flags(call) && syntax::refers_to(call.code(), name))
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
            let lines = text.own_lines(&call.range()).unwrap_or(call.range());
            return vec![(lines, String::new())];
        }
        let mut splices = Vec::new();
        for (position, same) in old.chunk_by(|a, b| a.0 == b.0).enumerate() {
            let (index, carries) = (same[0].0, position == 0 && !new.is_empty());
            let argument = &call.arguments()[index];
            let is_alone = self.words.iter().filter(|(own, _)| *own == index).count() == same.len();
            if is_alone && !carries {
                splices.push(removal(&text.content, argument.whole.clone(), 0));
                continue;
            }
            let mut ranges = same.iter().map(|(_, word)| text.place_of(word));
            if carries && let Some(first) = ranges.next() {
                let is_spaced =
                    call.text(argument).contains(' ') && !call.text(argument).contains("$<");
                let written = match (argument.is_quoted(), is_alone) {
                    (false, true) if is_string && new.len() > 1 => format!("\"{}\"", new.join(" ")),
                    (false, true) => new.join(" "),
                    (true, _) if is_string || is_spaced => new.join(" "),
                    _ => new.join(";"),
                };
                splices.push((first, written));
            }
            splices.extend(ranges.map(|range| removal(&text.content, range, argument.inner.start)));
        }
        splices
    }
}

/// Removes `range` with the separators before it, unless the line before ends in a comment or a backslash.
fn removal(content: &str, mut range: Range<usize>, earliest: usize) -> Splice {
    let before = content[..range.start].trim_end_matches(SEPARATORS);
    let line = before.rsplit('\n').next().unwrap_or(before);
    if !line.contains('#') && !line.ends_with('\\') {
        range.start = before.len().max(earliest);
    }
    (range, String::new())
}

/// Writes the plan's flags into each command that has architecture flags. nvcc accepts a flag twice, so this is right
/// whether or not CMake also adds the cache's architectures.
pub(super) fn rewrite(scripts: &Scripts, cache: &Cache, dialect: &Dialect, rewrite: &mut Rewrite) {
    let mut carriers: Vec<FlagCall<'_>> = Vec::new();
    // For each script and variable, the partial architecture lists that its commands append to one another.
    let mut parts = std::collections::BTreeMap::<_, Vec<_>>::new();
    for command in scripts.calls().filter_map(FlagCall::of) {
        let call = command.call;
        if command.is_idle(scripts, cache) {
            continue;
        }
        let listed = gencode::codes(&command.flags);
        if let Some(set) = call.assignment() {
            let lists = parts.entry((&call.source().path, set.name)).or_default();
            lists.extend((set.is_append || lists.is_empty()).then(|| listed.clone()));
        }
        let wanted = rewrite.wanted(&listed, call.source());
        let of_macro = match call.name() {
            "cuda_compile_ptx" => Some("-ptx"),
            "cuda_compile_cubin" => Some("-cubin"),
            _ => None,
        };
        let output = Output::of(call.texts().chain(of_macro));
        let Some(spelled) = Spelled::new(wanted, output, call.place(), rewrite) else {
            continue;
        };
        let flags = spelled.words();
        // These expressions would cut a flag in two at its comma.
        let is_cut = command.flag_words().any(|(index, _)| {
            let text = call.text(&call.arguments()[index]);
            text.contains("$<DEVICE_LINK:") || text.contains("$<IF:")
        });
        let advice = match is_cut {
            true => flags.join(";").replace(',', "$<COMMA>"),
            false => flags.join(" "),
        };
        if is_cut && call.code().contains(&advice) {
            continue;
        }
        let parameters = command.parameters();
        let is_plain = |name: &&str| is_number(scripts, cache, name);
        if command.flag_words().any(|(_, word)| word.contains('$'))
            && (parameters.is_empty() || !parameters.iter().all(is_plain))
        {
            // Known families, such as Caffe, make their flags from the cache entries that archfit already sets.
            let is_from_cache = parameters.contains(&ARCHITECTURES)
                || call.blocks().any(|it| it.code().contains(ARCHITECTURES));
            if dialect.family == Family::Plain
                && !is_from_cache
                && !set_loop(&command, scripts, cache, rewrite)
            {
                rewrite.unsure(call.place(), call.code(), &advice);
            }
            continue;
        }
        if rewrite.keeps_own(call.place(), &listed, &flags.join(" ")) {
            continue;
        }
        if is_cut {
            rewrite.unsure(call.place(), call.code(), &advice);
            continue;
        }
        let name = command.variable().unwrap_or(call.name());
        let is_string = command.is_string(scripts);
        let appends = call.assignment().is_some_and(|set| set.is_append);
        let is_right = spelled.plan.is_built_by(&command.flags);
        let reaches = |earlier: &FlagCall<'_>| earlier.reaches(&command, scripts);
        if appends && !is_right && !rewrite.is_detected && carriers.iter().any(reaches) {
            rewrite.clear(call.place(), name, command.replace(&[], is_string));
            continue;
        }

        let splices = if is_right {
            Vec::new()
        } else {
            command.replace(&flags, is_string)
        };
        rewrite.set(call.place(), name, &flags.join(" "), splices);
        carriers.push(command);
    }
    for lists in parts.into_values().filter(|lists| lists.len() > 1) {
        rewrite.see_as_one(&lists);
    }
}

/// Every value that the scripts or the cache give a variable.
fn values_of(scripts: &Scripts, cache: &Cache, name: &str) -> Vec<String> {
    let sets = scripts.assignments(name).into_iter();
    let values = sets.map(|(call, set)| call.list(set.values));
    values.chain(cache.get(name).map(str::to_owned)).collect()
}

/// Whether every value of a variable is a single literal architecture.
fn is_number(scripts: &Scripts, cache: &Cache, name: &str) -> bool {
    let is_arch = |value: &String| value.rsplit('_').next().and_then(Arch::parse).is_some();
    let values = values_of(scripts, cache, name);
    !values.is_empty() && values.iter().all(is_arch)
}

/// Sets the list of a `foreach(sm ${SMS})` around flags made from `${sm}`.
fn set_loop(
    command: &FlagCall<'_>,
    scripts: &Scripts,
    cache: &Cache,
    rewrite: &mut Rewrite,
) -> bool {
    let uses = |name| command.parameters().contains(&name);
    let mut loops = command
        .call
        .blocks()
        .filter(|block| block.name() == "foreach");
    let Some(each) = loops.find(|each| each.first().is_some_and(uses)) else {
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
        let mut used = set
            .values
            .iter()
            .flat_map(|it| syntax::references(call.text(it)));
        let is_fed = used.any(|used| used.contains(name));
        if set.is_append || set.is_cached || is_fed || FlagCall::of(call).is_some() {
            continue;
        }
        let Some(last) = set.values.last() else {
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
