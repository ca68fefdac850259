//! Finding any of some hundred texts, in any letter case, at the speed of reading.
//!
//! The crate aho-corasick has no fast path for that, and takes three times as long. A text of 11 bytes covers a whole
//! group of 8 bytes that starts at some multiple of 4, so only those groups are looked up.

use foldhash::HashMap;

const GROUP: usize = 8;
const STEP: usize = 4;
const SHORTEST: usize = GROUP + STEP - 1;
const BITS: u32 = 16;
/// Turns each letter of a group to lower case. It spoils other bytes, but on both sides alike.
const LOWER: u64 = 0x2020_2020_2020_2020;

pub(super) struct Sieve<'t> {
    texts: Vec<&'t [u8]>,
    may_match: Box<[bool; 1 << BITS]>,
    /// The texts that hold a group, and where.
    groups: HashMap<u64, Vec<(usize, usize)>>,
}

fn slot(group: u64) -> usize {
    (group.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BITS)) as usize
}

fn group_of(bytes: &[u8; GROUP]) -> u64 {
    u64::from_le_bytes(*bytes) | LOWER
}

impl<'t> Sieve<'t> {
    /// Texts that are too short are never found.
    pub(super) fn new(texts: Vec<&'t [u8]>) -> Self {
        let (mut may_match, mut groups) = (
            Box::new([false; 1 << BITS]),
            HashMap::<_, Vec<_>>::default(),
        );
        for (index, text) in texts
            .iter()
            .enumerate()
            .filter(|(_, text)| text.len() >= SHORTEST)
        {
            // The middle of a message is less common than its "CUDA error" or its "not supported".
            for offset in ((text.len() - SHORTEST) / 2..).take(STEP) {
                let group = text[offset..].first_chunk().map_or(0, group_of);
                may_match[slot(group)] = true;
                groups.entry(group).or_default().push((index, offset));
            }
        }
        Self {
            texts,
            may_match,
            groups,
        }
    }

    /// Calls `found` with each text and its start, for the groups that begin in `range`. Those of one
    /// stream must all begin at multiples of 4 from each other.
    pub(super) fn find(
        &self,
        bytes: &[u8],
        range: std::ops::Range<usize>,
        mut found: impl FnMut(usize, usize),
    ) {
        for at in range.step_by(STEP) {
            let Some(group) = bytes[at..].first_chunk().map(group_of) else {
                return;
            };
            if self.may_match[slot(group)] {
                self.check(bytes, at, group, &mut found);
            }
        }
    }

    #[cold]
    fn check(&self, bytes: &[u8], at: usize, group: u64, found: &mut impl FnMut(usize, usize)) {
        for &(index, offset) in self.groups.get(&group).into_iter().flatten() {
            let (text, start) = (self.texts[index], at.wrapping_sub(offset));
            if bytes
                .get(start..)
                .and_then(|rest| rest.get(..text.len()))
                .is_some_and(|there| there.eq_ignore_ascii_case(text))
            {
                found(index, start);
            }
        }
    }
}
