//! A completion queue, polled in batches, with a channel to sleep on.

use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{fmt, ops};

use super::abi::*;
use super::context::never_block;
use super::device::Device;
use super::error::{Error, checked, made};
use super::library::{Library, text};
use crate::srq::{Finished, RECEIVE_ID};

const BATCH: usize = 32;

/// Where queue pairs report finished sends and receives.
pub struct CompletionQueue {
    pub(super) raw: Arc<RawQueue>,
    batch: Box<[ibv_wc; BATCH]>,
    unread: ops::Range<usize>,
    armed: bool,
}

pub(super) struct RawQueue {
    pub device: Device,
    channel: NonNull<ibv_comp_channel>,
    pub queue: *mut ibv_cq,
}

// SAFETY: every libibverbs call is thread-safe.
unsafe impl Send for RawQueue {}
// SAFETY: as above.
unsafe impl Sync for RawQueue {}

/// A send or a receive that has ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// Which it was.
    pub work: Work,
    /// The [number](super::QueuePair::number) of its queue pair.
    pub queue_pair: u32,
    /// How many bytes a receive got, or why the work failed.
    pub outcome: Result<usize, Status>,
    /// The 32 bits that the sender attached, if any.
    pub immediate: Option<u32>,
}

/// What a [`Completion`] is about.
#[derive(Debug)]
#[non_exhaustive]
pub enum Work {
    /// A send, by its context.
    Send(u64),
    /// A receive. Its queue gives the buffers back for this.
    Receive(Finished),
}

/// An `ibv_wc_status` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u32);

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Library::get() {
            // SAFETY: the function gives a static string for any number.
            Ok(library) => f.write_str(&unsafe { text((library.ibv_wc_status_str)(self.0)) }),
            Err(_) => write!(f, "status {}", self.0),
        }
    }
}

impl CompletionQueue {
    /// A queue with room for `depth` completions, or as many as the device allows. It must have
    /// room for all the work that is posted at once.
    pub fn new(device: &Device, depth: usize) -> Result<Self, Error> {
        let (library, context) = (device.library(), device.0.context.raw());
        // SAFETY: the context is open.
        let channel = unsafe { (library.ibv_create_comp_channel)(context) };
        let channel = made("ibv_create_comp_channel", channel)?;
        let mut raw = RawQueue { device: device.clone(), channel, queue: ptr::null_mut() };
        let depth = depth.min(device.limits().max_cqe as usize) as i32;
        // SAFETY: the channel is alive, and outlives the queue.
        let queue = unsafe {
            never_block(channel.as_ref().fd)?;
            (library.ibv_create_cq)(context, depth, ptr::null_mut(), channel.as_ptr(), 0)
        };
        raw.queue = made("ibv_create_cq", queue).map_err(Error::or_locked_memory)?.as_ptr();
        Ok(Self { raw: Arc::new(raw), batch: Box::default(), unread: 0..0, armed: false })
    }

    /// The oldest completion.
    #[inline]
    pub fn poll(&mut self) -> Option<Completion> {
        if !self.has_more() {
            return None;
        }
        let entry = &self.batch[self.unread.next()?];
        let work = match entry.wr_id {
            // SAFETY: only a receive queue makes such ids, and each entry is read once.
            id if id & RECEIVE_ID != 0 => Work::Receive(unsafe { Finished::new(id) }),
            context => Work::Send(context),
        };
        let ok = entry.status == IBV_WC_SUCCESS;
        Some(Completion {
            work,
            queue_pair: entry.qp_num,
            outcome: if ok { Ok(entry.byte_len as usize) } else { Err(Status(entry.status)) },
            immediate: (ok && entry.wc_flags & IBV_WC_WITH_IMM != 0)
                .then(|| u32::from_be(entry.imm_data)),
        })
    }

    /// Arranges that the next completion makes the [descriptor](Self::descriptor) readable.
    /// False if there is one to poll already.
    pub fn prepare_sleep(&mut self) -> bool {
        if self.armed {
            self.take_wakeup();
        }
        if self.has_more() {
            return false;
        }
        if let (false, Some(notify)) = (self.armed, self.raw.device.calls().req_notify_cq) {
            // SAFETY: the queue is alive.
            self.armed = unsafe { notify(self.raw.queue, 0) } == 0;
        }
        !self.has_more()
    }

    /// What to sleep on after [`prepare_sleep`](Self::prepare_sleep).
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw(self.raw.channel.as_ref().fd) }
    }

    /// Makes the descriptor quiet again.
    pub(crate) fn take_wakeup(&mut self) {
        let (library, channel) = (self.raw.device.library(), self.raw.channel.as_ptr());
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive and does not block, and its events are this queue's.
        unsafe {
            if (library.ibv_get_cq_event)(channel, &mut queue, &mut context) == 0 {
                (library.ibv_ack_cq_events)(queue, 1);
                self.armed = false;
            }
        }
    }

    /// Whether the last look emptied the device's queue, and all that it found has been polled.
    #[inline]
    pub(crate) fn has_caught_up(&self) -> bool {
        self.unread.is_empty() && self.unread.end < BATCH
    }

    pub(crate) fn is_empty(&mut self) -> bool {
        !self.has_more()
    }

    /// Grows the queue until it has room for `depth` completions.
    pub(crate) fn reserve(&mut self, depth: usize) -> Result<(), Error> {
        // SAFETY: the queue is alive, and only `self` resizes it.
        let room = unsafe { (*self.raw.queue).cqe } as usize;
        if depth <= room {
            return Ok(());
        }
        let device = &self.raw.device;
        let depth = (2 * room + 1).min(device.limits().max_cqe as usize).max(depth) as i32;
        // SAFETY: as above.
        checked("ibv_resize_cq", || unsafe {
            (device.library().ibv_resize_cq)(self.raw.queue, depth)
        })
    }

    #[inline]
    fn has_more(&mut self) -> bool {
        if let (true, Some(poll)) = (self.unread.is_empty(), self.raw.device.calls().poll_cq) {
            // SAFETY: the queue is alive, and the batch has room for the count given.
            let count = unsafe { poll(self.raw.queue, BATCH as i32, self.batch.as_mut_ptr()) };
            // A queue that fails says so again with an event.
            self.unread = 0..count.max(0) as usize;
        }
        !self.unread.is_empty()
    }
}

impl Drop for RawQueue {
    fn drop(&mut self) {
        let Some(library) = self.device.destroyer() else { return };
        // SAFETY: its queue pairs held it and so are gone, and every event was acknowledged.
        unsafe {
            if !self.queue.is_null() {
                (library.ibv_destroy_cq)(self.queue);
            }
            (library.ibv_destroy_comp_channel)(self.channel.as_ptr());
        }
    }
}
