//! Distinguishes the calls that build a project from probes, which only ask nvcc a question.

use std::path::Path;
use std::time::SystemTime;

use super::Invocation;

/// The test files with which CMake and meson find out which compiler they have.
const IDENTIFYING: [&str; 2] = ["CMakeCUDACompiler", "meson-private/sanity"];
/// Where CMake, meson and autoconf compile their other tests.
const SCRATCH: [&str; 4] = ["CMakeTmp", "CMakeScratch", "meson-private", "conftest"];
/// A file with one of these words in its name may be a probe's.
const PROBE_WORDS: [&str; 5] = ["probe", "check", "detect", "dummy", "empty"];
const NOWHERE: [&str; 4] = ["/dev/null", "NUL", "nul", "-"];
const LONGEST_PROBE: u64 = 400;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// The call builds a part of the project.
    Work,
    /// A build system is identifying the compiler, with the project's flags. Those must be retargeted, or an old
    /// architecture among them would make the call fail.
    Identification,
    /// The call tests whether nvcc accepts something, and must get the true answer.
    Probe,
}

/// What is known about a call besides its arguments.
pub(crate) struct Surroundings {
    /// Whether the call's standard error is discarded.
    pub is_silenced: bool,
    /// When the current step of the build began.
    pub started: Option<SystemTime>,
}

impl Invocation {
    /// Whether the call prints the toolkit's folders, from which CMake learns where the toolkit is.
    pub(crate) fn shows_folders(&self) -> bool {
        self.has(&["-v", "-dryrun"])
    }

    pub(crate) fn role(&self, surroundings: &Surroundings) -> Role {
        let (inputs, sources) = (self.inputs(), self.sources());
        let mentions = |signs: &[&str], text: &str| signs.iter().any(|sign| text.contains(sign));
        let whole = |input: &str| self.folder.join(input).to_string_lossy().replace('\\', "/");
        if inputs
            .iter()
            .any(|input| mentions(&IDENTIFYING, &whole(input)))
            || self.folder.ends_with("CompilerIdCUDA")
        {
            return Role::Identification;
        }
        let is_nowhere = |path: &Path| NOWHERE.iter().any(|name| path.ends_with(name));
        let is_scratch = |path: &Path| {
            let mut parts = path.iter().map(|part| part.to_string_lossy());
            parts.any(|part| SCRATCH.iter().any(|name| part.starts_with(name)))
        };
        let is_new = |path: &Path| {
            let modified = path.metadata().and_then(|about| about.modified()).ok();
            surroundings.started.is_some() && modified >= surroundings.started
        };
        let is_quiet = surroundings.is_silenced;
        let is_for_probing = |source: &Path| {
            if self.is_dry_run() && (is_quiet || !source.exists()) {
                return true;
            }
            // A probe that is compiled and run at once is asking the machine for its GPUs.
            if self.has(&["-run"]) && mentions(&PROBE_WORDS, &stem(source)) {
                return true;
            }
            let Some(text) = short_text(source) else {
                return false;
            };
            let (is_trivial, is_named_so) = (does_nothing(&text), is_named_for_probing(source));
            match is_new(source) {
                true => is_quiet || is_trivial || is_named_so,
                false => {
                    is_quiet && (is_trivial || is_named_so)
                        || is_trivial && stem(source).contains("probe")
                }
            }
        };
        let is_question = inputs.is_empty()
            || self.has(&["-V", "--version", "-h", "--help"])
            || inputs.iter().any(|input| NOWHERE.contains(&input.trim()))
            || self.output().is_some_and(|output| {
                is_nowhere(&output) || is_quiet && stem(&output).contains("probe")
            })
            || inputs
                .iter()
                .all(|input| is_scratch(&self.folder.join(input)))
            || !sources.is_empty() && sources.iter().all(|source| is_for_probing(source));
        if is_question { Role::Probe } else { Role::Work }
    }
}

fn stem(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
}

/// Whether a file is named like a probe: `check_arch.cu` or `test.cu`, but not `checksum.cu` or `test_ops.cu`.
fn is_named_for_probing(path: &Path) -> bool {
    let stem = stem(path);
    stem == "test"
        || stem
            .split(|c: char| !c.is_alphabetic())
            .any(|word| PROBE_WORDS.contains(&word))
}

/// The text of `source`, or `None` if it is too long for a probe or includes one of the project's files.
fn short_text(source: &Path) -> Option<String> {
    source
        .metadata()
        .ok()
        .filter(|about| about.is_file() && about.len() <= LONGEST_PROBE)?;
    let text = std::fs::read_to_string(source).ok()?;
    let includes_own = ["#include \"", ".cuh", ".hpp"]
        .iter()
        .any(|sign| text.contains(sign));
    (!includes_own).then_some(text)
}

/// Whether a source is trivial, such as `int main() { return 0; }` or `__global__ void k() {}`.
fn does_nothing(text: &str) -> bool {
    !text.contains(['=', '*']) && !text.contains("template")
}
