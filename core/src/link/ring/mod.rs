//! A single-producer ring of frames in a window that two sides share, such as shared memory or
//! a PCIe BAR. It needs only 32-bit loads and stores, and a zeroed window is an empty ring.
//!
//! A frame is a run of 64-byte lines. Its first word, the stamp, is written last and holds the
//! lap, so the reader polls the very line that brings the frame: a small frame costs one
//! cache-line transfer. Neither side trusts anything that it reads from the window.
//!
//! To sleep, the reader raises the park word, orders that against the writer, and looks again.
//! The writer checks the word after each frame, and signals once for each time that it is
//! raised. A fence there would halve the message rate, so a busy reader may
//! `relax` the writer, and then must force a barrier on it when it next parks.

mod reader;
#[cfg(test)]
mod tests;
mod window;
mod writer;

#[doc(hidden)]
pub use reader::{Corrupt, Reader, Slot};
pub use window::{RawWindow, Window};
#[doc(hidden)]
pub use writer::Writer;

/// The bytes at the start of a window that hold no frames.
pub const CONTROL_BYTES: usize = 4 * LINE;

const LINE: usize = 64;
/// Lines that the reader has finished with, counted from the start of time.
const CONSUMED: usize = 0;
/// A word beside it that the reader may publish for its transport.
const REPORT: usize = 4;
/// Written by the reader: twice the number of times that it has parked, plus [`STRICT`].
const PARK: usize = 2 * LINE;
/// Written by the writer: the number of times that it has gone to sleep for lack of room.
const STARVED: usize = 3 * LINE;

/// The writer must fence between a frame and its look at the park word.
const STRICT: u32 = 1;
/// In a stamp, below the lap: the rest of this lap is empty. Otherwise the body's length.
const SKIP: u32 = 1 << 15;
const ONE_LAP: u32 = 1 << 16;
const NOTE: usize = 4;
const HEADER: usize = 8;
const BODY: usize = HEADER + crate::transport::HEADER_BYTES;

/// The longest body that a ring in a window of `bytes` carries.
pub const fn body_limit(bytes: usize) -> usize {
    let lines = (bytes - CONTROL_BYTES) / LINE;
    // The reader may keep a quarter unreported, and the writer keeps one line spare.
    let limit = (lines - lines / 4 - 1) * LINE - BODY;
    if limit < SKIP as usize { limit } else { SKIP as usize - 1 }
}

/// A place in the ring.
#[derive(Clone, Copy, Debug)]
struct Cursor {
    /// The offset of the next frame in the window.
    at: usize,
    /// The offset just past the last line.
    end: usize,
    /// The upper half of this lap's stamps.
    lap: u32,
    /// What turns `at`, in lines, into the lines passed since the start of time.
    base: u32,
}

impl Cursor {
    fn new(window: &impl Window) -> Self {
        let end = window.size() / LINE * LINE;
        assert!(end >= CONTROL_BYTES + 4 * LINE, "the window is too small for a ring");
        Self {
            at: CONTROL_BYTES,
            end,
            lap: ONE_LAP,
            base: ((CONTROL_BYTES / LINE) as u32).wrapping_neg(),
        }
    }

    fn capacity(&self) -> u32 {
        ((self.end - CONTROL_BYTES) / LINE) as u32
    }

    #[inline(always)]
    fn lines(&self) -> u32 {
        self.base.wrapping_add((self.at / LINE) as u32)
    }

    #[inline(always)]
    fn advance(&mut self, bytes: usize) {
        self.at += bytes;
        if self.at == self.end {
            (self.at, self.base) = (CONTROL_BYTES, self.base.wrapping_add(self.capacity()));
            self.lap = self.lap.wrapping_add(ONE_LAP);
        }
    }
}

/// The bytes of the lines that hold a frame with a body of `len`.
#[inline(always)]
const fn footprint(len: usize) -> usize {
    (len + BODY + LINE - 1) & !(LINE - 1)
}

const _: () = assert!(footprint(crate::transport::SHORT_BODY) == LINE);
