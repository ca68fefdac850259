//! How architecture flags flow through the variables of a Makefile to nvcc.

use std::collections::{HashMap, HashSet};

use super::flag_line::FlagLine;
use super::syntax::{self, Kind, Operator};
use super::unit::{Line, MakeUnit};
use crate::nvcc::Output;
use crate::nvcc::gencode::{self, Flag};

/// The variable in which Caffe, and the projects that copy its Makefile, keep the architecture flags.
pub(super) const ARCH: &str = "CUDA_ARCH";
/// The variables that make's built-in rules use.
pub(super) const BUILT_IN: [&str; 7] = [
    "CC",
    "CXX",
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
    "TARGET_ARCH",
];
const LONGEST_CHAIN: usize = 16;

pub(super) struct Flow<'u> {
    pub unit: &'u MakeUnit,
    /// One `FlagLine` for each line of the unit, in the same order.
    pub lines: Vec<FlagLine<'u>>,
    /// The Makefiles that may run this one, and hand it variables.
    pub parents: Vec<&'u MakeUnit>,
    /// The variables that hold only architecture flags, each with those flags merged into one.
    pub pure: HashMap<&'u str, Flag>,
    /// The variables that hold architecture flags, directly or through other variables.
    carriers: HashSet<&'u str>,
    /// The variables that are used other than as a piece of a list.
    used: HashSet<&'u str>,
}

impl<'u> Flow<'u> {
    /// `borrowed` are the variables that Makefiles of the project use without defining them.
    pub(super) fn new(unit: &'u MakeUnit, borrowed: &HashSet<&'u str>) -> Self {
        let lines = unit.lines.iter().map(|line| FlagLine::new(unit, line));
        let mut flow = Self {
            unit,
            lines: lines.collect(),
            parents: Vec::new(),
            pure: HashMap::new(),
            carriers: HashSet::new(),
            used: borrowed.clone(),
        };
        flow.find_pure();
        flow.take_in_pieces();
        flow.find_carriers();
        for parsed in &flow.lines {
            let line = parsed.line;
            let named = parsed
                .others()
                .flat_map(|(_, word)| syntax::references(word));
            flow.used
                .extend(named.filter(|name| Some(*name) != line.name()));
            let is_passed = |name: &&str| line.has_modifier("export") || BUILT_IN.contains(name);
            flow.used.extend(line.name().filter(is_passed));
            if line.kind == Kind::Export {
                flow.used.extend(line.text().split_whitespace());
            }
        }
        flow
    }

    /// The variables with an assignment, each once, in order.
    pub(super) fn variables(&self) -> Vec<&'u str> {
        let first = |(index, parsed): (usize, &FlagLine<'u>)| {
            parsed
                .line
                .name()
                .filter(|name| self.unit.assignments(name)[0] == index)
        };
        self.lines.iter().enumerate().filter_map(first).collect()
    }

    /// The variables that some line uses as a whole word outside its flags.
    pub(super) fn passed_on(&self) -> impl Iterator<Item = &'u str> {
        let uses = self.lines.iter().flat_map(FlagLine::passed_on);
        uses.map(|(_, name)| name)
    }

    pub(super) fn lines_of(&self, name: &str) -> impl Iterator<Item = &FlagLine<'u>> + use<'_, 'u> {
        let indices = self.unit.assignments(name);
        indices.iter().map(|&index| &self.lines[index])
    }

    /// The assignments to `name` that can still affect the build once make has read every file.
    pub(super) fn winning(&self, name: &str) -> Vec<&FlagLine<'u>> {
        let (mut winning, mut is_set) = (Vec::new(), false);
        let mut last = self.unit.assignments(name).first().copied().unwrap_or(0);
        let mut is_overridden = false;
        for &index in self.unit.assignments(name) {
            let line = self.lines[index].line;
            let mut between = self.unit.lines[last..index].iter();
            match line.operator() {
                _ if is_overridden && !line.has_modifier("override") => continue,
                Some(Operator::Default) if is_set => continue,
                Some(Operator::Set) if line.is_certain && !between.any(|it| it.refers_to(name)) => {
                    winning.clear();
                    last = index;
                }
                _ => {}
            }
            is_set |= line.is_certain;
            is_overridden |=
                line.is_certain && line.has_modifier("override") && !line.is(Operator::Default);
            winning.push(&self.lines[index]);
        }
        winning
    }

    /// The kind of nvcc output, such as PTX or a cubin, of the recipes that use the variable `name`.
    pub(super) fn output_of(&self, name: &str) -> Output {
        if self
            .lines
            .iter()
            .all(|parsed| parsed.output() == Output::Any)
        {
            return Output::Any;
        }
        let of_user = |parsed: &FlagLine<'_>| {
            let used = self.unit.used_by(parsed.words.iter().copied());
            let through = used
                .iter()
                .flat_map(|name| self.lines_of(name))
                .map(FlagLine::output);
            used.contains(name)
                .then(|| through.chain([parsed.output()]).max())?
        };
        let recipes = self
            .lines
            .iter()
            .filter(|parsed| parsed.line.rule().is_some());
        recipes
            .filter_map(of_user)
            .reduce(|a, b| if a == b { a } else { Output::Cubin })
            .unwrap_or(Output::Any)
    }

    /// Whether a variable still matters. False for a flag list that nothing uses, such as a piece that a fix replaced.
    pub(super) fn is_live(&self, name: &str) -> bool {
        // The reference `$(FLAGS_$(GPU))` counts as one to `FLAGS_`.
        let is_computed = |start: &&str| start.ends_with('_') && name.starts_with(start);
        !self.pure.contains_key(name)
            || name == ARCH
            || self.used.contains(name)
            || self.used.iter().any(is_computed)
    }

    pub(super) fn is_used(&self, name: &str) -> bool {
        self.used.contains(name)
    }

    /// Whether a line gets flags from a variable, or makes them in a function.
    pub(super) fn is_fed(&self, parsed: &FlagLine<'u>) -> bool {
        parsed.others().any(|(_, word)| {
            gencode::mentions_flags(word)
                || syntax::references(word)
                    .any(|name| Some(name) != parsed.line.name() && self.carriers.contains(name))
        })
    }

    /// Whether a line has flags of its own, or is fed with them.
    pub(super) fn gets_flags(&self, parsed: &FlagLine<'u>) -> bool {
        parsed.has_flags() || self.is_fed(parsed)
    }

    pub(super) fn carriers(&self) -> impl Iterator<Item = &'u str> {
        self.carriers.iter().copied()
    }

    /// Counts these variables as holding flags, since another Makefile fills them.
    pub(super) fn feed(&mut self, names: impl IntoIterator<Item = &'u str>) {
        self.carriers.extend(names);
        self.find_carriers();
    }

    fn find_pure(&mut self) {
        for _ in 0..LONGEST_CHAIN {
            let found: Vec<_> = self
                .variables()
                .into_iter()
                .filter(|name| !self.pure.contains_key(name))
                .filter_map(|name| Some((name, self.as_one_flag(name)?)))
                .collect();
            if found.is_empty() {
                break;
            }
            self.pure.extend(found);
        }
    }

    fn as_one_flag(&self, name: &str) -> Option<Flag> {
        let mut parts = Vec::new();
        for parsed in self.winning(name) {
            parts.extend(&parsed.flags);
            let others = parsed.others().map(|(_, word)| syntax::inside(word));
            for inner in others.filter(|inner| *inner != Some(name)) {
                parts.push(self.pure.get(inner?)?);
            }
        }
        let is_vague = parts.iter().any(|flag| flag.is_vague);
        (!parts.is_empty()).then(|| Flag {
            words: 0..0,
            codes: gencode::codes(parts),
            lto: Vec::new(),
            is_vague,
        })
    }

    /// Counts the variables that are pieces of a list among that list's flags. In `ALL = $(KEPLER) $(MAXWELL)` the list
    /// is `ALL`, and the other two are its pieces. In `FLAGS = -O3 $(ALL)` the list is still `ALL`.
    fn take_in_pieces(&mut self) {
        for parsed in &mut self.lines {
            let may_take = |name: &str| {
                let is_local = |line: &Line| line.source().is_machine_local;
                name != ARCH && (is_local(parsed.line) || !self.unit.lines_of(name).any(is_local))
            };
            let piece = |(index, name): (usize, &str)| {
                let flag = self.pure.get(name)?;
                may_take(name).then(|| Flag {
                    words: index..index + 1,
                    ..flag.clone()
                })
            };
            let pieces: Vec<_> = parsed.passed_on().filter_map(piece).collect();
            let is_list = parsed
                .line
                .name()
                .is_some_and(|name| name == ARCH || self.pure.contains_key(name));
            let names: HashSet<_> = pieces
                .iter()
                .map(|piece| parsed.words[piece.words.start])
                .collect();
            if is_list || names.len() + parsed.flags.len() > 1 {
                parsed.flags.extend(pieces);
                parsed.flags.sort_by_key(|flag| flag.words.start);
            }
        }
    }

    fn find_carriers(&mut self) {
        for _ in 0..LONGEST_CHAIN {
            let known = self.carriers.len();
            for parsed in &self.lines {
                if self.gets_flags(parsed) {
                    self.carriers
                        .extend(parsed.line.name().or_else(|| evaluated(parsed.line.text())));
                }
            }
            if self.carriers.len() == known {
                break;
            }
        }
    }
}

/// The variable that an `$(eval …)` in `text` assigns to.
pub(super) fn evaluated(text: &str) -> Option<&str> {
    Some(syntax::assignment(text.split_once("$(eval ")?.1)?.0)
}
