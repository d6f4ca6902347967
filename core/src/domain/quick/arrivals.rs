//! Taking in messages that came whole in one frame, and that need no answer.

use crate::completion::Kind;
use crate::connection::{Connection, Phase};
use crate::credit::{Credit, STASH_BYTES, chunks_for};
use crate::domain::Domain;
use crate::handle::PeerId;
use crate::matching::Filter;
use crate::op::{Op, Payer, Stage};
use crate::statistics::Protocol;
use crate::storage::Run;
use crate::transport::{Frame, Header, LinkId, Transport};
use crate::wire::Envelope;
use crate::work::Flags;

impl Op {
    /// Whether it is a receive that takes `len` bytes with nothing else to do.
    #[inline(always)]
    fn takes_plainly(&self, len: usize) -> bool {
        // The two fields are adjacent, so this is one test.
        let both = u32::from(self.flags.bits()) | u32::from(self.marks.bits()) << 16;
        both & (u32::from((Flags::SILENT | Flags::MULTI).bits()) | u32::MAX << 16) == 0
            && len <= self.span.len()
    }

    /// Turns such a receive into its completion.
    #[inline(always)]
    pub(super) fn complete_with(&mut self, envelope: &Envelope, source: PeerId, len: usize) {
        self.flags |= envelope.flags;
        (self.stage, self.tag, self.data) = (Stage::Finished, envelope.tag, envelope.data);
        (self.peer, self.done) = (source, len as u64);
    }
}

impl Connection {
    /// How many messages may come before anything needs attention.
    #[inline(always)]
    fn plenty_of_envelopes(&self) -> u32 {
        if self.phase == Phase::Open {
            self.accounts[Credit::Envelopes as usize].plenty()
        } else {
            0
        }
    }
}

impl Domain<'_> {
    /// Delivers a run of a link's short messages, each into the oldest posted receive, and returns
    /// how many. All have the kind and flags of `first_word`. Everything about the link is looked
    /// up once for the run, and its receives move to their completion queue together.
    #[inline(always)]
    pub(in crate::domain) fn deliver_run(
        &mut self,
        transport: &mut impl Transport,
        link: LinkId,
        first_word: u64,
        budget: u32,
    ) -> u32 {
        let Self { connections, inboxes, ops, queues, .. } = self;
        let connection = &mut connections[link.0];
        let (source, flags) = (connection.source, Envelope::plain_flags(first_word));
        let inbox = inboxes.at(connection.inbox | u16::from(flags.contains(Flags::TAGGED)));
        let Some((posted, only_tag, only_bits)) = inbox.posted.in_line(source) else { return 0 };
        let mut run = Run::new(ops, *posted);
        let Some(&Op { queue, .. }) = run.peek() else {
            return self.keep_run(transport, link, first_word, budget);
        };
        let most = connection.plenty_of_envelopes().min(budget);
        if most == 0 {
            return 0;
        }
        let [envelopes, bytes, _] = &mut connection.accounts;
        let mut passed_over = false;
        let mut total = 0;
        let count = transport.take_short(
            link,
            most,
            #[inline(always)]
            |Header([word, tag, data]), body| {
                (word as u16 == first_word as u16 && (tag ^ only_tag) & only_bits == 0)
                    .then_some(())?;
                run.extend(
                    #[inline(always)]
                    |op| {
                        let len = body.len();
                        if !Filter::of(op).accepts(tag, source) {
                            passed_over = true;
                            return None;
                        }
                        (op.takes_plainly(len) && op.queue == queue).then_some(())?;
                        if len > STASH_BYTES {
                            let chunks = chunks_for(len as u64);
                            (bytes.plenty() >= chunks).then(|| bytes.spend_from_plenty(chunks))?;
                        }
                        total += len;
                        let buffer = op.span;
                        op.complete_with(&Envelope { flags, id: 0, tag, data }, source, len);
                        buffer.take(len).copy_from(body);
                        Some(())
                    },
                )
            },
        );
        if count == 0 {
            return if passed_over {
                self.keep_run(transport, link, first_word, budget)
            } else {
                0
            };
        }
        envelopes.spend_from_plenty(count);
        connection.meter.incoming(Protocol::Eager, count.into(), total as u64);
        run.splice(posted, &mut queues[queue.into()].finished);
        count
    }

    /// The same for messages that no receive accepts, and that fit in a slot.
    #[inline(never)]
    fn keep_run(
        &mut self,
        transport: &mut impl Transport,
        link: LinkId,
        first_word: u64,
        budget: u32,
    ) -> u32 {
        let Self { connections, inboxes, ops, index, .. } = self;
        let connection = &mut connections[link.0];
        let (source, flags) = (connection.source, Envelope::plain_flags(first_word));
        let inbox = connection.inbox | u16::from(flags.contains(Flags::TAGGED));
        let (queues, endpoint) = (inboxes.at(inbox), connection.endpoint.index() as u16);
        let most = connection.plenty_of_envelopes().min(budget);
        let count = transport.take_short(link, most, |Header([word, tag, data]), body| {
            let unexpected = word as u16 == first_word as u16
                && body.len() <= STASH_BYTES
                && queues.posted.find(ops, index, inbox, tag, source).is_none();
            let (_, op) = unexpected.then(|| ops.reuse_onto(queues.unexpected.fresh()))??;
            let (total, bits) = (body.len() as u64, body.bits());
            *op = Op {
                flags,
                tag,
                data,
                total,
                inbox,
                endpoint,
                ..Op::new(Kind::Send, Payer::Envelope)
            };
            (op.stage, op.peer, op.link) = (Stage::Fresh, source, link.0);
            (op.stash, op.done) = ([bits as u64, (bits >> 64) as u64], total);
            connection.meter.incoming(Protocol::Eager, 1, total);
            connection.meter.kept_unexpected();
            Some(())
        });
        let envelopes = &mut connection.accounts[Credit::Envelopes as usize];
        envelopes.spend_from_plenty(count);
        envelopes.hold(count);
        count
    }

    /// Delivers a whole message that needs no answer into a plain posted receive.
    #[inline(always)]
    pub(in crate::domain) fn deliver_quickly(
        &mut self,
        transport: &mut impl Transport,
        frame: &Frame,
    ) -> Option<()> {
        let envelope = Envelope::parse_plain(&frame.header)?;
        let (link, len) = (frame.link.0, frame.body.len());
        let connection = &mut self.connections[link];
        let [envelopes, bytes, _] = &mut connection.accounts;
        let chunks = chunks_for(len as u64);
        if connection.phase != Phase::Open
            || frame.rest > 0
            || envelopes.plenty() == 0
            || bytes.plenty() < chunks
        {
            return None;
        }
        let inbox = connection.inbox | u16::from(envelope.flags.contains(Flags::TAGGED));
        let (source, posted) = (connection.source, &mut self.inboxes.at(inbox).posted);
        let receive = posted.find(&mut self.ops, &mut self.index, inbox, envelope.tag, source)?;
        if !self.ops[receive].takes_plainly(len) {
            return None;
        }
        envelopes.spend_from_plenty(1);
        bytes.spend_from_plenty(chunks);
        connection.meter.incoming(Protocol::Eager, 1, len as u64);
        posted.remove(&mut self.ops, &mut self.index, receive);
        let op = &mut self.ops[receive];
        op.complete_with(&envelope, source, len);
        let (buffer, queue) = (op.span, op.queue);
        self.queues[queue.into()].finished.push(&mut self.ops, receive);
        transport.copy_out(buffer, frame.body);
        Some(())
    }
}
