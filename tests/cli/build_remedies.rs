//! Builds that need more than flags: a library, a package, an older toolkit or a change to a source.

use crate::sandbox::{Sandbox, assert_has, assert_snapshot, each};
use crate::tools;

const MAKEFILE: &str = "k.so: k.cu\n\tnvcc $(FLAGS) -shared -Xcompiler -fPIC $< -o $@\n";
const KERNEL: &str = "__global__ void k(int *p) { *p = 1; }\n";

fn project(source: &str) -> Sandbox {
    let sandbox = Sandbox::with_kernel().without_packages();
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
    assert_snapshot(
        "own_header",
        remedy(&project("#include <own/thing.h>"), "", "missing-dependency"),
    );
    assert_snapshot(
        "cuda_library",
        remedy(
            &project("#include <cusolverDn.h>"),
            "",
            "missing-dependency",
        ),
    );

    // A folder with such a sign in its name is not written into a rule that passes over it.
    let sandbox = project("");
    sandbox.write(
        "Makefile",
        format!("{MAKEFILE}k.so: /home/author@lab/cuda/include/cuda_runtime.h\n"),
    );
    assert_snapshot(
        "stale_dependency_file",
        remedy(&sandbox, "", "missing-dependency"),
    );

    let sandbox = Sandbox::with_kernel();
    sandbox.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 99.1)\nproject(p CUDA)\n",
    );
    sandbox.script("bin/pipx", "");
    assert_snapshot("newer_cmake", remedy(&sandbox, "", "missing-dependency"));
    sandbox.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.18)\nproject(p CUDA)\nmessage(FATAL_ERROR \"MODEL is unspecified\")\n");
    assert_snapshot(
        "unset_cmake_variable",
        remedy(&sandbox, "", "missing-dependency"),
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
    assert_snapshot(
        "removed_field",
        remedy(&sandbox, &newest, "removed-interface"),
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
    assert_snapshot("texture_reference", each(findings, "fix")[0]);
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
    assert_snapshot(
        "known_project_unchanged",
        sandbox.run(0, "build --gpu 3070").stdout,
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
    sandbox.script("venv/bin/python3", "echo 'No CUDA runtime is found, using CUDA_HOME=x'; echo \"ModuleNotFoundError: No module named 'yaml'\"; exit 1");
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
    assert_snapshot("python_module", remedy(&sandbox, "", "missing-dependency"));
    sandbox.write("setup.py", "import os\nos.environ['CUDA_HOME'] = '/opt/cuda-12'  # CUDAExtension\nprint(os.environ['CUDA_HOME'])\n");
    for _ in 0..2 {
        sandbox.run(1, "build --gpu 3070");
        assert_has(
            &sandbox.read("setup.py"),
            &["] = os.getenv(\"CUDA_HOME\", '/opt/cuda-12')  #"],
        );
    }
    sandbox.write("k.cu", "void f() { THCudaBlas_Sgemv(); }\n");
    let output = sandbox.run(1, "build --gpu 3070").stderr;
    assert_snapshot(
        "removed_torch_header",
        output.split("==> Compiling").next().unwrap(),
    );
}

#[test]
fn a_program_that_a_makefile_only_asks_for_is_not_blamed_for_a_compilers_error() {
    let sandbox = project("broken");
    sandbox.write(
        "Makefile",
        format!("VERSION := $(shell no-such-python -V)\n{MAKEFILE}"),
    );
    assert_snapshot("compile_error", remedy(&sandbox, "", "project-error"));
}

#[test]
fn a_scripts_own_word_on_what_it_lacks_ends_in_this_machines_package() {
    for (line, package) in [
        (
            "echo 'configure: error: please install pciutils-devel'; exit 1",
            "libpci-dev",
        ),
        (
            "echo 'configure: error: OpenSSL library required'; exit 1",
            "libssl-dev",
        ),
        (
            "echo 'configure: error: required tools (unzip) were not all found'; exit 1",
            "install unzip",
        ),
        ("PATH=/nowhere; python generate.py", "python-is-python3"),
    ] {
        let sandbox = project("");
        sandbox.write("Makefile", format!("{MAKEFILE}\t@{line}\n"));
        assert_has(&remedy(&sandbox, "", "missing-dependency"), &[package]);
    }
}

#[test]
fn an_older_toolkit_takes_over_where_it_compiles_what_the_newest_does_not() {
    let Some(older) = tools::cuda_12() else {
        return;
    };
    let lists =
        "cmake_minimum_required(VERSION 3.18)\nproject(p CUDA)\nadd_library(k SHARED k.cu)\n";
    let old_dialect = format!("FLAGS = -arch=sm_35 -std=c++14\n{MAKEFILE}");
    for (source, name, rules, reason) in [
        (
            "#if __CUDACC_VER_MAJOR__ > 12\nbroken;\n#endif",
            "CMakeLists.txt",
            lists,
            "k.cu does not compile with CUDA 13.5",
        ),
        (
            "#include <cuda_texture_types.h>",
            "Makefile",
            MAKEFILE,
            "the build includes cuda_texture_types.h",
        ),
        (
            "#include <thrust/pair.h>",
            "Makefile",
            &old_dialect,
            "the build uses Thrust and CUB before C++17",
        ),
    ] {
        let mut sandbox = Sandbox::with_kernel();
        sandbox.write(name, rules);
        sandbox.write("k.cu", format!("{source}\n{KERNEL}"));
        sandbox.set("CUDACXX", &tools::cuda_13().nvcc);
        sandbox.set("CONDA_PREFIX", &older.path);
        let choice = format!("Choosing CUDA 12.9: {reason}");
        assert_has(&sandbox.run(0, "build --gpu 3070").stderr, &[&choice]);
        let again = sandbox.run(0, "build --gpu 3070").stderr;
        assert!(again.starts_with(&format!("==> {choice}")), "{again}");
        sandbox.run(0, "undo");
        assert_eq!(sandbox.read(name), rules);
    }

    let mut sandbox = project("broken");
    sandbox.set("CUDACXX", &tools::cuda_13().nvcc);
    sandbox.set("CONDA_PREFIX", &older.path);
    assert_eq!(sandbox.json(1, "build --gpu 3070")["plan"]["cuda"], "13.5");
}

#[test]
fn a_source_that_the_build_may_leave_out_does_not_hold_the_toolkit_back() {
    let sandbox = project("");
    sandbox.write("third_party/old.cu", "texture<float> image;\n");
    assert!(
        !sandbox
            .run(0, "build --gpu 3070")
            .stderr
            .contains("texture")
    );
}

#[test]
fn habits_of_old_makefiles_do_not_stop_a_build() {
    let with_thrust = format!("{MAKEFILE}\tg++ -I$(CUDA_HOME)/include -c host.cpp\n");
    let racing = "all: header k.so\nheader:\n\tsleep 2; touch made.h\nk.so: k.cu\n\tnvcc -include made.h -shared -Xcompiler -fPIC $< -o $@\n";
    for rules in [
        &format!("FLAGS = --opencc-options -OPT:Olimit=0\n{MAKEFILE}"),
        &with_thrust,
        racing,
    ] {
        let sandbox = project("");
        sandbox.write("host.cpp", "#include <thrust/system_error.h>\n");
        sandbox.write("Makefile", rules);
        sandbox.run(0, "build --gpu 3070");
    }
}

#[test]
fn a_script_that_takes_an_argument_is_not_run_without() {
    let sandbox = Sandbox::with_kernel();
    sandbox.write("run.sh", "nvcc -shared -Xcompiler -fPIC $1.cu -o $1.so\n");
    sandbox.refuses(
        "build --gpu 3070",
        &["takes an argument", "build . ARGUMENT"],
    );
    sandbox.run(0, "build . k --gpu 3070");
}

#[test]
fn a_path_to_nvcc_that_the_build_does_not_run_is_left_alone() {
    let sandbox = project("");
    let rules = format!("# See old.sh.\n{MAKEFILE}wrap:\n\tsh wrap.sh; sh .ci/job.sh\n");
    sandbox.write("Makefile", rules);
    let call = "/opt/cuda/bin/nvcc -V\n";
    let scripts = [
        ("old.sh", call),
        (".ci/job.sh", call),
        (
            "wrap.sh",
            "sudo mv /opt/cuda/bin/nvcc real\necho | tee /opt/cuda/bin/nvcc\necho > /opt/cuda/bin/nvcc\n",
        ),
    ];
    scripts
        .iter()
        .for_each(|(name, text)| sandbox.write(name, text));
    sandbox.run(0, "build --gpu 3070");
    for (name, text) in scripts {
        assert_eq!(sandbox.read(name), text);
    }
}

#[test]
fn a_global_that_two_files_give_a_value_ends_in_its_cure() {
    let sandbox = project("");
    sandbox.write("a.c", "int shared = 1;\n");
    sandbox.write(
        "Makefile",
        format!("{MAKEFILE}\tgcc -shared a.c a.c -o a.so\n"),
    );
    assert_snapshot("merged_global", remedy(&sandbox, "", "removed-interface"));
}

#[test]
fn a_fault_of_the_projects_own_is_located_and_has_a_next_step() {
    let link = format!("{MAKEFILE}\tnvcc main.cu -o app\n");
    let lists = "cmake_minimum_required(VERSION 3.18)\nproject(p CUDA)\nmessage(FATAL_ERROR \"Choose a size\")\n";
    for (name, rules, expected) in [
        ("Makefile", &*link, "`solve`. Add the source"),
        (
            "Makefile",
            &format!("$(error no SDK)\n{MAKEFILE}"),
            "Makefile:1, which says: no SDK",
        ),
        (
            "CMakeLists.txt",
            lists,
            "CMakeLists.txt:3, which says: Choose a size",
        ),
    ] {
        let sandbox = Sandbox::with_kernel();
        sandbox.write(name, rules);
        sandbox.write(
            "main.cu",
            "extern \"C\" int solve();\nint main() { return solve(); }\n",
        );
        assert_has(&remedy(&sandbox, "", "project-error"), &[expected]);
    }

    let sandbox = project("#include <util/own.cuh>");
    sandbox.write("external/util/own.cuh", "");
    sandbox.write("old/util/own.cuh", "");
    assert_snapshot(
        "header_in_another_folder",
        remedy(&sandbox, "", "missing-dependency"),
    );
}

#[test]
fn cuda_is_found_beside_a_cmake_project_for_the_cpu_and_behind_a_switch_with_no_default() {
    let start = "cmake_minimum_required(VERSION 3.18)\nproject(p CXX)\n";
    let sandbox = Sandbox::with_kernel();
    sandbox.write(
        "CMakeLists.txt",
        format!(
            "{start}if(BUILD_GPU)\nenable_language(CUDA)\nadd_library(k SHARED k.cu)\nendif(BUILD_GPU)\n"
        ),
    );
    sandbox.run(0, "build --gpu 3070");

    let sandbox = Sandbox::with_kernel();
    sandbox.write("CMakeLists.txt", start);
    sandbox.write("fast.sh", "nvcc -shared -Xcompiler -fPIC k.cu -o k.so\n");
    sandbox.run(0, "build --gpu 3070");
    sandbox.tool("cp", "fast.sh slow.sh");
    sandbox.refuses("build --gpu 3070", &["fast.sh, slow.sh", "-- bash fast.sh"]);
}

#[test]
fn what_no_package_has_ends_in_its_own_cure() {
    for (source, kind, cure) in [
        (
            "#include <helper_math.h>",
            "missing-dependency",
            "cuda-samples/Common",
        ),
        (
            "#include <opencv2/cudafilters.hpp>",
            "missing-dependency",
            "built with CUDA",
        ),
    ] {
        assert_has(&remedy(&project(source), "", kind), &[cure]);
    }
    let sandbox = project("");
    sandbox.write(
        "Makefile",
        format!(
            "{MAKEFILE}\t@echo 'configure.ac:3: error: possibly undefined macro: AM_NLS'; false\n"
        ),
    );
    assert_has(&remedy(&sandbox, "", "missing-dependency"), &["autopoint"]);
    sandbox.write(
        "Makefile",
        format!("{MAKEFILE}\t@$$(echo /nowhere)/bin/nvcc -V\n"),
    );
    assert_snapshot("missing_nvcc", remedy(&sandbox, "", "missing-dependency"));
}

#[test]
fn a_project_that_spells_the_toolkits_place_out_gets_the_chosen_one() {
    let sandbox = Sandbox::with_kernel();
    sandbox.write(
        "build.sh",
        "CUDA='usr/local/cuda-9.1'\n/${CUDA}/bin/nvcc -shared -Xcompiler -fPIC k.cu -o k.so\n",
    );
    sandbox.run(0, "build --gpu 3070");

    let sandbox = Sandbox::with_kernel();
    sandbox.write(
        "host.cpp",
        "#include <cuda_runtime.h>\nint main() { return cudaFree(0); }\n",
    );
    sandbox.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.18)\nproject(p CXX CUDA)\nadd_library(k SHARED k.cu)\nlink_directories(/usr/local/cuda/lib64)\nadd_executable(host host.cpp)\ntarget_link_libraries(host -lcudart)\n");
    sandbox.run(0, "build --gpu 3070");
}

#[test]
fn a_project_that_only_calls_cudas_libraries_is_verified_unless_it_has_left_a_cuda_source_out() {
    let sandbox = project("");
    sandbox.write("k.cu", "#include <thrust/sort.h>\n");
    sandbox.write(
        "main.c",
        "#include <cuda_runtime_api.h>\nint main() { return cudaFree(0); }\n",
    );
    sandbox.write(
        "Makefile",
        "app: main.c\n\tcc -I/usr/local/cuda/include $< -lcudart -o $@\n",
    );
    assert_snapshot(
        "cuda_source_left_out",
        remedy(&sandbox, "", "no-device-code"),
    );
    sandbox.tool("rm", "k.cu");
    sandbox.run(0, "build --gpu 3070");
}

#[test]
fn a_library_that_no_table_knows_gets_apts_package_of_its_name() {
    let mut sandbox = project("");
    sandbox.script(
        "bin/apt-cache",
        "printf '%s\\n' libxrare-dev libxrare-doc libxrarest-dev libodd2-dev libq3-dev | grep \"^$3\"",
    );
    sandbox.add_to_path(&sandbox.outside("bin"));
    assert_snapshot(
        "library_in_apt",
        remedy(&sandbox, "FLAGS=-lXrare", "missing-dependency"),
    );
    assert_snapshot(
        "library_not_in_apt",
        remedy(&sandbox, "FLAGS=-lother", "missing-dependency"),
    );
    assert!(!remedy(&sandbox, "FLAGS=-lq", "missing-dependency").contains("libq3"));
    let both = remedy(&sandbox, "'FLAGS=-lXrare -lodd'", "missing-dependency");
    assert_has(&both, &["install libxrare-dev libodd2-dev"]);
    for check in ["main in -lOdd", "odd/api.h"] {
        let script =
            format!("echo 'checking for {check}... no'; echo 'configure: error: no luck'; false");
        sandbox.write("Makefile", format!("{MAKEFILE}\t@{script}\n"));
        assert_has(
            &remedy(&sandbox, "", "missing-dependency"),
            &["install libodd2-dev"],
        );
    }
}

#[test]
fn the_toolkit_that_a_build_has_linked_into_the_project_is_not_verified_with_it() {
    let sandbox = project("");
    sandbox.run(0, "build --gpu 3070");
    assert_eq!(
        each(&sandbox.json(0, "inspect .")["files"], "path"),
        ["./k.so"]
    );
}

#[test]
fn a_makefile_that_wants_a_packages_folder_is_given_it() {
    if !std::path::Path::new("/usr/include/zlib.h").exists() {
        return tools::skip("the test", "zlib's headers");
    }
    let sandbox = Sandbox::with_kernel();
    sandbox.write("Makefile", "ifeq ($(wildcard $(Z_ROOT)/include/zlib.h),)\n$(error Could not find zlib in \"$(Z_ROOT)\")\nendif\nk.o: k.cu\n\tnvcc -c $<\n");
    let report = sandbox.json(1, "build --gpu 3070");
    assert_has(&report["findings"].to_string(), &["-DZ_ROOT=/usr"]);
    sandbox.run(0, "build --gpu 3070 -DZ_ROOT=/usr");
}

#[test]
fn a_script_that_reads_torchs_release_of_cuda_gets_that_very_toolkit() {
    let mut sandbox = Sandbox::with_kernel();
    let older = tools::four_toolkits().into_iter().rev().nth(1).unwrap();
    sandbox.set("CUDA_ROOT", &older.path);
    sandbox.set("CUDA_HOME", &tools::cuda_13().path);
    sandbox.write("../venv/pyvenv.cfg", "");
    sandbox.script(
        "venv/bin/python3",
        "nvcc -shared -Xcompiler -fPIC k.cu -o k.so",
    );
    sandbox.add_to_path(&sandbox.outside("venv/bin"));
    sandbox.write(
        "../venv/lib/python3.11/site-packages/torch/version.py",
        "__version__ = '2.9.0'\ncuda = '13.0'\n",
    );
    for (test, release) in [
        ("", "13.5"),
        ("assert torch.version.cuda == nvcc()", "13.0"),
    ] {
        let script = format!("from torch.utils.cpp_extension import CUDAExtension\n{test}\n");
        sandbox.write("setup.py", script);
        let report = sandbox.run(0, "build --gpu 3070").stdout;
        assert_has(&report, &[&format!("Toolkit  CUDA {release}")]);
    }
}
