//! All that the source says of one kernel: its definitions and its launches.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use foldhash::HashSet;

use super::launch::{self, Launch};
use super::signature::{self, Signature, namespaces_of};
use super::source::{Index, LAUNCH_CALLS, MANGLED_SIGN, Macro, PASTE_SIGN, Sources, tokens};
use crate::arch::launch::MOST_THREADS;

/// The declarations, definitions and launches that share one kernel name.
#[derive(Default)]
pub(super) struct Namesakes<'a> {
    pub signatures: Vec<Signature<'a>>,
    pub launches: Vec<Launch<'a>>,
    is_mentioned: OnceCell<bool>,
    is_reachable_unseen: OnceCell<bool>,
}

/// Every kernel and launch in a source tree.
pub(super) struct Kernels<'i, 'a> {
    pub index: &'i Index<'a>,
    pub by_name: BTreeMap<&'a str, Namesakes<'a>>,
    /// Why some kernel or launch may have been missed.
    pub gaps: Vec<String>,
}

/// Definitions that could not be told apart, and the launches that may be theirs.
pub(super) struct KernelSource<'k, 'a> {
    pub index: &'k Index<'a>,
    named: Option<&'k Namesakes<'a>>,
    pub definitions: Vec<&'k Signature<'a>>,
    pub launches: Vec<&'k Launch<'a>>,
    /// Whether none of `launches` could belong to a definition outside `definitions`.
    pub is_alone: bool,
    /// Whether the definitions match the compiled kernel's name but not its namespaces, and so may be another kernel.
    pub may_be_another: bool,
    has_gaps: bool,
    pub callees: OnceCell<Vec<std::path::PathBuf>>,
}

/// Finds the kernels in `sources`, and hands them to `work`.
pub(super) fn with_kernels<T>(sources: &Sources, work: impl FnOnce(&Kernels<'_, '_>) -> T) -> T {
    let arena = typed_arena::Arena::new();
    work(&Kernels::new(&Index::new(sources, &arena)))
}

impl<'i, 'a> Kernels<'i, 'a> {
    fn new(index: &'i Index<'a>) -> Self {
        let (mut by_name, mut gaps) = (BTreeMap::<_, Namesakes<'a>>::new(), Vec::new());
        for file in index.cuda_files() {
            for signature in signature::all_in(index, file) {
                let named = by_name.entry(signature.name).or_default();
                named.signatures.push(signature);
            }
            for launch in launch::all_in(index, file) {
                let named = by_name.entry(launch.name).or_default();
                named.launches.push(launch);
            }
            if !index.unit(file).is_whole {
                let path = index.sources.paths[file].display();
                gaps.push(format!("the macros of `{path}` are too large or too deep"));
            }
        }
        Self {
            index,
            by_name,
            gaps: [index.sources.gaps(), gaps].concat(),
        }
    }

    pub(super) fn signatures(&self) -> impl Iterator<Item = &Signature<'a>> {
        self.by_name.values().flat_map(|named| &named.signatures)
    }

    fn signatures_of(&self, name: &str) -> &[Signature<'a>] {
        self.by_name.get(name).map_or(&[], |it| &it.signatures)
    }

    pub(super) fn definitions(
        &self,
        name: &str,
    ) -> impl Iterator<Item = &Signature<'a>> + use<'_, 'i, 'a> {
        let signatures = self.signatures_of(name);
        signatures.iter().filter(|it| it.body.is_some())
    }

    pub(super) fn launches(&self) -> impl Iterator<Item = &Launch<'a>> {
        self.by_name.values().flat_map(|named| &named.launches)
    }

    /// Groups the definitions of `name` into kernels. A template and its specialisations form one group.
    pub(super) fn groups(&self, name: &str) -> Vec<KernelSource<'_, 'a>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for definition in self.definitions(name) {
            let owner = self.is_private(definition).then_some(definition.file);
            let key = (&definition.namespaces, definition.parameters, owner);
            groups.entry(key).or_default().push(definition);
        }
        let groups = groups.into_values();
        groups.map(|group| self.source(name, group)).collect()
    }

    /// Pairs `definitions` with the launches that may be theirs. If there are none, every launch of `name` counts.
    pub(super) fn source<'k>(
        &'k self,
        name: &str,
        definitions: Vec<&'k Signature<'a>>,
    ) -> KernelSource<'k, 'a> {
        let named = self.by_name.get(name);
        let mut launches = Vec::from_iter(named.into_iter().flat_map(|it| &it.launches));
        let is_own =
            |other: &Signature<'a>| definitions.iter().any(|own| std::ptr::eq(*own, other));
        let first = definitions.first();
        let mut is_alone = definitions.iter().all(|own| {
            first.is_some_and(|first| {
                (own.parameters, &own.namespaces) == (first.parameters, &first.namespaces)
                    && (own.file == first.file || own.is_specialisation)
            })
        });
        if !definitions.is_empty() && !self.definitions(name).all(is_own) {
            launches.retain(|launch| {
                if !definitions.iter().any(|own| self.can_reach(launch, own)) {
                    return false;
                }
                let targets = self.targets(launch);
                let is_ours = targets.iter().any(|target| is_own(target));
                is_alone &= !is_ours || targets.iter().all(|target| is_own(target));
                is_ours
            });
        }
        KernelSource {
            index: self.index,
            named,
            definitions,
            launches,
            is_alone,
            may_be_another: false,
            has_gaps: !self.gaps.is_empty(),
            callees: OnceCell::new(),
        }
    }

    /// The definitions that a launch may run. A filter that would rule out all of them is skipped.
    pub(super) fn targets(&self, launch: &Launch<'a>) -> Vec<&Signature<'a>> {
        let mut targets: Vec<_> = self
            .definitions(launch.name)
            .filter(|definition| self.can_reach(launch, definition))
            .collect();
        let namespaces = namespaces_of(self.index.unit(launch.file), launch.at);
        let signatures = self.signatures_of(launch.name);
        let has_defaults = signatures.iter().any(|signature| signature.has_defaults);
        let takes_arguments =
            |definition: &Signature<'_>| match (definition.parameters, launch.arguments) {
                (Some(parameters), Some(arguments)) => {
                    arguments == parameters || arguments < parameters && has_defaults
                }
                _ => true,
            };
        narrow(&mut targets, takes_arguments);
        narrow(&mut targets, |it| it.namespaces == namespaces);
        let visible = self.index.visible_from(launch.file);
        // A kernel of the same name in an unrelated file can be launched only through a visible declaration.
        let mut declarations = signatures.iter().filter(|it| it.body.is_none());
        if !declarations.any(|declaration| visible.has(declaration.file)) {
            narrow(&mut targets, |definition| visible.has(definition.file));
        }
        targets
    }

    /// Whether the definition is `static`, or in an unnamed namespace, in a file that is compiled by itself.
    fn is_private(&self, definition: &Signature<'a>) -> bool {
        definition.is_file_local && self.index.sources.is_compiled(definition.file)
    }

    fn can_reach(&self, launch: &Launch<'a>, definition: &Signature<'a>) -> bool {
        !self.is_private(definition)
            || launch.file == definition.file
            || self.index.visible_from(definition.file).has(launch.file)
    }
}

pub(super) fn narrow<T>(candidates: &mut Vec<&T>, test: impl Fn(&T) -> bool) {
    if candidates.iter().any(|candidate| test(candidate)) {
        candidates.retain(|candidate| test(candidate));
    }
}

impl<'k, 'a> KernelSource<'k, 'a> {
    /// Every declaration and definition with this kernel's name.
    fn signatures(&self) -> &'k [Signature<'a>] {
        self.named.map_or(&[], |named| &named.signatures)
    }

    /// The launches that this build may compile.
    pub(super) fn live_launches(&self) -> impl Iterator<Item = &'k Launch<'a>> {
        let launches = self.launches.iter().copied();
        launches.filter(|launch| launch.is_live(self.index) != Some(false))
    }
    /// The attribute or macro that already limits `definition`: its own, or that of its declarations or its template.
    pub(super) fn limit_of(&self, definition: &Signature<'a>) -> Option<&'a str> {
        let passes_on = |other: &&Signature<'a>| {
            let is_alike = other.namespaces == definition.namespaces
                && (other.parameters == definition.parameters
                    || other.parameters.is_none()
                    || definition.parameters.is_none());
            is_alike
                && !other.is_specialisation
                && (other.body.is_none() || definition.is_specialisation)
                && self.index.visible_from(definition.file).has(other.file)
        };
        let mut inherited = self.signatures().iter().filter(passes_on);
        definition
            .limit
            .or_else(|| inherited.find_map(|it| it.limit))
    }

    /// Whether every build that compiles the kernel also compiles this launch.
    pub(super) fn is_compiled(&self, launch: &Launch<'a>) -> bool {
        let index = self.index;
        let shares_branch = |definition: &&Signature<'a>| {
            let own = || index.unit(launch.file).code[definition.at].branch;
            let directives = index.directives(launch.file);
            definition.file == launch.file && directives.is_within(own(), launch.branch(index))
        };
        launch.is_live(index) == Some(true)
            || !self.definitions.is_empty() && self.definitions.iter().all(shares_branch)
    }

    /// The files that contain `word` and may be compiled together with a declaration of this kernel.
    fn files_with(&self, word: &str) -> Vec<usize> {
        let index = self.index;
        let homes: HashSet<_> = self.signatures().iter().map(|it| it.file).collect();
        let mut files: Vec<_> = homes
            .into_iter()
            .flat_map(|home| index.holding(word, &index.visible_from(home)))
            .collect();
        files.sort_unstable();
        files.dedup();
        files
    }

    /// Whether the kernel is named other than in a launch or a declaration, as when its address is taken.
    pub(super) fn is_mentioned(&self) -> bool {
        let (index, Some(named)) = (self.index, self.named) else {
            return true;
        };
        let find = || {
            let Some(name) = named.signatures.first().map(|signature| signature.name) else {
                return true;
            };
            let mut known: HashSet<_> = named.signatures.iter().map(Signature::key).collect();
            known.extend(named.launches.iter().map(|launch| (launch.file, launch.at)));
            // Host code can declare a kernel as a plain function and take its address.
            let sources = index.sources;
            let by_runtime = sources
                .holding(name)
                .filter(|&file| LAUNCH_CALLS.iter().any(|call| sources.holds(file, call)));
            let homes: HashSet<_> = known.iter().map(|(file, _)| *file).collect();
            let files = self.files_with(name).into_iter();
            files.chain(by_runtime).chain(homes).any(|file| {
                let unit = index.unit(file);
                let is_other = |at: usize| {
                    !known.contains(&(file, at)) && unit.before(unit.qualified_start(at)) != "using"
                };
                unit.places(name).any(is_other) || index.hides_in_macro(file, name)
            })
        };
        *named.is_mentioned.get_or_init(find)
    }

    /// Whether code that archfit has not seen could launch the kernel.
    fn is_exposed(&self) -> bool {
        let (index, Some(named), Some(first)) = (self.index, self.named, self.definitions.first())
        else {
            return true;
        };
        let (name, sources) = (first.name, index.sources);
        let is_open = |signature: &Signature<'a>| {
            !sources.is_compiled(signature.file)
                || signature.is_from_macro
                || signature.namespaces != first.namespaces
        };
        let is_in_macro = |file| {
            let mut macros = index.macros_mentioning(file, name);
            macros.any(|definition| !only_declares(definition, name))
        };
        let is_pasted = |file| {
            let macros = &index.directives(file).macros;
            macros.iter().any(|definition| can_paste(definition, name))
        };
        let is_looked_up = |file| {
            let strings = || index.unit(file).strings().iter();
            (sources.holds(file, name) || sources.text(file).content.contains(name))
                && strings().any(|text| is_lookup(text, name))
        };
        let find = || {
            let mut with_strings = sources.holding(name).chain(sources.holding(MANGLED_SIGN));
            named.signatures.iter().any(is_open)
                || self.files_with(name).into_iter().any(is_in_macro)
                || self.files_with(PASTE_SIGN).into_iter().any(is_pasted)
                || with_strings.any(is_looked_up)
                || sources
                    .loading_scripts
                    .iter()
                    .any(|it| it.split(['"', '\'']).any(|it| it == name))
        };
        self.has_gaps || *named.is_reachable_unseen.get_or_init(find)
    }

    /// The thread count for `__launch_bounds__`. Too low a bound breaks a launch on every GPU, so any doubt gives 1024.
    pub(super) fn safe_bound(&self) -> u32 {
        let threads = |launch: &Launch<'a>| match launch.block(self.index) {
            size if size.can_change || size.is_assumed => MOST_THREADS,
            size => size.at_most(),
        };
        let is_shared = self.definitions.iter().any(|it| !it.is_file_local);
        let largest = match self.named {
            _ if self.launches.is_empty() => None,
            // Overloads were told apart by counting commas, which a macro can upset, so all their launches count.
            Some(named) if is_shared => named.launches.iter().map(threads).max(),
            _ => self.launches.iter().copied().map(threads).max(),
        };
        largest
            .filter(|&largest| largest < MOST_THREADS && !self.is_mentioned() && !self.is_exposed())
            .unwrap_or(MOST_THREADS)
    }
}

/// Whether every mention of `name` in the macro directly follows `__global__ void`.
fn only_declares(definition: &Macro<'_>, name: &str) -> bool {
    let text = |at: usize| tokens::text(&definition.body, at);
    let mut mentions = (0..definition.body.len()).filter(|&at| text(at) == name);
    mentions.all(|at| at >= 2 && (text(at - 2), text(at - 1)) == ("__global__", "void"))
}

/// Whether the driver API could fetch the kernel by this string.
fn is_lookup(literal: &str, name: &str) -> bool {
    let text = literal.trim_matches('"');
    text == name || (text.starts_with(MANGLED_SIGN) && text.contains(name))
}

/// Whether `##` in the macro could produce `name`: every fixed piece of some pasted word occurs in `name`.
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
