//! What is known of the machine around a GPU: its processor, and the drivers of its product.

use crate::samples::{self, good};
use crate::sandbox::{Sandbox, assert_snapshot, each};
use crate::tools;

#[test]
fn host_code_for_another_processor_fails_wherever_the_processor_is_known() {
    if !tools::has(&["aarch64-linux-gnu-g++"]) || !cfg!(target_arch = "x86_64") {
        return;
    }
    let sandbox = Sandbox::with_kernel();
    sandbox.nvcc(
        tools::cuda_13(),
        "-c k.cu -arch=sm_75 -ccbin aarch64-linux-gnu-g++ -o arm.o",
    );
    sandbox.write("x86.so", good());
    sandbox.write("nodes.json", r#"{"kind": "Node", "metadata": {"name": "a", "labels": {"nvidia.com/gpu.product": "Tesla-T4", "kubernetes.io/arch": "amd64"}}}"#);
    sandbox.write("slurm.txt", "NodeName=a Arch=x86_64\n   Gres=gpu:t4:1\n");
    sandbox.write("fleet.csv", "host,gpu,arch\na,T4,x86_64\n");
    assert_eq!(sandbox.problems(0, "arm.o --gpu t4"), "");
    sandbox.plug_in("Tesla T4", "7.5", "620.10");
    sandbox.write("here.json", sandbox.run(0, "detect --json").stdout);
    let listed =
        ["nodes.json", "slurm.txt", "fleet.csv", "here.json"].map(|it| format!("--gpus-from {it}"));
    let others = ["", "--gpu native", "--gpu g4dn.xlarge"];
    for machine in listed.iter().map(String::as_str).chain(others) {
        assert_eq!(
            sandbox.problems(1, &format!("arm.o {machine}")),
            "wrong-cpu",
            "{machine}"
        );
        assert_eq!(
            sandbox.problems(0, &format!("x86.so {machine}")),
            "",
            "{machine}"
        );
    }
    for name in ["g5g.xlarge", "T4G", "a5x-highgpu-4g", "'RTX Spark N1X'"] {
        assert_eq!(
            sandbox.problems(1, &format!("x86.so --gpu {name}")),
            "wrong-cpu",
            "{name}"
        );
    }
    let both = [
        ("ops/x86_64/k.so", &good()[..]),
        ("ops/aarch64/k.so", &sandbox.bytes("arm.o")),
    ];
    let wheel = samples::wheel(&sandbox, "ops", "1.0", &both);
    assert_eq!(
        sandbox.verdicts(0, &format!("{wheel} --gpu g4dn.xlarge,g5g.xlarge")),
        "runs runs"
    );
}

#[test]
fn a_product_needs_the_first_driver_that_lists_it_unless_it_is_seen_to_work() {
    let Some(toolkit) = tools::cuda_12() else {
        return;
    };
    let sandbox = Sandbox::with_kernel();
    sandbox.nvcc(toolkit, "-c k.cu -arch=sm_90");
    let targets = &sandbox.json(0, "verify k.o --gpu h100,h200")["targets"];
    assert_eq!(
        [&targets[0]["needs_driver"], &targets[1]["needs_driver"]],
        [525, 550]
    );
    assert_snapshot(
        "product_needs_a_newer_driver",
        sandbox
            .run(1, "verify k.o --gpu 'H200 NVL' --driver 535")
            .stdout,
    );
    sandbox.write("fleet.csv", "H200 NVL, 535.247.01\n");
    assert_eq!(sandbox.verdicts(0, "k.o --gpus-from fleet.csv"), "runs");
}

#[test]
fn an_orins_driver_number_tells_its_jetpack() {
    let Some(toolkit) = tools::cuda_12() else {
        return;
    };
    let sandbox = Sandbox::with_kernel();
    sandbox.nvcc(tools::cuda_13(), "-fatbin k.cu -arch=sm_87 -o new.fatbin");
    sandbox.write("fleet.csv", "Orin (nvgpu), 540.4.0\n");
    assert_eq!(
        sandbox.problems(1, "new.fatbin --gpus-from fleet.csv"),
        "runtime-too-new"
    );

    sandbox.nvcc(toolkit, "-ptx k.cu -arch=sm_80");
    sandbox.replace("k.ptx", ".version 8.8", ".version 8.4");
    for (driver, expected) in [("540.4.0", "jit"), ("540.3.0", "fails")] {
        let arguments = format!("k.ptx --gpu 'Jetson AGX Orin' --driver {driver}");
        assert_eq!(sandbox.any_verdicts(&arguments), expected);
    }
}

#[test]
fn the_licence_of_a_vgpu_is_no_gpu() {
    let sandbox = Sandbox::new();
    let gpu = |bus, name| {
        format!(
            "GPU 0000000{bus}:00:00.0\n    Product Name    : {name}\n    vGPU Software Licensed Product\n        Product Name    : NVIDIA RTX Virtual Workstation\n        License Status  : Licensed\n"
        )
    };
    let head = "==============NVSMI LOG==============\nDriver Version    : 550.54.14\n";
    sandbox.write(
        "log.txt",
        format!("{head}{}{}", gpu(1, "NVIDIA A10-24Q"), gpu(2, "Tesla T4")),
    );
    let json = sandbox.json(0, "flags --gpus-from log.txt --cuda 12.4");
    assert_eq!(each(&json["gpus"], "cc"), ["8.6", "7.5"]);
}

const FLEET: &str = "host,gpu,driver\na,Tesla T4,535.104.05\nb,RTX 3070,580.65.06\n";

#[test]
fn a_gpu_that_is_named_and_listed_is_one_target() {
    let sandbox = Sandbox::new();
    sandbox.write("k.so", good());
    sandbox.write("prod.csv", FLEET);
    assert_eq!(
        sandbox.verdicts(1, "k.so --gpu t4,g4dn.xlarge,sm_86 --gpus-from prod.csv"),
        "fails runs"
    );
    assert_eq!(
        sandbox.verdicts(1, "k.so --gpu 3090 --gpus-from prod.csv"),
        "runs fails runs"
    );
}

#[test]
fn the_gate_that_init_writes_is_as_strict_as_its_listing_wherever_that_lies() {
    for listing in ["prod.csv", "../prod.csv"] {
        let sandbox = Sandbox::new();
        sandbox.write("k.so", good());
        sandbox.write(listing, FLEET);
        let direct = sandbox.json(1, &format!("verify k.so --gpus-from {listing}"));
        sandbox.run(0, &format!("init --ci github --gpus-from {listing}"));
        sandbox.shell("rm -f ../prod.csv");
        assert_eq!(sandbox.json(1, "verify k.so"), direct);
    }
    let sandbox = Sandbox::new();
    sandbox.write("prod.csv", FLEET);
    sandbox.run(0, "init --gpu g4dn.xlarge,3070 --driver 580");
    assert_snapshot("instance_name", sandbox.read("archfit.toml"));
    sandbox.refuses("init --ci github --gpu g5g.xlarge", &["on aarch64"]);
    sandbox.refuses(
        "init --ci github --gpus-from prod.csv",
        &["would not check", "driver 535", "gpus-from"],
    );
}

#[test]
fn a_tables_driver_and_processor_count_however_they_are_headed_and_spelled() {
    let sandbox = Sandbox::new();
    sandbox.write("x86.so", good());
    for (headings, cells, problem) in [
        ("CUDA Driver Version", "470.82.01", "runtime-too-new"),
        ("cuda_driver", "11.4", "runtime-too-new"),
        ("driver0,driver1", "580.65,470.82", "runtime-too-new"),
        ("arch", "linux/arm64", "wrong-cpu"),
        ("cpu", "AWS Graviton2", "wrong-cpu"),
        ("instance type", "g5g.xlarge", "wrong-cpu"),
        ("cpu,CUDA version", "Xeon (x86_64),11.4", ""),
    ] {
        sandbox.write("fleet.csv", format!("host,gpu,{headings}\na,T4,{cells}\n"));
        let status = i32::from(!problem.is_empty());
        assert_eq!(
            sandbox.problems(status, "x86.so --gpus-from fleet.csv"),
            problem,
            "{headings}"
        );
    }
}
