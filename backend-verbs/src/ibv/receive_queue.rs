//! The shared receive queue's driver for libibverbs.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::abi::*;
use super::device::{Device, Notices};
use super::error::{Error, attempt, made};
use super::memory::Buffer;
use crate::srq::{Buffers, Capacity, Driver, Fault, Request, SharedReceiveQueue, Slot};

/// A shared receive queue on a libibverbs device.
pub type ReceiveQueue<B = Buffer> = SharedReceiveQueue<DeviceQueue, B, Vec<Slot<B>>>;

/// The [`Driver`] of a [`ReceiveQueue`].
pub struct DeviceQueue {
    /// Queue pairs hold it too, so that it outlives them.
    pub(super) raw: Arc<RawQueue>,
    granted: Capacity,
}

pub(super) struct RawQueue {
    pub device: Device,
    pub queue: Option<NonNull<ibv_srq>>,
    notices: Arc<Notices>,
}

// SAFETY: every libibverbs call is thread-safe.
unsafe impl Send for RawQueue {}
// SAFETY: as above.
unsafe impl Sync for RawQueue {}

impl Device {
    /// A shared receive queue of about the size wanted: the device may round it up, or allow
    /// less. [`SharedReceiveQueue::capacity`] says what it granted.
    pub fn receive_queue<B: Buffers>(&self, wanted: Capacity) -> Result<ReceiveQueue<B>, Error> {
        let fit = |wanted: usize, most: i32| wanted.min(most as usize).max(1) as u32;
        let notices = Arc::<Notices>::default();
        let attr = ibv_srq_attr {
            max_wr: fit(wanted.depth, self.limits().max_srq_wr),
            max_sge: fit(wanted.list_limit, self.limits().max_srq_sge),
            srq_limit: 0,
        };
        let mut init = ibv_srq_init_attr { srq_context: Arc::as_ptr(&notices).cast(), attr };
        // SAFETY: the domain is alive, and `notices` outlives the queue.
        let queue = unsafe { (self.library().ibv_create_srq)(self.0.domain.as_ptr(), &mut init) };
        let queue = Some(made("ibv_create_srq", queue).map_err(Error::or_locked_memory)?);
        let ibv_srq_attr { max_wr, max_sge, .. } = init.attr;
        let granted = Capacity { depth: max_wr as usize, list_limit: max_sge as usize };
        let raw = Arc::new(RawQueue { device: self.clone(), queue, notices });
        let slots = (0..granted.depth).map(|_| Slot::EMPTY).collect();
        Ok(SharedReceiveQueue::new(DeviceQueue { raw, granted }, slots))
    }
}

// SAFETY: `CompletionQueue` makes a proof only from the device's own report, and `close` succeeds
// only when the queue is destroyed.
unsafe impl Driver for DeviceQueue {
    fn granted(&self) -> Capacity {
        self.granted
    }

    #[inline]
    unsafe fn post(&mut self, chain: &mut [Request]) -> Result<(), (usize, Fault)> {
        let (Some(post), Some(queue)) = (self.raw.device.calls().post_srq_recv, self.raw.queue)
        else {
            return Err((0, Fault { result: libc::EOPNOTSUPP, errno: 0 }));
        };
        let mut refused = ptr::null_mut();
        // SAFETY: the queue is alive, and the caller vouches for the chain.
        attempt(|| unsafe { post(queue.as_ptr(), chain.as_mut_ptr(), &mut refused) }).map_err(
            |fault| {
                (chain.iter().position(|request| ptr::eq(request, refused)).unwrap_or(0), fault)
            },
        )
    }

    fn arm_low_water(&mut self, level: u32) -> Result<(), Fault> {
        let queue = self.raw.queue.ok_or(Fault { result: libc::EINVAL, errno: 0 })?;
        let mut attr = ibv_srq_attr { srq_limit: level, ..Default::default() };
        let modify = self.raw.device.library().ibv_modify_srq;
        // SAFETY: the queue is alive.
        attempt(|| unsafe { modify(queue.as_ptr(), &mut attr, IBV_SRQ_LIMIT) })
    }

    fn take_low_water(&mut self) -> bool {
        self.raw.device.take_events();
        self.raw.notices.low_water.swap(false, Ordering::Acquire)
    }

    fn close(&mut self) -> Result<(), Fault> {
        Arc::get_mut(&mut self.raw).ok_or(Fault::BUSY)?.destroy()
    }
}

impl RawQueue {
    fn destroy(&mut self) -> Result<(), Fault> {
        if let Some((queue, library)) = self.queue.zip(self.device.destroyer()) {
            // SAFETY: the queue is alive, and is forgotten once this succeeds.
            attempt(|| unsafe { (library.ibv_destroy_srq)(queue.as_ptr()) })?;
        }
        self.queue = None;
        Ok(())
    }
}

impl Drop for RawQueue {
    fn drop(&mut self) {
        if self.destroy().is_err() {
            // Its events still lead there.
            std::mem::forget(self.notices.clone());
        }
    }
}
