//! Calls of nvcc that the cache's list of architectures does not suit or does not reach. In a build of archfit's, its
//! stand-in sees to these.

use super::scripts::Scripts;
use super::syntax;
use crate::nvcc::{Output, gencode};
use crate::rewrite::changes::Rewrite;
use crate::rewrite::spelled::Spelled;

const COMPILERS: [&str; 3] = [
    "CMAKE_CUDA_COMPILER",
    "CUDA_NVCC_EXECUTABLE",
    "CUDAToolkit_NVCC_EXECUTABLE",
];

/// Adds the flags to a custom command that runs nvcc on a CUDA source with none.
pub(super) fn fill(scripts: &Scripts, rewrite: &mut Rewrite) {
    for call in scripts
        .calls()
        .filter(|it| it.name().starts_with("add_custom_"))
    {
        for command in call
            .arguments()
            .split(|it| call.text(it) == "COMMAND")
            .skip(1)
        {
            let Some(program) = command.first() else {
                continue;
            };
            let (name, words) = (call.text(program), command.iter().map(|it| call.text(it)));
            let is_nvcc = name.rsplit('/').next() == Some("nvcc")
                || syntax::reference(name).is_some_and(|it| COMPILERS.contains(&it));
            let words: Vec<_> = words.collect();
            // A variable by itself may hold any option, unless it names the output.
            let is_open = |pair: &[&str]| {
                syntax::reference(pair[1]).is_some()
                    && !["-o", "OUTPUT", "DEPENDS", "WORKING_DIRECTORY"].contains(&pair[0])
            };
            let may_have_flags =
                !gencode::flags(&words).is_empty() || words.windows(2).any(is_open);
            if !is_nvcc || may_have_flags || !words.iter().any(|it| it.ends_with(".cu")) {
                continue;
            }
            let place = call.source().at(program.whole.start);
            if let Some(spelled) =
                Spelled::new(rewrite.plan.clone(), Output::of(words), place, rewrite)
            {
                let (end, flags) = (program.whole.end, spelled.words().join(" "));
                rewrite.set(place, "nvcc", &flags, vec![(end..end, format!(" {flags}"))]);
            }
        }
    }
}

/// Reports the targets that CMake compiles to PTX with the whole list, which nvcc refuses for several GPUs.
pub(super) fn check_ptx(scripts: &Scripts, rewrite: &mut Rewrite) {
    if rewrite.plan.sass.len() <= 1 {
        return;
    }
    for call in scripts.calls() {
        let texts: Vec<_> = call.texts().collect();
        let is_on = |pair: &[&str]| pair[0] == "CUDA_PTX_COMPILATION" && syntax::is_true(pair[1]);
        let takes_the_list = call.name() == "cuda_compile_ptx" && gencode::flags(&texts).is_empty();
        if texts.windows(2).any(is_on) || takes_the_list {
            let why = "this makes PTX, for which nvcc takes one architecture: name one GPU, or use `archfit build`";
            rewrite.obstruct_at(call.place(), why.to_owned());
        }
    }
}
