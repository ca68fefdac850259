//! `slim` on what real nvcc and real linkers make, with cuobjdump, readelf and the loader as judges.

use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use serde_json::Value;

use crate::rewritten::{SEVERAL, assert_sound, build, size};
use crate::samples::{self, wheel};
use crate::sandbox::{Sandbox, assert_has, assert_snapshot, each};
use crate::{oracle, tools};

#[track_caller]
fn slim(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox.json(0, &format!("slim {arguments}"))["files"][0].take()
}

#[test]
fn libraries_and_programs_of_each_kind_get_shorter_and_still_load() {
    let sandbox = Sandbox::new();
    for (name, link) in [
        ("rela.so", "-shared"),
        ("relr.so", "-shared -Wl,-z,pack-relative-relocs"),
        ("merged.so", "-shared -Wl,-z,noseparate-code"),
        ("pie", "-pie"),
        ("fixed", "-no-pie"),
    ] {
        build(&sandbox, name, SEVERAL, link);
        let (input, small) = (sandbox.bytes(name), format!("small-{name}"));
        let planned = slim(&sandbox, &format!("{name} --gpu 3070 --dry-run"));
        let file = slim(&sandbox, &format!("{name} --gpu 3070 --output {small}"));
        assert!(
            file == planned && file["method"] == "cut" && file["skipped"].is_null(),
            "{file}"
        );
        assert!(
            file["bytes_after"] == size(&sandbox, &small)
                && size(&sandbox, &small) + 150_000 < size(&sandbox, name)
        );
        assert_eq!(sandbox.codes(&small), "sm_86");
        assert_sound(&sandbox, &small, &["sm_86", "sm_86"]);
        assert_eq!(
            sandbox.verdicts(1, &format!("{small} --gpu 3070,4090,t4,h100,5090")),
            "runs runs fails fails fails"
        );
        slim(&sandbox, &format!("{name} --gpu 3070 --output again"));
        assert!(sandbox.bytes("again") == sandbox.bytes(&small) && sandbox.bytes(name) == input);
    }
    assert!(slim(&sandbox, "patched-small-fixed --gpu 3070 --dry-run")["skipped"].is_null());
    // The segment that was split can be shortened again, though no spare header is left.
    slim(&sandbox, "merged.so --gpu t4,3070,5090 --output two.so");
    assert_sound(&sandbox, "two.so", &["sm_75 sm_86 compute_90"; 2]);
    assert_eq!(
        slim(&sandbox, "two.so --gpu t4 --output one.so")["method"],
        "cut"
    );
    assert_sound(&sandbox, "one.so", &["sm_75"; 2]);
}

#[test]
fn where_a_cut_is_not_safe_the_bytes_are_cleared_in_place() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "export.ld",
        "SECTIONS { .nv_fatbin : { first_module = .; *(.nv_fatbin) } } INSERT AFTER .rodata;",
    );
    for link in [
        "-Wl,--build-id=none",
        "-Wl,-T,export.ld",
        "-Wl,-z,max-page-size=0x200000",
    ] {
        build(&sandbox, "k.so", SEVERAL, &format!("-shared {link}"));
        sandbox.shell("objcopy --remove-section .note.gnu.property k.so 2>/dev/null");
        let file = slim(&sandbox, "k.so --gpu t4 --output small.so");
        assert!(
            file["method"] == "cleared" && size(&sandbox, "small.so") == size(&sandbox, "k.so"),
            "{link}: {file}"
        );
        assert_eq!(sandbox.codes("small.so"), "sm_75");
        assert_sound(&sandbox, "small.so", &["sm_75"; 2]);
    }
}

#[test]
fn a_device_link_keeps_what_the_driver_would_link_again() {
    let sandbox = Sandbox::new();
    build(&sandbox, "k.so", &format!("-rdc=true {SEVERAL}"), "-shared");
    slim(&sandbox, "k.so --gpu 3070 --output small.so");
    assert_sound(&sandbox, "small.so", &["sm_86"]);
    assert_has(
        &sandbox.run(1, "verify small.so --gpu 5090").stdout,
        &["slim the original again"],
    );
    slim(&sandbox, "k.so --gpu 5090 --output new.so");
    assert_eq!(sandbox.verdicts(1, "new.so --gpu 5090,3070"), "jit fails");
    // nvlink reads fat binaries with NVIDIA's own code, and must not mind the note of what was removed.
    for object in ["scale.o", "run.o"] {
        slim(&sandbox, &format!("{object} --gpu 3070 --output small/"));
    }
    sandbox.nvcc(
        tools::cuda_13(),
        "-arch=sm_86 -dlink small/scale.o small/run.o -o relinked.o",
    );
    assert_eq!(oracle::kernels(&sandbox.path("relinked.o")).len(), 2);
}

#[test]
fn an_object_keeps_what_nvprune_keeps_and_can_be_linked() {
    let sandbox = Sandbox::new();
    build(&sandbox, "k.so", SEVERAL, "-shared");
    assert_eq!(
        slim(&sandbox, "scale.o --gpu t4,3070 --output small.o")["method"],
        "cut"
    );
    sandbox.nvcc(tools::cuda_13(), "-shared small.o -o small.so");
    assert_eq!(
        sandbox.verdicts(1, "small.so --gpu t4,3070,h100"),
        "runs runs fails"
    );
    if tools::has_conda() {
        let nvprune = tools::from_conda("cuda-nvprune=12.9").join("nvprune");
        sandbox.tool(nvprune, "-gencode arch=compute_75,code=sm_75 -gencode arch=compute_86,code=sm_86 scale.o -o pruned.o");
        assert_eq!(
            oracle::images(&sandbox.path("small.o")),
            oracle::images(&sandbox.path("pruned.o"))
        );
    }
}

#[test]
fn each_module_keeps_what_any_driver_would_load_and_never_nothing() {
    let sandbox = Sandbox::with_kernel();
    let code = |kind: &str, arch: &str| format!("-gencode arch=compute_{arch},code={kind}_{arch} ");
    for (flags, gpus, kept) in [
        (
            code("sm", "90") + &code("sm", "90a") + &code("sm", "80"),
            "h100",
            "sm_90a",
        ),
        (
            code("sm", "80") + &code("sm", "86") + &code("compute", "80"),
            "4090",
            "sm_86",
        ),
        (
            code("compute", "75") + &code("compute", "80") + &code("sm", "80"),
            "5090",
            "compute_80",
        ),
        // An Orin takes a desktop's SASS only under a late driver.
        (
            code("sm", "75") + &code("sm", "86") + &code("compute", "80"),
            "sm_87",
            "compute_80 sm_86",
        ),
        (
            code("sm", "75") + &code("sm", "86") + &code("sm", "120") + "--concat",
            "sm_75,sm_120",
            "sm_120 sm_75",
        ),
    ] {
        sandbox.nvcc(tools::cuda_13(), &format!("{flags} -c k.cu"));
        sandbox.shell("c++ -shared k.o -o k.so");
        slim(&sandbox, &format!("k.so --gpu {gpus} --output small.so"));
        assert_eq!(
            oracle::targets(&sandbox.path("small.so")).join(" "),
            kept,
            "{flags}"
        );
    }
    assert_eq!(
        sandbox.verdicts(0, "small.so --gpu t4 --driver 580"),
        "runs"
    );
    // The second module is a feature for newer GPUs. Only the lists that the modules were built for show that.
    sandbox.write(
        "k.so",
        samples::library("a:75,80,86,120 b:80,86,120 c:75,80,86,120 d:80,86,120"),
    );
    let before = sandbox.verdicts(0, "k.so --gpu t4,3070");
    slim(&sandbox, "k.so --gpu t4 --output small.so");
    assert_eq!(
        oracle::images(&sandbox.path("small.so"))
            .values()
            .sum::<u64>(),
        4
    );
    assert_eq!(
        (
            &*before,
            &*sandbox.verdicts(1, "small.so --gpu t4,3070,a100")
        ),
        ("runs runs", "runs fails fails")
    );
    assert_snapshot(
        "other_gpu",
        sandbox.run(1, "verify small.so --gpu 3070").stdout,
    );
}

#[test]
fn a_file_for_arm_is_cut_and_runs_under_qemu() {
    if !tools::has(&["aarch64-linux-gnu-g++", "qemu-aarch64"]) {
        return;
    }
    let sandbox = Sandbox::with("tests/projects/rewritten");
    let flags = format!(
        "-ccbin aarch64-linux-gnu-g++ -target-dir none -I'{}'",
        tools::cuda_13().path.join("include").display()
    );
    sandbox.nvcc(tools::cuda_13(), &format!("{flags} {SEVERAL} -c scale.cu"));
    sandbox.write("main.cpp", "#include <cstdio>\nextern \"C\" void *__cudaRegisterFatBinary(unsigned **wrapper) { std::printf(\"%x %u\", wrapper[1][0], wrapper[1][11]); return 0; }\n\
        extern \"C\" void nothing() {}\nint main() { try { throw 1; } catch (int) { return 0; } }\n");
    sandbox.shell("others=$(aarch64-linux-gnu-nm -u scale.o | grep -o '_*cuda.*' | grep -v 'RegisterFatBinary$' | sed 's/.*/-Wl,--defsym=&=nothing/')
        aarch64-linux-gnu-g++ main.cpp scale.o $others -o arm");
    assert_eq!(
        slim(&sandbox, "arm --gpu sm_86 --output small")["method"],
        "cut"
    );
    sandbox.shell("aarch64-linux-gnu-strip small -o stripped");
    for program in ["small", "stripped"] {
        assert_eq!(
            sandbox.tool(
                "qemu-aarch64",
                &format!("-L /usr/aarch64-linux-gnu {program}")
            ),
            "ba55ed50 86"
        );
    }
}

/// Fails unless each hash and size in the `RECORD` below a folder is that of its file.
const CHECK_RECORDS: &str = "import base64, csv, glob, hashlib, os, sys
rows = [(os.path.dirname(it) + '/../' + name, hash, size) for it in glob.glob(sys.argv[1] + '/**/RECORD', recursive=True) for name, hash, size in csv.reader(open(it)) if hash]
assert any(name.endswith('.so') for name, _, _ in rows)
for name, hash, size in rows:
    data = open(name, 'rb').read()
    assert (hash, int(size)) == ('sha256=' + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('='), len(data)), name
";

#[test]
fn a_wheel_stays_a_wheel_that_pip_and_uv_install_and_an_environment_keeps_its_records() {
    let mut sandbox = Sandbox::with_environment();
    build(&sandbox, "k.so", SEVERAL, "-shared");
    let (library, signed) = (
        sandbox.bytes("k.so"),
        [&samples::good()[..], b"~Module signature appended~\n"].concat(),
    );
    let files = [
        ("ops/a,b.so", &library[..]),
        ("ops/libcublas.so.13", &samples::good()),
        ("ops/signed.so", &signed),
        ("ops/__init__.py", &b"# padding\n".repeat(999)),
        ("ops-1.0+cu130.data/data/k.so", &library),
    ];
    let input = wheel(&sandbox, "ops", "1.0+cu130", &files);
    let text = sandbox
        .run(0, &format!("slim {input} --gpu 3070 --output dist"))
        .stdout;
    assert_snapshot(
        "wheel",
        text.replace(|c: char| c.is_ascii_digit(), "")
            .split(' ')
            .filter(|it| !it.is_empty())
            .collect::<Vec<_>>()
            .join(" "),
    );
    let output = "dist/ops-1.0+cu130.sm86-py3-none-any.whl";
    sandbox.write("check.py", CHECK_RECORDS);
    sandbox.python(&format!(
        "import zipfile; old, new = (zipfile.ZipFile(it).getinfo('ops/__init__.py') for it in ('{input}', '{output}'))\n\
         assert (old.compress_size, old.date_time, old.external_attr) == (new.compress_size, new.date_time, new.external_attr)"
    ));
    sandbox.add_to_path(&tools::from_pip("uv-0.14", "install uv==0.14.0 --target").join("bin"));
    sandbox.shell(&format!("python3 -m zipfile -e {output} unpacked; python3 check.py unpacked; uv pip install --quiet --python env --target by-uv {output}"));
    sandbox.install(&[output.to_owned()]);
    sandbox.shell("env/bin/python -m pip show ops | grep -x 'Version: 1.0+cu130.sm86'");
    assert_eq!(sandbox.verdicts(1, "by-uv --gpu 3070,t4"), "runs fails");
    // A name that the user gives decides on the version, as installers demand that the two agree.
    sandbox.run(
        0,
        &format!("slim {input} --gpu 3070 --output ops-1.0+mine-py3-none-any.whl"),
    );
    sandbox
        .shell("uv pip install --quiet --python env --target mine ops-1.0+mine-py3-none-any.whl");

    sandbox.install(std::slice::from_ref(&input));
    let before = sandbox.snapshot();
    let report = sandbox.json(0, "slim env --gpu t4 --output ../small");
    assert!(
        sandbox.changed_since(&before).is_empty()
            && report["bytes_after"].as_u64() < report["bytes_before"].as_u64()
    );
    sandbox.shell("python3 check.py ../small; test -L ../small/bin/python");
    assert_eq!(sandbox.verdicts(1, "../small --gpu t4,3070"), "runs fails");
}

#[test]
fn links_in_a_folder_lead_to_the_copies_and_no_wheel_takes_the_place_of_another() {
    let sandbox = Sandbox::new();
    let input = wheel(&sandbox, "ops", "1.0", &[("ops/k.so", &samples::good())]);
    for name in ["in/lib/k.so", "outside.so"] {
        sandbox.write(name, samples::good());
    }
    sandbox.shell(&format!(
        "cp {input} in; cd in; ln -s ops-1.0-py3-none-any.whl latest.whl; ln -s \"$PWD/lib/k.so\" lib/absolute.so
         ln -s k.so lib/near.so; ln -s ../../outside.so lib/far.so; chmod a-w . lib"
    ));
    sandbox.run(0, "slim in --gpu t4 --output deep/er/out");
    sandbox.shell(
        "chmod u+w in in/lib; top=$PWD; cd deep/er/out; test latest.whl -ef ops-1.0+sm75-py3-none-any.whl
         test lib/absolute.so -ef lib/k.so; test $(readlink lib/near.so) = k.so; test lib/far.so -ef \"$top/outside.so\"",
    );
    for taken in [
        "ln -s \"$PWD/in/ops-1.0-py3-none-any.whl\"",
        "cp deep/er/out/latest.whl",
    ] {
        sandbox.shell(&format!(
            "rm -f in/*+sm75*; {taken} in/ops-1.0+sm75-py3-none-any.whl"
        ));
        sandbox.refuses(
            "slim in --gpu t4 --output again",
            &[
                "two files of the copy would take the place of",
                "ops-1.0+sm75",
            ],
        );
        sandbox.shell(&format!(
            "cmp {input} in/ops-1.0-py3-none-any.whl; test ! -e again"
        ));
    }
    assert_has(
        &sandbox
            .run(0, "slim outside.so --gpu sm_60 --dry-run")
            .stderr,
        &["none of this code runs on"],
    );
}

#[test]
fn a_published_wheel_is_slimmed() {
    let sandbox = Sandbox::new();
    let report = sandbox.json(
        0,
        &format!("slim {} --gpu a100 --output dist", tools::torchvision()),
    );
    assert!(report["bytes_after"].as_u64() < report["bytes_before"].as_u64());
    sandbox.shell("python3 -m zipfile -e dist/torchvision-0.22.1+sm80-*.whl unpacked");
    assert_eq!(sandbox.codes("unpacked/torchvision/_C.so"), "sm_80");
}

#[test]
fn the_input_is_never_changed_and_a_failure_leaves_no_output() {
    let sandbox = Sandbox::new();
    sandbox.write("in/k.so", samples::good());
    sandbox.shell("ln in/k.so hard.so; ln -s in/k.so soft.so; mkdir full; touch full/a; head -c 9000 in/k.so > cut.so");
    let before = sandbox.snapshot();
    for (arguments, phrase) in [
        ("in/k.so --output in/../in/k.so", "is the input"),
        ("in/k.so --output soft.so", "is the input"),
        ("in/k.so --output in", "is the input"),
        ("in --output in/small", "is inside the input"),
        ("in --output full", "is already there"),
        ("cut.so --output out.so", "`cut.so` is truncated or damaged"),
        ("gone.so --output out.so", "cannot read `gone.so`"),
    ] {
        sandbox.refuses(&format!("slim {arguments} --gpu t4"), &[phrase]);
    }
    // A limit on the size of files stands in for a full disk, and its signal for a kill.
    let command = format!(
        "ulimit -f 4; '{}' slim in/k.so --gpu t4 --output out.so 2>../said",
        env!("CARGO_BIN_EXE_archfit")
    );
    sandbox.shell(&format!(
        "! (trap '' XFSZ; {command}); grep -q 'cannot write' ../said"
    ));
    assert!(sandbox.changed_since(&before).is_empty());
    sandbox.shell(&format!(
        "! ({command}); test ! -e out.so; ls -d .archfit-*"
    ));
    slim(&sandbox, "in/k.so --gpu t4 --output hard.so");
    assert_eq!(sandbox.changed_since(&before), ["hard.so"]);

    let report = sandbox.json(1, "slim in/k.so --gpu 5090 --output none.so");
    assert_eq!(each(&report["problems"], "kind"), ["missing-arch"]);
    assert_has(
        &sandbox.run(0, "slim --help").stdout,
        &["launched only on an H100"],
    );
}

#[test]
fn a_header_that_points_outside_itself_is_refused() {
    let (sandbox, sound) = (Sandbox::new(), samples::library("a:75,80,86,120"));
    let container = sound.windows(4).position(|it| it == b"\x50\xed\x55\xba");
    // These are the offsets of the options and of the source's name, in a header of 64 bytes.
    for field in [20, 32] {
        let mut bytes = sound.clone();
        bytes[container.unwrap() + 16 + field] = 65;
        sandbox.write("k.so", bytes);
        assert_has(
            &sandbox
                .run(2, "slim k.so --gpu t4 --output small.so")
                .stderr,
            &["`k.so`", "header points outside itself"],
        );
        assert!(!sandbox.path("small.so").exists());
    }
}

#[test]
fn whatever_is_accepted_becomes_a_file_that_archfit_and_cuobjdump_read() {
    let (sandbox, sound) = (
        Sandbox::new(),
        samples::library("a:75,80,86,120 b:80,86,120"),
    );
    let number = |at: usize| u64::from_le_bytes(sound[at..at + 8].try_into().unwrap()) as usize;
    let starts = |magic: &[u8]| {
        Vec::from_iter(
            sound
                .windows(4)
                .enumerate()
                .filter(|(_, it)| *it == magic)
                .map(|(at, _)| at),
        )
    };
    // The damage goes where the writer looks: the ELF tables, the wrappers, and the headers of the fat binaries.
    let mut places: Vec<_> = (16..600).chain(number(40)..sound.len()).collect();
    places.extend(starts(b"\xb1CbF").into_iter().flat_map(|at| at..at + 24));
    places.extend(
        starts(b"\x50\xed\x55\xba")
            .into_iter()
            .flat_map(|at| at..at + 80),
    );
    let damage = prop::collection::vec((prop::sample::select(places), any::<u8>()), 0..3);
    let gpus = prop::sample::subsequence(vec!["sm_75", "sm_80", "sm_89", "sm_90", "sm_120"], 1..4);
    let (input, output, written) = (
        sandbox.path("k.so"),
        sandbox.path("small.so"),
        std::cell::Cell::new(0),
    );
    let is_read = |file| {
        sandbox
            .command(tools::cuda_13().path.join("bin/cuobjdump"))
            .arg("-lelf")
            .arg(file)
            .output()
            .unwrap()
            .status
            .success()
    };
    let config = Config {
        failure_persistence: None,
        ..Config::with_cases(200)
    };
    let outcome = TestRunner::new(config).run(&(damage, gpus), |(damage, gpus)| {
        let mut bytes = sound.clone();
        damage.iter().for_each(|&(at, byte)| bytes[at] = byte);
        sandbox.write("k.so", bytes);
        match archfit::slim(
            &input,
            &output,
            &archfit::Request::new().gpu(gpus.join(",")),
            &Default::default(),
            |_| {},
        ) {
            Ok(report) if report.output.is_some() => {
                written.set(
                    written.get() + usize::from(report.files.iter().any(|it| it.method.is_some())),
                );
                prop_assert!(archfit::inspect(&[&output], &Default::default(), |_| ()).is_ok());
                prop_assert!(is_read(&output) || !is_read(&input));
            }
            Ok(_) => {}
            Err(error) => prop_assert!(!damage.is_empty(), "{error}"),
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(written.get() > 50);
}

#[test]
fn a_file_in_the_data_folder_of_a_version_with_an_epoch_is_slimmed() {
    let sandbox = Sandbox::new();
    let library = crate::samples::library("k:75,86");
    let files = [("ops-1!2.0.data/platlib/ops/k.so", &library[..])];
    let wheel = crate::samples::wheel(&sandbox, "ops", "1!2.0", &files);
    sandbox.run(0, &format!("slim '{wheel}' --gpu t4 --output dist/"));
    sandbox.run(1, "verify dist --gpu 3070 --require-sass");
}
