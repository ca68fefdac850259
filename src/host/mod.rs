//! This machine's environment, programs and files. Knows nothing of CUDA.

pub(crate) mod env;
pub(crate) mod files;
pub(crate) mod process;
pub(crate) mod text;

/// What a long job is doing, for callers that show progress.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// A step begins.
    Step(&'a str),
    /// A line from a program that archfit runs, such as make or pip.
    Output(&'a str),
}

pub(crate) type OnProgress<'a> = &'a mut dyn FnMut(Progress<'_>);
