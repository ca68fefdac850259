//! A setup.py, or a module that compiles at import: what in it overrides `TORCH_CUDA_ARCH_LIST`, and
//! what keeps it from building with no GPU.

use std::ops::Range;

use super::LIST;
use super::lexer::{self, Statement, Token};
use crate::diagnostic::FindingKind;
use crate::flags::List;
use crate::rewrite::changes::Rewrite;
use crate::rewrite::source::Source;

const TOOLKIT: &str = "CUDA_HOME";
/// Suffixes of the environment variables that make a project compile its CUDA code, and not skip or download it.
const SWITCH_ENDINGS: [&str; 3] = ["FORCE_CUDA", "FORCE_BUILD", "KEEP_CUDA_BUILD"];

pub(super) struct Script<'s> {
    pub source: &'s Source,
    pub statements: Vec<Statement<'s>>,
}

impl<'s> Script<'s> {
    pub(super) fn new(source: &'s Source) -> Self {
        Self {
            source,
            statements: lexer::statements(&source.text.content),
        }
    }

    fn tokens(&self) -> impl Iterator<Item = &Token<'s>> {
        self.statements
            .iter()
            .flat_map(|statement| &statement.tokens)
    }

    pub(super) fn code(&self, range: Range<usize>) -> &'s str {
        &self.source.text.content[range]
    }

    /// Writes the plan into the script. `list` is the value to give `TORCH_CUDA_ARCH_LIST`.
    pub(super) fn rewrite(&self, list: &str, rewrite: &mut Rewrite) {
        let runs = self.runs();
        self.set_flags(&runs, rewrite);
        self.set_variable(list, !runs.is_empty(), rewrite);
        if rewrite.tools.is_building() {
            self.yield_toolkit(rewrite);
        }
        for call in self.tokens().filter(|token| token.is("get_gencode_flags")) {
            let flags = format!("\"{}\"", rewrite.plan.gencode().join(" "));
            rewrite.unsure(
                self.source.at(call.whole.start),
                "torch.cuda.get_gencode_flags()",
                &flags,
            );
        }
    }

    /// The `if`, `def` and other block headers that enclose the statement at `index`, innermost first.
    fn headers(&self, index: usize) -> impl Iterator<Item = &Statement<'s>> {
        let mut indent = self.statements[index].indent;
        self.statements[..index]
            .iter()
            .rev()
            .filter(move |earlier| {
                let is_header = earlier.indent < indent;
                indent = indent.min(earlier.indent);
                is_header
            })
    }

    /// Reports an `if` around the script's first `CUDAExtension` that archfit cannot make true.
    pub(super) fn note_condition(&self, rewrite: &mut Rewrite) {
        let is_use = |it: &Statement<'_>| it.has("CUDAExtension") && !it.has("import");
        let Some(index) = self.statements.iter().position(is_use) else {
            return;
        };
        let mut tests = self
            .headers(index)
            .filter(|header| header.tokens[0].text.ends_with("if"))
            .map(|header| self.code(header.range()));
        let is_handled = |test: &str| {
            SWITCH_ENDINGS
                .iter()
                .chain(&["is_available", "CUDA_HOME"])
                .any(|sign| test.contains(sign))
        };
        if let Some(test) = tests.find(|test| !is_handled(test)) {
            let (file, test) = (
                rewrite.shown(&self.source.path),
                crate::words::excerpt(test.trim_end_matches(':')),
            );
            rewrite.may_override(format!(
                "`{test}` in {file}: where that is false, the CUDA code may be left out"
            ));
        }
    }

    fn set_variable(&self, list: &str, has_flags: bool, rewrite: &mut Rewrite) {
        for (index, statement) in self.statements.iter().enumerate() {
            let Some(value) = assigned(LIST, &statement.tokens) else {
                continue;
            };
            let is_default = self.headers(index).next().is_some_and(|header| {
                self.code(header.range()).contains(LIST)
                    && ["not", "None", "="].iter().any(|word| header.has(word))
            });
            let place = self.source.at(statement.range().start);
            match value {
                _ if is_default => {}
                // The script clears the variable on purpose, because it passes its own flags.
                [value] if value.text.is_empty() && has_flags => {}
                [value] if value.is_string && !value.text.contains('{') => {
                    let listed = List::Torch.read(value.text).unwrap_or_default();
                    let kept = rewrite.is_detected.then(|| {
                        List::Torch
                            .spell(&rewrite.wanted(&listed, self.source))
                            .ok()
                    });
                    let new = kept.flatten().unwrap_or(list.to_owned());
                    if !rewrite.keeps_own(place, &listed, &new) {
                        let splice = (!List::Torch.is_same(value.text, &new))
                            .then(|| (self.source.text.place_of(value.text), new.clone()));
                        rewrite.set(place, LIST, &new, Vec::from_iter(splice));
                    }
                }
                value if value.iter().any(|token| token.text == LIST) => {}
                _ => rewrite.unsure(place, self.code(statement.range()), &format!("\"{list}\"")),
            }
        }
    }

    /// How to name the module `os` in this script.
    fn os_module(&self) -> &'static str {
        let imports_it =
            |it: &Statement<'_>| it.indent == 0 && self.code(it.range()) == "import os";
        match self.statements.iter().any(imports_it) {
            true => "os",
            false => "__import__(\"os\")",
        }
    }

    /// Makes a toolkit that the script names a default, as it would hide the one that `build` has chosen.
    fn yield_toolkit(&self, rewrite: &mut Rewrite) {
        for statement in &self.statements {
            if let Some([path]) = assigned(TOOLKIT, &statement.tokens)
                && path.is_string
            {
                let (os, own) = (self.os_module(), self.code(path.whole.clone()));
                let splice = (
                    path.whole.clone(),
                    format!("{os}.getenv(\"{TOOLKIT}\", {own})"),
                );
                let place = self.source.at(path.whole.start);
                rewrite.set(place, TOOLKIT, "that of the environment", vec![splice]);
            }
        }
    }

    /// The environment variables that make the script build its CUDA code, each with the value that it tests for.
    pub(super) fn switches(&self) -> Vec<(String, String)> {
        let is_name = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
        let is_switch = |text: &str| {
            text.chars().all(is_name) && SWITCH_ENDINGS.iter().any(|it| text.ends_with(it))
        };
        let mut switches = Vec::new();
        for Statement { tokens, .. } in &self.statements {
            for (at, token) in tokens.iter().enumerate() {
                if !token.is_string || !is_switch(token.text) {
                    continue;
                }
                let compared = tokens[at..]
                    .windows(3)
                    .take(8)
                    .find(|next| next[0].is("=") && next[1].is("=") && next[2].is_string);
                let value = compared
                    .map(|next| next[2].text)
                    .filter(|value| !["0", "FALSE", ""].contains(value));
                switches.push((token.text.to_owned(), value.unwrap_or("1").to_owned()));
            }
        }
        switches
    }

    /// Makes a script that compiles CUDA only where it sees a GPU obey `FORCE_CUDA` too.
    pub(super) fn allow_no_gpu(&self, rewrite: &mut Rewrite) {
        const TEST: [&str; 5] = ["cuda", ".", "is_available", "(", ")"];
        let tokens: Vec<_> = self.tokens().collect();
        let is_test = |at: &usize| {
            tokens
                .get(*at..at + TEST.len())
                .is_some_and(|found| found.iter().zip(TEST).all(|(token, text)| token.is(text)))
        };
        let tests: Vec<_> = (0..tokens.len()).filter(is_test).collect();
        if tests.is_empty()
            || self
                .switches()
                .iter()
                .any(|(name, _)| name.ends_with("FORCE_CUDA"))
        {
            return;
        }
        let asks_gpu = |next: &[&Token<'_>]| {
            next[0].is("cuda") && next[1].is(".") && next[2].text.contains("device")
        };
        if tokens.windows(3).any(asks_gpu) {
            let file = rewrite.shown(&self.source.path);
            return rewrite.warn(FindingKind::NoGpuAtBuild, format!("`{file}` asks the GPU about itself, so it builds its CUDA code only where a GPU is visible"));
        }
        let os = self.os_module();
        for at in tests {
            let first = if at >= 2 && tokens[at - 1].is(".") {
                at - 2
            } else {
                at
            };
            let range = tokens[first].whole.start..tokens[at + TEST.len() - 1].whole.end;
            let forced = format!(
                "({} or {os}.getenv(\"FORCE_CUDA\") == \"1\")",
                self.code(range.clone())
            );
            rewrite.set(
                self.source.at(range.start),
                "the test for a GPU",
                "obeys FORCE_CUDA",
                vec![(range, forced)],
            );
        }
    }

    /// Whether a flag may make PyTorch ignore the list: it adds no architectures if any nvcc flag contains `arch`.
    pub(super) fn may_hide_the_list(&self) -> bool {
        let is_in_such_a_folder = self.source.folder().to_string_lossy().contains("arch");
        let hides = |token: &Token<'_>| {
            token.is_string
                && token.text.starts_with('-')
                && (token.text.contains("arch")
                    || is_in_such_a_folder && token.text.starts_with("-I"))
        };
        self.runs().is_empty() && self.tokens().any(hides)
    }
}

/// The value given to the environment variable `name` by `environ[…] =`, `environ.update(…)` or `putenv(…)`.
fn assigned<'t, 's>(name: &str, tokens: &'t [Token<'s>]) -> Option<&'t [Token<'s>]> {
    let at = tokens.iter().position(|token| token.text == name)?;
    let is_call = tokens[..at]
        .iter()
        .any(|token| token.is("update") || token.is("putenv"));
    let separators = if tokens[at].is_string {
        &[":", ","][..]
    } else {
        &["="]
    };
    match &tokens[at + 1..] {
        [close, equals, value @ ..]
            if tokens[at].is_string
                && close.is("]")
                && equals.is("=")
                && !value.first()?.is("=") =>
        {
            Some(value)
        }
        [separator, rest @ ..] if is_call && separators.iter().any(|it| separator.is(it)) => rest
            .split(|token| !token.is_string && ",})".contains(token.text))
            .next(),
        _ => None,
    }
}
