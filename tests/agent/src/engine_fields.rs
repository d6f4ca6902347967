//! The engine's own types as fields of a record.

use selvedge_core::address::ADDRESS_BYTES;
use selvedge_core::{
    Address, AddressTableId, Atomic, AtomicOp, Binding, Change, Claim, CompletionQueueId,
    CounterId, Counts, Datatype, EndpointId, Error, Events, Flags, Key, Kind, Limit, Limits, Loss,
    Misuse, Object, OpId, Peek, PeerId, Range, ReceiveQueueId, RegionId, Registration, Rights,
    Trigger, Usage,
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

macro_rules! variants {
    ($type:ident: $($variant:ident)*) => {
        [$($type::$variant),*].into_iter()
    };
}

fn objects() -> impl Iterator<Item = Object> {
    variants!(Object: Endpoint AddressTable CompletionQueue ReceiveQueue Counter Region Operation
        Claim)
}

fn errors() -> impl Iterator<Item = Error> {
    let plain = variants!(Error: UnknownPeer BadAddress Truncated Cancelled TimedOut Closed
        UnknownKey AccessDenied KeyTaken Misaligned Unsupported NameTaken System Abandoned);
    let limits = variants!(Limit: Sends Receives Peers Connections Objects Counters Regions
        Triggers Deadlines Lists Injects InjectBytes Buffers AtomicBytes NameBytes Storage Shares
        TotalBytes AtomicBuffers Window Pieces ListPieces);
    let losses = variants!(Loss: HungUp Removed Silent Nonsense Absent Refused Version NoRoute
        NoDescriptors NoMemory TooManyPeers Failed PeerNoDescriptors PeerNoMemory PeerFailed);
    let misuses =
        variants!(Misuse: NotEnabled Enabled Flags Lengths MultiList NoRights ReadOnly Stride);
    let of_object = [Error::StaleHandle, Error::Busy, Error::Missing, Error::AlreadyBound];
    plain
        .chain(limits.flat_map(|limit| [Error::TryAgain(limit), Error::Exceeds(limit)]))
        .chain(losses.flat_map(|loss| [Error::PeerLost(loss), Error::Unreachable(loss)]))
        .chain(misuses.map(Error::Invalid))
        .chain(objects().flat_map(move |object| of_object.map(|error| error(object))))
}

fn kinds() -> impl Iterator<Item = Kind> {
    variants!(Kind: Send Receive Release Write Read Atomic Fetch CounterSet CounterAdd RemoteWrite
        RemoteRead)
}

carried_by_place!(Error, errors());
carried_by_place!(Object, objects());
carried_by_place!(Kind, kinds());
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
        _ => return None,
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

carried_by_fields!(Range, Range { key: Key(0), address: 0, len: 0 }, key address len);
carried_by_fields!(Counts, Counts { successes: 0, errors: 0 }, successes errors);
carried_by_fields!(Peek, Peek::new(PeerId::ANY), source tag claim);
carried_by_fields!(Trigger, Trigger::at(CounterId::from_bits(0), 0),
    counter threshold counts_errors);
carried_by_fields!(Atomic, Atomic { op: AtomicOp::Read, datatype: Datatype::U8, fetch: true },
    op datatype fetch);
carried_by_fields!(Registration, Registration::new(Rights::empty()),
    rights key virtual_addresses context);
carried_by_fields!(Usage, Usage::default(), sends receives unexpected chunks slots answers blocks
    nodes peers connections credit_held credit_lent);
carried_by_fields!(Limits, Limits::TINY, sends receives unexpected unexpected_bytes accesses
    share_unexpected share_bytes share_accesses peers connections objects counters regions triggers
    deadlines lists pieces injects inject_bytes);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{decode, encode};

    #[test]
    fn errors_and_limits_come_back_unchanged() {
        for error in errors() {
            assert_eq!(decode(&encode(&error)), Some(error));
        }
        assert_eq!(decode(&encode(&Limits::HOST)), Some(Limits::HOST));
    }
}
