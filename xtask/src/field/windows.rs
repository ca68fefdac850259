//! The program for Windows, linked with MinGW and run under Wine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::rust::OldRust;

const GCC: &str = "x86_64-w64-mingw32-gcc";
/// Rust's standard library needs this function, which Wine 8 lacks.
const RANDOM_BYTES: &str = "#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE to, SIZE_T n) { return SystemFunction036(to, n); }
";
/// The real nvcc needs Visual Studio. This one hands out the library that Linux's nvcc has made for the
/// architecture that it is asked for.
const NVCC: &str = r#"#include <stdio.h>
#include <string.h>
#include <windows.h>
int main(int count, char **words) {
    const char *made = "sm_86.so", *output = NULL;
    for (int i = 1; i < count; i++) {
        if (strstr(words[i], "code=sm_75")) made = "sm_75.so";
        if (!strcmp(words[i], "-o")) output = words[i + 1];
    }
    if (!output) return puts("Cuda compilation tools, release 10.2, V10.2.89") < 0;
    char source[MAX_PATH];
    snprintf(source, sizeof source, "..\\%s", made);
    return !CopyFileA(source, output, FALSE);
}
"#;

struct Wine<'a> {
    shell: &'a Shell,
    archfit: PathBuf,
    linux_nvcc: PathBuf,
}

impl Wine<'_> {
    /// What archfit prints on both streams, if it ends with `status`.
    fn run(&self, status: i32, arguments: &str) -> Result<String> {
        let (archfit, words) = (&self.archfit, arguments.split(' '));
        let output = cmd!(self.shell, "wine {archfit} {words...}");
        let output = output.ignore_status().output()?;
        let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(
            output.status.code() == Some(status),
            "archfit {arguments}: {}\n{printed}",
            output.status
        );
        Ok(printed)
    }
}

pub(crate) fn windows(shell: &Shell) -> Result<()> {
    for tool in ["wine", GCC] {
        let version = cmd!(shell, "{tool} --version").ignore_stderr().read();
        version
            .context("this needs Wine and MinGW: apt install wine wine64 gcc-mingw-w64-x86-64")?;
    }
    let archfit = OldRust::link_for_windows(shell)?;
    let linux_nvcc =
        crate::inputs::toolkit(cmd!(shell, "cargo run --locked --all-features --"))?.join("nvcc");
    let scratch = tempfile::tempdir()?;
    let scratch = scratch.path();
    crate::copy_example(shell, "caffe-style", &scratch.join("make"))?;
    crate::copy_example(shell, "cmake", &scratch.join("cmake"))?;
    let _prefix = shell.push_env("WINEPREFIX", scratch.join("wine"));
    let _quiet = shell.push_env("WINEDEBUG", "-all");
    let _folder = shell.push_dir(scratch);
    cmd!(shell, "wineboot --init").run()?;
    let library = "wine/drive_c/windows/system32/bcryptprimitives.dll";
    if !shell.path_exists(library) {
        let link = cmd!(shell, "{GCC} -shared -x c - -ladvapi32 -o {library}");
        link.stdin(RANDOM_BYTES).run()?;
    }
    let nvcc = shell.create_dir("cuda/bin")?.join("nvcc.exe");
    let link = cmd!(shell, "{GCC} -x c - -o {nvcc}");
    link.stdin(NVCC).run()?;

    let wine = Wine {
        shell,
        archfit,
        linux_nvcc,
    };
    verify(&wine)?;
    patch(&wine, &scratch.join("make"))?;
    build(&wine)?;
    retarget(&wine)?;
    fix(&wine, scratch)?;
    // Wine writes into its folder as it ends.
    Ok(cmd!(shell, "wineserver --wait").run()?)
}

fn verify(wine: &Wine<'_>) -> Result<()> {
    let wheel = crate::inputs::wheel(wine.shell, "cupy-cuda12x", "13.6.0", "win_amd64", "3.11")?;
    wine.shell.copy_file(wheel, "cupy.whl")?;
    wine.run(0, "verify cupy.whl --gpu t4")?;
    wine.run(1, "verify cupy.whl --gpu k80").map(drop)
}

/// git, GitHub and an `undo` in WSL all need paths with slashes.
fn patch(wine: &Wine<'_>, project: &Path) -> Result<()> {
    const SOURCE: &str = "src/relu_layer.cu";
    let shell = wine.shell;
    let _folder = shell.push_dir(project);
    let original = shell.read_file(SOURCE)?;
    let diff = wine.run(0, "patch --gpu tx2 --dry-run")?;
    cmd!(shell, "git apply --check").stdin(diff).run()?;

    let _ci = shell.push_env("GITHUB_ACTIONS", "true");
    let notes = wine.run(1, "patch --gpu tx2 --check")?;
    ensure!(notes.contains(&format!("file={SOURCE}")), "{notes}");

    wine.run(0, "patch --gpu tx2")?;
    let journal = shell.read_file(".archfit/undo/1/journal.json")?;
    ensure!(journal.contains(SOURCE), "{journal}");
    ensure!(shell.read_file(SOURCE)? != original, "nothing was bounded");
    wine.run(0, "undo")?;
    ensure!(shell.read_file(SOURCE)? == original, "undo left a bound");
    Ok(())
}

fn fix(wine: &Wine<'_>, scratch: &Path) -> Result<()> {
    let toolkit = format!("Z:{}/cuda", scratch.display());
    for (project, file, setting) in [
        ("make", "Makefile.config", "CUDA_DIR := "),
        ("cmake", "build/CMakeCache.txt", "COMPILER:FILEPATH="),
    ] {
        wine.run(0, &format!("fix {project} --gpu t4 --cuda cuda"))?;
        let text = wine.shell.read_file(Path::new(project).join(file))?;
        ensure!(text.contains(&format!("{setting}{toolkit}")), "{text}");
        wine.run(0, &format!("fix {project} --gpu t4 --cuda cuda --check"))?;
    }
    Ok(())
}

/// Resolving a path puts `\\?\` before it, which few programs take.
fn build(wine: &Wine<'_>) -> Result<()> {
    let printed = wine.run(1, "build make --gpu t4 --cuda cuda -- cmd /c exit 1")?;
    let is_plain = printed.contains(r"\make\.archfit") && !printed.contains(r"\\?\");
    ensure!(is_plain, "{printed}");
    Ok(())
}

/// The script asks for sm_86 alone, so only the stand-in for nvcc can make it serve a T4.
fn retarget(wine: &Wine<'_>) -> Result<()> {
    let shell = wine.shell;
    shell.write_file("script/k.cu", "__global__ void k(int *p) { *p = 1; }\n")?;
    shell.write_file(
        "script/make.bat",
        "nvcc -arch=sm_86 -shared k.cu -o k.so\r\n",
    )?;
    for arch in ["sm_75", "sm_86"] {
        let nvcc = &wine.linux_nvcc;
        let flags = "-shared -Xcompiler -fPIC script/k.cu -o".split(' ');
        cmd!(shell, "{nvcc} -arch={arch} {flags...} {arch}.so").run()?;
    }
    let printed = wine.run(
        0,
        "build script --gpu t4 --cuda cuda --json --quiet -- cmd /c make.bat",
    )?;
    let start = printed.find('{').context(printed.clone())?;
    let mut documents = serde_json::Deserializer::from_str(&printed[start..]).into_iter();
    let report: serde_json::Value = documents.next().context(printed.clone())??;
    let call = &report["calls"][0];
    let has = |list: &str, code: &str| {
        call[list]
            .as_array()
            .is_some_and(|it| it.contains(&code.into()))
    };
    ensure!(has("asked", "sm_86") && has("built", "sm_75"), "{printed}");
    Ok(())
}
