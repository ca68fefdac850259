//! Each command as one call into the library.

use archfit::{BuildOptions, Detail, Result, VerifyOptions};
use clap::CommandFactory;
use serde_json::json;

use crate::args::{Cli, Command, ToolkitCommand};
use crate::output::{Console, Outcome};
use crate::render::{edits, facts, verdicts};

pub(crate) fn run(command: Command, console: Console) -> Result<Outcome> {
    Ok(match command {
        Command::Build {
            dir,
            plan,
            install_toolkit,
            artifact,
            at_risk,
            jobs,
        } => {
            let mut options = BuildOptions::default();
            (options.install_toolkit, options.artifacts) = (install_toolkit, artifact);
            (options.at_risk, options.jobs) = (at_risk, jobs);
            let report = archfit::build(&dir, &plan.request(), &options, |progress| {
                console.progress(progress)
            })?;
            console.warn(&report.warnings);
            report
                .failure
                .iter()
                .for_each(|failure| console.error(failure));
            Outcome::new(report.ok, json!(report), edits::build(&report, &dir))
        }
        Command::Verify {
            paths,
            gpus,
            require_sass,
            strict,
            allow_empty,
        } => {
            let mut options = VerifyOptions::default();
            (options.require_sass, options.strict, options.allow_empty) =
                (require_sass, strict, allow_empty);
            let report = archfit::verify(&paths, &gpus.request(), options)?;
            console.warn(&report.warnings);
            Outcome::new(report.ok, json!(report), verdicts::report(&report))
        }
        Command::Fix {
            path,
            plan,
            edits: how,
        } => {
            let report = archfit::fix(&path, &plan.request(), how.mode())?;
            console.warn(&report.warnings);
            report
                .obstacles
                .iter()
                .for_each(|obstacle| console.error(obstacle));
            let folder = path.parent().filter(|_| !path.is_dir()).unwrap_or(&path);
            let remarks = edits::fix(&report, how.mode(), folder);
            edited(
                report.ok && how.accepts(&report.edits),
                json!(report),
                &report.edits,
                remarks,
            )
        }
        Command::Patch {
            dir,
            binary,
            gpus,
            at_risk,
            edits: how,
        } => {
            let report = archfit::patch(&dir, binary, &gpus.request(), at_risk, how.mode())?;
            console.warn(&report.warnings);
            let remarks = edits::patch(&report, how.mode(), &dir);
            edited(
                report.ok && how.accepts(&report.edits),
                json!(report),
                &report.edits,
                remarks,
            )
        }
        Command::Undo { dir, force } => {
            let report = archfit::undo(&dir, force)?;
            Outcome::new(true, json!(report), edits::undo(&report, &dir))
        }
        Command::Flags { plan, format } => {
            let plan = plan.request().plan()?;
            let flags = plan.flags(format)?;
            console.warn(&plan.warnings);
            let mut json = json!(plan);
            json["flags"] = json!(flags);
            Outcome::new(true, json, flags + "\n")
        }
        Command::Inspect { paths, kernels } => {
            let inventory = archfit::inspect(
                &paths,
                if kernels {
                    Detail::Kernels
                } else {
                    Detail::Images
                },
            )?;
            Outcome::new(true, json!(inventory), facts::inventory(&inventory))
        }
        Command::Gpus { query } => {
            let gpus = archfit::gpus(Some(query.join(" ").as_str()).filter(|_| !query.is_empty()))?;
            Outcome::new(true, json!({ "gpus": gpus }), facts::gpus(&gpus))
        }
        Command::Detect => {
            let (machine, toolkits) = (archfit::detect(), archfit::toolkits());
            console.warn(&machine.problems);
            let mut json = json!(machine);
            json["toolkits"] = json!(toolkits);
            Outcome::new(true, json, facts::machine(&machine, &toolkits))
        }
        Command::Toolkit(action) => {
            let toolkits = match action {
                ToolkitCommand::List => archfit::toolkits(),
                ToolkitCommand::Install { version } => {
                    vec![archfit::install_toolkit(&version, |progress| {
                        console.progress(progress)
                    })?]
                }
            };
            Outcome::new(
                true,
                json!({ "toolkits": toolkits }),
                facts::toolkits(&toolkits),
            )
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "archfit", &mut script);
            let script = String::from_utf8_lossy(&script).into_owned();
            Outcome::new(true, json!({ "script": script }), script)
        }
    })
}

/// Standard output holds the diff alone, so that `git apply` takes it.
fn edited(
    ok: bool,
    mut json: serde_json::Value,
    changes: &[archfit::FileChange],
    remarks: String,
) -> Outcome {
    json["ok"] = json!(ok);
    Outcome {
        ok,
        json,
        text: changes.iter().map(|change| change.diff.as_str()).collect(),
        remarks,
    }
}
