//! All that the source says of one kernel: its definitions and its launches.

use std::collections::HashSet;
use std::ops::Range;

use super::fold::{self, BlockSize};
use super::lexer::{Kind, Macro};
use super::sources::Index;
use super::unit::Unit;

/// A second bound would silently replace the first; the others cannot stand beside one.
const LIMITS: [&str; 3] = ["__launch_bounds__", "__maxnreg__", "__block_size__"];

/// A kernel's definition or declaration.
pub(super) struct Signature<'a> {
    pub file: usize,
    /// Where a bound goes: the start of the name.
    pub offset: usize,
    pub has_body: bool,
    /// The attribute or macro that already limits it.
    pub limit: Option<&'a str>,
    namespaces: Vec<&'a str>,
    branch: usize,
}

pub(super) struct Launch {
    pub size: BlockSize,
    /// It is under an `#if` that the kernel is not, so it may not be compiled.
    is_conditional: bool,
}

impl Launch {
    /// A size that the block has at least, in any build that holds the kernel.
    pub(super) fn sure_size(&self) -> Option<u32> {
        self.size
            .threads
            .first()
            .copied()
            .filter(|_| !self.is_conditional && !self.size.can_change)
    }
}

#[derive(Default)]
pub(super) struct KernelSource<'a> {
    pub signatures: Vec<Signature<'a>>,
    /// The launches whose block size is known.
    pub launches: Vec<Launch>,
    /// Whether a launch has an unknown size, or the kernel is mentioned in a way that could lead to one.
    pub has_unknown_launch: bool,
    /// Whether code that was not seen could launch it.
    pub is_exposed: bool,
    /// The definitions have its name but not its namespaces.
    pub may_be_another: bool,
}

impl<'a> KernelSource<'a> {
    pub(super) fn definitions(&self) -> impl Iterator<Item = &Signature<'a>> {
        self.signatures
            .iter()
            .filter(|signature| signature.has_body)
    }

    pub(super) fn largest_launch(&self) -> Option<u32> {
        self.launches
            .iter()
            .filter_map(|launch| launch.size.threads.last().copied())
            .max()
    }
}

/// Finds kernels by name.
pub(super) struct Finder<'i, 'a> {
    index: &'i Index<'a>,
    global_macros: HashSet<&'a str>,
    limit_macros: HashSet<&'a str>,
    /// Macros that stand for several arguments.
    list_macros: HashSet<&'a str>,
    /// The string literals that are one word.
    strings: HashSet<&'a str>,
}

impl<'i, 'a> Finder<'i, 'a> {
    pub(super) fn new(index: &'i Index<'a>) -> Self {
        let has = |definition: &Macro<'_>, words: &[&str]| {
            words.iter().any(|word| definition.mentions(word))
        };
        // A macro that writes a whole kernel is no attribute of the next one.
        let attribute = |words: &[&str]| {
            index.macros_leading_to(|definition| {
                has(definition, words) && !has(definition, &["{", ";"])
            })
        };
        let tokens = index.units.iter().flat_map(|unit| &unit.lexed.code);
        let strings = tokens
            .filter(|token| token.kind == Kind::Quoted && !token.text.contains(' '))
            .map(|token| token.text)
            .collect();
        Self {
            index,
            strings,
            global_macros: attribute(&["__global__"]),
            limit_macros: attribute(&LIMITS),
            list_macros: index.macros_leading_to(has_bare_comma),
        }
    }

    /// `path` is the kernel's namespaces and then its name. `is_built` says whether the binary
    /// holds a kernel with a given path.
    pub(super) fn find(
        &self,
        path: &[String],
        is_built: impl Fn(&[String]) -> bool,
    ) -> KernelSource<'a> {
        let mut source = KernelSource::default();
        let Some((name, namespaces)) = path.split_last() else {
            return source;
        };
        let mut launches = Vec::new();
        for (file, unit) in self.index.units.iter().enumerate() {
            for at in unit.places(name) {
                let next = after_template_arguments(unit, at + 1);
                if unit.texts(next..next + 3).eq(["<"; 3]) {
                    launches.push((file, at, next + 3));
                } else if let Some(signature) = self.signature(file, at, next) {
                    source.signatures.push(signature);
                } else {
                    source.has_unknown_launch = true;
                }
            }
        }
        source.has_unknown_launch |= self.index.macros().any(|definition| {
            definition.mentions(name) && !self.only_instantiates(definition, name)
        });

        // Macros can open a namespace unseen, so other namespaces alone do not rule a definition out.
        let has_exact = source
            .definitions()
            .any(|definition| definition.namespaces == namespaces);
        let is_namesake = |signature: &Signature<'_>| {
            let path: Vec<_> = signature
                .namespaces
                .iter()
                .map(|&part| part.to_owned())
                .chain([name.clone()])
                .collect();
            signature.namespaces != namespaces && (has_exact || is_built(&path))
        };
        let namesakes: Vec<_>;
        (namesakes, source.signatures) = source.signatures.into_iter().partition(is_namesake);
        source.may_be_another = !has_exact && source.definitions().next().is_some();
        for (file, at, configuration) in launches {
            let unit = &self.index.units[file];
            if namesakes
                .iter()
                .any(|other| other.namespaces == namespaces_of(unit, at))
            {
                continue;
            }
            let branch = unit.lexed.code[at].branch;
            let is_conditional = branch != 0
                && !source
                    .definitions()
                    .any(|definition| (definition.file, definition.branch) == (file, branch));
            match self
                .block_argument(unit, configuration)
                .and_then(|range| fold::block_size(self.index, file, range))
            {
                Some(size) => source.launches.push(Launch {
                    size,
                    is_conditional,
                }),
                None => source.has_unknown_launch = true,
            }
        }
        source.has_unknown_launch |= source.launches.is_empty();
        source.is_exposed = !namesakes.is_empty()
            || self.strings.iter().any(|literal| is_lookup(literal, name))
            || !self.index.sources.gaps.is_empty()
            || source
                .signatures
                .iter()
                .any(|signature| !self.index.is_compiled(signature.file))
            || self
                .index
                .macros()
                .any(|definition| can_paste(definition, name));
        source
    }

    fn signature(&self, file: usize, name: usize, parameters: usize) -> Option<Signature<'a>> {
        let unit = &self.index.units[file];
        let start = unit.qualified_start(name);
        let end = unit
            .level(parameters)
            .find(|&at| matches!(unit.text(at), "{" | ";"))?;
        let mut words = unit.texts(unit.statement_start(start)..end);
        let is_kernel = unit.text(parameters) == "("
            && unit
                .texts(unit.statement_start(start)..start)
                .any(|word| word == "__global__" || self.global_macros.contains(word))
            && unit
                .enclosing(name)
                .next()
                .is_none_or(|bracket| unit.text(bracket) == "{" || !unit.is_balanced);
        is_kernel.then(|| Signature {
            file,
            offset: unit.lexed.code[start].offset,
            has_body: unit.text(end) == "{",
            limit: words.find(|word| {
                LIMITS.contains(word)
                    || self.limit_macros.contains(word)
                    || word.contains("LAUNCH_BOUNDS")
            }),
            namespaces: namespaces_of(unit, name),
            branch: unit.lexed.code[name].branch,
        })
    }

    /// Whether each mention in a macro directly follows `__global__ void`.
    fn only_instantiates(&self, definition: &Macro<'_>, name: &str) -> bool {
        let text = |at: usize| definition.body.get(at).map_or("", |token| token.text);
        let mut mentions = (0..definition.body.len()).filter(|&at| text(at) == name);
        mentions.all(|at| at >= 2 && (text(at - 2), text(at - 1)) == ("__global__", "void"))
    }

    /// The second argument between `<<<` and `>>>`.
    fn block_argument(&self, unit: &Unit<'_>, start: usize) -> Option<Range<usize>> {
        let end = unit
            .level(start)
            .find(|&at| unit.texts(at..at + 4).eq([">", ">", ">", "("]))?;
        let (mut bounds, mut open_angles) = (vec![start - 1], 0_u32);
        for at in unit.level(start).take_while(|&at| at < end) {
            match unit.text(at) {
                "<" if unit.is_word(at - 1) && unit.text(at + 1) != "<" => open_angles += 1,
                ">" => open_angles = open_angles.saturating_sub(1),
                "," if open_angles == 0 => bounds.push(at),
                // That `<` was a comparison, so the commas may have been miscounted.
                "?" if open_angles > 0 => return None,
                word if self.list_macros.contains(word) => return None,
                _ => {}
            }
        }
        bounds.push(end);
        Some(bounds.get(1)? + 1..*bounds.get(2)?)
    }
}

/// The namespaces around a name, then those written in front of it.
fn namespaces_of<'a>(unit: &Unit<'a>, name: usize) -> Vec<&'a str> {
    let start = unit.qualified_start(name);
    let around = if unit.text(start) == "::" {
        Vec::new()
    } else {
        unit.namespaces(name)
    };
    around
        .into_iter()
        .chain(unit.texts(start..name).filter(|text| *text != "::"))
        .collect()
}

fn after_template_arguments(unit: &Unit<'_>, start: usize) -> usize {
    if unit.text(start) != "<" || unit.text(start + 1) == "<" {
        return start;
    }
    let mut depth = 0;
    let closes = |&at: &usize| {
        depth += i32::from(unit.text(at) == "<") - i32::from(unit.text(at) == ">");
        depth == 0
    };
    unit.level(start)
        .take_while(|&at| unit.text(at) != ";")
        .find(closes)
        .map_or(start, |close| close + 1)
}

fn has_bare_comma(definition: &Macro<'_>) -> bool {
    let mut depth = 0;
    definition.body.iter().any(|token| {
        depth += i32::from(token.text == "(") - i32::from(token.text == ")");
        depth == 0 && matches!(token.text, "," | "__VA_ARGS__")
    })
}

/// Whether the driver API could fetch the kernel by this string.
fn is_lookup(literal: &str, name: &str) -> bool {
    let text = literal.trim_matches('"');
    text == name || (text.starts_with("_Z") && text.contains(name))
}

/// Whether `##` could put the name together: each fixed piece of some pasted word is part of it.
fn can_paste(definition: &Macro<'_>, name: &str) -> bool {
    let mut pasted = definition
        .body
        .chunk_by(|a, b| a.text == "##" || b.text == "##")
        .filter(|pieces| pieces.len() > 1);
    pasted.any(|pieces| {
        pieces.iter().all(|piece| {
            piece.text == "##" || definition.has_parameter(piece.text) || name.contains(piece.text)
        })
    })
}
