//! Lines in a project's CMake code that hide the cache's architectures. They are reported, not edited.

use std::path::Path;

use super::cmake_cache::{self, ARCHITECTURES};
use crate::arch::Code;
use crate::flags::Format;
use crate::flags::read::{self, NvccFlags};
use crate::host::{files, text::Text};
use crate::resolve::Plan;
use crate::words;

const PROPERTY: &str = "CUDA_ARCHITECTURES";

#[derive(Debug, PartialEq)]
enum Setting {
    /// A list that is used in place of the cache's.
    List(String),
    /// A compiler flag that adds to it.
    Flag(Code),
}

pub(super) fn overrides(sources: &Path, plan: &Plan) -> Vec<String> {
    let tree = files::walk(sources, |folder| {
        files::is_project_folder(folder) && !folder.join(cmake_cache::NAME).exists()
    });
    let scripts = tree.files.iter().filter(|path| {
        files::name(path) == "CMakeLists.txt" || files::name(path).ends_with(".cmake")
    });
    let wanted = plan.flags(Format::Cmake).unwrap_or_default();
    let mut found = Vec::new();
    for (path, text) in scripts.filter_map(|path| Some((path, Text::read(path).ok()?))) {
        let file = words::relative(path, sources).display();
        for (line, setting) in settings(&text.content) {
            match setting {
                Setting::List(value) if read::cmake(&value).is_some_and(|listed| plan.is_listed_as(&listed)) => {}
                Setting::List(value) => found.push(format!("{file}:{line} sets the architectures to `{value}`, which hides the cache: make it `{wanted}`")),
                Setting::Flag(code) => found.push(format!("{file}:{line} has a flag that adds {code} to the cache's architectures: remove it")),
            }
        }
    }
    found
}

/// Each setting that does not yield to the cache, with its line.
fn settings(script: &str) -> Vec<(usize, Setting)> {
    let code = words::join(
        script
            .lines()
            .map(|line| line.split('#').next().unwrap_or(line)),
        "\n",
    );
    let (mut found, mut guards, mut line) = (Vec::new(), Vec::new(), 1);
    for command in code.split_inclusive(')') {
        let start_line = line
            + command[..command.len() - command.trim_start().len()]
                .matches('\n')
                .count();
        line += command.matches('\n').count();
        let Some((name, arguments)) = command.split_once('(') else {
            continue;
        };
        let arguments: Vec<_> = arguments
            .split(|c: char| c.is_whitespace() || "\"()".contains(c))
            .filter(|word| !word.is_empty())
            .collect();
        let after = |word: &str| {
            arguments
                .iter()
                .position(|own| *own == word)
                .map(|at| &arguments[at + 1..])
        };
        let flags = NvccFlags::read(arguments.iter().copied());
        let is_flag_list = command.contains("CMAKE_CUDA_FLAGS") || name.contains("compile_options");
        if let Some(code) = flags.codes.last().filter(|_| is_flag_list) {
            found.push((start_line, Setting::Flag(*code)));
        }
        let value = match name.trim().to_lowercase().as_str() {
            "if" => {
                guards.push(command.contains(ARCHITECTURES));
                None
            }
            "endif" => guards.pop().and(None),
            _ if guards.contains(&true) || command.contains(&format!("${{{ARCHITECTURES}}}")) => {
                None
            }
            "set" if after("CACHE").is_none() || after("FORCE").is_some() => after(ARCHITECTURES),
            "set_property" => after(PROPERTY),
            "set_target_properties" => after(PROPERTY).and_then(|rest| rest.get(..1)),
            _ => None,
        };
        found.extend(value.map(|value| {
            (
                start_line,
                Setting::List(words::join(
                    value.iter().take_while(|word| **word != "CACHE"),
                    ";",
                )),
            )
        }));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_settings_that_beat_the_cache_are_found() {
        let script = "\
            # set(CMAKE_CUDA_ARCHITECTURES 30)\n\
            if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)\n  set(CMAKE_CUDA_ARCHITECTURES 35)\nendif()\n\
            set(CMAKE_CUDA_ARCHITECTURES 50 CACHE STRING \"\")\n\
            SET(CMAKE_CUDA_ARCHITECTURES 52 61)\n\
            set_target_properties(a PROPERTIES\n  CUDA_ARCHITECTURES \"70;75\" CXX_STANDARD 17)\n\
            set_property(TARGET b PROPERTY CUDA_ARCHITECTURES ${CMAKE_CUDA_ARCHITECTURES})\n\
            set(CMAKE_CUDA_FLAGS \"${CMAKE_CUDA_FLAGS} -arch=sm_35\")\n";
        assert_eq!(
            settings(script),
            [
                (6, Setting::List("52;61".to_owned())),
                (7, Setting::List("70;75".to_owned())),
                (10, Setting::Flag(Code::parse("sm_35").unwrap()))
            ]
        );
    }
}
