//! The launch-fit rule: how many threads a block can have, given a kernel's registers.

/// No GPU launches a larger block.
pub(crate) const MOST_THREADS: u32 = 1024;

const REGISTER_STEP: u32 = 8;
/// Registers are handed out to four warps at a time.
const THREAD_STEP: u32 = 128;

/// The largest block that can launch a kernel with `registers` per thread and an optional bound.
pub(crate) fn largest_block(registers: u32, bound: Option<u32>, block_registers: u32) -> u32 {
    let allotted = registers
        .max(1)
        .div_ceil(REGISTER_STEP)
        .saturating_mul(REGISTER_STEP);
    let by_registers = block_registers / allotted / THREAD_STEP * THREAD_STEP;
    by_registers
        .min(bound.unwrap_or(MOST_THREADS))
        .min(MOST_THREADS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_register_past_the_limit_no_longer_fits() {
        let limits = [
            (384, 80, 168),
            (512, 64, 128),
            (640, 48, 96),
            (768, 40, 80),
            (896, 32, 72),
            (1024, 32, 64),
        ];
        for (threads, small, large) in limits {
            for (most, budget) in [(small, 32768), (large, 65536)] {
                assert!(largest_block(most, None, budget) >= threads);
                assert!(largest_block(most + 1, None, budget) < threads);
            }
        }
    }

    #[test]
    fn a_bound_caps_the_block() {
        assert_eq!(largest_block(16, Some(160), 65536), 160);
        assert_eq!(largest_block(0, None, 65536), 1024);
        assert_eq!(largest_block(u32::MAX, None, 65536), 0);
    }
}
