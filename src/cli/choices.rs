//! The command line's names for the library's enums. They are here to keep clap out of the library's API.

use archfit::{Ci, Format, Ptx};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

pub(crate) fn format() -> impl TypedValueParser<Value = Format> {
    one_of(vec![
        (word("nvcc", "-gencode flags"), Format::Nvcc),
        (word("clang", "--offload-arch flags"), Format::Clang),
        (
            word("cmake", "CMAKE_CUDA_ARCHITECTURES or CUDAARCHS"),
            Format::Cmake,
        ),
        (word("torch", "TORCH_CUDA_ARCH_LIST"), Format::Torch),
        (
            word("caffe", "The CUDA_ARCH line of a Makefile.config"),
            Format::Caffe,
        ),
        (
            word("caffe-cmake", "The -D options of Caffe's CMake build"),
            Format::CaffeCmake,
        ),
        (
            word("opencv", "The -D options of OpenCV's CMake build"),
            Format::Opencv,
        ),
        (word("cupy", "CUPY_NVCC_GENERATE_CODE"), Format::Cupy),
        (
            word("compute-cap", "CUDA_COMPUTE_CAP, for Rust crates").alias("cuda-compute-cap"),
            Format::ComputeCap,
        ),
        (
            word("env", "A shell's exports of all these variables"),
            Format::Env,
        ),
    ])
}

pub(crate) fn ptx() -> impl TypedValueParser<Value = Ptx> {
    one_of(vec![
        ("none".into(), Ptx::None),
        ("highest".into(), Ptx::Highest),
        ("all".into(), Ptx::All),
    ])
}

pub(crate) fn ci() -> impl TypedValueParser<Value = Ci> {
    one_of(vec![
        ("github".into(), Ci::Github),
        ("gitlab".into(), Ci::Gitlab),
    ])
}

fn word(name: &'static str, help: &'static str) -> PossibleValue {
    PossibleValue::new(name).help(help)
}

fn one_of<T: Copy + Send + Sync + 'static>(
    choices: Vec<(PossibleValue, T)>,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|(word, _)| word.clone())).try_map(move |typed| {
        let found = choices.iter().find(|(word, _)| word.matches(&typed, true));
        found.map(|(_, value)| *value).ok_or("no such value")
    })
}
