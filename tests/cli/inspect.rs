//! The reader, held against cuobjdump.

use std::collections::BTreeMap;
use std::path::Path;

use archfit::InspectOptions;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::oracle::{self, Resources};
use crate::sandbox::{Sandbox, assert_has, each};
use crate::tools;

/// Both cubin layouts, SASS and PTX.
const ARCHS: &str = "-gencode arch=compute_75,code=sm_75 -gencode arch=compute_90a,code=sm_90a -gencode arch=compute_120,code=[sm_120,compute_120]";

fn assert_agrees(file: &Value, path: &Path) {
    let counts =
        |kind: &str| serde_json::from_value::<BTreeMap<String, u64>>(file[kind].clone()).unwrap();
    assert_eq!(
        counts("sass")
            .into_iter()
            .chain(counts("ptx"))
            .collect::<BTreeMap<_, _>>(),
        oracle::images(path)
    );
    let resources = |kernel: &Value| {
        let [arch, symbol] =
            ["arch", "symbol"].map(|field| kernel[field].as_str().unwrap().to_owned());
        let [registers, stack, shared] =
            ["registers", "stack", "shared"].map(|field| kernel[field].as_u64().unwrap());
        Resources {
            arch,
            symbol,
            registers,
            stack,
            shared,
        }
    };
    let mut ours: Vec<_> = file["kernels"]
        .as_array()
        .unwrap()
        .iter()
        .map(resources)
        .collect();
    ours.sort();
    assert!(!ours.is_empty());
    assert_eq!(ours, oracle::kernels(path));
}

#[test]
fn images_and_resources_agree_with_cuobjdump_in_every_compression() {
    for toolkit in tools::all_toolkits() {
        // LZ4, zstd and none.
        for mode in ["speed", "size", "none"] {
            let sandbox = Sandbox::with("tests/fixtures");
            let all = if mode == "none" {
                ""
            } else {
                "-Xfatbin -compress-all"
            };
            sandbox.nvcc(
                toolkit,
                &format!("-c kernels.cu {ARCHS} --compress-mode={mode} {all}"),
            );
            sandbox.tool("c++", "-shared kernels.o -o libkernels.so");
            sandbox.tool("ar", "rc libkernels.a kernels.o");
            for name in ["kernels.o", "libkernels.so", "libkernels.a"] {
                let file = &sandbox.json(0, &format!("inspect {name} --kernels"))["files"][0];
                assert_agrees(file, &sandbox.path(name));
                for kernel in file["kernels"].as_array().unwrap() {
                    let is_bounded = kernel["name"] == "bounded(float*, int)";
                    assert_eq!(
                        kernel["max_threads"],
                        if is_bounded { json!(192) } else { Value::Null }
                    );
                }
            }
        }
    }
}

#[test]
fn a_published_wheel_agrees_with_cuobjdump() {
    let sandbox = Sandbox::new();
    let wheel = tools::torchvision();
    sandbox.tool("python3", &format!("-m zipfile -e '{wheel}' ."));
    let json = sandbox.json(0, &format!("inspect '{wheel}' --kernels"));
    let members: Vec<_> = each(&json["files"], "path")
        .into_iter()
        .map(|path| path.strip_prefix(&format!("{wheel}!")).unwrap())
        .collect();
    assert_eq!(
        members,
        [
            "torchvision.libs/libnvjpeg.e5f20359.so.12",
            "torchvision/_C.so"
        ]
    );
    for (file, member) in json["files"].as_array().unwrap().iter().zip(members) {
        assert_agrees(file, &sandbox.path(member));
    }
}

#[test]
fn loose_files_and_suffixes_are_read_by_their_bytes() {
    for toolkit in tools::all_toolkits() {
        let sandbox = Sandbox::with("tests/fixtures");
        for (output, code) in [
            ("-fatbin", "sm_100f"),
            ("-cubin", "sm_86"),
            ("-cubin", "sm_90a"),
            ("-cubin", "sm_120a"),
            ("-cubin", "sm_120"),
            ("-ptx", "compute_80"),
        ] {
            let from = code.replace("sm_", "compute_");
            sandbox.nvcc(
                toolkit,
                &format!("{output} kernels.cu -gencode arch={from},code={code} -o blob"),
            );
            let kind = if code == from { "ptx" } else { "sass" };
            assert_eq!(
                sandbox.json(0, "inspect blob")["files"][0][kind],
                json!({ code: 1 })
            );
        }
    }
}

#[test]
fn the_table_shows_each_kernel_by_its_name() {
    let sandbox = Sandbox::with("tests/fixtures");
    sandbox.nvcc(tools::cuda_13(), "-c kernels.cu -arch=sm_86");
    let shown = sandbox.run(0, "inspect kernels.o --kernels").stdout;
    assert_has(
        &shown,
        &[
            "sm_86            1 ",
            "compute_86       1 ",
            "outer::staged<float, 300>(float*)",
            "plain_c",
            "192",
        ],
    );
}

#[test]
fn a_cut_file_is_an_error_and_flipped_bytes_never_panic() {
    let sandbox = Sandbox::with("tests/fixtures");
    sandbox.nvcc(tools::cuda_13(), "-c kernels.cu -arch=sm_86 -o sample.0");
    sandbox.nvcc(
        tools::cuda_13(),
        "-fatbin kernels.cu -arch=sm_86 --compress-mode=speed -o sample.1",
    );
    let samples = ["sample.0", "sample.1"].map(|name| std::fs::read(sandbox.path(name)).unwrap());
    let read = |bytes: &[u8]| {
        sandbox.write("changed", bytes);
        archfit::inspect(
            &[sandbox.path("changed")],
            &InspectOptions::default(),
            |_| {},
        )
    };
    let changes = (
        0..2_usize,
        any::<Index>(),
        prop::collection::vec((any::<Index>(), any::<u8>()), 1..40),
    );
    let outcome = TestRunner::deterministic().run(&changes, |(sample, cut, flips)| {
        let mut bytes = samples[sample].clone();
        prop_assert!(read(&bytes[..cut.index(bytes.len())]).is_err());
        flips
            .into_iter()
            .for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
        prop_assert!(
            read(&bytes)
                .err()
                .is_none_or(|error| error.to_string().contains("changed"))
        );
        Ok(())
    });
    outcome.unwrap();
}
