//! The board's DMA engine and interrupts.

use core::ffi::c_void;
use core::task::Poll;

use selvedge_core::Span;
use selvedge_core::hosted::{Cache, Dma, DmaFailed, DmaLimits, Interrupts, Piece, Way};

use crate::codes::{Fault, SELVEDGE_DONE, SELVEDGE_PENDING};
use crate::window::SelvedgeCache;

/// The DMA channel from the card's memory into a host's.
pub const SELVEDGE_TO_HOST: u8 = 0;
/// The DMA channel from a host's memory into the card's.
pub const SELVEDGE_FROM_HOST: u8 = 1;

/// One copy of a list. It has at most 1,400 bytes, and both its sides have been checked.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SelvedgePiece {
    pub to: *mut c_void,
    pub from: *const c_void,
    pub len: usize,
}

/// A DMA engine with a channel for each way. The processor copies what the engine cannot.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SelvedgeDma {
    /// Passed to the callbacks.
    pub context: *mut c_void,
    /// Each address and length is a multiple of this.
    pub align: usize,
    /// The most pieces in a list. No list has more than 16.
    pub pieces: usize,
    /// The processor copies fewer bytes than this sooner than the engine starts.
    pub shortest: usize,
    /// Starts a list on a channel that is idle. The list itself lasts only for the call.
    pub start: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            way: u8,
            list: *const SelvedgePiece,
            count: usize,
        ),
    >,
    /// `SELVEDGE_PENDING` until the engine touches neither side any more and the host can see what
    /// was written. Then `SELVEDGE_DONE`; or a negative number, which shuts the host out. Every list
    /// must end, if only by a time limit.
    pub poll: Option<unsafe extern "C" fn(context: *mut c_void, way: u8) -> i32>,
}

/// Signals between the card and its hosts. A doorbell needs no call: it only has to wake the card.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SelvedgeInterrupts {
    /// Passed to the callbacks.
    pub context: *mut c_void,
    /// Interrupts a host.
    pub interrupt: Option<unsafe extern "C" fn(context: *mut c_void, host: u32)>,
    /// A host whose process has ended, as the reset of its PCIe function tells; or -1.
    pub next_departure: Option<unsafe extern "C" fn(context: *mut c_void) -> i32>,
}

pub(super) struct Board {
    dma: SelvedgeDma,
    interrupts: SelvedgeInterrupts,
    cache: SelvedgeCache,
}

impl Board {
    pub(super) fn new(
        dma: SelvedgeDma,
        interrupts: SelvedgeInterrupts,
        cache: SelvedgeCache,
    ) -> Result<Self, Fault> {
        if dma.start.is_none() || dma.poll.is_none() {
            return Err(Fault::Invalid("`dma` needs `start` and `poll`"));
        } else if interrupts.interrupt.is_none() || interrupts.next_departure.is_none() {
            return Err(Fault::Invalid("`interrupts` needs `interrupt` and `next_departure`"));
        }
        Ok(Self { dma, interrupts, cache })
    }
}

fn number_of(way: Way) -> u8 {
    if way == Way::ToHost { SELVEDGE_TO_HOST } else { SELVEDGE_FROM_HOST }
}

impl Dma for Board {
    fn limits(&self) -> DmaLimits {
        let SelvedgeDma { align, pieces, shortest, .. } = self.dma;
        DmaLimits { align, pieces: pieces.min(16), shortest }
    }

    fn start(&mut self, way: Way, list: &[Piece]) {
        let pieces: [_; 16] = core::array::from_fn(|nth| {
            let (to, from) = list.get(nth).map_or_else(Default::default, |it| (it.to, it.from));
            SelvedgePiece { to: to.as_ptr().cast(), from: from.as_ptr().cast(), len: from.len() }
        });
        if let Some(start) = self.dma.start {
            // SAFETY: the list is valid for the call, and the card's maker vouched for the callback.
            unsafe { start(self.dma.context, number_of(way), pieces.as_ptr(), list.len()) };
        }
    }

    fn poll(&mut self, way: Way) -> Poll<Result<(), DmaFailed>> {
        // SAFETY: the card's maker vouched for the callback.
        match self.dma.poll.map(|poll| unsafe { poll(self.dma.context, number_of(way)) }) {
            Some(SELVEDGE_PENDING) => Poll::Pending,
            Some(SELVEDGE_DONE) => Poll::Ready(Ok(())),
            _ => Poll::Ready(Err(DmaFailed)),
        }
    }
}

impl Interrupts for Board {
    fn interrupt(&mut self, host: usize) {
        if let Some(interrupt) = self.interrupts.interrupt {
            // SAFETY: the card's maker vouched for the callback.
            unsafe { interrupt(self.interrupts.context, host as u32) };
        }
    }

    fn next_departure(&mut self) -> Option<usize> {
        // SAFETY: as above.
        unsafe { self.interrupts.next_departure?(self.interrupts.context) }.try_into().ok()
    }
}

impl Cache for Board {
    fn clean(&mut self, bytes: Span) {
        self.cache.clean(bytes);
    }

    fn invalidate(&mut self, bytes: Span) {
        self.cache.invalidate(bytes);
    }
}
