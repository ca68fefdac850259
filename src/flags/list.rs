//! The lists of architectures that build systems take in place of flags.

use std::collections::BTreeSet;

use crate::arch::{Arch, Code, Ending, ListEntry, Suffix};
use crate::error::{Error, ErrorKind, Result};
use crate::resolve::Plan;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum List {
    /// `CMAKE_CUDA_ARCHITECTURES`, as in `61-real;86`.
    Cmake,
    /// `TORCH_CUDA_ARCH_LIST`, as in `6.1;8.6+PTX`.
    Torch,
    /// Caffe's or OpenCV's `CUDA_ARCH_BIN`, which lists the SASS to build.
    Sass(Numbers),
    /// Caffe's or OpenCV's `CUDA_ARCH_PTX`, which lists the PTX to build.
    Ptx(Numbers),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Numbers {
    /// As in `61 86`, with spaces, because OpenPose passes only the first item of a `;` list on to its Caffe.
    Caffe,
    /// As in `6.1;8.6`.
    OpenCv,
}

impl List {
    /// Writes the plan as a list of this kind. Fails if the list cannot express the plan.
    pub(crate) fn spell(self, plan: &Plan) -> Result<String> {
        let archs: BTreeSet<_> = plan
            .codes()
            .filter(|&code| self.holds(code))
            .map(|code| code.arch)
            .collect();
        let entries: Result<Vec<_>> = archs
            .into_iter()
            .map(|arch| self.entry(plan, arch))
            .collect();
        let is_spaced = matches!(self, Self::Sass(Numbers::Caffe) | Self::Ptx(Numbers::Caffe));
        Ok(entries?.join(if is_spaced { " " } else { ";" }))
    }

    fn holds(self, code: Code) -> bool {
        match self {
            Self::Cmake | Self::Torch => true,
            Self::Sass(_) => !code.is_ptx(),
            Self::Ptx(_) => code.is_ptx(),
        }
    }

    fn entry(self, plan: &Plan, arch: Arch) -> Result<String> {
        let plain = plan.architectures().virtual_of(arch.sm.into());
        let (has_sass, has_ptx) = (
            plan.sass.contains(&Code::sass(arch)),
            plan.ptx.contains(&Code::ptx(arch)),
        );
        let (is_real_only, is_plain) = (plain.sm != arch.sm, arch.suffix == Suffix::Plain);
        let entry = match self {
            Self::Sass(Numbers::Caffe) if is_real_only => Some(format!("{arch}({plain})")),
            _ if is_real_only => None,
            Self::Cmake if has_sass && has_ptx => Some(arch.to_string()),
            Self::Cmake if has_sass => Some(format!("{arch}-real")),
            Self::Cmake => Some(format!("{arch}-virtual")),
            // PyTorch cannot ask for PTX alone, so such an entry gets SASS too.
            Self::Torch => (arch.suffix != Suffix::Family).then(|| {
                let ptx = if has_ptx { "+PTX" } else { "" };
                format!("{}{}{ptx}", arch.sm, arch.suffix.letter())
            }),
            // Caffe and OpenCV silently drop a suffix, so an architecture with one is refused.
            Self::Sass(Numbers::Caffe) | Self::Ptx(Numbers::Caffe) => {
                is_plain.then(|| arch.to_string())
            }
            Self::Sass(Numbers::OpenCv) | Self::Ptx(Numbers::OpenCv) => {
                is_plain.then(|| arch.sm.to_string())
            }
        };
        entry.ok_or_else(|| {
            let consumer = match self {
                Self::Cmake => "CMAKE_CUDA_ARCHITECTURES",
                Self::Torch => "TORCH_CUDA_ARCH_LIST",
                Self::Sass(_) => "CUDA_ARCH_BIN",
                Self::Ptx(_) => "CUDA_ARCH_PTX",
            };
            let help = format!("pass `--gpu sm_{plain}`, which serves the same GPUs");
            Error::new(
                ErrorKind::NoPlan,
                format!("{consumer} cannot express sm_{arch}"),
                help,
            )
        })
    }

    /// The code that a list asks for, or `None` for `native`, `Ampere`, `OFF` and the like.
    pub(crate) fn read(self, value: &str) -> Option<Vec<Code>> {
        let separates = |c| c == ';' || (self != Self::Cmake && matches!(c, ' ' | ','));
        let entries = value.split(separates).filter(|entry| !entry.is_empty());
        let codes: Option<Vec<_>> = entries.map(|entry| self.read_entry(entry)).collect();
        Some(codes?.concat())
    }

    fn read_entry(self, entry: &str) -> Option<Vec<Code>> {
        let mut entry = ListEntry::parse(entry)?;
        let bare = match (self, entry.has_dot, entry.ending) {
            (Self::Cmake, false, Ending::None | Ending::Real | Ending::Virtual) => Ending::PlusPtx,
            (Self::Torch, true, Ending::None | Ending::PlusPtx) => Ending::Real,
            (Self::Sass(_), _, Ending::None | Ending::Source) => Ending::Real,
            (Self::Ptx(_), _, Ending::None) => Ending::Virtual,
            _ => return None,
        };
        if matches!(self, Self::Sass(_) | Self::Ptx(_)) {
            entry.arch.suffix = Suffix::Plain;
        }
        Some(entry.codes(bare))
    }

    /// Whether two values ask for the same code, in any order.
    pub(crate) fn is_same(self, old: &str, new: &str) -> bool {
        let set = |value| self.read(value).map(BTreeSet::from_iter);
        let has_same_separator = old.contains(';') == new.contains(';');
        old == new || (has_same_separator && set(old).is_some() && set(old) == set(new))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Request, words};

    #[test]
    fn a_cmake_list_is_read_only_where_cmake_reads_it_so() {
        assert_eq!(
            words::list(List::Cmake.read("61-real;75;90-virtual").unwrap()),
            "sm_61, sm_75, compute_75, compute_90"
        );
        for other in ["native", "all-major", "OFF", "8.6", "75 86"] {
            assert_eq!(List::Cmake.read(other), None, "{other}");
        }
    }

    #[test]
    fn each_list_reads_back_what_it_spelled() {
        let plan = Request::new().gpu("t4,sm_120").cuda("12.9").plan().unwrap();
        for (list, value, codes) in [
            (List::Cmake, "75-real;120", "sm_75, sm_120, compute_120"),
            (List::Torch, "7.5;12.0+PTX", "sm_75, sm_120, compute_120"),
            (List::Sass(Numbers::Caffe), "75 120", "sm_75, sm_120"),
            (List::Ptx(Numbers::OpenCv), "12.0", "compute_120"),
        ] {
            assert_eq!(list.spell(&plan).unwrap(), value);
            assert_eq!(words::list(list.read(value).unwrap()), codes);
        }
        let fermi = Request::new().gpu("sm_21").cuda("8.0").plan().unwrap();
        assert_eq!(List::Sass(Numbers::Caffe).spell(&fermi).unwrap(), "21(20)");
    }
}
