//! Looking at unexpected messages, and throwing them away.

use super::Domain;
use crate::error::Error;
use crate::handle::{Claim, EndpointId, PeerId};
use crate::matching::{Filter, Message, Stored};

use crate::protocol::eager;
use crate::request::Payer;
use crate::transport::Transport;
use crate::work::{Flags, Kind};

/// What to look for among unexpected messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peek {
    /// The source, or [`PeerId::ANY`].
    pub source: PeerId,
    /// The tag and the bits of it to ignore, or `None` for an untagged message.
    pub tag: Option<(u64, u64)>,
    /// Whether to set the message aside, so that only its [`Claim`] can take it.
    pub claim: bool,
}

impl Peek {
    /// Looks for an untagged message from one peer, or from [`PeerId::ANY`], and leaves it there.
    pub const fn new(source: PeerId) -> Self {
        Self { source, tag: None, claim: false }
    }

    /// Looks for a message with this tag.
    #[must_use]
    pub fn tag(self, tag: u64) -> Self {
        Self { tag: Some((tag, self.tag.unwrap_or_default().1)), ..self }
    }

    /// Looks for a tagged message, and does not compare these bits of the tag.
    #[must_use]
    pub fn ignore(self, bits: u64) -> Self {
        Self { tag: Some((self.tag.unwrap_or_default().0, bits)), ..self }
    }

    /// Sets the message aside, so that only its [`Claim`] can take it.
    #[must_use]
    pub fn claim(self) -> Self {
        Self { claim: true, ..self }
    }
}

/// An unexpected message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peeked {
    /// Its source.
    pub source: PeerId,
    /// Its tag.
    pub tag: u64,
    /// Its remote data.
    pub data: Option<u64>,
    /// Its length.
    pub len: u64,
    /// If it was claimed, the handle to receive or discard it by.
    pub claim: Option<Claim>,
}

impl Domain<'_> {
    /// The oldest message that a receive posted now would take.
    pub fn peek(&mut self, endpoint: EndpointId, peek: Peek) -> Result<Option<Peeked>, Error> {
        self.peek_in(endpoint, peek, peek.tag.is_some())
    }

    /// As [`peek`](Self::peek), among the tagged messages or among the others.
    pub(crate) fn peek_in(
        &mut self,
        endpoint: EndpointId,
        peek: Peek,
        is_tagged: bool,
    ) -> Result<Option<Peeked>, Error> {
        let (endpoint, mut source) = (self.endpoints.enabled(endpoint)?, peek.source);
        if source != PeerId::ANY {
            let peer = Some(self.peers.get(source)?).filter(|peer| peer.table == endpoint.table);
            source = peer.ok_or(Error::UnknownPeer)?.source();
        }
        let (inbox, (tag, ignore)) =
            (endpoint.inbox | u16::from(is_tagged), peek.tag.unwrap_or_default());
        Ok(self.matcher.find_message(inbox, &Filter { tag, ignore, source }).map(|message| {
            let claim = peek.claim.then(|| self.matcher.claim(message));
            self.peeked(message, claim)
        }))
    }

    /// The message that a peek claimed.
    #[doc(hidden)]
    pub fn peek_claimed(&self, claim: Claim) -> Result<Peeked, Error> {
        Ok(self.peeked(self.matcher.claimed(claim)?, Some(claim)))
    }

    /// Puts what a peek found on an endpoint's queue, as a receive of the message's whole length
    /// or one that failed with [`Error::NoMessage`]. No counter rises.
    #[doc(hidden)]
    pub fn report_peek(
        &mut self,
        endpoint: EndpointId,
        context: u64,
        tagged: bool,
        found: Option<Peeked>,
    ) -> Result<(), Error> {
        let queue = self.endpoints.enabled(endpoint)?.receive_queue;
        let index = self.ops.requests.insert(Kind::Receive, Payer::Program)?;
        let (request, detail) = self.ops.requests.open(index);
        (request.context, request.queue) = (context, queue);
        request.flags = if tagged { Flags::TAGGED } else { Flags::empty() };
        if let Some(Peeked { source, tag, data, len, .. }) = found {
            let flags = data.map_or(Flags::empty(), |_| Flags::DATA);
            eager::address(request, flags, tag, data.unwrap_or(0), source);
            detail.transfer.done = len;
        }

        self.ops.finish(index, found.map(drop).ok_or(Error::NoMessage));
        Ok(())
    }

    /// Throws a claimed message away. Its sender sees it as received.
    pub fn discard(&mut self, transport: &mut impl Transport, claim: Claim) -> Result<(), Error> {
        let message = self.matcher.claimed(claim)?;
        self.receiver(transport).discard(message);
        self.settle();
        transport.flush();
        Ok(())
    }

    /// Drops an endpoint's unclaimed messages, and returns how many. A send that waits for one fails
    /// with [`Error::Abandoned`]. `is_wanted` is told whether each is tagged, and may keep it.
    pub(crate) fn drop_strays(
        &mut self,
        transport: &mut impl Transport,
        endpoint: EndpointId,
        is_wanted: &mut dyn FnMut(&Self, bool, Peeked) -> bool,
    ) -> u32 {
        let (Ok(first), mut count) = (self.endpoints.enabled(endpoint).map(|it| it.inbox), 0)
        else {
            return 0;
        };
        for list in [first, first + 1].map(|inbox| self.matcher.unclaimed(inbox)).as_flattened() {
            let mut next = list.first();
            while let Some(index) = next {
                let lines = self.matcher.messages.lines();
                let is_tagged = lines[index].flags().contains(Flags::TAGGED);
                next = lines.after(index);
                // One whose parts are still coming goes once it is whole.
                let rest = self.matcher.messages.rest(index);
                let has_come = rest.is_whole() || matches!(rest.stored, Stored::AtSender(_));
                if has_come && !is_wanted(self, is_tagged, self.peeked(index, None)) {
                    self.receiver(transport).refuse(index, Error::Abandoned);
                    count += 1;
                }
            }
        }
        transport.flush();
        count
    }

    fn peeked(&self, index: u32, claim: Option<Claim>) -> Peeked {
        let message @ Message { source, tag, data, .. } = self.matcher.messages.lines()[index];
        let data = message.flags().contains(Flags::DATA).then_some(data);
        Peeked { source, tag, data, len: self.matcher.messages.rest(index).total, claim }
    }
}
