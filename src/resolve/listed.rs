//! Parses a list of architectures in the format of any build system or compiler.

use crate::arch::{Code, Ending, ListEntry};
use crate::nvcc::gencode;

/// Variables that say nothing of architectures, or only that a list is to be used.
const SWITCHES: [&str; 2] = ["CUDA_ARCH_NAME", "CUDA_GENERATION"];

/// The SASS and PTX that a list asks for.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Codes {
    pub codes: Vec<Code>,
    /// Whether the list says which PTX to build. Bare numbers, such as `7.5;8.6`, do not.
    pub settles_ptx: bool,
}

/// Parses `text` as a list of architectures. `None` if any part of it is something else, such as a GPU's name.
pub(crate) fn read(text: &str) -> Option<Codes> {
    let text = text.replace(['"', '\'', '\\'], "");
    let words: Vec<_> = text.split_whitespace().collect();
    let list =
        if gencode::mentions_flags(&text.replace("-gpu-arch=", "").replace("offload-arch", "")) {
            of_nvcc(&text)?
        } else if text.contains("--offload-arch") || text.contains("--cuda-gpu-arch") {
            of_clang(&words)?
        } else {
            of_variables(&words)?
        };
    (!list.codes.is_empty()).then_some(list)
}

/// Parses nvcc's flags or CuPy's `arch=compute_86,code=sm_86;…`, alone or as the value of a variable.
fn of_nvcc(text: &str) -> Option<Codes> {
    let start = ["-gencode", "--g", "-arch", "arch="]
        .iter()
        .filter_map(|sign| text.find(sign))
        .min()?;
    let mut words = Vec::new();
    for word in text[start..]
        .split([' ', '\t', '\r', '\n', ';'])
        .filter(|word| !word.is_empty())
    {
        let lacks_option = word.starts_with("arch=")
            && !words
                .last()
                .is_some_and(|last| ["-gencode", "--generate-code"].contains(last));
        words.extend(lacks_option.then_some("-gencode").into_iter().chain([word]));
    }
    let flags = gencode::flags(&words);
    flags.iter().all(|flag| !flag.is_vague).then(|| Codes {
        codes: gencode::codes(&flags),
        settles_ptx: true,
    })
}

fn of_clang(words: &[&str]) -> Option<Codes> {
    let values = |options: &'static [&str]| {
        let pairs = words.iter().filter_map(|word| word.split_once('='));
        pairs
            .filter(move |(option, _)| options.contains(option))
            .flat_map(|(_, values)| values.split(','))
    };
    let mut codes: Vec<_> = values(&["--offload-arch", "--cuda-gpu-arch"])
        .map(Code::parse)
        .collect::<Option<_>>()?;
    // The last flag that names an architecture decides.
    let has_ptx = |code: &&Code| {
        let mut pairs = words.iter().rev().filter_map(|word| word.split_once('='));
        pairs
            .find(|(option, value)| {
                option.ends_with("cuda-include-ptx")
                    && (*value == "all" || *value == code.to_string())
            })
            .is_some_and(|(option, _)| option == "--cuda-include-ptx")
    };
    codes.extend(
        codes
            .iter()
            .filter(has_ptx)
            .map(|code| Code::ptx(code.arch))
            .collect::<Vec<_>>(),
    );
    Some(Codes {
        codes,
        settles_ptx: words.iter().any(|word| word.contains("cuda-include-ptx")),
    })
}

/// Parses architecture numbers, alone or as the values of CMake's, PyTorch's, Caffe's and OpenCV's variables.
fn of_variables(words: &[&str]) -> Option<Codes> {
    let (mut entries, mut variable) = (Vec::new(), "");
    for word in words.iter().filter(|word| !["export", "-D"].contains(word)) {
        let values = match word.split_once('=') {
            Some((name, values)) => {
                variable = name.trim_start_matches("-D").split(':').next()?;
                values
            }
            None => word,
        };
        let values = values
            .split([';', ','])
            .filter(|value| !value.is_empty() && !SWITCHES.contains(&variable));
        entries.extend(values.map(|value| (variable, value)));
    }
    let is_cmakes = |(variable, value): &(&str, &str)| {
        ["CMAKE_CUDA_ARCHITECTURES", "CUDAARCHS"].contains(variable) || value.contains('-')
    };
    let is_cmakes = entries.iter().any(is_cmakes);
    let mut list = Codes {
        settles_ptx: is_cmakes
            || words.iter().any(|word| {
                word.contains("CUDA_ARCH_PTX") || word.contains("TORCH_CUDA_ARCH_LIST")
            }),
        ..Codes::default()
    };
    for (variable, value) in entries {
        // People type these in any letter case, and with the prefix of nvcc's flags.
        let typed = value.to_lowercase().replace("+ptx", "+PTX");
        let number = typed.strip_prefix("sm_").or(typed.strip_prefix("compute_"));
        let entry = ListEntry::parse(number.unwrap_or(&typed))?;
        list.settles_ptx |= entry.ending == Ending::PlusPtx;
        list.codes.extend(entry.codes(match variable {
            "CUDA_ARCH_PTX" => Ending::Virtual,
            _ if is_cmakes && !entry.has_dot && variable != "CUDA_COMPUTE_CAP" => Ending::PlusPtx,
            _ => Ending::Real,
        }));
    }
    Some(list)
}
