//! The variable assignments of a make file, with their places.

use std::ops::Range;

const MODIFIERS: [&str; 3] = ["export", "override", "private"];
const MOST_EXPANSIONS: u32 = 1000;
const DEEPEST_EXPANSION: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Operator {
    /// `=`, `:=` or `::=`.
    Set,
    /// `?=`.
    Default,
    /// `+=`.
    Append,
    /// `!=` or `define`: the value cannot be edited in place.
    Opaque,
}

#[derive(Debug, Clone)]
pub(super) struct Assignment<'a> {
    pub name: &'a str,
    pub operator: Operator,
    /// Without the blanks around it.
    pub value: Range<usize>,
    /// From its `#`. make lets a comment swallow the continued lines after it.
    pub comment: Option<Range<usize>>,
    /// All its lines, with the last line end.
    pub lines: Range<usize>,
    /// Where the outermost conditional around it starts.
    pub condition: Option<usize>,
}

pub(super) fn assignments(source: &str) -> Vec<Assignment<'_>> {
    let mut found = Vec::new();
    let (mut conditions, mut open_defines) = (Vec::new(), 0_u32);
    for lines in logical_lines(source) {
        let line = source[lines.clone()].trim_end_matches(['\r', '\n']);
        let code = &line[..comment_start(line).unwrap_or(line.len())];
        let mut words = code
            .split(|c: char| c.is_whitespace() || c == '(')
            .filter(|word| !word.is_empty() && !MODIFIERS.contains(word));
        let whole = |name| Assignment {
            name,
            operator: Operator::Opaque,
            value: lines.start..lines.start + code.len(),
            comment: (code.len() < line.len())
                .then_some(lines.start + code.len()..lines.start + line.len()),
            lines: lines.clone(),
            condition: conditions.first().copied(),
        };
        match words.next() {
            Some("define") => {
                open_defines += 1;
                found.extend(words.next().map(whole));
            }
            Some("endef") => open_defines = open_defines.saturating_sub(1),
            _ if open_defines > 0 => {}
            Some("ifeq" | "ifneq" | "ifdef" | "ifndef") => conditions.push(lines.start),
            Some("endif") => drop(conditions.pop()),
            _ => found.extend(split(code).map(|(name, operator, value)| Assignment {
                operator,
                value: lines.start + value.start..lines.start + value.end,
                ..whole(name)
            })),
        }
    }
    found
}

fn split(code: &str) -> Option<(&str, Operator, Range<usize>)> {
    let (left, right) = code.split_once('=')?;
    let operator = match left.chars().last()? {
        '?' => Operator::Default,
        '+' => Operator::Append,
        '!' => Operator::Opaque,
        _ => Operator::Set,
    };
    let names: Vec<_> = words(left.trim_end_matches([':', '?', '+', '!']))
        .into_iter()
        .filter(|word| !MODIFIERS.contains(word))
        .collect();
    let [name] = names[..] else { return None };
    let place = |word: &str| word.as_ptr().addr() - code.as_ptr().addr();
    let all = words(right);
    let value = all
        .first()
        .zip(all.last())
        .map_or(left.len() + 1..left.len() + 1, |(first, last)| {
            place(first)..place(last) + last.len()
        });
    Some((name, operator, value))
}

/// Lines joined where a backslash continues them.
pub(super) fn logical_lines(source: &str) -> Vec<Range<usize>> {
    let (mut lines, mut start, mut end) = (Vec::new(), 0, 0);
    for line in source.split_inclusive('\n') {
        end += line.len();
        if !is_escaped(line.trim_end_matches(['\r', '\n'])) || end == source.len() {
            lines.push(start..end);
            start = end;
        }
    }
    lines
}

/// Whether what follows `text` has an odd number of backslashes before it.
pub(super) fn is_escaped(text: &str) -> bool {
    text.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}

fn comment_start(line: &str) -> Option<usize> {
    line.match_indices('#')
        .map(|(at, _)| at)
        .find(|&at| !is_escaped(&line[..at]))
}

/// Splits at blanks and continuations, keeping each `$(…)` whole.
pub(super) fn words(value: &str) -> Vec<&str> {
    let (mut words, mut start, mut depth) = (Vec::new(), 0, 0_u32);
    for (at, c) in value.char_indices().chain([(value.len(), ' ')]) {
        let is_continuation =
            c == '\\' && matches!(value.as_bytes().get(at + 1), None | Some(b'\r' | b'\n'));
        match c {
            '(' | '{' if depth > 0 || value[..at].ends_with('$') => depth += 1,
            ')' | '}' => depth = depth.saturating_sub(1),
            _ if (c.is_ascii_whitespace() || is_continuation)
                && (depth == 0 || at == value.len()) =>
            {
                words.extend(Some(&value[start..at]).filter(|word| !word.is_empty()));
                start = at + 1;
            }
            _ => {}
        }
    }
    words
}

/// `text` with its variables filled in from every assignment to them, else from `outside`. `None`
/// where that takes running make: functions, loops, commands.
pub(super) fn expand(
    source: &str,
    text: &str,
    outside: &dyn Fn(&str) -> Option<String>,
) -> Option<String> {
    Expansion {
        source,
        assignments: assignments(source),
        outside,
        left: MOST_EXPANSIONS,
    }
    .expand(text, 0)
}

struct Expansion<'a> {
    source: &'a str,
    assignments: Vec<Assignment<'a>>,
    outside: &'a dyn Fn(&str) -> Option<String>,
    left: u32,
}

impl Expansion<'_> {
    fn expand(&mut self, mut text: &str, depth: u32) -> Option<String> {
        let mut expanded = String::new();
        while let Some((before, reference)) = text.split_once('$') {
            self.left = self
                .left
                .checked_sub(1)
                .filter(|_| depth < DEEPEST_EXPANSION)?;
            let (name, after) = reference.strip_prefix(['(', '{'])?.split_once([')', '}'])?;
            let setters: Vec<_> = self
                .assignments
                .iter()
                .filter(|assignment| assignment.name == name)
                .cloned()
                .collect();
            if name.contains([' ', '\t', ':', '$'])
                || setters
                    .iter()
                    .any(|setter| setter.operator == Operator::Opaque)
            {
                return None;
            }
            let values: Option<Vec<_>> = setters
                .into_iter()
                .map(|setter| self.expand(&self.source[setter.value], depth + 1))
                .collect();
            expanded += before;
            expanded += &Some(values?)
                .filter(|values| !values.is_empty())
                .map(|values| values.join(" "))
                .or_else(|| (self.outside)(name))?;
            text = after;
        }
        Some(expanded + text)
    }
}
