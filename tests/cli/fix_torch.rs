//! PyTorch checkouts and extensions. `cargo xtask field` builds against real torch, which is too
//! large for these tests; here real Python and sh say what the edited files mean.

use crate::sandbox::{Sandbox, assert_snapshot, case, each, encodings};
use crate::{samples, tools};

const FIX: &str = "fix --gpu 3070 --cuda 12.4";
const NEW: &str = "-gencode=arch=compute_86,code=sm_86 -gencode=arch=compute_86,code=compute_86";
const HEAD: &str = "import os\n# builds a CUDAExtension\nnew = True\n";

fn extension(code: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("setup.py", format!("{HEAD}{code}\n"));
    sandbox
}

fn variable(sandbox: &Sandbox, name: &str) -> String {
    sandbox.tool(
        "sh",
        &format!("-c '. .archfit/env.sh; printf %s \"${name}\"'"),
    )
}

/// The files from which archfit knows an installed torch.
fn install_torch(sandbox: &mut Sandbox, cuda: &str, accepted: &str) {
    sandbox.write(
        "../packages/torch/version.py",
        format!("__version__ = '1.13.1'\ncuda: Optional[str] = {cuda}\n"),
    );
    sandbox.write(
        "../packages/torch/utils/cpp_extension.py",
        format!("    supported_arches = [{accepted}]\n"),
    );
    sandbox.write("../packages/torch/lib/libtorch_cuda.so", samples::good());
    sandbox.set("PYTHONPATH", sandbox.outside("packages"));
}

#[test]
fn python_sees_the_new_flags_and_the_other_flags_whatever_the_shape() {
    for code in [
        "flags = ['-O2', '-gencode', 'arch=compute_35,code=sm_35', '-arch=sm_50']",
        "flags = [\n    \"-O2\",\n    \"-gencode=arch=compute_35,code=sm_35\",  # Kepler\n    \"-gencode=arch=compute_50,code=sm_50\",\n]",
        "flags = ['-O2']\nflags.append('-gencode')\nflags.append('arch=compute_35,code=sm_35')\n\
         if new:\n    flags.append('-gencode')\n    flags.append('arch=compute_90,code=sm_90')\nif new:\n    flags += ['-arch=sm_80']",
        "flags = ['-O2', '-arch=sm_35']\nif not new:\n    flags.extend(['-arch', 'sm_50'])\nelse:\n    flags.append('-arch=sm_80')",
        "flags = ['-O2']\nif not new:\n    flags.append('-arch=sm_35')\nelse:\n    flags.append('-arch=sm_50')",
    ] {
        let sandbox = extension(&format!("{code}\nprint(*flags, end='')"));
        sandbox.run(0, FIX);
        assert_eq!(
            sandbox.tool("python3", "setup.py"),
            format!("-O2 {NEW}"),
            "{}",
            sandbox.read("setup.py")
        );
        sandbox.run(0, &format!("{FIX} --check"));
    }
}

#[test]
fn python_then_prints_exactly_this() {
    let torch = "class cuda:\n    is_available = lambda: False\n";
    for (code, printed) in [
        (
            "f = ['-O2']\nf.insert(0, '-arch=sm_60')\nprint(*f)",
            "-arch=sm_86 -O2",
        ),
        ("print(os.environ.get('A', '-arch=sm_60'))", "-arch=sm_86"),
        (
            "f = []\nif new: f.append('-arch=sm_60')\nprint(*f)",
            "-arch=sm_86",
        ),
        (
            "print(*'-O3 -gencode arch=compute_60,code=sm_60 -G'.split())",
            "-O3 NEW -G",
        ),
        (
            "print(*('-O3', '-arch', 'sm_60'), *['-arch', 'arm64'])",
            "-O3 NEW -arch arm64",
        ),
        (
            "f_a = ['-arch=sm_60']\nf = []\nf.append('-arch=sm_70')\nprint(*f)",
            "NEW",
        ),
        (
            "f = ['-arch=sm_60']\nf = []\nf.append('-arch=sm_70')\nprint(*f)",
            "NEW",
        ),
        ("from shared import F\nprint(*F)", "NEW"),
        (
            "os.environ.update(TORCH_CUDA_ARCH_LIST='6.0')\nprint(os.getenv('TORCH_CUDA_ARCH_LIST'))",
            "8.6+PTX",
        ),
        (
            "f = ['-arch=sm_60']\nos.environ.update({'TORCH_CUDA_ARCH_LIST': '6.0'})\nprint(os.getenv('TORCH_CUDA_ARCH_LIST'))",
            "8.6+PTX",
        ),
        (
            "if 'TORCH_CUDA_ARCH_LIST' in os.environ:\n    os.environ['TORCH_CUDA_ARCH_LIST'] = '6.0'\nprint(os.getenv('TORCH_CUDA_ARCH_LIST'))",
            "8.6+PTX",
        ),
        (&format!("{torch}print(cuda.is_available())"), "True"),
        (
            &format!("{torch}print(cuda.is_available() and cuda.current_device())"),
            "False",
        ),
    ] {
        let sandbox = extension(code);
        sandbox.write("shared.py", "F = ['-arch=sm_60']\n");
        sandbox.run(0, FIX);
        sandbox.run(0, &format!("{FIX} --check"));
        let output = sandbox.tool("sh", "-c '. .archfit/env.sh; python3 setup.py'");
        assert_eq!(output.trim().replace(NEW, "NEW"), printed, "{code}");
    }
}

#[test]
fn a_list_that_a_script_overwrites_is_edited_however_it_was_saved() {
    let script = |list: &str| format!("# Café\nos.environ['TORCH_CUDA_ARCH_LIST'] = \"{list}\"\n");
    for (before, after) in encodings(&script("3.7+PTX;7.5"))
        .into_iter()
        .zip(encodings(&script("8.6+PTX")))
    {
        let sandbox = Sandbox::new();
        sandbox.write(
            "ops/setup.py",
            format!("{HEAD}os.environ.setdefault('TORCH_CUDA_ARCH_LIST', '3.5')\n"),
        );
        sandbox.write("ops/ops/load.py", before);
        assert_eq!(
            each(&sandbox.json(0, FIX)["edits"], "path"),
            ["ops/ops/load.py", ".archfit/env.sh", ".archfit/env.ps1"]
        );
        assert_eq!(sandbox.bytes("ops/ops/load.py"), after);
    }
}

#[test]
fn computed_flags_are_shown_and_left_and_the_script_is_not_run() {
    let mut cases = String::new();
    for code in [
        "flags = [f'-gencode=arch=compute_{n},code=sm_{n}']",
        "flags = ['-gencode', 'arch=compute_%s,code=sm_%s' % (n, n)]",
        "flags = ['-arch=sm_' + n]",
        "flags = torch.cuda.get_gencode_flags().split()",
        "os.environ[\"TORCH_CUDA_ARCH_LIST\"] = detect()",
    ] {
        let sandbox = extension(&format!("{code}\nopen('ran', 'w')"));
        let before = sandbox.snapshot();
        cases += &case(code, sandbox.run(1, FIX).stderr);
        assert!(sandbox.changed_since(&before).is_empty() && !sandbox.path("ran").exists());
    }
    assert_snapshot("computed_flags", cases);
}

#[test]
fn the_environment_files_hold_the_list_the_switches_and_any_path() {
    let sandbox = extension(
        "own = os.getenv('MY_FORCE_BUILD', 'FALSE') == 'TRUE'\nflags = ['-Xcompiler=-march=native']",
    );
    let toolkit = sandbox.old_toolkit("it's $(id) #1", "12.4");
    sandbox.run(
        0,
        &format!(
            "fix --gpu t4,3070 --cuda {}",
            shlex::try_quote(&toolkit).unwrap()
        ),
    );
    let values = [
        "TORCH_CUDA_ARCH_LIST",
        "FORCE_CUDA",
        "MY_FORCE_BUILD",
        "CUDA_HOME",
    ]
    .map(|name| variable(&sandbox, name));
    assert_eq!(values, ["7.5;8.6+PTX", "1", "TRUE", &toolkit]);
    // For the `arch` in `-march`, torch drops its list.
    assert_snapshot("appended_flags", variable(&sandbox, "NVCC_APPEND_FLAGS"));
    assert_snapshot("powershell_environment", sandbox.read(".archfit/env.ps1"));
    sandbox.run(0, "undo");
    assert!(!sandbox.path(".archfit/env.sh").exists());
}

#[test]
fn the_installed_torch_decides_the_spelling_and_is_checked() {
    let mut sandbox = extension("");
    install_torch(&mut sandbox, "'11.7'", "'7.5', '8.0',\n '8.6'");
    let warnings = sandbox.run(0, "fix --gpu 4090 --cuda 12.4").stderr;
    assert_snapshot("torch_too_old", &warnings);
    assert!(!warnings.contains("itself has no code"));
    assert_eq!(variable(&sandbox, "TORCH_CUDA_ARCH_LIST"), "8.6+PTX");
    assert_snapshot(
        "torch_without_the_gpu",
        sandbox.run(0, "fix --gpu a100 --cuda 11.8").stderr,
    );
    sandbox.refuses("fix --gpu h100 --cuda 12.4", &["torch 1.13.1", "sm_90"]);

    sandbox.set("CUDA_HOME", sandbox.old_toolkit("new", "12.4"));
    sandbox.set("CUDA_PATH", sandbox.old_toolkit("old", "11.8"));
    assert_eq!(sandbox.json(0, "fix --gpu t4")["plan"]["cuda"], "11.8");

    install_torch(&mut sandbox, "None", "'8.6'");
    assert_snapshot("torch_without_cuda", sandbox.run(1, FIX).stderr);
}

#[test]
fn a_checkout_builds_the_list_whichever_of_cache_and_environment_wins() {
    for environment_wins in ["ON", "OFF"] {
        let mut sandbox = Sandbox::with_kernel().and("tests/projects/pytorch");
        sandbox.set("TORCH_CUDA_ARCH_LIST", "7.5");
        sandbox.write("setup.py", "import os, sys\nsys.exit(bool(os.system('cmake . -B build && cmake --build build')))\n");
        sandbox.shell(&format!(
            "cmake -B build -DTORCH_CUDA_ARCH_LIST=7.5 -DENVIRONMENT_WINS={environment_wins}"
        ));
        let json = sandbox.json(0, "fix --gpu 3070");
        assert_eq!(
            json["rebuild"],
            serde_json::json!([". .archfit/env.sh && python setup.py develop"])
        );
        sandbox.shell(". .archfit/env.sh && python3 setup.py develop");
        assert_eq!(sandbox.codes("build/libtorch_cuda.so"), "compute_86 sm_86");
        sandbox.run(0, "build --gpu a100");
        assert_eq!(sandbox.codes("build/libtorch_cuda.so"), "compute_80 sm_80");
    }
}

#[test]
fn a_checkout_without_setup_py_is_built_by_pip_into_a_wheel() {
    let mut sandbox = Sandbox::with_kernel().and("tests/projects/pytorch");
    sandbox.set("PYTHONPATH", tools::python_backends());
    let backend = "[build-system]\nrequires = []\nbuild-backend = 'scikit_build_core.build'\n";
    sandbox.write("pyproject.toml", format!("{backend}[project]\nname = 'torch'\nversion = '2.16'\n[tool.scikit-build]\nbuild-dir = 'build'\n"));
    let mut cases = String::new();
    for (gpu, codes) in [("3070", "compute_86 sm_86"), ("t4", "compute_75 sm_75")] {
        cases += &case(gpu, sandbox.run(0, &format!("build --gpu {gpu}")).stdout);
        assert_eq!(sandbox.codes("build/libtorch_cuda.so"), codes);
    }
    assert_snapshot("wheel_by_pip", cases);
}
