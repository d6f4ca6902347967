//! The engine's own types as fields of a record.

use super::record::{Field, Reader, Writer};
use crate::address::ADDRESS_BYTES;
use crate::collective::{Collective, Element, Failure, ReduceOp};
use crate::link::handshake::JobKey;
use crate::{
    Action, Address, AddressTableId, Atomic, AtomicOp, Binding, CardFault, Change, Claim,
    Completion, CompletionQueueId, CounterId, Counts, Datatype, Effect, EndpointId, Error, Events,
    Flags, Key, Kind, Limit, Limits, Loss, Misuse, Object, OpId, Peek, Peeked, PeerId, PeerLost,
    Range, ReceiveQueueId, RegionId, Registration, Rights, Trigger, Usage, Work,
};

/// Carries a value as its place among `$all`.
macro_rules! carried_by_place {
    ($type:ty, $all:expr) => {
        carried_as!(
            $type,
            u8,
            |value| $all.position(|other| other == value)?.try_into().ok(),
            |place| $all.nth(place.into())
        );
    };
}

macro_rules! carried_as_bits {
    ($($handle:ty),*) => {$(
        carried_as!($handle, u64, |id| Some(id.to_bits()), |bits| Some(Self::from_bits(bits)));
    )*};
}

/// Lists an enum's plain variants. It does not compile unless `$others` covers the rest.
macro_rules! variants {
    ($type:ident: $($variant:ident)* $(, $others:pat)?) => {{
        let _ = |it| match it { $($type::$variant)|* $(| $others)? => () };
        [$($type::$variant),*].into_iter()
    }};
}

fn objects() -> impl Iterator<Item = Object> {
    variants!(Object: Endpoint AddressTable CompletionQueue ReceiveQueue Counter Region Operation
        Claim Group)
}

/// Their places are part of the queues' format.
fn errors() -> impl Iterator<Item = Error> {
    use Error::*;
    let plain = variants!(Error: UnknownPeer BadAddress Truncated NoMessage Cancelled TimedOut
        Closed UnknownKey AccessDenied KeyTaken Misaligned Unsupported CounterErrors NameTaken
        BadSetting System Abandoned Unanswered,
        TryAgain(_) | Exceeds(_) | PeerLost(_) | Unreachable(_) | Invalid(_) | CardLost(_)
            | StaleHandle(_) | Busy(_) | Missing(_) | AlreadyBound(_));
    let limits = variants!(Limit: Sends Receives Peers Connections Objects Counters Regions
        Triggers Deadlines Lists Injects InjectBytes Buffers AtomicBytes NameBytes Storage Shares
        TotalBytes AtomicBuffers Window Unexpected UnexpectedBytes QuestionBytes ReplyBytes
        LongHostNames Pieces ListPieces CardMemory Groups Members);
    let losses = variants!(Loss: HungUp Removed Silent Nonsense Absent Refused Version NoRoute
        NoDescriptors NoMemory TooManyPeers Failed PeerNoDescriptors PeerNoMemory PeerFailed NoHost);
    let misuses = variants!(Misuse: NotEnabled Enabled Flags Lengths MultiList NoRights ReadOnly
        NotAFuture Inherited Stride Rank Arrays Mismatch OutOfReach);
    let of_object = [StaleHandle, Busy, Missing, AlreadyBound];
    plain
        .chain(limits.flat_map(|limit| [TryAgain(limit), Exceeds(limit)]))
        .chain(losses.flat_map(|loss| [PeerLost(loss), Unreachable(loss)]))
        .chain(misuses.map(Invalid))
        .chain(objects().flat_map(move |object| of_object.map(|error| error(object))))
        .chain(variants!(CardFault: Reset Silent Nonsense Dma).map(CardLost))
}

fn kinds() -> impl Iterator<Item = Kind> {
    variants!(Kind: Send Receive Release Write Read Atomic Fetch CounterSet CounterAdd RemoteWrite
        RemoteRead)
}

carried_by_place!(Error, errors());
carried_by_place!(Object, objects());
carried_by_place!(Kind, kinds());
carried_by_place!(Effect, variants!(Effect: Taken None MayHave StillMay));
carried_by_place!(ReduceOp, ReduceOp::ALL.into_iter());
carried_by_place!(Element, Element::ALL.into_iter());
carried_by_place!(AtomicOp, AtomicOp::ALL.iter().copied());
carried_by_place!(Datatype, Datatype::ALL.iter().copied());

carried_as_bits!(EndpointId, AddressTableId, PeerId, CompletionQueueId, ReceiveQueueId);
carried_as_bits!(CounterId, RegionId, OpId, Claim);

carried_as!(Key, u64, |key| Some(key.0), |bits| Some(Key(bits)));
carried_as!(Flags, u16, |flags| Some(flags.bits()), Flags::from_bits);
carried_as!(Rights, u8, |rights| Some(rights.bits()), Rights::from_bits);
carried_as!(Address, [u8; ADDRESS_BYTES], |address| Some(*address.as_bytes()), |bytes| {
    Address::from_bytes(&bytes).ok()
});
carried_as!(
    Change,
    (u8, u64),
    |change| Some(match change {
        Change::Add(count) => (0, count),
        Change::Set(count) => (1, count),
        Change::AddErrors(count) => (2, count),
        Change::SetErrors(count) => (3, count),
    }),
    |(place, count)| {
        let changes = [Change::Add, Change::Set, Change::AddErrors, Change::SetErrors];
        changes.get(usize::from(place)).map(|change| change(count))
    }
);
carried_as!(
    Binding,
    ((u8, u8), u64),
    |binding| Some(match binding {
        Binding::Peers(table) => ((0, 0), table.to_bits()),
        Binding::SendCompletions(queue) => ((1, 0), queue.to_bits()),
        Binding::ReceiveCompletions(queue) => ((2, 0), queue.to_bits()),
        Binding::Receives(queue) => ((3, 0), queue.to_bits()),
        Binding::Counter(counter, events) => ((4, events.bits()), counter.to_bits()),
    }),
    |((place, events), bits)| Some(match place {
        0 => Binding::Peers(AddressTableId::from_bits(bits)),
        1 => Binding::SendCompletions(CompletionQueueId::from_bits(bits)),
        2 => Binding::ReceiveCompletions(CompletionQueueId::from_bits(bits)),
        3 => Binding::Receives(ReceiveQueueId::from_bits(bits)),
        4 => Binding::Counter(CounterId::from_bits(bits), Events::from_bits(events)?),
        _ => return None,
    })
);

carried_as!(JobKey, [u8; 32], |key| Some(key.bytes()), |bytes| Some(JobKey::from_random(bytes)));
carried_as!(
    Collective,
    ((u8, ReduceOp), u32),
    |what| Some(match what {
        Collective::Barrier => ((0, ReduceOp::Min), 0),
        Collective::Broadcast(root) => ((1, ReduceOp::Min), root),
        Collective::Reduce(op, root) => ((2, op), root),
        Collective::Allreduce(op) => ((3, op), 0),
        Collective::Allgather => ((4, ReduceOp::Min), 0),
        Collective::ReduceScatter(op) => ((5, op), 0),
        Collective::AllToAll => ((6, ReduceOp::Min), 0),
    }),
    |((place, op), root)| {
        use Collective::*;
        let all = [Barrier, Broadcast(root), Reduce(op, root), Allreduce(op), Allgather];
        all.into_iter().chain([ReduceScatter(op), AllToAll]).nth(place.into())
    }
);

impl Field for PeerLost {
    fn put(&self, to: &mut Writer<'_>) -> Option<()> {
        ((self.peer, self.error), self.address).put(to)
    }

    fn get(from: &mut Reader<'_>) -> Option<Self> {
        Field::get(from).map(|((peer, error), address)| Self { peer, address, error })
    }
}

carried_by_fields!(Completion,
    Completion::failed(&Work::new(Action::Send, EndpointId::NONE, PeerId::ANY, &[]), Error::Closed),
    context kind flags status effect len cut_off offset tag data peer);
carried_by_fields!(Failure, Failure::cancelled(0), member cause);
carried_by_fields!(Peeked, Peeked { source: PeerId::ANY, tag: 0, data: None, len: 0, claim: None },
    source tag data len claim);
carried_by_fields!(Range, Range { key: Key(0), address: 0, len: 0 }, key address len);
carried_by_fields!(Counts, Counts { successes: 0, errors: 0 }, successes errors);
carried_by_fields!(Peek, Peek::new(PeerId::ANY), source tag claim);
carried_by_fields!(Trigger, Trigger::at(CounterId::from_bits(0), 0),
    counter threshold counts_errors);
carried_by_fields!(Atomic, Atomic { op: AtomicOp::Read, datatype: Datatype::U8, fetch: true },
    op datatype fetch);
carried_by_fields!(Registration, Registration::new(Rights::empty()),
    rights key virtual_addresses context);
carried_by_fields!(Usage, Usage { sends: 0, ..Usage::default() }, sends receives unexpected chunks slots answers blocks
    nodes peers connections credit_held credit_lent);
carried_by_fields!(Limits, Limits::TINY, sends receives unexpected unexpected_bytes accesses
    share_unexpected share_bytes share_accesses peers connections objects counters regions triggers
    deadlines lists pieces injects inject_bytes);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hosted::record::{decode, encode};

    #[test]
    fn errors_and_limits_come_back_unchanged() {
        for error in errors() {
            assert_eq!(decode(&encode(&error)), Some(error));
        }
        assert_eq!(decode(&encode(&Limits::HOST)), Some(Limits::HOST));
    }
}
