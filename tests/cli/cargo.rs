//! The Rust examples, built by cargo outside the workspace.

use std::path::Path;

use crate::sandbox::{Sandbox, assert_has, assert_snapshot};
use crate::tools;

/// A copy of an example that uses this checkout, with the versions of its lock file.
fn example(name: &str, manifest: &str, up: &str) -> Sandbox {
    let (mut sandbox, checkout) = (
        Sandbox::with(&format!("examples/{name}")),
        env!("CARGO_MANIFEST_DIR"),
    );
    sandbox.replace(
        manifest,
        &format!("path = \"{up}\""),
        &format!("path = '{checkout}'"),
    );
    sandbox.write(
        "Cargo.lock",
        std::fs::read(Path::new(checkout).join("Cargo.lock")).unwrap(),
    );
    let home = std::env::home_dir().unwrap();
    for (variable, folder) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        sandbox.set(
            variable,
            tools::variable(variable).unwrap_or(home.join(folder).into()),
        );
    }
    // What reaches the registry, and picks the toolchain.
    for variable in [
        "RUSTUP_TOOLCHAIN",
        "SSL_CERT_FILE",
        "CARGO_HTTP_CAINFO",
        "HTTPS_PROXY",
        "https_proxy",
    ] {
        tools::variable(variable)
            .into_iter()
            .for_each(|value| sandbox.set(variable, value));
    }
    sandbox.set("CARGO_TARGET_DIR", tools::cache_folder("cargo"));
    sandbox.set("CARGO_PROFILE_DEV_DEBUG", "false");
    sandbox.set("CARGO_INCREMENTAL", "0");
    sandbox.add_to_path(tools::cmake());
    sandbox.add_to_path(&tools::cuda_13().path.join("bin"));
    sandbox
}

/// Both streams.
#[track_caller]
fn run(sandbox: &Sandbox, passes: bool, command: &str) -> String {
    let output = sandbox
        .command("sh")
        .args(["-c", &format!("{command} 2>&1")])
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert_eq!(output.status.success(), passes, "{command}\n{text}");
    text
}

#[test]
fn a_build_script_serves_the_declared_gpus_and_runs_again_only_for_a_reason() {
    let sandbox = example("rust-kernels", "Cargo.toml", "../..");
    let program = tools::cache_folder("cargo/debug/rust-kernels")
        .display()
        .to_string();
    let is_rebuilt = |variables: &str| {
        run(&sandbox, true, &format!("{variables} cargo build")).contains("Compiling rust-kernels")
    };
    assert_has(
        &run(&sandbox, true, "cargo run"),
        &["PTX with .target sm_75", "the launches returned"],
    );
    assert_eq!(sandbox.codes(&program), "compute_86 sm_75 sm_86");
    assert!(!is_rebuilt(""));
    sandbox.replace("cuda/grid.cuh", "256", "128");
    assert!(is_rebuilt("") && !is_rebuilt(""));

    assert!(is_rebuilt("ARCHFIT_GPUS=H100 CUDA_COMPUTE_CAP=80"));
    assert_eq!(sandbox.codes(&program), "compute_90 sm_90");
    assert!(is_rebuilt("CUDA_COMPUTE_CAP=80"));
    assert_eq!(sandbox.codes(&program), "compute_80 sm_80");
    assert!(is_rebuilt("CUDAARCHS=89-real"));
    assert_eq!(sandbox.codes(&program), "sm_89");
    assert_has(
        &run(&sandbox, true, "ARCHFIT_GPUS='Jetson AGX Orin' cargo check"),
        &["the host code will not run there"],
    );

    assert_has(
        &run(&sandbox, false, "ARCHFIT_GPUS=K80 cargo check"),
        &["CUDA 11.8", "ARCHFIT_INSTALL_TOOLKIT=1"],
    );
    run(
        &sandbox,
        true,
        "DOCS_RS=1 ARCHFIT_GPUS=K80 cargo doc --no-deps",
    );
    sandbox.write("archfit.toml", "driver = '580'\n");
    assert_has(
        &run(&sandbox, false, "cargo check"),
        &["its PTX 9.5 needs", "set cuda = \"13.0\""],
    );
    sandbox.shell("rm archfit.toml");
    let script = sandbox.read("build.rs");
    sandbox.write("other/scale.cu", sandbox.read("cuda/scale.cu"));
    sandbox.replace("build.rs", "ptx(\"cuda/", "fatbin(\"other/");
    assert_has(
        &run(&sandbox, false, "cargo check"),
        &["would both become `scale.fatbin`"],
    );
    sandbox.write("build.rs", script);
    sandbox.replace(
        "negate/CMakeLists.txt",
        "POSITION_INDEPENDENT_CODE ON",
        "CUDA_ARCHITECTURES 86-real",
    );
    assert_has(
        &run(&sandbox, false, "cargo check"),
        &["does not serve Tesla T4 (sm_75)", "libnegate.a"],
    );
    sandbox.write("cuda/scale.cu", "__global__ void k() { nope(); }");
    assert_has(
        &run(&sandbox, false, "cargo check"),
        &["nvcc cannot compile `cuda/scale.cu`", "nope"],
    );

    let crates = run(
        &sandbox,
        true,
        "cargo tree --edges build,normal --prefix none",
    );
    for heavy in ["clap", "zip", "tar", "flate2", "zstd-sys"] {
        assert!(
            !crates
                .lines()
                .any(|line| line.starts_with(&format!("{heavy} "))),
            "{heavy}"
        );
    }
}

#[test]
fn an_xtask_builds_for_a_fleet_and_a_jetson_and_gates_the_result() {
    let mut sandbox = example("xtask", "pipeline/Cargo.toml", "../../..");
    let library = "native/build/librelu.so";
    assert_has(
        &run(&sandbox, true, "cargo xtask build"),
        &[&format!("L4 (sm_89): {library} runs")],
    );
    assert_eq!(sandbox.codes(library), "compute_89 sm_75 sm_80 sm_89");
    run(&sandbox, true, &format!("cargo xtask gate {library}"));
    sandbox.replace("fleet.csv", "Tesla T4", "Tesla V100");
    assert_has(
        &run(&sandbox, false, &format!("cargo xtask gate {library}")),
        &["has no code for Tesla V100", "infer-1"],
    );

    if cfg!(target_arch = "x86_64") && tools::has(&["aarch64-linux-gnu-g++"]) {
        sandbox.set("ARCHFIT_CACHE_DIR", tools::cache_with_arm_runtime());
        run(&sandbox, true, "cargo xtask jetson");
        sandbox.run(0, "verify native/.archfit/cross/orin/build/librelu.so --gpu 'Jetson AGX Orin' --require-sass");
    }
}

#[test]
fn cargo_runs_archfit_with_the_settings_of_the_manifest() {
    let mut sandbox = example("rust-kernels", "Cargo.toml", "../..");
    sandbox.add_to_path(
        Path::new(env!("CARGO_BIN_EXE_cargo-archfit"))
            .parent()
            .unwrap(),
    );
    assert_eq!(
        run(&sandbox, true, "cargo archfit flags --format cmake"),
        "75-real;86\n"
    );
    sandbox.replace("Cargo.toml", "gpus =", "gpsu =");
    assert_snapshot("misspelt_key", run(&sandbox, false, "cargo archfit flags"));
}

#[test]
fn a_cmake_project_alone_links_and_follows_what_lies_outside_its_folder() {
    let sandbox = example("rust-kernels", "Cargo.toml", "../..");
    // The tests share cargo's target folder.
    sandbox.replace(
        "Cargo.toml",
        "name = \"rust-kernels\"",
        "name = \"cmake-alone\"",
    );
    let script = "fn main() -> archfit::Result<()> {
        let script = archfit::BuildScript::new()?;
        let host = std::path::Path::new(&std::env::var(\"OUT_DIR\").unwrap()).join(\"host.cu\");
        std::fs::write(&host, \"int host;\").unwrap();
        let prefix = script.install(&mut script.cmake(\"native\")?)?;
        println!(\"cargo:rustc-link-search=native={}/lib\", prefix.display());
        println!(\"cargo:rustc-link-lib=static=ops\");
        if std::env::var(\"NVCC\").is_ok() { script.compile(script.cc()?.file(host), \"host\")? }
        Ok(())
    }";
    sandbox.write("build.rs", script);
    let main = "unsafe extern \"C\" { safe fn value() -> i32; }\nfn main() { println!(\"value {}\", value()) }";
    sandbox.write("src/main.rs", main);
    let lists = "cmake_minimum_required(VERSION 3.20)\nproject(p CUDA)\nadd_library(ops k.cu)\n\
        set_property(TARGET ops PROPERTY POSITION_INDEPENDENT_CODE ON)\ninstall(TARGETS ops DESTINATION lib)\n";
    sandbox.write("native/CMakeLists.txt", lists);
    let source = "#include \"../value.h\"\n#ifndef MORE\n#define MORE 0\n#endif\n__global__ void k() {}\n\
        extern \"C\" int value() { k<<<1, 1>>>(); return *new int(VALUE + MORE); }\n";
    sandbox.write("native/k.cu", source);
    sandbox.write("value.h", "#define VALUE 1\n");
    let start = "cargo rustc -q -- -Clink-arg=-fuse-ld=bfd && $CARGO_TARGET_DIR/debug/cmake-alone";
    let prints = |variables: &str, text: &str| {
        assert_has(
            &run(&sandbox, true, &format!("{variables} {start}")),
            &[text],
        );
    };
    prints("", "value 1");
    sandbox.write("value.h", "#define VALUE 2\n");
    prints("", "value 2");
    prints("CUDAFLAGS=-DMORE=10", "value 12");
    prints("NVCC_APPEND_FLAGS=-DMORE=20", "value 22");

    // A source that the script writes, and that has no kernel, is neither refused nor a reason to run again.
    run(&sandbox, true, "NVCC=nvcc cargo check");
    assert!(!run(&sandbox, true, "NVCC=nvcc cargo check").contains("Compiling"));
    sandbox.script("bin/other-nvcc", "exec nvcc \"$@\"");
    let conflict = run(
        &sandbox,
        false,
        "NVCC=nvcc HOST_NVCC=other-nvcc cargo check",
    );
    assert_has(&conflict, &["the cc crate would compile with `other-nvcc`"]);
}
