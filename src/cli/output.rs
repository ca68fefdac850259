//! Standard output, standard error and the exit status.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use archfit::Progress;
use clap::builder::styling::{AnsiColor, Style};
use serde_json::{Value, json};

const SCHEMA: u32 = 1;
const FOUND_A_PROBLEM: u8 = 1;
const JOB_NOT_DONE: u8 = 2;

/// What a command has to show, in both forms.
pub(crate) struct Outcome {
    pub ok: bool,
    pub json: Value,
    /// For standard output.
    pub text: String,
    /// For standard error, after `text`: remarks that would spoil a diff or a list of flags.
    pub remarks: String,
}

impl Outcome {
    pub(crate) fn new(ok: bool, json: Value, text: String) -> Self {
        Self {
            ok,
            json,
            text,
            remarks: String::new(),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Console {
    pub json: bool,
    pub quiet: bool,
}

impl Console {
    pub(crate) fn progress(self, progress: Progress<'_>) {
        match progress {
            Progress::Step(step) if !self.quiet => say("==>", AnsiColor::Green, step),
            Progress::Output(line) if !self.quiet => to_stderr(&format!("    {line}\n")),
            _ => {}
        }
    }

    pub(crate) fn warn(self, warnings: &[String]) {
        warnings
            .iter()
            .for_each(|warning| say("warning:", AnsiColor::Yellow, warning));
    }

    pub(crate) fn error(self, message: &str) {
        say("error:", AnsiColor::Red, message);
    }

    pub(crate) fn fail(self, message: &str, help: &str) -> ExitCode {
        self.error(message);
        say("hint:", AnsiColor::Cyan, help);
        if self.json {
            // The status is 2 whether or not this arrives.
            let _ = print_json(json!({ "error": { "message": message, "help": help } }));
        }
        ExitCode::from(JOB_NOT_DONE)
    }

    pub(crate) fn finish(self, outcome: Outcome) -> ExitCode {
        let printed = if self.json {
            print_json(outcome.json)
        } else {
            print(&outcome.text)
        };
        if !self.json {
            to_stderr(&outcome.remarks);
        }
        match printed {
            // A reader that has seen enough, such as `head`, does not change the verdict.
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                self.error(&format!("cannot write the result: {cause}"));
                ExitCode::from(JOB_NOT_DONE)
            }
            _ if outcome.ok => ExitCode::SUCCESS,
            _ => ExitCode::from(FOUND_A_PROBLEM),
        }
    }
}

fn print_json(fields: Value) -> io::Result<()> {
    let mut object = serde_json::Map::from_iter([("schema".to_owned(), SCHEMA.into())]);
    if let Value::Object(fields) = fields {
        object.extend(fields);
    }
    print(&format!("{:#}\n", Value::Object(object)))
}

/// A diff that goes to a file or a pipe must stay exact.
fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if stdout.is_terminal() {
        stdout.write_all(harmless(text).as_bytes())
    } else {
        stdout.write_all(text.as_bytes())
    }?;
    stdout.flush()
}

fn say(label: &str, colour: AnsiColor, message: &str) {
    let style = Style::new().bold().fg_color(Some(colour.into()));
    let _ = writeln!(
        anstream::stderr(),
        "{style}{label}{style:#} {}",
        harmless(message)
    );
}

fn to_stderr(text: &str) {
    let plain = anstream::adapter::strip_str(text).to_string();
    let _ = io::stderr().write_all(harmless(&plain).as_bytes());
}

/// Text from a file must not steer the terminal.
fn harmless(text: &str) -> String {
    text.replace("\r\n", "\n").replace(
        |c: char| c.is_control() && !matches!(c, '\n' | '\t'),
        "\u{fffd}",
    )
}
