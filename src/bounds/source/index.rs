//! The sources, lexed on demand, and what each file can see of the others.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use typed_arena::Arena;

use super::commands::CompileCommand;
use super::conditions::{self, MacroState};
use super::lexer::{self, Directives, Macro, Token};
use super::tokens;
use super::tree::{LAUNCH_SIGN, Sources};
use super::unit::Unit;

/// The limit on the token sequences that macros may turn one expression into.
pub(super) const MOST_ALTERNATIVES: usize = 32;

pub(crate) const LAUNCH_CALLS: [&str; 2] = ["cudaLaunchKernel", "cudaLaunchCooperativeKernel"];
/// Attributes that rule out adding a bound. A second bound silently replaces the first, and the others conflict.
const LIMITS: [&str; 4] = [
    "__launch_bounds__",
    "launch_bounds",
    "__maxnreg__",
    "__block_size__",
];
/// Macros that are defined only when the source is compiled for AMD's GPUs.
const NOT_FOR_CUDA: [&str; 7] = [
    "USE_ROCM",
    "__HIP__",
    "__HIPCC__",
    "__HIP_PLATFORM_HCC__",
    "__HIP_PLATFORM_AMD__",
    "__HIP_DEVICE_COMPILE__",
    "TENSORFLOW_USE_ROCM",
];

struct Lexed<'a> {
    /// The file's tokens. They are moved out when the file's `Unit` is built.
    code: Cell<Vec<Token<'a>>>,
    directives: Directives<'a>,
    line_ends: OnceCell<Vec<u32>>,
    /// For each word, the indices of the macros whose bodies use it.
    users: OnceCell<HashMap<&'a str, Vec<usize>>>,
}

pub(crate) struct Index<'a> {
    pub sources: &'a Sources,
    /// Holds the words that macros paste together.
    pub(super) arena: &'a Arena<u8>,
    lexed: Vec<OnceCell<Lexed<'a>>>,
    pub(super) units: Vec<OnceCell<Unit<'a>>>,
    visible: RefCell<HashMap<usize, Rc<Visible>>>,
    /// The macros that expand, directly or not, to a kernel or a launch. Only these are expanded throughout a `Unit`.
    pub(super) kernel_macros: HashSet<&'a str>,
    limit_macros: HashSet<&'a str>,
}

/// The files that may share a translation unit with a given file.
pub(crate) struct Visible {
    /// The indices of the files, sorted.
    files: Vec<u32>,
    /// The files that the compiler is run on and that are, or include, the given file.
    roots: Vec<usize>,
    lacks_header: bool,
}

impl Visible {
    pub(crate) fn has(&self, file: usize) -> bool {
        self.files.binary_search(&(file as u32)).is_ok()
    }
}

impl<'a> Index<'a> {
    pub(crate) fn new(sources: &'a Sources, arena: &'a Arena<u8>) -> Self {
        let mut index = Self {
            sources,
            arena,
            lexed: sources.paths.iter().map(|_| OnceCell::new()).collect(),
            units: sources.paths.iter().map(|_| OnceCell::new()).collect(),
            visible: RefCell::default(),
            kernel_macros: HashSet::default(),
            limit_macros: HashSet::default(),
        };
        let launches = |definition: &Macro<'_>| {
            let mut triples = definition.body.windows(3);
            triples.any(|three| three.iter().all(|token| token.text == "<"))
        };
        let launching = sources
            .holding(LAUNCH_SIGN)
            .flat_map(|file| &index.directives(file).macros)
            .filter(|definition| launches(definition));
        let launching: Vec<_> = launching.map(|definition| definition.name).collect();
        index.kernel_macros = index.macros_leading_to(
            [&launching[..], &LAUNCH_CALLS, &["__global__"]].concat(),
            |_| true,
        );
        index.kernel_macros.extend(launching);
        // A macro that expands to a whole kernel does not limit the kernel that follows it.
        index.limit_macros = index.macros_leading_to(LIMITS.into(), |definition| {
            !tokens::has(&definition.body, &["{", ";"])
        });
        index
    }

    fn macros_leading_to(
        &self,
        mut pending: Vec<&'a str>,
        counts: impl Fn(&Macro<'a>) -> bool,
    ) -> HashSet<&'a str> {
        let mut found = HashSet::default();
        while let Some(word) = pending.pop() {
            for file in self.sources.holding(word) {
                let users = self.macros_mentioning(file, word).filter(|it| counts(it));
                pending.extend(users.map(|it| it.name).filter(|name| found.insert(*name)));
            }
        }
        found
    }

    /// The files that may define or launch a kernel, in order.
    pub(crate) fn cuda_files(&self) -> Vec<usize> {
        let signs = LAUNCH_CALLS.iter().chain(&["__global__", LAUNCH_SIGN]);
        let words = self.kernel_macros.iter().chain(signs);
        let mut files: Vec<_> = words.flat_map(|word| self.sources.holding(word)).collect();
        files.sort_unstable();
        files.dedup();
        files
    }

    /// Whether a macro of `file` mentions `word` and is not expanded in each `Unit`, so that its uses are not seen.
    pub(crate) fn hides_in_macro(&self, file: usize, word: &str) -> bool {
        let mut users = self.macros_mentioning(file, word);
        users.any(|definition| !self.kernel_macros.contains(definition.name))
    }

    pub(crate) fn is_limit(&self, word: &str) -> bool {
        LIMITS.contains(&word) || self.limit_macros.contains(word) || word.contains("LAUNCH_BOUND")
    }

    fn lexed(&self, file: usize) -> &Lexed<'a> {
        self.lexed[file].get_or_init(|| {
            let (code, directives) = lexer::lex(&self.sources.text(file).content, file);
            Lexed {
                code: code.into(),
                directives,
                line_ends: OnceCell::new(),
                users: OnceCell::new(),
            }
        })
    }

    pub(crate) fn directives(&self, file: usize) -> &Directives<'a> {
        &self.lexed(file).directives
    }

    /// Moves a file's tokens out, to build its `Unit`.
    pub(super) fn take_code(&self, file: usize) -> Vec<Token<'a>> {
        self.lexed(file).code.take()
    }

    pub(crate) fn visible_from(&self, file: usize) -> Rc<Visible> {
        let find = || {
            let includers = reach(&self.sources.included_by, vec![file]);
            let mut roots = includers.clone();
            roots.retain(|&file| self.sources.is_compiled(file));
            let files = reach(&self.sources.includes, includers);
            let lacks_header = files.iter().any(|&file| self.sources.lacks_header[file]);
            let mut files: Vec<_> = files.into_iter().map(|file| file as u32).collect();
            files.sort_unstable();
            Rc::new(Visible {
                files,
                roots,
                lacks_header,
            })
        };
        let mut known = self.visible.borrow_mut();
        known.entry(file).or_insert_with(find).clone()
    }

    /// The visible files that hold `word`. The shorter list is walked, so that the work for one file
    /// does not grow with the tree.
    pub(crate) fn holding(&self, word: &str, visible: &Visible) -> Vec<usize> {
        let all = self.sources.holding(word);
        if all.len() <= visible.files.len() {
            all.filter(|&file| visible.has(file)).collect()
        } else {
            let files = visible.files.iter().map(|&file| file as usize);
            files.filter(|&it| self.sources.holds(it, word)).collect()
        }
    }

    /// The definitions of the macro `name` that may be in effect at `token` in `file`.
    pub(crate) fn macros(
        &self,
        name: &str,
        file: usize,
        token: &Token<'_>,
        visible: &Visible,
    ) -> Vec<&Macro<'a>> {
        let defining = self.sources.defining(name);
        let files = if defining.len() <= visible.files.len() {
            defining.filter(|&file| visible.has(file)).collect()
        } else {
            self.holding(name, visible)
        };
        let mut found = Vec::new();
        for other in files {
            let directives = self.directives(other);
            let mut named = directives.named(name);
            if other == file {
                let earlier =
                    &named[..named.partition_point(|definition| definition.offset < token.offset)];
                let last_sure = earlier
                    .iter()
                    .rposition(|definition| directives.is_within(token.branch, definition.branch));
                named = &earlier[last_sure.unwrap_or(0)..];
            }
            let holds = |definition: &&Macro<'a>| match other == file {
                true => definition.end.is_none_or(|end| token.offset < end),
                false => !definition.is_private,
            };
            found.extend(named.iter().filter(holds).take(MOST_ALTERNATIVES + 1));
        }
        found
    }

    /// The macros of `file` whose bodies hold `word`, other than as a parameter.
    pub(crate) fn macros_mentioning(
        &self,
        file: usize,
        word: &str,
    ) -> impl Iterator<Item = &Macro<'a>> + use<'_, 'a> {
        let Lexed {
            directives, users, ..
        } = self.lexed(file);
        let find = || {
            let mut users = HashMap::<_, Vec<_>>::default();
            for (position, definition) in directives.macros.iter().enumerate() {
                for token in definition.body.iter().filter(|token| {
                    token.kind == lexer::TokenKind::Word && !definition.has_parameter(token.text)
                }) {
                    let known = users.entry(token.text).or_default();
                    known.extend((known.last() != Some(&position)).then_some(position));
                }
            }
            users
        };
        let positions = users.get_or_init(find).get(word).into_iter().flatten();
        positions.map(|&position| &directives.macros[position])
    }

    /// The values that `-D` gives `name`, and whether every known compile command defines it.
    pub(crate) fn defines(&self, name: &str, visible: &Visible) -> (Vec<Vec<Token<'a>>>, bool) {
        let (mut values, mut is_always_given) = (Vec::new(), true);
        for command in self.commands(visible).flatten() {
            match command.defines.iter().find(|(own, _)| own == name) {
                Some((_, value)) => values.push(value.as_str()),
                None => is_always_given = false,
            }
        }
        values.sort_unstable();
        values.dedup();
        let values = values.into_iter().map(lexer::words).collect();
        (values, is_always_given)
    }

    /// The compile commands of each root of `visible`.
    fn commands(&self, visible: &Visible) -> impl Iterator<Item = &'a [CompileCommand]> {
        let (sources, roots) = (self.sources, visible.roots.iter());
        roots.map(move |&root| sources.commands.of(&sources.paths[root]))
    }

    /// Whether a branch of `file` is compiled in this build; `None` where that is not known.
    pub(crate) fn is_live(&self, file: usize, branch: u32, visible: &Visible) -> Option<bool> {
        let state = |name: &str| {
            if NOT_FOR_CUDA.contains(&name) {
                return MacroState::Unset;
            } else if !self.has_commands(visible) {
                return MacroState::Unknown;
            }
            let files = self.holding(name, visible).into_iter();
            let mut own = files.flat_map(|file| self.directives(file).named(name));
            let (values, is_always_given) = self.defines(name, visible);
            if is_always_given && own.all(|definition| self.is_default(definition)) {
                return MacroState::Set(match &values[..] {
                    [only] if only.len() == 1 => tokens::integer(only[0].text),
                    _ => None,
                });
            }
            // The compiler and CUDA's headers set macros of their own.
            let reserved = ["_", "CU", "NV", "THRUST"];
            let is_reserved = reserved.iter().any(|start| name.starts_with(start));
            if values.is_empty() && !is_reserved && !visible.lacks_header && own.next().is_none() {
                return MacroState::Unset;
            }
            MacroState::Unknown
        };
        conditions::is_live(self.directives(file), branch, &state)
    }

    /// Whether a macro is only a default: it is defined directly under an `#ifndef` of its own name.
    pub(crate) fn is_default(&self, definition: &Macro<'_>) -> bool {
        let Some(branch) = self.directives(definition.file).branch(definition.branch) else {
            return false;
        };
        let texts = branch.condition.iter().map(|token| token.text);
        let texts = texts.filter(|text| !matches!(*text, "(" | ")"));
        match branch.directive {
            "ifndef" => texts.eq([definition.name]),
            _ => texts.eq(["!", "defined", definition.name]),
        }
    }

    /// Whether compile_commands.json has a command for each of the roots of `visible`.
    pub(crate) fn has_commands(&self, visible: &Visible) -> bool {
        !visible.roots.is_empty() && self.commands(visible).all(|own| !own.is_empty())
    }

    /// Formats a position as `file:line`, with the path relative to the root of the sources.
    pub(crate) fn place(&self, file: usize, offset: u32) -> String {
        format!("{}:{}", self.sources.shown(file), self.line(file, offset))
    }

    pub(crate) fn line(&self, file: usize, offset: u32) -> usize {
        let find = || {
            memchr::memchr_iter(b'\n', self.sources.text(file).content.as_bytes())
                .map(|end| end as u32)
                .collect()
        };
        let ends = self.lexed(file).line_ends.get_or_init(find);
        1 + ends.partition_point(|&end| end < offset)
    }
}

fn reach(edges: &[Vec<usize>], mut found: Vec<usize>) -> Vec<usize> {
    let (mut seen, mut next): (HashSet<_>, _) = (found.iter().copied().collect(), 0);
    while let Some(&file) = found.get(next) {
        found.extend(edges[file].iter().filter(|&&other| seen.insert(other)));
        next += 1;
    }
    found
}
