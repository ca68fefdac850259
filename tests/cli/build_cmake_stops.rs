//! CMake projects that stop while they are configured. Each cure is followed, and then it builds.

use crate::build_old_projects::stops;
use crate::sandbox::{Sandbox, assert_has, each};
use crate::tools;

fn project(least: &str, commands: &str) -> Sandbox {
    let sandbox = Sandbox::with_kernel();
    let lists = format!(
        "cmake_minimum_required(VERSION {least})\nproject(p CXX CUDA)\n{commands}\nadd_library(k SHARED k.cu)\n"
    );
    sandbox.write("CMakeLists.txt", lists);
    sandbox
}

#[test]
fn the_option_that_leads_to_a_stop_is_named() {
    let options = "option(WITH_PLOTS \"\" ON)\noption(WITH_CUDA \"\" ON)";
    for step in [
        "find_package(Rare REQUIRED)",
        "include(absent.cmake)",
        "add_subdirectory(plots)",
    ] {
        let sandbox = project(
            "3.18",
            &format!("{options}\nif(WITH_PLOTS)\nif(WITH_CUDA)\n{step}\nendif()\nendif()"),
        );
        sandbox.write(
            "plots/CMakeLists.txt",
            "find_package(\n  SWIG 99 REQUIRED)\n",
        );
        stops(&sandbox, "", "`-DWITH_PLOTS=OFF`");
        sandbox.run(0, "build --gpu 3070 -DWITH_PLOTS=OFF");
    }
    for step in [
        "else()\ninclude(absent.cmake)\nendif()",
        "endif()\ninclude(absent.cmake)",
        "endif()\nset(WITH_PLOTS ON)\nif(WITH_PLOTS)\ninclude(absent.cmake)\nendif()",
    ] {
        let sandbox = project(
            "3.18",
            &format!("option(WITH_PLOTS \"\" OFF)\nif(WITH_PLOTS)\n{step}"),
        );
        let report = sandbox.json(1, "build --gpu 3070");
        assert!(!report["findings"].to_string().contains("WITH_PLOTS"));
        assert_has(&report["findings"].to_string(), &["needs `absent.cmake`"]);
    }
}

#[test]
fn a_package_that_is_installed_is_not_named_for_installing() {
    if !tools::has(&["dpkg-query"]) || !std::path::Path::new("/usr/include/zlib.h").exists() {
        return tools::skip("the test", "Debian's zlib1g-dev");
    }
    let sandbox = project(
        "3.18",
        "find_library(Z z9)\nif(NOT Z)\nmessage(FATAL_ERROR \"Could not find zlib\")\nendif()",
    );
    let findings = &sandbox.json(1, "build --gpu 3070")["findings"];
    assert_has(
        each(findings, "fix")[0],
        &["CMakeLists.txt:5", "`/usr/include`"],
    );
    assert!(!findings.to_string().contains("apt install"));
}

#[test]
fn the_libraries_of_a_conanfile_are_installed_by_the_line_that_is_printed() {
    let conan = tools::from_pip("conan-2.36.0", "install conan==2.36.0 --target");
    for layout in ["", "[layout]\ncmake_layout\n"] {
        let mut sandbox = project("3.18", "find_package(waves REQUIRED)");
        sandbox.add_to_path(&conan.join("bin"));
        sandbox.set("PYTHONPATH", &conan);
        sandbox.write(
            "conanfile.txt",
            format!("[requires]\nwaves/1.0\n[generators]\nCMakeDeps\n{layout}"),
        );
        sandbox.write("../waves/conanfile.py", "from conan import ConanFile\nclass Waves(ConanFile):\n    name, version = 'waves', '1.0'\n");
        sandbox.shell("conan remote remove '*'; conan export ../waves");
        let findings = &sandbox.json(1, "build --gpu 3070")["findings"];
        let parts: Vec<_> = each(findings, "fix")[0].split('`').collect();
        sandbox.shell(parts[5]);
        let options = parts[3].replace("$PWD", &sandbox.path("").to_string_lossy());
        sandbox.run(0, &format!("build --gpu 3070 {options}"));
    }
}

#[test]
fn a_newer_cmake_is_fetched_and_then_serves_later_builds() {
    let mut sandbox = project("3.31", "");
    sandbox.add_to_path(&tools::old_cmake("3.17.3"));
    sandbox.set("ARCHFIT_CACHE_DIR", sandbox.outside("cache"));
    stops(&sandbox, "", "--install-toolkit");
    sandbox.run(0, "build --gpu 3070 --install-toolkit");
    let report = sandbox.json(0, "build --gpu t4");
    sandbox.shell(&format!(
        "touch k.cu; {}",
        report["rebuild"].as_str().unwrap()
    ));
    assert_has(&sandbox.codes("build/libk.so"), &["sm_75"]);
}

#[test]
fn a_standard_that_cmake_has_no_flag_for_asks_for_a_newer_one() {
    let mut sandbox = project(
        "3.18",
        "set(CMAKE_CUDA_STANDARD 23)\nset(CMAKE_CUDA_STANDARD_REQUIRED ON)",
    );
    sandbox.add_to_path(&tools::old_cmake("3.25.2"));
    sandbox.set("ARCHFIT_CACHE_DIR", sandbox.outside("cache"));
    stops(&sandbox, "", "--install-toolkit");
}

#[test]
fn a_policy_that_cmake_does_not_know_asks_for_a_newer_one() {
    let sandbox = project("3.18", "cmake_policy(SET CMP9999 NEW)");
    stops(&sandbox, "", "install the newest");
}

#[test]
fn a_package_manager_is_named_only_for_what_it_lists() {
    let sandbox = project("3.18", "find_package(rare_waves REQUIRED)");
    sandbox.write("vcpkg.json", r#"{"dependencies": ["rare-waves"]}"#);
    stops(&sandbox, "", "vcpkg install");
    stops(
        &sandbox,
        "-DCMAKE_TOOLCHAIN_FILE=/dev/null",
        "apt-file search",
    );
    sandbox.write("vcpkg.json", r#"{"dependencies": ["fmt"]}"#);
    stops(&sandbox, "", "apt-file search");
}

#[test]
fn presets_for_a_newer_cmake_ask_for_that() {
    let mut sandbox = project("3.18", "");
    sandbox.add_to_path(&tools::old_cmake("3.25.2"));
    sandbox.set("ARCHFIT_CACHE_DIR", sandbox.outside("cache"));
    sandbox.write(
        "CMakePresets.json",
        r#"{"version": 3, "cmakeMinimumRequired": {"major": 3, "minor": 26},
        "configurePresets": [{"name": "default", "binaryDir": "${sourceDir}/build"}]}"#,
    );
    stops(&sandbox, "", "--install-toolkit");
}

#[test]
fn a_library_that_exports_cudas_headers_builds_and_installs() {
    for (search, headers) in [
        ("CUDA", "${CUDA_INCLUDE_DIRS}"),
        ("CUDAToolkit", "${CUDAToolkit_BIN_DIR}/../include"),
    ] {
        let commands = format!(
            "find_package({search} REQUIRED)\nadd_library(own INTERFACE)\ntarget_include_directories(own INTERFACE {headers})\n\
             install(TARGETS own EXPORT own)\ninstall(EXPORT own DESTINATION lib)"
        );
        let sandbox = project("3.18", &commands);
        sandbox.run(0, "build --gpu 3070");
        sandbox.shell("cmake --install build --prefix ../installed");
        assert!(
            !sandbox
                .read("../installed/lib/own.cmake")
                .contains("/project/")
        );
    }
}

#[test]
fn an_error_in_writing_the_build_files_is_quoted() {
    let commands = "message(STATUS \"Plots not found\")\nadd_library(own INTERFACE)\n\
        target_include_directories(own INTERFACE ${CMAKE_SOURCE_DIR})\ninstall(TARGETS own EXPORT own)\ninstall(EXPORT own DESTINATION lib)";
    let report = project("3.18", commands).json(1, "build --gpu 3070");
    assert_has(
        &report["findings"].to_string(),
        &["stops at CMakeLists.txt", "INTERFACE_INCLUDE_DIRECTORIES"],
    );
}

#[test]
fn an_option_in_a_scripts_help_is_not_taken_for_the_one_that_it_lacks() {
    let commands = "message(STATUS \"Help:\\n  To add flags, set `EXTRA_FLAGS`\\nModels: omp;cuda;hip\")\n\
        message(FATAL_ERROR \"MODEL is unspecified\")";
    stops(&project("3.18", commands), "", "`-DMODEL=cuda`");
}

#[test]
fn a_library_that_is_linked_though_not_found_is_known_by_its_search() {
    let search = |name| format!("find_library(THE_LIB {name})\nlink_libraries(${{THE_LIB}})");
    let sandbox = project("3.18", &search("librare.so"));
    let report = sandbox.json(1, "build --gpu 3070");
    assert_has(&report["findings"].to_string(), &["finds no `rare`"]);
    project("3.18", &search("cudart_static")).run(0, "build --gpu 3070");
    project("3.18", &search("gomp")).run(0, "build --gpu 3070");
}

#[test]
fn the_systems_opencv_is_not_named_for_its_cuda_modules() {
    let sandbox = project(
        "3.18",
        "message(FATAL_ERROR \"Could NOT find OpenCV (missing: cudev cudawarping)\")",
    );
    let findings = &sandbox.json(1, "build --gpu 3070")["findings"];
    assert_eq!(each(findings, "fix").len(), 1);
    assert_has(
        each(findings, "fix")[0],
        &["OpenCV that was built with CUDA"],
    );
}

#[test]
fn a_variable_for_the_toolkits_folder_is_set_when_it_is_asked_for() {
    let test = "if(NOT EXISTS $ENV{CUDA_ROOT}/bin/nvcc)\nmessage(FATAL_ERROR \"CUDA_ROOT environment variable is REQUIRED\")\nendif()";
    project("3.18", test).run(0, "build --gpu 3070");
}

#[test]
fn mixed_forms_of_linking_are_named() {
    let lists = "add_library(both SHARED k.cu)\ntarget_link_libraries(both m)\ntarget_link_libraries(both PUBLIC dl)";
    let sandbox = project("3.18", lists);
    stops(&sandbox, "", "Write PUBLIC");
    sandbox.replace("CMakeLists.txt", "both m", "both PUBLIC m");
    sandbox.run(0, "build --gpu 3070");
}

#[test]
fn a_part_that_is_packaged_apart_is_named() {
    let lacks_parts = "message(FATAL_ERROR \"Could NOT find Boost (missing: timer)\")";
    let lacks_program = "message(FATAL_ERROR \"The imported target references the file\\n   \\\"/usr/bin/rare-tool\\\"\\nbut this file does not exist.\")";
    for (commands, missed) in [
        (lacks_parts, "libboost-all-dev"),
        (lacks_program, "`rare-tool`"),
        ("message(FATAL_ERROR \"METIS not found\")", "libmetis-dev"),
    ] {
        let sandbox = project("3.18", commands).without_packages();
        assert_has(
            &sandbox.json(1, "build --gpu 3070")["findings"][0].to_string(),
            &[missed],
        );
    }
}

#[test]
fn a_compiler_that_fails_is_not_called_missing() {
    stops(
        &project("3.18", ""),
        "-DCMAKE_CXX_FLAGS=-fno-such-option",
        "Take it out",
    );
}

#[test]
fn the_toolkits_own_packages_are_found() {
    let commands =
        "find_package(Thrust REQUIRED)\nthrust_create_target(Thrust)\nlink_libraries(Thrust)";
    let sandbox = project("3.21", commands);
    sandbox.run(0, "build --gpu 3070");
    assert_eq!(sandbox.codes("build/libk.so"), "compute_86 sm_86");
}

#[test]
fn a_source_whose_language_is_off_is_named() {
    let sandbox = Sandbox::with_kernel();
    let lists = "cmake_minimum_required(VERSION 3.18)\nproject(p CUDA)\nadd_executable(app main.cu k.cu host.cpp)\n";
    sandbox.write("CMakeLists.txt", lists);
    sandbox.write("main.cu", "int host();\nint main() { return host(); }\n");
    sandbox.write("host.cpp", "int host() { return 0; }\n");
    stops(
        &sandbox,
        "",
        "add `CXX` to the languages of `project` at CMakeLists.txt:2",
    );
    sandbox.replace("CMakeLists.txt", "p CUDA", "p CUDA CXX");
    sandbox.run(0, "build --gpu 3070");
    sandbox.replace("CMakeLists.txt", " host.cpp", "");
    stops(&sandbox, "", "Add that file to the program's sources");
}

#[test]
fn a_header_that_an_include_folder_was_searched_for_is_named() {
    let commands = "find_path(RARE_DIR rare_plots.h)\nadd_library(j SHARED k.cu)\ntarget_include_directories(j PRIVATE ${RARE_DIR})";
    let report = project("3.18", commands).json(1, "build --gpu 3070");
    assert_has(each(&report["findings"], "cause")[0], &["`rare_plots.h`"]);
}

#[test]
fn the_torch_that_pip_has_installed_is_found_if_it_is_for_the_toolkits_major() {
    let wheel = tools::wheel("torch==2.16.0", "manylinux_2_28_x86_64", "3.12");
    // CMake only looks whether the libraries are there, and they would take a gigabyte.
    let packages = tools::cached("torch-2.16.0-cmake", |folder| {
        let extract = "import os, sys, zipfile\nz = zipfile.ZipFile(sys.argv[1]); os.chdir(sys.argv[2])\n\
            z.extractall('.', [n for n in z.namelist() if n.startswith(('torch/share/cmake/', 'torch/version.py'))])\n\
            for n in ['torch/lib', 'torch/include/torch/csrc/api/include']: os.makedirs(n)\n\
            for n in z.namelist():\n  if os.path.dirname(n) == 'torch/lib' and n[-1] != '/': open(n, 'w')";
        let mut python = std::process::Command::new("python3");
        tools::stdout(python.args(["-c", extract, &wheel]).arg(folder));
    });
    let mut sandbox = project("3.18", "find_package(Torch REQUIRED)");
    sandbox.set("PYTHONPATH", &packages);
    if let Some(toolkit) = tools::cuda_12() {
        let older = format!("--cuda '{}'", toolkit.path.display());
        stops(&sandbox, &older, "It is part of PyTorch");
    }
    let newest = format!("--cuda '{}'", tools::cuda_13().path.display());
    sandbox.run(0, &format!("build --gpu 3070 {newest}"));
    assert_has(
        &sandbox.read("build/CMakeCache.txt"),
        &["torch/share/cmake/Torch"],
    );
    assert_has(&sandbox.codes("build/libk.so"), &["sm_86"]);
}

#[test]
fn the_option_for_a_test_that_does_not_compile_is_named() {
    for step in ["add_subdirectory(tests)", "add_executable(t tests/t.cpp)"] {
        let commands = format!("option(GPU_TESTS \"\" ON)\nif(GPU_TESTS)\n{step}\nendif()");
        let sandbox = project("3.18", &commands);
        if step.contains("subdirectory") {
            sandbox.write(
                "tests/CMakeLists.txt",
                "file(GLOB ALL *.cpp)\nadd_executable(t ${ALL})\n",
            );
        }
        sandbox.write("tests/t.cpp", "int main() { 1 = 2; }\n");
        stops(&sandbox, "", "`-DGPU_TESTS=OFF`");
        sandbox.run(0, "build --gpu 3070 -DGPU_TESTS=OFF");
    }
}
