//! What `explain` found, for a terminal.

use archfit::Finding;

use super::{fold, one_line};

const WIDTH: usize = 80;
const INDENT: &str = "         ";

pub(crate) const NOTHING: &str =
    "No CUDA error that archfit knows is in this text, so it does not guess.
If there is one, pass the whole log: the first error matters, and the last is
often its echo.\n";

pub(crate) fn findings(findings: &[Finding]) -> String {
    findings.iter().map(finding).collect::<Vec<_>>().join("\n")
}

fn finding(finding: &Finding) -> String {
    let times = if finding.count > 1 {
        format!(", {} times", finding.count)
    } else {
        String::new()
    };
    let mut text = format!(
        "{} ({} confidence{times})\n",
        finding.kind, finding.confidence
    );
    text.extend(
        finding
            .evidence
            .iter()
            .map(|quote| format!("{:>6} | {}", quote.line, one_line(&quote.text)))
            .map(|line| fold::to_width(&line, INDENT.len(), fold::stdout_width()) + "\n"),
    );
    let command = finding.command.as_deref();
    let fix = command.and_then(|command| finding.fix.strip_suffix(&format!(" `{command}`")));
    text += &paragraph("Cause", &finding.cause);
    text.extend(
        finding
            .confirm
            .iter()
            .map(|confirm| paragraph("Check", confirm)),
    );
    text += &paragraph("Fix", fix.unwrap_or(&finding.fix));
    // On a line of its own and never wrapped, to be copied.
    text.extend(command.map(|command| format!("{INDENT}  {}\n", one_line(command))));
    text
}

fn paragraph(label: &str, words: &str) -> String {
    let line = format!("{label:<width$}{}", one_line(words), width = INDENT.len());
    fold::to_width(&line, INDENT.len(), WIDTH) + "\n"
}
