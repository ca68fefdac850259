//! Following functions: into a call for its result, and out to the callers for a parameter.

use super::expression::{self, Name};
use super::function::{Function, Parameter};
use super::{Lookup, Number, Value, mention};
use crate::bounds::source::{Kind, Macro, tokens};

/// Types that would truncate a block size, or that are not integers.
const OTHER_TYPES: [&str; 8] = [
    "bool", "char", "int8_t", "uint8_t", "float", "double", "half", "*",
];
/// A function whose name occurs in more source files than this is not looked up in them.
const MOST_FILES: usize = 256;
const MOST_OVERLOADS: usize = 64;
const LONGEST_BODY: usize = 4096;

impl<'f, 'a> Lookup<'f, 'a> {
    fn functions_in(&self, files: Vec<usize>, word: &str) -> Option<Vec<Function<'f, 'a>>> {
        let index = self.index();
        let units = files.into_iter().map(|file| index.unit(file));
        let found = units.flat_map(|unit| {
            unit.outer_places(word)
                .take(MOST_OVERLOADS + 1)
                .filter_map(move |at| Function::named_at(unit, at))
        });
        let found: Vec<_> = found
            .filter(|function| {
                self.is_live(function.unit.file, function.unit.code[function.name].branch)
            })
            .collect();
        (found.len() <= MOST_OVERLOADS).then_some(found)
    }

    pub(super) fn result_of(&self, name: &Name<'_, 'a>, arguments: &[Value]) -> Option<Value> {
        let index = self.index();
        let is_local = |function| {
            self.unit
                .places_in(name.word, function)
                .any(|at| at < self.at && mention::may_declare(self.unit, at))
        };
        (self.folder.step() && !self.unit.function_around(self.at).is_some_and(is_local))
            .then_some(())?;
        let owner = name.qualifiers.last().filter(|owner| !owner.is_empty());
        let sees_members = owner.is_some()
            || Function::around(self.unit, self.at)
                .is_none_or(|own| own.is_member() || self.unit.before(own.name) == "::");
        let can_be_meant = |function: &Function<'_, '_>| {
            let is_owned = |owner: &&str| {
                function.unit.is_inside_named(function.name, owner)
                    || function.unit.text(function.name.wrapping_sub(2)) == *owner
            };
            (sees_members || !function.is_member())
                && owner.is_none_or(is_owned)
                && function
                    .parameters()
                    .is_none_or(|all| all.len() >= arguments.len())
        };
        let mut functions =
            self.functions_in(index.holding(name.word, &self.visible), name.word)?;
        functions.retain(can_be_meant);
        let is_defined = |function: &Function<'_, '_>| {
            let count = |function: &Function<'_, '_>| function.parameters().map(|all| all.len());
            functions
                .iter()
                .any(|other| other.body.is_some() && count(other) == count(function))
        };
        if !functions.iter().all(is_defined) {
            let elsewhere = index
                .sources
                .holding(name.word)
                .filter(|&file| !self.visible.has(file) && index.sources.is_compiled(file));
            let files =
                Some(elsewhere.collect::<Vec<_>>()).filter(|files| files.len() <= MOST_FILES)?;
            let mut more = self.functions_in(files, name.word)?;
            more.retain(|function| {
                can_be_meant(function) && function.body.is_some() && !function.is_file_local()
            });
            (!more.is_empty()).then_some(())?;
            functions.extend(more);
        }
        let result = |function: &Function<'f, 'a>| {
            self.call_into(function, name, arguments)
                .unwrap_or(Value::UNKNOWN)
        };
        Some(Value::any_of(
            functions
                .iter()
                .filter(|function| function.body.is_some())
                .map(result),
        ))
    }

    fn call_into(
        &self,
        function: &Function<'f, 'a>,
        name: &Name<'_, 'a>,
        arguments: &[Value],
    ) -> Option<Value> {
        let (unit, body) = (function.unit, function.body.clone()?);
        let head = &unit.code[function.start..function.name];
        let is_overridable = function.is_member() && !tokens::has(head, &["static"]);
        (!is_overridable && !tokens::has(head, &OTHER_TYPES)).then_some(())?;
        let visible = if self.visible.has(unit.file) {
            self.visible.clone()
        } else {
            self.index().visible_from(unit.file)
        };
        let outside = Lookup {
            visible,
            bindings: &[],
            ..self.moved(unit, function.start)
        };
        let bind = |parameter: &Parameter<'_, 'a>, given: Option<Value>| {
            let value =
                given.or_else(|| Some(outside.fold(parameter.default?, expression::evaluate)));
            Some((
                parameter.name?,
                value
                    .filter(|_| !tokens::has(parameter.declarator, &OTHER_TYPES[1..]))
                    .unwrap_or(Value::UNKNOWN),
            ))
        };
        let given = |position: usize| {
            name.template_arguments
                .get(position)
                .map(|tokens| self.fold(tokens, expression::evaluate))
        };
        let (parameters, of_template) = (function.parameters()?, function.template_parameters());
        let bindings: Vec<_> = (parameters
            .iter()
            .enumerate()
            .filter_map(|(position, parameter)| bind(parameter, arguments.get(position).copied())))
        .chain(
            of_template
                .iter()
                .enumerate()
                .filter(|(_, parameter)| !is_type(parameter))
                .filter_map(|(position, parameter)| bind(parameter, given(position))),
        )
        .collect();
        // A macro can hide a `return`.
        let returns = |definition: &&Macro<'_>| tokens::has(&definition.body, &["return"]);
        let hides_return = |at: usize| {
            unit.is_word(at)
                && self
                    .index()
                    .macros(unit.text(at), unit.file, &unit.code[at], &outside.visible)
                    .iter()
                    .any(returns)
        };
        (body.len() < LONGEST_BODY && !body.clone().any(hides_return)).then_some(())?;
        let result = |at: usize| {
            let lookup = Lookup {
                at,
                bindings: &bindings,
                ..outside.clone()
            };
            let range =
                mention::expression_at(unit, at + 1).filter(|range| unit.text(range.end) == ";");
            range.map_or(Value::UNKNOWN, |range| {
                lookup.fold(&unit.code[range], expression::evaluate)
            })
        };
        let live = unit
            .places_in("return", body)
            .filter(|&at| outside.is_live(unit.file, unit.code[at].branch));
        let results: Vec<_> = live.map(result).collect();
        // Which `return` these arguments reach is not worked out, so several give only a range.
        let value = Value::any_of(results.iter().copied());
        Some(if results.len() > 1 {
            value.opened()
        } else {
            value
        })
    }

    /// The value of a parameter of `function`, and whether it is constant there.
    pub(super) fn parameter(
        &self,
        name: &str,
        function: &Function<'f, 'a>,
    ) -> Option<(Value, bool)> {
        let position = |all: &[Parameter<'_, '_>]| {
            all.iter()
                .position(|parameter| parameter.name == Some(name))
        };
        let (mut all, mut is_of_template) = (function.template_parameters(), true);
        if position(&all).is_none() {
            (all, is_of_template) = (function.parameters()?, false);
        }
        let (position, parameter) = position(&all).map(|position| (position, &all[position]))?;
        let is_constant = is_of_template || tokens::has(parameter.declarator, &["const"]);
        if let Some((_, value)) = self.bindings.iter().find(|(own, _)| *own == name) {
            return Some((*value, is_constant));
        }
        // All callers are known only for a template, or for a function that is local to its source file.
        let is_closed = is_of_template
            || function.is_file_local()
                && !function.is_member()
                && self.index().sources.is_compiled(self.unit.file);
        let is_pack = |parameter: &Parameter<'_, '_>| tokens::has(parameter.declarator, &["..."]);
        (is_closed
            && !tokens::has(parameter.declarator, &OTHER_TYPES[1..])
            && !all[..=position].iter().any(is_pack))
        .then_some(())?;
        Some((
            self.of_callers(function, parameter, position, is_of_template)?,
            is_constant,
        ))
    }

    fn of_callers(
        &self,
        function: &Function<'f, 'a>,
        parameter: &Parameter<'_, 'a>,
        position: usize,
        is_of_template: bool,
    ) -> Option<Value> {
        let (index, word) = (self.index(), self.unit.text(function.name));
        if !index.sources.is_compiled(self.unit.file) {
            self.folder.can_change.set(true);
        }
        let mut values = Vec::new();
        for unit in index
            .holding(word, &index.visible_from(self.unit.file))
            .into_iter()
            .map(|file| index.unit(file))
        {
            index
                .macros_mentioning(unit.file, word)
                .all(|definition| index.is_expanded(definition))
                .then_some(())?;
            for at in unit.all_places(word).iter().map(|&at| at as usize) {
                let open = unit.after_template_arguments(at);
                match Function::named_at(unit, at) {
                    // If the function is overloaded, a call may belong to the other overload, so give up.
                    Some(other) if other.body.is_some() => {
                        (unit.file == self.unit.file && at == function.name).then_some(())?;
                        continue;
                    }
                    Some(_) if open == at + 1 => continue,
                    _ if !self.is_live(unit.file, unit.code[at].branch) => continue,
                    _ => self.folder.step().then_some(())?,
                }
                let list = match is_of_template {
                    true => tokens::items(unit.code.get(at + 2..open - 1).unwrap_or_default())?,
                    false => {
                        tokens::arguments(unit.inside(open).filter(|_| unit.text(open) == "(")?)?
                    }
                };
                let caller = Lookup {
                    visible: index.visible_from(unit.file),
                    bindings: &[],
                    ..self.moved(unit, at)
                };
                let is_one = |argument: &&[_]| {
                    caller.expand(argument).is_some_and(|forms| {
                        forms
                            .iter()
                            .all(|form| tokens::items(form).is_some_and(|parts| parts.len() == 1))
                    })
                };
                list.iter().take(position).all(is_one).then_some(())?;
                let value = match list.get(position) {
                    Some(argument) => caller.fold(argument, expression::evaluate),
                    // The template argument may be deduced from the function's arguments.
                    None if is_of_template
                        && tokens::has(self.unit.inside(function.open)?, &[parameter.name?]) =>
                    {
                        return None;
                    }
                    None => self
                        .moved(self.unit, function.start)
                        .fold(parameter.default?, expression::evaluate),
                };
                let is_sure =
                    index.is_live(unit.file, unit.code[at].branch, &caller.visible) == Some(true);
                values.push(if is_sure {
                    value
                } else {
                    Value(value.0.map(|number| Number {
                        reached: 0,
                        ..number
                    }))
                });
            }
        }
        values.into_iter().reduce(|a, b| a.zip(b, Number::and))
    }

    /// Whether the function or macro `callee`, such as `divUp`, is known not to modify the argument at `position`.
    pub(super) fn takes_copy(&self, callee: &str, position: usize) -> bool {
        let index = self.index();
        let is_harmless = |definition: &&Macro<'_>| {
            let is_call = |pair: &[super::Token<'_>]| {
                pair[0].kind == Kind::Word
                    && pair[1].text == "("
                    && !["min", "max", "ceil", "static_cast"].contains(&pair[0].text)
            };
            let changes = |text: &str| {
                text.ends_with('=') && !matches!(text, "==" | "!=" | "<=" | ">=")
                    || matches!(text, "++" | "--" | "&")
            };
            !definition.body.windows(2).any(is_call)
                && !definition.body.iter().any(|token| changes(token.text))
        };
        let by_value = |function: &Function<'_, '_>| {
            let is_copy = |parameter: &Parameter<'_, '_>| {
                !tokens::has(parameter.declarator, &["&", "&&"])
                    || tokens::has(parameter.declarator, &["const"])
            };
            function
                .parameters()
                .is_some_and(|all| all.get(position).or(all.last()).is_none_or(is_copy))
        };
        let macros = index.macros(
            callee,
            self.unit.file,
            &self.unit.code[self.at],
            &self.visible,
        );
        let Some(functions) = self.functions_in(index.holding(callee, &self.visible), callee)
        else {
            return false;
        };
        let is_seen = !macros.is_empty() || !functions.is_empty();
        is_seen && macros.iter().all(is_harmless) && functions.iter().all(by_value)
    }
}

fn is_type(parameter: &Parameter<'_, '_>) -> bool {
    matches!(
        tokens::text(parameter.declarator, 0),
        "typename" | "class" | "template"
    )
}
