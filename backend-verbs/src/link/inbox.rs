//! The buffers that frames arrive in.

use crate::ibv::{Buffer, Device, Error, ReceiveQueue};
use crate::srq::{self, Capacity, Finished, Flags, Receive};

/// The length of every send and receive buffer. It is part of the wire format.
pub(super) const BUFFER_BYTES: usize = 8192 + 256;

/// A frame, in a buffer that is out of the queue.
pub(super) struct Arrival {
    pub connection: u32,
    pub len: usize,
    pub receive: Receive<Buffer>,
}

/// The shared receive queue, kept full.
pub(super) struct Inbox {
    queue: ReceiveQueue,
    depth: usize,
    /// How many used buffers go back in one call.
    refill: usize,
}

impl Inbox {
    pub fn new(device: &Device, depth: usize) -> Result<Self, Error> {
        let queue = device.receive_queue(Capacity { depth, list_limit: 1 })?;
        let depth = depth.min(queue.capacity().depth);
        let mut this = Self { queue, depth, refill: (depth / 8).clamp(1, 16) };
        for buffers in device.buffers(depth, BUFFER_BYTES)? {
            this.put_back(Receive { buffers, context: 0 }).map_err(|error| Error::Call {
                name: "ibv_post_srq_recv",
                cause: std::io::Error::other(error),
            })?;
        }
        Ok(this)
    }

    pub fn queue(&self) -> &ReceiveQueue {
        &self.queue
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    #[cfg(feature = "rig")]
    pub fn posted(&self) -> usize {
        self.queue.capacity().depth - self.queue.free()
    }

    #[inline]
    pub fn complete(&mut self, finished: Finished) -> Option<Receive<Buffer>> {
        self.queue.complete(finished).ok()
    }

    #[inline]
    pub fn put_back(&mut self, receive: Receive<Buffer>) -> Result<(), srq::Error> {
        let flags = if self.queue.held() + 1 < self.refill { Flags::MORE } else { Flags::empty() };
        Ok(self.queue.post(receive, flags)?)
    }
}
