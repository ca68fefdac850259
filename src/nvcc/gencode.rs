//! Reading nvcc's architecture flags.

use std::ops::Range;

use super::options;
use crate::arch::{Arch, Code};

pub(super) const OPTIONS: [&str; 3] = ["-gencode", "-arch", "-code"];

/// One architecture flag in a list of words.
#[derive(Debug, Clone)]
pub(crate) struct Flag {
    /// The indices of the flag's words: the option, and its value if that is a word of its own.
    pub words: Range<usize>,
    /// The SASS and PTX that the flag names explicitly.
    pub codes: Vec<Code>,
    /// The architectures that the flag builds for link-time optimisation.
    pub lto: Vec<Arch>,
    /// Whether the flag's value cannot be read as a list of codes, as with `native` or a variable.
    pub is_vague: bool,
}

/// The architecture flags of an nvcc command line.
pub(crate) fn flags(words: &[&str]) -> Vec<Flag> {
    let mut arguments = options::arguments(words);
    arguments.retain(|argument| OPTIONS.contains(&argument.name));
    let has_code = arguments.iter().any(|argument| argument.name == "-code");
    let mut found = Vec::new();
    for options::Argument { name, value, words } in arguments {
        let built = value.split_once("code=").map_or(value, |(_, codes)| codes);
        let names = built.split(|c: char| !c.is_alphanumeric() && c != '_');
        let mut flag = Flag {
            codes: names.clone().filter_map(Code::parse).collect(),
            lto: names.filter_map(lto_target).collect(),
            is_vague: value.contains('$'),
            words,
        };
        flag.is_vague |= flag.codes.is_empty() && flag.lto.is_empty();
        if name == "-arch" {
            // Apple's compilers have `-arch x86_64`.
            if flag.words.len() == 2 && flag.is_vague && !may_name_a_gpu(value) {
                continue;
            }
            // Alone, `-arch` stands for that code and its PTX. Beside `-code`, it builds nothing.
            let ptx = codes([&flag]).into_iter().map(|code| Code::ptx(code.arch));
            flag.codes = ptx.chain(flag.codes).collect();
            if has_code {
                (flag.codes, flag.lto) = Default::default();
            }
        }
        found.push(flag);
    }
    found
}

/// Parses a target for link-time optimisation, such as `lto_86`.
pub(super) fn lto_target(name: &str) -> Option<Arch> {
    Arch::parse(name.strip_prefix("lto_")?)
}

fn may_name_a_gpu(value: &str) -> bool {
    let value = value.trim_start_matches(['"', '\'']);
    [
        "sm_", "compute_", "lto_", "native", "all", "$", "`", "{", "%",
    ]
    .iter()
    .any(|start| value.starts_with(start))
}

/// All that the flags build. Code for link-time optimisation counts as the SASS that it becomes.
pub(crate) fn codes<'f>(flags: impl IntoIterator<Item = &'f Flag>) -> Vec<Code> {
    let of_flag = |flag: &'f Flag| {
        let from_lto = flag.lto.iter().map(|&arch| Code::sass(arch));
        flag.codes.iter().copied().chain(from_lto)
    };
    flags.into_iter().flat_map(of_flag).collect()
}

/// Whether `text` begins as an architecture option does, or as the value of one.
pub(crate) fn begins_flag_or_value(text: &str) -> bool {
    let others = [
        "--generate-code",
        "--gpu-",
        "arch=compute_",
        "sm_",
        "compute_",
    ];
    OPTIONS
        .iter()
        .chain(&others)
        .any(|start| text.starts_with(start))
}

/// Whether `text` holds an architecture flag, or a piece of one, in any surroundings.
pub(crate) fn mentions_flags(text: &str) -> bool {
    [
        "-gencode",
        "--generate-code",
        "--gpu-architecture",
        "-arch=sm_",
        "-arch sm_",
        "arch=compute_",
        "-arch compute_",
    ]
    .iter()
    .any(|sign| text.contains(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(flags: &[Flag]) -> String {
        let names: Vec<_> = codes(flags).iter().map(Code::to_string).collect();
        names.join(", ")
    }

    #[test]
    fn every_spelling_of_an_architecture_flag_is_read() {
        let line = r#"-O3 -gencode arch=compute_20,code=sm_21 -gencode=arch=compute_52,code=\"sm_52,compute_52\" -arch sm_90a -Xcompiler -arch -G"#;
        let found = flags(&line.split(' ').collect::<Vec<_>>());
        assert_eq!(
            listed(&found),
            "sm_21, sm_52, compute_52, compute_90a, sm_90a"
        );
        let places: Vec<_> = found.iter().map(|flag| flag.words.clone()).collect();
        assert_eq!(places, [1..3, 3..4, 4..6]);
        assert!(found.iter().all(|flag| !flag.is_vague));
        assert!(flags(&["-arch=native"])[0].is_vague);
    }

    #[test]
    fn code_says_what_arch_builds_and_apples_arch_is_no_flag() {
        assert_eq!(
            listed(&flags(&["-arch=compute_86", "-code=sm_86"])),
            "sm_86"
        );
        assert!(flags(&["-arch", "x86_64"]).is_empty());
    }
}
