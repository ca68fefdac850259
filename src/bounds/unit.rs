//! One source file's tokens, with its brackets matched.

use std::collections::HashMap;
use std::ops::Range;

use super::lexer::{self, Kind, Lexed};

/// Keeps the walks up and back through hostile input short.
const DEEPEST_NESTING: usize = 256;
const LONGEST_STATEMENT: usize = 2048;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Namespace,
    Type,
    Enum,
    /// A function's body, or anything else in brackets.
    Local,
}

pub(super) struct Unit<'a> {
    pub lexed: Lexed<'a>,
    /// False where the brackets do not match, as `#if` branches can make them.
    pub is_balanced: bool,
    partners: Vec<Option<usize>>,
    parents: Vec<Option<usize>>,
    places: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Unit<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        let lexed = lexer::lex(source);
        let (mut partners, mut parents) = (vec![None; lexed.code.len()], Vec::new());
        let (mut open, mut is_balanced) = (Vec::<usize>::new(), true);
        let mut places: HashMap<_, Vec<_>> = HashMap::new();
        for (at, token) in lexed.code.iter().enumerate() {
            if let Some(opener) = ["(", "[", "{"]
                .iter()
                .zip([")", "]", "}"])
                .find(|(_, closer)| *closer == token.text)
                .map(|pair| *pair.0)
            {
                match open.pop_if(|start| lexed.code[*start].text == opener) {
                    Some(start) => (partners[start], partners[at]) = (Some(at), Some(start)),
                    None => is_balanced = false,
                }
            }
            parents.push(open.last().copied());
            match token.text {
                "(" | "[" | "{" if open.len() < DEEPEST_NESTING => open.push(at),
                _ if token.kind == Kind::Word => places.entry(token.text).or_default().push(at),
                _ => {}
            }
        }
        Self {
            is_balanced: is_balanced && open.is_empty(),
            lexed,
            partners,
            parents,
            places,
        }
    }

    /// Empty past the end.
    pub(super) fn text(&self, at: usize) -> &'a str {
        self.lexed.code.get(at).map_or("", |token| token.text)
    }

    pub(super) fn before(&self, at: usize) -> &'a str {
        self.text(at.wrapping_sub(1))
    }

    pub(super) fn is_word(&self, at: usize) -> bool {
        self.lexed
            .code
            .get(at)
            .is_some_and(|token| token.kind == Kind::Word)
    }

    pub(super) fn texts(&self, range: Range<usize>) -> impl Iterator<Item = &'a str> + Clone {
        range.map(|at| self.text(at))
    }

    /// Where `name` stands, other than as a member.
    pub(super) fn places(&self, name: &str) -> impl Iterator<Item = usize> {
        self.places
            .get(name)
            .into_iter()
            .flatten()
            .copied()
            .filter(|&at| !matches!(self.before(at), "." | "->"))
    }

    pub(super) fn partner(&self, bracket: usize) -> Option<usize> {
        *self.partners.get(bracket)?
    }

    /// The opening brackets around a token, innermost first.
    pub(super) fn enclosing(&self, at: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.parents.get(at).copied().flatten(), |&inner| {
            self.parents[inner]
        })
    }

    /// Whether a token is outside all parentheses of its statement.
    pub(super) fn is_at_statement_level(&self, at: usize) -> bool {
        self.enclosing(at)
            .next()
            .is_none_or(|bracket| self.text(bracket) == "{")
    }

    /// The tokens from `start` on, stepping over each bracketed group but for its opening bracket.
    pub(super) fn level(&self, start: usize) -> impl Iterator<Item = usize> {
        let next =
            |&at: &usize| Some(self.partner(at).filter(|&close| close > at).unwrap_or(at) + 1);
        let is_inside = |&at: &usize| !matches!(self.text(at), "" | ")" | "]" | "}");
        std::iter::successors(Some(start), next)
            .take_while(is_inside)
            .take(LONGEST_STATEMENT)
    }

    /// Where the statement or declaration that holds `at` begins.
    pub(super) fn statement_start(&self, mut at: usize) -> usize {
        for _ in 0..LONGEST_STATEMENT {
            // Braces that initialise something are part of the statement.
            let is_group = matches!(self.before(at), ")" | "]")
                || (self.before(at) == "}" && matches!(self.text(at), "," | "{"));
            match self.partner(at.wrapping_sub(1)) {
                Some(start) if is_group => at = start,
                _ if matches!(self.before(at), "" | ";" | "{" | "}" | "(" | "[") => break,
                _ => at -= 1,
            }
        }
        at
    }

    pub(super) fn scope(&self, bracket: usize) -> Scope {
        let head: Vec<_> = self
            .level(self.statement_start(bracket))
            .take_while(|&at| at < bracket)
            .map(|at| self.text(at))
            .collect();
        // Not the `class` of a template parameter, nor the `struct` of a function's return type.
        let declares = |keys: &[&str]| {
            let is_key = |at: usize| {
                keys.contains(&head[at]) && (at == 0 || !matches!(head[at - 1], "<" | ","))
            };
            (0..head.len()).any(is_key)
                && !matches!(head.last(), Some(&("(" | "const" | "noexcept")))
        };
        match head[..] {
            _ if self.text(bracket) != "{" => Scope::Local,
            [.., "extern", "\"C\"" | "\"C++\""] => Scope::Namespace,
            _ if head.contains(&"namespace") => Scope::Namespace,
            _ if declares(&["enum"]) => Scope::Enum,
            _ if declares(&["struct", "class", "union"]) => Scope::Type,
            _ => Scope::Local,
        }
    }

    /// The whole function around a token, from its template header to its closing brace.
    pub(super) fn function_around(&self, at: usize) -> Option<Range<usize>> {
        let body = self
            .enclosing(at)
            .filter(|&bracket| self.scope(bracket) == Scope::Local)
            .last()?;
        Some(self.statement_start(body)..self.partner(body)?)
    }

    /// The named namespaces around a token, outermost first.
    pub(super) fn namespaces(&self, at: usize) -> Vec<&'a str> {
        let mut names = Vec::new();
        for brace in self
            .enclosing(at)
            .filter(|&bracket| self.scope(bracket) == Scope::Namespace)
        {
            let head = (0..brace).rev().take_while(|&at| {
                self.text(at) != "namespace" && (self.is_word(at) || self.text(at) == "::")
            });
            names.extend(head.filter(|&at| self.is_word(at)).map(|at| self.text(at)));
        }
        names.reverse();
        names
    }

    /// Where the `a::b::` in front of a name begins.
    pub(super) fn qualified_start(&self, mut at: usize) -> usize {
        while self.before(at) == "::"
            && self.is_word(at.wrapping_sub(2))
            && !matches!(self.text(at - 2), "void" | "__global__")
        {
            at -= 2;
        }
        at - usize::from(self.before(at) == "::")
    }
}
