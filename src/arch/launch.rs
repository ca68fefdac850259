//! The launch-fit rule: how many threads a block can have, given a kernel's registers.

/// The most threads per block that any GPU can launch.
pub(crate) const MOST_THREADS: u32 = 1024;

const MOST_REGISTERS: u32 = 255;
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

/// The most registers per thread with which a block of `threads` can launch.
pub(crate) fn most_registers(threads: u32, block_registers: u32) -> u32 {
    let allotted = threads
        .max(1)
        .div_ceil(THREAD_STEP)
        .saturating_mul(THREAD_STEP);
    (block_registers / allotted / REGISTER_STEP * REGISTER_STEP).min(MOST_REGISTERS)
}

/// The largest block that any kernel without a launch bound can launch, however many registers it uses.
pub(crate) fn harmless_block(block_registers: u32) -> u32 {
    largest_block(MOST_REGISTERS, None, block_registers)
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
                assert_eq!(most_registers(threads, budget), most);
                assert!(largest_block(most + 1, None, budget) < threads);
            }
        }
    }

    #[cfg(unix)]
    #[test]
    #[ignore = "it needs a toolkit; `cargo xtask test` runs it"]
    fn the_rule_is_that_of_cuda_occupancy_h_for_every_count() {
        use std::process::Command;
        let (toolkit, folder) = (
            crate::install_toolkit("13.5", |_| {}).unwrap(),
            tempfile::tempdir().unwrap(),
        );
        let (program, mut compile) = (folder.path().join("occupancy"), Command::new("c++"));
        compile
            .arg(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/tests/data/occupancy.cpp"
            ))
            .args(["-O1", "-I"])
            .arg(toolkit.path.join("include"));
        assert!(compile.arg("-o").arg(&program).status().unwrap().success());
        let table = &crate::catalog::Catalog::current().architectures;
        // cuda_occupancy.h does not support Fermi (2.x).
        for sm in table
            .all()
            .iter()
            .map(|facts| facts.cc)
            .filter(|sm| sm.major() > 2)
        {
            let budget = table.block_registers(sm);
            let output = Command::new(&program)
                .args([sm.number().to_string(), budget.to_string()])
                .output()
                .unwrap();
            let ours: String = (1..=MOST_REGISTERS)
                .map(|registers| format!("{}\n", largest_block(registers, None, budget)))
                .collect();
            assert_eq!(
                (
                    output.status.code(),
                    String::from_utf8(output.stdout).unwrap()
                ),
                (Some(0), ours),
                "{sm}"
            );
        }
    }

    #[test]
    fn a_bound_caps_the_block() {
        assert_eq!(largest_block(16, Some(160), 65536), 160);
        assert_eq!(largest_block(0, None, 65536), 1024);
        assert_eq!(largest_block(u32::MAX, None, 65536), 0);
    }
}
