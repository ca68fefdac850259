//! Installing from NVIDIA's archives, against a local server whose archives are packed from a real toolkit.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use crate::sandbox::{Sandbox, assert_has};
use crate::tools;

/// Packs the toolkit as NVIDIA does: a top folder in each archive, `lib` and no `lib64`, and a profile that
/// looks in `lib64`. One archive is a zip, as those for Windows are, and cuDNN's manifest has a variant for each CUDA major.
const PACK: &str = r#"
import hashlib, json, pathlib, shutil, subprocess, sys
toolkit, curand, out = map(pathlib.Path, sys.argv[1:])
def pack(product, component, parts, platform='linux-x86_64', texts={}):
    top = out / 'work' / f'{component}-{platform}-1.0-archive'
    for source, name in parts:
        shutil.copytree(source / name, top / name, ignore=shutil.ignore_patterns('libcudart.so', 'libnvvm.so'))
    for name, text in {'LICENSE': component, **texts}.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    is_zip = platform == 'linux-aarch64'
    path = f'{component}/{platform}/{top.name}' + ('.zip' if is_zip else '.tar.xz')
    file = out / product / 'redist' / path
    file.parent.mkdir(parents=True)
    if is_zip:
        shutil.make_archive(str(file)[:-4], 'zip', top.parent, top.name)
    else:
        subprocess.run(['tar', '-I', 'xz -0 -T0', '-cf', file, '-C', top.parent, top.name], check=True)
    return {'relative_path': path, 'sha256': hashlib.sha256(file.read_bytes()).hexdigest(), 'size': str(file.stat().st_size)}
def manifest(product, label, components):
    (out / product / 'redist' / f'redistrib_{label}.json').write_text(json.dumps({'release_date': '', **components}))
profile = (toolkit / 'bin/nvcc.profile').read_text().replace('/lib/stubs', '/lib64/stubs').replace('/lib"', '/lib64"')
here = 'linux-x86_64'
manifest('cuda', '13.5.0', {
    'cuda_nvcc': {here: pack('cuda', 'cuda_nvcc', [(toolkit, 'bin'), (toolkit, 'nvvm')], texts={'bin/nvcc.profile': profile})},
    'cuda_cudart': {here: pack('cuda', 'cuda_cudart', [(toolkit, 'include'), (toolkit, 'lib')])},
    'libcurand': {here: pack('cuda', 'libcurand', [(curand, 'include'), (curand, 'lib')])},
})
manifest('cudnn', '9.14.0', {'cudnn': {'cuda_variant': ['12', '13'], here: {
    'cuda13': pack('cudnn', 'cudnn', [], texts={'include/cudnn.h': '#define CUDNN_MAJOR 9\n'}),
}}})
manifest('cuda', '12.9.1', {'cuda_cudart': {'linux-aarch64': pack('cuda', 'cuda_cudart', [], 'linux-aarch64', {'lib/libcudart.so.12': 'of the Jetson'})}})
shutil.rmtree(out / 'work')
"#;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    Corrupt,
    Cut,
    Stall,
}

struct Mirror {
    address: String,
    fault: Arc<Mutex<Fault>>,
    requests: Arc<Mutex<Vec<String>>>,
}

fn archives() -> PathBuf {
    tools::cached("nvidia-archives-1", |folder| {
        let curand = tools::from_pip(
            "curand-10.4",
            "install --no-deps nvidia-curand==10.4.0.35 --target",
        )
        .join("nvidia/cu13");
        tools::stdout(Command::new("python3").args(["-c", PACK]).args([
            &tools::cuda_13().path,
            &curand,
            folder,
        ]));
    })
}

impl Mirror {
    fn start() -> Self {
        let (listener, root) = (TcpListener::bind("127.0.0.1:0").unwrap(), archives());
        let mirror = Self {
            address: format!("http://user:secret@{}/", listener.local_addr().unwrap()),
            fault: Arc::new(Mutex::new(Fault::None)),
            requests: Arc::default(),
        };
        let (fault, requests) = (mirror.fault.clone(), mirror.requests.clone());
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let head: Vec<_> = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let path = head[0].split(' ').nth(1).unwrap();
                let Ok(mut body) = std::fs::read(root.join(&path[1..])) else {
                    _ = stream.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n");
                    continue;
                };
                let fault = if path.contains("cuda_cudart/") {
                    *fault.lock().unwrap()
                } else {
                    Fault::None
                };
                _ = write!(
                    stream,
                    "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                match fault {
                    Fault::None => {}
                    Fault::Corrupt => body[100] ^= 1,
                    Fault::Cut | Fault::Stall => body.truncate(100),
                }
                _ = stream.write_all(&body);
                requests.lock().unwrap().push(path.to_owned());
                stalled.extend((fault == Fault::Stall).then_some(stream));
            }
        });
        mirror
    }

    fn sandbox(&self) -> Sandbox {
        let mut sandbox = Sandbox::new();
        sandbox.set("ARCHFIT_NVIDIA_MIRROR", &self.address);
        sandbox
    }

    fn has_sent(&self, text: &str) -> bool {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .any(|path| path.contains(text))
    }
}

fn installed(sandbox: &Sandbox, name: &str) -> PathBuf {
    sandbox.outside("home/.cache/archfit/toolkits").join(name)
}

#[test]
fn a_bare_machine_gets_the_toolkit_and_the_libraries_that_the_project_needs() {
    let mirror = Mirror::start();
    let mut sandbox = mirror.sandbox();
    sandbox.add_to_path(tools::cmake());
    let source = "#include <cuda.h>\n#include <curand.h>\n#ifdef USE_CUDNN\n#include <cudnn.h>\n#endif\n__global__ void k(int *p) { *p = 1; }\nint start() { int v; curandGetVersion(&v); return cuInit(0); }\n";
    sandbox.write("k.cu", source);
    let lists = "cmake_minimum_required(VERSION 3.18)\nproject(p CXX CUDA)\nfind_package(CUDAToolkit)\nadd_library(k SHARED k.cu)\ntarget_link_libraries(k CUDA::curand CUDA::cuda_driver -Wl,--no-undefined)\n";
    sandbox.write("CMakeLists.txt", lists);
    let output = sandbox
        .run(0, "build --gpu 3070 --cuda 13.5 --install-toolkit")
        .stderr;
    assert_has(
        &output,
        &[
            "Downloading CUDA 13.5: ",
            "Downloading cuRAND for CUDA 13.5: ",
            " MB: libcurand-",
        ],
    );
    assert_eq!(sandbox.codes("build/libk.so"), "compute_86 sm_86");
    assert_has(
        &sandbox.tool("readelf", "-d build/libk.so"),
        &["libcuda.so.1", "libcurand.so.10"],
    );
    assert!(!mirror.has_sent("cudnn"));

    sandbox.run(0, "toolkit install 13.5 --with cuDNN,curand");
    assert!(installed(&sandbox, "13.5/include/cudnn.h").exists());
    sandbox.refuses("toolkit install 13.5 --with cufft", &["lists no cuFFT"]);
    sandbox.refuses(
        "toolkit install 13.5 --with blas",
        &["no CUDA library `blas`", "cublas"],
    );
}

#[test]
fn a_toolkit_of_someone_elses_gets_its_library_beside_it() {
    let mirror = Mirror::start();
    let sandbox = mirror.sandbox();
    sandbox.write("k.cu", "#include <curand.h>\n__global__ void k(int *p) { *p = 1; }\nint main() { int v; return curandGetVersion(&v); }\n");
    sandbox.write("Makefile", "app: k.cu\n\tnvcc $< -lcurand -o $@\n");
    // The tests' own toolkit may have got cuRAND from its user.
    sandbox.shell(&format!(
        "cp -a '{}' ../theirs; find ../theirs -name '*curand*' -delete",
        tools::cuda_13().path.display()
    ));
    sandbox.run(0, "build --gpu 3070 --cuda ../theirs --install-toolkit");
    assert!(!sandbox.outside("theirs/include/curand.h").exists());
    sandbox.shell(". .archfit/build-env.sh && ./app");
}

#[test]
fn a_failed_or_killed_install_leaves_nothing_that_looks_installed() {
    let mirror = Mirror::start();
    let sandbox = mirror.sandbox();
    for (fault, cause) in [(Fault::Corrupt, "SHA-256"), (Fault::Cut, "cuda_cudart")] {
        *mirror.fault.lock().unwrap() = fault;
        let output = sandbox.run(2, "toolkit install 13.5 -vv").stderr;
        assert_has(&output, &["fetching http://127", "cannot download", cause]);
        assert!(!output.contains("secret") && !installed(&sandbox, "13.5").exists());
    }
    sandbox.refuses("toolkit install 11.8", &["redistrib_11.8.0.json", "404"]);

    *mirror.fault.lock().unwrap() = Fault::Stall;
    mirror.requests.lock().unwrap().clear();
    let mut archfit = sandbox.command(env!("CARGO_BIN_EXE_archfit"));
    let mut child = archfit
        .args(["toolkit", "install", "13.5"])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while !mirror.has_sent("cuda_cudart/") && child.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(installed(&sandbox, "13.5/bin/nvcc").exists());
    assert!(
        !sandbox
            .run(0, "toolkit list")
            .stdout
            .contains("home/.cache")
    );
    *mirror.fault.lock().unwrap() = Fault::None;
    sandbox.run(0, "toolkit install 13.5");
}

#[test]
fn a_jetson_gets_its_own_runtime() {
    let (Some(toolkit), true) = (tools::cuda_12(), tools::has(&["aarch64-linux-gnu-g++"])) else {
        return;
    };
    let mirror = Mirror::start();
    let sandbox = mirror.sandbox();
    let board = "--gpu 'Jetson AGX Orin' --jetpack 6.2 --driver 12.9";
    let json = sandbox.json(
        0,
        &format!(
            "init --cross {board} --install-toolkit --cuda '{}'",
            toolkit.path.display()
        ),
    );
    let runtime = Path::new(json["cross"]["folder"].as_str().unwrap()).join("lib64/libcudart.so");
    assert_eq!(sandbox.read(runtime.to_str().unwrap()), "of the Jetson");
}
