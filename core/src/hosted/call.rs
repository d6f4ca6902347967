//! The calls of a domain that involve no memory, as values.

use super::record::{Field, RECORD_BYTES, decode, encode};
use crate::transport::Transport;
use crate::{
    Address, AddressTableId, Binding, Change, Claim, CompletionQueueId, CounterId, Domain,
    EndpointId, Error, Key, Object, Peek, PeerId, ReceiveQueueId, RegionId,
};

/// The bytes of a reply.
const REPLY_BYTES: usize = 128;

/// What a call has returned: a `Result` with the engine's error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply(pub [u8; REPLY_BYTES]);

carried_as!(Reply, [u8; REPLY_BYTES], |reply| Some(reply.0), |bytes| Some(Reply(bytes)));

impl Reply {
    /// The reply that holds `result`.
    pub fn of<T: Field>(result: Result<T, Error>) -> Self {
        let record = encode(&result);
        Self(core::array::from_fn(|at| record[at]))
    }

    /// Its result, unless it holds none of that type.
    pub fn result<T: Field>(&self) -> Option<Result<T, Error>> {
        let mut record = [0; RECORD_BYTES];
        record[..REPLY_BYTES].copy_from_slice(&self.0);
        decode(&record)
    }
}

enums! {
    /// A call of the domain's method of that name. The reply has what the method returns.
    Call {
        /// Opens an object, and gives the bits of its handle.
        Open(object: Object),
        /// Closes the object whose handle has these bits, or removes the region.
        Close(object: Object, bits: u64),
        /// `bind`
        Bind(endpoint: EndpointId, binding: Binding),
        /// `add_peer`
        AddPeer(table: AddressTableId, address: Address),
        /// `remove_peer`
        RemovePeer(peer: PeerId),
        /// `peer_address`
        PeerAddress(peer: PeerId),
        /// `next_loss`
        NextLoss,
        /// `cancel_context`
        CancelContext(endpoint: EndpointId, context: u64),
        /// `cancel_triggers`
        CancelTriggers(counter: Option<CounterId>),
        /// `peek`
        Peek(endpoint: EndpointId, peek: Peek),
        /// `discard`
        Discard(claim: Claim),
        /// `change_counter`
        Change(counter: CounterId, change: Change),
        /// `counts`
        Counts(counter: CounterId),
        /// `counter_outcome`, and the error count that the wait began with.
        Outcome(counter: CounterId, threshold: u64, errors: Option<u64>),
        /// `find_region`
        FindRegion(key: Key),
        /// `count_region`
        CountRegion(region: RegionId, counter: CounterId),
        /// `is_flushed`
        IsFlushed(endpoint: EndpointId),
        /// `usage`
        Usage,
        /// `limits`
        Limits,
    }
}

impl Call {
    /// Makes the call.
    pub fn make(self, domain: &mut Domain<'_>, transport: &mut impl Transport) -> Reply {
        match self {
            Self::Open(object) => Reply::of(open(domain, object)),
            Self::Close(Object::Endpoint, bits) => {
                Reply::of(domain.close_endpoint(transport, EndpointId::from_bits(bits), true))
            }
            Self::Close(object, bits) => Reply::of(close(domain, object, bits)),
            Self::Bind(endpoint, binding) => Reply::of(domain.bind(endpoint, binding)),
            Self::AddPeer(table, address) => Reply::of(domain.add_peer(table, &address)),
            Self::RemovePeer(peer) => Reply::of(domain.remove_peer(transport, peer)),
            Self::PeerAddress(peer) => Reply::of(domain.peer_address(peer)),
            Self::NextLoss => Reply::of(Ok(domain.next_loss())),
            Self::CancelContext(endpoint, context) => {
                Reply::of(Ok(domain.cancel_context(endpoint, context)))
            }
            Self::CancelTriggers(counter) => Reply::of(domain.cancel_triggers(counter)),
            Self::Peek(endpoint, peek) => Reply::of(domain.peek(endpoint, peek)),
            Self::Discard(claim) => Reply::of(domain.discard(transport, claim)),
            Self::Change(counter, change) => {
                Reply::of(domain.change_counter(transport, counter, change))
            }
            Self::Counts(counter) => Reply::of(domain.counts(counter)),
            Self::Outcome(counter, threshold, mut errors) => {
                let outcome = domain.counter_outcome(counter, threshold, &mut errors);
                Reply::of(Ok((outcome, errors.unwrap_or(0))))
            }
            Self::FindRegion(key) => Reply::of(Ok(domain.find_region(key))),
            Self::CountRegion(region, counter) => Reply::of(domain.count_region(region, counter)),
            Self::IsFlushed(endpoint) => Reply::of(Ok(domain.is_flushed(endpoint))),
            Self::Usage => Reply::of(Ok(domain.usage())),
            Self::Limits => Reply::of(Ok(*domain.limits())),
        }
    }
}

fn open(domain: &mut Domain<'_>, object: Object) -> Result<u64, Error> {
    match object {
        Object::Endpoint => domain.open_endpoint().map(EndpointId::to_bits),
        Object::AddressTable => domain.open_address_table().map(AddressTableId::to_bits),
        Object::CompletionQueue => domain.open_completion_queue().map(CompletionQueueId::to_bits),
        Object::ReceiveQueue => domain.open_receive_queue().map(ReceiveQueueId::to_bits),
        Object::Counter => domain.open_counter().map(CounterId::to_bits),
        _ => Err(Error::Unsupported),
    }
}

fn close(domain: &mut Domain<'_>, object: Object, bits: u64) -> Result<(), Error> {
    match object {
        Object::AddressTable => domain.close_address_table(AddressTableId::from_bits(bits)),
        Object::CompletionQueue => {
            domain.close_completion_queue(CompletionQueueId::from_bits(bits))
        }
        Object::ReceiveQueue => domain.close_receive_queue(ReceiveQueueId::from_bits(bits)),
        Object::Counter => domain.close_counter(CounterId::from_bits(bits)),
        Object::Region => domain.remove_region(RegionId::from_bits(bits)),
        _ => Err(Error::Unsupported),
    }
}
