//! The contract between the engine and whatever moves its bytes.
//!
//! A transport carries frames over links, reliably and in order, or reports the link lost. It
//! knows nothing of tags, counters or keys. The engine pulls frames and events; nothing calls up.
//!
//! The life of a link: [`Transport::connect`] and then [`Event::Opened`], or [`Event::Incoming`]
//! and then [`Transport::accept`]; frames; and exactly one [`Event::Lost`], after which the
//! engine may use its id again.

use crate::address::Address;
use crate::error::Loss;
use crate::memory::Span;

/// The length of a frame's header.
pub const HEADER_BYTES: usize = 24;
/// Every link carries a frame with a body this long.
pub const MIN_FRAME_BODY: usize = 1280;

/// A frame with a body no longer than this fits one cache line, and may take a shortcut.
pub const SHORT_BODY: usize = 32;

/// A link. The engine picks ids densely from zero, below its limit of connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkId(pub u32);

/// An endpoint as transports see it: the place where links start and arrive. Dense from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortId(pub u32);

/// A frame's header, opaque to transports: three words, little-endian on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header(pub [u64; 3]);

impl Header {
    /// The wire form.
    #[inline(always)]
    pub fn to_bytes(self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        for (to, word) in bytes.chunks_exact_mut(8).zip(self.0) {
            to.copy_from_slice(&word.to_le_bytes());
        }
        bytes
    }

    /// Reads the wire form.
    #[inline(always)]
    pub fn from_bytes(bytes: &[u8; HEADER_BYTES]) -> Self {
        let (words, _) = bytes.as_chunks::<8>();
        Self([words[0], words[1], words[2]].map(u64::from_le_bytes))
    }
}

/// A frame on its way out. Its body is `prefix` followed by `spans`.
#[derive(Clone, Copy, Debug)]
pub struct Outgoing<'a> {
    /// The header.
    pub header: Header,
    /// The start of the body.
    pub prefix: &'a [u8],
    /// The rest of the body.
    pub spans: &'a [Span],
    /// Whether the frame may wait for [`Transport::flush`], to be gathered with others.
    pub may_hold: bool,
}

impl Outgoing<'_> {
    /// The body's length, which is at most the link's [`LinkTraits::frame_limit`].
    #[inline(always)]
    pub fn body_len(&self) -> usize {
        self.spans.iter().fold(self.prefix.len(), |len, span| len + span.len())
    }

    /// Copies the body into `to`, using `copy` for each span.
    #[inline(always)]
    pub fn write_body(&self, to: Span, copy: impl Fn(Span, Span) -> usize) {
        let mut at = to.write(self.prefix);
        for &span in self.spans {
            at += copy(to.skip(at), span);
        }
    }
}

/// A frame that has come in. `body` stays valid until [`Transport::release`].
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// The link that it came by.
    pub link: LinkId,
    /// A private copy of the header.
    pub header: Header,
    /// The whole body; or, of a segment on a stream, as much as is at hand.
    pub body: Span,
    /// How much more of a segment follows `body` on the stream. What the engine does not take
    /// with [`Transport::read_rest`] is offered as further frames with the same header.
    pub rest: usize,
}

/// What a transport can tell of its next frame at no cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ready {
    /// There is none; or, just after a frame, none that is worth looking for in this round.
    Nothing,
    /// It is short, comes by this link, and its header seems to start with this word.
    Short(LinkId, u64),
    /// The same, and it was waited for, so it is handed over without a look for another.
    Awaited(LinkId, u64),
    /// Only [`Transport::next_frame`] can tell.
    Ask,
}

/// What a link can carry. Both of its ends must state the same `early`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkTraits {
    /// The longest body that [`Transport::send`] takes: at least [`MIN_FRAME_BODY`].
    pub frame_limit: usize,
    /// Longer messages wait for their receive before the payload moves.
    pub eager_limit: usize,
    /// The longest direct copy to ask for at once.
    pub copy_limit: usize,
    /// Whether a frame that was taken reaches the peer even if this side exits at once.
    pub arrives_on_send: bool,
    /// Whether each side starts with the wire format's fixed first credit, so that it can send
    /// before the other has run. Otherwise the engines grant credit once the link is open.
    pub early: bool,
}

impl LinkTraits {
    /// A link with these limits and no special powers.
    pub const fn new(frame_limit: usize, eager_limit: usize) -> Self {
        Self { frame_limit, eager_limit, copy_limit: 1 << 20, arrives_on_send: false, early: false }
    }
}

/// Something other than a frame that happened.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event {
    /// An admitted peer wants a link. The engine's next call is [`Transport::accept`].
    Incoming {
        /// The endpoint that it reached.
        port: PortId,
        /// The peer's exact address.
        address: Address,
        /// What the link can carry.
        traits: LinkTraits,
    },
    /// A link that this side asked for is open. No frame comes by it before this.
    Opened {
        /// The link.
        link: LinkId,
        /// The peer's exact address.
        address: Address,
        /// What the link can carry.
        traits: LinkTraits,
    },
    /// A link that refused a frame or a segment may have room now.
    Writable(LinkId),
    /// The link's direct copy has ended. After a failure the engine falls back to segments.
    Copied {
        /// The link.
        link: LinkId,
        /// Whether every byte moved.
        ok: bool,
    },
    /// The link is gone or could not be made. Every frame that arrived has been offered, its
    /// direct copy has stopped, and the peer can no longer write to a loan.
    Lost(LinkId, Loss),
}

/// A buffer lent to the peer for direct copy, in terms that only the transport understands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loan {
    /// Where it starts. The engine adds an offset to name a later byte.
    pub address: u64,
    /// What the transport needs beside the address.
    pub key: u64,
}

/// Which way a direct copy goes, seen from the side that makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the loan into local memory.
    Pull,
    /// From local memory into the loan.
    Push,
}

/// A direct copy. A link has at most one under way.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CopyJob {
    /// Which way the bytes go.
    pub direction: Direction,
    /// The local side, valid until the copy is reported done or the link lost.
    pub local: Span,
    /// The peer's side, as the peer described it: untrusted.
    pub remote: Loan,
    /// Whether the peer may be invited to write into `local`. Never so for a region.
    pub may_share: bool,
    /// Whether it starts one of a stream of transfers, which segments may move faster.
    pub among_many: bool,
}

impl CopyJob {
    /// A lone copy that is not shared.
    pub const fn new(direction: Direction, local: Span, remote: Loan) -> Self {
        Self { direction, local, remote, may_share: false, among_many: false }
    }
}

/// Asks the sender to do part of a pull. The engine only relays it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Invitation {
    /// Where the bytes go.
    pub loan: Loan,
    /// Which copy this is.
    pub ticket: u32,
}

/// The answer to [`Transport::start_copy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyStart {
    /// [`Event::Copied`] will follow.
    Started(Option<Invitation>),
    /// The engine must use segments.
    Refused,
}

/// Moves frames between endpoints.
///
/// # Safety
/// An implementation must not use a [`Span`] after the call that passed it returns, except those
/// of [`lend`](Self::lend) and [`start_copy`](Self::start_copy) for the time that they state; and
/// it writes only to spans that are passed as destinations.
///
/// The methods are for the engine to call. Another caller takes on the duties of [`Span::new`]:
/// it must not use a frame's body after [`release`](Self::release), or after the transport is gone.
pub unsafe trait Transport {
    /// Starts a link from `port` to `address`. Returning traits lets the engine send at once,
    /// before [`Event::Opened`]; they must then be `early`. After an error the link does not exist.
    ///
    /// A well-known address is retried until the connect timeout. When both sides connect at
    /// once, the transport should join the two attempts into the link that each side asked for.
    fn connect(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
    ) -> Result<Option<LinkTraits>, Loss>;

    /// Answers the last [`Event::Incoming`] with the id of the now open link, or refuses it.
    fn accept(&mut self, link: Option<LinkId>);

    /// Ends a link. Frames already taken are still delivered, for a bounded time, and then
    /// [`Event::Lost`] follows. Called at most once, possibly while a frame is unreleased.
    fn close(&mut self, link: LinkId);

    /// Takes a whole frame, or returns false; then [`Event::Writable`] or [`Event::Lost`] follows.
    fn send(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool;

    /// Takes as much of the non-empty `body` as suits, as one frame that may wait for a flush,
    /// and returns how much. Zero is a refusal, as in [`send`](Self::send). Only these frames may
    /// arrive in pieces.
    fn send_segment(&mut self, link: LinkId, header: Header, body: Span) -> usize;

    /// Sends whatever is being held back. Called often, so it must be cheap when there is nothing.
    fn flush(&mut self) {}

    /// The next frame of any link. The engine releases it before asking for another.
    fn next_frame(&mut self) -> Option<Frame>;

    /// Reads what has come of the current frame's [`rest`](Frame::rest) straight into `to`, which
    /// is no longer than that rest, without waiting. Returns how much.
    fn read_rest(&mut self, link: LinkId, to: Span) -> usize {
        let _ = (link, to);
        0
    }

    /// The engine is done with the current frame.
    fn release(&mut self, link: LinkId);

    /// The next event of any link.
    fn next_event(&mut self) -> Option<Event>;

    /// Lets the peer copy out of `span` (it will pull) or into it (it will push), until
    /// [`reclaim`](Self::reclaim) or [`Event::Lost`]. `None` when segments are the better way.
    fn lend(&mut self, link: LinkId, span: Span, peer_will: Direction) -> Option<Loan> {
        let _ = (link, span, peer_will);
        None
    }

    /// The peer has finished with a loan.
    fn reclaim(&mut self, link: LinkId, loan: Loan) {
        let _ = (link, loan);
    }

    /// Starts a direct copy.
    fn start_copy(&mut self, link: LinkId, job: &CopyJob) -> CopyStart {
        let _ = (link, job);
        CopyStart::Refused
    }

    /// Writes some of `from` to the peer that sent `invitation`, before returning.
    fn help(&mut self, link: LinkId, invitation: Invitation, from: Span) {
        let _ = (link, invitation, from);
    }

    /// How many packets an open link has sent again, if the transport can tell.
    fn retransmissions(&self, link: LinkId) -> u64 {
        let _ = link;
        0
    }

    /// A shortcut for [`send`](Self::send), of a frame whose body is `prefix` and then `body`, and
    /// that leaves at once. False means only that nothing has happened.
    #[inline(always)]
    fn send_short(&mut self, link: LinkId, header: Header, prefix: &[u8], body: Span) -> bool {
        let _ = (link, header, prefix, body);
        false
    }

    /// A shortcut for [`next_frame`](Self::next_frame), asked before it.
    #[inline(always)]
    fn ready(&mut self) -> Ready {
        Ready::Ask
    }

    /// A shortcut for reading and releasing up to `most` short frames of a link that is
    /// [`Ready::Short`] or [`Ready::Awaited`], until `take` declines one. Returns how many it took.
    #[inline(always)]
    fn take_short(
        &mut self,
        link: LinkId,
        most: u32,
        take: impl FnMut(Header, Span) -> Option<()>,
    ) -> u32
    where
        Self: Sized,
    {
        let _ = (link, most, take);
        0
    }

    /// Copies out of a frame's body, as [`Span::copy_from`] does, with the routine that suits
    /// this transport's memory.
    #[inline(always)]
    fn copy_out(&self, to: Span, from: Span) -> usize {
        to.copy_from(from)
    }
}
