//! A project's macro, such as `#define N 1024`, that replaces a name in a library's header.

use std::collections::BTreeSet;
use std::path::Path;

use super::pipeline::Pipeline;
use super::sources::{included, may_be_unused};
use super::system::text_of;
use crate::catalog::{Adaptation, Removed};
use crate::diagnostic::Evidence;
use crate::host::files;
use crate::words;

/// How the macros begin with which a project sets up Thrust, CUB and what they include, and which must come before their headers.
const SETTINGS: [&str; 7] = [
    "CUDA_NO_",
    "__CUDA_NO_",
    "THRUST_",
    "CUB_",
    "CCCL_",
    "_CCCL_",
    "LIBCUDACXX_",
];

/// How far below its message nvcc may mark the place of an error.
const LINES_TO_CARET: usize = 6;
/// How far below an error in a macro gcc may name the header that uses it, after the list of the #include lines that lead there.
const LINES_TO_HEADER: usize = 60;
/// What follows the file's name in those messages.
const GCC_MESSAGES: [&str; 3] = [": error: ", ": In ", ": note: in expansion of macro"];

pub(super) struct MacroClash {
    pub name: String,
    /// The file and line of the `#define`.
    pub place: String,
    /// The library's file that uses the name, with the line if that is known.
    header: String,
    is_in_host_code: bool,
}

/// The text of a file, and its line at a `place` such as `k.h:3`.
fn line_at(place: &str, folder: &Path) -> Option<(String, String)> {
    let (file, number) = place.rsplit_once(':')?;
    let text = text_of(&folder.join(file));
    let index = number.parse::<usize>().ok()?.checked_sub(1)?;
    let line = text.lines().nth(index)?.to_owned();
    Some((text, line))
}

/// The name and the rest of a `#define` line.
fn definition(line: &str) -> Option<(&str, &str)> {
    let rest = line.trim_start().strip_prefix('#')?.trim_start();
    let rest = rest.strip_prefix("define")?.trim_start();
    let end = rest.find(|c| !is_in_name(c)).unwrap_or(rest.len());
    Some(rest.split_at(end))
}

/// The one of `names` that `line` defines as a macro with a value and no parameters.
fn defined_among(line: &str, names: &BTreeSet<&str>) -> Option<String> {
    let (name, _) = definition(line).filter(|it| it.1.starts_with([' ', '\t']))?;
    names.contains(name).then(|| name.to_owned())
}

/// The names in `code` of a library's `header`, apart from its settings: those that the header tests or defines itself.
fn replaceable_names<'t>(code: &'t str, header: &'t str) -> BTreeSet<&'t str> {
    let names_in = |line: &'t str| {
        let before_comment = line.split("//").next().unwrap_or(line);
        before_comment.split(|c| !is_in_name(c))
    };
    let directives = header.lines().filter(|it| it.trim_start().starts_with('#'));
    let settings: BTreeSet<_> = directives.flat_map(names_in).collect();
    let names = code.lines().flat_map(names_in);
    names
        .filter(|it| !it.is_empty() && !settings.contains(it))
        .collect()
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl Pipeline<'_> {
    fn used_sources(&self) -> impl Iterator<Item = (&Path, String)> {
        let paths = self.sources.paths.iter().map(|it| it.as_path());
        let used = paths.filter(|it| !may_be_unused(&self.shown(it)));
        used.map(|it| (it, text_of(it)))
    }

    /// The project's macro that has replaced a library's name, and so caused the error at `index` of `log`, which lies at `place`.
    pub(super) fn macro_clash(&self, log: &str, index: usize, place: &str) -> Option<MacroClash> {
        match Path::new(place).is_absolute() {
            true => self.clash_in_nvcc(log, index, place),
            false => self.clash_in_gcc(log, index, place),
        }
    }

    /// nvcc blames the library's line, and shows it above a caret with the macros replaced.
    fn clash_in_nvcc(&self, log: &str, index: usize, place: &str) -> Option<MacroClash> {
        let below = || log.lines().skip(index).take(LINES_TO_CARET);
        let (shown, _) = below().zip(below().skip(1)).find(|it| it.1.trim() == "^")?;
        let (text, line) = line_at(place, self.root)?;
        let mut names = replaceable_names(&line, &text);
        names.retain(|name| shown.split(|c| !is_in_name(c)).all(|it| it != *name));
        self.used_sources().find_map(|(path, text)| {
            text.lines().enumerate().find_map(|(index, line)| {
                Some(MacroClash {
                    name: defined_among(line, &names)?,
                    place: format!("{}:{}", self.shown(path).display(), index + 1),
                    header: place.to_owned(),
                    is_in_host_code: false,
                })
            })
        })
    }

    /// gcc blames the `#define`, and names the library's header in a later message, often without a line.
    fn clash_in_gcc(&self, log: &str, index: usize, place: &str) -> Option<MacroClash> {
        let (_, line) = line_at(place, self.root)?;
        let later = log.lines().skip(index).take(LINES_TO_HEADER);
        let message = later
            .filter(|it| GCC_MESSAGES.iter().any(|start| it.contains(start)))
            .find(|it| self.place_in(it).is_none_or(|other| other != place))?;
        let header = self.shown(Path::new(message.split(':').next()?));
        let text = header.is_absolute().then(|| text_of(&header))?;
        Some(MacroClash {
            name: defined_among(&line, &replaceable_names(&text, &text))?,
            place: place.to_owned(),
            header: header.display().to_string(),
            is_in_host_code: true,
        })
    }

    /// If the first error is such a clash in Thrust or CUB, the row that includes those before any macro is defined.
    pub(super) fn row_for_macro_clash(&self, log: &str) -> Option<(Removed, Evidence)> {
        let (index, line, place) = self.first_compile_error(log)?;
        let clash = self.macro_clash(log, index, &place)?;
        let is_of_cccl = ["/thrust/", "/cub/", "/cuda/"]
            .iter()
            .any(|it| clash.header.contains(it));
        if !is_of_cccl || !self.is_in_toolkits_header(&clash.header) {
            return None;
        }
        let mut headers = BTreeSet::new();
        for (path, text) in self.used_sources() {
            let mut names = text.lines().filter_map(definition).map(|(name, _)| name);
            if names.any(|name| SETTINGS.iter().any(|it| name.starts_with(it))) {
                return None;
            }
            // gcc cannot compile all the headers that a CUDA source may include.
            let is_cuda = files::has_extension(path, &["cu", "cuh"]);
            if clash.is_in_host_code && is_cuda {
                continue;
            }
            // The other back ends need flags of their own.
            let is_general = |name: &&str| {
                (name.starts_with("thrust/") || name.starts_with("cub/"))
                    && !name.contains("/system/")
                    && name.chars().all(|c| is_in_name(c) || "/.".contains(c))
            };
            let own = text.lines().filter_map(included).filter(is_general);
            headers.extend(own.map(String::from));
        }
        let include = |it| format!("#if __has_include(<{it}>)\n#include <{it}>\n#endif");
        let includes = words::join(headers.iter().map(include), "\n");
        let test = if clash.is_in_host_code {
            "ifndef"
        } else {
            "ifdef"
        };
        let row = Removed {
            what: format!("its macro `{}` in a header of Thrust or CUB", clash.name),
            flags: Some(clash.cure()),
            adapt: Some(Adaptation {
                prelude: Some(format!("#{test} __CUDACC__\n{includes}\n#endif")),
                ..Adaptation::default()
            }),
            ..Removed::default()
        };
        (!headers.is_empty()).then(|| (row, Evidence::in_log(index, line)))
    }
}

impl MacroClash {
    pub(super) fn cure(&self) -> String {
        let Self { name, place, .. } = self;
        format!("rename the macro `{name}` of {place}, or define it after the #include lines")
    }
}
