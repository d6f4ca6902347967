//! A shared receive queue: buffers that messages from many queue pairs land in.
//!
//! The queue owns every posted receive, and gives it back only for proof that the device has
//! finished with it. It counts its own free slots, since not every driver says why a post failed.

mod driver;
mod receive;
mod slots;
#[cfg(test)]
mod tests;

use core::marker::PhantomData;
use core::mem::{self, ManuallyDrop};
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering};

pub use driver::{Capacity, Driver, Error, Fault, Finished, Piece, Request};
pub use receive::{Buffers, Flags, Receive, Refused};
use slots::State;
pub use slots::{Slot, Slots};

/// The most buffers in one receive, whatever the device grants.
const MAX_LIST: usize = 64;
/// The most receives that reach the driver in one call.
const CHAIN: usize = 32;
/// Set in the id of every receive, to tell it from a send on the same completion queue.
pub(crate) const RECEIVE_ID: u64 = 1 << 63;

/// A shared receive queue on the device `D`, for buffers `B`, with its slots in `S`.
///
/// Dropping it closes it. If queue pairs still use it then, its posted buffers are leaked, since
/// the device could yet write to them.
pub struct SharedReceiveQueue<D: Driver, B: Buffers, S: Slots<B>> {
    driver: D,
    slots: S,
    capacity: Capacity,
    /// The upper half of this queue's ids, so that it knows another queue's completion.
    tag: u64,
    free: usize,
    first_free: u32,
    /// Slots that have not reached the driver yet, oldest first, and their buffers in all.
    held: heapless::Vec<u32, CHAIN>,
    held_pieces: usize,
    closed: bool,
    buffers: PhantomData<B>,
}

impl<D: Driver, B: Buffers, S: Slots<B>> SharedReceiveQueue<D, B, S> {
    /// A queue as deep as the driver granted and `slots` has room for.
    ///
    /// # Panics
    /// When a program makes its 2³¹st queue.
    pub fn new(driver: D, mut slots: S) -> Self {
        static QUEUES: AtomicU32 = AtomicU32::new(0);
        let number = QUEUES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |number| {
            (number < 1 << 31).then_some(number + 1)
        });
        let granted = driver.granted();
        let depth = granted.depth.min(slots.as_mut().len()).min(u32::MAX as usize);
        for (slot, next) in slots.as_mut()[..depth].iter_mut().zip(1..=u32::MAX) {
            slot.0 = State::Free { next };
        }
        Self {
            driver,
            slots,
            capacity: Capacity { depth, list_limit: granted.list_limit.min(MAX_LIST) },
            tag: RECEIVE_ID | u64::from(number.expect("queue numbers are used up")) << 32,
            free: depth,
            first_free: 0,
            held: heapless::Vec::new(),
            held_pieces: 0,
            closed: false,
            buffers: PhantomData,
        }
    }

    /// The depth and list limit that hold. The list limit is at most 64.
    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// How many more receives it takes.
    pub fn free(&self) -> usize {
        self.free
    }

    /// How many receives were posted with [`Flags::MORE`] and have not reached the device.
    pub(crate) fn held(&self) -> usize {
        self.held.len()
    }

    /// The driver.
    pub fn driver(&self) -> &D {
        &self.driver
    }

    /// Posts a receive, with one buffer or a list.
    pub fn post(&mut self, receive: Receive<B>, flags: Flags) -> Result<(), Refused<Receive<B>>> {
        if !Flags::all().contains(flags) {
            return Err(Refused { error: Error::UnknownFlags, value: receive });
        }
        match self.make_room(&receive) {
            Ok(pieces) => self.hold(receive, pieces),
            Err(error) => return Err(Refused { error, value: receive }),
        }
        if flags.contains(Flags::MORE) {
            return Ok(());
        }
        self.flush()
            .or_else(|error| self.withdraw().map_or(Ok(()), |value| Err(Refused { error, value })))
    }

    /// Posts the receives of `batch` in order, in few calls to the driver, and leaves `None` in
    /// their places. After an error, the one that failed and all that follow are still there.
    pub fn post_batch(&mut self, batch: &mut [Option<Receive<B>>]) -> Result<(), Error> {
        self.flush()?;
        let mut taken = 0;
        let outcome = batch.iter_mut().try_for_each(|place| {
            let pieces = place.as_ref().map(|receive| self.make_room(receive)).transpose()?;
            if let Some((receive, pieces)) = place.take().zip(pieces) {
                self.hold(receive, pieces);
            }
            taken += 1;
            Ok(())
        });
        let flushed = self.flush();
        for place in batch[..taken].iter_mut().rev().take(self.held()) {
            *place = self.withdraw();
        }
        // If the driver refused once and then relented, the tail is still the caller's to post.
        flushed.and(outcome)
    }

    /// Hands held receives to the device. Those that it refuses stay held.
    pub fn flush(&mut self) -> Result<(), Error> {
        if self.held.is_empty() {
            return Ok(());
        }
        let mut pieces = heapless::Vec::<Piece, MAX_LIST>::new();
        let mut chain = heapless::Vec::<Request, CHAIN>::new();
        let slots = self.slots.as_mut();
        for &index in &self.held {
            let before = pieces.len();
            if let State::Taken(receive) = &slots[index as usize].0 {
                receive.buffers.each(&mut |span, lkey| {
                    // Some devices read a length of zero as 2 GiB.
                    if !span.is_empty() {
                        let (addr, length) = (span.as_ptr() as u64, span.len() as u32);
                        let _ = pieces.push(Piece { addr, length, lkey });
                    }
                });
            }
            let (wr_id, num_sge) = (self.tag | u64::from(index), (pieces.len() - before) as i32);
            let _ =
                chain.push(Request { wr_id, next: ptr::null_mut(), sg_list: ptr::null(), num_sge });
        }
        link(&mut chain, &pieces);
        // SAFETY: the chain is linked, and its slots own the buffers until they are finished.
        let outcome = unsafe { self.driver.post(&mut chain) };
        let Err((accepted, fault)) = outcome else {
            self.held.clear();
            self.held_pieces = 0;
            return Ok(());
        };
        let accepted = accepted.min(chain.len());
        self.held.drain(..accepted);
        self.held_pieces = chain[accepted..].iter().map(|request| request.num_sge as usize).sum();
        Err(Error::of_post(fault))
    }

    /// Takes back the newest receive that has not reached the device.
    fn withdraw(&mut self) -> Option<Receive<B>> {
        let index = self.held.pop()?;
        self.vacate(index)
    }

    /// Gives back the receive that has ended, or the proof if it is another queue's.
    pub fn complete(&mut self, finished: Finished) -> Result<Receive<B>, Finished> {
        let ours = finished.0 >> 32 == self.tag >> 32;
        ours.then(|| self.vacate(finished.0 as u32)).flatten().ok_or(finished)
    }

    /// Asks the device for one event when fewer than `level` receives are left on it.
    pub fn arm_low_water(&mut self, level: usize) -> Result<(), Error> {
        if !(1..=self.capacity.depth).contains(&level) {
            return Err(Error::BadLevel);
        }
        self.driver.arm_low_water(level as u32).map_err(|fault| Error::Driver(fault.number()))
    }

    /// Whether the low-water event has come. Refill the queue then, and arm it again.
    pub fn take_low_water(&mut self) -> bool {
        self.driver.take_low_water()
    }

    /// Destroys the queue, and passes every receive that was still posted to `unused`. While
    /// queue pairs use it, it is refused as [`Error::Busy`] and goes on working.
    #[expect(clippy::result_large_err, reason = "the queue comes back, and there is no heap")]
    pub fn close(mut self, unused: impl FnMut(Receive<B>)) -> Result<(), Refused<Self>> {
        self.shut(unused).map_err(|error| Refused { error, value: self })
    }

    fn shut(&mut self, unused: impl FnMut(Receive<B>)) -> Result<(), Error> {
        if !self.closed {
            self.driver.close().map_err(Error::of_close)?;
            self.closed = true;
            (0..self.capacity.depth as u32).filter_map(|at| self.vacate(at)).for_each(unused);
        }
        Ok(())
    }

    /// Sees to it that `receive` can be held, and returns how many buffers it has.
    fn make_room(&mut self, receive: &Receive<B>) -> Result<usize, Error> {
        let pieces = receive.check(self.capacity.list_limit)?;
        if self.free == 0 {
            // Nothing more can follow until something completes, so nothing may wait for it.
            self.flush()?;
            return Err(Error::TryAgain);
        }
        if self.held.is_full() || self.held_pieces + pieces > MAX_LIST {
            self.flush()?;
        }
        Ok(pieces)
    }

    fn hold(&mut self, receive: Receive<B>, pieces: usize) {
        let _ = self.held.push(self.first_free);
        let slot = &mut self.slots.as_mut()[self.first_free as usize];
        let taken = State::Taken(ManuallyDrop::new(receive));
        if let State::Free { next } = mem::replace(&mut slot.0, taken) {
            self.first_free = next;
        }
        self.held_pieces += pieces;
        self.free -= 1;
    }

    fn vacate(&mut self, index: u32) -> Option<Receive<B>> {
        let slot = self.slots.as_mut().get_mut(index as usize)?;
        match mem::replace(&mut slot.0, State::Free { next: self.first_free }) {
            State::Taken(receive) => {
                self.first_free = index;
                self.free += 1;
                Some(ManuallyDrop::into_inner(receive))
            }
            free => {
                slot.0 = free;
                None
            }
        }
    }
}

impl<D: Driver, B: Buffers, S: Slots<B>> Drop for SharedReceiveQueue<D, B, S> {
    fn drop(&mut self) {
        let _ = self.shut(drop);
    }
}

/// Points each request at its pieces and at the next request.
fn link(chain: &mut [Request], mut pieces: &[Piece]) {
    let mut next = ptr::null_mut();
    for request in chain.iter_mut().rev() {
        let own;
        (pieces, own) = pieces.split_at(pieces.len() - request.num_sge as usize);
        (request.sg_list, request.next) = (own.as_ptr(), next);
        next = request;
    }
}
