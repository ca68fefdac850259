//! `-v` and `-vv`.

use crate::sandbox::{Sandbox, assert_has};
use crate::tools;

#[test]
fn the_log_says_what_was_probed_passed_over_and_run() {
    let Some(older) = tools::cuda_12() else {
        return;
    };
    let mut sandbox = Sandbox::with_kernel();
    sandbox.write(
        "Makefile",
        "k.so: k.cu\n\tnvcc -arch=sm_35 -shared -Xcompiler -fPIC $< -o $@\n",
    );
    sandbox.plug_in("NVIDIA GeForce GTX 1080", "6.1", "550.54.14");
    sandbox.set("CUDACXX", &tools::cuda_13().nvcc);
    sandbox.set("CONDA_PREFIX", &older.path);
    let output = sandbox.run(0, "build -v");
    assert_has(
        &output.stderr,
        &[
            "info: archfit 0.",
            "info: nvidia-smi reports `NVIDIA GeForce GTX 1080`",
            "and driver 550.54.14",
            "info: found CUDA 13.5 in",
            "info: passing over CUDA 13.5 in",
            "info: choosing CUDA 12.9 in",
            "/Makefile\n",
            "info: running /",
        ],
    );
    assert!(!output.stderr.contains("debug:") && !output.stdout.contains("info:"));

    sandbox.shell("touch k.cu");
    let details = sandbox.run(0, "build -vv").stderr;
    assert_has(
        &details,
        &["debug: setting CUDA_HOME=", "which got sm_61, compute_61"],
    );
    assert!(!sandbox.run(0, "build").stderr.contains("info:"));
}
