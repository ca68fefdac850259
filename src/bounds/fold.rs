//! Folding a launch's block size to numbers, through macros, constants and `dim3`.
//!
//! A wrong size could lead to a bound that breaks a working launch, so whatever is not plainly a
//! constant is unknown (`None`).

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;

use super::arithmetic::{self, MOST_VALUES, Values};
use super::declaration::{self, Declaration};
use super::lexer::{Kind, Macro, Token};
use super::sources::Index;
use super::unit::Scope;

/// Together these end recursive and exploding definitions.
const MOST_STEPS: u32 = 400;

const MOST_TOKENS: usize = 256;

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

    fn fold(&self, site: Site, range: Range<usize>, is_dim3: bool) -> Option<Values> {
        self.step()?;
        let mut values = Values::new();
        for tokens in self.expand(self.index.units[site.file].lexed.code.get(range)?)? {
            values.extend(arithmetic::evaluate(
                &tokens,
                is_dim3,
                &|qualifiers, name| self.variable(qualifiers, name, site),
            )?);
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

    fn variable(&self, qualifiers: &[&str], name: &str, site: Site) -> Option<Values> {
        // A class, or a namespace from elsewhere, may have its own constant of this name.
        if qualifiers
            .iter()
            .any(|qualifier| !qualifier.is_empty() && !self.is_own_namespace(qualifier))
        {
            self.can_change.set(true);
        }
        let is_declared_in = |definition: &Macro<'_>| {
            definition
                .body
                .windows(2)
                .any(|pair| pair[0].kind == Kind::Word && pair[1].text == name)
        };
        if !self.index.units[site.file].is_balanced || self.visible_macros().any(is_declared_in) {
            return None;
        }
        let (mut values, is_settled) = if qualifiers.is_empty() {
            self.local(name, site)?
        } else {
            (Values::new(), false)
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
                let is_in_macro = self
                    .visible_macros()
                    .any(|definition| definition.mentions(name) && !definition.has_parameter(name));
                !is_in_macro
                    && later.all(|&later| {
                        declaration::only_reads(unit, later, |callee| self.takes_copies(callee))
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

    /// Whether a function or macro, such as `divUp`, is seen to leave its arguments as they are.
    fn takes_copies(&self, callee: &str) -> bool {
        let is_arithmetic = |definition: &Macro<'_>| {
            let changes = |text: &str| text.ends_with('=') || matches!(text, "++" | "--" | "&");
            definition.body.iter().all(|token| {
                if token.kind == Kind::Word {
                    definition.has_parameter(token.text)
                } else {
                    !changes(token.text)
                }
            })
        };
        let macros = self
            .visible_macros()
            .filter(|definition| definition.name == callee);
        let mut votes: Vec<_> = macros.map(is_arithmetic).collect();
        for unit in self.visible.iter().map(|&file| &self.index.units[file]) {
            let is_declaration = |&at: &usize| {
                unit.text(at + 1) == "("
                    && unit.is_word(at.wrapping_sub(1))
                    && unit.before(at) != "return"
            };
            let by_value = |at: usize| {
                unit.level(at + 2)
                    .all(|part| !unit.text(part).starts_with('&'))
            };
            votes.extend(unit.places(callee).filter(is_declaration).map(by_value));
        }
        matches!(callee, "min" | "max" | "dim3" | "printf")
            || (!votes.is_empty() && !votes.contains(&false))
    }

    fn is_own_namespace(&self, name: &str) -> bool {
        let mut units = self.visible.iter().map(|&file| &self.index.units[file]);
        units.any(|unit| {
            unit.places(name)
                .any(|at| unit.before(at) == "namespace" && unit.text(at + 1) != "=")
        })
    }
}
