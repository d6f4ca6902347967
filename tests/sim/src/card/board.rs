//! A board whose DMA engine is slow, and sees the card's memory only past the processor's cache.
//!
//! The real bytes are what the processor sees. The model keeps what memory holds, which changes
//! only when a line is cleaned or DMA writes it.

use std::collections::HashMap;
use std::task::Poll;

use selvedge_core::Span;
use selvedge_core::hosted::{Area, Cache, Dma, DmaFailed, DmaLimits, Interrupts, Piece, Way};

use crate::dice::Dice;

const LINE: usize = 64;

/// A call of [`Cache`] that a faulty port leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omission {
    /// Of bytes that DMA will read.
    CleanOfSource,
    /// Of bytes that DMA will write.
    CleanOfDestination,
    /// Of bytes that DMA has written.
    Invalidate,
}

/// The hooks of one card.
pub struct Board {
    pub(super) limits: DmaLimits,
    pub(super) dice: Dice,
    /// The card's memory, on whole lines.
    pub(super) storage: Span,
    pub(super) windows: Vec<Span>,
    pub(super) memory: HashMap<usize, [u8; LINE]>,
    /// The lines that were cleaned since a list last started.
    pub(super) cleaned: Vec<usize>,
    pub(super) lists: [Vec<Piece>; 2],
    /// What the port leaves out.
    pub omits: Option<Omission>,
    /// The host whose memory the engine fails to reach.
    pub unreachable: Option<usize>,
    /// Hosts whose departure the card has yet to hear of.
    pub departures: Vec<usize>,
    /// How often each host has been interrupted.
    pub interrupts: Vec<u32>,
}

impl Board {
    /// Whether DMA is under way in a host's memory.
    pub fn is_touching(&self, host: usize) -> bool {
        let is_its = |bytes| Area::of(bytes, self.windows[host]).is_some();
        self.lists.iter().flatten().any(|piece| is_its(piece.to) || is_its(piece.from))
    }

    fn lines(&self, bytes: Span) -> impl Iterator<Item = usize> + use<> {
        let at = Area::of(bytes, self.storage).expect("it is the card's own memory").at as usize;
        (at / LINE * LINE..at + bytes.len()).step_by(LINE)
    }

    fn cached(&self, line: usize) -> [u8; LINE] {
        let mut bytes = [0; LINE];
        self.storage.skip(line).read(&mut bytes);
        bytes
    }

    fn place(&self, bytes: Span) -> impl Iterator<Item = (usize, usize)> + use<> {
        let start = bytes.as_ptr().addr() - self.storage.as_ptr().addr();
        (start..start + bytes.len()).map(|at| (at / LINE * LINE, at % LINE))
    }

    fn stored(&self, line: usize) -> [u8; LINE] {
        self.memory.get(&line).copied().unwrap_or([0; LINE])
    }

    fn carry_out(&mut self, way: Way, Piece { to, from }: Piece) {
        let mut bytes = vec![0; from.len()];
        from.read(&mut bytes);
        if way == Way::ToHost {
            let stored =
                self.place(from).map(|(line, at)| self.memory.get(&line).map_or(0, |it| it[at]));
            assert!(stored.eq(bytes.iter().copied()), "DMA read bytes that were only in the cache");
            to.write(&bytes);
        } else {
            let is_clean = self.lines(to).all(|line| self.cached(line) == self.stored(line));
            assert!(is_clean, "a changed line may be written back over what DMA has brought");
            for ((line, at), byte) in self.place(to).zip(bytes) {
                self.memory.entry(line).or_insert([0; LINE])[at] = byte;
            }
        }
    }
}

impl Dma for Board {
    fn limits(&self) -> DmaLimits {
        self.limits
    }

    fn start(&mut self, way: Way, list: &[Piece]) {
        assert!(self.lists[way as usize].is_empty(), "the channel is busy");
        assert!((1..=self.limits.pieces).contains(&list.len()));
        for &Piece { to, from } in list {
            let numbers = [to.as_ptr().addr(), from.as_ptr().addr(), to.len()];
            assert!(to.len() == from.len() && numbers.iter().all(|it| it % self.limits.align == 0));
            let far = if way == Way::ToHost { to } else { from };
            assert!(
                self.windows.iter().any(|&it| Area::of(far, it).is_some()),
                "DMA outside every window"
            );
        }
        let omitted = [Omission::CleanOfSource, Omission::CleanOfDestination][way as usize];
        for line in std::mem::take(&mut self.cleaned) {
            if self.omits != Some(omitted) {
                self.memory.insert(line, self.cached(line));
            }
        }
        self.lists[way as usize] = list.to_vec();
    }

    fn poll(&mut self, way: Way) -> Poll<Result<(), DmaFailed>> {
        if self.dice.chance(60) {
            return Poll::Pending;
        }
        let list = std::mem::take(&mut self.lists[way as usize]);
        let far = if way == Way::ToHost { list[0].to } else { list[0].from };
        if self.unreachable.is_some_and(|host| Area::of(far, self.windows[host]).is_some()) {
            return Poll::Ready(Err(DmaFailed));
        }
        list.into_iter().for_each(|piece| self.carry_out(way, piece));
        Poll::Ready(Ok(()))
    }
}

impl Cache for Board {
    fn clean(&mut self, bytes: Span) {
        self.cleaned.extend(self.lines(bytes));
    }

    fn invalidate(&mut self, bytes: Span) {
        for line in self.lines(bytes).filter(|_| self.omits != Some(Omission::Invalidate)) {
            self.storage.skip(line).write(&self.stored(line));
        }
    }
}

impl Interrupts for Board {
    fn interrupt(&mut self, host: usize) {
        self.interrupts[host] += 1;
    }

    fn next_departure(&mut self) -> Option<usize> {
        self.departures.pop()
    }
}
