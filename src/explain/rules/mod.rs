//! Turns symptoms and facts into findings, with the root cause first.

mod code;
mod driver;
mod resources;
mod toolkit;
mod versions;

use std::cmp::Reverse;

use serde::Deserialize;

use super::facts::Facts;
use super::signatures::{Clue, Rank, Signatures, Software, Symptom};
use super::template::Match;
use super::transcript::Transcript;
use crate::arch::{Arch, CudaVersion};
use crate::diagnostic::{Confidence, Diagnostic, FindingKind};
use crate::words;

const MOST_QUOTES: usize = 3;
/// How many lines may lie between an error and the file, the number or the software that goes with it.
const NEAR: usize = 4;
/// CUDA's errors got new numbers with this release.
const RENUMBERED: CudaVersion = CudaVersion {
    major: 10,
    minor: 1,
};

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Rule {
    MissingCode,
    ListedCode,
    LibraryTooOld,
    UnknownTarget,
    Suffix,
    LowTarget,
    NoGpu,
    FrameworkTable,
    CompilerLimit,
    CompilerHeaders,
    OldDriver,
    NewPtx,
    BadImage,
    TorchToolkit,
    TwoPackages,
    MissingLibrary,
    Platform,
    Engine,
    Registers,
    Busy,
    IllegalAddress,
    Memory,
}

/// One symptom, and the finding that a rule makes of it.
struct Case<'c> {
    facts: &'c Facts<'c>,
    transcript: &'c Transcript,
    symptom: &'c Symptom,
    rank: Rank,
    finding: Diagnostic,
}

pub(super) fn findings(
    signatures: &'static Signatures,
    transcript: &Transcript,
    mut symptoms: Vec<Symptom>,
    facts: &Facts<'_>,
) -> Vec<Diagnostic> {
    symptoms.extend(by_number(signatures, transcript, &symptoms, facts));
    let mut cases: Vec<_> = symptoms
        .iter()
        .filter_map(|symptom| Case::new(facts, transcript, symptom).with_rule_applied())
        .collect();
    // Builds often print that they saw no GPU. When archfit runs the build it names the GPUs, so that is no cause.
    cases.retain(|case| {
        !(facts.is_own_build
            && case.rank == Rank::Echo
            && case.finding.kind == FindingKind::NoGpuAtBuild)
    });
    cases.sort_by_key(|case| {
        (
            case.rank,
            case.symptom.matches[0].range.start,
            Reverse(case.finding.confidence),
        )
    });
    let has_error = cases.first().is_some_and(|first| first.rank <= Rank::Error);
    let mut findings: Vec<Diagnostic> = Vec::new();
    for Case { finding, .. } in cases
        .into_iter()
        .filter(|case| !(has_error && case.rank == Rank::Vague))
    {
        let is_same = |other: &&mut Diagnostic| {
            other.kind == finding.kind
                && (other.kind != FindingKind::HarmlessWarning || other.summary == finding.summary)
        };
        match findings.iter_mut().find(is_same) {
            Some(first) => {
                let (known, new): (Vec<_>, Vec<_>) = finding
                    .evidence
                    .into_iter()
                    .partition(|quote| first.evidence.iter().any(|own| own.line == quote.line));
                first.count += finding.count - known.len();
                first.evidence.extend(
                    new.into_iter()
                        .take(MOST_QUOTES.saturating_sub(first.evidence.len())),
                );
                first.evidence.sort_by_key(|quote| quote.line);
            }
            None => findings.push(finding),
        }
    }
    if let [first, ..] = &mut findings[..]
        && first.kind == FindingKind::HarmlessWarning
    {
        first.confirm = other_failure(transcript).map(|line| format!("The log also shows a failure, on line {line}. archfit does not know it, and this warning is not its cause."));
    }
    findings
}

/// The number of the first line that looks like an error of any kind.
fn other_failure(transcript: &Transcript) -> Option<usize> {
    const SIGNS: [&str; 4] = [
        "traceback (most recent call last)",
        ": error: ",
        "fatal error",
        "segmentation fault",
    ];
    let place = SIGNS
        .iter()
        .filter_map(|sign| transcript.places_of(sign).next())
        .min()?;
    transcript.quote(&(place..place + 1)).line
}

/// Finds the errors that the log gives by their number alone. CUDA has reused old numbers, so an error message on the
/// same line or the next one takes priority.
fn by_number(
    signatures: &'static Signatures,
    transcript: &Transcript,
    symptoms: &[Symptom],
    facts: &Facts<'_>,
) -> Vec<Symptom> {
    let row = |found: &Match| transcript.row_of(found.range.start);
    let is_new = facts
        .runtime
        .or(facts.toolkit)
        .is_some_and(|cuda| cuda >= RENUMBERED);
    let has_text = |clue: &Clue| {
        let errors = symptoms
            .iter()
            .filter(|symptom| symptom.signature.rank != Rank::Warning);
        errors
            .flat_map(|symptom| &symptom.matches)
            .any(|found| (row(&clue.found)..=row(&clue.found) + 1).contains(&row(found)))
    };
    // In "CUDA error 7 : some other text", the text says which error it is, so the number is ignored.
    let stands_alone = |clue: &Clue| {
        let rest =
            transcript.text[clue.found.range.end..].trim_start_matches([' ', ')', ':', '(', '"']);
        !rest.starts_with(|c: char| c.is_ascii_lowercase())
            || rest.starts_with("at ")
            || rest.starts_with("in ")
    };
    let numbered: Vec<_> = facts
        .clues
        .iter()
        .filter_map(|clue| Some((clue.found.get("code")?.parse::<u32>().ok()?, clue)))
        .filter(|(_, clue)| !has_text(clue) && stands_alone(clue))
        .collect();
    let symptom = |signature: &'static super::signatures::Signature| {
        let is_own = |number: &u32| {
            signature.numbers.contains(number) || !is_new && signature.old_numbers.contains(number)
        };
        let mut matches: Vec<_> = numbered
            .iter()
            .filter(|(number, _)| is_own(number))
            .map(|(_, clue)| clue.found.clone())
            .collect();
        matches.sort_by_key(row);
        (!matches.is_empty()).then_some(Symptom {
            signature,
            matches,
            more: 0,
        })
    };
    signatures.all.iter().filter_map(symptom).collect()
}

impl<'c> Case<'c> {
    fn new(facts: &'c Facts<'c>, transcript: &'c Transcript, symptom: &'c Symptom) -> Self {
        let signature = symptom.signature;
        let mut evidence: Vec<_> = symptom
            .matches
            .iter()
            .map(|found| transcript.quote(&found.range))
            .collect();
        let letters = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
        let mut seen = foldhash::HashSet::default();
        evidence.retain(|quote| seen.len() < MOST_QUOTES && seen.insert(letters(&quote.text)));
        let finding = Diagnostic {
            confidence: if signature.confirm.is_some() || signature.rank == Rank::Echo {
                Confidence::Medium
            } else {
                Confidence::High
            },
            command: signature
                .command
                .as_ref()
                .map(|command| command.replace("{gpus}", &facts.gpu_argument())),
            confirm: signature.confirm.clone(),
            count: symptom.matches.len() + symptom.more,
            ..Diagnostic::error(signature.kind, &signature.cause, evidence, &signature.fix)
        };
        Self {
            facts,
            transcript,
            symptom,
            rank: signature.rank,
            finding,
        }
    }

    /// Applies the signature's rule. Returns `None` if the rule finds that the message is not a sign of this problem.
    fn with_rule_applied(mut self) -> Option<Self> {
        match self.symptom.signature.rule {
            None => {}
            Some(Rule::MissingCode) => self.missing_code(),
            Some(Rule::ListedCode) => self.listed_code(),
            Some(Rule::LibraryTooOld) => self.library_too_old()?,
            Some(Rule::UnknownTarget) => self.unknown_target(),
            Some(Rule::Suffix) if self.says(".sync' is not supported") && self.says("without") => {
                return None;
            }
            Some(Rule::Suffix) => self.suffix(),
            Some(Rule::Platform) => self.wrong_platform()?,
            Some(Rule::LowTarget) => self.low_target(),
            Some(Rule::NoGpu) => self.no_gpu(),
            Some(Rule::FrameworkTable) => self.framework_table(),
            Some(Rule::CompilerLimit) => self.compiler_limit(),
            Some(Rule::CompilerHeaders) => self.compiler_headers(),
            Some(Rule::OldDriver) => self.old_driver(),
            Some(Rule::NewPtx) => self.new_ptx(),
            Some(Rule::BadImage) => self.bad_image(),
            Some(Rule::TorchToolkit) => self.torch_toolkit(),
            Some(Rule::TwoPackages) => self.two_packages(),
            Some(Rule::MissingLibrary) => self.missing_library(),
            Some(Rule::Engine) => self.engine(),
            Some(Rule::Registers) => self.registers(),
            Some(Rule::Busy) => self.busy(),
            Some(Rule::IllegalAddress) => self.illegal_address(),
            Some(Rule::Memory) => self.memory(),
        }
        self.finding.is_error = self.finding.kind != FindingKind::HarmlessWarning;
        Some(self)
    }

    /// The value that the placeholder `name` captured in the error message itself.
    fn value(&self, name: &str) -> Option<&'c str> {
        self.symptom
            .matches
            .iter()
            .find_map(|found| found.get(name))
    }

    fn arch(&self, name: &str) -> Option<Arch> {
        Arch::parse(&self.value(name)?.to_lowercase())
    }

    /// Whether the error's own lines hold `text`, which is in lower case.
    fn says(&self, text: &str) -> bool {
        self.finding
            .evidence
            .iter()
            .any(|quote| quote.text.to_lowercase().contains(text))
    }

    fn distance(&self, clue: &Clue) -> usize {
        let row = |found: &Match| self.transcript.row_of(found.range.start);
        row(&clue.found).abs_diff(row(&self.symptom.matches[0]))
    }

    /// The nearest clue that has a value for `name`, if it is on the error's line or close to it.
    fn near(&self, name: &str) -> Option<&'c Match> {
        let having = self
            .facts
            .clues
            .iter()
            .filter(|clue| clue.found.get(name).is_some() && self.distance(clue) <= NEAR);
        having
            .min_by_key(|clue| self.distance(clue))
            .map(|clue| &clue.found)
    }

    /// The software that printed the error: the most specific one named near the error, or else the nearest one.
    fn software(&self) -> Option<Software> {
        let named = self
            .facts
            .clues
            .iter()
            .filter_map(|clue| Some((self.distance(clue).max(NEAR), clue.row.software?)));
        self.symptom
            .signature
            .software
            .or(named.min().map(|(_, software)| software))
    }

    fn shows(&self, software: Software) -> bool {
        self.facts
            .clues
            .iter()
            .any(|clue| clue.row.software == Some(software))
    }

    fn advise(
        &mut self,
        cause: impl Into<String>,
        fix: impl Into<String>,
        command: impl Into<Option<String>>,
    ) {
        (self.finding.summary, self.finding.fix, self.finding.command) =
            (cause.into(), fix.into(), command.into());
    }

    fn doubt(&mut self, confidence: Confidence, confirm: &str) {
        (self.finding.confidence, self.finding.confirm) = (
            confidence.min(self.finding.confidence),
            Some(confirm.to_owned()),
        );
    }

    /// The command line `archfit COMMAND --gpu …` for these GPUs.
    fn for_gpus(&self, command: &str) -> String {
        format!("archfit {command} --gpu {}", self.facts.gpu_argument())
    }

    /// The GPUs as a message names them: "Tesla T4 (sm_75)", or "the GPU" if none is known.
    fn gpus(&self) -> String {
        Some(words::list(&self.facts.gpus))
            .filter(|list| !list.is_empty())
            .unwrap_or("the GPU".to_owned())
    }
}

/// The text that `sentence` makes of `value`, or nothing for `None`. A whole sentence must begin with a space.
fn text_if_some<T>(value: Option<T>, sentence: impl FnOnce(T) -> String) -> String {
    value.map(sentence).unwrap_or_default()
}
