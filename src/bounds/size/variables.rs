//! The value of a name: a local variable, a parameter or a constant. `None` is unknown.

use std::ops::Range;

use foldhash::HashSet;

use super::expression::{self, Name};
use super::function::Function;
use super::mention::{self, Access, Declaration};
use super::{Dim3, Lookup, Number};
use crate::bounds::source::{Macro, Scope, TokenKind, Unit, tokens};

/// Past these limits, a name is too common or a function too long to analyse.
const MOST_MENTIONS: usize = 512;
const MOST_MACROS: usize = 512;
const LONGEST_FUNCTION: usize = 1 << 16;

/// What the function around a `Lookup` says about the value of a name.
enum Local {
    Is(Dim3),
    /// The values from declarations that only some builds have. The name may also refer to an outer constant.
    MayBe(Vec<Dim3>),
}

impl<'f, 'a> Lookup<'f, 'a> {
    pub(super) fn value_of(&self, name: &Name<'_, 'a>) -> Option<Dim3> {
        if !self.folding.step() || !self.unit.is_balanced || !name.template_arguments.is_empty() {
            return None;
        }
        let mut values = Vec::new();
        if name.qualifiers.is_empty()
            && let Some(function) = self.unit.function_around(self.at)
        {
            match self.local(name.word, function)? {
                Local::Is(value) => return Some(value),
                Local::MayBe(local) => values = local,
            }
        }
        values.extend(self.constants(name)?);
        Some(Dim3::any_of(values))
    }

    fn local(&self, name: &'a str, function: Range<usize>) -> Option<Local> {
        let unit = self.unit;
        let mentions: Vec<_> = unit
            .places_in(name, function.clone())
            .filter(|&at| unit.before(at) != "::")
            .take(MOST_MENTIONS + 1)
            .collect();
        let is_too_long = mentions.len() > MOST_MENTIONS || function.len() > LONGEST_FUNCTION;
        if is_too_long || !unit.is_sure_of(&function) {
            return None;
        }
        let in_macros = self.macros_with(name, &function)?;
        let declares = |definition: &&Macro<'_>| {
            let mut pairs = definition.body.windows(2);
            pairs.any(|pair| pair[0].kind == TokenKind::Word && pair[1].text == name)
        };
        (!in_macros.iter().any(declares)).then_some(())?;
        let settled = |value: Dim3, is_constant: bool, scope: Range<usize>| {
            if is_constant {
                return Some(value);
            }
            let in_scope = mentions.iter().copied().filter(|at| scope.contains(at));
            let value = self.with_changes(value, in_scope)?;
            // A macro that mentions the variable may change it.
            in_macros.is_empty().then_some(value)
        };
        let mut values = Vec::new();
        for &at in mentions.iter().rev().filter(|&&at| at < self.at) {
            let brace = unit.enclosing(at).find(|&bracket| {
                unit.text(bracket) == "{"
                    && bracket > function.start
                    && unit.scope(bracket) != Scope::Enum
            });
            if brace.is_some_and(|brace| unit.partner(brace) < Some(self.at))
                || !self.may_compile(unit, at)
            {
                continue;
            }
            match (Declaration::at(unit, at), brace) {
                (Some(declared), Some(brace)) => {
                    let value = self.initial(unit, at, &declared);
                    let scope = at + 1..unit.partner(brace)?;
                    values.push(settled(value, declared.is_constant, scope)?);
                    if self.is_always_compiled(at) {
                        return Some(Local::Is(Dim3::any_of(values)));
                    }
                }
                (None, _) if !mention::may_declare(unit, at) => {}
                (_, None) => {
                    let (value, is_constant) =
                        self.parameter(name, &Function::around(unit, self.at)?)?;
                    values.push(settled(value, is_constant, at + 1..function.end)?);
                    return Some(Local::Is(Dim3::any_of(values)));
                }
                (None, Some(_)) => return None,
            }
        }
        Some(Local::MayBe(values))
    }

    /// Whether every build that compiles the lookup's position also compiles the token at `at`.
    fn is_always_compiled(&self, at: usize) -> bool {
        let (code, directives) = (&self.unit.code, self.index().directives(self.unit.file));
        directives.is_within(code[self.at].branch, code[at].branch)
    }

    fn initial(&self, unit: &'f Unit<'a>, name: usize, declared: &Declaration) -> Dim3 {
        let is_constructed = declared.is_dim3 && unit.text(name + 1) != "=";
        let evaluate = if is_constructed {
            expression::construct
        } else {
            expression::evaluate
        };
        match &unit.code[declared.value.clone()] {
            // A variable with no initialiser is assumed to be assigned before it is used.
            [] if !declared.is_dim3 => Number::exactly(0).into(),
            tokens => self.moved(unit, name).fold(tokens, evaluate),
        }
    }

    /// Applies the assignments among `mentions` to `value`. Unless one surely comes last, the result is only a range.
    fn with_changes(&self, mut value: Dim3, mentions: impl Iterator<Item = usize>) -> Option<Dim3> {
        let (unit, mut writes) = (self.unit, Vec::new());
        let takes_copy = |callee: &str, position| self.takes_copy(callee, position);
        let is_use =
            |&at: &usize| Declaration::at(unit, at).is_none() && self.may_compile(unit, at);
        for at in mentions.filter(is_use) {
            match mention::use_at(unit, at, takes_copy) {
                Access::Read => {}
                Access::Assignment(axis, range) => writes.push((at, axis, range)),
                Access::Other => return None,
            }
        }
        let assigned = |(at, _, range): &(usize, _, Range<usize>)| {
            self.moved(unit, *at).evaluate(&unit.code[range.clone()])
        };
        if let Some(last @ (at, None, _)) = writes.iter().rfind(|(at, ..)| *at < self.at)
            && self.is_last_write(*at, writes.iter().map(|(at, ..)| *at))
        {
            // A lambda or a `goto` could still come between.
            self.folding.can_change.set(true);
            return Some(assigned(last));
        }
        for write in &writes {
            let mut new = value;
            match write.1 {
                Some(axis) => new.0[axis] = assigned(write).number(),
                None => new = assigned(write),
            }
            value = Dim3::any_of([value, new]).opened();
        }
        Some(value)
    }

    /// Whether every path to the lookup's position passes the assignment at `write`, and none of `all` after it.
    fn is_last_write(&self, write: usize, mut all: impl Iterator<Item = usize>) -> bool {
        let unit = self.unit;
        let brace = unit.enclosing(write).next();
        let end = brace.and_then(|brace| unit.partner(brace)).unwrap_or(0);
        let is_label = |at: usize| matches!(unit.text(at), "case" | "default");
        matches!(unit.before(write), ";" | "{" | "}")
            && self.at < end
            && self.is_always_compiled(write)
            && !unit.level_until(write, self.at).any(is_label)
            && !all.any(|other| (write + 1..end).contains(&other))
    }

    /// The macros that `function` uses, directly or not, whose bodies mention `name` other than as a parameter.
    fn macros_with(&self, name: &str, function: &Range<usize>) -> Option<Vec<&'f Macro<'a>>> {
        let index = self.index();
        let users_of = |word: &str| -> Vec<_> {
            let files = index.holding(word, &self.visible).into_iter();
            files
                .flat_map(|file| index.macros_mentioning(file, word))
                .collect()
        };
        let (mut found, mut seen) = (Vec::new(), HashSet::default());
        let mut pending: Vec<_> = users_of(name).into_iter().map(|it| (it, it)).collect();
        while let Some((origin, user)) = pending.pop() {
            (seen.len() < MOST_MACROS).then_some(())?;
            if seen.insert((origin.file, origin.offset, user.name)) {
                let mut uses = self.unit.places_in(user.name, function.clone());
                found.extend(uses.next().map(|_| origin));
                pending.extend(users_of(user.name).into_iter().map(|user| (origin, user)));
            }
        }
        Some(found)
    }

    /// The values of every constant that `name` could refer to. Which one it does refer to is not worked out.
    fn constants(&self, name: &Name<'_, 'a>) -> Option<Vec<Dim3>> {
        let (index, word) = (self.index(), name.word);
        let owner = name.qualifiers.last().filter(|owner| !owner.is_empty());
        let here = self.unit;
        let classes: Vec<_> = here.classes(self.at).collect();
        let is_qualified = |function: Range<usize>| {
            here.level(function.start)
                .take_while(|&at| here.text(at) != "{")
                .filter(|&at| here.text(at) == "(")
                .filter_map(|open| here.name_before(open))
                .any(|name| here.before(name) == "::")
        };
        let sees_members = owner.is_some()
            || !classes.is_empty()
            || self.unit.function_around(self.at).is_some_and(is_qualified);
        // Give up if the name is a parameter of a class template around the lookup's position.
        let in_head = |&brace: &usize| here.places_in(word, here.statement_start(brace)..brace);
        let mut heads = classes.iter().flat_map(in_head);
        (owner.is_some() || heads.next().is_none()).then_some(())?;

        let defines_it = |definition: &Macro<'_>| {
            let mut parts = definition.body.split(|token| token.text == "{");
            let outside = parts.next().unwrap_or_default();
            tokens::has(outside, &["const", "constexpr"])
                && outside.windows(3).any(|three| {
                    three[0].kind == TokenKind::Word
                        && three[1].text == word
                        && three[2].text == "="
                })
        };
        let is_used_outside = |definition: &Macro<'_>| {
            let mut units = self.units_with(definition.name);
            units.any(|unit| unit.outer_places(definition.name).next().is_some())
        };
        let mut values = Vec::new();
        for unit in self.units_with(word) {
            let mut macros = index.macros_mentioning(unit.file, word);
            if macros.any(|definition| defines_it(definition) && is_used_outside(definition)) {
                return None;
            }
            for at in unit.outer_places(word) {
                let is_member = unit.classes(at).next().is_some();
                let is_meant = (sees_members || !is_member)
                    && owner.is_none_or(|owner| unit.is_inside_named(at, owner));
                if !is_meant || is_template_parameter(unit, at) || !self.may_compile(unit, at) {
                    continue;
                }
                self.folding.step().then_some(())?;
                // A constructor may give another value to a member that is not static.
                let mut specifiers = unit.texts(unit.statement_start(at)..at);
                let is_in_enum = unit.enclosing(at).any(|it| unit.scope(it) == Scope::Enum);
                let is_fixed = !is_member
                    || is_in_enum
                    || specifiers.any(|it| it == "static" || it == "constexpr");
                match Declaration::at(unit, at) {
                    Some(declared)
                        if is_fixed && declared.is_constant && !declared.value.is_empty() =>
                    {
                        let outside = self.entered(unit, at, self.visible.clone());
                        values.push(outside.initial(unit, at, &declared));
                    }
                    None if !mention::may_declare(unit, at) => {}
                    _ => return None,
                }
            }
        }
        Some(values)
    }
}

fn is_template_parameter(unit: &Unit<'_>, name: usize) -> bool {
    unit.level_until(unit.statement_start(name), name)
        .filter(|&at| unit.text(at) == "template")
        .any(|at| tokens::closing_angle(&unit.code, at + 1).is_some_and(|close| close > name))
}
