//! Folding a launch's block size to numbers, through macros, constants and `dim3`.
//!
//! A wrong size could lead to a bound that breaks a working launch, so whatever is not plainly a
//! constant is unknown (`None`).

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;

use super::declaration::{self, Declaration, INTEGER_WORDS};
use super::lexer::{Kind, Macro, Token};
use super::sources::Index;
use super::unit::Scope;

/// Together these end recursive and exploding definitions.
const MOST_STEPS: u32 = 400;
const MOST_VALUES: usize = 64;
const MOST_TOKENS: usize = 256;

/// The values that an expression can have; several where `#if` branches disagree.
type Values = BTreeSet<u32>;

pub(super) struct BlockSize {
    pub threads: Values,
    /// A `-D` flag or unseen code could give it another value.
    pub can_change: bool,
}

/// The size of the block that the tokens in `range` of `file` describe.
pub(super) fn block_size(index: &Index<'_>, file: usize, range: Range<usize>) -> Option<BlockSize> {
    let folder = Folder {
        index,
        visible: index.visible_from(file),
        steps: Cell::new(0),
        can_change: Cell::new(false),
    };
    let threads = folder.fold(
        Site {
            file,
            at: range.start,
        },
        range,
        false,
    )?;
    Some(BlockSize {
        threads,
        can_change: folder.can_change.get(),
    })
}

/// Where names are looked up from.
#[derive(Clone, Copy)]
struct Site {
    file: usize,
    at: usize,
}

struct Folder<'i, 'a> {
    index: &'i Index<'a>,
    visible: BTreeSet<usize>,
    steps: Cell<u32>,
    can_change: Cell<bool>,
}

impl<'a> Folder<'_, 'a> {
    fn step(&self) -> Option<()> {
        self.steps.set(self.steps.get() + 1);
        (self.steps.get() < MOST_STEPS).then_some(())
    }

    /// A `dim3` folds to the product of its parts.
    fn fold(&self, site: Site, range: Range<usize>, is_dim3: bool) -> Option<Values> {
        self.step()?;
        let mut values = Values::new();
        for tokens in self.expand(self.index.units[site.file].lexed.code.get(range)?)? {
            let mut parser = Parser {
                folder: self,
                site,
                tokens: &tokens,
            };
            let value = if is_dim3 {
                parser.dimensions()
            } else {
                parser.expression(0)
            };
            values.extend(value.filter(|_| parser.tokens.is_empty())?);
        }
        Some(values)
    }

    fn visible_macros(&self) -> impl Iterator<Item = &Macro<'a>> {
        self.visible
            .iter()
            .flat_map(|&file| &self.index.units[file].lexed.macros)
    }

    /// The token sequences that macros can turn `tokens` into. They are text: `#define N 2 + 2` in `N * 2` is 6.
    fn expand(&self, tokens: &[Token<'a>]) -> Option<Vec<Vec<Token<'a>>>> {
        let mut expansions = vec![Vec::new()];
        for token in tokens {
            let definitions: Vec<_> = self
                .visible_macros()
                .filter(|definition| token.kind == Kind::Word && definition.name == token.text)
                .collect();
            let mut tails = if definitions.is_empty() {
                vec![vec![*token]]
            } else {
                Vec::new()
            };
            for definition in &definitions {
                self.step().filter(|()| definition.parameters.is_none())?;
                tails.extend(self.expand(&definition.body)?);
            }
            if !definitions.is_empty() && self.has_other_meaning(token.text, &definitions) {
                self.can_change.set(true);
            }
            expansions = expansions
                .iter()
                .flat_map(|head| tails.iter().map(move |tail| [&head[..], tail].concat()))
                .collect();
            if expansions.len() > MOST_VALUES
                || expansions.iter().any(|tokens| tokens.len() > MOST_TOKENS)
            {
                return None;
            }
        }
        Some(expansions)
    }

    fn has_other_meaning(&self, name: &str, definitions: &[&Macro<'a>]) -> bool {
        let mut units = self.visible.iter().map(|&file| &self.index.units[file]);
        matches!(definitions, [only] if only.is_conditional)
            || units.any(|unit| {
                unit.lexed.overridable.contains(name)
                    || unit.places(name).any(|at| unit.text(at + 1) == "=")
            })
    }

    fn variable(&self, name: &str, site: Site, is_qualified: bool) -> Option<Values> {
        let is_declared_in = |definition: &Macro<'_>| {
            definition
                .body
                .windows(2)
                .any(|pair| pair[0].kind == Kind::Word && pair[1].text == name)
        };
        if !self.index.units[site.file].is_balanced || self.visible_macros().any(is_declared_in) {
            return None;
        }
        let (mut values, is_settled) = if is_qualified {
            (Values::new(), false)
        } else {
            self.local(name, site)?
        };
        if !is_settled {
            values.extend(self.global(name)?);
        }
        Some(values).filter(|values| !values.is_empty())
    }

    /// The values from declarations in the function around `site`, and whether one of them surely holds there.
    fn local(&self, name: &str, site: Site) -> Option<(Values, bool)> {
        let unit = &self.index.units[site.file];
        let mut values = Values::new();
        let Some(function) = unit.function_around(site.at) else {
            return Some((values, false));
        };
        let mentions: Vec<_> = unit
            .places(name)
            .filter(|at| function.contains(at))
            .collect();
        for &at in mentions.iter().rev().filter(|&&at| at < site.at) {
            let Some(declared) = Declaration::at(unit, at) else {
                if declaration::may_redefine(unit, at) {
                    return None;
                }
                continue;
            };
            let brace = declared.scope?;
            let scope = at + 1..unit.partner(brace)?;
            if !scope.contains(&site.at) {
                continue;
            }
            // A loop can carry a later change back to the launch.
            let is_unchanged = || {
                let mut later = mentions.iter().filter(|later| scope.contains(later));
                let is_in_macro = self.visible_macros().any(|definition| {
                    definition.body.iter().any(|token| token.text == name)
                        && !definition
                            .parameters
                            .iter()
                            .flatten()
                            .any(|own| *own == name)
                });
                !is_in_macro
                    && later.all(|&later| {
                        declaration::only_reads(unit, later)
                            || Declaration::at(unit, later).is_some()
                    })
            };
            if !declared.is_constant && !is_unchanged() {
                return None;
            }
            values.extend(self.fold(Site { at, ..site }, declared.value, declared.is_dim3)?);
            if [0, unit.lexed.code[site.at].branch].contains(&unit.lexed.code[at].branch) {
                return Some((values, true));
            }
        }
        Some((values, false))
    }

    /// Every constant of this name in a namespace or a class: which one is meant is not worked out.
    fn global(&self, name: &str) -> Option<Values> {
        let mut values = Values::new();
        for &file in &self.visible {
            let unit = &self.index.units[file];
            for at in unit.places(name) {
                if unit.is_balanced
                    && unit
                        .enclosing(at)
                        .any(|bracket| unit.scope(bracket) == Scope::Local)
                {
                    continue;
                }
                match Declaration::at(unit, at) {
                    Some(declared) if declared.is_constant => values.extend(self.fold(
                        Site { file, at },
                        declared.value,
                        declared.is_dim3,
                    )?),
                    None if !declaration::may_redefine(unit, at) => {}
                    _ => return None,
                }
            }
        }
        Some(values)
    }

    fn is_own_namespace(&self, name: &str) -> bool {
        let mut units = self.visible.iter().map(|&file| &self.index.units[file]);
        units.any(|unit| {
            unit.places(name)
                .any(|at| unit.before(at) == "namespace" && unit.text(at + 1) != "=")
        })
    }
}

/// Integer arithmetic over expanded tokens. A result that is negative or overflows is unknown.
struct Parser<'p, 'a> {
    folder: &'p Folder<'p, 'a>,
    site: Site,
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
        let mut is_qualified = self.eat(&["::"]);
        loop {
            let (token, rest) = self.tokens.split_first()?;
            self.tokens = rest;
            match token.kind {
                Kind::Number => return Some(Values::from([integer(token.text)?])),
                Kind::Word if self.eat(&["::"]) => {
                    // A class, or a namespace from elsewhere, may have its own constant of this name.
                    self.folder.can_change.set(
                        self.folder.can_change.get() || !self.folder.is_own_namespace(token.text),
                    );
                    is_qualified = true;
                }
                Kind::Word => return self.folder.variable(token.text, self.site, is_qualified),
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
