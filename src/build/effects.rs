//! What each kernel of a PTX module does.
//!
//! ```text
//! .visible .entry _Z1kPi(.param .u64 p)
//! {
//!     @%p1 st.global.u32 [%rd2], %r1;
//!     ret;
//! }
//! ```
//!
//! The format is defined at <https://docs.nvidia.com/cuda/parallel-thread-execution>.

use std::collections::{BTreeMap, HashMap};

/// The instructions that count as work: they change memory outside the block, or wait on purpose.
const WORK: [&str; 11] = [
    "st.",
    "atom.",
    "red.",
    "sust.",
    "sured.",
    "cp.",
    "multimem.",
    "wmma.store",
    "tensormap.",
    "nanosleep",
    "prefetch",
];
const PRIVATE_STORES: [&str; 3] = ["st.param", "st.local", "st.shared"];
const WAITING: [&str; 3] = ["%clock", "%globaltimer", "ld.volatile"];

/// What a kernel does, ordered from the least effect to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    None,
    Print,
    Trap,
    Work,
}

/// The effect of each kernel, by its symbol. A kernel that takes arguments and only prints counts as having none. `ptx`
/// may be several modules that call each other.
pub(super) fn of_kernels(ptx: &str) -> BTreeMap<String, Effect> {
    // Only a function's braces stand at the start of a line.
    let definitions = ptx.split("\n}").filter_map(|part| {
        let (head, body) = part.split_once("\n{")?;
        let head = &head[head.rfind(".entry ").max(head.rfind(".func "))?..];
        Some((function_name(&head[".func ".len()..])?, head, body))
    });
    let (kernels, callees): (Vec<_>, Vec<_>) =
        definitions.partition(|(_, head, _)| head.starts_with(".entry"));
    let of_body = |body: &str, known: &HashMap<&str, Effect>| {
        let effects = body.split(';').map(|it| of_statement(it, known));
        effects.max().unwrap_or(Effect::None)
    };
    // A function counts as work until its callees are known, so each round can only lower an effect.
    let mut known = HashMap::new();
    loop {
        let mut next = HashMap::new();
        for (name, _, body) in &callees {
            let effect = next.entry(*name).or_insert(Effect::None);
            *effect = of_body(body, &known).max(*effect);
        }
        if next == known {
            break;
        }
        known = next;
    }
    let of_kernel = |(name, head, body): (&str, &str, &str)| match of_body(body, &known) {
        Effect::Print if head.contains(".param") => (name.to_owned(), Effect::None),
        effect => (name.to_owned(), effect),
    };
    kernels.into_iter().map(of_kernel).collect()
}

/// The name after an optional result in brackets, as in `(retval0), vprintf, (…)`.
fn function_name(text: &str) -> Option<&str> {
    let text = text.trim_start();
    let rest = if text.starts_with('(') {
        text.split_once(')')?.1
    } else {
        text
    };
    rest.split(|c: char| c.is_whitespace() || ",(".contains(c))
        .find(|word| !word.is_empty())
}

fn of_statement(statement: &str, functions: &HashMap<&str, Effect>) -> Effect {
    let lines = statement
        .lines()
        .map(|line| line.split("//").next().unwrap_or_default());
    let code = lines
        .filter(|line| !line.trim_start().starts_with(".loc"))
        .collect::<Vec<_>>()
        .join(" ");
    let mut words = code.split(|c: char| c.is_whitespace() || "{}".contains(c));
    let is_operation = |word: &&str| {
        word.starts_with(|c: char| c.is_ascii_lowercase() || c == '.') && !word.ends_with(':')
    };
    let operation = words.find(is_operation).unwrap_or_default();
    let starts = |starts: &[&str]| starts.iter().any(|start| operation.starts_with(start));
    if operation.starts_with("call") {
        return match code
            .split_once(operation)
            .and_then(|(_, rest)| function_name(rest))
        {
            Some("vprintf") => Effect::Print,
            Some("__assertfail") => Effect::Trap,
            name => name
                .and_then(|name| functions.get(name))
                .copied()
                .unwrap_or(Effect::Work),
        };
    }
    if starts(&WORK) && !starts(&PRIVATE_STORES) || WAITING.iter().any(|sign| code.contains(sign)) {
        Effect::Work
    } else if starts(&["trap", "brkpt"]) {
        Effect::Trap
    } else {
        Effect::None
    }
}
