//! `patch` on every shape of source, with nvcc and cuobjdump as the oracles.

use serde_json::Value;

use crate::sandbox::{Sandbox, Snapshot, assert_has, assert_snapshot, each, encodings};
use crate::{oracle, tools};

const WORK: &str = include_str!("../projects/shapes/work.cuh");

/// Checks that each mark has its bound, and that nothing else changed.
#[track_caller]
fn assert_bounded_as_marked(sandbox: &Sandbox, before: &Snapshot) {
    for (path, (bytes, _)) in before.iter().filter(|(path, _)| {
        path.extension()
            .is_some_and(|ending| ending == "cu" || ending == "cuh")
    }) {
        let old = String::from_utf8_lossy(bytes);
        let mut pieces = old.split("/*@");
        let mut expected = pieces.next().unwrap().to_owned();
        for (threads, rest) in pieces.map(|piece| piece.split_once("*/").unwrap()) {
            let bound = threads.parse().map_or(String::new(), |threads: u32| {
                format!("__launch_bounds__({threads}, 1) ")
            });
            expected += &format!("/*@{threads}*/{bound}{rest}");
        }
        assert_eq!(sandbox.read(path.to_str().unwrap()), expected);
    }
}

fn names<'a>(json: &'a Value, status: &str) -> Vec<&'a str> {
    let kernels = json["kernels"].as_array().unwrap().iter();
    kernels
        .filter(|kernel| kernel["status"] == status)
        .map(|kernel| kernel["name"].as_str().unwrap())
        .collect()
}

pub(crate) fn with_source(source: &str) -> Sandbox {
    let sandbox = Sandbox::with_kernel();
    sandbox.write("work.cuh", WORK);
    sandbox.write("k.cu", format!("#include \"work.cuh\"\n{source}"));
    sandbox
}

#[test]
fn every_shape_gets_a_bound_that_reaches_the_binary() {
    let sandbox = Sandbox::with("tests/projects/shapes");
    let build = || {
        sandbox.nvcc(
            tools::cuda_13(),
            "-shared -arch=sm_86 plain.cu templates.cu macros.cu -o k.so",
        );
        oracle::kernels(&sandbox.path("k.so"))
    };
    let (unbounded, before) = (build(), sandbox.snapshot());
    sandbox.shell("git init --quiet");
    let diff = sandbox
        .run(1, "patch --binary k.so --gpu 3070 --check")
        .stdout;
    assert!(sandbox.changed_since(&before).is_empty());
    sandbox.write("../bounds.diff", diff);
    sandbox.shell("git apply ../bounds.diff");
    assert_bounded_as_marked(&sandbox, &before);
    sandbox.shell("git apply --reverse ../bounds.diff");

    let json = sandbox.json(0, "patch --binary k.so --gpu 3070");
    assert_bounded_as_marked(&sandbox, &before);
    assert_eq!(names(&json, "at-risk"), [""; 0]);
    let bounded = build();
    for finding in json["kernels"].as_array().unwrap() {
        // The symbol of a file-local kernel changes with its file.
        let name = finding["name"]
            .as_str()
            .unwrap()
            .split('<')
            .next()
            .unwrap()
            .rsplit("::")
            .next()
            .unwrap();
        let threads = finding["bound"].as_u64().unwrap();
        let is_cured = |kernel: &oracle::Resources| {
            kernel.bound == Some(threads) && kernel.registers.next_multiple_of(8) * threads <= 65536
        };
        assert!(
            bounded
                .iter()
                .any(|kernel| kernel.symbol.contains(name) && is_cured(kernel)),
            "{finding}"
        );
    }
    let untouched = |kernels: Vec<oracle::Resources>| {
        kernels
            .into_iter()
            .filter(|kernel| kernel.symbol.contains("fits"))
            .collect::<Vec<_>>()
    };
    // One overload, and the four that are called so. The oracle takes the two `file_local` for one.
    assert_eq!(
        bounded
            .iter()
            .filter(|kernel| kernel.bound.is_none())
            .count(),
        5
    );
    assert_eq!(untouched(unbounded), untouched(bounded));
    assert_eq!(
        sandbox.json(0, "patch --binary k.so --gpu 3070 --check")["kernels"],
        serde_json::json!([])
    );
    assert_eq!(sandbox.verdicts(0, "k.so --gpu 3070 --source ."), "runs");
    sandbox.run(0, "undo");
    assert_eq!(sandbox.changed_since(&before), ["k.so"]);
}

#[test]
fn what_a_bound_cannot_cure_is_reported_with_its_place() {
    let sandbox = Sandbox::with("tests/projects/limits");
    sandbox.write("work.cuh", WORK);
    sandbox.write(
        "../include/outside.h",
        "#define OUTSIDE_BOUND(n) __launch_bounds__(n)\n__global__ void stuck_without_source(float *p) { work(p); }\n",
    );
    let build = || sandbox.nvcc(tools::cuda_13(), "-c -arch=sm_90 -I../include limits.cu");
    build();
    let before = sandbox.snapshot();
    let json = sandbox.json(1, "patch --binary limits.o --gpu h100 --at-risk");
    assert_bounded_as_marked(&sandbox, &before);
    let stuck: Vec<_> = oracle::kernels(&sandbox.path("limits.o"))
        .into_iter()
        .filter(|kernel| kernel.symbol.contains("stuck"))
        .collect();
    assert_eq!(
        (names(&json, "fails").len(), names(&json, "bounded")),
        (stuck.len(), vec!["in_cluster"]),
        "{json}"
    );
    build();
    assert_snapshot(
        "incurable_kernels",
        sandbox.run(1, "patch --binary limits.o --gpu h100").stderr,
    );

    // With no binary to tell, a macro from outside may be a bound.
    sandbox.run(0, "undo");
    let json = sandbox.json(1, "patch --gpu h100");
    assert_bounded_as_marked(&sandbox, &before);
    assert_eq!(names(&json, "fails"), ["stuck_with_huge_block"]);
    assert_snapshot("unknown_macro", each(&json["kernels"], "reason").join("\n"));
}

const THREE: &str = "__global__ void small(float *p) { work(p); }
__global__ void medium(float *p) { work(p); }
namespace ops { template <class T> __global__ void unknown(T *p) { work(p); } }
#define RUN(T) \\
  ops::unknown<T><<<1, n>>>((T *)p)
void run(float *p, int n) {
  small<<<1, 128>>>(p);
  medium<<<1, 256>>>(p);
  check(cudaGetLastError());
  if (n) { RUN(float); } else { RUN(int); }
  check(cudaGetLastError());
}
void wrapper(float *p) {
  run(p, 1);
  check(cudaDeviceSynchronize());
}
void other() {
}
";

#[test]
fn with_no_binary_all_that_could_overflow_is_bounded_as_a_precaution() {
    let sandbox = with_source(THREE);
    let bounded = |arguments: &str| {
        names(
            &sandbox.json(0, &format!("patch --dry-run {arguments}")),
            "bounded",
        )
        .join(" ")
    };
    assert_eq!(bounded("--gpu 3070"), "");
    assert_eq!(bounded("--gpu tx2"), "medium");
    assert_eq!(bounded("--gpu 3070,tx2 --at-risk"), "medium ops::unknown");
    let output = sandbox.run(1, "patch --gpu tx2 --check");
    assert_snapshot("precaution", &output.stderr);
    sandbox.run(0, "patch --gpu tx2 --at-risk");
    sandbox.run(0, "patch --gpu tx2 --at-risk --check");
    sandbox.refuses("patch", &["no GPU was named"]);
    sandbox.refuses("patch ../bin --gpu tx2", &["no CUDA kernel is defined"]);
}

#[test]
fn a_place_from_an_error_or_a_name_chooses_the_kernels() {
    let sandbox = with_source(THREE);
    sandbox.write("generic/k.cu", "");
    for (arguments, expected) in [
        ("--at k.cu:10", "medium"),
        ("--at k.cu:12", "ops::unknown"),
        ("--at k.cu:13", "ops::unknown"),
        ("--at k.cu:6", "ops::unknown"),
        ("--at 'file=/home/me/project/k.cu line=12'", "ops::unknown"),
        (r"--at 'C:\project\k.cu(10)'", "medium"),
        ("--at k.cu:16:3", "medium ops::unknown"),
        ("--at k.cu:3", "medium"),
        ("--at k.cu", "medium ops::unknown"),
        ("--kernel small", "small"),
        (
            "--kernel 'void ops::unknown<int>(int*)' --kernel 'MED*'",
            "medium ops::unknown",
        ),
        ("--kernel _ZN3ops7unknownIfEEvPT_", "ops::unknown"),
    ] {
        assert_eq!(
            names(
                &sandbox.json(0, &format!("patch --dry-run {arguments}")),
                "bounded"
            )
            .join(" "),
            expected,
            "{arguments}"
        );
    }
    assert_snapshot(
        "kernel_left_alone",
        sandbox.run(0, "patch --at k.cu:10").stderr,
    );
    assert_snapshot(
        "already_bounded",
        sandbox.run(0, "patch --at k.cu:10 --check").stderr,
    );
    for (arguments, phrases) in [
        (
            "--at k.cu:19",
            &[
                "no kernel is launched at `k.cu:19`",
                "lines 11, 9, 8",
                "CUDA_LAUNCH_BLOCKING",
            ][..],
        ),
        ("--at k.cu:99", &["has no line 99"]),
        ("--at elsewhere/k.cu:10", &["can be generic/k.cu, k.cu"]),
        ("--at other.cu", &["is called `other.cu`"]),
        (
            "--kernel meduim",
            &["no kernel is called `meduim`", "nearest names are medium"],
        ),
    ] {
        sandbox.refuses(&format!("patch {arguments}"), phrases);
    }
}

#[test]
fn a_compilation_database_gives_the_macros_of_the_build() {
    let sandbox = with_source(
        "#include <sizes.h>\n__global__ void k(float *p) { work(p); }\n__global__ void j(float *p) { work(p); }\n\
         void f(float *p) {\n  k<<<1, THREADS>>>(p);\n#ifdef WIDE\n  j<<<1, 1024>>>(p);\n#else\n  j<<<1, 128>>>(p);\n#endif\n}\n",
    );
    sandbox.write(
        "used/sizes.h",
        "#ifndef THREADS\n#define THREADS 128\n#endif\n",
    );
    sandbox.write("unused/sizes.h", "#define THREADS 768\n");
    let lists = "cmake_minimum_required(VERSION 3.18)\nproject(k CUDA)\nadd_library(k k.cu)\n\
                 target_include_directories(k PRIVATE used)\ntarget_compile_definitions(k PRIVATE THREADS=512)\n";
    sandbox.write("CMakeLists.txt", lists);
    let sizes = |more: &str| {
        let json = sandbox.json(0, &format!("patch --gpu 3070 --dry-run {more}"));
        let launches = json["launches"]
            .as_array()
            .unwrap()
            .iter()
            .map(|launch| launch["threads"].to_string());
        (
            launches.collect::<Vec<_>>().join(" "),
            names(&json, "bounded").join(" "),
        )
    };
    assert_eq!(sizes(""), ("768 1024 128".to_owned(), "j k".to_owned()));
    sandbox.shell("cmake -B ../out -DCMAKE_CUDA_ARCHITECTURES=86 -DCMAKE_EXPORT_COMPILE_COMMANDS=ON; cmake --build ../out");
    assert_eq!(
        sizes("--compile-commands ../out"),
        ("512 128".to_owned(), "k".to_owned())
    );
    // Only the database proves the size.
    assert_eq!(
        sandbox.verdicts(0, "../out/libk.a --gpu 3070 --source ."),
        "runs"
    );
    sandbox.shell("cp ../out/compile_commands.json .");
    assert_eq!(
        sandbox.verdicts(1, "../out/libk.a --gpu 3070 --source ."),
        "fails"
    );
    // Another build may set another.
    assert_eq!(
        sandbox.json(0, "patch --gpu 3070 --dry-run")["kernels"][0]["bound"],
        1024
    );

    sandbox.write("compile_commands.json", "[{");
    assert_snapshot(
        "broken_database",
        sandbox.run(0, "patch --gpu 3070 --dry-run").stderr,
    );
    sandbox.refuses(
        "patch --gpu 3070 --compile-commands .",
        &["compile_commands.json"],
    );
}

#[test]
fn a_source_keeps_its_encoding_and_one_that_cannot_be_read_is_said() {
    let sandbox = Sandbox::new();
    let source =
        "// é\n#define N \\\n  512\n__global__ void @k(int *p) {}\nvoid f() { k<<<1, N>>>(0); }\n";
    for (plain, bounded) in encodings(&source.replace('@', ""))
        .into_iter()
        .zip(encodings(
            &source.replace('@', "__launch_bounds__(512, 1) "),
        ))
    {
        sandbox.write("K.CU", plain);
        sandbox.run(0, "patch --gpu tx2");
        assert_eq!(sandbox.bytes("K.CU"), bounded);
    }
    sandbox.write("K.CU", source.replace('@', ""));
    std::fs::File::create(sandbox.path("huge.cu"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    let json = sandbox.json(0, "patch --gpu tx2");
    assert_eq!(json["kernels"][0]["bound"], 1024);
    assert_snapshot("huge_source", &json["warnings"]);
}

#[test]
fn verify_fails_only_on_a_size_that_is_given_or_proved() {
    let sandbox = with_source(&format!(
        "void check(int);\n{THREE}__global__ void large(float *p) {{ work(p); }}\n"
    ));
    sandbox.nvcc(tools::cuda_13(), "-c -arch=sm_86 k.cu");
    assert_eq!(sandbox.verdicts(0, "k.o --gpu 3070 --block 384"), "runs");
    assert_eq!(
        sandbox.problems(1, "k.o --gpu 3070 --block 385"),
        "launch-resources"
    );
    assert_snapshot(
        "given_block_size",
        sandbox
            .run(1, "verify k.o --gpu 3070 --block 512 --kernel medium")
            .stdout,
    );
    // PTX has no count, but no kernel overflows a small block.
    assert_eq!(sandbox.verdicts(1, "k.o --gpu h100 --block 512"), "unknown");
    assert_eq!(sandbox.verdicts(0, "k.o --gpu h100 --block 256"), "jit");

    // The file runs, but the kernel that is asked about has PTX alone.
    sandbox.write("other.cu", "__global__ void other() {}\n");
    sandbox.nvcc(tools::cuda_13(), "-c -arch=sm_90 other.cu");
    sandbox.shell("ar rc both.a k.o other.o");
    assert_eq!(
        sandbox.verdicts(1, "both.a --gpu h100 --block 512 --kernel medium"),
        "unknown"
    );

    let json = sandbox.json(0, "verify k.o --gpu 3070 --source .");
    assert_snapshot("unproved_block_size", &json["warnings"]);
    sandbox.replace("k.cu", "medium<<<1, 256>>>", "medium<<<1, 512>>>");
    let json = sandbox.json(1, "verify k.o --gpu 3070 --source .");
    assert_snapshot(
        "proved_block_size",
        each(&json["problems"][0]["evidence"], "reason")[0],
    );
    sandbox.write(
        "archfit.toml",
        "[[exception]]\nkernel = 'medium'\nreason = 'never called'\n",
    );
    sandbox.run(0, "verify k.o --gpu 3070 --source .");

    for (arguments, said) in [
        ("--block 2048", "no GPU launches"),
        ("--kernel small", "--block"),
        ("--block 512 --kernel absent", "matches no kernel"),
        (
            "--block 512 --kernel medium --kernel absent",
            "`--kernel absent` matches no",
        ),
        ("--source ../bin", "defines none"),
    ] {
        sandbox.refuses(&format!("verify k.o --gpu 3070 {arguments}"), &[said]);
    }
}

#[test]
fn a_kernel_that_python_looks_up_gets_the_largest_bound_and_an_attribute_gets_no_second() {
    let launched = |name: &str| {
        format!("void {name}(int *p) {{}}\nvoid f_{name}() {{ {name}<<<1, 256>>>(0); }}\n")
    };
    let bounded = format!(
        "__global__ __attribute__((launch_bounds(512))) {}",
        launched("own")
    );
    let sandbox = Sandbox::new();
    sandbox.write(
        "k.cu",
        format!("extern \"C\" __global__ {}{bounded}", launched("k")),
    );
    sandbox.write("run.py", "module.get_function('k')(block=(1024, 1, 1))\n");
    sandbox.run(0, "patch --gpu 'Jetson TX2'");
    assert_has(&sandbox.read("k.cu"), &["__launch_bounds__(1024", &bounded]);
}
