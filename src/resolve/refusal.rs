//! Why no plan exists, and what would work.

use super::Goal;
use super::compiler::Compiler;
use crate::arch::Code;
use crate::catalog::{Catalog, Gpu};
use crate::error::{Error, ErrorKind};
use crate::words;

/// `compiler` cannot serve `gpu`.
pub(super) fn for_gpu(goal: &Goal, compiler: &Compiler, gpu: &Gpu) -> Error {
    let (version, code) = (compiler.version, Code::sass(gpu.arch()));
    let serving = Compiler::serving(goal.catalog, std::slice::from_ref(gpu));
    let subject = if gpu.is_bare() {
        format!("{code} is an architecture that")
    } else {
        format!("{} is {code}, which", gpu.name)
    };
    let message = match (serving.first(), serving.last()) {
        (_, Some(last)) if !compiler.suits_board(gpu) => {
            let last = last.version;
            format!(
                "{} runs CUDA {last} at most, so nothing built with CUDA {version} starts on it; use CUDA {last} or older",
                gpu.name
            )
        }
        (Some(first), _) if compiler.predates(gpu) => {
            format!(
                "{subject} CUDA {version} does not build yet; use CUDA {} or newer",
                first.version
            )
        }
        (_, Some(last)) if last.version < version => {
            format!(
                "{subject} CUDA {version} no longer builds; use CUDA {} or older",
                last.version
            )
        }
        _ => format!("{subject} CUDA {version} does not build; use a newer toolkit"),
    };
    let mut help = way_out(goal);
    if !compiler.suits_board(gpu) && compiler.target_for(gpu).is_some() {
        help += &format!("; `--gpu {code}` builds the architecture without the board's limits");
    } else if compiler.stand_in_for(gpu).is_some() {
        help += "; or pass `--allow-jit` to ship older code that its driver can use";
    }
    Error::new(ErrorKind::NoPlan, message, help)
}

/// No release serves all the GPUs.
pub(super) fn for_fleet(goal: &Goal) -> Error {
    Error::new(
        ErrorKind::NoPlan,
        format!(
            "no known CUDA release builds for {}",
            words::list_some(&goal.gpus, 6)
        ),
        way_out(goal),
    )
}

fn way_out(goal: &Goal) -> String {
    let serving = Compiler::serving(goal.catalog, &goal.gpus);
    let Some(newest) = serving.last().map(|compiler| compiler.version) else {
        let mut needs: Vec<_> = goal
            .gpus
            .iter()
            .map(|gpu| (gpu.cc, need(goal.catalog, gpu)))
            .collect();
        needs.sort();
        needs.dedup();
        let lead = if needs.len() > 1 {
            "no one toolkit serves them all, so build twice: "
        } else {
            ""
        };
        return format!(
            "{lead}{}",
            words::join(needs.into_iter().map(|(_, need)| need), "; ")
        );
    };
    if goal.catalog.recipe(newest).is_some() {
        format!("pass `--cuda {newest}`; if you lack it, run `archfit toolkit install {newest}`")
    } else {
        format!(
            "pass `--cuda {newest}`; to build, get that toolkit from NVIDIA's archive or the board's JetPack"
        )
    }
}

fn need(catalog: &'static Catalog, gpu: &Gpu) -> String {
    match range(&Compiler::serving(catalog, std::slice::from_ref(gpu))) {
        Some(range) => format!("{gpu} needs {range}"),
        None => {
            format!("{gpu} needs a toolkit newer than archfit's tables, named with `--cuda PATH`")
        }
    }
}

/// "CUDA 11.1 to 13.5".
pub(super) fn range(compilers: &[Compiler]) -> Option<String> {
    let (first, last) = (compilers.first()?.version, compilers.last()?.version);
    Some(if first == last {
        format!("CUDA {first}")
    } else {
        format!("CUDA {first} to {last}")
    })
}
