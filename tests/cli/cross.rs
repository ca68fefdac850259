//! Cross-builds for Jetsons with real nvcc and compilers. readelf, cuobjdump and qemu are the oracles.

use std::path::PathBuf;

use serde_json::Value;

use crate::sandbox::{Sandbox, assert_has, assert_snapshot, case, each};
use crate::tools;

const ORIN: &str = "--gpu 'Jetson AGX Orin'";
const PROGRAM: &str = ".archfit/cross/orin/build/histogram";
const DEBIAN_ROOT: &str = "/usr/aarch64-linux-gnu";

/// `None`, with a notice, where the system's packages are missing.
pub(crate) fn project(example: &str) -> Option<Sandbox> {
    let is_possible =
        cfg!(target_arch = "x86_64") && tools::has(&["aarch64-linux-gnu-g++", "qemu-aarch64"]);
    let mut sandbox = is_possible.then(|| Sandbox::with(example))?;
    sandbox.add_to_path(tools::cmake());
    sandbox.add_to_path(&tools::cuda_13().path.join("bin"));
    sandbox.set("ARCHFIT_CACHE_DIR", tools::cache_with_arm_runtime());
    Some(sandbox)
}

#[track_caller]
fn assert_is_for(sandbox: &Sandbox, file: &str, codes: &str) {
    assert_has(
        &sandbox.tool("readelf", &format!("-h {file}")),
        &["AArch64"],
    );
    assert_eq!(sandbox.codes(file), codes);
}

/// With no GPU, it gets as far as CUDA's own answer.
#[track_caller]
fn assert_starts(sandbox: &Sandbox, program: &str, root: &str) {
    let output = sandbox
        .command("qemu-aarch64")
        .args(["-L", root, program])
        .output()
        .unwrap();
    assert_has(
        &String::from_utf8_lossy(&[output.stdout, output.stderr].concat()),
        &["Counting 307200 pixels", "CUDA failed: "],
    );
}

fn warnings(report: &Value) -> String {
    report["warnings"].to_string()
}

/// A root folder with glibc 2.28 and the libstdc++ of GCC 8, laid out as a board's is.
pub(crate) fn old_root(sandbox: &Sandbox, l4t: &str) -> PathBuf {
    let packages = tools::from_conda(
        "sysroot_linux-aarch64=2.28 libstdcxx-devel_linux-aarch64=8.5 libgcc-devel_linux-aarch64=13.4",
    );
    let (packages, root) = (
        packages.parent().unwrap().display().to_string(),
        sandbox.outside("root"),
    );
    sandbox.shell(&format!(
        "root={}; conda=aarch64-conda-linux-gnu; cp -a {packages}/$conda/sysroot $root; cd $root
         mkdir -p usr/include/c++ usr/include/aarch64-linux-gnu/c++ usr/lib/gcc/aarch64-linux-gnu/8
         cp -a {packages}/$conda/include/c++/8.5.0 usr/include/c++/8
         mv usr/include/c++/8/$conda usr/include/aarch64-linux-gnu/c++/8
         cp {packages}/$conda/lib/libstdc++.so.6 $(find {packages} -name libgcc_s.so.1 -type f) lib64; ln -s /lib64/libstdc++.so.6 usr/lib/gcc/aarch64-linux-gnu/8/libstdc++.so
         ln -sf /lib64/libm.so.6 usr/lib64/libm.so
         echo '# R{l4t}, GCID: 1' > etc/nv_tegra_release",
        root.display()
    ));
    root
}

#[test]
fn make_and_cmake_build_for_orin_and_thor_and_leave_the_native_build_alone() {
    for other in ["CMakeLists.txt", "Makefile"] {
        let Some(sandbox) = project("examples/jetson") else {
            return;
        };
        std::fs::remove_file(sandbox.path(other)).unwrap();
        sandbox.run(0, "build --gpu T4");
        let mut native = sandbox.snapshot();
        native.retain(|path, _| !path.starts_with(".archfit"));
        for (board, name, codes) in [
            ("Jetson AGX Orin", "orin", "compute_87 sm_87"),
            ("Jetson AGX Thor", "thor", "compute_110 sm_110"),
        ] {
            let report = sandbox.json(0, &format!("build --gpu '{board}'"));
            assert_has(&warnings(&report), &["is taken to run JetPack 7.2"]);
            let program = format!(".archfit/cross/{name}/build/histogram");
            assert_eq!(each(&report["targets"][0]["files"], "path"), [&program]);
            assert_is_for(&sandbox, &program, codes);
            assert_starts(&sandbox, &program, DEBIAN_ROOT);
        }
        let now = sandbox.snapshot();
        assert!(native.iter().all(|(path, state)| now[path] == *state));

        let program = || sandbox.snapshot().remove(&PathBuf::from(PROGRAM));
        let before = program();
        sandbox.run(0, &format!("build {ORIN}"));
        assert!(before == program(), "an unchanged project was rebuilt");
        sandbox.replace("histogram.hpp", "256", "128");
        sandbox.run(0, &format!("build {ORIN}"));
        assert!(before.unwrap().0 != program().unwrap().0);
    }
}

#[test]
fn kernels_are_bounded_for_the_board_in_the_real_sources() {
    let Some(sandbox) = project("examples/caffe-style") else {
        return;
    };
    let report = sandbox.json(0, &format!("build {ORIN}"));
    assert_eq!(each(&report["edits"], "path"), ["src/moments_layer.cu"]);
    assert_is_for(
        &sandbox,
        ".archfit/cross/orin/build/.build_release/lib/libminicaffe.so",
        "compute_87 sm_87",
    );
    sandbox.run(0, "undo");
    assert!(
        !sandbox
            .read("src/moments_layer.cu")
            .contains("__launch_bounds__")
    );
}

#[test]
fn the_files_of_init_serve_those_who_build_by_themselves() {
    let Some(sandbox) = project("examples/jetson") else {
        return;
    };
    assert_snapshot("init", sandbox.run(0, "init --cross").stdout);
    sandbox.shell("cmake -B build -DCMAKE_TOOLCHAIN_FILE=.archfit/cross/orin/toolchain.cmake; cmake --build build; . .archfit/cross/orin/env.sh; make");
    ["histogram", "build/histogram"]
        .iter()
        .for_each(|program| assert_is_for(&sandbox, program, "compute_87 sm_87"));
    sandbox.run(0, "verify histogram build/histogram");
    sandbox.refuses("init --cross --gpu T4", &["need no cross-build"]);
}

#[test]
fn no_line_that_a_project_lacks_or_has_gives_code_for_this_machine() {
    let Some(sandbox) = project("examples/cmake") else {
        return;
    };
    sandbox.replace("CMakeLists.txt", "project(correlate LANGUAGES CXX CUDA)", "set(CMAKE_CUDA_HOST_COMPILER /usr/bin/g++)\nset(CMAKE_CUDA_ARCHITECTURES 75)\nproject(correlate LANGUAGES CXX CUDA)");
    sandbox.run(0, &format!("build {ORIN}"));
    assert_is_for(
        &sandbox,
        ".archfit/cross/orin/build/libcorrelate.so",
        "compute_87 sm_87",
    );

    sandbox.run(0, "build --gpu GH200 --ptx none -- nvcc -ccbin g++ -shared -Xcompiler -fPIC correlate.cu -o own.so");
    assert_is_for(&sandbox, "own.so", "sm_90");
    let bypass = format!(
        "build {ORIN} -- env {} -arch=sm_87 -shared -Xcompiler -fPIC correlate.cu -o own.so",
        tools::cuda_13().nvcc.display()
    );
    assert_snapshot("bypassed_compiler", sandbox.run(1, &bypass).stdout);
}

#[test]
fn find_cuda_gets_the_boards_libraries() {
    let Some(mut sandbox) = project("examples/jetson") else {
        return;
    };
    sandbox.add_to_path(&tools::old_cmake("3.31.6"));
    std::fs::remove_file(sandbox.path("Makefile")).unwrap();
    sandbox.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.5)\nproject(h CXX)\nfind_package(CUDA REQUIRED)\ncuda_add_executable(histogram main.cpp histogram.cu)\n");
    sandbox.run(0, "build");
    assert_starts(&sandbox, PROGRAM, DEBIAN_ROOT);
}

#[test]
fn verify_names_the_processor_the_glibc_or_the_runtime_that_a_board_lacks() {
    let Some(sandbox) = project("examples/jetson") else {
        return;
    };
    sandbox.write(
        "new.cpp",
        "#include <stdlib.h>\nunsigned draw() { return arc4random(); }\n",
    );
    sandbox.shell(
        "flags='-arch=sm_87 -shared -Xcompiler -fPIC -cudart none histogram.cu'; nvcc $flags -o x86.so
         flags=\"$flags -ccbin aarch64-linux-gnu-g++ -nodlink\"; nvcc $flags -o arm.so; nvcc $flags new.cpp -o new.so; tar czf new.tgz new.so
         mkdir image; cp new.so /usr/aarch64-linux-gnu/lib/libc.so.6 image",
    );
    for gpu in [
        ORIN,
        "--gpu GH200",
        "--gpu 'DGX Spark'",
        "--gpu sm_87 --target aarch64-unknown-linux-gnu",
    ] {
        assert_eq!(sandbox.problems(1, &format!("x86.so {gpu}")), "wrong-cpu");
    }
    let mut cases = String::new();
    for file in ["new.so", "new.tgz"] {
        let output = sandbox.run(1, &format!("verify {file} {ORIN} --jetpack 6.2"));
        cases += &case(file, &output.stdout);
        assert_snapshot(
            "verify_assumes_a_jetpack",
            sandbox.run(0, &format!("verify {file} {ORIN}")).stderr,
        );
    }
    assert_snapshot("glibc_too_new", cases);
    for file in ["arm.so", "image"] {
        assert_eq!(
            sandbox.problems(1, &format!("{file} {ORIN} --jetpack R36.4")),
            "runtime-too-new"
        );
    }
    sandbox.run(
        0,
        &format!("verify arm.so {ORIN} --jetpack 6 --driver 13.0"),
    );
}

#[test]
fn a_sysroot_holds_the_build_to_the_boards_libraries() {
    let (Some(mut sandbox), Some(toolkit)) = (
        project("examples/jetson"),
        tools::cuda_12().filter(|_| tools::has_conda()),
    ) else {
        return;
    };
    let root = old_root(&sandbox, "35 (release), REVISION: 6.0");
    // The servers' runtime stands in for JetPack's, which no package client has.
    let wheel = tools::wheel(
        "nvidia-cuda-runtime-cu12==12.9.79",
        "manylinux2014_aarch64",
        "3.11",
    );
    sandbox.shell(&format!(
        "python3 -m zipfile -e {wheel} ../wheel; cd {}; mkdir -p usr/local/cuda-12.9/targets/aarch64-linux
         cp -r ../wheel/nvidia/cuda_runtime/lib usr/local/cuda-12.9/targets/aarch64-linux",
        root.display()
    ));
    sandbox.replace("Makefile", "-lcudart_static", "-lcudart -lm");
    sandbox.add_to_path(&toolkit.path.join("bin"));
    let command = format!("build --sysroot {} --driver 12.9", root.display());
    let report = sandbox.json(0, &command);
    assert_snapshot(
        "sysroot_platform",
        report["cross"]["platform"].as_str().unwrap(),
    );
    assert!(
        !sandbox
            .tool("readelf", &format!("-V {PROGRAM}"))
            .contains("GLIBC_2.3")
    );
    sandbox.set(
        "QEMU_SET_ENV",
        format!(
            "LD_LIBRARY_PATH={}",
            report["cross"]["runtime"].as_str().unwrap()
        ),
    );
    assert_starts(&sandbox, PROGRAM, root.to_str().unwrap());

    let own_nvcc = format!(
        "{command} -- env {} -ccbin aarch64-linux-gnu-g++ -arch=sm_87 -c histogram.cu",
        tools::cuda_13().nvcc.display()
    );
    assert_snapshot("runtime_too_new", sandbox.run(1, &own_nvcc).stdout);

    // NVIDIA's cross package puts the same files into the toolkit. Debian's glibc is then too new.
    sandbox.shell(&format!(
        "mkdir ../cuda; cp -as {}/bin {0}/nvvm {0}/include ../cuda; cp -r {}/usr/local/cuda-12.9/targets ../cuda; cp --remove-destination {0}/bin/nvcc ../cuda/bin",
        toolkit.path.display(),
        root.display()
    ));
    let output = sandbox.run(1, "build --cuda ../cuda --jetpack 5 --driver 12.9");
    assert_has(&output.stderr, &["links against glibc 2.36", "--sysroot"]);
    assert_has(
        &output.stdout,
        &["it needs glibc 2.34, and JetPack 5.1 has glibc 2.31"],
    );
}

#[test]
fn a_missing_or_wrong_part_is_named_before_anything_is_touched() {
    let Some(mut sandbox) = project("examples/jetson") else {
        return;
    };
    sandbox.refuses(
        "build --jetpack 4.6",
        &["Jetson Orin cannot run JetPack 4.6", "5.0, 5.1, 6.0"],
    );
    sandbox.refuses("build --jetpack soon", &["`soon` is not a JetPack"]);
    sandbox.refuses("build --gpu T4 --jetpack 6", &["no Jetson"]);
    sandbox.refuses(
        "build --gpu 'Jetson AGX Orin,T4'",
        &["one build cannot serve both", "--target"],
    );
    sandbox.refuses(
        "build --target x86_64-unknown-linux-gnu",
        &["has Linux on aarch64"],
    );
    sandbox.refuses(
        "build --target wasm32-wasip1",
        &["not a target that CUDA runs on"],
    );
    sandbox.refuses(
        "build --jetpack 6.2 --cuda 13.5",
        &["JetPack 6.2 (CUDA 12.6), which does not run", "--cuda 12.6"],
    );
    sandbox.refuses(
        "build --jetpack 5.1 --install-toolkit",
        &[
            "CUDA 11.4 runtime for aarch64 is missing",
            "built for servers",
            "cuda-cross-aarch64-11-4",
        ],
    );
    sandbox.refuses(
        "build --gpu 'Jetson TX2' --install-toolkit",
        &["cannot install CUDA 10.2"],
    );
    let old = sandbox.old_toolkit("cuda-10.2", "10.2");
    sandbox.refuses(
        &format!("build --gpu 'Jetson Nano' --cuda {old}"),
        &["CUDA 10.2 runtime for aarch64 is missing", "--sysroot"],
    );

    sandbox.refuses(
        "build --sysroot ../none",
        &["`../none` is not a folder", "rsync"],
    );
    sandbox.refuses(
        "verify main.cpp --sysroot ../none",
        &["`../none` is not a folder"],
    );
    sandbox.refuses("build --sysroot /", &["has no C library for aarch64"]);
    sandbox.shell(
        "mkdir -p ../root/lib ../root/etc; cp /usr/aarch64-linux-gnu/lib/libc.so.6 ../root/lib",
    );
    sandbox.refuses(
        "build --sysroot ../root",
        &["lacks the files that C++ is built with"],
    );
    sandbox.refuses(
        "build --sysroot ../root --jetpack 5",
        &["is of a newer system"],
    );
    sandbox.write(
        "../root/etc/nv_tegra_release",
        "# R32 (release), REVISION: 7.1, GCID: 1\n",
    );
    sandbox.refuses(
        "build --sysroot ../root",
        &["Linux for Tegra 32.7.1", "cannot run JetPack 4.6"],
    );

    sandbox.set("ARCHFIT_CACHE_DIR", sandbox.outside("empty"));
    sandbox.refuses(
        "build --cuda 13.5",
        &["runtime for aarch64 is missing", "--install-toolkit"],
    );
    sandbox.script("bin/make", "");
    sandbox.set("PATH", sandbox.outside("bin"));
    sandbox.refuses(
        "build",
        &[
            "no C++ compiler for Linux on aarch64",
            "apt install g++-aarch64-linux-gnu",
        ],
    );
}

#[test]
fn fix_and_patch_serve_a_tx2_with_no_toolkit() {
    let sandbox = Sandbox::with("examples/caffe-style");
    sandbox.run(0, "fix --gpu 'Jetson TX2' --jetpack 4.6.4");
    sandbox.run(0, "patch --gpu 'Jetson TX2'");
    assert_snapshot("tx2_config", sandbox.read("Makefile.config"));
    assert_snapshot("tx2_source", sandbox.read("src/moments_layer.cu"));
}

#[test]
fn a_build_that_writes_among_its_sources_or_through_links_touches_no_native_output() {
    let Some(sandbox) = project("examples/jetson") else {
        return;
    };
    std::fs::remove_file(sandbox.path("CMakeLists.txt")).unwrap();
    sandbox.write(
        "Makefile",
        "all: $(PWD)/out/app k.ptx tool\n$(PWD)/out/app: out/h.o\n\tnvcc $< main.cpp -o $@\nout/h.o: histogram.cu\n\tnvcc -arch=sm_75 -c $< -o $@\n\
         k.ptx: histogram.cu\n\tnvcc -arch=sm_75 -ptx $< -o $@\ntool:\n\techo 'int main() {}' | /usr/bin/g++ -xc++ - -o $@\n",
    );
    sandbox.shell("mkdir ../scratch; ln -s ../scratch out; make");
    let native = crate::sandbox::snapshot(&sandbox.outside("scratch"));
    let output = sandbox
        .command("sh")
        .args([
            "-c",
            &format!("{} build 2>&1", env!("CARGO_BIN_EXE_archfit")),
        ])
        .output()
        .unwrap();
    assert_has(
        &String::from_utf8_lossy(&output.stdout),
        &[
            // A board's driver runs SASS from a later toolkit of its major, but not PTX.
            "k.ptx: its PTX 9.5 needs CUDA 13.5",
            "out/app: runs",
            "will not start on the board: .archfit/cross/orin/build/tool",
        ],
    );
    assert_is_for(
        &sandbox,
        ".archfit/cross/orin/build/out/app",
        "compute_87 sm_87",
    );
    assert_has(
        &sandbox.read(".archfit/cross/orin/build/k.ptx"),
        &[".target sm_87"],
    );
    assert!(native == crate::sandbox::snapshot(&sandbox.outside("scratch")));

    let Some(sandbox) = project("examples/jetson") else {
        return;
    };
    std::fs::remove_file(sandbox.path("Makefile")).unwrap();
    let plain = sandbox.read("CMakeLists.txt");
    sandbox.run(0, "build");
    sandbox.replace(
        "CMakeLists.txt",
        "add_executable",
        "set(EXECUTABLE_OUTPUT_PATH ${CMAKE_SOURCE_DIR}/bin)\nadd_executable",
    );
    sandbox.write("bin/histogram", "native");
    sandbox.run(0, "build");
    assert_is_for(
        &sandbox,
        ".archfit/cross/orin/sources/bin/histogram",
        "compute_87 sm_87",
    );
    assert_eq!(sandbox.read("bin/histogram"), "native");

    // Nothing of the copy vouches for sources that no longer need one.
    sandbox.write(
        "CMakeLists.txt",
        plain.replace(
            "add_executable",
            "set(EXECUTABLE_OUTPUT_PATH bin)\nadd_executable",
        ),
    );
    sandbox.write("histogram.cu", "a mistake");
    sandbox.run(1, "build");
    assert!(!sandbox.path(".archfit/cross/orin/sources").exists());
}

#[test]
fn a_variable_named_nvcc_may_hold_the_toolkits_folder() {
    let Some(sandbox) = project("examples/jetson") else {
        return;
    };
    std::fs::remove_file(sandbox.path("CMakeLists.txt")).unwrap();
    let rules = "NVCC = /opt/cuda-8.0\nk.so: $(wildcard *.cu)\n\t$(NVCC)/bin/nvcc -shared -Xcompiler -fPIC $^ -o $@\n";
    sandbox.write("Makefile", rules);
    let report = sandbox.json(0, &format!("build {ORIN}"));
    let library = each(&report["targets"][0]["files"], "path");
    assert_is_for(&sandbox, library[0], "compute_87 sm_87");
}
