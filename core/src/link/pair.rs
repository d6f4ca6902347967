//! Two transports as one, with static dispatch and no storage: what a card needs in order to have
//! both a window and a network.

use crate::address::Address;
use crate::error::Loss;
use crate::memory::Span;
use crate::transport::{
    Carry, Connect, CopyJob, CopyStart, Direction, Event, Frame, Header, Invitation, LinkId,
    LinkTraits, Loan, Outgoing, PortId, Reach,
};

/// Two transports. A link is dialled on the second when the first has no route. The domain's
/// limit of connections must be at most 128.
pub struct Pair<A, B> {
    /// The preferred transport.
    pub first: A,
    /// The other.
    pub second: B,
    /// A bit for each link that is on the first.
    on_first: u128,
    /// Whether the first gave the last event, and whether it was last asked first for a frame.
    first_spoke: bool,
    first_leads: bool,
}

fn bit(link: LinkId) -> u128 {
    1u128.checked_shl(link.0).expect("a pair carries at most 128 links")
}

impl<A, B> Pair<A, B> {
    /// Joins two transports that have no links yet.
    pub const fn new(first: A, second: B) -> Self {
        Self { first, second, on_first: 0, first_spoke: false, first_leads: false }
    }
}

/// Passes calls on to the transport that has the link.
macro_rules! by_link {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        fn $name(&mut self, link: LinkId, $($argument: $type),*) $(-> $result)? {
            match self.on_first & bit(link) {
                0 => self.second.$name(link, $($argument),*),
                _ => self.first.$name(link, $($argument),*),
            }
        }
    )*};
}

// SAFETY: events come only from two transports that keep the contract.
unsafe impl<A: Connect, B: Connect> Connect for Pair<A, B> {
    fn connect(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        match self.first.connect(link, port, address) {
            Err(Loss::NoRoute) => self.second.connect(link, port, address),
            result => result.inspect(|_| self.on_first |= bit(link)),
        }
    }

    fn accept(&mut self, link: Option<LinkId>) {
        if !self.first_spoke {
            return self.second.accept(link);
        }
        self.on_first |= link.map_or(0, bit);
        self.first.accept(link);
    }

    by_link! {
        fn close();
    }

    fn next_event(&mut self) -> Option<Event> {
        let event = (0..2).find_map(|_| {
            self.first_spoke = !self.first_spoke;
            if self.first_spoke { self.first.next_event() } else { self.second.next_event() }
        })?;
        if let Event::Lost(link, _) = event {
            self.on_first &= !bit(link);
        }
        Some(event)
    }
}

// SAFETY: spans go only to two transports that keep the contract.
unsafe impl<A: Carry, B: Carry> Carry for Pair<A, B> {
    by_link! {
        fn send(frame: &Outgoing<'_>) -> bool;
        fn send_segment(header: Header, body: Span) -> usize;
        fn read_rest(to: Span) -> usize;
        fn release();
    }

    fn flush(&mut self) {
        self.first.flush();
        self.second.flush();
    }

    /// They take turns, so that a flood on one cannot starve the other.
    fn next_frame(&mut self) -> Option<Frame<'_>> {
        self.first_leads = !self.first_leads;
        match self.first_leads {
            true => self.first.next_frame().or_else(|| self.second.next_frame()),
            false => self.second.next_frame().or_else(|| self.first.next_frame()),
        }
    }
}

// SAFETY: as for `Carry`.
unsafe impl<A: Reach, B: Reach> Reach for Pair<A, B> {
    by_link! {
        fn lend(span: Span, peer_will: Direction) -> Option<Loan>;
        fn reclaim(loan: Loan);
        fn revoke(loan: Loan) -> bool;
        fn stop_copy();
        fn start_copy(job: &CopyJob) -> CopyStart;
        fn help(invitation: Invitation, from: Span);
    }
}
