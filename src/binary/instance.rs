//! A compiled kernel, with the largest block that it can launch.

use super::{Kernel, Module};
use crate::arch::launch;

/// A kernel, or one instance of a template, as compiled for one GPU.
#[derive(Clone, Copy)]
pub(crate) struct Instance<'k> {
    pub(crate) kernel: &'k Kernel,
    pub(crate) module: &'k Module,
    pub(crate) largest_block: u32,
    pub(crate) block_registers: u32,
}

impl<'k> Instance<'k> {
    pub(crate) fn new(kernel: &'k Kernel, module: &'k Module, block_registers: u32) -> Self {
        let largest_block =
            launch::largest_block(kernel.registers, kernel.max_threads, block_registers);
        Self {
            kernel,
            module,
            largest_block,
            block_registers,
        }
    }
}
