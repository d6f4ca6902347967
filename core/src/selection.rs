//! The one table that picks a protocol. A link publishes what it can do and from which length that
//! pays; the table is made from that when the link opens.

use crate::hint::BULK;
use crate::key::Rights;
use crate::transport::{Leasing, LinkTraits};
use crate::wire::Prefix;
use crate::work::Kind;

/// How an operation's payload travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// In its first frame.
    Whole,
    /// In the frames right behind that.
    Parts,
    /// As segments, once the other side has asked for them.
    Segments,
    /// By the other side's direct copy, from or to a loan.
    Direct,
}

/// The kind of memory that a payload is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Memory {
    /// One buffer of the program's own.
    Lendable,
    /// A list, a bounce buffer, or what the link would not lend.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Table {
    /// The longest message that goes whole.
    pub(crate) whole: usize,
    eager: usize,
    whole_access: usize,
    direct_from: usize,
    /// The longest direct copy to ask for at once.
    pub(crate) copy_limit: usize,
    /// A frame that the link has taken survives this side's exit.
    pub(crate) arrives_on_send: bool,
    /// A frame that the link has taken may wait for a flush.
    pub(crate) gathers: bool,
    /// A loan can be taken back from a stopped peer, at no harm to the link.
    pub(crate) revokes: bool,
    pub(crate) leasing: Leasing,
    /// The rights that the link has never refused to lease.
    pub(crate) lease_rights: Rights,
}

impl Table {
    pub(crate) const fn of(traits: &LinkTraits) -> Self {
        let &LinkTraits { frame_limit, eager_limit, direct_from, copy_limit, .. } = traits;
        Self {
            whole: if frame_limit < eager_limit { frame_limit } else { eager_limit },
            eager: eager_limit,
            whole_access: frame_limit.saturating_sub(Prefix::LONGEST),
            direct_from,
            copy_limit,
            arrives_on_send: traits.arrives_on_send,
            gathers: traits.gathers,
            revokes: traits.revokes,
            leasing: if BULK { traits.leasing } else { Leasing::None },
            lease_rights: match traits.leasing {
                Leasing::Mapped | Leasing::Served if BULK => Rights::all(),
                _ => Rights::empty(),
            },
        }
    }

    /// Whether a message of this length goes eagerly when there is room for it.
    pub(crate) fn may_be_eager(&self, len: u64) -> bool {
        len <= self.eager as u64
    }

    /// Whether to lend one buffer of a list, and wait for its return before the next.
    pub(crate) fn is_worth_a_round_trip(&self, len: usize) -> bool {
        len >= self.direct_from.max(self.eager.saturating_mul(4))
    }

    /// A message goes eagerly only if the receiver `has_room` to keep its payload.
    #[inline]
    pub(crate) fn pick(&self, kind: Kind, memory: Memory, len: u64, has_room: bool) -> Protocol {
        let fits = |limit: usize| len <= limit as u64;
        match kind {
            Kind::Send if has_room && fits(self.whole) => Protocol::Whole,
            Kind::Send if has_room && fits(self.eager) => Protocol::Parts,
            Kind::Atomic | Kind::Fetch => Protocol::Whole,
            Kind::Write | Kind::Read if fits(self.whole_access) => Protocol::Whole,
            _ if memory == Memory::Lendable && len >= self.direct_from as u64 => Protocol::Direct,
            Kind::Write => Protocol::Parts,
            _ => Protocol::Segments,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Protocol::*;
    use super::*;

    #[test]
    fn each_protocol_ends_at_the_limit_that_the_link_published() {
        let mut traits = LinkTraits::new(2000, 4000);
        traits.direct_from = 5000;
        let table = Table::of(&traits);
        let lens = [1800, 1801, 2000, 2001, 4000, 4001, 5000];
        let row = |kind, memory, has_room| lens.map(|len| table.pick(kind, memory, len, has_room));
        assert_eq!(
            row(Kind::Send, Memory::Lendable, true),
            [Whole, Whole, Whole, Parts, Parts, Segments, Direct]
        );
        assert_eq!(row(Kind::Send, Memory::Other, false), [Segments; 7]);
        assert_eq!(
            row(Kind::Write, Memory::Lendable, true),
            [Whole, Parts, Parts, Parts, Parts, Parts, Direct]
        );
        assert_eq!(row(Kind::Read, Memory::Other, true)[..2], [Whole, Segments]);
    }
}
