//! The repository's chores: `cargo xtask TASK`.

mod bench;
mod dist;
mod field;
mod fuzz;
mod inputs;
mod rust;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

const USAGE: &str = "usage: cargo xtask TASK
  demo            get a toolkit, then fix, build, bound and verify a copy of an example
  test [FILTER]   get what the tests need, then run them
  field [PART]    checks that are too large for CI: orin, packages, table, torch, wheels (12 GB) or windows
  bench [PART]    time archfit beside its peers: verify, kernels, inflate, fix, flags, nvcc,
                  patch, explain, python, registry or repack
  fuzz [PARSER [SECONDS]]
                  fuzz one parser or each, for ten minutes
  pin             at a release: note its options and JSON as what later ones must keep
  dist            build binaries and wheels for x86-64 and aarch64 Linux into target/dist
  lint            rustfmt, clippy, rustdoc, ruff and mypy, with warnings denied; and a check with the oldest Rust, for Windows";
const PYTHON_LINTERS: [&str; 2] = ["ruff==0.17.8", "mypy==2.5.0"];
const RUST_EXAMPLES: [&str; 3] = [
    "examples/rust-kernels/build.rs",
    "examples/rust-kernels/src/main.rs",
    "examples/xtask/pipeline/src/main.rs",
];
const DEMO_GPUS: &str = "Tesla T4,RTX 3070";

type Part = (&'static str, fn(&Shell) -> Result<()>);

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(checkout());
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments
        .split_first()
        .map(|(task, rest)| (task.as_str(), rest))
    {
        Some(("demo", [])) => demo(&shell),
        Some(("test", filters)) => test(&shell, filters),
        Some(("field", only @ ([] | [_]))) => run_parts(&shell, &field::PARTS, only),
        Some(("dist", [])) => dist::dist(&shell).map(|folder| println!("{}", folder.display())),
        // The floor is timed in this program, which must be optimised for that.
        Some(("bench", only @ ([] | [_]))) if cfg!(debug_assertions) => Ok(cmd!(
            shell,
            "cargo run --locked --release --package xtask -- bench {only...}"
        )
        .run()?),
        Some(("bench", only @ ([] | [_]))) => run_parts(&shell, &bench::PARTS, only),
        Some(("lint", [])) => lint(&shell),
        Some(("fuzz", words @ ([] | [_] | [_, _]))) => {
            fuzz::fuzz(&shell, words.first(), words.get(1))
        }
        Some(("pin", [])) => pin(&shell),
        _ => bail!(USAGE),
    }
}

fn run_parts(shell: &Shell, parts: &[Part], only: &[String]) -> Result<()> {
    let chosen: Vec<_> = parts
        .iter()
        .filter(|(name, _)| only.iter().all(|only| only == name))
        .collect();
    ensure!(!chosen.is_empty(), USAGE);
    chosen.iter().try_for_each(|(_, run)| run(shell))
}

fn checkout() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// What Cargo.toml says of archfit.
fn package(shell: &Shell) -> Result<serde_json::Value> {
    let metadata = cmd!(
        shell,
        "cargo metadata --no-deps --format-version 1 --manifest-path"
    )
    .arg(checkout().join("Cargo.toml"));
    let metadata: serde_json::Value = serde_json::from_str(&metadata.read()?)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    packages
        .find(|package| package["name"] == "archfit")
        .cloned()
        .context("archfit is not in the workspace")
}

fn path_with(shell: &Shell, first: &Path) -> Result<std::ffi::OsString> {
    let old = shell.var_os("PATH").unwrap_or_default();
    Ok(std::env::join_paths(
        [first.to_owned()]
            .into_iter()
            .chain(std::env::split_paths(&old)),
    )?)
}

fn demo(shell: &Shell) -> Result<()> {
    let copy = "target/demo";
    copy_example(shell, "caffe-style", Path::new(copy))?;
    cmd!(shell, "cargo build --locked").run()?;
    cmd!(
        shell,
        "cargo run --quiet -- build {copy} --gpu {DEMO_GPUS} --install-toolkit"
    )
    .run()?;
    let patched = shell.read_file(format!("{copy}/src/moments_layer.cu"))?;
    ensure!(
        patched.contains("__launch_bounds__"),
        "the demo's hungry kernel was not bounded"
    );
    cmd!(shell, "cargo run --quiet -- verify {copy}/.build_release/lib/libminicaffe.so --gpu {DEMO_GPUS} --gpu 'RTX 5090'").run()?;
    Ok(())
}

fn copy_example(shell: &Shell, name: &str, copy: &Path) -> Result<()> {
    shell.remove_path(copy)?;
    for entry in walkdir::WalkDir::new(checkout().join("examples").join(name)) {
        let entry = entry?;
        if entry.file_type().is_file() {
            shell.write_file(
                copy.join(entry.relative_path()),
                shell.read_binary_file(entry.path())?,
            )?;
        }
    }
    Ok(())
}

/// The tests fetch their own tools on first use (see `tests/cli/tools.rs`), so one that is run
/// alone from an editor works too.
fn test(shell: &Shell, filters: &[String]) -> Result<()> {
    let cargo = || cmd!(shell, "cargo test --locked --all-features --no-fail-fast");
    // With `--tests`, cargo would leave out `tests/cli`, even if it is named too.
    let all = "--lib --bin archfit --test * -- --include-ignored".split(' ');
    cargo().args(all).args(filters).run()?;
    Ok(cargo().args(["--doc", "--"]).args(filters).run()?)
}

fn lint(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "rustfmt --edition 2024 --check {RUST_EXAMPLES...}").run()?;
    cmd!(
        shell,
        "cargo clippy --locked --workspace --all-targets --all-features -- -D warnings"
    )
    .run()?;
    cmd!(
        shell,
        "cargo clippy --locked --test cli --all-features -- -D warnings"
    )
    .run()?;
    cmd!(
        shell,
        "cargo clippy --locked --no-default-features -- -D warnings"
    )
    .run()?;
    // This is how a build script takes archfit.
    cmd!(
        shell,
        "cargo clippy --locked --no-default-features --features cc,cmake -- -D warnings"
    )
    .run()?;
    document(shell)?;
    rust::OldRust::get(shell)?.check_for_windows()?;
    lint_python(shell)
}

fn document(shell: &Shell) -> Result<()> {
    Ok(cmd!(shell, "cargo doc --locked --no-deps --all-features")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?)
}

fn pin(shell: &Shell) -> Result<()> {
    let _pin = shell.push_env("ARCHFIT_PIN", "1");
    test(shell, &["release::".to_owned()])
}

fn lint_python(shell: &Shell) -> Result<()> {
    let tools = shell.current_dir().join("target/python-lint");
    if !tools.join("bin/mypy").exists() {
        cmd!(
            shell,
            "python3 -m pip install --quiet {PYTHON_LINTERS...} --target {tools}"
        )
        .run()?;
    }
    let _tools = shell.push_env("PYTHONPATH", &tools);
    cmd!(shell, "{tools}/bin/ruff check --no-cache examples").run()?;
    cmd!(shell, "{tools}/bin/ruff format --no-cache --check examples").run()?;
    let options = [
        "--strict",
        "--ignore-missing-imports",
        "--no-site-packages",
        "--cache-dir=target/mypy",
    ];
    Ok(cmd!(
        shell,
        "python3 -m mypy {options...} examples/torch-extension"
    )
    .run()?)
}
