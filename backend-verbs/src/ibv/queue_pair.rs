//! A reliable-connected queue pair that receives through a shared receive queue.

use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use selvedge_linux::{Timeouts, os};

use super::abi::*;
use super::completion::{self, CompletionQueue};
use super::contact::Contact;
use super::device::{Device, Notices};
use super::error::{Error, checked, made};
use super::port::Port;
use super::receive_queue::{self, ReceiveQueue};
use crate::srq::{Buffers, Piece};

/// The most bytes that a send may carry inside its request.
pub(crate) const MAX_INLINE: usize = 220;
/// The code for 67 ms. Any sooner, a congested fabric would pass for a dead one.
const LEAST_ACK_TIMEOUT: u8 = 14;
/// The code for 0.27 s. Soft-RoCE takes seven retries for "for ever", so it need wait no longer.
const SOFTWARE_ACK_TIMEOUT: u8 = 16;
/// The most that the field holds. For a receiver with no buffer it means "for ever".
const RETRIES: u8 = 7;
/// The code for 0.64 ms, which a sender waits when this side has no buffer.
const NO_BUFFER_WAIT: u8 = 12;
/// The code for 164 ms. Soft-RoCE repeats sends in interrupt context, and locks a processor up if
/// they fall due faster than it can make them.
const SOFTWARE_NO_BUFFER_WAIT: u8 = 28;

/// One end of a reliable connection.
///
/// Some drivers discard the completions of a destroyed queue pair, and with them the proof that
/// gives a receive back. So [`stop`](Self::stop) one that may be receiving, wait until it
/// [`is_drained`](Self::is_drained), and empty the completion queue before dropping it.
pub struct QueuePair {
    raw: NonNull<ibv_qp>,
    device: Device,
    /// As it was when the contact was made.
    port: Port,
    contact: Contact,
    inline_limit: usize,
    notices: Arc<Notices>,
    _queues: (Arc<receive_queue::RawQueue>, Arc<completion::RawQueue>),
}

// SAFETY: every libibverbs call is thread-safe.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// A queue pair with room for `send_depth` sends, on two queues.
    ///
    /// # Panics
    /// If the queues were not made on clones of one [`Device`].
    pub fn new<B: Buffers>(
        receives: &ReceiveQueue<B>,
        completions: &CompletionQueue,
        send_depth: u32,
    ) -> Result<Self, Error> {
        let queues = (receives.driver().raw.clone(), completions.raw.clone());
        let device = queues.0.device.clone();
        assert!(device.is(&queues.1.device), "the two queues belong to different devices");
        let random = os::random().map_err(|cause| Error::Call { name: "getrandom", cause })?;
        let notices = Arc::<Notices>::default();
        let create = |inline: usize| {
            let (max_send_wr, max_inline_data) = (send_depth, inline as u32);
            let mut init = ibv_qp_init_attr {
                qp_context: Arc::as_ptr(&notices).cast(),
                send_cq: queues.1.queue,
                recv_cq: queues.1.queue,
                srq: queues.0.queue.map_or(ptr::null_mut(), NonNull::as_ptr),
                cap: ibv_qp_cap {
                    max_send_wr,
                    max_send_sge: 1,
                    max_inline_data,
                    ..Default::default()
                },
                qp_type: IBV_QPT_RC,
                ..Default::default()
            };
            // SAFETY: the domain, both queues and `notices` outlive the queue pair.
            let raw =
                unsafe { (device.library().ibv_create_qp)(device.0.domain.as_ptr(), &mut init) };
            made("ibv_create_qp", raw).map(|raw| (raw, init.cap.max_inline_data as usize))
        };
        // No query tells the inline limit.
        let created = create(MAX_INLINE).or_else(|_| create(64)).or_else(|_| create(0));
        let (raw, inline_limit) = created.map_err(Error::or_locked_memory)?;
        let port = device.port();
        // SAFETY: the queue pair was just made.
        let number = unsafe { raw.as_ref().qp_num };
        let contact = Contact::new(&port, number, u32::from_le_bytes(random) >> 8);
        let inline_limit = inline_limit.min(MAX_INLINE);
        let mut this = Self { raw, device, port, contact, inline_limit, notices, _queues: queues };
        let qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
        let attr = ibv_qp_attr { port_num: port.number, qp_access_flags, ..Default::default() };
        this.enter(IBV_QPS_INIT, attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)?;
        Ok(this)
    }

    /// The number that its completions carry.
    #[inline]
    pub fn number(&self) -> u32 {
        self.contact.number
    }

    /// What to give the other end.
    pub fn contact(&self) -> Contact {
        self.contact
    }

    /// The longest message that [`send`](Self::send) takes.
    #[inline]
    pub fn inline_limit(&self) -> usize {
        self.inline_limit
    }

    /// The port, as the other end knows it.
    pub(crate) fn port(&self) -> &Port {
        &self.port
    }

    /// Connects to the other end. Neither may send until both have done so. The device repeats a
    /// packet for the default peer timeout.
    pub fn connect(&mut self, peer: &Contact) -> Result<(), Error> {
        self.connect_with_patience(peer, Timeouts::default().peer)
    }

    /// As [`connect`](Self::connect), with a device that repeats a packet for `patience` or more.
    pub fn connect_with_patience(
        &mut self,
        peer: &Contact,
        patience: Duration,
    ) -> Result<(), Error> {
        // A link has one direct copy under way at a time.
        self.connect_for_reads(peer, patience, 1)
    }

    /// The same, for this many RDMA reads at once each way.
    pub(crate) fn connect_for_reads(
        &mut self,
        peer: &Contact,
        patience: Duration,
        reads: u8,
    ) -> Result<(), Error> {
        let is_software = self.device.is_software();
        let attr = ibv_qp_attr {
            dest_qp_num: peer.number,
            rq_psn: peer.first_packet,
            sq_psn: self.contact.first_packet,
            max_dest_rd_atomic: reads,
            max_rd_atomic: reads,
            min_rnr_timer: if is_software { SOFTWARE_NO_BUFFER_WAIT } else { NO_BUFFER_WAIT },
            timeout: if is_software { SOFTWARE_ACK_TIMEOUT } else { ack_timeout(patience) },
            retry_cnt: RETRIES,
            rnr_retry: RETRIES,
            ..peer.attributes(&self.port)?
        };
        let path =
            IBV_QP_AV | IBV_QP_PKEY_INDEX | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        self.enter(IBV_QPS_RTR, attr, path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)?;
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        self.enter(IBV_QPS_RTS, attr, retries | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC)
    }

    /// Sends a short message, which is copied before this returns. Its completion has `context`.
    pub fn send(&mut self, message: &[u8], context: u32) -> Result<(), Error> {
        if message.len() > self.inline_limit {
            let cause = std::io::Error::from_raw_os_error(libc::EMSGSIZE);
            return Err(Error::Call { name: "ibv_post_send", cause });
        }
        let piece = Piece { addr: message.as_ptr() as u64, length: message.len() as u32, lkey: 0 };
        let mut request = ibv_send_wr {
            wr_id: context.into(),
            sg_list: &piece,
            num_sge: (!message.is_empty()).into(),
            opcode: IBV_WR_SEND,
            send_flags: IBV_SEND_INLINE | IBV_SEND_SIGNALED,
            ..Default::default()
        };
        // SAFETY: an inline send reads its bytes during the call.
        unsafe { self.post(&mut request) }
    }

    /// Ends the connection. Work that is under way completes with an error.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.enter(IBV_QPS_ERR, Default::default(), 0)
    }

    /// Whether the device has said that this stopped queue pair takes no more receives: the
    /// last-WQE event. Soft-RoCE never says so.
    pub fn is_drained(&self) -> bool {
        self.device.take_events();
        self.saw_last_receive()
    }

    pub(crate) fn saw_last_receive(&self) -> bool {
        self.notices.last_receive.load(Ordering::Acquire)
    }

    /// Whether an event has said that the device stopped it.
    pub(crate) fn has_failed(&self) -> bool {
        self.notices.failed.load(Ordering::Acquire) || self.saw_last_receive()
    }

    /// Posts a chain of requests.
    ///
    /// # Safety
    /// Their memory must stay valid until they complete or the queue pair is dropped, and their
    /// ids must not look like a receive's.
    #[inline]
    pub(crate) unsafe fn post(&mut self, first: *mut ibv_send_wr) -> Result<(), Error> {
        let (post, mut refused) = (self.device.calls().post_send, ptr::null_mut());
        checked("ibv_post_send", || {
            // SAFETY: the queue pair is alive, and the caller vouches for the chain.
            post.map_or(libc::EOPNOTSUPP, |post| unsafe {
                post(self.raw.as_ptr(), first, &mut refused)
            })
        })
    }

    fn enter(&mut self, qp_state: u32, attr: ibv_qp_attr, mask: c_int) -> Result<(), Error> {
        let (modify, mut attr) =
            (self.device.library().ibv_modify_qp, ibv_qp_attr { qp_state, ..attr });
        // SAFETY: the queue pair is alive.
        checked("ibv_modify_qp", || unsafe {
            modify(self.raw.as_ptr(), &mut attr, mask | IBV_QP_STATE)
        })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        let Some(library) = self.device.destroyer() else { return };
        // SAFETY: the queue pair is not used again.
        if unsafe { (library.ibv_destroy_qp)(self.raw.as_ptr()) } != 0 {
            // Its events still lead there.
            std::mem::forget(self.notices.clone());
        }
    }
}

/// The code for how long a packet waits before it is sent again, which is 4.096 µs × 2^code: the
/// least with which the device's tries outlast `patience`.
fn ack_timeout(patience: Duration) -> u8 {
    let lasts = |code: u8| (u128::from(RETRIES) + 1) * (4096 << code);
    (LEAST_ACK_TIMEOUT..31).find(|&code| lasts(code) >= patience.as_nanos()).unwrap_or(31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_last_for_the_peer_timeout_and_less_than_twice_it() {
        for seconds in [1, 3, 30, 600, 36_000] {
            let code = ack_timeout(Duration::from_secs(seconds));
            let lasts = 8.0 * 4.096e-6 * 2f64.powi(code.into()) / seconds as f64;
            assert!((1.0..2.0).contains(&lasts), "{seconds} s: code {code}");
        }
        // Zero would mean for ever, and the field has five bits.
        assert_eq!([Duration::ZERO, Duration::MAX].map(ack_timeout), [14, 31]);
    }
}
