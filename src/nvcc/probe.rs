//! Telling the calls that build a project from those that only ask nvcc a question.

use std::path::Path;
use std::time::SystemTime;

use super::Invocation;

/// With these files, CMake and meson find out which compiler they have.
const IDENTIFYING: [&str; 2] = ["CMakeCUDACompiler", "meson-private/sanity"];
/// Where CMake, meson and autoconf compile their other tests.
const SCRATCH: [&str; 4] = ["CMakeTmp", "CMakeScratch", "meson-private", "conftest"];
/// A source with one of these in its name is likely a probe, and with one of the next it may be.
const PROBE_NAMES: [&str; 3] = ["probe", "check", "detect"];
const VAGUE_NAMES: [&str; 3] = ["test", "dummy", "empty"];
const NOWHERE: [&str; 4] = ["/dev/null", "NUL", "nul", "-"];
const LARGEST_TRIVIAL_SOURCE: u64 = 400;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// It makes a part of the project.
    Work,
    /// A build system examines the compiler, with the project's flags. Those must be retargeted, or an
    /// old architecture among them would stop it.
    Identification,
    /// It asks whether nvcc takes something, and must get the true answer.
    Probe,
}

/// What is known of a call beside its words.
pub(crate) struct Surroundings {
    /// Its standard error goes nowhere.
    pub is_silenced: bool,
    /// When the step of the build began.
    pub started: Option<SystemTime>,
}

impl Invocation {
    /// Whether it prints the toolkit's folders, from which CMake takes the toolkit's place.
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
        let is_for_probing = |source: &Path| {
            let is_quiet = surroundings.is_silenced;
            if self.is_dry_run() && (is_quiet || !source.exists()) {
                return true;
            }
            let name = source
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .to_lowercase();
            let is_named_so = mentions(&PROBE_NAMES, &name);
            // A program that is run at once asks the machine for its GPUs.
            is_named_so && self.has(&["-run"])
                || is_quiet && (is_named_so || mentions(&VAGUE_NAMES, &name))
                || does_nothing(source) && (is_quiet || is_named_so || is_new(source))
        };
        let is_question = inputs.is_empty()
            || self.has(&["-V", "--version", "-h", "--help"])
            || inputs.iter().any(|input| NOWHERE.contains(&input.trim()))
            || self.output().is_some_and(|output| is_nowhere(&output))
            || inputs
                .iter()
                .all(|input| is_scratch(&self.folder.join(input)))
            || !sources.is_empty() && sources.iter().all(|source| is_for_probing(source));
        if is_question { Role::Probe } else { Role::Work }
    }
}

/// As `int main() { return 0; }`, or `__global__ void k() {}`.
fn does_nothing(source: &Path) -> bool {
    let is_small = source
        .metadata()
        .is_ok_and(|about| about.is_file() && about.len() <= LARGEST_TRIVIAL_SOURCE);
    // A generated file that only includes another one is real work.
    let works = |text: String| {
        ["=", "#include \"", ".cuh", ".hpp", "template"]
            .iter()
            .any(|it| text.contains(it))
    };
    is_small && !std::fs::read_to_string(source).map_or(true, works)
}
