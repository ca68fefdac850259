//! Parsing a make file into statements with their byte ranges. The syntax is defined in
//! <https://www.gnu.org/software/make/manual/make.html>.
//!
//! ```text
//! ifdef GPU
//! CUDA_ARCH += -gencode arch=compute_75,code=sm_75 # a comment
//! endif
//! ```

use std::collections::HashSet;
use std::ops::Range;

const MODIFIERS: [&str; 3] = ["export", "override", "private"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Operator {
    /// `=`, `:=` or `::=`.
    Set,
    /// `?=`.
    Default,
    /// `+=`.
    Append,
    /// `!=`: the value is a shell command.
    Shell,
    /// One line of a `define`.
    Define,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Kind {
    Assignment(String, Operator),
    Include,
    Export,
    /// A conditional directive, such as `ifeq`, `else` or `endif`.
    Test,
    /// A rule's first line, or a function call by itself.
    Rule,
    /// A recipe line, with the index of its rule's statement.
    Recipe(usize),
}

#[derive(Debug, Clone)]
pub(super) struct Statement {
    pub kind: Kind,
    /// What follows the operator or the directive, without the blanks around it.
    pub value: Range<usize>,
    /// The trailing comment, from its `#`. In make, a comment also takes in the continued lines after it.
    pub comment: Option<Range<usize>>,
    /// The byte range of all the statement's lines, including the last line ending.
    pub lines: Range<usize>,
    /// The innermost conditional branch that contains the statement.
    pub branch: Option<Branch>,
}

/// Indices of a conditional and of one of its branches.
pub(super) type Branch = (usize, usize);

#[derive(Debug)]
struct Conditional {
    lines: Range<usize>,
    parent: Option<Branch>,
    outermost: usize,
    /// The directive that opens each branch.
    tests: Vec<Range<usize>>,
    has_else: bool,
}

#[derive(Debug, Default)]
pub(super) struct Syntax {
    pub statements: Vec<Statement>,
    conditionals: Vec<Conditional>,
}

impl Syntax {
    pub(super) fn parse(source: &str) -> Self {
        let mut syntax = Self::default();
        let (mut branch, mut rule, mut defines) = (None, None, Vec::<&str>::new());
        for lines in logical_lines(source) {
            let line = source[lines.clone()].trim_end_matches(['\r', '\n']);
            let is_recipe = rule.is_some() && line.starts_with('\t') && defines.is_empty();
            let code = &line[..comment_start(line).unwrap_or(line.len())];
            let mut starts = code
                .split(|c: char| c.is_whitespace() || c == '(')
                .filter(|word| !word.is_empty() && !MODIFIERS.contains(word));
            let (first, second) = (starts.next().unwrap_or_default(), starts.next());
            let after_first = code.split_once(first).map_or(code, |(_, rest)| rest);
            let (kind, value) = match (first, defines.first()) {
                _ if is_recipe => (Kind::Recipe(rule.unwrap_or_default()), code),
                ("define", _) => {
                    defines.push(second.unwrap_or_default().trim_end_matches(['=', ':']));
                    continue;
                }
                ("endef", _) => {
                    defines.pop();
                    continue;
                }
                (_, Some(name)) => (Kind::Assignment((*name).to_owned(), Operator::Define), code),
                ("ifeq" | "ifneq" | "ifdef" | "ifndef" | "else" | "endif", _) => {
                    branch = syntax.turn(branch, first, second.is_some(), &lines);
                    (Kind::Test, after_first)
                }
                _ if code.trim().is_empty() => continue,
                _ => match (assignment(code), code.trim_start().strip_prefix("export")) {
                    (Some((name, operator, value)), _) => {
                        (Kind::Assignment(name.to_owned(), operator), value)
                    }
                    _ if matches!(first, "include" | "-include" | "sinclude") => {
                        (Kind::Include, after_first)
                    }
                    (_, Some(names)) if !names.contains(':') => (Kind::Export, names),
                    _ => (Kind::Rule, code),
                },
            };
            match kind {
                Kind::Rule => rule = code.contains(':').then_some(syntax.statements.len()),
                Kind::Recipe(_) | Kind::Test => {}
                _ => rule = None,
            }
            let parts = match (&kind, rule, recipe_start(value)) {
                (Kind::Rule, Some(rule), Some(at)) => {
                    vec![(kind, &value[..at]), (Kind::Recipe(rule), &value[at + 1..])]
                }
                _ => vec![(kind, value)],
            };
            let place = |part: &str| part.as_ptr().addr() - source.as_ptr().addr();
            for (kind, value) in parts {
                let all = words(value);
                let value = match all.first().zip(all.last()) {
                    Some((first, last)) => place(first)..place(last) + last.len(),
                    None => place(value)..place(value),
                };
                let comment = (code.len() < line.len())
                    .then_some(lines.start + code.len()..lines.start + line.len());
                syntax.statements.push(Statement {
                    kind,
                    value,
                    comment,
                    lines: lines.clone(),
                    branch,
                });
            }
        }
        syntax
    }

    /// Records a conditional directive, and returns the branch that the following lines are in.
    fn turn(
        &mut self,
        branch: Option<Branch>,
        directive: &str,
        has_test: bool,
        lines: &Range<usize>,
    ) -> Option<Branch> {
        if directive.starts_with("if") {
            let index = self.conditionals.len();
            let outermost = branch.map_or(index, |(parent, _)| self.conditionals[parent].outermost);
            self.conditionals.push(Conditional {
                lines: lines.clone(),
                parent: branch,
                outermost,
                tests: vec![lines.clone()],
                has_else: false,
            });
            return Some((index, 0));
        }
        let (index, number) = branch?;
        let conditional = &mut self.conditionals[index];
        conditional.lines.end = lines.end;
        if directive == "endif" {
            return conditional.parent;
        }
        conditional.tests.push(lines.clone());
        conditional.has_else = !has_test;
        Some((index, number + 1))
    }

    /// The byte range of the outermost conditional around a statement, or of the statement itself if there is none.
    pub(super) fn block_of(&self, statement: &Statement) -> Range<usize> {
        let outermost = |(index, _): Branch| {
            self.conditionals[self.conditionals[index].outermost]
                .lines
                .clone()
        };
        statement.branch.map_or(statement.lines.clone(), outermost)
    }

    /// The conditional directives around a statement, each with the result that leads to the statement.
    pub(super) fn way_to(
        &self,
        statement: &Statement,
    ) -> impl Iterator<Item = (Range<usize>, bool)> {
        let branches = std::iter::successors(statement.branch, |(index, _)| {
            self.conditionals[*index].parent
        });
        branches.flat_map(|(index, taken)| {
            let tests = self.conditionals[index].tests[..=taken].iter().enumerate();
            tests.map(move |(number, test)| (test.clone(), number == taken))
        })
    }

    /// Whether make passes through one of `branches` whichever way its tests go.
    pub(super) fn always_takes(&self, branches: impl IntoIterator<Item = Option<Branch>>) -> bool {
        let mut taken: HashSet<_> = branches.into_iter().collect();
        for (index, conditional) in self.conditionals.iter().enumerate().rev() {
            if conditional.has_else
                && (0..conditional.tests.len()).all(|number| taken.contains(&Some((index, number))))
            {
                taken.insert(conditional.parent);
            }
        }
        taken.contains(&None)
    }
}

pub(super) fn assignment(code: &str) -> Option<(&str, Operator, &str)> {
    let (left, right) = code.split_once('=')?;
    let operator = match left.chars().last()? {
        '?' => Operator::Default,
        '+' => Operator::Append,
        '!' => Operator::Shell,
        _ => Operator::Set,
    };
    let mut names = words(left.trim_end_matches([':', '?', '+', '!']));
    names.retain(|word| !MODIFIERS.contains(word));
    let [name] = names[..] else { return None };
    (!name.contains([':', '('])).then_some((name, operator, right))
}

/// The place of the `;` that starts a recipe on its rule's own line.
fn recipe_start(rule: &str) -> Option<usize> {
    outside_brackets(rule, &[';', '='])
        .next()
        .filter(|&at| rule[at..].starts_with(';'))
}

/// The byte range of each line, with lines that a backslash continues joined into one.
fn logical_lines(source: &str) -> Vec<Range<usize>> {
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

/// What stands between the brackets, if `word` is one reference or call and nothing else.
pub(super) fn inside(word: &str) -> Option<&str> {
    let (inner, rest) = bracketed(word.strip_prefix('$')?)?;
    rest.is_empty().then_some(inner)
}

/// Splits `(inner)rest` or `{inner}rest` into `inner` and `rest`.
pub(super) fn bracketed(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix(['(', '{'])?;
    let end = outside_brackets(text, &[')', '}']).next()?;
    Some((&text[..end], &text[end + 1..]))
}

/// Splits a make function's arguments at commas into at most `count` parts. The last part takes the rest.
pub(super) fn arguments(text: &str, count: usize) -> Vec<&str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for comma in outside_brackets(text, &[',']).take(count - 1) {
        parts.push(&text[start..comma]);
        start = comma + 1;
    }
    parts.push(&text[start..]);
    parts
}

fn outside_brackets(text: &str, wanted: &[char]) -> impl Iterator<Item = usize> {
    let mut depth = 0_u32;
    text.char_indices().filter_map(move |(at, c)| {
        let is_found = depth == 0 && wanted.contains(&c);
        match c {
            '(' | '{' => depth += 1,
            ')' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        is_found.then_some(at)
    })
}

/// The variables that `text` refers to, at any depth.
pub(super) fn references(text: &str) -> impl Iterator<Item = &str> {
    text.split('$').skip(1).filter_map(|rest| {
        let rest = rest.strip_prefix(['(', '{'])?;
        let (rest, is_call) = rest
            .strip_prefix("call ")
            .map_or((rest, false), |rest| (rest.trim_start(), true));
        let name = rest.split([')', '}', ':', ',']).next()?;
        (is_call || !name.contains([' ', '\t'])).then_some(name.trim_end())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tab_starts_a_recipe_only_after_a_rule() {
        let syntax = Syntax::parse(
            "ifdef A\n\tX = 1\nendif\nall: b\nifdef B\n\tY=2 nvcc\nendif\nk.o: Z += 3\n",
        );
        let kinds = syntax
            .statements
            .into_iter()
            .map(|statement| statement.kind);
        assert_eq!(
            kinds.filter(|kind| *kind != Kind::Test).collect::<Vec<_>>(),
            [
                Kind::Assignment("X".to_owned(), Operator::Set),
                Kind::Rule,
                Kind::Recipe(3),
                Kind::Rule
            ]
        );
    }

    #[test]
    fn branches_are_always_taken_only_if_they_leave_no_way_out() {
        let is_always_set = |source: &str| {
            let syntax = Syntax::parse(source);
            let sets = syntax
                .statements
                .iter()
                .filter(|statement| statement.kind != Kind::Test);
            syntax.always_takes(sets.map(|statement| statement.branch))
        };
        assert!(is_always_set(
            "ifdef A\nX=1\nelse ifdef B\nX=2\nelse\nifdef C\nX=3\nelse\nX=4\nendif\nendif\n"
        ));
        assert!(!is_always_set("ifdef A\nX=1\nelse ifdef B\nX=2\nendif\n"));
        assert!(!is_always_set(
            "ifdef A\nX=1\nelse\nifdef C\nX=3\nendif\nendif\n"
        ));
    }
}
