//! The front of an LZ4 block. `lz4_flex` decodes only whole ones, and the kernels' names stand in
//! the first twentieth of a cubin.

use std::io::{BufRead, Read as _};

use super::payload::undecodable;
use crate::binary::fault::{Fault, Read};

const LEAST_MATCH: usize = 4;
const MORE_FOLLOWS: usize = 15;

/// Appends sequences until `output` has `wanted` bytes or the block ends. It never passes `most`.
pub(super) fn extend(
    input: &mut dyn BufRead,
    output: &mut Vec<u8>,
    wanted: usize,
    most: usize,
) -> Read<()> {
    while output.len() < wanted && !input.fill_buf()?.is_empty() {
        let token = usize::from(byte(input)?);
        let literals = length(input, token >> 4)?;
        if literals > most - output.len() {
            return Err(undecodable());
        }
        if literals > 0 && input.take(literals as u64).read_to_end(output)? < literals {
            return Err(undecodable());
        }
        if input.fill_buf()?.is_empty() {
            break;
        }
        let distance = usize::from(u16::from_le_bytes([byte(input)?, byte(input)?]));
        let end = output.len() + length(input, token & 0xf)? + LEAST_MATCH;
        if distance == 0 || distance > output.len() || end > most {
            return Err(undecodable());
        }
        // A match may overlap its own output, and then repeats.
        let start = output.len() - distance;
        while output.len() < end {
            let count = (end - output.len()).min(output.len() - start);
            output.extend_from_within(start..start + count);
        }
    }
    Ok(())
}

fn byte(input: &mut dyn BufRead) -> Read<u8> {
    let byte = *input.fill_buf()?.first().ok_or_else(Fault::cut_short)?;
    input.consume(1);
    Ok(byte)
}

fn length(input: &mut dyn BufRead, mut length: usize) -> Read<usize> {
    let mut has_more = length == MORE_FOLLOWS;
    while has_more {
        let more = byte(input)?;
        length = length.saturating_add(more.into());
        has_more = more == u8::MAX;
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::TestRunner;

    #[test]
    fn it_decodes_in_steps_what_lz4_flex_encodes() {
        let runs = prop::collection::vec((0..4_u8, 1..600_usize), 0..60);
        let outcome = TestRunner::deterministic().run(&(runs, 1..5000_usize), |(runs, step)| {
            let run = |&(kind, len): &(u8, usize)| (0..len).map(move |i| i.pow(kind.into()) as u8);
            let plain: Vec<u8> = runs.iter().flat_map(run).collect();
            let packed = lz4_flex::block::compress(&plain);
            let (mut input, mut output) = (&packed[..], Vec::new());
            for wanted in (0..plain.len() + step).step_by(step) {
                super::extend(&mut input, &mut output, wanted, plain.len()).unwrap();
                prop_assert!(plain.starts_with(&output) && output.len() >= wanted.min(plain.len()));
            }
            Ok(())
        });
        outcome.unwrap();
    }
}
