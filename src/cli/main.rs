//! The `archfit` program: parses, calls the library and prints.

mod args;
mod commands;
mod output;
mod render;

use std::process::ExitCode;

use clap::Parser;

use args::{Cli, Command, ReportFormat};
use output::Console;

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) if usage.use_stderr() && std::env::args_os().any(|word| word == "--json") => {
            let text = usage.to_string();
            let message = text
                .split("\n\n")
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            return Console {
                json: true,
                quiet: false,
            }
            .fail(message, "see `archfit --help`");
        }
        Err(usage) => usage.exit(),
    };
    let console = Console {
        json: cli.json
            || matches!(
                cli.command,
                Command::Verify {
                    format: ReportFormat::Json,
                    ..
                }
            ),
        quiet: cli.quiet,
    };
    match commands::run(cli.command, console) {
        Ok(outcome) => console.finish(outcome),
        Err(error) => console.fail(&error.to_string(), error.help()),
    }
}
