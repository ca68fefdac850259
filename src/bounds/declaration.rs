//! What one mention of a variable's name does: declare it, maybe hide or change it, or read it.

use std::ops::Range;

use super::unit::{Scope, Unit};

/// Types that hold any block size unchanged.
pub(super) const INTEGER_WORDS: [&str; 13] = [
    "int", "unsigned", "signed", "long", "short", "uint", "size_t", "int32_t", "uint32_t",
    "int64_t", "uint64_t", "std", "::",
];
const OTHER_SPECIFIERS: [&str; 6] = ["const", "constexpr", "static", "inline", "auto", "dim3"];
const ARITHMETIC: [&str; 5] = ["+", "-", "*", "/", "%"];

/// `const int n = 256`, `dim3 block(16, 16)` or an enumerator with a value.
pub(super) struct Declaration {
    pub is_constant: bool,
    pub is_dim3: bool,
    /// The initialiser, without the `=` or the brackets around it.
    pub value: Range<usize>,
    /// The brace within which the name holds.
    pub scope: Option<usize>,
}

impl Declaration {
    pub(super) fn at(unit: &Unit<'_>, name: usize) -> Option<Self> {
        let value = match unit.text(name + 1) {
            "(" | "{" => name + 2..unit.partner(name + 1)?,
            "=" => {
                let last = unit
                    .level(name + 2)
                    .take_while(|&at| !matches!(unit.text(at), "," | ";"))
                    .last()?;
                let end = name + 2..unit.partner(last).unwrap_or(last) + 1;
                if unit.text(end.start) == "{" {
                    end.start + 1..end.end - 1
                } else {
                    end
                }
            }
            _ => return None,
        };
        let mut braces = unit.enclosing(name);
        let scope = braces.next();
        if scope.is_some_and(|brace| unit.scope(brace) == Scope::Enum) {
            return Some(Self {
                is_constant: true,
                is_dim3: false,
                value,
                scope: braces.next(),
            });
        }
        let mut start = unit.statement_start(name);
        while unit.text(start + 1) == ":" && start < name {
            start += 2; // `public:`
        }
        let specifiers = unit
            .texts(start..name)
            .take_while(|word| INTEGER_WORDS.contains(word) || OTHER_SPECIFIERS.contains(word));
        let (count, has) = (specifiers.clone().count(), |word| {
            specifiers.clone().any(|own| own == word)
        });
        let is_declarator = count > 0
            && (start + count == name || unit.before(name) == ",")
            && unit.before(name) != "::";
        let declaration = Self {
            is_constant: has("const") || has("constexpr"),
            is_dim3: has("dim3"),
            value,
            scope,
        };
        (is_declarator && unit.is_at_statement_level(name)).then_some(declaration)
    }
}

/// Whether a mention that is no [`Declaration`] could still declare or assign the name: a parameter,
/// a member, a variable of another type. Errs towards yes.
pub(super) fn may_redefine(unit: &Unit<'_>, name: usize) -> bool {
    let (before, after) = (unit.before(name), unit.text(name + 1));
    let is_bound_by_auto =
        |bracket| unit.text(bracket) == "[" && matches!(unit.before(bracket), "auto" | "&" | "&&");
    (unit.is_word(name.wrapping_sub(1)) && !matches!(before, "return" | "case"))
        || (matches!(before, "&" | "&&" | ">" | "...") && !ARITHMETIC.contains(&after))
        || matches!(after, "=" | "(" | "{")
        || (matches!(before, "," | "{")
            && matches!(after, "," | ";" | "}")
            && is_in_declarator_list(unit, name))
        || unit.enclosing(name).next().is_some_and(is_bound_by_auto)
}

fn is_in_declarator_list(unit: &Unit<'_>, name: usize) -> bool {
    let start = unit.statement_start(name);
    let in_enum = unit
        .enclosing(name)
        .next()
        .is_some_and(|brace| unit.scope(brace) == Scope::Enum);
    in_enum
        || (unit.is_at_statement_level(name)
            && unit.is_word(start)
            && !is_in_launch(unit, name)
            && unit.before(name) == ",")
}

/// Whether a mention surely leaves a mutable variable as it was. A call might take it by reference,
/// unless `takes_copies` vouches for the callee.
pub(super) fn only_reads(
    unit: &Unit<'_>,
    name: usize,
    takes_copies: impl Fn(&str) -> bool,
) -> bool {
    let after = unit.text(if unit.text(name + 1) == "." {
        name + 3
    } else {
        name + 1
    });
    let before = unit.before(name);
    let is_written =
        matches!(before, "++" | "--" | "&") || matches!(after, "++" | "--") || after.ends_with('=');
    let is_copied = || {
        matches!(before, "(" | ",")
            && unit
                .enclosing(name)
                .next()
                .is_some_and(|open| takes_copies(unit.before(open)))
    };
    !is_written
        && (ARITHMETIC.contains(&before)
            || ARITHMETIC.contains(&after)
            || is_in_launch(unit, name)
            || is_copied())
}

/// Whether the name stands directly between `<<<` and `>>>`, or in the launch's arguments, which are copied.
fn is_in_launch(unit: &Unit<'_>, name: usize) -> bool {
    let is_triple = |at: usize, sign: &str| unit.texts(at..at + 3).all(|text| text == sign);
    let is_argument = unit
        .enclosing(name)
        .next()
        .is_some_and(|open| unit.text(open) == "(" && open >= 3 && is_triple(open - 3, ">"));
    let at = if is_argument {
        unit.enclosing(name).next().unwrap_or(name)
    } else {
        name
    };
    unit.level(unit.statement_start(at))
        .take_while(|&earlier| earlier < at)
        .any(|earlier| is_triple(earlier, "<"))
}
