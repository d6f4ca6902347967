//! The names of a domain's objects. A handle to an object that is gone is an error, never another
//! object. So is a handle of another domain.

use crate::storage::Handle;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub(crate) Handle);

        impl $name {
            /// A small number that no other live object of this kind has, for side tables.
            #[inline(always)]
            pub const fn index(self) -> u32 {
                self.0.index()
            }

            /// The handle as an integer, to pass through C.
            #[inline(always)]
            pub const fn to_bits(self) -> u64 {
                self.0.0
            }

            /// The handle that [`to_bits`](Self::to_bits) gave this integer for.
            #[inline(always)]
            pub const fn from_bits(bits: u64) -> Self {
                Self(Handle(bits))
            }
        }
    )*};
}

handles! {
    /// An endpoint.
    EndpointId,
    /// A table of peers.
    AddressTableId,
    /// An entry of an address table.
    PeerId,
    /// A queue of completions.
    CompletionQueueId,
    /// A pair of posted and unexpected queues, which endpoints may share.
    ReceiveQueueId,
    /// A counter.
    CounterId,
    /// A memory region, as its owner names it.
    RegionId,
    /// An operation, from its posting until its completion is read.
    OpId,
    /// An unexpected message that has been set aside for one receive.
    Claim,
}

impl PeerId {
    /// As a receive's source: any peer.
    pub const ANY: Self = Self(Handle::NONE);
}

impl EndpointId {
    /// No endpoint, for work that needs none.
    pub const NONE: Self = Self(Handle::NONE);
}

impl OpId {
    /// What posting returns for silent work that has already succeeded.
    pub const NONE: Self = Self(Handle::NONE);
}
