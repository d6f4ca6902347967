//! The side of a ring that writes frames.

use core::ops::Range;
use core::sync::atomic::{Ordering, compiler_fence};

use super::*;
use crate::hint::cold;
use crate::memory::Span;
use crate::transport::{Header, SHORT_BODY};

/// Free lines are taken from the reader's cache this many bytes at a time. A core waits for the
/// lines of separate frames one after another, but for those of a batch together.
const BATCH: usize = 16 * LINE;

/// Writes frames into a ring.
#[derive(Debug)]
pub struct Writer<W> {
    window: W,
    cursor: Cursor,
    /// The end of the lines that are known to be free, in this lap.
    stop: usize,
    /// Lines to go before no line ahead can hold anything but a stamp of the lap before.
    dirty: u32,
    /// The park word that calls for no fence and no signal.
    relaxed: u32,
    /// The park count that was last signalled for.
    signalled: u32,
    consumed: u32,
    /// `consumed` at the last refusal. A frame that fits may refresh `consumed` meanwhile.
    refused_at: u32,
    starved: u32,
    can_relax: bool,
    bursts: bool,
}

impl<W: Window> Writer<W> {
    /// The writer of a ring that has never been used.
    pub fn new(window: W) -> Self {
        let cursor = Cursor::new(&window);
        Self {
            window,
            cursor,
            stop: cursor.at,
            dirty: 0,
            relaxed: u32::MAX,
            signalled: 0,
            consumed: 0,
            refused_at: 0,
            starved: 0,
            can_relax: false,
            bursts: true,
        }
    }

    /// The window. Replace it if the same memory has moved.
    #[inline(always)]
    pub fn window_mut(&mut self) -> &mut W {
        &mut self.window
    }

    /// Lets the reader relax this side: it has a way to force a barrier here.
    pub fn allow_relaxing(&mut self) {
        self.can_relax = true;
    }

    /// Writes a frame if there is room. `fill` writes its body of `len` bytes, which is at most
    /// [`body_limit`]; `note` is for the transport. Ask [`needs_signal`](Self::needs_signal)
    /// afterwards, even after a refusal.
    #[inline(always)]
    pub fn write(
        &mut self,
        header: Header,
        note: u32,
        len: usize,
        fill: impl FnOnce(Span),
    ) -> bool {
        let room = self.has_room(len);
        if room {
            self.put(header, note, len, footprint(len), fill);
        }
        room
    }

    /// As [`write`](Self::write), for a frame of one line, and only if room is known to be there.
    #[inline(always)]
    pub fn write_short(&mut self, header: Header, prefix: &[u8], body: Span) -> bool {
        let fits = SHORT_BODY.checked_sub(prefix.len()).is_some_and(|rest| body.len() <= rest)
            && self.cursor.at < self.stop;
        if fits {
            self.put(
                header,
                0,
                prefix.len() + body.len(),
                LINE,
                #[inline(always)]
                |to| {
                    to.write_head(prefix);
                    to.skip(prefix.len()).copy_from(body);
                },
            );
        }
        fits
    }

    /// Has [`write_short`](Self::write_short) decline until a frame has been written otherwise.
    pub fn forget_room(&mut self) {
        self.stop = self.cursor.at;
    }

    #[inline(always)]
    fn put(
        &mut self,
        header: Header,
        note: u32,
        len: usize,
        bytes: usize,
        fill: impl FnOnce(Span),
    ) {
        self.scrub(bytes);
        let Cursor { at, lap, .. } = self.cursor;
        let (head, body) = (self.window.span(at, BODY), self.window.span(at + BODY, len));
        fill(body);
        head.skip(NOTE).write_head(&note.to_le_bytes());
        for (nth, word) in header.0.into_iter().enumerate() {
            head.skip(HEADER + 8 * nth).write_head(&word.to_le_bytes());
        }
        self.window.clean(at, bytes);
        self.window.store(at, lap | len as u32);
        self.cursor.at = at + bytes;
        if at + bytes == self.stop {
            cold();
            self.find_room(0);
        }
    }

    /// Whether a frame with a body of `len` would be written now.
    #[inline(always)]
    pub fn has_room(&mut self, len: usize) -> bool {
        self.cursor.at + footprint(len) <= self.stop || self.find_room(footprint(len))
    }

    /// The line after the next `bytes` may hold old payload that looks like the stamp which the
    /// reader will expect. Looking can miss the cache, so it is done only within a lap of a long
    /// frame, and before the frame's own line is taken from the reader.
    #[inline(always)]
    fn scrub(&mut self, bytes: usize) {
        if self.dirty > 0 || bytes > LINE {
            if bytes == LINE {
                cold();
            }
            let mut next = self.cursor;
            next.advance(bytes);
            // In a burst that line is being claimed, and a look would wait until it has come.
            if self.bursts || self.window.load(next.at) ^ next.lap < ONE_LAP {
                self.window.store(next.at, !next.lap);
            }
            self.dirty = if bytes > LINE { next.capacity() } else { self.dirty - 1 };
        }
    }

    #[inline(never)]
    fn find_room(&mut self, bytes: usize) -> bool {
        self.cursor.advance(0);
        let free = |this: &Self| this.free_lines() as usize * LINE;
        let rest = self.cursor.end - self.cursor.at;
        if free(self) < bytes.max(BATCH) || bytes > rest {
            self.consumed = self.window.load(CONSUMED);
        }
        if bytes > rest && free(self) >= rest {
            self.scrub(rest);
            self.window.store(self.cursor.at, self.cursor.lap | SKIP);
            self.cursor.advance(rest);
        }
        let Cursor { at, end, .. } = self.cursor;
        let room = free(self).min(end - at).min(bytes.max(BATCH));
        self.stop = at + room;
        if bytes > room {
            self.refused_at = self.consumed;
        } else if self.bursts && room == BATCH {
            // With a constant count, this is one store for each line.
            (1..BATCH / LINE).for_each(|line| self.window.claim(at + line * LINE));
        } else if self.bursts {
            self.claim(at + LINE..self.stop);
        }
        bytes <= room
    }

    /// [Claims](Window::claim) what is free of the next `lines`, for a frame that follows at once.
    #[inline(always)]
    pub fn expect_frame(&mut self, lines: u32) {
        let at = self.cursor.at;
        if at < self.stop {
            self.window.claim(at);
            if lines > 1 {
                self.claim(at + LINE..self.stop.min(at + lines as usize * LINE));
            }
        }
    }

    /// [Claims](Window::claim) what is free of the next `lines`, apart from the one that the
    /// reader is looking at.
    pub fn expect_burst(&mut self, lines: u32) {
        if self.free_lines() < lines {
            self.consumed = self.window.load(CONSUMED);
        }
        let Cursor { at, end, .. } = self.cursor;
        let bytes = lines.min(self.free_lines()) as usize * LINE;
        let this_lap = bytes.min(end - at);
        self.claim(at + LINE..at + this_lap);
        self.claim(CONTROL_BYTES..CONTROL_BYTES + bytes - this_lap);
    }

    /// Says whether frames go out in bursts. Free lines are then claimed in batches, since a core
    /// takes the lines of adjacent stores together, but those of frames one at a time. That would
    /// only delay single frames.
    #[inline(always)]
    pub fn set_bursts(&mut self, bursts: bool) {
        self.bursts = bursts;
    }

    #[inline(always)]
    fn claim(&self, bytes: Range<usize>) {
        bytes.step_by(LINE).for_each(|at| self.window.claim(at));
    }

    #[inline(always)]
    fn free_lines(&self) -> u32 {
        let used = self.cursor.lines().wrapping_sub(self.consumed);
        (self.cursor.capacity() - 1).saturating_sub(used)
    }

    /// Whether the reader has parked, and must be told that something was written.
    #[inline(always)]
    pub fn needs_signal(&mut self) -> bool {
        compiler_fence(Ordering::SeqCst);
        self.window.load(PARK) != self.relaxed && self.needs_signal_strictly()
    }

    #[cold]
    #[inline(never)]
    fn needs_signal_strictly(&mut self) -> bool {
        self.window.fence();
        let park = self.window.load(PARK);
        if park & STRICT == 0 && self.can_relax {
            self.relaxed = park;
        }
        core::mem::replace(&mut self.signalled, park >> 1) != park >> 1
    }

    /// A count that moves whenever something is written.
    #[inline(always)]
    pub fn position(&self) -> u32 {
        self.cursor.lines()
    }

    /// Whether the reader has freed lines since the last refusal.
    #[inline]
    pub fn has_moved(&self) -> bool {
        self.window.load(CONSUMED) != self.refused_at
    }

    /// Whether the reader claims to have read what was never written.
    pub fn is_corrupt(&self) -> bool {
        self.cursor.lines().wrapping_sub(self.consumed) >= self.cursor.capacity()
    }

    /// The word that the reader last [reported](Reader::report).
    #[inline]
    pub fn report(&self) -> u32 {
        self.window.load(REPORT)
    }

    /// Asks to be signalled when the reader next frees lines or reports. Look again afterwards.
    pub fn await_room(&mut self) {
        self.starved = self.starved.wrapping_add(1);
        self.window.store(STARVED, self.starved);
        self.window.fence();
    }
}
