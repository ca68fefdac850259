//! One entry of a list of architectures, as CMake, PyTorch, Caffe or OpenCV spell it.
//!
//! ```text
//! 86  86-real  86-virtual  8.6  8.6+PTX  21(20)
//! ```

use super::{Arch, Code};

pub(crate) struct ListEntry {
    pub arch: Arch,
    /// Whether the entry is written as `8.6` rather than `86`.
    pub has_dot: bool,
    pub ending: Ending,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    /// No ending. What a bare number asks for depends on the kind of list.
    None,
    Real,
    Virtual,
    PlusPtx,
    /// Caffe's `21(20)`, with the virtual architecture to compile from in parentheses.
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

    /// The code that the entry asks for, in a list where a number with no ending means `bare`.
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
