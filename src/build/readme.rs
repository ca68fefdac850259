//! What a project's README says of building it: where its libraries come from, and which options it is given.

use std::path::Path;

use regex_lite::Regex;

use super::system::text_of;
use crate::host::files;
use crate::words;

/// The words with which a README speaks of what must be there before a build.
const NEEDS: [&str; 4] = ["requir", "depend", "prerequis", "need"];
/// Parts of the addresses of what archfit or the system provides, and of those that are no software.
const NOT_LIBRARIES: [&str; 13] = [
    "arxiv.",
    "nvidia.",
    "cmake.",
    "gnu.org",
    "python.org",
    "pytorch.",
    "microsoft.",
    "wikipedia.",
    "doi.",
    "shields.io",
    "docker.",
    "conda.",
    "ubuntu.",
];

/// Parts of the names of settings that archfit makes itself, or that do not bear on whether a build works.
const NOT_CHOICES: [&str; 7] = [
    "ARCH",
    "GENCODE",
    "NVCC",
    "COMPILER",
    "PREFIX",
    "BUILD_TYPE",
    "CUDA_VISIBLE",
];
/// Targets and values that choose another way to compute than CUDA.
const NOT_CUDA: [&str; 7] = ["cpu", "ocl", "opencl", "hip", "rocm", "sycl", "metal"];
/// Targets of make that do not compile, or that do more.
const NOT_BUILDS: [&str; 7] = ["clean", "install", "run", "test", "check", "doc", "help"];

pub(super) fn text(folder: &Path) -> String {
    let mut paths = files::children(folder);
    paths.retain(|it| files::name(it).to_lowercase().starts_with("readme"));
    words::join(paths.iter().map(|it| text_of(it)), "\n\n").replace('\r', "")
}

/// The first command of the README that gives `program` options, and the same options as `archfit build` takes them.
pub(super) fn options_for(readme: &str, program: &str) -> Option<(String, String)> {
    let commands = readme.lines().flat_map(|line| match line.contains('`') {
        true => line.split('`').skip(1).step_by(2).collect(),
        false => vec![line],
    });
    let mut commands = commands
        .flat_map(|it| it.split("&&"))
        .map(|it| it.trim_start_matches([' ', '\t', '$', '>']).trim_end());
    commands.find_map(|command| {
        let options = options_in(&shlex::split(command)?, program)?;
        let quoted = options.iter().map(|it| words::shell_word(it));
        (!options.is_empty()).then(|| (words::excerpt(command), words::join(quoted, " ")))
    })
}

fn options_in(command: &[String], program: &str) -> Option<Vec<String>> {
    let mut words = command
        .iter()
        .filter(|it| !["sudo", "sh", "bash"].contains(&it.as_str()));
    let mut settings: Vec<&str> = Vec::new();
    loop {
        match words.next()? {
            word if word.contains('=') => settings.push(word),
            word if word.trim_start_matches("./") == program => break,
            _ => return None,
        }
    }
    let mut arguments = Vec::new();
    for word in words {
        match (program, word.strip_prefix("-D")) {
            ("cmake", Some(setting)) => settings.push(setting),
            ("cmake", None) => {}
            // The targets would be those of another Makefile.
            ("make", _) if word == "-C" || word == "-f" => return None,
            ("make", _) if word.contains('=') => settings.push(word),
            ("make", _) if word.starts_with('-') || words::is_number(word) => {}
            ("make", _) if word == "all" || NOT_BUILDS.iter().any(|it| word.contains(it)) => {}
            // archfit would read it as an option of its own.
            _ if word.starts_with('-') => return None,
            _ => arguments.push(word.clone()),
        }
    }
    // More words than this are a sentence, such as "make sure that you have CUDA".
    if program == "make" && arguments.len() > 1 {
        return None;
    }
    settings.retain(|it| !it.starts_with('-') && !NOT_CHOICES.iter().any(|part| it.contains(part)));
    arguments.extend(settings.iter().map(|it| format!("-D{it}")));
    let is_placeholder =
        |it: &String| it.contains(['<', '>', '[', '$', '{', '|', ';']) || it.contains("path/to");
    let is_for_another = |it: &String| {
        let setting = it.to_lowercase();
        let (name, value) = setting.rsplit_once('=').unwrap_or(("", &setting));
        let is_negative = ["no_", "disable", "without", "cpu"]
            .iter()
            .any(|it| name.contains(it));
        let is_off = ["0", "off", "no", "false"].contains(&value);
        let is_switch = ["cuda", "gpu", "cpu_only"]
            .iter()
            .any(|it| name.ends_with(it));
        NOT_CUDA.contains(&value) || is_switch && is_off != is_negative
    };
    (!arguments
        .iter()
        .any(|it| is_placeholder(it) || is_for_another(it)))
    .then_some(arguments)
}

/// The words of the README's `configure` lines that say where CUDA is, such as `--with-sdk=/usr/local/cuda`, with `toolkit` for that folder.
pub(super) fn toolkit_options(readme: &str, toolkit: &Path) -> Vec<(String, String)> {
    let option = Regex::new(r"\s((?:--)?\w[\w-]*)=/usr/local/cuda[-\d.]*((?:/[\w.]+)*)");
    let option = option.expect("the tests compile this");
    let commands = readme.lines().filter_map(|it| it.split_once("./configure"));
    let found = commands
        .flat_map(|(_, rest)| option.captures_iter(rest.split(['&', ';']).next().unwrap_or(rest)));
    // `--prefix` and `--libdir` say where to install to.
    let is_input = |name: &str| {
        !name.starts_with("--")
            || name.to_lowercase().contains("cuda")
            || name.starts_with("--with-")
    };
    let mut options: Vec<_> = found
        .filter(|it| is_input(&it[1]))
        .map(|it| (it[1].to_owned(), format!("{}{}", toolkit.display(), &it[2])))
        .collect();
    words::keep_first_of_each(&mut options);
    options
}

/// The web addresses in a README for a library that goes by one of `names`, or else for what it says the project needs.
pub(super) fn addresses(readme: &str, names: &[String]) -> Vec<String> {
    let link = Regex::new(r"(?:\[([^\[\]]*)\]\()?(https?://[\w:/.~%+-]*[\w/])");
    let link = link.expect("the tests compile this");
    let speaks_of_needs = |text: &str| NEEDS.iter().any(|it| text.to_lowercase().contains(it));
    let (mut named, mut needed, mut heading) = (Vec::new(), Vec::new(), "");
    for paragraph in readme.split("\n\n") {
        let is_about_needs = speaks_of_needs(paragraph);
        for line in paragraph.lines() {
            heading = if line.starts_with('#') { line } else { heading };
            for found in link.captures_iter(line) {
                let (whole, address) = (found[0].to_lowercase(), found[2].to_owned());
                let mut parts = whole.split(|c: char| !c.is_alphanumeric());
                if parts.any(|part| names.iter().any(|name| name == part)) {
                    named.push(address);
                } else if (is_about_needs || speaks_of_needs(heading))
                    && !NOT_LIBRARIES.iter().any(|it| whole.contains(it))
                {
                    needed.push(address);
                }
            }
        }
    }
    let mut found = if named.is_empty() { needed } else { named };
    words::keep_first_of_each(&mut found);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    const README: &str = "See [the paper](https://example.org/paper).\n\n## Requirements\n\n\
        1. [CUDA](https://developer.nvidia.com/cuda)\n2. [RingBuf](http://example.org/download.html)\n\n\
        ## Use\n\nIt reads with https://example.org/waves, so\nthat is required.\n";

    #[test]
    fn a_link_by_the_librarys_name_beats_those_among_the_requirements() {
        let download = "http://example.org/download.html";
        assert_eq!(addresses(README, &["ringbuf".into()]), [download]);
        assert_eq!(
            addresses(README, &["other".into()]),
            [download, "https://example.org/waves"]
        );
    }

    #[test]
    fn a_command_with_options_is_told_from_prose_and_from_plain_commands() {
        let readme = "make sure that you have CUDA, then run `make` or `make clean`.\n\
            $ make -j 8 ARCH=sm_35\n    make SIZE=<n>\nmake -C docs\nmake cpu\nmake NO_CUDA=1\ncmake -DP_BUILD_GPU=OFF\ncmake -DMODEL=ocl\nmake all\nmake | tee\n./compile.sh --log x\n  MODE='a b' make gpu\n\
            mkdir build && cmake .. -DCMAKE_BUILD_TYPE=Release -DBACKEND=cuda\nbash ./compile.sh D3Q19 7\n";
        for (program, options) in [
            ("make", "gpu '-DMODE=a b'"),
            ("cmake", "'-DBACKEND=cuda'"),
            ("compile.sh", "D3Q19 7"),
        ] {
            assert_eq!(options_for(readme, program).unwrap().1, options);
        }
        assert_eq!(options_for(readme, "build.sh"), None);
    }
}
