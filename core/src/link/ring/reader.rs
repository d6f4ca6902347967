//! The side of a ring that reads frames.

use super::*;
use crate::memory::Span;
use crate::transport::Header;

/// Most messages are no longer than this.
const TINY_BODY: usize = 16;
/// The longest body in a run.
const RUN_BODY: usize = 8 * LINE - BODY;

/// The ring holds something that no writer would write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// A frame in the ring.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// A private copy of its header.
    pub header: Header,
    /// The word that the writer's transport put with it.
    pub note: u32,
    /// Its body, until it is released.
    pub body: Span,
}

impl Slot {
    #[inline(always)]
    fn at(window: &impl Window, at: usize, len: usize) -> Self {
        let frame = window.span(at, BODY + len);
        let word = |nth: usize| {
            let mut bytes = [0; 8];
            frame.skip(HEADER + 8 * nth).read_head(&mut bytes);
            u64::from_le_bytes(bytes)
        };
        let mut note = [0; 4];
        frame.skip(NOTE).read_head(&mut note);
        Self {
            header: Header([word(0), word(1), word(2)]),
            note: u32::from_le_bytes(note),
            body: frame.skip(BODY),
        }
    }
}

/// Moves `at` past a frame of `bytes`, and offers it if it has no note.
#[inline(always)]
fn offer(
    window: &impl Window,
    at: &mut usize,
    len: usize,
    bytes: usize,
    take: &mut impl FnMut(Header, Span) -> bool,
) -> bool {
    window.invalidate(*at, bytes);
    let slot = Slot::at(window, *at, len);
    *at += bytes;
    slot.note == 0 && take(slot.header, slot.body)
}

/// Reads frames out of a ring.
#[derive(Debug)]
pub struct Reader<W> {
    window: W,
    cursor: Cursor,
    /// The footprint of the frame that was last offered.
    offered: usize,
    /// The line count at which the writer is next told.
    next_report: u32,
    park: u32,
    /// The writer's count of sleeps that was last signalled for.
    signalled: u32,
}

impl<W: Window> Reader<W> {
    /// The reader of a ring that has never been read.
    pub fn new(window: W) -> Self {
        let cursor = Cursor::new(&window);
        Self {
            window,
            cursor,
            offered: 0,
            next_report: cursor.capacity() / 4,
            park: 0,
            signalled: 0,
        }
    }

    /// The window. Replace it if the same memory has moved.
    #[inline(always)]
    pub fn window_mut(&mut self) -> &mut W {
        &mut self.window
    }

    /// Whether [`peek`](Self::peek) has anything to look at.
    #[inline(always)]
    pub fn has_input(&self) -> bool {
        self.window.load(self.cursor.at) ^ self.cursor.lap < ONE_LAP
    }

    /// The next frame, until it is [released](Self::release). A mark that ends the lap early is
    /// offered as `None`, and is released like a frame. Call it only when there
    /// [is input](Self::has_input).
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<Slot>, Corrupt> {
        let Cursor { at, end, lap, .. } = self.cursor;
        let low = self.window.load(at) ^ lap;
        if low >= SKIP || footprint(low as usize) > end - at {
            self.offered = end - at;
            return if low == SKIP && at > CONTROL_BYTES { Ok(None) } else { Err(Corrupt) };
        }
        let len = low as usize;
        self.offered = footprint(len);
        self.window.invalidate(at, self.offered);
        Ok(Some(Slot::at(&self.window, at, len)))
    }

    /// Offers up to `most` frames of a few lines, with no note, until `take` declines one, and
    /// returns how many it accepted. It moves past those, and past one in which `take` panics. Ask
    /// [`release`](Self::release) afterwards whether to report.
    #[inline(always)]
    pub fn take_run(&mut self, most: u32, mut take: impl FnMut(Header, Span) -> bool) -> u32 {
        /// Keeps the place in a register while the run lasts.
        struct Place<'a>(usize, &'a mut Cursor);
        impl Drop for Place<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.1.advance(self.0 - self.1.at);
            }
        }
        let (Cursor { at, end, lap, .. }, window) = (self.cursor, &self.window);
        let (mut place, mut count) = (Place(at, &mut self.cursor), 0);
        // No frame is shorter than a line, so this bounds their count too.
        let stop = end.min(at.saturating_add((most as usize).saturating_mul(LINE)));
        while place.0 < stop {
            let (at, len) = (place.0, (window.load(place.0) ^ lap) as usize);
            // The shortest frames have a branch of their own, in which most tests of `len` fold away.
            let is_taken = match len {
                ..=TINY_BODY => offer(window, &mut place.0, len, LINE, &mut take),
                ..=RUN_BODY if footprint(len) <= end - at => {
                    offer(window, &mut place.0, len, footprint(len), &mut take)
                }
                _ => false,
            };
            if !is_taken {
                place.0 = at;
                break;
            }
            count += 1;
        }
        count
    }

    /// Moves past what was last offered. True when it is time to [`report`](Self::report).
    #[inline(always)]
    pub fn release(&mut self) -> bool {
        self.cursor.advance(core::mem::take(&mut self.offered));
        self.cursor.lines().wrapping_sub(self.next_report) as i32 >= 0
    }

    /// Makes it time to report at the next release.
    pub fn report_soon(&mut self) {
        self.next_report = self.cursor.lines();
    }

    /// Tells the writer which lines are free, and passes it `word`. True if it must be signalled.
    pub fn report(&mut self, word: u32) -> bool {
        self.next_report = self.cursor.lines().wrapping_add(self.cursor.capacity() / 4);
        self.window.store(REPORT, word);
        self.window.store(CONSUMED, self.cursor.lines());
        self.window.fence();
        let starved = self.window.load(STARVED);
        core::mem::replace(&mut self.signalled, starved) != starved
    }

    /// A count that moves whenever something is read.
    pub fn position(&self) -> u32 {
        self.cursor.lines()
    }

    /// Asks to be signalled for the next frame. True if the writer may be relaxed: then force a
    /// barrier on it. Either way, look at [`has_input`](Self::has_input) again before sleeping.
    pub fn park(&mut self) -> bool {
        let relaxed = self.park & STRICT == 0;
        // The top bit stays clear, so the word never equals a writer's initial `relaxed`.
        self.park = ((self.park | STRICT) + 2) & (u32::MAX >> 1);
        self.window.store(PARK, self.park);
        self.window.fence();
        relaxed
    }

    /// Lets the writer skip its fence until the next [`park`](Self::park).
    pub fn relax(&mut self) {
        if self.park & STRICT != 0 {
            self.park -= STRICT;
            self.window.store(PARK, self.park);
        }
    }
}
