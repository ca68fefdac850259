//! Finding kernel launches in the source, and working out their block and shared memory sizes.

use std::cell::OnceCell;
use std::ops::Range;

use super::size::function::Function;
use super::size::{ConstantFolder, Number, Size};
use super::source::{Index, LAUNCH_CALLS, Token, TokenKind, Unit, tokens};
use crate::arch::launch::MOST_THREADS;

/// Types that are spelled the same in a demangled symbol and in the source.
const PLAIN_TYPES: [&str; 8] = [
    "float", "double", "int", "long", "short", "char", "bool", "__half",
];

pub(super) struct Launch<'a> {
    /// The kernel's name. Empty if the launch is of an expression and not of a plain name.
    pub name: &'a str,
    pub file: usize,
    /// The token index of the kernel's name, or `start` if there is no name.
    pub at: usize,
    /// The token index of the `<<<`, or of the runtime call such as `cudaLaunchKernel`.
    pub start: usize,
    /// What is between `<<<` and `>>>`, or the arguments of the runtime's call from the grid on.
    configuration: Range<usize>,
    /// The position, among the arguments in `configuration`, of the dynamic shared memory size.
    shared_position: usize,
    /// How many arguments the kernel gets, or `None` if they cannot be counted reliably.
    pub arguments: Option<usize>,
    block: OnceCell<Size>,
    shared: OnceCell<Size>,
}

pub(super) fn all_in<'a>(index: &Index<'a>, file: usize) -> Vec<Launch<'a>> {
    let unit = index.unit(file);
    let launch = |at: usize| match unit.text(at) {
        "<" if unit.texts(at..at + 3).eq(["<"; 3])
            && !matches!(unit.before(at), "<" | "operator") =>
        {
            chevrons(unit, at)
        }
        word if LAUNCH_CALLS.contains(&word) => runtime_call(unit, at),
        _ => None,
    };
    (0..unit.code.len()).filter_map(launch).collect()
}

fn chevrons<'a>(unit: &Unit<'a>, start: usize) -> Option<Launch<'a>> {
    let end = unit
        .level(start + 3)
        .take_while(|&at| unit.text(at) != ";")
        .find(|&at| unit.texts(at..at + 4).eq([">", ">", ">", "("]))?;
    let name = match unit.partner(start.wrapping_sub(1)) {
        Some(open) if unit.text(open) == "(" && !unit.is_word(open.wrapping_sub(1)) => {
            sole_name(unit, open + 1..start - 1)
        }
        _ => unit
            .name_before(start)
            .filter(|&name| !matches!(unit.before(name), "." | "->")),
    };
    let is_plain = |list: &&[Token<'_>]| {
        !tokens::has(list, &["..."]) && tokens::are_in_branch(list, unit.code[end].branch)
    };
    let list = unit.inside(end + 3).filter(is_plain);
    let count = list.and_then(tokens::arguments).map(|all| all.len());
    Some(Launch::new(unit, name, start, start + 3..end, 2, count))
}

fn runtime_call<'a>(unit: &Unit<'a>, call: usize) -> Option<Launch<'a>> {
    let open = Some(unit.after_template_arguments(call))
        .filter(|&open| unit.text(open) == "(" && Function::named_at(unit, call).is_none())?;
    let comma = open + 1 + tokens::items(unit.inside(open)?)?.first()?.len();
    let configuration = comma + 1..unit.partner(open).filter(|&close| close > comma)?;
    let name = sole_name(unit, open + 1..comma);
    Some(Launch::new(unit, name, call, configuration, 3, None))
}

/// Finds the kernel's name inside casts, such as the `k` of `(void *)k<T>` or `reinterpret_cast<void *>(&ns::k)`.
fn sole_name(unit: &Unit<'_>, mut range: Range<usize>) -> Option<usize> {
    loop {
        let next = unit.after_template_arguments(range.start);
        range = match (unit.text(range.start), unit.partner(range.start)) {
            _ if range.is_empty() => return None,
            ("(", Some(close)) if close + 1 == range.end => range.start + 1..close,
            ("(", Some(close)) if unit.before(close) == "*" => close + 1..range.end,
            ("&" | "::", _) => range.start + 1..range.end,
            (word, _) if word.ends_with("_cast") => next..range.end,
            _ if unit.is_word(range.start) && unit.text(next) == "::" => next + 1..range.end,
            _ => return (unit.is_word(range.start) && next == range.end).then_some(range.start),
        };
    }
}

impl<'a> Launch<'a> {
    fn new(
        unit: &Unit<'a>,
        name: Option<usize>,
        start: usize,
        configuration: Range<usize>,
        shared_position: usize,
        arguments: Option<usize>,
    ) -> Self {
        Self {
            name: name.map_or("", |name| unit.text(name)),
            file: unit.file,
            at: name.unwrap_or(start),
            start,
            configuration,
            shared_position,
            arguments,
            block: OnceCell::new(),
            shared: OnceCell::new(),
        }
    }

    fn argument(&self, index: &Index<'a>, position: usize, known: &[(&'a str, u64)]) -> Size {
        let unit = index.unit(self.file);
        let list = &unit.code[self.configuration.clone()];
        let mut size = ConstantFolder::new(index).argument(unit, self.at, list, position, known);
        // The arguments span several `#if` branches, whose tokens have been run together.
        let differs =
            |token: &Token<'_>| ![list[0].branch, Unit::ANY_BRANCH].contains(&token.branch);
        if list.iter().any(differs) && list[0].branch != Unit::ANY_BRANCH {
            size.number = Number::UNKNOWN;
        }
        size
    }

    /// The launch's threads per block, over all instances of the templates around it.
    pub(super) fn block(&self, index: &Index<'a>) -> Size {
        *self.block.get_or_init(|| {
            let mut size = self.argument(index, 1, &[]);
            // No launch works with zero threads, so the arguments must have been miscounted.
            if size.number.high == 0 {
                size.number = Number::UNKNOWN;
            }
            self.if_possible(index, size)
        })
    }

    /// Forgets a block that no GPU allows, if the function may go round the launch for that very reason:
    /// `if (N <= 1024) k<<<1, N>>>(); else …`. The sign of that is an earlier `if` on constants or on the block's own names.
    fn if_possible(&self, index: &Index<'a>, mut size: Size) -> Size {
        let unit = index.unit(self.file);
        let configuration = tokens::arguments(&unit.code[self.configuration.clone()]);
        let block = configuration
            .and_then(|all| all.get(1).copied())
            .unwrap_or_default();
        let is_of_block =
            |token: &Token<'_>| token.kind == TokenKind::Word && tokens::has(block, &[token.text]);
        let tests_size = |at: usize| {
            let open = at + 1 + usize::from(unit.text(at + 1) == "constexpr");
            unit.inside(open).is_some_and(|test| {
                let value = || ConstantFolder::new(index).argument(unit, at, test, 0, &[]);
                test.iter().any(is_of_block) || !value().number.is_open
            })
        };
        if size.number.reached > MOST_THREADS.into()
            && let Some(function) = unit.function_around(self.at)
            && unit
                .places_in("if", function.start..self.at)
                .any(tests_size)
        {
            size.number = Number::UNKNOWN;
        }
        size
    }

    /// The launch's dynamic shared memory, in bytes.
    pub(super) fn shared(&self, index: &Index<'a>) -> Size {
        *self
            .shared
            .get_or_init(|| self.argument(index, self.shared_position, &[]))
    }

    /// The threads per block when this launch runs the kernel instance with the template arguments `instance`. Returns
    /// `None` if it never runs that instance.
    pub(super) fn block_of_instance(&self, index: &Index<'a>, instance: &[String]) -> Option<Size> {
        let unit = index.unit(self.file);
        let list = unit.template_arguments(self.at);
        let parameters = Function::around(unit, self.at)
            .map(|function| function.template_parameters())
            .unwrap_or_default();
        let (arguments, mut known) = (tokens::items(list).unwrap_or_default(), Vec::new());
        let is_parameter = |word| parameters.iter().any(|it| it.name == Some(word));
        let is_plain = |word| PLAIN_TYPES.contains(&word);
        for (position, (argument, actual)) in arguments.iter().zip(instance).enumerate() {
            match (argument, value_in_symbol(actual)) {
                _ if tokens::has(argument, &["..."]) => break,
                ([only], Some(value)) if is_parameter(only.text) => known.push((only.text, value)),
                ([only], None)
                    if only.text != actual && is_plain(only.text) && is_plain(actual) =>
                {
                    return None;
                }
                (_, Some(value)) => {
                    let own =
                        ConstantFolder::new(index).argument(unit, self.at, list, position, &[]);
                    if !own.is_assumed && !(own.number.low..=own.number.high).contains(&value) {
                        return None;
                    }
                }
                _ => {}
            }
        }
        Some(if known.is_empty() {
            self.block(index)
        } else {
            self.if_possible(index, self.argument(index, 1, &known))
        })
    }

    /// Whether this build compiles the launch, or `None` if that is not known.
    pub(super) fn is_live(&self, index: &Index<'a>) -> Option<bool> {
        match self.branch(index) {
            Unit::ANY_BRANCH => None,
            branch => index.is_live(self.file, branch, &index.visible_from(self.file)),
        }
    }

    pub(super) fn branch(&self, index: &Index<'a>) -> u32 {
        index.unit(self.file).code[self.configuration.start - 1].branch
    }

    pub(super) fn place(&self, index: &Index<'a>) -> String {
        index.place(self.file, index.unit(self.file).code[self.at].offset)
    }
}

/// Parses a template argument of a demangled symbol, such as `256`, `256u`, `(unsigned long)256` or `true`.
fn value_in_symbol(argument: &str) -> Option<u64> {
    match argument.rsplit(')').next()? {
        "true" => Some(1),
        "false" => Some(0),
        literal => tokens::integer(literal),
    }
}
