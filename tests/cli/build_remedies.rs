//! Builds that need more than flags: a library, a package, an older toolkit or a change to a source.

use crate::sandbox::{Sandbox, assert_has, each};
use crate::tools;

const MAKEFILE: &str = "k.so: k.cu\n\tnvcc $(FLAGS) -shared -Xcompiler -fPIC $< -o $@\n";
const KERNEL: &str = "__global__ void k(int *p) { *p = 1; }\n";

fn project(source: &str) -> Sandbox {
    let sandbox = Sandbox::with_kernel();
    sandbox.write("Makefile", MAKEFILE);
    sandbox.write("k.cu", format!("{source}\n{KERNEL}"));
    sandbox
}

/// The text of the one finding of a failed build.
#[track_caller]
fn remedy(sandbox: &Sandbox, arguments: &str, kind: &str) -> String {
    let findings = &sandbox.json(1, &format!("build --gpu 3070 {arguments}"))["findings"];
    assert_eq!(each(findings, "kind"), [kind], "{findings}");
    [each(findings, "cause"), each(findings, "fix")]
        .concat()
        .join(" ")
}

#[test]
fn a_missing_header_or_library_ends_in_its_package() {
    let sandbox = project("#ifdef USE_LOG\n#include <glog/none.h>\n#endif");
    sandbox.write("Makefile", format!("FLAGS = -DUSE_LOG\n{MAKEFILE}"));
    assert_has(
        &remedy(&sandbox, "", "missing-dependency"),
        &["libgoogle-glog-dev", "glog-devel", "conda", "-DUSE_LOG=0"],
    );
    assert_has(
        &remedy(&project(""), "FLAGS=-lhdf5_none", "missing-dependency"),
        &["libhdf5-dev"],
    );
    assert_has(
        &remedy(&project("#include <own/thing.h>"), "", "missing-dependency"),
        &["submodule", "apt-file search /own/thing.h"],
    );
    assert_has(
        &remedy(
            &project("#include <cusolverDn.h>"),
            "",
            "missing-dependency",
        ),
        &["cuSOLVER", "--install-toolkit"],
    );

    let sandbox = project("");
    sandbox.write(
        "Makefile",
        format!("{MAKEFILE}k.so: /opt/cuda-8.0/include/cuda_runtime.h\n"),
    );
    assert_has(
        &remedy(&sandbox, "", "missing-dependency"),
        &["`.d` file", " clean"],
    );
    assert_has(
        &remedy(&project("\nfloat most = FLT_MAX;"), "", "removed-interface"),
        &["k.cu:2", "#include <cfloat>"],
    );

    let sandbox = Sandbox::with_kernel();
    sandbox.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 99.1)\nproject(p CUDA)\n",
    );
    assert_has(
        &remedy(&sandbox, "", "missing-dependency"),
        &["newer CMake"],
    );
    sandbox.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.18)\nproject(p CUDA)\nmessage(FATAL_ERROR \"MODEL is unspecified\")\n");
    assert_has(
        &remedy(&sandbox, "", "missing-dependency"),
        &["-DMODEL=VALUE"],
    );

    let sandbox = Sandbox::with_kernel();
    let lists =
        "cmake_minimum_required(VERSION 3.18)\nproject(p CUDA)\nfind_package(glfw3 999 REQUIRED)\n";
    sandbox.write("CMakeLists.txt", lists);
    assert_has(
        &remedy(&sandbox, "", "missing-dependency"),
        &["libglfw3-dev"],
    );
}

#[test]
fn sources_that_use_a_removed_interface_get_the_last_toolkit_that_has_it() {
    let Some(older) = tools::cuda_12() else {
        return;
    };
    let mut sandbox =
        project("// cudaBindTexture\nint speed(cudaDeviceProp it) { return it.clockRate; }");
    let newest = format!("--cuda '{}'", tools::cuda_13().path.display());
    assert_has(
        &remedy(&sandbox, &newest, "removed-interface"),
        &["k.cu:2", "cudaDeviceGetAttribute", "--cuda 12.9"],
    );

    sandbox.set("CUDACXX", &tools::cuda_13().nvcc);
    sandbox.set("CONDA_PREFIX", &older.path);
    assert_has(
        &sandbox.run(0, "build --gpu 3070").stderr,
        &["Choosing CUDA 12.9: k.cu:2"],
    );
    sandbox.write(
        "k.cu",
        format!(
            "#if CUDART_VERSION < 13000\n{}#endif\n{KERNEL}",
            sandbox.read("k.cu")
        ),
    );
    assert_eq!(sandbox.json(0, "build --gpu 3070")["plan"]["cuda"], "13.5");
}

#[test]
fn where_no_toolkit_has_the_interface_and_the_gpu_the_change_is_described() {
    let sandbox = project("texture<float> image;");
    let findings = &sandbox.json(1, "build --gpu 5090")["findings"];
    assert_has(
        each(findings, "fix")[0],
        &["k.cu:1", "texture object", "11.8 cannot serve"],
    );
}

#[test]
fn a_known_project_gets_its_settings_and_undo_takes_them_back() {
    let mut sandbox = project("");
    let call = "void read(Stream *in) { in->SetTotalBytesLimit(kProtoReadBytesLimit, 5); }";
    for (name, content) in [
        (
            "Makefile",
            "include Makefile.config\nk.so: k.cu\n\t$(CXX) $(CXXFLAGS) -fPIC -c src/caffe/util/io.cpp\n\t$(CUDA_DIR)/bin/nvcc $(CUDA_ARCH) -shared -Xcompiler -fPIC $< io.o -o $@\n",
        ),
        (
            "Makefile.config",
            "CUDA_DIR := /usr/local/cuda\nCUDA_ARCH := -arch=sm_20\n",
        ),
        ("src/caffe/proto/caffe.proto", ""),
        ("include/caffe/common.hpp", "#include <glog/logging.h>\n"),
        (
            "src/caffe/util/io.cpp",
            &format!(
                "struct Stream {{ void SetTotalBytesLimit(int); }};\nint kProtoReadBytesLimit;\n{call}\n"
            ),
        ),
        ("../system/google/protobuf/explicitly_constructed.h", ""),
    ] {
        sandbox.write(name, content);
    }
    sandbox.set("CPATH", sandbox.outside("system"));
    let original = sandbox.snapshot();
    sandbox.run(0, "build --gpu 3070");
    assert_eq!(sandbox.changed_since(&original), ["Makefile.config"]);
    assert_has(
        &sandbox.run(0, "build --gpu 3070").stdout,
        &["Changed  nothing"],
    );
    sandbox.run(0, "undo");
    assert_eq!(sandbox.changed_since(&original), [""; 0]);
}

#[test]
fn what_a_torch_rules_out_is_said_before_compiling() {
    let mut sandbox = Sandbox::with_kernel();
    sandbox.write(
        "setup.py",
        "from torch.utils.cpp_extension import CUDAExtension\n",
    );
    sandbox.write("../venv/pyvenv.cfg", "");
    sandbox.script("venv/bin/python3", "echo 'No CUDA runtime is found, using CUDA_HOME=x'; echo \"ModuleNotFoundError: No module named 'numpy'\"; exit 1");
    sandbox.add_to_path(&sandbox.outside("venv/bin"));
    let packages = "../venv/lib/python3.11/site-packages";
    sandbox.write(
        format!("{packages}/torch/version.py"),
        "__version__ = '2.9.0'\ncuda = '13.0'\n",
    );
    for arguments in [
        "--gpu 1080",
        "--gpu 1080 --cuda 12.9",
        "--gpu 3070 --driver 550",
    ] {
        sandbox.refuses(
            &format!("build {arguments}"),
            &["install a torch that was built with CUDA 12"],
        );
    }
    sandbox.write(format!("{packages}/setuptools/__init__.py"), "");
    sandbox.refuses("build --gpu 3070", &["pip install wheel"]);

    sandbox.write(format!("{packages}/wheel/__init__.py"), "");
    assert_has(
        &remedy(&sandbox, "", "missing-dependency"),
        &["pip install numpy"],
    );
    sandbox.write("k.cu", "#include <THC/THC.h>\n");
    let output = sandbox.run(1, "build --gpu 3070").stderr;
    assert_has(
        output.split("==> Compiling").next().unwrap(),
        &["k.cu:1", "torch 1.10 was the last"],
    );
}

#[test]
fn a_program_that_a_makefile_only_asks_for_is_not_blamed_for_a_compilers_error() {
    let sandbox = project("broken");
    sandbox.write(
        "Makefile",
        format!("VERSION := $(shell no-such-python -V)\n{MAKEFILE}"),
    );
    assert_has(
        &remedy(&sandbox, "", "compile-error"),
        &["k.cu:1 does not compile", "--cuda 12.9 --install-toolkit"],
    );
}

#[test]
fn a_scripts_own_word_on_what_it_lacks_ends_in_this_machines_package() {
    for (line, package) in [
        (
            "echo 'configure: error: please install pciutils-devel'; exit 1",
            "libpci-dev",
        ),
        ("PATH=/nowhere; python generate.py", "python-is-python3"),
    ] {
        let sandbox = project("");
        sandbox.write("Makefile", format!("{MAKEFILE}\t@{line}\n"));
        assert_has(&remedy(&sandbox, "", "missing-dependency"), &[package]);
    }
}
