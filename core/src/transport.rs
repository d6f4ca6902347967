//! The contract between the engine and whatever moves its bytes.
//!
//! A transport carries frames over links, reliably and in order, or reports the link lost. It
//! knows nothing of tags, counters or keys. The engine pulls frames and events; nothing calls up.
//! It has three parts: [`Connect`] makes and ends links, [`Carry`] moves frames over them, and
//! [`Reach`] copies to and from a peer's memory, if it can.
//!
//! The life of a link: [`Connect::connect`] and then [`Event::Opened`], or [`Event::Incoming`]
//! and then [`Connect::accept`]; frames; and exactly one [`Event::Lost`], after which the
//! engine may use its id again.

use core::marker::PhantomData;

use crate::address::Address;
use crate::error::Loss;
use crate::key::Rights;
use crate::memory::Span;

/// The length of a frame's header.
pub const HEADER_BYTES: usize = 24;
/// Every link carries a frame with a body this long.
pub const MIN_FRAME_BODY: usize = 1280;

/// A frame with a body no longer than this fits one cache line.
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
    /// Whether the frame may wait for [`Carry::flush`], to be gathered with others.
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

/// A routine that copies as [`Span::copy_from`] does, between spans that do not overlap.
pub type Copier = fn(Span, Span) -> usize;

/// A frame that has come in. It borrows its transport, so it ends before its release.
///
/// ```compile_fail
/// # use selvedge_core::transport::Carry;
/// fn stale(transport: &mut impl Carry) {
///     let frame = transport.next_frame().unwrap();
///     let link = frame.link;
///     transport.release(link);
///     frame.read(&mut [0; 8]);
/// }
/// ```
#[derive(Debug)]
pub struct Frame<'a> {
    /// The link that it came by.
    pub link: LinkId,
    /// A private copy of the header.
    pub header: Header,
    /// How much more of a segment follows its body on the stream. What the engine does not take
    /// with [`Carry::read_rest`] is offered as further frames with the same header.
    pub rest: usize,
    pub(crate) next: Next,
    body: Body,
    transport: PhantomData<&'a [u8]>,
}

/// What the engine should do after a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Ask for another.
    Ask,
    /// Ask for the [run](Carry::offer_run) that may wait behind it.
    Run,
    /// Return to the program, which has been waiting for this frame.
    Return,
}

impl Frame<'_> {
    /// A frame with this whole body; or, of a segment on a stream, as much as is at hand.
    #[inline(always)]
    pub fn new(link: LinkId, header: Header, body: Span, rest: usize) -> Self {
        Self {
            link,
            header,
            rest,
            next: Next::Ask,
            body: Body::plain(body),
            transport: PhantomData,
        }
    }

    /// Has a long body copied out by the routine that suits the transport's memory.
    #[inline(always)]
    #[must_use]
    pub fn copied_by(self, copier: Copier) -> Self {
        Self { body: Body { copier, ..self.body }, ..self }
    }

    /// Says what the engine should do after it.
    #[inline(always)]
    #[must_use]
    pub fn then(self, next: Next) -> Self {
        Self { next, ..self }
    }

    /// Ends the borrow, for a transport that passes another's frame on.
    ///
    /// # Safety
    /// The frame must not be used after its transport has released it.
    #[inline(always)]
    pub unsafe fn unbound(self) -> Frame<'static> {
        let Self {
            link, header: Header([a, b, c]), rest, next, body: Body { span, copier }, ..
        } = self;
        Frame {
            link,
            header: Header([a, b, c]),
            rest,
            next,
            body: Body { span, copier },
            transport: PhantomData,
        }
    }

    /// The length of its body.
    pub fn body_len(&self) -> usize {
        self.body.span.len()
    }

    /// Copies as much of its body as fits into `to`, and returns how much.
    pub fn read(&self, to: &mut [u8]) -> usize {
        self.body.span.read(to)
    }

    /// Its body without the borrow, so that the engine can answer a frame while it reads it. The
    /// engine drops the body before the release.
    #[inline(always)]
    pub(crate) fn body(&self) -> Body {
        self.body
    }
}

/// What is left of a frame's body.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Body {
    pub(crate) span: Span,
    copier: Copier,
}

impl Body {
    #[inline(always)]
    pub(crate) fn plain(span: Span) -> Self {
        Self { span, copier: Span::copy_from }
    }

    /// Copies as much as fits, and returns how much.
    #[inline(always)]
    pub(crate) fn copy_to(self, to: Span) -> usize {
        match self.span.len() {
            ..=SHORT_BODY if cfg!(not(target_os = "none")) => to.copy_from(self.span),
            _ => (self.copier)(to, self.span),
        }
    }

    #[inline(always)]
    pub(crate) fn skip(self, len: usize) -> Self {
        Self { span: self.span.skip(len), ..self }
    }
}

/// What a link can do, and from which length each way pays. Both of its ends must state the same `early`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkTraits {
    /// The longest body that [`Carry::send`] takes: at least [`MIN_FRAME_BODY`].
    pub frame_limit: usize,
    /// Longer messages wait for their receive before the payload moves.
    pub eager_limit: usize,
    /// Shorter payloads move faster in frames than by direct copy, and are never lent.
    pub direct_from: usize,
    /// The longest direct copy to ask for at once.
    pub copy_limit: usize,
    /// Whether a frame that was taken reaches the peer even if this side exits at once.
    pub arrives_on_send: bool,
    /// Whether a frame that [may be held](Outgoing::may_hold) ever is.
    pub gathers: bool,
    /// Whether [`Reach::revoke`] needs nothing of the peer, and leaves the link working. If not,
    /// an access that has a deadline lends no buffer.
    pub revokes: bool,
    /// Whether each side starts with the wire format's fixed first credit, so that it can send
    /// before the other has run. Otherwise the engines grant credit once the link is open.
    pub early: bool,
    /// How each side reaches the regions that the other has [leased](Reach::lease) to it.
    pub leasing: Leasing,
}

/// How leased regions are reached. Both ends of a link must state the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leasing {
    /// There are no leases.
    None,
    /// By this side's own loads and stores, with [`Reach::touch`] and [`Reach::reach`].
    Mapped,
    /// By the owner's adapter, with [`Reach::reach`]. Atomics go in frames.
    Served,
}

impl LinkTraits {
    /// A link with these limits and no special powers.
    pub const fn new(frame_limit: usize, eager_limit: usize) -> Self {
        Self {
            frame_limit,
            eager_limit,
            direct_from: 0,
            copy_limit: 1 << 20,
            arrives_on_send: false,
            gathers: true,
            revokes: false,
            early: false,
            leasing: Leasing::None,
        }
    }
}

/// Something other than a frame that happened.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event {
    /// An admitted peer wants a link. The engine's next call is [`Connect::accept`].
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
    /// A link that this side asked for is given up, since the well-known port that it dialled is
    /// on this host. Only a transport that was told its host says this, and not to the engine.
    Referred {
        /// The link, which no longer exists.
        link: LinkId,
        /// The incarnation that holds the port.
        holder: u64,
    },
    /// A link that refused a frame or a segment may have room now, or one that could not
    /// [revoke](Reach::revoke) a loan may be able to.
    Writable(LinkId),
    /// The link's direct copy has ended. After a failure the engine falls back to segments.
    Copied {
        /// The link.
        link: LinkId,
        /// Whether every byte moved.
        ok: bool,
    },
    /// The oldest `count` of the link's [started](Reached::Started) accesses have ended well.
    Reached {
        /// The link.
        link: LinkId,
        /// How many.
        count: u32,
    },
    /// All its other started accesses have stopped, each after any part of its work. The engine
    /// forgets the link's leases, and makes them again in frames. So no write may have begun behind
    /// a read that is among them.
    Unreached(LinkId),
    /// The link is gone or could not be made. Every frame that arrived has been offered, its
    /// direct copy has stopped, and the peer can no longer touch a loan.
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
    /// Under a lease, the length of the whole access, which says whether caches can hold that.
    pub part_of: u64,
}

impl CopyJob {
    /// A lone copy that is not shared.
    pub const fn new(direction: Direction, local: Span, remote: Loan) -> Self {
        Self { direction, local, remote, may_share: false, among_many: false, part_of: 0 }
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

/// The answer to [`Reach::start_copy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyStart {
    /// [`Event::Copied`] will follow.
    Started(Option<Invitation>),
    /// The engine must use segments.
    Refused,
}

/// The answer to [`Reach::lease`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leased {
    /// With the rights that the link can give, and can take back. The engine does not ask it for the
    /// others again. A mapped loan's address has the alignment of the memory.
    Made(Loan, Rights),
    /// Not this time.
    NotNow,
    /// This memory cannot be leased by any link that works as this one does.
    Never,
}

/// What [`Reach::touch`] does to a word, as one atomic step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Touch {
    /// Returns it.
    Load,
    /// Replaces it, and returns zero.
    Store(u64),
    /// Adds to it, and returns what it was.
    Add(u64),
    /// Replaces it if it is `old`, and returns what it was.
    Swap {
        /// What it must be.
        old: u64,
        /// What it becomes.
        new: u64,
    },
}

/// The answer to [`Reach::reach`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reached {
    /// Every byte has moved.
    Done,
    /// [`Event::Reached`], [`Event::Unreached`] or [`Event::Lost`] will follow. Started accesses
    /// take effect in order.
    Started,
    /// [`Event::Writable`], or one of those, will follow.
    NoRoom,
    /// This access must go in frames.
    NotNow,
    /// The lease has ended, and so may the link's others.
    Void {
        /// Whether some of the bytes may have moved.
        has_begun: bool,
    },
}

/// Moves frames between endpoints. Whatever has the three parts is one.
pub trait Transport: Connect + Carry + Reach {}

impl<T: Connect + Carry + Reach + ?Sized> Transport for T {}

/// Makes and ends links, and tells what has happened to them.
///
/// # Safety
/// [`Event::Copied`] and [`Event::Lost`] give memory back, so they must be true.
pub unsafe trait Connect {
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

    /// The next event of any link.
    fn next_event(&mut self) -> Option<Event>;

    /// Whether asking for one is worth the call.
    #[inline(always)]
    fn may_have_events(&self) -> bool {
        true
    }
}

/// Moves frames over open links.
///
/// # Safety
/// An implementation must not use a [`Span`] after the call that passed it returns, and writes only
/// to that of [`read_rest`](Self::read_rest). A frame's body must stay valid until the next call of
/// `next_frame`, `read_rest`, `release` or [`Connect::next_event`], whatever else is called.
pub unsafe trait Carry {
    /// Takes a whole frame, or returns false; then [`Event::Writable`] or [`Event::Lost`] follows.
    fn send(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool;

    /// Takes as much of the non-empty `body` as suits, as one frame that may wait for a flush,
    /// and returns how much. Zero is a refusal, as in [`send`](Self::send). Only these frames may
    /// arrive in pieces.
    fn send_segment(&mut self, link: LinkId, header: Header, body: Span) -> usize;

    /// Sends whatever is being held back. Called often, so it must be cheap when there is nothing.
    fn flush(&mut self) {}

    /// The next frame of any link. The engine releases it before asking for another.
    fn next_frame(&mut self) -> Option<Frame<'_>>;

    /// Reads what has come of the current frame's [`rest`](Frame::rest) straight into `to`, which
    /// is no longer than that rest, without waiting. Returns how much.
    fn read_rest(&mut self, link: LinkId, to: Span) -> usize {
        let _ = (link, to);
        0
    }

    /// The engine is done with the current frame.
    fn release(&mut self, link: LinkId);

    /// After a frame that said [`Next::Run`]: offers `take` up to `most` whole frames that wait on
    /// the same link, until it declines one, and returns how many it accepted. Those are released,
    /// and so is one in which `take` panics. This spares each frame the search for its link.
    fn offer_run(&mut self, link: LinkId, most: u32, take: impl FnMut(Frame<'_>) -> bool) -> u32
    where
        Self: Sized,
    {
        let _ = (link, most, take);
        0
    }

    /// How many packets an open link has sent again, if the transport can tell.
    fn retransmissions(&self, link: LinkId) -> u64 {
        let _ = link;
        0
    }
}

/// Copies straight to and from a peer's memory. With no method of its own, a transport never does.
///
/// # Safety
/// An implementation uses the spans that it is given only for the time that each method states,
/// and writes only to those that are destinations.
pub unsafe trait Reach {
    /// Lets the peer copy out of `span` (it will pull) or into it (it will push), until
    /// [`reclaim`](Self::reclaim), [`revoke`](Self::revoke) or [`Event::Lost`]. `None` if it
    /// cannot be lent.
    fn lend(&mut self, link: LinkId, span: Span, peer_will: Direction) -> Option<Loan> {
        let _ = (link, span, peer_will);
        None
    }

    /// The peer has finished with a loan.
    fn reclaim(&mut self, link: LinkId, loan: Loan) {
        let _ = (link, loan);
    }

    /// Takes a loan back though the peer has not finished with it, and says whether it is back:
    /// the peer can then neither change the bytes nor learn what they become. If not, the engine
    /// asks again after [`Event::Writable`], until the peer answers or the link is lost. The peer's
    /// copies of the link's other loans may fail.
    fn revoke(&mut self, link: LinkId, loan: Loan) -> bool {
        let _ = (link, loan);
        false
    }

    /// Has the link's direct copy end soon, well or not, whatever the invited peer does.
    fn stop_copy(&mut self, link: LinkId) {
        let _ = link;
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

    /// Lets the peer reach all of `span` with these `rights`, until
    /// [`end_leases`](Self::end_leases) is true of `region`, a number that no other live span has.
    fn lease(&mut self, link: LinkId, region: u32, span: Span, rights: Rights) -> Leased {
        let _ = (link, region, span, rights);
        Leased::Never
    }

    /// Ends the leases of `region` on every link, and says whether no peer can touch `span` any
    /// more, even one that is stopped. If not, the engine asks again. Other leases and loans of
    /// those links may end too.
    fn end_leases(&mut self, region: u32, span: Span) -> bool {
        let _ = (region, span);
        true
    }

    /// Touches the aligned word of `len` bytes, which is 1, 2, 4 or 8, at `place` in a mapped lease.
    /// `None`, with nothing done, if the lease has ended. The place is untrusted.
    fn touch(&mut self, link: LinkId, place: Loan, len: usize, touch: Touch) -> Option<u64> {
        let _ = (link, place, len, touch);
        None
    }

    /// Copies to or from a lease. An empty pull asks only whether the lease stands.
    fn reach(&mut self, link: LinkId, job: &CopyJob) -> Reached {
        let _ = (link, job);
        Reached::NotNow
    }

    /// Has the link's started accesses end soon, well or not, whatever the peer does.
    fn stop_reaching(&mut self, link: LinkId) {
        let _ = link;
    }
}
