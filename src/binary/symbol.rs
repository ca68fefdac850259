//! Kernel symbols as people and source files name them.

use cpp_demangle::{DemangleOptions, DemangleWrite, Symbol};

const LONGEST_NAME: usize = 256 << 10;

const ANONYMOUS: &str = "(anonymous namespace)::";

thread_local! {
    /// A reused buffer for demangling. A name grows in small pieces, and is copied out once its length is known.
    static DRAFT: std::cell::Cell<String> = const { std::cell::Cell::new(String::new()) };
}

/// Demangles a symbol, as in `fill(float*, int)`. A symbol that is not mangled is returned unchanged.
pub(crate) fn demangle(symbol: &str) -> String {
    demangle_with(symbol, &DemangleOptions::new())
}

fn demangle_with(symbol: &str, options: &DemangleOptions) -> String {
    // With -rdc, a file-local kernel has the file's id and `_` in front of its mangled name.
    let mangled = match symbol
        .strip_prefix("__nv_static_")
        .and_then(|rest| rest.split_once('_'))
    {
        Some((length, rest)) => length
            .parse()
            .ok()
            .and_then(|length: usize| rest.get(length..)?.strip_prefix('_'))
            .unwrap_or(symbol),
        None => symbol,
    };
    // An `extern "C"` kernel called `f` would otherwise read as the type `float`.
    let parsed = Some(mangled)
        .filter(|name| name.starts_with("_Z"))
        .and_then(|name| Symbol::new(name).ok());
    let mut name = Bounded(DRAFT.take());
    name.0.clear();
    let is_done =
        parsed.is_some_and(|parsed| parsed.structured_demangle(&mut name, options).is_ok());
    let demangled = if is_done { &name.0 } else { mangled }.to_owned();
    DRAFT.set(name.0);
    demangled
}

/// Demangler output with a length limit. A symbol can refer to its own parts, so a short one can expand to gigabytes.
struct Bounded(String);

impl DemangleWrite for Bounded {
    fn write_string(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        (self.0.len() <= LONGEST_NAME)
            .then_some(())
            .ok_or(std::fmt::Error)
    }
}

/// Demangles without parameters or return type, as in `ns::fill<float>`: short, yet distinct for template instances.
pub(crate) fn without_signature(symbol: &str) -> String {
    demangle_with(symbol, &DemangleOptions::new().no_params().no_return_type())
        .replace(ANONYMOUS, "")
}

/// The named namespaces and then the name, without template arguments.
pub(crate) fn path(symbol: &str) -> Vec<String> {
    let name = without_signature(symbol);
    name.split(['<', '['])
        .next()
        .unwrap_or_default()
        .split("::")
        .map(str::to_owned)
        .collect()
}

/// The `float` and the `3` of `ns::fill<float, 3>`.
pub(crate) fn template_arguments(symbol: &str) -> Vec<String> {
    let name = without_signature(symbol);
    let list = name
        .split_once('<')
        .and_then(|(_, rest)| rest.strip_suffix('>'));
    list.map(items).unwrap_or_default()
}

/// The number of a kernel's parameters, or `None` if the symbol does not encode them, as with `extern "C"`.
pub(crate) fn parameter_count(symbol: &str) -> Option<usize> {
    let (name, mut depth) = (demangle(symbol), 0);
    let start = name.strip_suffix(')')?.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth < 0
    })?;
    Some(items(&name[start + 1..name.len() - 1]).len())
}

fn items(list: &str) -> Vec<String> {
    let mut depth = 0;
    let parts = list.split(|c| {
        depth += i32::from("(<[{".contains(c)) - i32::from(")>]}".contains(c));
        depth == 0 && c == ','
    });
    parts
        .map(|part| part.trim().to_owned())
        .filter(|part| !part.is_empty())
        .collect()
}

/// A pattern for names as users type them: in any letter case, with `*` for any text and `?` for one character.
pub(crate) fn pattern(text: &str) -> wildmatch::WildMatch {
    wildmatch::WildMatch::new_case_insensitive(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_leads_to_the_name_in_the_source() {
        for (symbol, expected) in [
            ("_Z4fillPfi", "fill"),
            ("f", "f"),
            ("_ZN1n2tkIfLi3EEEvPT_", "n tk"),
            ("_ZN1n31_GLOBAL__N__a95ee371_4_k_cu_cee4anonEPi", "n anon"),
            ("__nv_static_20__a95ee371_4_k_cu_cee__ZN1n2stEPf", "n st"),
        ] {
            assert_eq!(path(symbol).join(" "), expected);
        }
        assert_eq!(demangle("_Z4fillPfi"), "fill(float*, int)");
    }
}
