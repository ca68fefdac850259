//! One entry of a list of architectures, as CMake, PyTorch, Caffe or OpenCV spell it.
//!
//! ```text
//! 86  86-real  86-virtual  8.6  8.6+PTX  21(20)
//! ```

use super::{Arch, Code};

pub(crate) struct ListEntry {
    pub arch: Arch,
    /// Whether it is written as `8.6`, and not as `86`.
    pub has_dot: bool,
    pub ending: Ending,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    /// What a bare number asks for depends on the list.
    None,
    Real,
    Virtual,
    PlusPtx,
    /// Caffe's `21(20)` names the architecture that it is compiled from.
    Source,
}

impl ListEntry {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (number, rest) = text.split_at(text.find(['-', '+', '(']).unwrap_or(text.len()));
        let ending = match rest {
            "" => Ending::None,
            "-real" => Ending::Real,
            "-virtual" => Ending::Virtual,
            "+PTX" => Ending::PlusPtx,
            _ => Arch::parse(rest.strip_prefix('(')?.strip_suffix(')')?).map(|_| Ending::Source)?,
        };
        Some(Self {
            arch: Arch::parse(number)?,
            has_dot: number.contains('.'),
            ending,
        })
    }

    /// What it asks for, in a list where a bare number means `bare`.
    pub(crate) fn codes(&self, bare: Ending) -> Vec<Code> {
        let (sass, ptx) = (Code::sass(self.arch), Code::ptx(self.arch));
        match if self.ending == Ending::None {
            bare
        } else {
            self.ending
        } {
            Ending::PlusPtx => vec![sass, ptx],
            Ending::Virtual => vec![ptx],
            Ending::None | Ending::Real | Ending::Source => vec![sass],
        }
    }
}
