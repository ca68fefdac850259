//! A setup.py, or a module that compiles at import: what in it overrides `TORCH_CUDA_ARCH_LIST`, and
//! what keeps it from building with no GPU.

use std::ops::Range;

use super::LIST;
use super::lexer::{self, Statement, Token};
use crate::flags::List;
use crate::rewrite::changes::{Rewrite, Source};

/// A variable that ends so makes a project compile its CUDA code, and not skip or download it.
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

    /// `list` is the value for the variable.
    pub(super) fn rewrite(&self, list: &str, rewrite: &mut Rewrite) {
        let runs = self.runs();
        self.set_flags(&runs, rewrite);
        // With flags of its own, PyTorch does not read the variable.
        if runs.is_empty() {
            self.set_variable(list, rewrite);
        }
    }

    /// `os.environ["TORCH_CUDA_ARCH_LIST"] = "…"`.
    fn set_variable(&self, list: &str, rewrite: &mut Rewrite) {
        for (index, statement) in self.statements.iter().enumerate() {
            let is_target = |tokens: &[Token<'_>]| {
                tokens[0].is_string
                    && tokens[0].text == LIST
                    && tokens[1].is("]")
                    && tokens[2].is("=")
                    && !tokens[3].is("=")
            };
            let Some(at) = statement.tokens.windows(4).position(is_target) else {
                continue;
            };
            let header = self.statements[..index]
                .iter()
                .rfind(|earlier| earlier.indent < statement.indent);
            let is_default = header.is_some_and(|header| self.code(header.range()).contains(LIST));
            let place = self.source.at(statement.range().start);
            match &statement.tokens[at + 3..] {
                _ if is_default => {}
                [value] if value.is_string && !value.text.contains('{') => {
                    let listed = List::Torch.read(value.text).unwrap_or_default();
                    let kept = rewrite.is_detected.then(|| {
                        List::Torch
                            .spell(&rewrite.wanted(&listed, self.source))
                            .ok()
                    });
                    let new = kept.flatten().unwrap_or(list.to_owned());
                    if !rewrite.keeps_special(place, &listed, &new) {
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

    /// The variables that make it build its CUDA code, each with the value that it tests for.
    pub(super) fn switches(&self) -> Vec<(String, String)> {
        let mut switches = Vec::new();
        for Statement { tokens, .. } in &self.statements {
            let is_name = |text: &str| {
                text.chars()
                    .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
            };
            let is_switch = |token: &Token<'_>| {
                token.is_string
                    && is_name(token.text)
                    && SWITCH_ENDINGS
                        .iter()
                        .any(|ending| token.text.ends_with(ending))
            };
            for (at, token) in tokens
                .iter()
                .enumerate()
                .filter(|(_, token)| is_switch(token))
            {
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
        const TEST: [&str; 7] = ["torch", ".", "cuda", ".", "is_available", "(", ")"];
        // One that goes on to ask the GPU would then fail.
        let asks_gpu = self
            .tokens()
            .any(|token| token.text.starts_with("get_device_"));
        if asks_gpu
            || self
                .switches()
                .iter()
                .any(|(name, _)| name.ends_with("FORCE_CUDA"))
        {
            return;
        }
        let imports_os = self
            .statements
            .iter()
            .any(|statement| statement.indent == 0 && self.code(statement.range()) == "import os");
        let os = if imports_os {
            "os"
        } else {
            "__import__(\"os\")"
        };
        let tokens: Vec<_> = self.tokens().collect();
        for test in tokens
            .windows(TEST.len())
            .filter(|found| found.iter().zip(TEST).all(|(token, text)| token.is(text)))
        {
            let range = test[0].whole.start..test[TEST.len() - 1].whole.end;
            let forced =
                format!("(torch.cuda.is_available() or {os}.getenv(\"FORCE_CUDA\") == \"1\")");
            rewrite.set(
                self.source.at(range.start),
                "the test for a GPU",
                "obeys FORCE_CUDA",
                vec![(range, forced)],
            );
        }
    }

    /// PyTorch takes any nvcc flag with `arch` in it for an architecture, and then adds none.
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
