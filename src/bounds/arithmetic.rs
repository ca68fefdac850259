//! Integer arithmetic over tokens whose macros are expanded. A result that is negative or overflows
//! is unknown.

use std::collections::BTreeSet;

use super::declaration::INTEGER_WORDS;
use super::lexer::{Kind, Token};

pub(super) const MOST_VALUES: usize = 64;

/// The values that an expression can have; several where `#if` branches disagree.
pub(super) type Values = BTreeSet<u32>;

/// The values of a name, given what is written in front of it: `a::n` has `["a"]`, and `::n` has `[""]`.
pub(super) type Lookup<'l> = &'l dyn Fn(&[&str], &str) -> Option<Values>;

/// A `dim3` comes to the product of its parts. With `is_dim3`, the tokens are those parts.
pub(super) fn evaluate(tokens: &[Token<'_>], is_dim3: bool, lookup: Lookup<'_>) -> Option<Values> {
    let mut parser = Parser { tokens, lookup };
    let values = if is_dim3 {
        parser.dimensions()
    } else {
        parser.expression(0)
    };
    values.filter(|_| parser.tokens.is_empty())
}

struct Parser<'p, 'a> {
    lookup: Lookup<'p>,
    tokens: &'p [Token<'a>],
}

type Operation = fn(u32, u32) -> Option<u32>;

/// Spelling, binding strength and meaning.
const OPERATIONS: [(&[&str], u8, Operation); 7] = [
    (&["*"], 3, u32::checked_mul),
    (&["/"], 3, u32::checked_div),
    (&["%"], 3, u32::checked_rem),
    (&["+"], 2, u32::checked_add),
    (&["-"], 2, u32::checked_sub),
    (&["<", "<"], 1, |a, b| a.checked_mul(1_u32.checked_shl(b)?)),
    (&[">", ">"], 1, u32::checked_shr),
];

impl Parser<'_, '_> {
    fn eat(&mut self, texts: &[&str]) -> bool {
        let found = self
            .tokens
            .iter()
            .map(|token| token.text)
            .take(texts.len())
            .eq(texts.iter().copied());
        self.tokens = &self.tokens[if found { texts.len() } else { 0 }..];
        found
    }

    fn expression(&mut self, weaker: u8) -> Option<Values> {
        let mut left = self.operand()?;
        while let Some((_, strength, operation)) = OPERATIONS
            .iter()
            .find(|(spelling, strength, _)| *strength > weaker && self.eat(spelling))
        {
            left = combine(&left, &self.expression(*strength)?, *operation)?;
        }
        Some(left)
    }

    fn dimensions(&mut self) -> Option<Values> {
        let mut product = self.expression(0)?;
        while self.eat(&[","]) {
            product = combine(&product, &self.expression(0)?, u32::checked_mul)?;
        }
        Some(product)
    }

    fn operand(&mut self) -> Option<Values> {
        for (open, close) in [("(", ")"), ("{", "}")] {
            if self.eat(&["dim3", open]) {
                return self.dimensions().filter(|_| self.eat(&[close]));
            }
        }
        if self.eat(&["static_cast", "<"]) {
            return (self.integer_type() && self.eat(&[">"])).then(|| self.operand())?;
        } else if self.eat(&["("]) {
            return if self.integer_type() {
                self.eat(&[")"]).then(|| self.operand())?
            } else {
                self.expression(0).filter(|_| self.eat(&[")"]))
            };
        }
        let mut qualifiers = Vec::from_iter(self.eat(&["::"]).then_some(""));
        loop {
            let (token, rest) = self.tokens.split_first()?;
            self.tokens = rest;
            match token.kind {
                Kind::Number => return Some(Values::from([integer(token.text)?])),
                Kind::Word if self.eat(&["::"]) => qualifiers.push(token.text),
                Kind::Word => return (self.lookup)(&qualifiers, token.text),
                Kind::Quoted | Kind::Punctuation => return None,
            }
        }
    }

    fn integer_type(&mut self) -> bool {
        let length = self
            .tokens
            .iter()
            .take_while(|token| INTEGER_WORDS.contains(&token.text))
            .count();
        self.tokens = &self.tokens[length..];
        length > 0
    }
}

fn combine(left: &Values, right: &Values, operation: Operation) -> Option<Values> {
    let results: Option<Values> = left
        .iter()
        .flat_map(|&a| right.iter().map(move |&b| operation(a, b)))
        .collect();
    results.filter(|values| values.len() <= MOST_VALUES)
}

fn integer(literal: &str) -> Option<u32> {
    let lower = literal.replace('\'', "").to_lowercase();
    let digits = lower.trim_end_matches(['u', 'l']);
    let (digits, radix) = match digits.split_at_checked(2) {
        Some(("0x", hex)) => (hex, 16),
        Some(("0b", binary)) => (binary, 2),
        _ => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    u32::from_str_radix(digits, radix).ok()
}
