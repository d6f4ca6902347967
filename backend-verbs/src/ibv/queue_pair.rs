//! A reliable-connected queue pair that receives through a shared receive queue.

use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use selvedge_linux::os;

use super::abi::*;
use super::device::Notices;
use super::error::{Error, checked, made};
use super::{CompletionQueue, Device, ReceiveQueue, completion, receive_queue};
use crate::srq::{Buffers, Piece};

/// The most bytes that a send may carry inside its request.
pub(crate) const MAX_INLINE: usize = 220;
/// 4.096 µs × 2¹⁶, or 0.27 s, before a packet is sent again.
const ACK_TIMEOUT: u8 = 16;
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
    contact: Contact,
    inline_limit: usize,
    notices: Arc<Notices>,
    _queues: (Arc<receive_queue::RawQueue>, Arc<completion::RawQueue>),
}

// SAFETY: every libibverbs call is thread-safe.
unsafe impl Send for QueuePair {}

/// What the other end needs in order to connect to a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contact {
    gid: [u8; 16],
    number: u32,
    first_packet: u32,
    lid: u16,
    mtu: u8,
    ethernet: bool,
}

impl Contact {
    /// The length of the wire form.
    pub const BYTES: usize = 28;

    /// The wire form.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..16].copy_from_slice(&self.gid);
        bytes[16..20].copy_from_slice(&self.number.to_le_bytes());
        bytes[20..24].copy_from_slice(&self.first_packet.to_le_bytes());
        bytes[24..26].copy_from_slice(&self.lid.to_le_bytes());
        bytes[26..].copy_from_slice(&[self.mtu, self.ethernet.into()]);
        bytes
    }

    /// Reads and checks the wire form from the start of `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&gid, bytes) = bytes.split_first_chunk()?;
        let (&number, bytes) = bytes.split_first_chunk()?;
        let (&first_packet, bytes) = bytes.split_first_chunk()?;
        let (&lid, bytes) = bytes.split_first_chunk()?;
        let &[mtu, ethernet] = bytes.first_chunk()?;
        let [number, first_packet] = [number, first_packet].map(u32::from_le_bytes);
        let sound = (number | first_packet) < 1 << 24
            && (IBV_MTU_256..=IBV_MTU_4096).contains(&mtu.into())
            && ethernet <= 1;
        let lid = u16::from_le_bytes(lid);
        sound.then_some(Self { gid, number, first_packet, lid, mtu, ethernet: ethernet == 1 })
    }
}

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
        let port = *device.port();
        let contact = Contact {
            gid: port.gid,
            // SAFETY: the queue pair was just made.
            number: unsafe { raw.as_ref().qp_num },
            first_packet: u32::from_le_bytes(random) >> 8,
            lid: port.lid,
            mtu: port.mtu as u8,
            ethernet: port.ethernet,
        };
        let inline_limit = inline_limit.min(MAX_INLINE);
        let mut this = Self { raw, device, contact, inline_limit, notices, _queues: queues };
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

    /// Connects to the other end. Neither may send until both have done so.
    pub fn connect(&mut self, peer: &Contact) -> Result<(), Error> {
        let port = *self.device.port();
        if peer.ethernet != port.ethernet {
            let problem = "one side uses InfiniBand and the other RoCE";
            return Err(Error::setting("verbs_device", problem));
        }
        let (dgid, _) = peer.gid.as_chunks();
        let grh = ibv_global_route {
            dgid: [dgid[0], dgid[1]].map(u64::from_ne_bytes),
            sgid_index: port.gid_index,
            hop_limit: 64,
            traffic_class: port.traffic_class,
            ..Default::default()
        };
        let attr = ibv_qp_attr {
            ah_attr: ibv_ah_attr {
                grh,
                dlid: peer.lid,
                sl: port.service_level,
                is_global: port.ethernet.into(),
                port_num: port.number,
                ..Default::default()
            },
            path_mtu: port.mtu.min(peer.mtu.into()),
            dest_qp_num: peer.number,
            rq_psn: peer.first_packet,
            sq_psn: self.contact.first_packet,
            // A link has one direct copy under way at a time.
            max_dest_rd_atomic: 1,
            max_rd_atomic: 1,
            min_rnr_timer: if self.device.is_software() {
                SOFTWARE_NO_BUFFER_WAIT
            } else {
                NO_BUFFER_WAIT
            },
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: RETRIES,
            ..Default::default()
        };
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_contact_is_checked_when_it_is_read() {
        let contact = Contact {
            gid: [9; 16],
            number: 17,
            first_packet: 0xff_ffff,
            lid: 3,
            mtu: 5,
            ethernet: true,
        };
        assert_eq!(Contact::from_bytes(&contact.to_bytes()), Some(contact));
        assert_eq!(Contact::from_bytes(&contact.to_bytes()[..27]), None);
        for (at, byte) in [(19, 1), (23, 1), (26, 0), (26, 6), (27, 2)] {
            let mut bytes = contact.to_bytes();
            bytes[at] = byte;
            assert_eq!(Contact::from_bytes(&bytes), None, "byte {at}");
        }
    }
}
