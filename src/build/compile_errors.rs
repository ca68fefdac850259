//! Advice for a source that does not compile, and whose error is not in archfit's tables.

use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::declaring_header;
use super::own_faults::own_fault;
use super::packages;
use super::pipeline::Pipeline;
use super::system::text_of;
use crate::arch::CudaVersion;
use crate::bounds;
use crate::catalog::Knowledge;
use crate::diagnostic::{Diagnostic, Evidence};
use crate::host::files;
use crate::toolkit::layout;
use crate::words;

/// How nvcc and gcc go on after a name that is undefined.
pub(super) const UNDEFINED: [&str; 4] = [
    " is undefined",
    " was not declared",
    " does not name a",
    " has not been declared",
];

/// What compilers say of a call that does not fit its function, and the change that it needs.
const WRONG_CALLS: [(&str, &str); 2] = [
    ("too few arguments", "add the other arguments that"),
    ("too many arguments", "pass only the arguments that"),
];

/// How far from an error a compiler may say how it came there.
const CONTEXT_LINES: usize = 20;
/// How they say it. A macro's use tells more than an instantiation, and that more than an #include.
const LEADS: [&str; 4] = [
    r"^ *(?<file>\S+?):(?<line>\d+):\d+: note: in expansion of macro",
    r"^ *(?<file>\S+?):(?<line>\d+):\d+: +required from",
    r"at line (?<line>\d+) of (?<file>\S+)",
    r"from (?<file>\S+?):(?<line>\d+)",
];

/// The errors below which gcc has a note such as `did you forget to ‘#include <mutex>’?`, each with its index and that
/// header.
pub(super) fn suggested_headers(log: &str) -> impl Iterator<Item = (usize, &str, &str)> {
    let mut error = None;
    log.lines().enumerate().filter_map(move |(index, line)| {
        if line.contains(": error") {
            error = Some((index, line));
        }
        let (_, note) = line
            .split_once(": note: ")?
            .1
            .split_once(" is defined in header ")?;
        let (header, _) = note.split_once("#include <")?.1.split_once('>')?;
        error.take().map(|(index, line)| (index, line, header))
    })
}

/// The name in nvcc's `identifier "x" is undefined`, or in gcc's `‘x’ was not declared`.
fn undefined_name(message: &str) -> Option<&str> {
    let (before, _) = UNDEFINED.iter().find_map(|it| message.split_once(it))?;
    let name = before.rsplit(['"', '\'', '‘', '’']).nth(1)?;
    name.chars()
        .all(|c| c.is_ascii_alphanumeric() || c == '_')
        .then_some(name)
}

/// The macro in whose definition the error at `index` lies, if that has replaced one from the command line.
fn macro_defined_twice(log: &str, index: usize) -> Option<&str> {
    let mut below = log.lines().skip(index + 1).take(3);
    let (_, quoted) =
        below.find_map(|it| it.split_once("note: in ")?.1.split_once(" of macro "))?;
    let name = quoted.trim().trim_matches(['\'', '‘', '’']);
    let (_, rest) = log.split_once(&format!("warning: \"{name}\" redefined"))?;
    let note = rest.lines().find(|it| it.contains(": note: "))?;
    note.contains("<command-line>").then_some(name)
}

/// Matches a line that declares `name`, which must be a plain word.
fn declaration_of(name: &str) -> Option<Regex> {
    let pattern = format!(
        r"^\s*#\s*define\s+{name}\b|^(?:struct|class|enum|using) {name}\b|^\w[^(=]*[\s*&]{name}\s*[(=;\[]"
    );
    Regex::new(&pattern).ok()
}

impl Pipeline<'_> {
    fn installed_header_with(&self, name: &str) -> Option<String> {
        let of_toolkit = layout::runtime_folder(&self.toolkit.path).join("include");
        let of_system = self.report.cross.is_none().then(|| "/usr/include".into());
        let folders = Vec::from_iter([of_toolkit].into_iter().chain(of_system));
        declaring_header::find(name, &declaration_of(name)?, &folders)
    }

    /// The file and line at which a source of the project defines the function `name`, if that is a plain word.
    pub(super) fn definition_of(&self, name: &str) -> Option<String> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let pattern = format!(r"(?m)^\w[^(=;\n]*[ *&]{name}\s*\([^;{{]*\{{");
        let definition = Regex::new(&pattern).ok().filter(|_| is_plain)?;
        let paths = self.sources.paths.iter();
        paths.filter(|it| !bounds::is_header(it)).find_map(|path| {
            let text = Some(text_of(path)).filter(|it| it.contains(name))?;
            let mut found = definition.find_iter(&text);
            let start = found.find(|it| !it.as_str().contains("static "))?.start();
            let line = text[..start].lines().count() + 1;
            Some(format!("{}:{line}", self.shown(path).display()))
        })
    }

    /// The project's files that declare `name`, each with the first line that does.
    fn declarations(&self, name: &str) -> impl Iterator<Item = (PathBuf, usize)> {
        let declaration = declaration_of(name);
        self.sources.paths.iter().filter_map(move |path| {
            let declaration = declaration.as_ref()?;
            let text = Some(text_of(path)).filter(|text| text.contains(name))?;
            let line = text.lines().position(|line| declaration.is_match(line))? + 1;
            Some((self.shown(path), line))
        })
    }

    /// The cure for a `name` that is undefined at `place`, if the project declares it elsewhere or leaves it to the build.
    fn for_undefined(&self, name: &str, place: &str) -> Option<String> {
        let (file, line) = place.rsplit_once(':')?;
        let used_at: usize = line.parse().ok()?;
        let declared = self.declarations(name);
        let is_own = |path: &Path| path.ends_with(file);
        Some(
            match declared.min_by_key(|(path, _)| (!is_own(path), !bounds::is_header(path))) {
                Some((path, line)) if is_own(&path) && line > used_at => {
                    format!(
                        "`{name}` is declared only later, on line {line}. Put a declaration of it before {place}."
                    )
                }
                Some((path, line)) if is_own(&path) => {
                    format!(
                        "The declaration of `{name}` on line {line} is left out by an `#if`. Define the macro that it tests."
                    )
                }
                Some((path, line)) if bounds::is_header(&path) => format!(
                    "`{name}` is declared at {}:{line}. Include that file before {place}; if it is included, an `#if` leaves that line out.",
                    path.display()
                ),
                Some((path, line)) => format!(
                    "`{name}` is defined at {}:{line}. Put a declaration of it before {place}.",
                    path.display()
                ),
                None if name == name.to_uppercase() && !name.starts_with("CU") => format!(
                    "No source defines `{name}`. If it is a setting, give it a value through the project's own option, or else with `export NVCC_APPEND_FLAGS=-D{name}=VALUE`. If it is a library's, this release has dropped it."
                ),
                None if Knowledge::builtin().is_only_in_std(name) => {
                    format!(
                        "If the standard library's `{name}` is meant, write `std::{name}` at {place}. An older header may have had a `using namespace std`."
                    )
                }
                None => {
                    let header = self.installed_header_with(name)?;
                    format!(
                        "`{name}` is declared in <{header}>. Include that before {place}; if it is included, an `#if` leaves that line out."
                    )
                }
            },
        )
    }

    /// The cure for a call at `place` with too few or too many arguments, if the project declares that function.
    fn for_wrong_call(&self, log: &str, index: usize, place: &str) -> Option<String> {
        let mut lines = log.lines().skip(index);
        let message = lines.next()?;
        let (_, change) = WRONG_CALLS.iter().find(|it| message.contains(it.0))?;
        // gcc quotes the function in its message. nvcc shows the source's line, where only a lone call is sure to be meant.
        let quoted = message.split(['‘', '\'']).nth(1).or(lines.next())?;
        // A launch or a template's call has no name before its parenthesis.
        if quoted.contains(">(") || quoted.contains("> (") {
            return None;
        }
        let call = Regex::new(r"(\w+) ?\(").expect("the tests compile this");
        let calls: Vec<_> = call.captures_iter(quoted).collect();
        let [call] = &calls[..] else { return None };
        let name = &call[1];
        let (path, line) = self
            .declarations(name)
            .min_by_key(|it| !bounds::is_header(&it.0))?;
        Some(format!(
            "At {place}, {change} `{name}` takes at {}:{line}.",
            path.display()
        ))
    }

    /// The cure for a missing member of a class whose namespace no source of the project opens, and so is a library's.
    fn for_member_of_library(&self, message: &str) -> Option<String> {
        let missing =
            Regex::new(r#"(?:class|struct) "?((\w+)::\w+).* has no member (?:named )?\W(\w+)"#);
        let found = missing.expect("the tests compile this").captures(message)?;
        let (class, namespace, member) = (&found[1], &found[2], &found[3]);
        let name = class.rsplit(':').next()?;
        let openings = [
            format!("namespace {namespace}"),
            format!("struct {name}"),
            format!("class {name}"),
        ];
        let is_own = !self.products.named_in_sources(openings).is_empty()
            || self.declarations(namespace).next().is_some();
        (!is_own && namespace != "std").then(|| format!(
            "`{class}` is a library's, and the release of it that is installed has no `{member}`. Install the release that the project was written for, which its README or its build files may name, or change that line to suit this one."
        ))
    }

    /// The cure where a make file has warned that one of its variables has no value, and then gone on.
    fn for_warned_variable(&self, log: &str) -> Option<String> {
        let test = Regex::new(r"(?m)^\s*ifndef (\w+)\s*\n\s*\$\((?:warning|info) ([^$)\n]+)\)");
        let test = test.expect("the tests compile this");
        self.job.project.tree.make_files.iter().find_map(|file| {
            let rules = text_of(file);
            let found = test.captures_iter(&rules).find(|it| log.contains(&it[2]) && !self.makefiles_set(&it[1]))?;
            Some(format!(
                "make has warned that `{0}` has no value. Run the same command with `-D{0}=VALUE`; the project's README has the values.",
                &found[1]
            ))
        })
    }

    /// The index, the text and the place of the first compiler error in `log`.
    pub(super) fn first_compile_error<'l>(&self, log: &'l str) -> Option<(usize, &'l str, String)> {
        log.lines().enumerate().find_map(|(index, line)| {
            let (before, _) = line.split_once(": error")?;
            if before.contains("configure.") || before.contains("Makefile.am") {
                return None;
            }
            Some((index, line, self.place_in(before)?))
        })
    }

    /// Diagnoses the first compiler error in `log`.
    pub(super) fn for_compile_error(&self, log: &str) -> Option<Diagnostic> {
        let (index, line, place) = self.first_compile_error(log)?;
        let (used, catalog) = (self.toolkit.version, self.job.goal.catalog);
        let can_serve = |&release: &CudaVersion| {
            release.major < used.major
                && catalog.can_install(release)
                && self.job.goal.plan_for_release(release).is_ok()
        };
        let mut fix = if line.contains("[-Werror") {
            "This is a warning that the project's `-Werror` makes an error: take that option out of its flags.".to_owned()
        } else if line.contains("error: #error") && !Path::new(&place).is_absolute() {
            "The project stops itself there. If its message asks for a macro, define that through the project's own option, or else with `export NVCC_APPEND_FLAGS=-DNAME CPPFLAGS=-DNAME`.".to_owned()
        } else if let Some(library) = Knowledge::builtin().bundled_library(&place) {
            format!(
                "That is in the project's own copy of {library}, which is too old for this compiler. Replace it with a current release."
            )
        } else if let Some((.., header)) = suggested_headers(log).find(|(at, ..)| *at == index) {
            format!("Add `#include <{header}>` before {place}.")
        } else if !self.is_in_toolkits_header(&place)
            && let Some(cure) =
                undefined_name(line).and_then(|name| self.for_undefined(name, &place))
        {
            cure
        } else if let Some(cure) = self.for_wrong_call(log, index, &place) {
            cure
        } else if let Some(cure) = self.for_member_of_library(line) {
            cure
        } else if line.contains("incomplete type") && Path::new(&place).is_relative() {
            format!(
                "Include the header that defines that type before {place}: a newer release of its library only declares it there."
            )
        } else if let Some(clash) = self.macro_clash(log, index, &place) {
            format!(
                "A header that is not the project's uses a name that the project defines: {}.",
                clash.cure()
            )
        } else if let Some(name) = macro_defined_twice(log, index) {
            format!(
                "The build passes `-D{name}`, and a header defines that name too. Give the project's macro another name, in its build files and in its sources."
            )
        } else if Path::new(&place).is_absolute() {
            match self.place_leading_to(log, index) {
                Some(own) => format!("That header is not the project's, so leave it as it is. Correct {own}, which leads to it, or a macro or flag that is set before that line."),
                None => "That header is not the project's, so leave it as it is. One of the project's flags or macros, such as its `-std`, most likely does not suit it.".to_owned(),
            }
        } else {
            format!("Correct {place}, as the compiler's message says.")
        };
        if let Some(cure) = (self.for_empty_macros(log)).or_else(|| self.for_warned_variable(log)) {
            fix = format!("{cure} Or else: {fix}");
        }
        let named = self
            .failed_call
            .as_ref()
            .and_then(|it| it.invocation.host_compiler().map(Path::new));
        if let Some(compiler) = named.filter(|it| which::which(it).is_err())
            && let Some(row) = Knowledge::builtin().dependency(files::name(compiler))
        {
            let (name, (command, _)) = (files::name(compiler), packages::install_line(&[row]));
            fix = format!(
                "The project asks for {name}, which this machine lacks, so another compiler was used. Run `{command}`. Or: {fix}"
            );
        }
        // With `--install-toolkit` and no `--cuda`, an older toolkit is tried before this is shown.
        let is_tried = self.options.install_toolkit && self.job.goal.toolkit.is_none();
        if !is_tried && let Some(older) = catalog.versions().rev().find(can_serve) {
            fix += &format!(
                " If the project is older than CUDA {}, it may compile unchanged with `--cuda {older} --install-toolkit`.",
                used.major
            );
        }
        let cause = format!("{place} does not compile with CUDA {used} and this C++ compiler.");
        Some(own_fault(Evidence::in_log(index, line), cause, fix))
    }

    /// The cure for a Makefile's `-DSIZE=$(SIZE)` where nothing has set that variable, so that the macro is empty.
    fn for_empty_macros(&self, log: &str) -> Option<String> {
        let rules = self.makefile_text()?;
        let passed = Regex::new(r"(-D\w+=)\$[({](\w+)[)}]").expect("the tests compile this");
        let is_empty = |option: &str| log.split_whitespace().any(|word| word == option);
        let mut options: Vec<_> = (passed.captures_iter(&rules))
            .filter(|it| is_empty(&it[1]) && !self.makefiles_set(&it[2]))
            .map(|it| format!("-D{}=VALUE", &it[2]))
            .collect();
        words::keep_first_of_each(&mut options);
        (!options.is_empty()).then(|| {
            format!(
                "The Makefile makes a macro of a variable that has no value. Run the same command with `{}`; the project's README has the values.",
                options.join(" ")
            )
        })
    }

    pub(super) fn is_in_toolkits_header(&self, place: &str) -> bool {
        // A library that archfit has added to a toolkit lies beside it.
        let folders = [
            Some(self.toolkit.path.clone()),
            crate::host::env::cache_dir(),
        ];
        let mut folders = folders.iter().flatten();
        folders.any(|it| Path::new(place).starts_with(files::real(it)))
    }

    /// The project's line that includes or instantiates the code in the error at `index`. gcc names it above the error, and
    /// nvcc below it.
    pub(super) fn place_leading_to(&self, log: &str, index: usize) -> Option<String> {
        let lines: Vec<_> = log.lines().take(index + CONTEXT_LINES).collect();
        // What lies beyond another message is that one's.
        let is_context = |line: &&&str| !line.contains(": error") && !line.contains(": warning");
        let above = lines.get(..index)?.iter().rev().take(CONTEXT_LINES);
        let start = index - above.take_while(is_context).count();
        let below = lines.iter().skip(index + 1).take_while(is_context);
        let near: Vec<_> = lines[start..index].iter().chain(below).collect();
        LEADS.iter().find_map(|lead| {
            let lead = Regex::new(lead).expect("the tests compile these");
            let found = near.iter().filter_map(|line| lead.captures(line));
            let mut places =
                found.filter_map(|it| self.place_in(&format!("{}:{}", &it["file"], &it["line"])));
            places.find(|it| Path::new(it).is_relative())
        })
    }

    /// The last place in the traceback of Python's that ends in `evidence`.
    pub(super) fn place_in_traceback(&self, evidence: &Evidence) -> Option<String> {
        let (before, _) = self.runner.latest_output.split_once(evidence.text.trim())?;
        let (_, frame) = before.rsplit_once("File \"")?;
        let (path, rest) = frame
            .split_once("\", line ")
            .filter(|_| frame.lines().count() <= 5)?;
        // Code that is given with `-c` stands in one of the build's own files.
        if path.starts_with('<') {
            let code = rest.lines().nth(1)?.trim();
            return self.line_with(|line| !code.is_empty() && line.contains(code));
        }
        let line = rest.split([',', '\n']).next()?;
        self.place_in(&format!("{path}:{line}"))
    }

    /// Extracts `k.cu:3` from the start of a message. nvcc writes `k.cu(3): error`, and gcc `k.cpp:3:1: error`.
    pub(super) fn place_in(&self, message: &str) -> Option<String> {
        let mut parts = message.trim_start().split(['(', ')', ':']);
        let (path, line) = (parts.next()?, parts.next()?.parse::<usize>().ok()?);
        let found = Some(self.system.compilers_folder().join(path));
        let found = found.filter(|it| path.starts_with("../") && it.is_file());
        let shown = self.shown(found.as_deref().unwrap_or(Path::new(path)));
        Some(format!("{}:{line}", shown.display()))
    }
}
