//! On projects put together at random: a second fix changes nothing, undo restores every byte, and
//! make gives nvcc the plan's flags alone.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::sandbox::{Sandbox, encodings};

const CASES: u32 = 100;
const GPUS: [&str; 3] = ["sm_86", "sm_75,sm_120", "sm_80 --ptx none"];
const MAKE: &[&str] = &[
    "ARCH = -arch=sm_35\n",
    "ARCH ?= -gencode arch=compute_50,code=sm_50 \\\n\t-gencode arch=compute_52,code=sm_52 # old\n",
    "ARCH += -gencode=arch=compute_60,code=sm_60\n",
    "ARCH := $(PIECE) $(ARCH)\n",
    "export ARCH := $(PIECE)\n",
    "ARCH =\n",
    "PIECE = -gencode arch=compute_30,code=sm_30\n",
    "NVCCFLAGS = -O2\n",
    "NVCCFLAGS += -G -arch=sm_37 -lineinfo\n",
    "NVCCFLAGS += $(ARCH)\n",
    "NVCCFLAGS := -O3 $(ARCH)\n",
    "override NVCCFLAGS += -g\n",
    "SM = 35\n",
    "NVCCFLAGS += -arch=sm_$(SM)\n",
    "# ARCH = -arch=sm_20\n",
];
const CMAKE: &[&str] = &[
    "set(CMAKE_CUDA_ARCHITECTURES 35 50)\n",
    "set(CMAKE_CUDA_ARCHITECTURES \"${MINE}\" CACHE STRING \"\" FORCE)\n",
    "set(MINE 35;50-real)\n",
    "list(APPEND CMAKE_CUDA_ARCHITECTURES 60)\n",
    "set_target_properties(k PROPERTIES CUDA_ARCHITECTURES native)\n",
    "set(CMAKE_CUDA_FLAGS -arch=sm_35)\n",
    "string(APPEND CMAKE_CUDA_FLAGS \" -O2 -gencode arch=compute_50,code=sm_50\")\n",
    "list(APPEND CUDA_NVCC_FLAGS -gencode # old\n  arch=compute_30,code=sm_30 -G)\n",
    "set(CUDA_NVCC_FLAGS \"-O2;-arch=sm_30\")\n",
    "set(CUDA_NVCC_FLAGS -O2)\n",
    "cuda_add_library(old k.cu OPTIONS -arch sm_20)\n",
    "#[[ set(CMAKE_CUDA_ARCHITECTURES 20) ]]\n",
];
const PYTHON: &[&str] = &[
    "flags = ['-arch=sm_35', '-O2']\n",
    "flags.append('-gencode=arch=compute_50,code=sm_50')\n",
    "flags += [\"-gencode\", \"arch=compute_60,code=sm_60\"]  # Pascal\n",
    "os.environ['TORCH_CUDA_ARCH_LIST'] = '3.5'\n",
    "gpu = torch.cuda.is_available()\n",
    "flags.append('-G')\n",
];

/// Some lines, a few of them inside a block that `wrap` makes.
fn lines(
    pool: &'static [&'static str],
    wrap: fn(&str, bool) -> String,
) -> impl Strategy<Value = String> {
    let line = (select(pool), 0..5).prop_map(move |(line, place)| {
        if place < 2 {
            wrap(line, place == 0)
        } else {
            line.to_owned()
        }
    });
    prop::collection::vec(line, 0..7).prop_map(|lines| lines.concat())
}

/// `check` sees the fixed project, and whether `fix` reported success.
fn fix_and_undo(name: &str, content: &[u8], gpus: &str, check: impl FnOnce(&Sandbox, bool)) {
    let sandbox = Sandbox::new();
    sandbox.write(name, content);
    let fix = |extra: &str| {
        let mut archfit = sandbox.command(env!("CARGO_BIN_EXE_archfit"));
        // With no programs to ask, a run is quick.
        archfit.env("PATH", "");
        let output = archfit
            .args(format!("fix --cuda 12.8 --gpu {gpus} --json {extra}").split_whitespace())
            .output()
            .unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
        serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()
    };
    let first = fix("");
    assert_eq!(
        fix("--dry-run")["edits"],
        serde_json::json!([]),
        "after {}",
        first["edits"]
    );
    check(&sandbox, first["ok"] == true);
    sandbox.run(0, "undo");
    let mut left = sandbox.snapshot();
    left.retain(|path, _| !path.starts_with(".archfit"));
    assert_eq!((sandbox.bytes(name), left.len()), (content.to_owned(), 1));
}

fn architectures(command: &str) -> BTreeSet<String> {
    let words = command.split([' ', '=', ',', '\n']);
    words
        .filter(|word| word.starts_with("sm_") || word.starts_with("compute_"))
        .map(|word| word.rsplit('_').next().unwrap().to_owned())
        .collect()
}

proptest! {
    #![proptest_config(Config { cases: CASES, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn makefiles(
        body in lines(MAKE, |line, is_taken| format!("{} NEVER\n{line}endif\n", if is_taken { "ifndef" } else { "ifdef" })),
        used in select(&["$(ARCH) $(NVCCFLAGS)", "$(NVCCFLAGS)", "$(ARCH)"][..]),
        gpus in select(&GPUS[..]),
    ) {
        fix_and_undo("Makefile", format!("{body}all:\n\tnvcc {used} -c k.cu\n").as_bytes(), gpus, |sandbox, is_fixed| {
            let command = sandbox.tool("make", "-n");
            assert!(!is_fixed || architectures(&command) == architectures(gpus), "{command}{}", sandbox.read("Makefile"));
        });
    }

    #[test]
    fn cmake_scripts(body in lines(CMAKE, |line, _| format!("if(A)\n  {line}endif()\n")), saved in 0..5_usize, gpus in select(&GPUS[..])) {
        fix_and_undo("CMakeLists.txt", &encodings(&format!("project(p CUDA)\n{body}"))[saved], gpus, |_, _| {});
    }

    #[test]
    fn setup_scripts(body in lines(PYTHON, |line, _| format!("if a:\n    {line}")), saved in 0..3_usize, gpus in select(&GPUS[..])) {
        fix_and_undo("setup.py", &encodings(&format!("# CUDAExtension\n{body}"))[saved], gpus, |sandbox, _| {
            sandbox.python("compile(open('setup.py', 'rb').read(), 'setup.py', 'exec')");
        });
    }
}
