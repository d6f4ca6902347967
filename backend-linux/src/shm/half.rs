//! One direction of a link: the file that its writer made, as either side maps it.
//!
//! The file holds a few control words, the ring, and the lane: a larger ring of plain bytes for
//! payloads. The lane is mapped only while it is in use, so an idle link costs three pages each way.

use std::io;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use selvedge_core::Span;
use selvedge_core::link::ring::{self, RawWindow, Reader, Window, Writer};

use crate::os::{self, Descriptor, Mapping, Resource};

const RING_AT: usize = 256;
const RING_END: usize = 12 << 10;
/// A multiple of every page size.
const LANE_AT: usize = 64 << 10;
/// Larger than a core's own cache, so that a stream's lines change hands in the shared one.
pub(super) const LANE_BYTES: u32 = 2 << 20;
/// The part of a lane that is used until a stream has shown itself.
const NARROW_LANE: u32 = 512 << 10;
pub(super) const FILE_BYTES: usize = LANE_AT + LANE_BYTES as usize;

/// The longest body of a frame.
pub(super) const FRAME_LIMIT: usize = 8 << 10;
const _: () = assert!(ring::body_limit(RING_END - RING_AT) >= FRAME_LIMIT);

/// The values of a control word that tells of an ability, once that is known.
pub(super) const CAN: u32 = 1;
pub(super) const CANNOT: u32 = 2;

/// The control words, by offset. The file's maker writes them, except where noted.
#[derive(Clone, Copy)]
pub(super) enum Word {
    /// Not zero once it has closed the link.
    Closed = 0,
    /// Not zero if it can copy to and from the other process.
    Attaches = 4,
    /// Not zero while it waits for the other side to open this file by name. That side clears it.
    Named = 8,
    /// Whether the other side can take back mapped memory that it is writing to.
    Restarts = 12,
    /// Changes whenever it takes its loans back.
    Epoch = 16,
    /// Whether it has been able to map what the other side has shared.
    Maps = 20,
    /// Changes whenever it reports on the other side's lane, so that that side can time a load.
    Beat = 68,
    /// The chunks of its pull that nobody has claimed. Both sides swap it.
    Unclaimed = 128,
    /// The chunks of that pull that the other side has finished. That side writes it.
    Helped = 192,
    /// Marks the time in which the other side may be touching a loan. That side writes it.
    Borrowing = 196,
    /// The thread that does so. That side writes it.
    Borrower = 200,
}

/// Where the length of [`Half::range`] is, whatever the size of a process's words.
const RANGE_LEN_AT: usize = 216;

/// The ring's part of a mapping. Its size is a constant, and the ring keeps every offset within
/// that size whatever the peer writes, so release builds do not check them again.
pub(super) struct RingWindow {
    bytes: Span,
}

impl Window for RingWindow {
    /// A store, because a prefetch does not take a line that is already cached for reading.
    #[inline(always)]
    fn claim(&self, at: usize) {
        self.word(at + 60).store(0, Ordering::Relaxed);
    }

    #[inline(always)]
    fn size(&self) -> usize {
        RING_END - RING_AT
    }

    #[inline(always)]
    fn load(&self, at: usize) -> u32 {
        self.word(at).load(Self::LOAD)
    }

    #[inline(always)]
    fn store(&self, at: usize, word: u32) {
        self.word(at).store(word, Self::STORE);
    }

    #[inline(always)]
    fn span(&self, at: usize, len: usize) -> Span {
        debug_assert!(at + len <= self.bytes.len());
        // SAFETY: the ring stays within `size`, which is mapped.
        unsafe { Span::new(self.bytes.as_ptr().add(at), len) }
    }
}

impl RingWindow {
    #[inline(always)]
    fn word(&self, at: usize) -> &AtomicU32 {
        debug_assert!(at.is_multiple_of(4));
        // SAFETY: the word is mapped, and aligned because the ring's offsets and the mapping are.
        unsafe { AtomicU32::from_ptr(self.span(at, 4).as_ptr().cast()) }
    }
}

/// Either end of a ring.
pub(super) trait End {
    fn over(window: RingWindow) -> Self;
    fn window(&mut self) -> &mut RingWindow;
}

impl End for Writer<RingWindow> {
    fn over(window: RingWindow) -> Self {
        Self::new(window)
    }

    fn window(&mut self) -> &mut RingWindow {
        self.window_mut()
    }
}

impl End for Reader<RingWindow> {
    fn over(window: RingWindow) -> Self {
        Self::new(window)
    }

    fn window(&mut self) -> &mut RingWindow {
        self.window_mut()
    }
}

pub(super) type Outbound = Half<Writer<RingWindow>>;
pub(super) type Inbound = Half<Reader<RingWindow>>;

#[repr(C)]
pub(super) struct Half<E> {
    pub(super) ring: E,
    /// Lane bytes passed since the start of time.
    pub(super) lane_at: u32,
    /// The count that the reader last reported.
    pub(super) lane_reported: u32,
    /// `lane_at` when idle lanes were last looked for.
    pub(super) lane_tidied: u32,
    /// The offset at which the writer goes back to the start.
    lane_end: u32,
    /// How often it has done so since the lane was mapped.
    pub(super) lane_laps: u32,
    /// Empty while it is not mapped.
    lane: Span,
    /// The file is long enough for a lane.
    pub(super) may_have_lane: bool,
    control: RawWindow,
    mapping: Mapping,
}

impl Outbound {
    /// A new file, and this side's view of it. It has no lane if `ulimit -f` leaves no room.
    pub(super) fn create() -> io::Result<(Self, Descriptor)> {
        let fits = Resource::FileSize.limit().is_none_or(|limit| limit >= FILE_BYTES as u64);
        let file = os::sealed_file(if fits { FILE_BYTES } else { RING_END })?;
        Ok((Self::map(&file)?, file))
    }

    /// Takes the lines that the next `len` bytes would lie in, if they are free, as
    /// [`RingWindow::claim`] does. The wait for them is then over before the next message.
    pub(super) fn claim_lane(&self, len: u32) {
        let (next, after) = self.next_in_lane(len, self.must_wrap(len));
        if after.wrapping_sub(self.lane_reported) <= LANE_BYTES {
            (0..next.len()).step_by(64).for_each(|at| _ = next.skip(at).write(&[0]));
        }
    }

    /// Whether the next `len` bytes go at the start of the lane, since a payload is never split.
    #[inline(always)]
    pub(super) fn must_wrap(&self, len: u32) -> bool {
        self.lane_at % LANE_BYTES + len > self.lane_end
    }

    pub(super) fn is_wide(&self) -> bool {
        self.lane_end == LANE_BYTES
    }

    pub(super) fn widen(&mut self) {
        self.lane_end = LANE_BYTES;
    }

    /// Frees the lane's pages in both processes, and unmaps it here.
    pub(super) fn free_lane(&mut self) {
        self.mapping.discard(LANE_AT);
        self.map_lane(false);
        (self.lane_end, self.lane_laps) = (NARROW_LANE, 0);
    }
}

fn parts(mapping: &Mapping) -> (RawWindow, RingWindow, Span) {
    // SAFETY: a `Half` replaces all three whenever its mapping changes, and drops them with it.
    let all = unsafe { mapping.span() };
    (
        RawWindow::new(all.take(RING_AT)),
        RingWindow { bytes: all.take(RING_END).skip(RING_AT) },
        all.skip(LANE_AT),
    )
}

impl<E: End> Half<E> {
    pub(super) fn map(file: &Descriptor) -> io::Result<Self> {
        let mapping = Mapping::shared(file, RING_END, RING_END)?;
        let (control, ring, lane) = parts(&mapping);
        Ok(Self {
            ring: E::over(ring),
            lane_at: 0,
            lane_reported: 0,
            lane_tidied: 0,
            lane_end: NARROW_LANE,
            lane_laps: 0,
            lane,
            may_have_lane: file.status()?.st_size as u64 >= FILE_BYTES as u64,
            control,
            mapping,
        })
    }

    pub(super) fn word(&self, word: Word) -> &AtomicU32 {
        self.control.word(word as usize)
    }

    /// The `iovec` by which the other side names a loan to the kernel. The maker may empty it.
    pub(super) fn range(&self) -> &[AtomicUsize; 2] {
        // SAFETY: both words are aligned and among the control words, which stay where they are
        // for as long as this borrow. Every process uses them as atomics.
        unsafe { &*self.mapping.span().as_ptr().add(RANGE_LEN_AT - size_of::<usize>()).cast() }
    }

    #[inline(always)]
    pub(super) fn has_lane(&self) -> bool {
        !self.lane.is_empty()
    }

    /// Maps or unmaps the lane, which may move the ring. False if there is no address space.
    pub(super) fn map_lane(&mut self, wanted: bool) -> bool {
        let resized = self.may_have_lane
            && self.mapping.resize(if wanted { FILE_BYTES } else { RING_END }).is_ok();
        (self.control, *self.ring.window(), self.lane) = parts(&self.mapping);
        resized
    }

    /// Where the next `len` bytes lie in the lane, and the count after them. A payload starts on
    /// a cache line. What a wrap leaves out counts as passed.
    #[inline(always)]
    pub(super) fn next_in_lane(&self, len: u32, wraps: bool) -> (Span, u32) {
        let left_out = if wraps { self.lane_at.wrapping_neg() % LANE_BYTES } else { 0 };
        let start = self.lane_at.wrapping_add(left_out);
        (
            self.lane.skip((start % LANE_BYTES) as usize).take(len as usize),
            start.wrapping_add(len.next_multiple_of(64)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fills a lap with segments, and returns the bytes of the lane that they cover.
    fn lap(out: &mut Outbound) -> usize {
        const LEN: u32 = 64 << 10;
        let mut last = Span::EMPTY;
        while last.is_empty() || !(out.must_wrap(LEN) || out.lane_at.is_multiple_of(LANE_BYTES)) {
            (last, out.lane_at) = out.next_in_lane(LEN, out.must_wrap(LEN));
            assert_eq!(last.write(&[1; LEN as usize]), LEN as usize);
        }
        last.as_ptr().addr() + last.len() - out.lane.as_ptr().addr()
    }

    #[test]
    fn lane_is_narrow_until_widened_and_again_once_freed() {
        let mut out = Outbound::create().unwrap().0;
        assert!(out.map_lane(true));
        assert_eq!([lap(&mut out), lap(&mut out)], [512 << 10; 2]);
        out.widen();
        assert_eq!([lap(&mut out), lap(&mut out)], [2 << 20; 2]);
        out.free_lane();
        assert!(out.map_lane(true));
        assert_eq!(lap(&mut out), 512 << 10);
    }
}
