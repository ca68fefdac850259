//! C++ source as tokens, with the preprocessor's directives set apart and not carried out.

use std::collections::HashSet;

/// `<` and `>` always stand alone, so that `>>>`, `>> >` and nested templates all look alike.
const OPERATORS: [&str; 22] = [
    "<<=", ">>=", "...", "::", "->", "##", "++", "--", "&&", "||", "==", "!=", "<=", ">=", "+=",
    "-=", "*=", "/=", "%=", "&=", "|=", "^=",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Word,
    Number,
    /// A string or character literal.
    Quoted,
    Punctuation,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub offset: usize,
    /// Which `#if` branch it is in; 0 outside all of them. An include guard is no branch.
    pub branch: usize,
}

#[derive(Debug)]
pub(super) struct Macro<'a> {
    pub name: &'a str,
    pub parameters: Option<Vec<&'a str>>,
    pub body: Vec<Token<'a>>,
    pub is_conditional: bool,
}

impl Macro<'_> {
    pub(super) fn has_parameter(&self, word: &str) -> bool {
        self.parameters.iter().flatten().any(|own| *own == word)
    }

    pub(super) fn mentions(&self, word: &str) -> bool {
        self.body.iter().any(|token| token.text == word)
    }
}

#[derive(Debug, Default)]
pub(super) struct Lexed<'a> {
    /// Every `#if` branch but the dead ones of `#if 0` and `#if 1`.
    pub code: Vec<Token<'a>>,
    pub macros: Vec<Macro<'a>>,
    pub includes: Vec<&'a str>,
    /// Names under `#ifndef`, `defined` or `#undef`: macros that someone else may set.
    pub overridable: HashSet<&'a str>,
}

#[derive(Clone, Copy, Default)]
struct Conditional {
    branch: usize,
    is_dead: bool,
    /// An `#if 1` was taken, so the later branches are dead.
    is_settled: bool,
    /// A branch so far may or may not be taken.
    is_in_doubt: bool,
}

impl Conditional {
    /// The branch after this one, whose directive is at `offset` inside `outer`.
    fn next(self, outer: Self, condition: &str, offset: usize) -> Self {
        let is_in_doubt = self.is_in_doubt || !matches!(condition, "0" | "1");
        Self {
            branch: if is_in_doubt {
                offset + 1
            } else {
                outer.branch
            },
            is_dead: outer.is_dead || self.is_settled || condition == "0",
            is_settled: self.is_settled || condition == "1",
            is_in_doubt,
        }
    }
}

pub(super) fn lex(source: &str) -> Lexed<'_> {
    let mut lexed = Lexed::default();
    let mut cursor = Cursor { source, at: 0 };
    let mut open: Vec<Conditional> = Vec::new();
    let mut guard = None;
    while cursor.at < source.len() {
        let line = cursor.line();
        let inner = open.last().copied().unwrap_or_default();
        let Conditional {
            branch, is_dead, ..
        } = inner;
        let [
            Token {
                text: "#", offset, ..
            },
            directive,
            arguments @ ..,
        ] = &line[..]
        else {
            lexed.code.extend(
                line.into_iter()
                    .filter(|_| !is_dead)
                    .map(|token| Token { branch, ..token }),
            );
            continue;
        };
        let condition = match arguments {
            [only] if directive.text.ends_with("if") => only.text,
            [] if directive.text == "else" => "1",
            _ => "",
        };
        let guard_candidate = guard.take();
        match (directive.text, arguments) {
            ("if" | "ifdef" | "ifndef", _) => {
                let is_first = open.is_empty() && lexed.code.is_empty();
                guard = arguments
                    .first()
                    .filter(|_| is_first && directive.text == "ifndef")
                    .map(|name| name.text);
                open.push(Conditional::default().next(inner, condition, *offset));
            }
            ("elif" | "elifdef" | "elifndef" | "else", _) => {
                open.pop();
                open.push(inner.next(open.last().copied().unwrap_or_default(), condition, *offset));
            }
            ("endif", _) => drop(open.pop()),
            _ if is_dead => {}
            ("define", [name]) if guard_candidate == Some(name.text) => {
                open.iter_mut().for_each(|guard| guard.branch = 0)
            }
            ("define", [name, rest @ ..]) => lexed.macros.push(definition(name, rest, branch != 0)),
            ("include", [first, .., last]) => lexed
                .includes
                .push(&source[first.offset + first.text.len()..last.offset]),
            ("include", [quoted]) => lexed.includes.push(quoted.text.trim_matches('"')),
            _ => {}
        }
        if directive.text.ends_with("def") || arguments.iter().any(|token| token.text == "defined")
        {
            lexed
                .overridable
                .extend(arguments.iter().map(|token| token.text));
        }
    }
    lexed
}

fn definition<'a>(name: &Token<'a>, rest: &[Token<'a>], is_conditional: bool) -> Macro<'a> {
    let takes_arguments = rest
        .first()
        .is_some_and(|next| next.text == "(" && next.offset == name.offset + name.text.len());
    let body_start = rest
        .iter()
        .position(|token| token.text == ")")
        .filter(|_| takes_arguments)
        .map_or(0, |close| close + 1);
    let parameters =
        takes_arguments.then(|| rest[..body_start].iter().map(|token| token.text).collect());
    Macro {
        name: name.text,
        parameters,
        body: rest[body_start..].to_vec(),
        is_conditional,
    }
}

struct Cursor<'a> {
    source: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    /// The tokens up to the next line end that is not continued or inside a comment.
    fn line(&mut self) -> Vec<Token<'a>> {
        let mut tokens = Vec::new();
        loop {
            let rest = &self.source[self.at..];
            let Some(first) = rest.chars().next() else {
                return tokens;
            };
            let (kind, length) = match first {
                '\n' => {
                    self.at += 1;
                    return tokens;
                }
                '\\' if continuation(rest) > 0 => (None, continuation(rest)),
                '/' if rest.starts_with("//") => (None, line_comment(rest)),
                '/' if rest.starts_with("/*") => {
                    (None, rest[2..].find("*/").map_or(rest.len(), |end| end + 4))
                }
                '"' | '\'' => (Some(Kind::Quoted), quoted(rest)),
                '0'..='9' => (
                    Some(Kind::Number),
                    run(rest, |c| is_word(c) || c == '\'' || c == '.'),
                ),
                _ if first.is_whitespace() => (None, first.len_utf8()),
                _ if is_word(first) => match raw_string(rest) {
                    Some(length) => (Some(Kind::Quoted), length),
                    None => (Some(Kind::Word), run(rest, is_word)),
                },
                _ => (
                    Some(Kind::Punctuation),
                    OPERATORS
                        .iter()
                        .find(|operator| rest.starts_with(**operator))
                        .map_or(1, |operator| operator.len()),
                ),
            };
            tokens.extend(kind.map(|kind| Token {
                kind,
                text: &rest[..length],
                offset: self.at,
                branch: 0,
            }));
            self.at += length;
        }
    }
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii()
}

fn run(text: &str, belongs: impl Fn(char) -> bool) -> usize {
    text.find(|c| !belongs(c)).unwrap_or(text.len())
}

/// The length of a backslash that ends its line, with that line end; else 0.
fn continuation(text: &str) -> usize {
    let blanks = run(&text[1..], |c| matches!(c, ' ' | '\t' | '\r'));
    if text[1 + blanks..].starts_with('\n') {
        blanks + 2
    } else {
        0
    }
}

fn line_comment(text: &str) -> usize {
    let mut ends = text.match_indices('\n').map(|(end, _)| end);
    ends.find(|&end| {
        !text[..end]
            .trim_end_matches([' ', '\t', '\r'])
            .ends_with('\\')
    })
    .unwrap_or(text.len())
}

/// An unclosed quote, as in `#error don't`, ends with its line.
fn quoted(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut at = 1;
    while let Some(&byte) = bytes.get(at).filter(|&&byte| byte != b'\n') {
        if byte == bytes[0] {
            return at + 1;
        }
        at += if byte == b'\\' {
            continuation(&text[at..]).max(2)
        } else {
            1
        };
    }
    at.min(text.len())
}

fn raw_string(text: &str) -> Option<usize> {
    let after_quote = ["R\"", "LR\"", "uR\"", "UR\"", "u8R\""]
        .iter()
        .find_map(|prefix| text.strip_prefix(prefix))?;
    let delimiter = &after_quote[..after_quote.bytes().take(17).position(|byte| byte == b'(')?];
    let closing = format!("){delimiter}\"");
    Some(
        text.find(&closing)
            .map_or(text.len(), |end| end + closing.len()),
    )
}
