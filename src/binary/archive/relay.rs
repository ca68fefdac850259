//! Decompressing or hashing on one thread while another reads the output.
//!
//! One deflate stream cannot be split, so the largest member sets a wheel's time. This leaves its
//! thread nothing else to do.

use std::io::{self, BufRead};
use std::sync::mpsc::{self, Receiver, Sender};

use crate::binary::fault::Fault;

/// A smaller stream is read faster than a thread starts.
pub(super) const RELAYED_BYTES: u64 = 4 << 20;
const PIECE_BYTES: usize = 256 << 10;
const PIECES: usize = 8;
const CACHE_LINE_BYTES: usize = 64;

/// A buffer that keeps its full size, so that it is zeroed only once.
#[derive(Default)]
struct Piece {
    bytes: Vec<u8>,
    unread: std::ops::Range<usize>,
}

impl Piece {
    /// Fills the whole buffer if it can, as each piece costs the threads a hand-over. What came before an error stays.
    fn fill(&mut self, stream: &mut impl io::Read) -> io::Result<()> {
        // AMD's processors copy from a file five times slower to an address just past a page's start, as malloc's are.
        self.bytes.resize(PIECE_BYTES + CACHE_LINE_BYTES, 0);
        let start = self.bytes.as_ptr().addr().wrapping_neg() % CACHE_LINE_BYTES;
        self.unread = start..start;
        while self.unread.len() < PIECE_BYTES {
            match stream.read(&mut self.bytes[self.unread.end..start + PIECE_BYTES])? {
                0 => break,
                count => self.unread.end += count,
            }
        }
        Ok(())
    }
}

/// The end of the relay that the reading thread takes its bytes from.
pub(super) struct Outlet {
    filled: Receiver<io::Result<Piece>>,
    spent: Sender<Piece>,
    piece: Piece,
    /// The producer's error, which every later read repeats.
    fault: Option<Fault>,
}

/// The end of the relay that the producing thread writes to.
pub(super) struct Inlet {
    filled: Sender<io::Result<Piece>>,
    spent: Receiver<Piece>,
}

/// The two ends of a new relay.
pub(super) fn ends() -> (Inlet, Outlet) {
    let ((filled, from_producer), (to_producer, spent)) = (mpsc::channel(), mpsc::channel());
    // The two threads reuse this fixed set of buffers, which bounds how far the producer gets ahead.
    (0..PIECES).for_each(|_| _ = to_producer.send(Piece::default()));
    let outlet = Outlet {
        filled: from_producer,
        spent: to_producer,
        piece: Piece::default(),
        fault: None,
    };
    (Inlet { filled, spent }, outlet)
}

/// Runs `produce` on a thread of its own, and `consume` on this one.
pub(super) fn relay<T>(
    produce: impl FnOnce(Inlet) + Send,
    consume: impl FnOnce(&mut Outlet) -> T,
) -> T {
    std::thread::scope(|scope| {
        let (inlet, mut outlet) = ends();
        scope.spawn(|| produce(inlet));
        consume(&mut outlet)
    })
}

impl Inlet {
    /// Sends all of `stream` to the reader, stopping early if the reader has been dropped.
    pub(super) fn pour(self, stream: io::Result<impl io::Read>) {
        let poured = stream.and_then(|mut stream| {
            for mut piece in &self.spent {
                let outcome = piece.fill(&mut stream);
                let is_last = piece.unread.len() < PIECE_BYTES;
                let is_unwanted = !piece.unread.is_empty() && self.filled.send(Ok(piece)).is_err();
                if is_last || is_unwanted {
                    return outcome;
                }
            }
            Ok(())
        });
        if let Err(error) = poured {
            // A reader that has gone does not need to know.
            let _ = self.filled.send(Err(error));
        }
    }
}

impl BufRead for Outlet {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone().into());
        }
        if self.piece.unread.is_empty()
            && let Ok(next) = self.filled.recv()
        {
            let next = next.map_err(|error| self.fault.insert(error.into()).clone())?;
            // The producer may have finished.
            let _ = self.spent.send(std::mem::replace(&mut self.piece, next));
        }
        Ok(&self.piece.bytes[self.piece.unread.clone()])
    }

    fn consume(&mut self, count: usize) {
        self.piece.unread.start += count;
    }
}

impl io::Read for Outlet {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
