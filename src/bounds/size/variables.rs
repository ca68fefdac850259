//! The value of a name: a local variable, a parameter or a constant. `None` is unknown.

use std::ops::Range;

use foldhash::HashSet;

use super::expression::{self, Name};
use super::function::Function;
use super::mention::{self, Declaration, Use};
use super::{Lookup, Number, Value};
use crate::bounds::source::{Kind, Macro, Scope, Unit, tokens};

/// Past these limits, a name is too common or a function too long to analyse.
const MOST_MENTIONS: usize = 512;
const MOST_MACROS: usize = 512;
const LONGEST_FUNCTION: usize = 1 << 16;

/// What the function around a `Lookup` says about the value of a name.
enum Local {
    Is(Value),
    /// The values from declarations that only some builds have. The name may also refer to an outer constant.
    MayBe(Vec<Value>),
}

impl<'f, 'a> Lookup<'f, 'a> {
    pub(super) fn value_of(&self, name: &Name<'_, 'a>) -> Option<Value> {
        (self.folder.step() && self.unit.is_balanced && name.template_arguments.is_empty())
            .then_some(())?;
        let mut values = match self
            .unit
            .function_around(self.at)
            .filter(|_| name.qualifiers.is_empty())
        {
            Some(function) => match self.local(name.word, function)? {
                Local::Is(value) => return Some(value),
                Local::MayBe(values) => values,
            },
            None => Vec::new(),
        };
        values.extend(self.constants(name)?);
        Some(Value::any_of(values))
    }

    fn local(&self, name: &'a str, function: Range<usize>) -> Option<Local> {
        let unit = self.unit;
        let mentions: Vec<_> = unit
            .places_in(name, function.clone())
            .filter(|&at| unit.before(at) != "::")
            .take(MOST_MENTIONS + 1)
            .collect();
        (unit.is_sure_of(&function)
            && mentions.len() <= MOST_MENTIONS
            && function.len() <= LONGEST_FUNCTION)
            .then_some(())?;
        let in_macros = self.macros_with(name, &function)?;
        let declares = |definition: &&Macro<'_>| {
            definition
                .body
                .windows(2)
                .any(|pair| pair[0].kind == Kind::Word && pair[1].text == name)
        };
        (!in_macros.iter().any(declares)).then_some(())?;
        let settled = |value: Value, is_constant: bool, scope: Range<usize>| match is_constant {
            true => Some(value),
            false => self
                .with_changes(
                    value,
                    mentions.iter().copied().filter(|at| scope.contains(at)),
                )
                .filter(|_| in_macros.is_empty()),
        };
        let (mut values, branch) = (Vec::new(), unit.code[self.at].branch);
        for &at in mentions.iter().rev().filter(|&&at| at < self.at) {
            let brace = unit.enclosing(at).find(|&bracket| {
                unit.text(bracket) == "{"
                    && bracket > function.start
                    && unit.scope(bracket) != Scope::Enum
            });
            if brace.is_some_and(|brace| unit.partner(brace) < Some(self.at))
                || !self.is_live(unit.file, unit.code[at].branch)
            {
                continue;
            }
            match (Declaration::at(unit, at), brace) {
                (Some(declared), Some(brace)) => {
                    values.push(settled(
                        self.initial(unit, at, &declared),
                        declared.is_constant,
                        at + 1..unit.partner(brace)?,
                    )?);
                    if self
                        .index()
                        .directives(unit.file)
                        .is_within(branch, unit.code[at].branch)
                    {
                        return Some(Local::Is(Value::any_of(values)));
                    }
                }
                (None, _) if !mention::may_declare(unit, at) => {}
                (_, None) => {
                    let (value, is_constant) =
                        self.parameter(name, &Function::around(unit, self.at)?)?;
                    values.push(settled(value, is_constant, at + 1..function.end)?);
                    return Some(Local::Is(Value::any_of(values)));
                }
                (None, Some(_)) => return None,
            }
        }
        Some(Local::MayBe(values))
    }

    fn initial(&self, unit: &'f Unit<'a>, name: usize, declared: &Declaration) -> Value {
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
    fn with_changes(
        &self,
        mut value: Value,
        mentions: impl Iterator<Item = usize>,
    ) -> Option<Value> {
        let (unit, mut writes) = (self.unit, Vec::new());
        for at in mentions.filter(|&at| {
            Declaration::at(unit, at).is_none() && self.is_live(unit.file, unit.code[at].branch)
        }) {
            match mention::use_at(unit, at, |callee, position| {
                self.takes_copy(callee, position)
            }) {
                Use::Read => {}
                Use::Assignment(axis, range) => writes.push((at, axis, range)),
                Use::Other => return None,
            }
        }
        let assigned = |(at, _, range): &(usize, _, Range<usize>)| {
            self.moved(unit, *at)
                .fold(&unit.code[range.clone()], expression::evaluate)
        };
        if let Some(last) = writes
            .iter()
            .rfind(|(at, ..)| *at < self.at)
            .filter(|(at, axis, _)| {
                axis.is_none() && self.is_last_write(*at, writes.iter().map(|(at, ..)| *at))
            })
        {
            // A lambda or a `goto` could still come between.
            self.folder.can_change.set(true);
            return Some(assigned(last));
        }
        for write in &writes {
            let mut new = value;
            match write.1 {
                Some(axis) => new.0[axis] = assigned(write).number(),
                None => new = assigned(write),
            }
            value = Value::any_of([value, new]).opened();
        }
        Some(value)
    }

    /// Whether every path to the lookup's position passes the assignment at `write`, and none of `all` after it.
    fn is_last_write(&self, write: usize, mut all: impl Iterator<Item = usize>) -> bool {
        let unit = self.unit;
        let end = unit
            .enclosing(write)
            .next()
            .and_then(|brace| unit.partner(brace))
            .unwrap_or(0);
        let is_label = |at: usize| matches!(unit.text(at), "case" | "default");
        matches!(unit.before(write), ";" | "{" | "}")
            && self.at < end
            && self
                .index()
                .directives(unit.file)
                .is_within(unit.code[self.at].branch, unit.code[write].branch)
            && !unit
                .level(write)
                .take_while(|&at| at < self.at)
                .any(is_label)
            && !all.any(|other| (write + 1..end).contains(&other))
    }

    /// The macros that `function` uses, directly or not, whose bodies mention `name` other than as a parameter.
    fn macros_with(&self, name: &str, function: &Range<usize>) -> Option<Vec<&'f Macro<'a>>> {
        let index = self.index();
        let mut definitions = index
            .holding(name, &self.visible)
            .into_iter()
            .flat_map(|file| index.macros_mentioning(file, name))
            .peekable();
        if definitions.peek().is_none() {
            return Some(Vec::new());
        }
        let (mut found, mut seen) = (Vec::new(), HashSet::default());
        let mut pending: Vec<_> = definitions
            .map(|definition| (definition, definition))
            .collect();
        while let Some((origin, user)) = pending.pop() {
            (seen.len() < MOST_MACROS).then_some(())?;
            if !seen.insert((origin.file, origin.site, user.name)) {
                continue;
            } else if self
                .unit
                .places_in(user.name, function.clone())
                .next()
                .is_some()
            {
                found.push(origin);
            }
            let users = index
                .holding(user.name, &self.visible)
                .into_iter()
                .flat_map(|file| index.macros_mentioning(file, user.name));
            pending.extend(users.map(|user| (origin, user)));
        }
        Some(found)
    }

    /// The values of every constant that `name` could refer to. Which one it does refer to is not worked out.
    fn constants(&self, name: &Name<'_, 'a>) -> Option<Vec<Value>> {
        let (index, word) = (self.index(), name.word);
        let owner = name.qualifiers.last().filter(|owner| !owner.is_empty());
        let classes: Vec<_> = self
            .unit
            .enclosing(self.at)
            .filter(|&brace| self.unit.scope(brace) == Scope::Type)
            .collect();
        let is_qualified = |function: Range<usize>| {
            self.unit
                .level(function.start)
                .take_while(|&at| self.unit.text(at) != "{")
                .any(|at| {
                    self.unit.text(at) == "("
                        && self
                            .unit
                            .name_before(at)
                            .is_some_and(|name| self.unit.before(name) == "::")
                })
        };
        let sees_members = owner.is_some()
            || !classes.is_empty()
            || self.unit.function_around(self.at).is_some_and(is_qualified);
        // Give up if the name is a parameter of a class template around the lookup's position.
        let mut heads = classes.iter().flat_map(|&brace| {
            self.unit
                .places_in(word, self.unit.statement_start(brace)..brace)
        });
        (owner.is_some() || heads.next().is_none()).then_some(())?;

        let mut values = Vec::new();
        for unit in index
            .holding(word, &self.visible)
            .into_iter()
            .map(|file| index.unit(file))
        {
            let defines_it = |definition: &Macro<'_>| {
                let outside = definition
                    .body
                    .split(|token| token.text == "{")
                    .next()
                    .unwrap_or_default();
                tokens::has(outside, &["const", "constexpr"])
                    && outside.windows(3).any(|three| {
                        three[0].kind == Kind::Word && three[1].text == word && three[2].text == "="
                    })
            };
            let is_used_outside = |definition: &Macro<'_>| {
                let mut units = index
                    .holding(definition.name, &self.visible)
                    .into_iter()
                    .map(|file| index.unit(file));
                units.any(|unit| unit.outer_places(definition.name).next().is_some())
            };
            (!index
                .macros_mentioning(unit.file, word)
                .any(|definition| defines_it(definition) && is_used_outside(definition)))
            .then_some(())?;
            for at in unit.outer_places(word) {
                let is_member = unit
                    .enclosing(at)
                    .any(|brace| unit.scope(brace) == Scope::Type);
                let is_meant = (sees_members || !is_member)
                    && owner.is_none_or(|owner| unit.is_inside_named(at, owner));
                if !is_meant
                    || is_template_parameter(unit, at)
                    || !self.is_live(unit.file, unit.code[at].branch)
                {
                    continue;
                }
                self.folder.step().then_some(())?;
                match Declaration::at(unit, at) {
                    Some(declared) if declared.is_constant && !declared.value.is_empty() => {
                        values.push(
                            Lookup {
                                bindings: &[],
                                ..self.clone()
                            }
                            .initial(unit, at, &declared),
                        );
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
    let mut keywords = unit
        .level(unit.statement_start(name))
        .take_while(|&at| at < name)
        .filter(|&at| unit.text(at) == "template");
    keywords.any(|keyword| {
        tokens::closing_angle(&unit.code, keyword + 1).is_some_and(|close| close > name)
    })
}
