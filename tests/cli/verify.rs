//! Verdicts and exit codes.

use std::fs;

use crate::sandbox::{Sandbox, assert_has, each};
use crate::tools;

#[track_caller]
fn verdict(sandbox: &Sandbox, status: i32, arguments: &str) -> String {
    let json = sandbox.json(status, &format!("verify {arguments}"));
    assert_eq!(json["ok"], status == 0);
    each(&json["targets"], "verdict").join(" ")
}

/// `name.o` with one kernel called `name`.
fn object(sandbox: &Sandbox, name: &str, flags: &str) {
    sandbox.write(
        format!("{name}.cu"),
        format!("__global__ void {name}(int *p) {{ *p = 1; }}\n"),
    );
    sandbox.nvcc(tools::cuda_13(), &format!("-c {name}.cu {flags}"));
}

#[test]
fn the_torchvision_wheel_gets_its_publishers_verdicts() {
    let sandbox = Sandbox::new();
    let wheel = format!("'{}'", tools::torchvision());
    assert_eq!(
        verdict(&sandbox, 0, &format!("{wheel} --gpu 'Tesla T4'")),
        "runs"
    );
    assert_eq!(
        verdict(&sandbox, 0, &format!("{wheel} --gpu 'RTX 5090'")),
        "jit"
    );
    assert_eq!(
        verdict(
            &sandbox,
            1,
            &format!("{wheel} --gpu 'RTX 5090' --require-sass")
        ),
        "jit"
    );
    assert_eq!(
        verdict(&sandbox, 1, &format!("{wheel} --gpu 'Quadro K4000'")),
        "fails"
    );

    let json = sandbox.json(1, &format!("verify {wheel} --gpu sm_120,sm_62,sm_89"));
    assert_eq!(
        (
            each(&json["targets"], "cc"),
            each(&json["targets"], "verdict")
        ),
        (vec!["12.0", "6.2", "8.9"], vec!["jit", "fails", "runs"])
    );
    let files = &json["targets"][1]["files"];
    assert!(each(files, "path")[0].ends_with(".whl!torchvision.libs/libnvjpeg.e5f20359.so.12"));
    assert_eq!(each(files, "verdict"), ["fails", "jit"]);
    assert_has(each(files, "reason")[0], &["no code for sm_62", "Jetson"]);
}

#[test]
fn with_no_gpu_nothing_is_gated_and_a_detected_one_is_used() {
    let sandbox = Sandbox::new();
    object(&sandbox, "k", "-arch=sm_86");
    assert_has(
        &sandbox.run(0, "verify k.o").stdout,
        &[
            "Ampere      runs     sm_86 ",
            "Ada         runs     sm_89 ",
            "RTX 4090",
            "Turing      fails ",
            "nothing was gated",
        ],
    );
    sandbox.refuses("verify k.o --gpu ''", &["empty"]);
    sandbox.plug_in("Tesla T4", "7.5", "580.65.06");
    assert_eq!(verdict(&sandbox, 1, "k.o"), "fails");
}

#[test]
fn one_stale_object_makes_a_library_partial_and_is_named() {
    let sandbox = Sandbox::new();
    object(&sandbox, "fresh", "-gencode arch=compute_86,code=sm_86");
    object(&sandbox, "stale", "-gencode arch=compute_75,code=sm_75");
    sandbox.tool("c++", "-shared fresh.o stale.o -o both.so");
    assert_has(
        &sandbox.run(1, "verify both.so --gpu 3070").stdout,
        &["partial", "1 of 2 modules (with stale)"],
    );
    assert_eq!(verdict(&sandbox, 1, "fresh.o stale.o --gpu 3070"), "fails");
}

#[test]
fn the_empty_module_that_nvcc_links_in_serves_no_gpu() {
    let sandbox = Sandbox::new();
    object(&sandbox, "k", "-gencode arch=compute_86,code=sm_86");
    sandbox.nvcc(tools::cuda_13(), "-shared k.o -o k.so");
    assert_eq!(crate::oracle::codes(&sandbox.path("k.so")), "sm_75 sm_86");
    assert_eq!(verdict(&sandbox, 1, "k.so --gpu t4,3070"), "fails runs");
}

#[test]
fn separately_compiled_code_is_jit_through_its_inputs() {
    let sandbox = Sandbox::new();
    object(&sandbox, "k", "-rdc=true -arch=sm_80");
    sandbox.nvcc(tools::cuda_13(), "-shared -arch=sm_80 k.o -o k.so");
    for file in ["k.o", "k.so"] {
        assert_eq!(
            verdict(&sandbox, 1, &format!("{file} --gpu t4,a100,h100")),
            "fails runs jit"
        );
    }
}

#[test]
fn concat_groups_are_judged_by_their_members() {
    let sandbox = Sandbox::new();
    object(
        &sandbox,
        "k",
        "--concat -gencode arch=compute_80,code=sm_80 -gencode arch=compute_86,code=sm_86",
    );
    assert_eq!(
        verdict(&sandbox, 1, "k.o --gpu t4,a100,3090"),
        "fails runs runs"
    );
    assert_eq!(verdict(&sandbox, 0, "k.o --gpu a100 --driver 615"), "runs");
    assert_eq!(
        verdict(&sandbox, 1, "k.o --gpu a100 --driver 580"),
        "unknown"
    );
}

#[test]
fn a_named_board_needs_its_own_processor() {
    let sandbox = Sandbox::new();
    object(&sandbox, "k", "-arch=sm_87");
    assert_eq!(verdict(&sandbox, 0, "k.o --gpu sm_87"), "runs");
    let (status, expected) = if cfg!(target_arch = "aarch64") {
        (0, "runs")
    } else {
        (1, "fails")
    };
    assert_eq!(
        verdict(&sandbox, status, "k.o --gpu 'Jetson AGX Orin'"),
        expected
    );
}

#[test]
fn a_cpu_only_build_fails_unless_allowed_or_beside_gpu_code() {
    let sandbox = Sandbox::new();
    sandbox.write("cpu.cpp", "int f() { return 1; }\n");
    sandbox.tool("c++", "-shared cpu.cpp -o cpu.so");
    assert_eq!(verdict(&sandbox, 1, "cpu.so --gpu t4"), "no-device-code");
    assert_eq!(
        verdict(&sandbox, 0, "cpu.so --gpu t4 --allow-empty"),
        "no-device-code"
    );
    sandbox.run(1, "verify cpu.so");
    object(&sandbox, "k", "-arch=sm_75");
    sandbox.tool("mkfifo", "pipe");
    assert_eq!(verdict(&sandbox, 0, "cpu.so k.o --gpu t4"), "runs");
    assert_eq!(verdict(&sandbox, 0, ". --gpu t4"), "runs");
    sandbox.refuses("verify pipe --gpu t4", &["not a regular file"]);
}

#[test]
fn damaged_and_foreign_files_are_errors_that_name_the_file() {
    let sandbox = Sandbox::new();
    object(&sandbox, "k", "-arch=sm_75");
    let whole = fs::read(sandbox.path("k.o")).unwrap();
    sandbox.write("cut.so", &whole[..whole.len() / 2]);
    sandbox.write(
        "cut.whl",
        &fs::read(tools::torchvision()).unwrap()[..3_000_000],
    );
    sandbox.tool("python3", "-m zipfile -c inner.whl cut.so");
    let container = memchr::memmem::find(&whole, &[0x50, 0xed, 0x55, 0xba]).unwrap();
    sandbox.write(
        "header.so",
        [
            &whole[..container + 8],
            &[0xff; 8],
            &whole[container + 16..],
        ]
        .concat(),
    );
    sandbox.write("empty.so", "");

    for (file, phrases) in [
        ("cut.so", ["`cut.so`", "truncated"]),
        ("cut.whl", ["`cut.whl`", "truncated"]),
        ("inner.whl", ["`inner.whl!cut.so`", "truncated"]),
        ("header.so", ["`header.so`", ".nv_fatbin"]),
        ("empty.so", ["`empty.so`", "not a program"]),
        ("k.cu", ["`k.cu`", "not a program"]),
        ("absent.so", ["`absent.so`", "No such file"]),
    ] {
        sandbox.refuses(&format!("verify {file} --gpu t4 --allow-empty"), &phrases);
    }
}
