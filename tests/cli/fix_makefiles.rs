//! `fix` on plain Makefiles. Real make and nvcc then build, and cuobjdump reads the result.

use crate::sandbox::{Sandbox, assert_has, assert_snapshot, case, each, encodings};
use crate::tools;

const TWO: &str = "--gpu 3070,5090";
const TWO_CODES: &str = "compute_120 sm_120 sm_86";
const RULE: &str = "k.o: k.cu\n\tnvcc $(FLAGS) -c $< -o $@\n";

fn project(makefile: &str) -> Sandbox {
    let sandbox = Sandbox::with_kernel();
    sandbox.write("Makefile", makefile.replace("RULE", RULE));
    sandbox
}

#[test]
fn each_shape_of_makefile_then_builds_the_named_gpus_alone() {
    for makefile in [
        // darknet
        "GPU=0\nHALF=1\nARCH= -gencode arch=compute_30,code=sm_30 \\\n  -gencode arch=compute_50,code=[sm_50,compute_50]\n\
         ifeq ($(HALF), 1)\nARCH+= -gencode arch=compute_70,code=[sm_70,compute_70]\nendif\n\
         ifeq ($(GPU), 1)\nOBJ=k.o\nendif\nall: $(OBJ)\n%.o: %.cu\n\tnvcc $(ARCH) -c $< -o $@\n",
        // CUDA's samples
        "ifeq ($(BOARD),1)\nSMS ?= 53\nelse\nSMS ?= 35 50\nendif\nifeq ($(FLAGS),)\n\
         $(foreach n,$(SMS),$(eval FLAGS += -gencode arch=compute_$(n),code=sm_$(n)))\nTOP := $(lastword $(sort $(SMS)))\n\
         FLAGS += -gencode arch=compute_$(TOP),code=compute_$(TOP)\nendif\nRULE",
        "SMS = 35\n$(foreach n,$(SMS),$(eval FLAGS += -gencode arch=compute_$(n),code=sm_$(n)))\nRULE",
        "k.o: k.cu\n\t@echo 'use -arch=sm_35 on Kepler'; nvcc -O2 \\\n\t  -arch sm_35 -c $< -o $@\n",
        "NVFLAGS = -O2\nifneq ($(SM),)\n  NVFLAGS += -arch=sm_$(SM)\nendif\nFLAGS = $(NVFLAGS)\nRULE",
        "override FLAGS += -O2 --gpu-architecture=compute_35 --gpu-code=sm_35\nRULE",
        "A = -arch=sm_35\nB = -gencode=arch=compute_50,code=sm_50\nk.o: k.cu\n\tnvcc $(A) -O2 $(B) -c $<\n",
        "k.o: FLAGS += -arch=native\nRULE",
        "define COMPILE\nnvcc -arch=sm_35 -c $1\nendef\nk.o: k.cu\n\t$(call COMPILE,$<)\n",
        "CC = nvcc\nMAC = -arch x86_64\nk.o: k.cu\n\t$(CC) -c $<\n",
        "k.o: k.cu ; nvcc -c $<\n",
        "FLAGS = -arch=sm_35\nk.o: FLAGS = -O0\nRULE",
        "FLAGS = -arch=sm_35\nall:\n\t$(MAKE) k.o FLAGS=\"-O0 -g\"\nRULE",
        "FLAGS = -arch=sm_35\nall:\n\t$(MAKE) FLAGS=-O0 k.o\nRULE",
        "define COMPILE\nnvcc -c $1\nendef\nk.o: k.cu\n\t$(call COMPILE,$<)\na.o:\n\tnvcc -arch=sm_35 -c a.cu\n",
        "NVCC = nvcc\ndefine FOR\n$1.o: $1.cu\n\t$$(NVCC) -c $$<\nendef\n$(eval $(call FOR,k))\n",
        "NVCC = nvcc\nall:\n\t$(foreach f,k,$(NVCC) -c $(f).cu;)\na.o:\n\tnvcc -arch=sm_35 -c a.cu\n",
        "KIND = old\nFLAGS_old = -arch=sm_35\nFLAGS = $(FLAGS_$(KIND))\nRULE",
    ] {
        let sandbox = project(makefile);
        sandbox.fix_and_rebuild(TWO);
        assert_eq!(
            sandbox.codes("k.o"),
            TWO_CODES,
            "{}",
            sandbox.read("Makefile")
        );
    }
}

#[test]
fn a_list_in_a_file_that_a_sub_make_includes_is_edited_and_its_pieces_are_not() {
    let sandbox = project("all:\n\t$(MAKE) -C src\n");
    let pieces = "OLD = -gencode=arch=compute_35,code=sm_35\nPTX = -gencode=arch=compute_35,code=compute_35\n";
    let choice = "ifeq ($(shell echo 13),13)\n  NVCC_GENCODE ?= $(OLD) $(PTX)\nelse\n  NVCC_GENCODE ?= $(OLD)\nendif\n";
    sandbox.write(
        "makefiles/common.mk",
        format!("CUDA_HOME ?= /nowhere\n{pieces}{choice}FLAGS := -O2 $(NVCC_GENCODE)\n"),
    );
    sandbox.write("src/Makefile", "TOP := ..\ninclude $(TOP)/makefiles/common.mk\nk.o: ../k.cu\n\t$(CUDA_HOME)/bin/nvcc $(FLAGS) -c $<\n");
    sandbox.write("unused/Makefile", "a:\n\tnvcc -arch=sm_35 a.cu\n");
    let json = sandbox.fix_and_rebuild(TWO);
    assert_eq!(each(&json["edits"], "path"), ["makefiles/common.mk"]);
    assert_eq!(sandbox.codes("src/k.o"), TWO_CODES);
    let common = sandbox.read("makefiles/common.mk");
    assert!(common.contains(pieces) && !common.contains(tools::cuda_13().path.to_str().unwrap()));
}

#[test]
fn make_then_runs_exactly_these_commands() {
    for (makefile, commands) in [
        (
            "a:\n\tnvcc -arch=sm_35 -c a.cu && nvcc -arch=sm_35 -dlink a.o -o l.o\n",
            "nvcc G -c a.cu && nvcc G -dlink a.o -o l.o",
        ),
        (
            "a:\n\tnvcc -c a.cu; nvcc -c b.cu\n",
            "nvcc G -c a.cu; nvcc G -c b.cu",
        ),
        (
            "a:\n\tnvcc -arch=sm_35 -rdc=true -c a.cu\n\tnvcc a.o -o a\n",
            "nvcc G -rdc=true -c a.cu\nnvcc G a.o -o a",
        ),
        (
            "a:\n\tnvcc -arch=sm_35 -c a.cu\n\tnvcc -x cu -c b.cpp\n\tnvcc a.o -o a\n",
            "nvcc G -c a.cu\nnvcc G -x cu -c b.cpp\nnvcc a.o -o a",
        ),
        (
            "ifdef FAST\nCC=nvcc\nCFLAGS=-arch=sm_35 -x cu\nelse\nCC=g++\nendif\na:\n\t$(CC) -c b.cpp $(CFLAGS)\n",
            "g++ -c b.cpp",
        ),
        (
            "C := $(shell which nvcc 2>/dev/null)\na:\n\t$(C) -c a.cu\n",
            "nvcc G -c a.cu",
        ),
        ("BUILD = nvcc a.cu\na:\n\t$(BUILD)\n", "nvcc a.cu G"),
        (
            "PAIR := arch=compute_35,code=sm_35\na:\n\tnvcc -gencode $(PAIR) -c a.cu\n",
            "nvcc G -c a.cu",
        ),
        (
            "USE_CUDA ?= no\na:\nifeq ($(USE_CUDA),yes)\n\tnvcc -c a.cu\nendif\n",
            "nvcc G -c a.cu",
        ),
        ("a:\nifdef gpu\n\tnvcc -c a.cu\nendif\n", "nvcc G -c a.cu"),
        (
            "CUDA = /nowhere/cuda-8.0\na:\n\t$(CUDA)/bin/nvcc -c a.cu\n",
            "nvcc G -c a.cu",
        ),
        (
            "a:\n\t@$(MAKE) -f child.mk SM=35\n",
            "make -f child.mk SM=86\nnvcc -arch=sm_86 -c a.cu",
        ),
        (
            "export SM = 35\na:\n\t@$(MAKE) -f child.mk\n",
            "make -f child.mk\nnvcc -arch=sm_86 -c a.cu",
        ),
    ] {
        let mut sandbox = project(makefile);
        sandbox.set("MAKEFLAGS", "--dry-run --no-print-directory");
        sandbox.write("child.mk", "SM ?= 30\na:\n\tnvcc -arch=sm_$(SM) -c a.cu\n");
        let json = sandbox.json(0, "fix --gpu 3070");
        sandbox.run(0, "fix --gpu 3070 --check");
        let printed = tools::stdout(
            sandbox
                .command("sh")
                .args(["-c", json["rebuild"][0].as_str().unwrap()]),
        );
        let printed = printed.replace(&format!("{}/bin/", tools::cuda_13().path.display()), "");
        let flags = "-gencode arch=compute_86,code=sm_86 -gencode arch=compute_86,code=compute_86";
        assert_eq!(printed.trim().replace(flags, "G"), commands, "{makefile}");
    }
}

#[test]
fn a_parameter_stays_where_it_can_say_the_plan() {
    let sandbox = project("SM ?= 35\nFLAGS = -arch=sm_$(SM) -DSM=$(SM)\nRULE");
    sandbox.fix_and_rebuild("--gpu 3070");
    assert_snapshot("kept_parameter", sandbox.read("Makefile"));
    assert_eq!(sandbox.codes("k.o"), "compute_86 sm_86");
    assert_snapshot(
        "bypassed_parameter",
        &sandbox.fix_and_rebuild(TWO)["warnings"],
    );
    assert_eq!(sandbox.codes("k.o"), TWO_CODES);
}

#[test]
fn objects_do_not_outlive_a_fix_or_an_undo() {
    let sandbox = project("FLAGS = -arch=sm_75\nRULE");
    for (command, codes) in [
        ("flags --gpu t4", "compute_75 sm_75"),
        ("fix --gpu 3070", "compute_86 sm_86"),
        ("undo", "compute_75 sm_75"),
    ] {
        sandbox.run(0, command);
        sandbox.shell("make");
        assert_eq!(sandbox.codes("k.o"), codes);
    }
}

#[test]
fn a_rule_for_ptx_or_a_cubin_gets_one_architecture() {
    let sandbox = project("k.ptx: k.cu\n\tnvcc -ptx -arch=compute_35 $<\n");
    sandbox.fix_and_rebuild(TWO);
    assert_has(&sandbox.read("k.ptx"), &[".target sm_86"]);

    let sandbox = project("FLAGS = -arch=sm_35\nk.cubin: k.cu\n\tnvcc -cubin $(FLAGS) $<\n");
    assert_snapshot(
        "cubin_for_two_gpus",
        sandbox.run(1, &format!("fix {TWO}")).stderr,
    );
    sandbox.fix_and_rebuild("--gpu 3070");
    assert_eq!(sandbox.verdicts(0, "k.cubin --gpu 3070"), "runs");
}

#[test]
fn code_for_one_special_architecture_keeps_it() {
    let sandbox = project("FLAGS = -gencode arch=compute_90a,code=sm_90a\nRULE");
    let before = sandbox.snapshot();
    sandbox.run(0, "fix --gpu h100");
    assert_snapshot(
        "special_architecture",
        sandbox.run(1, "fix --gpu 3070").stderr,
    );
    assert!(before == sandbox.snapshot());

    sandbox.replace("Makefile", "FLAGS =", "FLAGS = -arch=sm_35");
    sandbox.fix_and_rebuild("--gpu a100,h100");
    assert_eq!(sandbox.codes("k.o"), "sm_80 sm_90a");
}

#[test]
fn a_makefile_gets_the_same_edit_however_it_was_saved() {
    let makefile = |flags: &str| format!("# Café\nFLAGS = -O2 {flags} -G\n{RULE}");
    let new = "-gencode arch=compute_86,code=sm_86 -gencode arch=compute_86,code=compute_86";
    for (before, after) in encodings(&makefile("-arch=sm_35"))
        .into_iter()
        .zip(encodings(&makefile(new)))
    {
        let sandbox = Sandbox::new();
        sandbox.write("sub folder/makefile", before);
        sandbox.run(0, "fix --gpu 3070 --cuda 12.4");
        assert_eq!(sandbox.bytes("sub folder/makefile"), after);
    }
}

#[test]
fn the_plan_is_checked_against_the_makefiles_own_toolkit() {
    let sandbox = Sandbox::new();
    let old = sandbox.old_toolkit("cuda", "10.2");
    sandbox.write(
        "Makefile",
        format!("CUDA_PATH ?= {old}\nk.o: k.cu\n\t$(CUDA_PATH)/bin/nvcc -arch=sm_35 -c $<\n"),
    );
    assert_eq!(sandbox.json(0, "fix --gpu t4")["plan"]["cuda"], "10.2");
    sandbox.refuses("fix --gpu 3070", &["CUDA 10.2 does not build yet"]);
}

#[test]
fn makes_built_in_rules_get_the_flags_where_they_have_nvcc_compile_cuda() {
    for makefile in [
        "CXX = nvcc\nCXXFLAGS = -O2 -x cu\nk.so: k.o\n\t$(CXX) -shared $^ -o $@\n",
        "CXX = nvcc\nCXXFLAGS = -x cu\nk.so: k.o\n\t$(CXX) -arch=sm_35 -shared $^ -o $@\n",
        "CXX = nvcc\nk.so: k.o\n\t$(CXX) -shared $^ -o $@\nk.o: CXXFLAGS += -x cu\n",
        "NVCC = nvcc\nCXX := $(NVCC) -x cu\nall: k.o\n",
        "CC = nvcc\nall: k.o\n%.o: %.cu\n\t$(COMPILE.c) $< -o $@\n",
    ] {
        let sandbox = project(makefile);
        if !makefile.contains("%.cu") {
            sandbox.shell("mv k.cu k.cpp");
        }
        sandbox.fix_and_rebuild(TWO);
        assert_eq!(sandbox.codes("k.o"), TWO_CODES, "{makefile}");
    }
}

#[test]
fn finding_no_setting_is_no_success() {
    let mut cases = String::new();
    for makefile in [
        "UNUSED = -arch=sm_35\nall:\n\t./compile.sh\n",
        "app: k.o\n\tnvcc k.o -o app\nk.o: k.cu\n\tsh compile.sh k.cu\n",
        "GPU = 0\nUNUSED = -arch=sm_35\nall:\n\t./compile.sh $(GPU)\n",
    ] {
        let shown = project(makefile).run(1, &format!("fix {TWO}")).stderr;
        cases += &case(makefile, &shown);
    }
    assert_snapshot("no_setting", cases);
}

#[test]
fn lto_is_kept_in_every_spelling() {
    for (compile, link) in [
        ("-arch=sm_75 -lto", "-arch=sm_75 -lto"),
        (
            "-arch=sm_75 --dlink-time-opt",
            "-arch=sm_75 --dlink-time-opt",
        ),
        ("-gencode arch=compute_75,code=lto_75", "-arch=sm_75 -dlto"),
    ] {
        let sandbox = Sandbox::with_kernel();
        let rules = format!(
            "k.so: k.o\n\tnvcc {link} -shared $< -o $@\nk.o: k.cu\n\tnvcc {compile} -Xcompiler -fPIC -dc $<\n"
        );
        sandbox.write("Makefile", rules);
        sandbox.fix_and_rebuild("--gpu a100");
        let images = sandbox.tool("cuobjdump", "-lelf k.so");
        assert!(images.contains("lto.sm_80"), "{compile}: {images}");
    }
}

#[test]
fn the_flags_in_an_options_file_are_fixed() {
    let lists = "cmake_minimum_required(VERSION 3.18)\nproject(p CUDA)\nadd_library(k SHARED k.cu)\ntarget_compile_options(k PRIVATE \"SHELL:-optf ${CMAKE_SOURCE_DIR}/flags/o.txt\")\n";
    let makefile = "DIR = flags\nbuild/libk.so: k.cu\n\tmkdir build; nvcc --options-file $(DIR)/o.txt -shared -Xcompiler -fPIC $< -o $@\n";
    for (name, content) in [("Makefile", makefile), ("CMakeLists.txt", lists)] {
        let sandbox = Sandbox::with_kernel();
        sandbox.write(name, content);
        sandbox.write(
            "flags/o.txt",
            "-O2\n-gencode arch=compute_60,code=sm_60\n-gencode arch=compute_61,code=sm_61 -g\n",
        );
        sandbox.fix_and_rebuild("--gpu a100");
        assert_eq!(sandbox.codes("build/libk.so"), "compute_80 sm_80");
        assert!(sandbox.read("flags/o.txt").ends_with(" -g\n"));
    }
}

#[test]
fn the_link_of_makes_built_in_rule_gets_the_flags_for_relocatable_code() {
    let sandbox = project("CC = nvcc\napp: app.o k.o\n%.o: %.cu\n\t$(CC) -arch=sm_35 -dc $<\n");
    sandbox.write("app.cu", "int main() {}\n");
    sandbox.fix_and_rebuild(TWO);
    assert_has(&sandbox.codes("app"), &["sm_120", "sm_86"]);
}

#[test]
fn files_that_are_included_by_a_pattern_or_a_computed_name_are_edited() {
    for name in ["$(wildcard mk/*.mk)", "mk/*.mk", "mk/$(SYSTEM).mk"] {
        let sandbox = project(&format!(
            "SYSTEM := $(shell echo Linux)\ninclude {name}\nRULE"
        ));
        sandbox.write("mk/Linux.mk", "FLAGS = -arch=sm_35\n");
        sandbox.write("mk/Other.mk", "FLAGS = -arch=sm_30\n");
        sandbox.fix_and_rebuild(TWO);
        assert_eq!(sandbox.codes("k.o"), TWO_CODES, "{name}");
    }
}

#[test]
fn a_step_that_takes_no_gencode_gets_none() {
    for makefile in [
        "k.cubin: k.cu\n\tnvcc -arch=sm_35 -ptx $<\n\tptxas -arch=sm_35 k.ptx -o $@\n",
        "k.cubin: k.cu\n\tnvcc -arch=sm_35 -dc $<\n\tnvlink -arch=sm_35 k.o -o $@\n",
        "FLAGS = -O2 -arch=sm_35\nk.cubin: k.o\n\tg++ $(filter-out -arch%,$(FLAGS)) -xc++ -c /dev/null -o $@\nRULE",
    ] {
        let sandbox = project(makefile);
        sandbox.run(1, &format!("fix {TWO} --dry-run"));
        sandbox.fix_and_rebuild("--gpu 3070");
        assert!(sandbox.path("k.cubin").exists(), "{makefile}");
    }
    // The values for a build without CUDA, and the choice of what to show, are no settings.
    let others = "cpu: CC = g++\ncpu: FLAGS = -O2\nshow:\n\tcuobjdump -arch sm_35 -sass k.o\n";
    let sandbox = project(&format!(
        "CC = nvcc\nFLAGS = -arch=sm_35\nk.o: k.cu\n\t$(CC) $(FLAGS) -c $<\n{others}"
    ));
    sandbox.fix_and_rebuild(TWO);
    assert!(sandbox.read("Makefile").ends_with(others));
}

#[test]
fn what_may_reach_another_compiler_or_make_ptx_keeps_building() {
    for (makefile, target) in [
        (
            "CFLAGS = -arch=sm_75\nk.o: k.cu\n\tnvcc $(CFLAGS) -c $<\nc.o: CFLAGS = -O2\n",
            "c.o",
        ),
        (
            "FLAGS = -arch=sm_75\ndefine run\nnvcc $1 $< -o $@\nendef\nk.o: k.cu\n\t$(call run,-c $(FLAGS))\nk.ptx: k.cu\n\t$(call run,-ptx)\n",
            "k.ptx",
        ),
        (
            "FLAGS = -arch=sm_75\nRULE\nk.ptx: FLAGS = -ptx\nk.ptx: k.cu\n\tnvcc $(FLAGS) $<\n",
            "k.ptx",
        ),
        (
            "NVLINK = nvcc\nFLAGS = -arch=sm_75\nk.so: k.o\n\t$(NVLINK) $(FLAGS) -shared -dlink $< -o $@\nRULE",
            "k.o",
        ),
        (
            "FLAGS = -arch=sm_75\nRULE\nk.d: k.cu\n\tnvcc $(filter-out -arch=%,$(FLAGS)) -M $< -o $@\n",
            "k.d",
        ),
        (
            "FLAGS = -arch=sm_75\nRULE\nhelp:\n\t@echo \"Run: make FLAGS=-G\" | grep -v gencode\n",
            "help",
        ),
    ] {
        let sandbox = project(makefile);
        sandbox.write("c.c", "int c;\n");
        sandbox.fix_and_rebuild(TWO);
        sandbox.shell(&format!("make {target}"));
    }
}
