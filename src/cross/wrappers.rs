//! The wrappers of a cross-build: a folder that looks like a toolkit of the target machine, and runs on this one.
//!
//! Its `lib64` has the target's libraries, and its nvcc always uses the cross compiler and the plan's architectures. So
//! a project that lacks a setting still cannot produce code for the wrong machine.

use std::path::{Path, PathBuf};

use super::{Toolchain, ask};
use crate::error::Result;
use crate::flags::Format;
use crate::host::files;
use crate::nvcc::Instructions;
use crate::toolkit::shadow::{self, StandIn};
use crate::toolkit::{CROSS_MARK, Toolkit};
use crate::words::{self, shell_path};

const COMPILER: &str = include_str!("../../templates/compiler.sh");
const PROFILE: &str = include_str!("../../templates/cross/nvcc.profile");
const CMAKE: &str = include_str!("../../templates/cross/toolchain.cmake");
const MAKE: &str = include_str!("../../templates/cross/cross.mk");
const SHELL: &str = include_str!("../../templates/cross/env.sh");
const BINUTILS: [&str; 8] = [
    "ar", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip",
];

/// A variable through which a Makefile finds its toolkit, or is told of another platform.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct CrossVariable {
    pub name: String,
    pub holds_nvcc: bool,
}

#[derive(Default)]
pub(crate) struct WrapperOptions {
    pub make_variables: Vec<CrossVariable>,
}

pub(crate) struct Wrappers {
    pub toolkit: Toolkit,
    /// What `env.sh` sets, apart from PATH.
    pub variables: Vec<(&'static str, String)>,
    /// The instructions for the wrappers' nvcc, which say how to change each call.
    pub instructions: Instructions,
}

impl Wrappers {
    pub(crate) fn folder(&self) -> &Path {
        &self.toolkit.path
    }
}

#[derive(Debug)]
enum Item {
    Text(String),
    Script(String),
    Link(PathBuf),
}

type Items = Vec<(String, Item)>;

fn links_in(folder: &str, targets: impl IntoIterator<Item = PathBuf>) -> Items {
    let link = |target: PathBuf| {
        let name = format!("{folder}/{}", files::name(&target));
        (name, Item::Link(target))
    };
    targets.into_iter().map(link).collect()
}

impl Toolchain {
    /// Writes the wrappers into `folder`. If different ones are there, they are deleted, with all that was built there.
    pub(crate) fn write_wrappers(
        &self,
        folder: &Path,
        options: &WrapperOptions,
    ) -> Result<Wrappers> {
        let wrappers = Wrappers {
            toolkit: Toolkit {
                path: folder.to_owned(),
                nvcc: folder.join("bin/nvcc"),
                ..self.toolkit.clone()
            },
            variables: self.variables(folder),
            instructions: Instructions {
                nvcc: folder.join("driver/nvcc"),
                host_compiler: Some(folder.join(format!("bin/{}-g++", self.platform.triple()))),
                ..self.plan.instructions(&self.toolkit)
            },
        };
        let entries: Items = [
            self.settings(&wrappers, options),
            self.compilers(folder),
            self.cuda(folder),
        ]
        .into_iter()
        .flatten()
        .collect();
        let (mark, summary) = (
            folder.join(CROSS_MARK),
            format!("{entries:#?} {:?}", wrappers.instructions),
        );
        if files::read_if_present(&mark)?.is_some_and(|old| old == summary.as_bytes()) {
            return Ok(wrappers);
        }
        files::remove(folder)?;
        for (name, entry) in &entries {
            let path = folder.join(name);
            files::create_dir(path.parent().unwrap_or(folder))?;
            match entry {
                Item::Text(text) => files::write_atomically(&path, text.as_bytes()),
                Item::Script(text) => files::write_program(&path, text.as_bytes()),
                Item::Link(target) => files::link_if_absent(target, &path),
            }?;
        }
        StandIn {
            nvcc: wrappers.toolkit.nvcc.clone(),
        }
        .instruct(&wrappers.instructions)?;
        files::write_atomically(&mark, summary.as_bytes())?;
        Ok(wrappers)
    }

    fn variables(&self, folder: &Path) -> Vec<(&'static str, String)> {
        let (triple, at) = (self.platform.triple(), |name: &str| {
            folder.join(name).display().to_string()
        });
        let mut variables = Vec::from(
            ["CUDA_HOME", "CUDA_PATH", "CUDA_TOOLKIT_ROOT"]
                .map(|name| (name, folder.display().to_string())),
        );
        // The compilers are given by name alone, since a path with a space would be split.
        variables.extend([
            ("CC", format!("{triple}-gcc")),
            ("CXX", format!("{triple}-g++")),
            ("CUDAHOSTCXX", format!("{triple}-g++")),
        ]);
        variables.extend([
            ("CUDACXX", at("bin/nvcc")),
            ("CMAKE_TOOLCHAIN_FILE", at("toolchain.cmake")),
        ]);
        variables.extend(files::is_plain(folder).then(|| ("MAKEFILES", at("cross.mk"))));
        let root = self
            .sysroot
            .as_ref()
            .map_or(String::new(), |sysroot| sysroot.root.display().to_string());
        variables.push(("PKG_CONFIG_LIBDIR", format!("{root}/usr/lib/{triple}/pkgconfig:{root}/usr/lib/pkgconfig:{root}/usr/share/pkgconfig")));
        variables.push(("PKG_CONFIG_SYSROOT_DIR", root));
        let linker = match self.platform.cpu {
            "aarch64" => Some("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER"),
            "x86_64" => Some("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER"),
            _ => None,
        };
        variables.extend(linker.map(|name| (name, at(&format!("bin/{triple}-gcc")))));
        variables.extend(self.plan.variables());
        variables
    }

    fn settings(&self, wrappers: &Wrappers, options: &WrapperOptions) -> Items {
        let triple = self.platform.triple();
        let is_tegra = self.plan.gpus.iter().any(|gpu| gpu.board.is_some());
        let value = |variable: &CrossVariable| {
            Some(match variable.name.as_str() {
                _ if variable.holds_nvcc => "$(ARCHFIT_CROSS)/bin/nvcc".to_owned(),
                "CUSTOM_CXX" | "HOST_COMPILER" => format!("{triple}-g++"),
                "TARGET_ARCH" => self.platform.cpu.replace("arm", "armv7l"),
                "TARGET_FS" => self
                    .sysroot
                    .as_ref()
                    .map(|_| "$(ARCHFIT_CROSS)/sysroot".to_owned())?,
                "TEGRA" | "NO_NVML" => is_tegra.then(|| "1".to_owned())?,
                _ => "$(ARCHFIT_CROSS)".to_owned(),
            })
        };
        let names = options.make_variables.iter().filter(|it| {
            it.name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '_')
        });
        let for_make =
            names.filter_map(|it| Some(format!("$(call archfit_set,{},{})", it.name, value(it)?)));
        let for_shell = wrappers
            .variables
            .iter()
            .map(|(name, value)| format!("export {name}={}", words::shell_word(value)));
        let for_cmake = self.plan.for_cmake(None);
        let architectures = for_cmake.and_then(|plan| plan.flags(Format::Cmake));
        let cmake = CMAKE
            .replace("@CPU@", self.platform.cpu)
            .replace("@TRIPLE@", &triple)
            .replace("@ARCHITECTURES@", architectures.as_deref().unwrap_or("OFF"));
        let platform = words::one_line(&self.platform.to_string());
        let file = |name: &str, template: &str, lines: String| {
            let text = template.replace("@PLATFORM@", &platform);
            (
                name.to_owned(),
                Item::Text(text.replace("@VARIABLES@", &lines)),
            )
        };
        vec![
            file("toolchain.cmake", &cmake, String::new()),
            file("cross.mk", MAKE, words::join(for_make, "\n")),
            file("env.sh", SHELL, words::join(for_shell, "\n")),
        ]
    }

    /// The compiler flags for the sysroot. Each folder is named, since Debian's compiler prefers its own.
    fn sysroot_flags(&self, folder: &Path, is_cxx: bool) -> String {
        let Some(sysroot) = &self.sysroot else {
            return String::new();
        };
        let builtin = ask(&self.compiler, "-print-file-name=include").map(PathBuf::from);
        let cxx_headers = if is_cxx {
            &sysroot.cxx_headers[..]
        } else {
            &[]
        };
        let headers = cxx_headers.iter().chain(&builtin).chain(&sysroot.c_headers);
        let libraries = [folder.join("hidden-libraries")]
            .into_iter()
            .chain(sysroot.library_folders.clone());
        let start = sysroot
            .library_folders
            .iter()
            .find(|folder| folder.join("crt1.o").exists());
        let mut flags = vec![format!("--sysroot={} -nostdinc", shell_path(&sysroot.root))];
        flags.extend(headers.map(|folder| format!("-idirafter {}", shell_path(folder))));
        flags.extend(libraries.map(|folder| {
            format!(
                "-L{0} -Xlinker -rpath-link -Xlinker {0}",
                shell_path(&folder)
            )
        }));
        flags.extend(start.map(|folder| format!("-B{}", shell_path(folder))));
        flags.join(" \\\n    ")
    }

    fn compilers(&self, folder: &Path) -> Items {
        let (triple, name) = (self.platform.triple(), files::name(&self.compiler));
        let sibling =
            |name: String| Some(self.compiler.with_file_name(name)).filter(|path| path.exists());
        let c_compiler = sibling(name.replace("g++", "gcc")).unwrap_or(self.compiler.clone());
        let mut entries = Items::new();
        for (compiler, names) in [
            (&self.compiler, ["g++", "c++"]),
            (&c_compiler, ["gcc", "cc"]),
        ] {
            let script = COMPILER
                .replace("@COMPILER@", &shell_path(compiler))
                .replace("@FLAGS@", &self.sysroot_flags(folder, names[0] == "g++"));
            let own = format!("bin/{triple}-{}", names[0]);
            for name in names {
                let link = Item::Link(folder.join(&own));
                entries.push((format!("plain-names/{name}"), link));
            }
            entries.push((own, Item::Script(script)));
        }
        let prefix = name.split("g++").next().unwrap_or_default();
        for (tool, path) in BINUTILS
            .iter()
            .filter_map(|tool| Some((tool, sibling(format!("{prefix}{tool}"))?)))
        {
            entries.push((format!("bin/{triple}-{tool}"), Item::Link(path.clone())));
            // `ld` gets no plain name: the native compiler, which a build runs for its own tools, finds `ld` on PATH.
            entries
                .extend((*tool != "ld").then(|| (format!("plain-names/{tool}"), Item::Link(path))));
        }
        if let Some(sysroot) = &self.sysroot {
            entries.push(("sysroot".to_owned(), Item::Link(sysroot.root.clone())));
            entries.extend(
                sysroot
                    .hidden_libraries()
                    .into_iter()
                    .map(|(name, path)| (format!("hidden-libraries/{name}"), Item::Link(path))),
            );
        }
        entries
    }

    /// The links to CUDA's tools and libraries. nvcc reads the profile beside the link, so it gets ours.
    fn cuda(&self, folder: &Path) -> Items {
        let mut entries = vec![(
            "driver/nvcc.profile".to_owned(),
            Item::Text(PROFILE.to_owned()),
        )];
        let tools = shadow::tools(&self.toolkit);
        let libraries = files::children(&self.runtime.libraries);
        let others = tools.iter().filter(|tool| **tool != self.toolkit.nvcc);
        entries.extend(links_in("bin", others.cloned()));
        entries.extend(links_in("driver", tools));
        entries.extend(links_in(
            "driver",
            [self.toolkit.nvcc.with_file_name("crt")],
        ));
        let versioned = libraries
            .iter()
            .find(|path| files::name(path).starts_with("libcudart.so."))
            .cloned();
        entries.extend(links_in("lib", libraries));
        entries.extend(versioned.map(|path| ("lib/libcudart.so".to_owned(), Item::Link(path))));
        let folders = [
            ("include", self.runtime.headers.clone()),
            ("lib64", folder.join("lib")),
            ("nvvm", self.toolkit.path.join("nvvm")),
        ];
        entries.extend(folders.map(|(name, target)| (name.to_owned(), Item::Link(target))));
        // CMake and NVIDIA's samples look below `targets` in a cross-build.
        for target in [self.platform.cpu, "sbsa"] {
            entries.extend(links_in(
                &format!("targets/{target}-linux"),
                [folder.join("include"), folder.join("lib")],
            ));
        }
        entries
    }
}
