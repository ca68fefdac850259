//! Small libraries from real nvcc, each compiled once for all tests.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use crate::sandbox::Sandbox;
use crate::tools;

/// A shared library with a module for each of `modules`, written as "kernel:75,86". It holds SASS alone,
/// but for "kernel:default", which gets no flag.
pub(crate) fn library(modules: &str) -> Vec<u8> {
    once(&format!("library {modules}"), || {
        let sandbox = Sandbox::new();
        sandbox.write("host.cpp", "int host() { return 1; }\n");
        for module in modules.split_whitespace() {
            let (name, archs) = module.split_once(':').unwrap();
            sandbox.write(format!("{name}.o"), once(module, || object(name, archs)));
        }
        sandbox.shell("c++ -c -fPIC host.cpp; c++ -shared *.o -o k.so");
        sandbox.bytes("k.so")
    })
}

/// What `make` gives, which runs once for each `key`.
pub(crate) fn once(key: &str, make: impl FnOnce() -> Vec<u8>) -> Vec<u8> {
    static MADE: Mutex<BTreeMap<String, Arc<OnceLock<Vec<u8>>>>> = Mutex::new(BTreeMap::new());
    let slot = MADE
        .lock()
        .unwrap()
        .entry(key.to_owned())
        .or_default()
        .clone();
    slot.get_or_init(make).clone()
}

fn object(name: &str, archs: &str) -> Vec<u8> {
    let sandbox = Sandbox::new();
    sandbox.write(
        format!("{name}.cu"),
        format!("__global__ void {name}(int *p) {{ *p = 1; }}\n"),
    );
    let flags = archs
        .split(',')
        .filter(|arch| *arch != "default")
        .map(|arch| format!(" -gencode arch=compute_{arch},code=sm_{arch}"));
    sandbox.nvcc(
        tools::cuda_13(),
        &format!("-c {name}.cu{}", flags.collect::<String>()),
    );
    sandbox.bytes(&format!("{name}.o"))
}

/// Runs on a T4 and an RTX 3070.
pub(crate) fn good() -> Vec<u8> {
    library("k:75,86")
}

/// Runs on a T4 alone.
pub(crate) fn old() -> Vec<u8> {
    library("k:75")
}

pub(crate) fn cpu_only() -> Vec<u8> {
    library("")
}

/// Writes `NAME-VERSION-py3-none-any.whl`, which pip can install.
pub(crate) fn wheel(
    sandbox: &Sandbox,
    name: &str,
    version: &str,
    files: &[(&str, &[u8])],
) -> String {
    wheel_requiring(sandbox, name, version, &[], files)
}

pub(crate) fn wheel_requiring(
    sandbox: &Sandbox,
    name: &str,
    version: &str,
    requires: &[&str],
    files: &[(&str, &[u8])],
) -> String {
    let info = format!("{name}-{version}.dist-info");
    let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
    let metadata = requires
        .iter()
        .fold(metadata, |text, it| format!("{text}Requires-Dist: {it}\n"));
    let extras = requires.iter().filter_map(|it| it.split_once("extra == '"));
    let metadata = extras.fold(metadata, |text, (_, extra)| {
        format!("{text}Provides-Extra: {}\n", extra.trim_end_matches('\''))
    });
    let tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n";
    let draft = sandbox.outside(&info);
    let mut record = format!("{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n");
    for (path, bytes) in files {
        sandbox.write(draft.join(path), bytes);
        record += &format!("\"{path}\",,{}\n", bytes.len());
    }
    for (file, text) in [
        ("METADATA", &*metadata),
        ("WHEEL", tags),
        ("RECORD", &record),
    ] {
        sandbox.write(draft.join(&info).join(file), text);
    }
    let wheel = format!("{name}-{version}-py3-none-any.whl");
    sandbox.shell(&format!(
        "cd ../{info}; python3 -m zipfile -c ../project/{wheel} *"
    ));
    wheel
}
