//! What `archfit.toml` demands and excepts.

use crate::samples::{good, library, old};
use crate::sandbox::{Sandbox, assert_snapshot, encodings};
use crate::tools;

fn except(sandbox: &Sandbox, fields: &str) {
    let fields = fields.replace("; ", "\n");
    sandbox.write(
        "archfit.toml",
        format!("gpus = ['RTX 3070']\n[[exception]]\n{fields}\nreason = 'never loaded'\n"),
    );
}

#[test]
fn the_file_names_gpus_and_demands_sass_a_driver_and_packages() {
    let sandbox = Sandbox::with("tests/fixtures");
    sandbox.nvcc(tools::cuda_13(), "-c kernels.cu -arch=sm_75 -o k.o");
    for saved in encodings("gpus = ['T4', 'A100']\nrequire-sass = true\n") {
        sandbox.write("archfit.toml", saved);
        assert_eq!(sandbox.verdicts(1, "k.o"), "runs jit");
    }
    sandbox.write(
        "archfit.toml",
        "gpus = ['T4']\ndriver = '550'\nrequire-packages = ['torch']\n",
    );
    assert_eq!(
        sandbox.problems(1, "k.o"),
        "runtime-too-new missing-package"
    );
    assert_eq!(sandbox.problems(1, "k.o --driver 580"), "missing-package");
}

#[test]
fn an_exception_by_path_covers_that_file_on_its_gpus_and_shows_its_reason() {
    let sandbox = Sandbox::new();
    sandbox.write("app/k.so", good());
    sandbox.write("app/extra/old.so", old());
    except(&sandbox, "path = 'extra/*.so'; gpus = ['ampere']");
    let json = sandbox.json(0, "verify app");
    let file = &json["targets"][0]["files"][0];
    assert_eq!(
        (&file["verdict"], &file["counts"]),
        (&"fails".into(), &false.into())
    );
    assert_snapshot("reason_of_an_exception", file["reason"].as_str().unwrap());
    assert_eq!(sandbox.verdicts(1, "app --gpu 3070,4090"), "runs fails");
    assert_snapshot(
        "exception_by_path",
        sandbox.run(0, "verify app/extra/old.so").stdout,
    );
    assert_eq!(sandbox.problems(0, "app --gpu t4"), "");

    except(&sandbox, "path = 'extra/*.so'");
    assert_eq!(sandbox.problems(0, "app --gpu t4"), "unused-exception");
    sandbox.write("app/extra/old.so", &old()[..999]);
    assert_snapshot(
        "exception_for_a_damaged_file",
        sandbox.run(0, "verify app").stderr,
    );
    sandbox.refuses("verify app/k.so app/extra/absent.so", &["absent.so"]);
    except(&sandbox, "path = 'app/*.so'");
    sandbox.refuses("verify app", &["old.so", "truncated"]);
}

#[test]
fn an_exception_by_kernel_covers_a_module_only_if_all_its_kernels_match() {
    let sandbox = Sandbox::new();
    sandbox.write("k.so", library("k:75,86 legacy_blur:75"));
    except(&sandbox, "kernel = 'legacy_*'");
    assert_eq!(sandbox.problems(0, "k.so"), "");
    assert_snapshot("exception_by_kernel", sandbox.run(0, "verify k.so").stderr);
    assert_eq!(sandbox.verdicts(1, "k.so --gpu h100"), "fails");
    for fields in ["kernel = 'blur'", "kernel = 'legacy_*'; path = 'other.so'"] {
        except(&sandbox, fields);
        assert_eq!(sandbox.problems(1, "k.so"), "stale-object unused-exception");
    }

    sandbox.write(
        "two.cu",
        "__global__ void legacy_a() {}\n__global__ void needed() {}\n",
    );
    sandbox.nvcc(
        tools::cuda_13(),
        "-c two.cu -gencode arch=compute_75,code=sm_75",
    );
    except(&sandbox, "kernel = 'legacy_*'");
    assert_eq!(
        sandbox.problems(1, "two.o"),
        "missing-arch unused-exception"
    );
    sandbox.write("good.o", good());
    sandbox.shell("ar rc k.a good.o two.o");
    except(&sandbox, "path = 'k.a!two.o'");
    assert_eq!(sandbox.verdicts(0, "k.a"), "runs");
}

#[test]
fn an_exception_needs_a_subject_and_a_reason() {
    let sandbox = Sandbox::new();
    for (fields, phrase) in [
        ("path = 'a.so'", "reason"),
        ("path = 'a.so'\nreason = ' '", "needs a `reason`"),
        ("reason = 'why'", "needs a `path` or a `kernel`"),
        (
            "kernel = ''\nreason = 'why'",
            "needs a `path` or a `kernel`",
        ),
        (
            "path = 'a'\ngpus = ['RTX 3075']\nreason = 'why'",
            "unknown GPU",
        ),
        ("file = 'a.so'\nreason = 'why'", "unknown key `file`"),
    ] {
        sandbox.write("archfit.toml", format!("[[exception]]\n{fields}\n"));
        sandbox.refuses("verify . --gpu t4", &["archfit.toml", phrase]);
    }
}

#[test]
fn a_value_may_have_any_letter_case_and_what_is_not_toml_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("archfit.toml", "GPUs = 'T4'\ncuda = 12.4\nptx = 'None'\n");
    assert_eq!(sandbox.run(0, "flags --format torch").stdout, "7.5\n");
    for (text, line, cure) in [
        (
            "Our GPUs\ngpus = 'T4'\n",
            "1: `Our GPUs`",
            "start a title with `#`",
        ),
        ("gpus = 'T4';\n", "1: `gpus = 'T4';`", "no semicolons"),
        (
            "gpus = 'T4'\ndriver = 550.54.14\n",
            "2: `driver = 550.54.14`",
            "in straight quotes",
        ),
        (
            "gpus\u{a0}= 'T4'\n",
            "1: `gpus<no-break space>= 'T4'`",
            "not TOML",
        ),
    ] {
        sandbox.write("archfit.toml", text);
        sandbox.refuses("flags", &[&format!("archfit.toml:{line}"), cure]);
    }
}

#[test]
fn an_exception_for_a_product_leaves_the_others_of_its_architecture_to_fail() {
    let sandbox = Sandbox::new();
    sandbox.write("old.so", crate::samples::library("k:75"));
    for (excepted, gpu, status) in [
        ("H200", "H200", 0),
        ("H200", "H100", 1),
        ("H200", "sm_90", 0),
        ("sm_90", "H100", 0),
        ("hopper", "H100", 0),
        ("A100", "'NVIDIA A100-SXM4-80GB'", 0),
    ] {
        except(&sandbox, &format!("path = 'old.so'; gpus = ['{excepted}']"));
        sandbox.run(status, &format!("verify old.so --gpu {gpu}"));
    }
}
