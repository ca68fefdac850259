//! `fix` on what overrides a CMake cache. Real CMake and nvcc then build, and cuobjdump reads the result.

use crate::sandbox::{Sandbox, assert_has, assert_snapshot, case, each, encodings};
use crate::tools;

const TWO: &str = "--gpu 3070,5090";
const TWO_CODES: &str = "compute_120 sm_120 sm_86";
const LIBRARY: &str = "build/libk.a";

fn project(before: &str, after: &str) -> Sandbox {
    let sandbox = Sandbox::with_kernel();
    let script =
        format!("cmake_minimum_required(VERSION 3.17)\n{before}\nproject(p CUDA)\n{after}\n");
    sandbox.write(
        "CMakeLists.txt",
        script.replace("TARGET!", "add_library(k STATIC k.cu)"),
    );
    sandbox
}

#[test]
fn whatever_hides_the_cache_is_edited() {
    for (before, after) in [
        ("set(CMAKE_CUDA_ARCHITECTURES 35 50)", "TARGET!"),
        (
            "if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES OR NOT PORTABLE)\n set(CMAKE_CUDA_ARCHITECTURES 75)\nendif()",
            "TARGET!",
        ),
        (
            "",
            "add_custom_command(OUTPUT k.o COMMAND ${CMAKE_CUDA_COMPILER} -c ${CMAKE_SOURCE_DIR}/k.cu -o k.o)\n\
          add_library(k STATIC k.o)\nset_target_properties(k PROPERTIES LINKER_LANGUAGE CUDA)",
        ),
        (
            "set(GPUS \"35\" CACHE STRING \"\")",
            "SET(CMAKE_CUDA_ARCHITECTURES ${GPUS})\nlist(APPEND CMAKE_CUDA_ARCHITECTURES 52)\nTARGET!",
        ),
        (
            "if(NOT DEFINED ${CMAKE_CUDA_ARCHITECTURES})\n set(CMAKE_CUDA_ARCHITECTURES 35)\nendif()",
            "TARGET!",
        ),
        (
            "set(OLD 35)",
            "TARGET!\nset_target_properties(k PROPERTIES\n CUDA_ARCHITECTURES \"${OLD}\" CXX_STANDARD 17)",
        ),
        (
            "",
            "TARGET!\nset_property(TARGET k PROPERTY CUDA_ARCHITECTURES 35-real 50)",
        ),
        (
            "",
            "set(CMAKE_CUDA_FLAGS \"${CMAKE_CUDA_FLAGS} -O2 -gencode arch=compute_35,code=sm_35\")\nstring(APPEND CMAKE_CUDA_FLAGS \" -arch=sm_50\")\nTARGET!",
        ),
        (
            "",
            "TARGET!\nset_property(TARGET k PROPERTY CUDA_ARCHITECTURES OFF)\n\
              target_compile_options(k PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-O2 -gencode arch=compute_35,code=sm_35>)",
        ),
        (
            "",
            "set(SMS 35 50)\nforeach(n IN LISTS SMS)\n string(APPEND CMAKE_CUDA_FLAGS \" -gencode arch=compute_${n},code=sm_${n}\")\nendforeach()\nTARGET!",
        ),
        (
            "set(OLD 35)",
            "TARGET!\nset_target_properties(k PROPERTIES CUDA_ARCHITECTURES ${OLD})",
        ),
        (
            "",
            "TARGET!\nset_target_properties(k PROPERTIES CUDA_ARCHITECTURES OFF)",
        ),
        (
            "list(APPEND MINE 35)",
            "TARGET!\nset_property(TARGET k PROPERTY CUDA_ARCHITECTURES ${MINE})",
        ),
        (
            "if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)\nelse()\n list(APPEND CMAKE_CUDA_ARCHITECTURES 61)\nendif()",
            "if(COMPUTE)\n string(APPEND CMAKE_CUDA_FLAGS \" -arch=sm_${COMPUTE}\")\nendif()\nTARGET!",
        ),
    ] {
        let sandbox = project(before, after);
        sandbox.fix_and_rebuild(TWO);
        assert_eq!(
            sandbox.codes(LIBRARY),
            TWO_CODES,
            "{}",
            sandbox.read("CMakeLists.txt")
        );
    }
}

#[test]
fn a_default_is_left_and_only_scripts_that_cmake_reads_are_edited() {
    let default =
        "if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)\n set(CMAKE_CUDA_ARCHITECTURES 35)\nendif()";
    let mut sandbox = project(
        default,
        "list(APPEND CMAKE_MODULE_PATH ${CMAKE_SOURCE_DIR}/cmake)\ninclude(Gpus)\nTARGET!",
    );
    sandbox.add_to_path(&tools::ninja());
    sandbox.set("CMAKE_GENERATOR", "Ninja");
    for script in ["cmake/Gpus.cmake", "unused/CMakeLists.txt"] {
        sandbox.write(script, "set(CMAKE_CUDA_ARCHITECTURES 75)\n");
    }
    sandbox.shell("cmake -B build -DCMAKE_CUDA_ARCHITECTURES=75 '-DCMAKE_CUDA_FLAGS=-O2 -arch=sm_80 -lineinfo'; cmake --build build");
    assert_eq!(
        each(&sandbox.fix_and_rebuild(TWO)["edits"], "path"),
        ["cmake/Gpus.cmake", "build/CMakeCache.txt"]
    );
    assert!(sandbox.path("build/build.ninja").exists());
    assert_eq!(sandbox.codes(LIBRARY), TWO_CODES);
    assert_has(
        &sandbox.read("build/CMakeCache.txt"),
        &["CMAKE_CUDA_FLAGS:STRING=-O2 -lineinfo\n"],
    );
    sandbox.run(0, "build --gpu t4");
    assert_eq!(sandbox.codes(LIBRARY), "compute_75 sm_75");
}

#[test]
fn a_computed_list_is_shown_and_left() {
    let mut cases = String::new();
    for code in [
        "execute_process(COMMAND ./gpus OUTPUT_VARIABLE SM)\nset(CMAKE_CUDA_ARCHITECTURES ${SM})",
        "\nfind_my_gpus(CMAKE_CUDA_ARCHITECTURES)",
        "\nstring(APPEND CMAKE_CUDA_FLAGS \" -arch=sm_${FOUND}\")",
    ] {
        let sandbox = project("", code);
        let before = sandbox.snapshot();
        cases += &case(code, sandbox.run(1, &format!("fix {TWO}")).stderr);
        assert_eq!(sandbox.changed_since(&before), [""; 0]);
    }
    assert_snapshot("computed_list", cases);
}

#[test]
fn the_preset_of_a_build_folder_is_edited_and_others_are_pointed_out() {
    let presets = |value: &str| {
        format!(
            r#"{{"version": 3, "configurePresets": [
  {{"name": "base", "hidden": true, "binaryDir": "${{sourceDir}}/out/${{presetName}}",
   "cacheVariables": {{"CMAKE_CUDA_ARCHITECTURES": {{"type": "STRING", "value": "{value}"}}}}}},
  {{"name": "dev", "inherits": "base"}},
  {{"name": "hopper", "inherits": ["base"], "cacheVariables": {{"CMAKE_CUDA_ARCHITECTURES": "90"}}}}]}}
"#
        )
    };
    let sandbox = project("", "TARGET!");
    sandbox.write("CMakePresets.json", presets("75"));
    sandbox.shell("cmake --preset dev");
    for (before, after) in encodings(&presets("75"))
        .into_iter()
        .zip(encodings(&presets("86-real;120")))
        .rev()
    {
        sandbox.write("CMakePresets.json", before);
        assert_has(
            &sandbox.run(0, &format!("fix {TWO}")).stderr,
            &["`cmake --preset hopper`"],
        );
        assert_eq!(sandbox.bytes("CMakePresets.json"), after);
    }
    sandbox.shell("cmake --preset dev; cmake --build out/dev");
    assert_eq!(sandbox.codes("out/dev/libk.a"), TWO_CODES);
}

#[test]
fn find_cuda_gets_flags_with_either_toolkit() {
    let shapes = [
        "",
        "set(CUDA_NVCC_FLAGS -O2)",
        "set(CUDA_NVCC_FLAGS ${CUDA_NVCC_FLAGS}; -O2 -gencode arch=compute_20,code=sm_20)\nlist(APPEND CUDA_NVCC_FLAGS \"-arch=sm_30\")",
        "cuda_select_nvcc_arch_flags(FOUND Auto)\nlist(APPEND CUDA_NVCC_FLAGS ${FOUND})",
    ];
    for (code, toolkit) in shapes.into_iter().zip(
        tools::all_toolkits()
            .collect::<Vec<_>>()
            .into_iter()
            .cycle(),
    ) {
        let sandbox = Sandbox::with_kernel();
        let head =
            "cmake_minimum_required(VERSION 3.10)\nproject(p C CXX)\nfind_package(CUDA REQUIRED)";
        sandbox.write(
            "CMakeLists.txt",
            format!("{head}\n{code}\ncuda_add_library(k STATIC k.cu)\n"),
        );
        sandbox.fix_and_rebuild(&format!(
            "--gpu t4,3070 --cuda '{}'",
            toolkit.path.display()
        ));
        assert_eq!(
            sandbox.codes(LIBRARY),
            "compute_86 sm_75 sm_86",
            "{}",
            sandbox.read("CMakeLists.txt")
        );
    }
}

#[test]
fn the_list_is_spelled_as_the_projects_cmake_takes_it() {
    let Some(toolkit) = tools::cuda_12() else {
        return;
    };
    // The first knows no such list, and the second no family suffix.
    for (version, gpu, codes) in [
        ("3.17.3", "3070", "compute_86 sm_86"),
        ("3.31.6", "sm_100f", "compute_100 sm_100"),
    ] {
        let mut sandbox = project("", "TARGET!");
        sandbox.add_to_path(&tools::old_cmake(version));
        sandbox.fix_and_rebuild(&format!("--gpu {gpu} --cuda '{}'", toolkit.path.display()));
        assert_has(
            &sandbox.read("build/CMakeCache.txt"),
            &["CMAKE_CUDA_FLAGS:STRING=-gencode"],
        );
        assert_eq!(sandbox.codes(LIBRARY).replace('f', ""), codes);
    }
}

#[test]
fn an_option_that_leaves_cuda_out_is_turned_on_except_beside_a_cuda_build() {
    let sandbox = Sandbox::with_kernel();
    let code = "option(FAST_CUDA \"\" OFF)\nif(FAST_CUDA)\n enable_language(CUDA)\n add_library(k STATIC k.cu)\nendif()";
    sandbox.write(
        "CMakeLists.txt",
        format!("cmake_minimum_required(VERSION 3.18)\nproject(p NONE)\n{code}\n"),
    );
    sandbox.shell("cmake -B build");
    sandbox.fix_and_rebuild(TWO);
    assert_eq!(sandbox.codes(LIBRARY), TWO_CODES);
    sandbox.shell("cmake -B cpu");
    sandbox.run(0, &format!("fix {TWO} --check"));
}

#[test]
fn a_change_of_toolkit_by_fix_keeps_the_options_through_a_plain_rebuild() {
    let Some(old) = tools::cuda_12() else { return };
    let sandbox = project("", "TARGET!");
    sandbox.tool(
        "cmake",
        &format!(
            "-B build '-DCMAKE_CUDA_COMPILER={}' -DMINE=kept",
            old.nvcc.display()
        ),
    );
    sandbox.fix_and_rebuild("--gpu rubin");
    assert_eq!(sandbox.codes(LIBRARY), "compute_107 sm_107");
    assert_has(
        &sandbox.read("build/CMakeCache.txt"),
        &["MINE:UNINITIALIZED=kept"],
    );
}

#[test]
fn a_list_that_the_project_derives_from_the_cache_is_left() {
    let derive = "foreach(sm IN LISTS CMAKE_CUDA_ARCHITECTURES)\n list(APPEND MINE ${sm})\nendforeach()\nlist(APPEND MINE 90-virtual)";
    let sandbox = project(
        "",
        &format!("{derive}\nTARGET!\nset_property(TARGET k PROPERTY CUDA_ARCHITECTURES ${{MINE}})"),
    );
    assert_eq!(
        each(&sandbox.fix_and_rebuild("--gpu 3070")["edits"], "path"),
        ["build/CMakeCache.txt"]
    );
    assert_eq!(sandbox.codes(LIBRARY), "compute_86 compute_90 sm_86");
}

#[test]
fn a_fresh_checkout_is_configured_through_its_only_preset() {
    let preset = r#"{"version": 3, "configurePresets": [{"name": "d", "binaryDir": "out/d", "toolchainFile": "gpus.cmake",
        "environment": {"CUDAARCHS": "75"}, "cacheVariables": {"MINE": "kept"}}]}"#;
    for is_built in [false, true] {
        let sandbox = project("", "TARGET!");
        sandbox.write("CMakePresets.json", preset);
        sandbox.write("gpus.cmake", "set(CMAKE_CUDA_ARCHITECTURES 80)\n");
        if is_built {
            drop(sandbox.run(0, &format!("build {TWO}")))
        } else {
            drop(sandbox.fix_and_rebuild(TWO))
        }
        assert_eq!(sandbox.codes("out/d/libk.a"), TWO_CODES);
        assert_has(&sandbox.read("out/d/CMakeCache.txt"), &["=kept"]);
    }
}

#[test]
fn undo_tells_cmakes_writing_of_a_cache_from_the_users() {
    let sandbox = project("set(CMAKE_CUDA_ARCHITECTURES 75)", "TARGET!");
    let original = sandbox.snapshot();
    sandbox.fix_and_rebuild(TWO);
    assert_snapshot("undo_keeps_the_cache", sandbox.run(0, "undo").stdout);
    assert_eq!(sandbox.changed_since(&original), [""; 0]);

    sandbox.shell("cmake -B build -U CMAKE_CUDA_ARCHITECTURES");
    let cache = sandbox.read("build/CMakeCache.txt");
    sandbox.fix_and_rebuild("--gpu a100");
    let configured = sandbox.read("build/CMakeCache.txt");
    sandbox.shell("cmake -B build -DMINE=1");
    sandbox.refuses("undo", &["CMakeCache.txt", "--force"]);
    sandbox.write("build/CMakeCache.txt", configured);
    sandbox.run(0, "undo");
    assert_eq!(sandbox.read("build/CMakeCache.txt"), cache);
}

#[test]
fn a_value_that_a_script_computes_over_the_cache_is_named() {
    const TORCH: &str =
        "find_package(Torch)\nset(TORCH_CUDA_ARCH_LIST ${CMAKE_CUDA_ARCHITECTURES})";
    let mut cases = String::new();
    for (before, command) in [
        (
            TORCH,
            r#"list(TRANSFORM TORCH_CUDA_ARCH_LIST REPLACE "([0-9])([0-9])" "\\1.\\2")"#,
        ),
        ("", "list(REMOVE_ITEM CMAKE_CUDA_ARCHITECTURES 120)"),
        (
            "",
            r#"string(REPLACE "." "" CMAKE_CUDA_ARCHITECTURES "${FOUND}")"#,
        ),
        (
            "set(MY 80)\nset(CMAKE_CUDA_ARCHITECTURES ${MY})\nmacro(pick_some_gpus out)\nendmacro()",
            "pick_some_gpus(MY)",
        ),
        ("", "unset(CMAKE_CUDA_ARCHITECTURES CACHE)"),
    ] {
        let sandbox = project(before, &format!("{command}\nTARGET!"));
        let obstacles = sandbox.json(1, "fix --gpu 5090")["obstacles"].take();
        cases += &case(command, &obstacles);
    }
    assert_snapshot("computed_over_the_cache", cases);
    let sandbox = project(
        "",
        "list(REMOVE_DUPLICATES CMAKE_CUDA_ARCHITECTURES)\nstring(REPLACE \";\" \" \" SHOWN \"${CMAKE_CUDA_ARCHITECTURES}\")\nTARGET!",
    );
    sandbox.fix_and_rebuild(TWO);
    assert_eq!(sandbox.codes(LIBRARY), TWO_CODES);
}

#[test]
fn find_cudas_own_selection_gives_way_to_flags_for_gpus_that_it_refuses() {
    let sandbox = Sandbox::with_kernel();
    sandbox.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.17)\nproject(p CXX)\nfind_package(CUDA REQUIRED)\ncuda_select_nvcc_arch_flags(ARCH_FLAGS 7.5)\n\
         list(APPEND CUDA_NVCC_FLAGS ${ARCH_FLAGS})\ncuda_add_library(k STATIC k.cu)\n",
    );
    sandbox.run(0, &format!("build {TWO}"));
    assert_eq!(sandbox.codes(LIBRARY), TWO_CODES);
    sandbox.run(0, &format!("fix {TWO} --check"));
}

#[test]
fn a_presets_macros_are_expanded_and_its_environment_is_edited() {
    let mut cases = String::new();
    for folder in [
        "${fileDir}/out",
        "$env{OUT}",
        "${sourceDir}/$penv{NOT_SET}out",
    ] {
        let sandbox = project("", "TARGET!");
        let presets = serde_json::json!({"version": 4, "configurePresets": [
            {"name": "base", "hidden": true, "environment": {"CUDAARCHS": "75", "OUT": "${sourceDir}/out"}},
            {"name": "default", "inherits": "base", "binaryDir": folder},
            {"name": "other", "binaryDir": "other"},
        ]});
        sandbox.write("CMakePresets.json", presets.to_string());
        sandbox.run(0, &format!("fix {TWO}"));
        assert!(sandbox.path("out/CMakeCache.txt").exists(), "{folder}");
        cases += &case(folder, sandbox.read("CMakePresets.json"));
    }
    assert_snapshot("preset_environment", cases);
}

#[test]
fn an_option_for_cuda_is_turned_on_though_it_only_guards_a_subfolder() {
    let sandbox = Sandbox::with_kernel();
    let top = "option(BUILD_CUDA \"\" OFF)\nif(BUILD_CUDA)\n add_subdirectory(gpu)\nendif()";
    sandbox.write(
        "CMakeLists.txt",
        format!("cmake_minimum_required(VERSION 3.18)\nproject(p NONE)\n{top}\n"),
    );
    sandbox.write(
        "gpu/CMakeLists.txt",
        "enable_language(CUDA)\nadd_library(k STATIC ../k.cu)\n",
    );
    sandbox.run(0, &format!("build {TWO}"));
    assert_eq!(sandbox.codes("build/gpu/libk.a"), TWO_CODES);
}

#[test]
fn find_cuda_beside_the_language_is_told_of_the_toolkit() {
    let sandbox = project(
        "",
        "enable_language(CXX)\nfind_package(CUDA REQUIRED)\nTARGET!",
    );
    sandbox.run(0, "fix --gpu 3070");
    let entry = format!(
        "CUDA_TOOLKIT_ROOT_DIR:PATH={}",
        tools::cuda_13().path.display()
    );
    assert_has(&sandbox.read("build/CMakeCache.txt"), &[&entry]);
    sandbox.fix_and_rebuild("--gpu 3070");
}

#[test]
fn a_target_of_ptx_is_fixed_for_one_gpu_and_reported_for_two() {
    let sandbox = project(
        "",
        "add_library(k OBJECT k.cu)\nset_property(TARGET k PROPERTY CUDA_PTX_COMPILATION ON)",
    );
    assert_has(
        &sandbox.run(1, &format!("fix {TWO} --dry-run")).stderr,
        &["CMakeLists.txt:5", "name one GPU"],
    );
    sandbox.fix_and_rebuild("--gpu 3070");
}

#[test]
fn the_cache_of_an_old_cmake_from_another_machine_leaves_scripts_that_work_without_it() {
    let sandbox = project(
        "",
        "TARGET!\nset_property(TARGET k PROPERTY CUDA_ARCHITECTURES 35)",
    );
    let cache = "CMAKE_CUDA_COMPILER:FILEPATH=/old/nvcc\nCMAKE_CACHEFILE_DIR:INTERNAL=/elsewhere/build\n\
        CMAKE_CACHE_MAJOR_VERSION:INTERNAL=3\nCMAKE_CACHE_MINOR_VERSION:INTERNAL=16\n";
    sandbox.write("build/CMakeCache.txt", cache);
    assert_has(
        &sandbox.run(0, &format!("fix {TWO}")).stderr,
        &["was made in `/elsewhere/build`"],
    );
    sandbox.shell("rm -r build; cmake -B build && cmake --build build");
    assert_eq!(sandbox.codes(LIBRARY), TWO_CODES);
}
