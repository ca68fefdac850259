//! A log's text without what terminals, CI systems and forums add to it.

use std::ops::Range;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::diagnostic::Evidence;
use crate::words::char_start;

const LONGEST_QUOTE: usize = 240;
const ENTITIES: [(&str, &str); 6] = [
    ("&quot;", "\""),
    ("&#39;", "'"),
    ("&#x27;", "'"),
    ("&gt;", ">"),
    ("&lt;", "<"),
    ("\u{a0}", " "),
];

/// Matches line prefixes: a `>` quote mark, a CI timestamp, BuildKit's step and time, and torchrun's rank.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:\s*(?:>|\[?\d{4}-\d\d-\d\dT[\d:.]+Z\]?|#\d+ \d+\.\d+|\[rank\d+\]:))*")
        .expect("the pattern is fixed")
});

/// A run of consecutive lines from a log.
pub(super) struct Piece {
    pub first_line: usize,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Transcript {
    /// The cleaned log, with single spaces between words and no blank lines.
    pub text: String,
    /// For each line, its offset in `text` and its line number in the log.
    lines: Vec<(usize, usize)>,
    /// `text` in lower case and with no white space, so that a wrapped message is whole.
    squeezed: Vec<u8>,
    /// The offset of each line in `squeezed`.
    squeezed_starts: Vec<usize>,
}

impl Transcript {
    pub(super) fn new(pieces: &[Piece]) -> Self {
        let mut transcript = Self::default();
        for piece in pieces {
            let lines = piece
                .bytes
                .split(|&byte| byte == b'\n')
                .zip(piece.first_line..);
            for (line, number) in lines.flat_map(|(line, number)| {
                line.split(|&byte| byte == b'\r')
                    .map(move |part| (part, number))
            }) {
                transcript.add(&String::from_utf8_lossy(line), number);
            }
        }
        transcript
    }

    fn add(&mut self, raw: &str, number: usize) {
        let mut line = without_colours(raw);
        for (entity, meaning) in ENTITIES.iter().filter(|_| raw.contains(['&', '\u{a0}'])) {
            line = line.replace(entity, meaning);
        }
        let may_have_prefix = line
            .trim_start()
            .starts_with(|c: char| c.is_ascii_digit() || ">[#".contains(c));
        let start = may_have_prefix
            .then(|| PREFIX.find(&line))
            .flatten()
            .map_or(0, |prefix| prefix.end());
        let mut words = line[start..]
            .split(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}')
            .filter(|word| !word.is_empty())
            .peekable();
        if words.peek().is_some() {
            self.lines.push((self.text.len(), number));
            self.squeezed_starts.push(self.squeezed.len());
        }
        while let Some(word) = words.next() {
            self.text
                .extend([word, if words.peek().is_some() { " " } else { "\n" }]);
            self.squeezed
                .extend(word.bytes().map(|byte| byte.to_ascii_lowercase()));
        }
    }

    /// The offsets in `text` at which the lower-case `anchor` occurs, ignoring white space.
    pub(super) fn places_of(&self, anchor: &str) -> impl Iterator<Item = usize> + use<'_> {
        let needle: Vec<_> = anchor.bytes().filter(|byte| *byte != b' ').collect();
        // Matches come in order, so the walk along a long line is not begun again for each.
        let (mut in_squeezed, mut in_text) = (0, 0);
        memchr::memmem::find_iter(&self.squeezed, &needle)
            .into_owned()
            .map(move |found| {
                let line = self
                    .squeezed_starts
                    .partition_point(|&start| start <= found)
                    - 1;
                if in_squeezed < self.squeezed_starts[line] {
                    (in_squeezed, in_text) = (self.squeezed_starts[line], self.lines[line].0);
                }
                while in_squeezed < found || matches!(self.text.as_bytes()[in_text], b' ' | b'\n') {
                    in_squeezed +=
                        usize::from(!matches!(self.text.as_bytes()[in_text], b' ' | b'\n'));
                    in_text += 1;
                }
                in_text
            })
    }

    /// The index of the line that holds the offset `place`. Only lines that were kept and are not blank count.
    pub(super) fn row_of(&self, place: usize) -> usize {
        self.lines
            .partition_point(|&(start, _)| start <= place)
            .saturating_sub(1)
    }

    /// Quotes the lines that `range` touches, joined into one line of evidence.
    pub(super) fn quote(&self, range: &Range<usize>) -> Evidence {
        let (start, line) = self.lines[self.row_of(range.start)];
        let end = self
            .lines
            .get(self.row_of(range.end - 1) + 1)
            .map_or(self.text.len(), |next| next.0)
            - 1;
        let spare = LONGEST_QUOTE.saturating_sub(range.len());
        let from = char_start(
            &self.text,
            range
                .start
                .saturating_sub(spare / 2)
                .min(end.saturating_sub(LONGEST_QUOTE))
                .max(start),
        );
        let to = char_start(&self.text, (from + LONGEST_QUOTE).max(range.end).min(end));
        let dots = |is_cut: bool| if is_cut { "…" } else { "" };
        let text = self.text[from..to].replace('\n', " ");
        Evidence::in_log(
            line - 1,
            &[dots(from > start), &text, dots(to < end)].concat(),
        )
    }
}

/// Removes ANSI colour codes, also where a paste has lost the escape character or shows it as a symbol.
fn without_colours(line: &str) -> String {
    let mut parts = line.split('[');
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        let before = [
            "\u{1b}", "\u{241b}", "\u{fffd}", "^[", r"\x1b", r"\u001b", r"\033",
        ]
        .iter()
        .find_map(|escape| plain.strip_suffix(escape));
        match (
            before.map(str::len),
            rest.strip_prefix(|c: char| c.is_ascii_alphabetic()),
        ) {
            (Some(length), Some(after)) => {
                plain.truncate(length);
                plain += after;
            }
            (None, Some(after))
                if rest.starts_with('m')
                    && rest.len() < part.len()
                    && !after.starts_with([']', 's']) =>
            {
                plain += after
            }
            _ => plain.extend(["[", part]),
        }
    }
    plain
}
