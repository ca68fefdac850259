//! `cargo xtask build`, `cargo xtask jetson` and `cargo xtask gate FILE…`, from the workspace's folder.

use std::process::ExitCode;

use archfit::{BuildOptions, Progress, Request};

fn main() -> archfit::Result<ExitCode> {
    let fleet = Request::new().gpus_from("fleet.csv");
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let ok = match arguments.split_first() {
        Some((task, [])) if task == "build" => build(&fleet)?,
        Some((task, [])) if task == "jetson" => build(&Request::new().gpu("Jetson AGX Orin"))?,
        Some((task, files @ [_, ..])) if task == "gate" => gate(&fleet, files)?,
        _ => {
            eprintln!("usage: cargo xtask build | jetson | gate FILE…");
            false
        }
    };
    Ok(if ok {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn build(request: &Request) -> archfit::Result<bool> {
    let mut options = BuildOptions::default();
    options.install_toolkit = true;
    let report = archfit::build("native", request, &options, |progress| {
        if let Progress::Step(line) | Progress::Output(line) = progress {
            eprintln!("{line}");
        }
    })?;
    for target in &report.targets {
        for file in &target.files {
            println!("{}: native/{} {}", target.gpu, file.path, file.verdict);
        }
    }
    Ok(report.ok)
}

fn gate(fleet: &Request, files: &[String]) -> archfit::Result<bool> {
    let report = archfit::verify(files, fleet, &Default::default(), |_| {})?;
    for problem in &report.problems {
        println!("{}", problem.summary);
        problem
            .hosts
            .iter()
            .for_each(|host| println!("  on {host}"));
    }
    Ok(report.ok)
}
