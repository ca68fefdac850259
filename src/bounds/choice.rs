//! The kernels that `--at` and `--kernel` stand for.

use foldhash::HashSet;

use super::kernel::Kernels;
use super::launch::Launch;
use super::signature::Signature;
use super::source::{Index, Unit};
use super::{PatchOptions, reach};
use crate::binary::symbol;
use crate::error::{Error, ErrorKind, Result};
use crate::words;

/// How many levels of calls are followed from an error check to find the launch that it reports.
const DEEPEST_CALL: usize = 3;
const MOST_SUGGESTIONS: usize = 5;
/// Parts of the names of functions and macros that read CUDA's last error, and so clear it.
const CHECKS: [&str; 3] = ["GetLastError", "LAUNCH_CHECK", "POST_KERNEL_CHECK"];

/// The kernel definitions that the user chose, each as its file index and the token index of its name.
#[derive(Default)]
pub(super) struct Choice {
    named: HashSet<(usize, usize)>,
    launched: HashSet<(usize, usize)>,
}

impl Choice {
    pub(super) fn new(kernels: &Kernels<'_, '_>, options: &PatchOptions) -> Result<Self> {
        let (mut choice, key) = (Self::default(), |definition: &Signature<'_>| {
            (definition.file, definition.at)
        });
        for name in &options.kernels {
            choice
                .named
                .extend(named(kernels, name)?.into_iter().map(key));
        }
        for place in &options.at {
            choice
                .launched
                .extend(launched_at(kernels, place)?.into_iter().map(key));
        }
        Ok(choice)
    }

    pub(super) fn has(&self, definition: &Signature<'_>) -> bool {
        self.has_by_name(definition) || self.launched.contains(&(definition.file, definition.at))
    }

    pub(super) fn has_by_name(&self, definition: &Signature<'_>) -> bool {
        self.named.contains(&(definition.file, definition.at))
    }
}

fn all_definitions<'k, 'a>(
    kernels: &'k Kernels<'_, 'a>,
) -> impl Iterator<Item = &'k Signature<'a>> {
    kernels
        .by_name
        .values()
        .flat_map(|named| &named.signatures)
        .filter(|signature| signature.body.is_some())
}

/// Finds the definitions that `--kernel` names. Accepts a symbol, or a profiler's `void ns::k<float>(float*)`.
fn named<'k, 'a>(kernels: &'k Kernels<'_, 'a>, typed: &str) -> Result<Vec<&'k Signature<'a>>> {
    let shown = symbol::demangle(typed.trim()).replace("(anonymous namespace)::", "");
    let wanted = shown
        .split(['<', '('])
        .next()
        .and_then(|head| head.split_whitespace().last())
        .unwrap_or_default()
        .trim_start_matches("::");
    let path = |definition: &Signature<'a>| {
        words::join(definition.namespaces.iter().chain([&definition.name]), "::")
    };
    let matching = |matches: &dyn Fn(&str) -> bool| -> Vec<_> {
        let is_meant = |definition: &&Signature<'a>| {
            let path = path(definition);
            matches(&path)
                || path
                    .match_indices("::")
                    .any(|(at, _)| matches(&path[at + 2..]))
        };
        all_definitions(kernels).filter(is_meant).collect()
    };
    let pattern = symbol::pattern(wanted);
    let found = Some(matching(&|name| name == wanted))
        .filter(|found| !found.is_empty())
        .unwrap_or_else(|| matching(&|name| pattern.matches(name)));
    if !found.is_empty() {
        return Ok(found);
    }
    let mut names: Vec<_> = all_definitions(kernels)
        .map(|definition| definition.name)
        .collect();
    names.dedup();
    let short = words::excerpt(wanted.rsplit("::").next().unwrap_or(wanted));
    names.sort_by_cached_key(|name| {
        (
            !name.contains(&short),
            strsim::damerau_levenshtein(&words::excerpt(name), &short),
        )
    });
    let help = format!(
        "the nearest names are {}",
        words::list(names.iter().take(MOST_SUGGESTIONS))
    );
    Err(Error::new(
        ErrorKind::InvalidInput,
        format!("no kernel is called `{}`", words::excerpt(typed)),
        help,
    ))
}

fn launched_at<'k, 'a>(
    kernels: &'k Kernels<'_, 'a>,
    place: &str,
) -> Result<Vec<&'k Signature<'a>>> {
    let (index, (path, line)) = (kernels.index, parse_place(place));
    let file = file_ending_like(index, path)?;
    let (unit, shown) = (
        index.unit(file),
        words::relative(&index.sources.paths[file], &index.sources.root).display(),
    );
    let refuse = |why: String, help: &str| Err(Error::new(ErrorKind::InvalidInput, why, help));
    let in_file = || kernels.launches().filter(|launch| launch.file == file);
    let mut defined: Vec<_> = all_definitions(kernels)
        .filter(|definition| definition.file == file)
        .collect();
    let launches: Vec<_> = match line {
        None => in_file().collect(),
        Some(line) if line == 0 || line > index.line(file, u32::MAX) => {
            return refuse(
                format!("`{shown}` has no line {line}"),
                "check that these are the sources that were built, or leave the line out",
            );
        }
        Some(line) => {
            let line_of = |at: usize| index.line(file, unit.code[at].site);
            let spans = |definition: &&Signature<'a>| {
                definition
                    .body
                    .and_then(|open| unit.partner(open))
                    .is_some_and(|close| {
                        (line_of(unit.statement_start(definition.at))..=line_of(close))
                            .contains(&line)
                    })
            };
            defined.retain(spans);
            before_line(kernels, unit, line)
        }
    };
    let targets: Vec<_> = launches
        .iter()
        .flat_map(|launch| kernels.targets(launch))
        .collect();
    match (
        launches
            .iter()
            .find(|launch| kernels.targets(launch).is_empty()),
        &targets[..],
    ) {
        (_, [_, ..]) => Ok(targets),
        (None, []) if !defined.is_empty() => Ok(defined),
        (Some(launch), []) => refuse(
            format!(
                "{} launches `{}`, which is not a kernel that is defined in these sources",
                launch.place(index),
                launch.name
            ),
            "if that is a pointer, name its kernels with `--kernel`",
        ),
        (None, []) => {
            let mut lines: Vec<_> = in_file()
                .map(|launch| index.line(file, unit.code[launch.at].site))
                .collect();
            lines.sort_by_key(|own| own.abs_diff(line.unwrap_or(0)));
            lines.dedup();
            let nearest = if lines.is_empty() {
                String::new()
            } else {
                format!(
                    "the file's nearest launches are on lines {}; ",
                    words::list(lines.iter().take(MOST_SUGGESTIONS))
                )
            };
            let help = format!(
                "{nearest}CUDA may report an error later than its launch, so run the program with CUDA_LAUNCH_BLOCKING=1, or pass `--gpu` alone to bound all that could overflow"
            );
            refuse(
                format!(
                    "no kernel is launched at `{shown}{}`",
                    line.map(|line| format!(":{line}")).unwrap_or_default()
                ),
                &help,
            )
        }
    }
}

/// The launches whose error a check on `line` would report.
fn before_line<'k, 'a>(
    kernels: &'k Kernels<'_, 'a>,
    unit: &Unit<'a>,
    line: usize,
) -> Vec<&'k Launch<'a>> {
    let (index, file) = (kernels.index, unit.file);
    // If the line is in a macro that launches kernels, those launches are the answer.
    let is_written_there = |launch: &&Launch<'a>| {
        let (home, offset) = index.unit(launch.file).origin(launch.start);
        home == file && index.line(file, offset) == line
    };
    let written: Vec<_> = kernels.launches().filter(is_written_there).collect();
    let line_of = |at: usize| index.line(file, unit.code[at].site);
    let Some(last) = (0..unit.code.len())
        .rfind(|&at| line_of(at) <= line)
        .filter(|_| written.is_empty())
    else {
        return written;
    };
    // A closing brace belongs to what it closes.
    let Some(function) = unit.function_around(last).or_else(|| {
        unit.function_around(last.checked_sub(1)?)
            .filter(|_| line_of(last) == line)
    }) else {
        return Vec::new();
    };
    // An error inside a macro call that spans lines, such as AT_DISPATCH, may report the call's first line.
    let statement_end = unit
        .enclosing(last)
        .filter(|&open| unit.text(open) == "(" && line_of(open) == line)
        .last()
        .and_then(|open| unit.partner(open));
    let end = statement_end.unwrap_or(last) + 1;
    let in_body = |(file, body): &reach::Body| {
        kernels
            .launches()
            .filter(|launch| launch.file == *file && body.contains(&launch.at))
            .collect::<Vec<_>>()
    };
    let is_check = |&at: &usize| {
        line_of(at) < line
            && unit.is_word(at)
            && CHECKS.iter().any(|check| unit.text(at).contains(check))
    };
    let checks: Vec<_> = (function.start..end).filter(is_check).collect();
    let clearing = |launch: &Launch<'a>| {
        let covers = |&check: &usize| {
            check > launch.at
                && unit
                    .enclosing(check)
                    .find(|&open| unit.text(open) == "{")
                    .is_some_and(|brace| brace < launch.at)
        };
        checks.iter().copied().find(covers).unwrap_or(usize::MAX)
    };
    let mut bodies = vec![(file, function.start..end)];
    let mut found = in_body(&bodies[0]);
    // Keep the launches that no earlier check covers. If all are covered, the line is a little off: keep the latest.
    let latest = found.iter().map(|launch| clearing(launch)).max();
    found.retain(|launch| Some(clearing(launch)) == latest);
    let (cuda_files, mut seen) = (index.cuda_files(), HashSet::default());
    for _ in 0..DEEPEST_CALL {
        if found.is_empty() {
            bodies = reach::callees(index, &bodies, &mut seen, |file| {
                cuda_files.binary_search(&file).is_ok()
            });
            found = bodies.iter().flat_map(in_body).collect();
        }
    }
    found
}

/// Reads `a.cu:62`, `a.cu:62:7`, `a.cu(62)`, glog's `a.cu:62]` and PyTorch's `file=a.cu line=62`.
fn parse_place(place: &str) -> (&str, Option<usize>) {
    let place = place
        .trim()
        .trim_start_matches("file=")
        .trim_end_matches([']', ')', ':']);
    let split = |text: &'_ str| {
        [" line=", ":", "("].iter().find_map(|sign| {
            text.rsplit_once(sign)
                .and_then(|(path, line)| Some((path.len(), line.parse().ok()?)))
        })
    };
    match split(place) {
        Some((end, line)) => split(&place[..end])
            .map_or((&place[..end], Some(line)), |(end, line)| {
                (&place[..end], Some(line))
            }),
        None => (place, None),
    }
}

/// Finds the source whose path ends most like `typed`. An error gives the build machine's path, or only a name.
fn file_ending_like(index: &Index<'_>, typed: &str) -> Result<usize> {
    let sources = index.sources;
    let shared = |path: &std::path::PathBuf| {
        let path = path.to_string_lossy();
        let parts = path.rsplit(['/', '\\']).zip(
            typed
                .rsplit(['/', '\\'])
                .filter(|part| !matches!(*part, "" | ".")),
        );
        parts
            .take_while(|(own, typed)| own.eq_ignore_ascii_case(typed))
            .count()
    };
    let exact = crate::host::files::tidy(&sources.root.join(typed));
    let scores: Vec<_> = sources
        .paths
        .iter()
        .map(|path| {
            if *path == exact {
                usize::MAX
            } else {
                shared(path)
            }
        })
        .collect();
    let best = scores.iter().copied().max().filter(|&best| best > 0);
    match (0..scores.len())
        .filter(|&file| Some(scores[file]) == best)
        .collect::<Vec<_>>()[..]
    {
        [only] => Ok(only),
        [] => {
            let message = format!(
                "no source below `{}` is called `{}`",
                sources.root.display(),
                words::excerpt(typed)
            );
            Err(Error::new(
                ErrorKind::InvalidInput,
                message,
                "run this in the sources of the library that the error names",
            ))
        }
        ref several => {
            let paths: Vec<_> = several
                .iter()
                .map(|&file| words::relative(&sources.paths[file], &sources.root).display())
                .collect();
            let message = format!(
                "`{}` can be {}",
                words::excerpt(typed),
                words::list_some(&paths, MOST_SUGGESTIONS)
            );
            Err(Error::new(
                ErrorKind::InvalidInput,
                message,
                "give more of its path",
            ))
        }
    }
}
