//! Each use of the library that the documents of 0.1.0 show. One that no longer compiles is a broken promise.

use archfit::{BuildOptions, FindingKind, Format, Progress, Request, Result, VerifyOptions};

#[test]
fn the_examples_that_need_no_file_give_what_they_gave() -> Result<()> {
    assert_eq!(archfit::gpus(Some("1050ti"))?[0].cc.to_string(), "6.1");

    let log = "nvcc fatal   : Unsupported gpu architecture 'compute_120'";
    let found = archfit::explain(log.as_bytes(), &Default::default())?;
    assert_eq!(found.findings[0].kind, FindingKind::ToolkitTooOld);

    let plan = Request::new()
        .gpu("GTX 1050 Ti, Tesla T4")
        .cuda("12.4")
        .plan()?;
    assert_eq!(plan.flags(Format::Cmake)?, "61-real;75");
    assert_eq!(plan.flags(Format::Torch)?, "6.1;7.5+PTX");
    Ok(())
}

#[expect(dead_code, reason = "it only has to compile")]
fn in_an_xtask(files: &[String]) -> Result<bool> {
    let fleet = Request::new().gpus_from("fleet.csv");
    let mut options = BuildOptions::default();
    options.install_toolkit = true;
    let built = archfit::build("native", &fleet, &options, |progress| {
        if let Progress::Step(line) | Progress::Output(line) = progress {
            eprintln!("{line}");
        }
    })?;
    for target in &built.targets {
        for file in &target.files {
            println!("{}: {} {}", target.gpu, file.path, file.verdict);
        }
    }
    let fixed = archfit::fix(
        "native",
        &fleet,
        &Default::default(),
        archfit::EditMode::Write,
    )?;
    let report = archfit::verify(files, &fleet, &VerifyOptions::default(), |_| {})?;
    for problem in &report.problems {
        println!(
            "{}: {} ({})",
            problem.summary,
            problem.fix,
            problem.hosts.join(", ")
        );
    }
    let inventory = archfit::inspect(&["libops.so"], &Default::default(), |_| {})?;
    println!("{:?}", inventory.files[0].codes());
    Ok(built.ok && fixed.ok && report.ok)
}

#[cfg(all(feature = "cc", feature = "cmake"))]
#[expect(dead_code, reason = "it only has to compile")]
fn in_a_build_script() -> Result<()> {
    let script = archfit::BuildScript::new()?;
    script.fatbin("cuda/scale.cu")?;
    script.ptx("cuda/scale.cu")?;
    let prefix = script.install(&mut script.cmake("negate")?)?;
    println!("cargo:rustc-link-search=native={}/lib", prefix.display());
    script.compile(script.cc()?.file("cuda/fill.cu"), "fill")
}
