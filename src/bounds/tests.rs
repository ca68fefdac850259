//! From source text to the bounds that are inserted. The CLI tests compile such output with nvcc.

use std::path::Path;

use proptest::prelude::*;

use super::{LaunchStatus, Sources, Survey, survey_of};
use crate::arch::{Code, Sm};
use crate::binary::Instance;
use crate::binary::{Kernel, Module};

const KERNEL: &str = "__global__ void k(int *p) {}\n";

/// Surveys `files` against compiled kernels, each given as its symbol, its bound and its largest block.
fn survey_all(compiled: &[(&str, Option<u32>, u32)], files: &[(&str, &str)]) -> Survey {
    let kernel = |&(symbol, max_threads, largest_block): &(&str, Option<u32>, u32)| Kernel {
        code_bytes: 0,
        symbol: symbol.to_owned(),
        name: Default::default(),
        arch: Code::sass(Sm::from_number(62)),
        registers: (32768 / largest_block).min(255),
        max_threads,
        largest_block,
        stack: 0,
        shared: 0,
    };
    let (kernels, module): (Vec<_>, _) = (compiled.iter().map(kernel).collect(), Module::default());
    survey_of(
        &Sources::of_texts(files),
        kernels
            .iter()
            .map(|kernel| Instance::new(kernel, &module, 32768))
            .collect(),
    )
}

/// Surveys `files` against one compiled kernel that fits no more than 128 threads.
fn survey(symbol: &str, bound: Option<u32>, files: &[(&str, &str)]) -> Survey {
    survey_all(&[(symbol, bound, 128)], files)
}

/// Returns the bound that the kernel gets, or else `at risk`, `fails` or `fits`.
fn outcome(symbol: &str, bound: Option<u32>, files: &[(&str, &str)]) -> String {
    match survey(symbol, bound, files)
        .findings
        .first()
        .map(|finding| (finding.status, finding.bound))
    {
        Some((_, Some(bound))) => bound.to_string(),
        Some((LaunchStatus::AtRisk, _)) => "at risk".to_owned(),
        Some(_) => "fails".to_owned(),
        None => "fits".to_owned(),
    }
}

fn check(cases: &[(&str, &str)]) {
    for (code, expected) in cases {
        assert_eq!(
            outcome("_Z1kPi", None, &[("a.cu", &format!("{KERNEL}{code}"))]),
            *expected,
            "{code}"
        );
    }
}

fn patched(symbol: &str, source: &str) -> String {
    let edit = survey(symbol, None, &[("a.cu", source)]).edits.pop();
    edit.map_or(source.to_owned(), |edit| {
        String::from_utf8(edit.after.unwrap()).unwrap()
    })
}

#[test]
fn a_block_that_no_gpu_allows_fails_unless_the_function_tests_its_size() {
    let (size, launch) = ("const int N = 2048;", "k<<<1, N>>>(0);");
    let cases = [
        (format!("if (n < 2) return; {launch}"), "fails"),
        (
            format!("if (N < 1024) {{ {launch} }} else k<<<2, 128>>>(0);"),
            "at risk",
        ),
        (format!("if (N > n) return; {launch}"), "at risk"),
        (
            "dim3 b(N, 1); if constexpr (N <= 32) k<<<1, b>>>(0);".to_owned(),
            "at risk",
        ),
    ];
    for (body, expected) in cases {
        check(&[(&format!("{size} void f(int n) {{ {body} }}"), expected)]);
    }
}

#[test]
fn constant_block_sizes_are_folded() {
    check(&[
        ("void f() { k<<<1, 128>>>(0); }", "fits"),
        (
            "void f() { k<<<1, 256>>>(0); k<<<1, 0x200u, 4096, s>>>(0); }",
            "512",
        ),
        ("void f() { k << <1, 1 << 9 >> >(0); }", "512"),
        ("void f() { k<<<g<int, 1024, 3>(n, 2), 256>>>(0); }", "256"),
        ("void f() { k<<<dim3(4, 4), dim3(16, 8, 2)>>>(0); }", "256"),
        (
            "#define N 128 + 64\nvoid f() { k<<<1, N * 2>>>(0); }",
            "256",
        ),
        (
            "#if A\n#define N 256\n#else\n#define N 512\n#endif\nvoid f() { k<<<1, N>>>(0); }",
            "512",
        ),
        (
            "#if 0\n#define N 1024\n#else\n#define N 256\n#endif\nvoid f() { k<<<1, N>>>(0); }",
            "256",
        ),
        (
            "namespace c { constexpr int W = 32, N = 8 * W; }\nvoid f() { k<<<1, c::N>>>(0); }",
            "256",
        ),
        (
            "enum { A = 1, N = 384 };\nvoid f() { k<<<1, (int)N>>>(0); }",
            "384",
        ),
        (
            "struct L { static const int N = 256; void f() { k<<<1, N>>>(0); } };",
            "256",
        ),
        (
            "void f(int n) { int t = 256; k<<<(n + t - 1) / t, t>>>(0); }",
            "256",
        ),
        (
            "void f(int n) { dim3 b(32, 8), g(n / b.x); k<<<g, b>>>(0); }",
            "256",
        ),
        (
            "int up(int a, int b);\nvoid f() { dim3 b(32, 8), g(up(w, b.x), std::max(1u, b.y)); k<<<g, b>>>(0); }",
            "256",
        ),
        (
            "#define UP(a, b) ((a + b - 1) / b)\nvoid f() { int t = 256; k<<<UP(n, t), t>>>(0); }",
            "256",
        ),
        (
            "template <class T> void f() { const int t = 256; k<<<1, t>>>(0); }",
            "256",
        ),
        ("void f() { dim3 b = {32, 8}; k<<<1, b>>>(0); }", "256"),
        ("void f() { dim3 b{32, 8}; k<<<1, b>>>(0); }", "256"),
        (
            "void f() { auto b = dim3{32, static_cast<int>(8)}; k<<<1, b>>>(0); }",
            "256",
        ),
        (
            "const int t = 256;\nvoid f() { const int t = 512; { const int t = 64; } k<<<1, t>>>(0); }",
            "512",
        ),
        (
            "void g() { const int t = 1024; }\nvoid f() { const int t = 256; k<<<1, t>>>(0); }",
            "256",
        ),
        (
            "// k<<<1, 1024>>>(0); \\\n k<<<1, 1024>>>(0);\n/* k */ void f() { puts(R\"x(\" k<<<1, 1024>>>)x\"); k<<<1'000, 256>>>(0); }",
            "256",
        ),
    ]);
}

#[test]
fn sizes_are_followed_through_functions_templates_and_macros() {
    check(&[
        (
            "constexpr int w(int n = 8) { return n * 32; }\nvoid f() { k<<<1, w()>>>(0); k<<<1, w(12)>>>(0); }",
            "384",
        ),
        (
            "template <int N> constexpr dim3 tile() { return dim3(N, N); }\nvoid f() { k<<<1, tile<16>()>>>(0); }",
            "256",
        ),
        (
            "template <int N = 512> void f() { k<<<1, N>>>(0); }\nvoid g() { f<256>(); f(); }",
            "512",
        ),
        (
            "static void f(int t) { k<<<1, t>>>(0); }\nvoid g() { f(64); f(256); }",
            "256",
        ),
        (
            "#define SQUARE(n) ((n) * (n))\nvoid f() { k<<<1, SQUARE(16)>>>(0); }",
            "256",
        ),
        (
            "#define SHAPE 1, 512\nvoid f() { k<<<SHAPE, 256>>>(0); }",
            "512",
        ),
        (
            "#define N 1024\n#undef N\n#define N 256\nvoid f() { k<<<1, N>>>(0); }",
            "256",
        ),
        (
            "struct A { static const int N = 256; }; struct B { static const int N = 1024; };\nvoid f() { k<<<1, A::N>>>(0); }",
            "256",
        ),
        (
            "template <int N> void other();\nconst int N = 256;\nvoid f() { k<<<1, N>>>(0); }",
            "256",
        ),
        (
            "void f() { k<<<a < b ? 1 : 2, c > d ? 256 : 512, 1024>>>(0); }",
            "512",
        ),
        ("void f() { k<<<1, 4 > 3 ? 256 : 1024>>>(0); }", "256"),
        (
            "void f() { k<<<1, sizeof(unsigned long long) * 32>>>(0); }",
            "256",
        ),
        (
            "void f() { k<<<1, properties->maxThreadsPerBlock>>>(0); }",
            "1024",
        ),
        (
            "void f() { cudaLaunchKernel((void *)k, 1, dim3(16, 16), a, 0, s); }",
            "256",
        ),
        (
            "void f() { cudaLaunchCooperativeKernel(reinterpret_cast<void *>(&k), 1, 512, a); }",
            "512",
        ),
        ("void f() { (k)<<<1, 256>>>(0); }", "256"),
        (
            "void f() { const int t = 256;\n#if A\nif (a) {\n#else\nif (b) {\n#endif\n} }\nvoid g() { const int t = 512; k<<<1, t>>>(0); }",
            "512",
        ),
        (
            "#define RUN(kernel, t) kernel<<<1, t>>>(0)\nvoid f() { RUN(k, 256); }",
            "256",
        ),
        // Another build, or a jump, could launch more.
        (
            "#ifdef USE_ROCM\nconst int N = 1024;\n#else\nconst int N = 256;\n#endif\nvoid f() { k<<<1, N>>>(0); }",
            "1024",
        ),
        (
            "void f() { dim3 b(1024); b = dim3(256); k<<<1, b>>>(0); }",
            "1024",
        ),
        (
            "void f() { dim3 b(1024); b = dim3(64); k<<<1, b>>>(0); }",
            "fits",
        ),
        (
            "void f() { k<<<1, std::min(n, 128)>>>(0); k<<<1, n > 128 ? 128 : n>>>(0); }",
            "fits",
        ),
        (
            "void f() { dim3 b; b.x = 16; b.y = 8; k<<<1, b>>>(0); }",
            "fits",
        ),
        (
            "void f() { k<<<1, 256>>>(0); k<<<1, min(n, 512)>>>(0); }",
            "512",
        ),
    ]);
}

#[test]
fn a_size_that_could_differ_is_unknown() {
    let unknown = [
        "void f() { k<<<1, std::min(n, 256)>>>(0); }",
        "void f() { k<<<1, n < 128 ? 128 : n>>>(0); }",
        "void f() { k<<<1, 128 - offset>>>(0); }",
        "void f() { k<<<v<1, 64, 2>, 1024>>>(0); }",
        "void f() { int t = 64; int &r = t; r = 1024; k<<<1, t>>>(0); }",
        "void f() { int t = 1024; if (small) t = 64; k<<<1, t>>>(0); }",
        "void f() { int t; t = 64; while (more()) { k<<<1, t>>>(0); t = 1024; } }",
        "void f() { int t = 1024; switch (m) { case 0: t = 64; case 1: k<<<1, t>>>(0); } }",
        "void f() { int t = 64; std::tie(g, t) = pick(); k<<<1, t>>>(0); }",
        "void f() { int t = 64; cudaOccupancyMaxPotentialBlockSize(&g, &t, other); k<<<1, t>>>(0); }",
        "void f() { k<<<1, attributes.maxThreadsPerBlock>>>(0); }",
        "void f(int t) { k<<<1, t>>>(0); }\nvoid g() { f(64); }",
        "static void f(int t) { k<<<1, t>>>(0); }\nvoid g() { f(64); each(f); }",
        "template <int N> void f(Tile<N> tile) { k<<<1, N>>>(0); }\nvoid g() { f<64>({}); f(big); }",
        "const int N = 64;\ntemplate <int N> struct S { void f() { k<<<1, N>>>(0); } };",
        "const int N = 64;\ntemplate <class T> void f() { k<<<1, T::N>>>(0); }",
        "int w() { if (a) return 64; return pick(); }\nvoid f() { k<<<1, w()>>>(0); }",
        "#define GIVE return 1024\nint w() { if (a) GIVE; return 64; }\nvoid f() { k<<<1, w()>>>(0); }",
        "int w(int n) { return w(n); }\nvoid f() { k<<<1, w(64)>>>(0); }",
        "struct S { virtual int w() { return 64; } void f() { k<<<1, w()>>>(0); } };",
        "void f() { cudaLaunchKernel(a ? (void *)k : other, 1, 64, b); }",
        "void f() { k<<<1,\n#if A\n1024\n#else\n/ 16\n#endif\n>>>(0); }",
        "",
        "void f(int t) { k<<<1, t>>>(0); }",
        "const int t = 256;\nvoid f(int t) { k<<<1, t>>>(0); }",
        "const int t = 256;\nvoid f(const int &t) { k<<<1, t>>>(0); }",
        "const int t = 256;\ntemplate <int t> void f() { k<<<1, t>>>(0); }",
        "const int t = 256;\nstruct L { int t; void f(); };\nvoid L::f() { k<<<1, t>>>(0); }",
        "const int t = 256;\nstruct L { int a, t; void f() { k<<<1, t>>>(0); } };",
        "const int t = 256;\nL::L(int t) : a{1}, b{2} { k<<<1, t>>>(0); }",
        "const int t = 256;\nvoid f() { Size t = pick(); k<<<1, t>>>(0); }",
        "const int t = 256;\nvoid f() { auto [g, t] = pick(); k<<<g, t>>>(0); }",
        "const int t = 256;\nvoid f() { for (int t = 256; t < 2000; t *= 2) k<<<1, t>>>(0); }",
        "const int t = 256;\n#define SETUP int t = pick()\nvoid f() { SETUP; k<<<1, t>>>(0); }",
        "void f() { const int t = 256; each([](int t) { k<<<1, t>>>(0); }); }",
        "int t = 256;\nvoid f() { k<<<1, t>>>(0); }",
        "void f() { int t = 64; if (big) t = 1024; k<<<1, t>>>(0); }",
        "void f() { int t = 256; while (more()) { k<<<1, t>>>(0); t <<= 1; } }",
        "void f() { int t = 256; tune(t); k<<<1, t>>>(0); }",
        "void tune(int &);\nvoid f() { int t = 256; tune(t); k<<<1, t>>>(0); }",
        "#define TUNE(a) a = 1024\nvoid f() { int t = 256; TUNE(t); k<<<1, t>>>(0); }",
        "struct alignas(16) Op { int t = 256; void run() { k<<<1, t>>>(0); } };",
        "void f() { int t = 256; tune(&t); k<<<1, t>>>(0); }",
        "void f() { int t = 256; std::cin >> t; k<<<1, t>>>(0); }",
        "#define GROW t *= 4\nvoid f() { int t = 256; GROW; k<<<1, t>>>(0); }",
        "void f() { dim3 b(64); b.y = 16; k<<<1, b>>>(0); }",
        "#define A B\n#define B A\nvoid f() { k<<<1, A>>>(0); }",
        "const int t = t;\nvoid f() { k<<<1, t>>>(0); }",
        "void f() { k<<<1, 256 / 0>>>(0); k<<<1, 65536 * 65536>>>(0); }",
        "const int t = 256;\n#if A\nvoid f() {\n#else\nvoid f(int t) {\n#endif\nk<<<1, t>>>(0); }",
    ];
    check(&unknown.map(|code| (code, "at risk")));
}

#[test]
fn any_doubt_about_other_launches_makes_the_bound_1024() {
    let doubts = [
        "void g(int t) { k<<<1, t>>>(0); }",
        "void *address = (void *)k;",
        "#define RUN(t) k<<<1, t>>>(0)",
        "#define RUN(a, b) a##b<<<1, 1024>>>(0)",
        "void g() { cuModuleGetFunction(&h, m, \"_Z1kPi\"); }",
        "#ifndef N\n#define N 256\n#endif\nvoid g() { k<<<1, N>>>(0); }",
        "const int N = 256;\nvoid g() { k<<<1, Outside::N>>>(0); }",
    ];
    for doubt in doubts {
        check(&[(
            &format!("{doubt}\nvoid f() {{ k<<<1, 256>>>(0); }}"),
            "1024",
        )]);
    }
    let launch = "#include \"k.cuh\"\nvoid f() { k<<<1, 256>>>(0); }";
    assert_eq!(
        outcome("_Z1kPi", None, &[("k.cuh", KERNEL), ("a.cu", launch)]),
        "1024"
    );
}

#[test]
fn other_files_count_where_they_are_visible() {
    let user = format!("#include <lib/sizes.h>\n{KERNEL}void f() {{ k<<<1, N>>>(0); }}");
    let files = [
        ("a.cu", user.as_str()),
        (
            "lib/sizes.h",
            "#ifndef SIZES_H\n#define SIZES_H\n#define N 256\n#endif\n",
        ),
        ("unrelated.cu", "#define N 1024\n"),
        (
            "b.cu",
            "__global__ void k(int *);\nvoid g() { k<<<1, 512>>>(0); }",
        ),
    ];
    assert_eq!(outcome("_Z1kPi", None, &files[..3]), "256");
    assert_eq!(outcome("_Z1kPi", None, &files), "512");
}

#[test]
fn the_bound_goes_before_the_name_of_each_definition() {
    for (symbol, source) in [
        ("_Z1kPi", "static void __global__\r\n@k(int *p)\r\n{}"),
        ("k", "extern \"C\" __global__ void @k(int *p) {}"),
        (
            "_Z1kPi",
            "__global__ void k(int *);\n__global__ auto __cluster_dims__(2, 1, 1) @k(int *p) -> void {}",
        ),
        (
            "_Z1kPi",
            "#define KERNEL __global__ void\nKERNEL @k(int *p) {}",
        ),
        (
            "_Z1kPi",
            "#if A\n__global__ void @k(int *p) {}\n#else\n__global__ void @k(int *q) {}\n#endif",
        ),
        (
            "_Z1kIiEvPT_",
            "template <class T> __global__ void @k(T *p) {}\ntemplate __global__ void k<int>(int *);",
        ),
    ] {
        let source = format!("{source}\nvoid f() {{ k<<<1, 256>>>(0); }}");
        assert_eq!(
            patched(symbol, &source.replace('@', "")),
            source.replace('@', "__launch_bounds__(256, 1) ")
        );
    }
}

#[test]
fn a_namesake_in_another_namespace_is_left_alone() {
    let source = "namespace a { __global__ void k(int *); }\n__global__ void @a::k(int *p) {}\n\
                  namespace b { __global__ void k(int *p) {} void g() { k<<<1, 64>>>(0); } }\n\
                  void f() { a::k<<<1, 512>>>(0); }";
    let plain = source.replace('@', "");
    assert_eq!(
        patched("_ZN1a1kEPi", &plain),
        source.replace('@', "__launch_bounds__(1024, 1) ")
    );
    assert_eq!(outcome("_ZN1b1kEPi", None, &[("a.cu", &plain)]), "fits");
}

#[test]
fn what_a_bound_cannot_cure_is_reported_and_not_edited() {
    let launch = "\nvoid f() { k<<<1, 256>>>(0); }";
    for (bound, source, expected) in [
        (
            Some(128),
            "__launch_bounds__(128) __global__ void k(int *p) {}",
            "fails",
        ),
        (
            Some(128),
            "__global__ void FROM_ELSEWHERE(128) k(int *p) {}",
            "fails",
        ),
        (
            None,
            "__global__ void __maxnreg__(200) k(int *p) {}",
            "fails",
        ),
        (
            None,
            "#define TIGHT __launch_bounds__(64)\n__global__ void\n#if A\nTIGHT\n#endif\nk(int *p) {}",
            "fails",
        ),
        (None, "MAKE_ELSEWHERE(k)", "fails"),
        (
            None,
            "__global__ void k(int *p) {}\nvoid g() { k<<<1, 2048>>>(0); }",
            "fails",
        ),
    ] {
        let files = [("a.cu", &*format!("{source}{launch}"))];
        assert_eq!(outcome("_Z1kPi", bound, &files), expected, "{source}");
        assert!(survey("_Z1kPi", bound, &files).edits.is_empty(), "{source}");
    }
}

#[test]
fn a_bound_that_follows_its_launch_is_no_alarm() {
    let template = "template <int N> __global__ void __launch_bounds__(N) k(int *p) {}\n\
                    void f() { k<128><<<1, 128>>>(0); k<512><<<1, 512>>>(0); }";
    let instances = [
        ("_Z1kILi128EEvPi", Some(128), 128),
        ("_Z1kILi512EEvPi", Some(512), 512),
    ];
    assert!(!survey_all(&instances, &[("a.cu", template)]).has_failures());
    let deduced = template.replace("k<512>", "k<W>");
    assert!(!survey_all(&instances, &[("a.cu", &deduced)]).has_failures());
    assert!(
        survey_all(&instances[..1], &[("a.cu", &deduced)]).has_failures(),
        "no instance takes 512 threads"
    );
    let inactive = "__global__ void __launch_bounds__(B) k(int *p) {}\nvoid f() {\n#ifdef BIG\nk<<<1, 512>>>(0);\n#else\nk<<<1, 128>>>(0);\n#endif\n}";
    assert_eq!(
        outcome("_Z1kPi", Some(128), &[("a.cu", inactive)]),
        "at risk"
    );
    let tunable = "#ifndef N\n#define N 512\n#endif\n__global__ void __launch_bounds__(N) k(int *p) {}\nvoid f() { k<<<1, N>>>(0); }";
    assert_ne!(outcome("_Z1kPi", Some(128), &[("a.cu", tunable)]), "fails");
}

#[test]
fn kernels_of_one_name_are_not_taken_for_each_other() {
    check(&[(
        "namespace v2 { __global__ void k(int *p) {} void f() { ::k<<<1, 512>>>(0); } }",
        "1024",
    )]);

    let own = format!("{KERNEL}void f() {{ k<<<1, 1024>>>(0); }}");
    let with_library = survey_all(
        &[("_Z1kPi", None, 1024), ("_ZN3cub1kEPi", Some(256), 256)],
        &[("a.cu", &own)],
    );
    assert!(with_library.findings.is_empty());

    let bounded = "static __global__ void __launch_bounds__(128) k(int *p) {}\nvoid g() { k<<<1, 128>>>(0); }";
    let edits = survey(
        "_Z1kPi",
        None,
        &[("bounded.cu", bounded), ("hungry.cu", &own)],
    )
    .edits;
    assert_eq!(
        edits
            .iter()
            .map(|edit| edit.path.as_path())
            .collect::<Vec<_>>(),
        [Path::new("hungry.cu")]
    );
}

#[test]
fn a_block_that_no_gpu_allows_fails_even_a_light_kernel() {
    let fails = |block: &str| {
        survey_all(
            &[("_Z1kPi", None, 1024)],
            &[(
                "a.cu",
                &format!("{KERNEL}void f() {{ k<<<1, {block}>>>(0); }}"),
            )],
        )
        .findings
    };
    assert_eq!(fails("dim3(64, 64)")[0].status, LaunchStatus::Fails);
    assert!(fails("unknown").is_empty());
}

#[test]
fn an_included_file_is_read_whatever_its_name() {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in [
        ("a.cu", "# include \"sub/run.body\"\n"),
        ("run.body", "#include <more.x>\n"),
        ("more.x", ""),
        ("notes.txt", ""),
    ] {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    let read = Sources::read(folder.path(), None).unwrap().paths;
    assert_eq!(
        read.iter()
            .map(|path| crate::host::files::name(path))
            .collect::<Vec<_>>(),
        ["a.cu", "run.body", "more.x"]
    );
}

#[test]
fn each_instance_meets_its_own_launches() {
    let source = "template <class T, int N> __global__ void k(T *p) {}\n\
                  template <int N> void f() { k<float, N><<<1, N>>>(0); }\n\
                  void g() { f<128>(); f<512>(); k<double, 1><<<1, 64>>>(0); }";
    let instances = [
        ("_Z1kIfLi128EEvPT_", None, 128),
        ("_Z1kIfLi512EEvPT_", None, 128),
        ("_Z1kIdLi1EEvPT_", None, 128),
    ];
    let findings = survey_all(&instances, &[("a.cu", source)]).findings;
    assert_eq!(
        findings
            .iter()
            .map(|finding| (&*finding.name, finding.bound))
            .collect::<Vec<_>>(),
        [("k<float, 512>", Some(512))]
    );
}

#[test]
fn macros_that_explode_or_recur_give_no_wrong_bound() {
    let doubling: String = (1..60)
        .map(|n| format!("#define M{n} M{0} M{0}\n", n - 1))
        .collect();
    let chain: String = (1..5000)
        .map(|n| format!("#define M{n}(t) M{}(t)\n", n - 1))
        .collect();
    for code in [
        format!("#define M0 k<<<1, 1024>>>(0);\n{doubling}void g() {{ M59 }}"),
        format!("#define M0(t) k<<<1, t>>>(0);\n{chain}void g() {{ M4999(1024) }}"),
        format!("#define M0 + 1\n{doubling}void g() {{ k<<<1, 1 M59>>>(0); }}"),
        "#define A(t) B(t) k<<<1, t>>>(0);\n#define B(t) A(t)\nvoid g() { A(1024) }".to_owned(),
        format!(
            "#define RUN(t) k<<<1, t>>>(0)\nvoid g() {{ {} }}",
            "RUN(".repeat(20_000)
        ),
        format!(
            "{}void g() {{ k<<<1, t>>>(0); }}",
            "#if A\n{\n#else\n{\n".repeat(5000)
        ),
    ] {
        check(&[(&format!("void f() {{ k<<<1, 256>>>(0); }}\n{code}"), "1024")]);
    }
}

#[test]
fn deep_nesting_is_unknown_and_no_crash() {
    let depth = 50_000;
    check(&[(
        &format!(
            "void f() {{ k<<<1, {}256{}>>>(0); }}",
            "(".repeat(depth),
            ")".repeat(depth)
        ),
        "at risk",
    )]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(4000) })]

    #[test]
    fn a_patch_only_inserts_bounds_whatever_the_source(
        pieces in prop::collection::vec(prop::sample::select(vec![
            KERNEL, "k<<<1, 256>>>(0);", "k<<<1, N>>>(", "k", "N", "const int N =", "dim3", "256", "__global__", "namespace", "enum",
            "#define N ", "\n#define M(k) ", "M(k)", "void f() {", "template", "return", "?", "cudaLaunchKernel(", "\n#undef N\n", "\n#else\n", "#if", "#if 0", "#else", "#endif", "#include <", "#", "##", "\n", "\r\n", "\\", " ", "\"", "'", "R\"(", "/*", "//",
            "{", "}", "(", ")", "[", "]", "<", ">", ",", ";", "::", ":", "=", "é",
        ]), 0..40),
    ) {
        let source = pieces.concat();
        let after = patched("_Z1kPi", &source);
        prop_assert_eq!(after.replace("__launch_bounds__(256, 1) ", "").replace("__launch_bounds__(1024, 1) ", ""), source);
        prop_assert_eq!(patched("_Z1kPi", &after), after);
    }
}

#[test]
fn only_a_static_member_is_a_constant() {
    let with = |member: &str| {
        let source = format!("{KERNEL}struct S {{ {member}; void f() {{ k<<<1, t>>>(0); }} }};");
        outcome("_Z1kPi", None, &[("k.cu", &source)])
    };
    assert_eq!(with("static const int t = 256"), "256");
    assert_eq!(with("enum { t = 256 }"), "256");
    assert_eq!(with("const int t = 256"), with("int t"));
}
