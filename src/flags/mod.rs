//! A [`Plan`] in each consumer's spelling.

pub(crate) mod read;

use std::collections::BTreeSet;

use crate::arch::{Arch, Code, Suffix};
use crate::error::{Error, ErrorKind, Result};
use crate::resolve::Plan;
use crate::words;

/// Who the flags are for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Format {
    /// nvcc's `-gencode` flags.
    #[default]
    Nvcc,
    /// The value of `CMAKE_CUDA_ARCHITECTURES` or `CUDAARCHS`.
    Cmake,
    /// The value of `TORCH_CUDA_ARCH_LIST`.
    Torch,
    /// The `CUDA_ARCH` line of a Makefile.config.
    Caffe,
}

impl Plan {
    /// The plan as `format` spells it. Fails where that consumer cannot express it.
    pub fn flags(&self, format: Format) -> Result<String> {
        match format {
            Format::Nvcc => Ok(self.gencode().join(" ")),
            Format::Caffe => Ok(format!("CUDA_ARCH := {}", self.gencode().join(" "))),
            Format::Cmake => self.each_arch(";", Self::cmake_entry),
            Format::Torch => self.each_arch(";", Self::torch_entry),
        }
    }

    /// One `-gencode` pair per image. `-arch` would add images that were not planned.
    pub(crate) fn gencode(&self) -> Vec<String> {
        let pair = |code: Code| {
            format!(
                "-gencode arch=compute_{},code={code}",
                self.architectures().virtual_of(code.arch)
            )
        };
        self.codes().map(pair).collect()
    }

    fn each_arch(
        &self,
        separator: &str,
        spell: fn(&Self, Arch) -> Result<String>,
    ) -> Result<String> {
        let archs: BTreeSet<_> = self.codes().map(|code| code.arch).collect();
        Ok(words::join(
            archs
                .into_iter()
                .map(|arch| spell(self, arch))
                .collect::<Result<Vec<_>>>()?,
            separator,
        ))
    }

    fn cmake_entry(&self, arch: Arch) -> Result<String> {
        if self.architectures().virtual_of(arch) != arch {
            return Err(inexpressible(
                "CMAKE_CUDA_ARCHITECTURES",
                arch,
                self.architectures().virtual_of(arch),
            ));
        }
        Ok(
            match (
                self.sass.contains(&Code::sass(arch)),
                self.ptx.contains(&Code::ptx(arch)),
            ) {
                (true, true) => arch.to_string(),
                (true, false) => format!("{arch}-real"),
                (false, _) => format!("{arch}-virtual"),
            },
        )
    }

    /// PyTorch cannot ask for PTX alone, so such an entry gets SASS too.
    fn torch_entry(&self, arch: Arch) -> Result<String> {
        let plain = self.architectures().virtual_of(arch.sm.into());
        if arch.suffix == Suffix::Family || plain.sm != arch.sm {
            return Err(inexpressible("TORCH_CUDA_ARCH_LIST", arch, plain));
        }
        let ptx = if self.ptx.contains(&Code::ptx(arch)) {
            "+PTX"
        } else {
            ""
        };
        Ok(format!("{}{}{ptx}", arch.sm, arch.suffix.letter()))
    }
}

fn inexpressible(consumer: &str, arch: Arch, instead: Arch) -> Error {
    let help = format!("pass `--gpu sm_{instead}`, which serves the same GPUs");
    Error::new(
        ErrorKind::NoPlan,
        format!("{consumer} cannot express sm_{arch}"),
        help,
    )
}
