//! Reading the flags that a project already has.

use crate::arch::{Arch, Code};

const OPTIONS: [&str; 6] = [
    "-gencode",
    "--generate-code",
    "-arch",
    "--gpu-architecture",
    "-code",
    "--gpu-code",
];

/// An nvcc command line, split into its architecture flags and the rest.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct NvccFlags<'a> {
    /// What the architecture flags build, as far as they say it outright.
    pub codes: Vec<Code>,
    /// Whether one says something else, such as `native` or a make variable.
    pub is_vague: bool,
    pub others: Vec<&'a str>,
}

impl<'a> NvccFlags<'a> {
    pub(crate) fn read(words: impl IntoIterator<Item = &'a str>) -> Self {
        let mut flags = Self::default();
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next() {
            let (option, attached) = word
                .split_once('=')
                .map_or((word, None), |(option, value)| (option, Some(value)));
            if !OPTIONS.contains(&option) {
                flags.others.push(word);
                // The next word belongs to the host compiler or ptxas, even if it is `-arch`.
                flags
                    .others
                    .extend(words.next_if(|_| word.starts_with("-X") && attached.is_none()));
                continue;
            }
            let value = attached
                .or_else(|| words.next_if(|next| !next.starts_with('-')))
                .unwrap_or_default();
            let built = value.split_once("code=").map_or(value, |(_, codes)| codes);
            let codes: Vec<_> = built
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .filter_map(Code::parse)
                .collect();
            flags.is_vague |= codes.is_empty() || value.contains('$');
            if matches!(option, "-arch" | "--gpu-architecture") {
                flags
                    .codes
                    .extend(codes.iter().map(|code| Code::ptx(code.arch)));
            }
            flags.codes.extend(codes);
        }
        flags
    }

    pub(crate) fn has_architectures(&self) -> bool {
        self.is_vague || !self.codes.is_empty()
    }
}

/// Reads a `CMAKE_CUDA_ARCHITECTURES` value. `None` for `native`, `all`, `OFF` and the like.
pub(crate) fn cmake(value: &str) -> Option<Vec<Code>> {
    let mut codes = Vec::new();
    for entry in value.split(';').filter(|entry| !entry.is_empty()) {
        let (arch, kind) = entry.split_once('-').unwrap_or((entry, ""));
        let arch = Arch::parse(arch).filter(|_| !entry.contains('.'))?;
        codes.extend(match kind {
            "" => vec![Code::sass(arch), Code::ptx(arch)],
            "real" => vec![Code::sass(arch)],
            "virtual" => vec![Code::ptx(arch)],
            _ => return None,
        });
    }
    Some(codes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::words;

    #[test]
    fn every_spelling_of_an_architecture_flag_is_read() {
        let line = r#"-O3 -gencode arch=compute_20,code=sm_21 -gencode=arch=compute_52,code=\"sm_52,compute_52\" -arch sm_90a -Xcompiler -arch -G"#;
        let flags = NvccFlags::read(line.split(' '));
        assert_eq!(
            words::list(&flags.codes),
            "sm_21, sm_52, compute_52, compute_90a, sm_90a"
        );
        assert_eq!(flags.others, ["-O3", "-Xcompiler", "-arch", "-G"]);
        assert!(!flags.is_vague);
        assert!(NvccFlags::read(["-arch=native"]).is_vague);
    }

    #[test]
    fn a_cmake_list_is_read_only_where_cmake_reads_it_so() {
        assert_eq!(
            words::list(cmake("61-real;75;90-virtual").unwrap()),
            "sm_61, sm_75, compute_75, compute_90"
        );
        for other in ["native", "all-major", "OFF", "8.6", "75 86"] {
            assert_eq!(cmake(other), None, "{other}");
        }
    }
}
