//! The architecture flags on one line of a make file, and how to replace them.

use std::ops::Range;

use super::expand::Bindings;
use super::syntax::{self, Kind, Operator};
use super::unit::{Line, MakeUnit};
use crate::arch::Code;
use crate::host::text::Splice;
use crate::nvcc::Output;
use crate::nvcc::gencode::{self, Flag};
use crate::rewrite::source::Place;

pub(super) struct FlagLine<'u> {
    pub line: &'u Line,
    pub words: Vec<&'u str>,
    /// The architecture flags on the line: literal ones, and variables that hold a piece of this line's list.
    pub flags: Vec<Flag>,
    /// Whether the line may be deleted: it only appends, and deleting it would not let a `?=` take effect.
    is_removable: bool,
    /// Whether only a single `-arch` will do, as for ptxas, or where a filter keeps that from another compiler.
    takes_one_arch: bool,
}

impl<'u> FlagLine<'u> {
    pub(super) fn new(unit: &MakeUnit, line: &'u Line) -> Self {
        let mut words = match line.kind {
            Kind::Assignment(..) | Kind::Rule | Kind::Recipe(_) => syntax::words(line.text()),
            Kind::Include | Kind::Export | Kind::Test => Vec::new(),
        };
        if line.rule().is_some() {
            words = words
                .into_iter()
                .flat_map(|it| looped_command(unit, it))
                .collect();
        }
        // Skip printed messages. `$(info …)` is a single word, while an `echo` runs until the next shell command.
        let mut in_command = false;
        words.retain(|word| {
            let mut parts = word.trim_start_matches(['@', '+']).split_whitespace();
            let start = parts.next().unwrap_or_default();
            let is_talk = in_command || ["echo", "printf"].contains(&start);
            in_command = is_talk && !word.ends_with([';', '&', '|']);
            !is_talk && !["$(info", "$(warning", "$(error"].contains(&start)
        });
        let mut flags = gencode::flags(&words);
        // These only choose what to show.
        let is_one_command = !words.iter().any(|it| it.ends_with(';') || *it == "&&");
        flags.retain(|_| !is_one_command || !runs_one_of(unit, &words, &["cuobjdump", "nvdisasm"]));
        // Apple's compilers take `-arch $(HOST_ARCH)` too, so such a flag counts only if it is for nvcc.
        flags.retain(|flag| match words[flag.words.clone()] {
            ["-arch", value] if value.starts_with('$') => {
                let is_for_nvcc = format!("{} {}", line.name().unwrap_or_default(), line.text())
                    .to_lowercase()
                    .contains("nvcc");
                unit.expand(value).map_or(is_for_nvcc, |value| {
                    !gencode::flags(&["-arch", &value]).is_empty()
                })
            }
            _ => true,
        });
        let mut assignments = unit.lines_of(line.name().unwrap_or_default());
        let is_removable = !flags.is_empty()
            && line.is(Operator::Append)
            && !assignments.any(|other| other.is(Operator::Default));
        for flag in flags.iter_mut().filter(|flag| flag.is_vague) {
            let text = words[flag.words.clone()].join(" ");
            flag.codes = built_by(unit, &text, &Bindings::new()).unwrap_or_default();
        }
        let filters_arch =
            |word: &&str| word.contains("filter-out -arch") && !word.contains("gencode");
        let is_for_another = line.rule().is_some() && !runs_one_of(unit, &words, &["nvcc"]);
        let takes_one_arch = runs_one_of(unit, &words, &["ptxas", "nvlink"])
            || is_for_another && words.iter().any(filters_arch);
        Self {
            line,
            words,
            flags,
            is_removable,
            takes_one_arch,
        }
    }

    pub(super) fn has_flags(&self) -> bool {
        !self.flags.is_empty()
    }

    /// Whether the line has flags, or makes them in a way that cannot be read, as in a `$(foreach …)`.
    pub(super) fn mentions_flags(&self) -> bool {
        self.has_flags() || self.words.iter().any(|word| gencode::mentions_flags(word))
    }

    /// Splits the line into one `FlagLine` for each shell command.
    pub(super) fn commands(&self) -> Vec<Self> {
        let ends_command = |word: &&str| word.ends_with(';') || ["&&", "||", "|"].contains(word);
        let mut start = 0;
        let command = |words: &[&'u str]| {
            let own = start..start + words.len();
            let moved = |flag: &Flag| Flag {
                words: flag.words.start - own.start..flag.words.end.min(own.end) - own.start,
                ..flag.clone()
            };
            let is_own = |flag: &&Flag| own.contains(&flag.words.start);
            let flags = self.flags.iter().filter(is_own).map(moved).collect();
            start = own.end;
            Self {
                line: self.line,
                words: words.to_vec(),
                flags,
                is_removable: false,
                takes_one_arch: self.takes_one_arch && own.start == 0,
            }
        };
        self.words
            .split_inclusive(ends_command)
            .map(command)
            .collect()
    }

    /// The position of the line's first word.
    pub(super) fn place(&self) -> Place<'u> {
        self.words.first().map_or(self.line.place(), |word| {
            self.line.source().at(self.place_of(word).start)
        })
    }

    /// The architectures that each flag builds once its variables are expanded.
    pub(super) fn built_with(
        &self,
        unit: &MakeUnit,
        bindings: &Bindings,
    ) -> Option<Vec<Vec<Code>>> {
        let text = |flag: &Flag| self.words[flag.words.clone()].join(" ");
        let texts = self.flags.iter().map(text);
        texts.map(|text| built_by(unit, &text, bindings)).collect()
    }

    pub(super) fn codes(&self) -> Vec<Code> {
        gencode::codes(&self.flags)
    }

    pub(super) fn output(&self) -> Output {
        match self.takes_one_arch {
            true => Output::Cubin,
            false => Output::of(self.words.iter().copied()),
        }
    }

    pub(super) fn is_vague(&self) -> bool {
        self.flags.iter().any(|flag| flag.is_vague)
    }

    /// The words that are not part of an architecture flag, with their indices.
    pub(super) fn others(&self) -> impl Iterator<Item = (usize, &'u str)> {
        let mut is_flag = vec![false; self.words.len()];
        for flag in &self.flags {
            is_flag[flag.words.clone()].fill(true);
        }
        let words = self.words.iter().copied().enumerate();
        words.filter(move |(index, _)| !is_flag[*index])
    }

    /// The other variables that the line uses as whole words outside its flags, each with the word's index.
    pub(super) fn passed_on(&self) -> impl Iterator<Item = (usize, &'u str)> {
        let whole = self
            .others()
            .filter_map(|(index, word)| Some((index, syntax::inside(word)?)));
        whole.filter(|(_, name)| Some(*name) != self.line.name() && !name.contains([' ', '$', ':']))
    }

    /// The variables inside its flags, as `SM` in `-arch=sm_$(SM)`.
    pub(super) fn parameters(&self) -> impl Iterator<Item = &'u str> {
        let words = self
            .flags
            .iter()
            .flat_map(|flag| self.words[flag.words.clone()].iter().copied().enumerate());
        words
            .filter(|(index, word)| *index > 0 || word.starts_with('-'))
            .flat_map(|(_, word)| syntax::references(word))
    }

    pub(super) fn place_of(&self, word: &str) -> Range<usize> {
        self.line.source().text.place_of(word)
    }

    /// The byte range of a flag, without a closing quote, bracket or `;` that belongs to the command around it.
    fn range_of(&self, flag: &Flag) -> Range<usize> {
        let mut last = self.words[flag.words.end - 1].trim_end_matches(';');
        for (open, close) in [('(', ')'), ('"', '"'), ('\'', '\'')] {
            if last.matches([open, close]).count() % 2 == 1 {
                last = last.strip_suffix(close).unwrap_or(last);
            }
        }
        self.place_of(self.words[flag.words.start]).start..self.place_of(last).end
    }

    /// Puts `flags` where the first old one stood, and drops the others.
    pub(super) fn replace(&self, flags: &[String]) -> Vec<Splice> {
        let (line, text) = (self.line, &self.line.source().text);
        let dead_comment = line
            .comment
            .clone()
            .filter(|comment| is_only_flags(&text.content[comment.clone()]));
        let is_emptied =
            flags.is_empty() && self.others().next().is_none() && line.comment == dead_comment;
        if is_emptied && self.is_removable {
            return vec![(line.lines.clone(), String::new())];
        }
        let end = dead_comment
            .as_ref()
            .map_or(line.value.end, |comment| comment.end);
        let separator = match text.content[line.value.start..end].rsplit_once('\n') {
            Some((_, last)) if line.name().is_some() => format!(
                " \\{}{}",
                text.newline(),
                &last[..last.len() - last.trim_start().len()]
            ),
            _ => " ".to_owned(),
        };
        let mut new = Some(flags.join(&separator)).filter(|new| !new.is_empty());
        let mut splices = Vec::new();
        for flag in &self.flags {
            let mut range = self.range_of(flag);
            if new.is_none() && flag.words.start > 0 {
                let gap =
                    text.content[..range.start].trim_end_matches([' ', '\t', '\r', '\n', '\\']);
                range.start = gap.len();
            }
            splices.push((range, new.take().unwrap_or_default()));
        }
        splices.extend(new.map(|new| (line.value.end..line.value.end, format!(" {new}"))));
        splices.extend(dead_comment.map(|comment| (line.value.end..comment.end, String::new())));
        splices
    }
}

/// Whether the first of `words` is one of `programs`, or a variable that ends in its name.
fn runs_one_of(unit: &MakeUnit, words: &[&str], programs: &[&str]) -> bool {
    let first = words.first().map_or("", |it| it.trim_start_matches('@'));
    let value = syntax::inside(first).and_then(|name| unit.lines_of(name).next_back());
    let program = value.map_or(first, Line::text).rsplit('/').next();
    program.is_some_and(|it| programs.contains(&it))
}

/// The words of the command in `$(foreach f,a b,nvcc -c $(f).cu;)`, which loops over sources. Any other word stays whole.
fn looped_command<'w>(unit: &MakeUnit, word: &'w str) -> Vec<&'w str> {
    let arguments =
        syntax::inside(word.trim_start_matches('@')).and_then(|it| it.strip_prefix("foreach "));
    let command = arguments.and_then(|it| {
        let [_, list, body] = syntax::arguments(it, 3)[..] else {
            return None;
        };
        let words = syntax::words(body);
        let is_of_files = unit.expand(list).is_none_or(|it| !it.contains("arch"));
        let is_plain = !gencode::flags(&words).iter().any(|it| it.is_vague);
        (is_of_files && is_plain && runs_one_of(unit, &words, &["nvcc"])).then_some(words)
    });
    command.unwrap_or(vec![word])
}

/// The architectures that the flags in `text` build; `None` if it cannot be expanded or a flag names none outright.
pub(super) fn built_by(unit: &MakeUnit, text: &str, bindings: &Bindings) -> Option<Vec<Code>> {
    let flags = gencode::flags(&syntax::words(&unit.expand_with(text, bindings)?));
    let is_vague = flags.iter().any(|flag| flag.is_vague);
    (!is_vague).then(|| gencode::codes(&flags))
}

/// The shell commands of all the unit's recipes, in order.
pub(super) fn recipe_commands(unit: &MakeUnit) -> impl Iterator<Item = FlagLine<'_>> {
    let recipes = unit.lines.iter().filter(|line| unit.is_command(line));
    recipes.flat_map(|line| FlagLine::new(unit, line).commands())
}

/// Whether a comment holds only commented-out flags, and so can be removed with the old list.
fn is_only_flags(comment: &str) -> bool {
    let uncommented = comment.replace('#', " ");
    let words = syntax::words(&uncommented);
    let flags = gencode::flags(&words);
    let taken: usize = flags.iter().map(|flag| flag.words.len()).sum();
    taken > 0 && taken == words.len()
}
