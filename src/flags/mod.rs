//! A [`Plan`] in each consumer's spelling.

mod list;
pub(crate) mod read;

pub(crate) use self::list::{List, Numbers};
use crate::arch::Code;
use crate::error::Result;
use crate::resolve::Plan;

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

/// What nvcc is asked to make. It takes only one architecture for PTX or a cubin.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Output {
    Any,
    Ptx,
    /// Also for flags that serve both PTX and objects, and for `-dlto`, which takes no `-gencode`.
    Cubin,
}

impl Output {
    pub(crate) fn of<'w>(words: impl IntoIterator<Item = &'w str>) -> Self {
        let of_word = |word| match word {
            "-ptx" | "--ptx" | "-optix-ir" | "--optix-ir" => Self::Ptx,
            "-cubin" | "--cubin" | "-dlto" => Self::Cubin,
            _ => Self::Any,
        };
        words.into_iter().map(of_word).max().unwrap_or(Self::Any)
    }
}

impl Plan {
    /// The plan as `format` spells it. Fails where that consumer cannot express it.
    pub fn flags(&self, format: Format) -> Result<String> {
        match format {
            Format::Nvcc => Ok(self.gencode().join(" ")),
            Format::Caffe => Ok(format!("CUDA_ARCH := {}", self.gencode().join(" "))),
            Format::Cmake => List::Cmake.spell(self),
            Format::Torch => List::Torch.spell(self),
        }
    }

    /// One `-gencode` pair per image. `-arch` would add images that were not planned.
    pub(crate) fn gencode(&self) -> Vec<String> {
        self.codes().map(|code| self.pair(code)).collect()
    }

    /// Whether `flags` ask for exactly this plan's code, and for nothing that cannot be read.
    pub(crate) fn is_built_by(&self, flags: &[read::Flag]) -> bool {
        flags.iter().all(|flag| !flag.is_vague) && self.is_listed_as(&read::codes(flags))
    }

    /// As [`Plan::gencode`], with each flag as one word.
    pub(crate) fn gencode_words(&self) -> Vec<String> {
        let word = |code| self.pair(code).replacen(' ', "=", 1);
        self.codes().map(word).collect()
    }

    /// The one flag for a call that takes one architecture, and what it builds. `None` where no one
    /// architecture serves the plan.
    pub(crate) fn single_flag(&self, output: Output) -> Option<(String, Vec<Code>)> {
        let lowest = self
            .codes()
            .map(|code| self.architectures().virtual_of(code.arch))
            .min()?;
        let codes = match (output, &self.sass[..]) {
            (_, &[only]) => vec![only, Code::ptx(only.arch)],
            (Output::Ptx, _) => vec![Code::ptx(lowest)],
            (Output::Any | Output::Cubin, _) => return None,
        };
        Some((format!("-arch={}", codes[0]), codes))
    }

    pub(crate) fn pair(&self, code: Code) -> String {
        let source = self.architectures().virtual_of(code.arch);
        format!("-gencode arch=compute_{source},code={code}")
    }
}
