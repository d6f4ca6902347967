//! Barriers and allreduces that cards run.

use std::marker::PhantomData;

use selvedge_core::collective::Reduction;
use selvedge_core::offload::{PART, Plan, wire};

use super::{Error, Loaded, Refusal, Stop};
use crate::{
    Address, AtomicOp, Completion, Endpoint, ErrorKind, Flags, Misuse, OpId, PeerId, ReduceOp,
    Request,
};

/// A number that a card can reduce.
pub trait Element: Copy + sealed::Bytes {}

mod sealed {
    pub trait Bytes {
        const ELEMENT: crate::Element;
        fn bytes(self) -> impl IntoIterator<Item = u8>;
        fn from_bytes(bytes: &[u8]) -> Self;
    }
}

macro_rules! elements {
    ($($type:ident: $element:ident),*) => {$(
        impl Element for $type {}

        impl sealed::Bytes for $type {
            const ELEMENT: crate::Element = crate::Element::$element;

            fn bytes(self) -> impl IntoIterator<Item = u8> {
                self.to_le_bytes()
            }

            fn from_bytes(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().expect("one element"))
            }
        }
    )*};
}

elements!(i8: I8, u8: U8, i16: I16, u16: U16, i32: I32, u32: U32, i64: I64, u64: U64, f32: F32, f64: F64);

/// What a member needs in order to [join](Group::join). Pass it as you passed addresses.
pub type Ticket = [u8; 32];

/// One member's part in barriers, and in allreduces of a fixed number of `T`.
///
/// Every member must make the same calls in the same order, and finish one before it starts the
/// next. After any failure but a wrong length, close the group.
///
/// Each card combines its members' elements in their order, and the cards combine theirs in a fixed
/// tree. So floating-point results have the same bits on every member and in every run.
#[derive(Debug)]
pub struct Group<T> {
    card: PeerId,
    tag: u64,
    count: u32,
    /// Only the creator has these.
    loaded: Vec<(PeerId, Loaded)>,
    element: PhantomData<T>,
}

impl<T: Element> Group<T> {
    /// Has a card run a group, for allreduces of `count` elements by `op`. One endpoint does this,
    /// which need not be a member. The group ends when that endpoint does.
    pub fn create(
        endpoint: &mut Endpoint,
        card: PeerId,
        members: &[Address],
        op: AtomicOp,
        count: u32,
    ) -> Result<Self, Error> {
        Self::create_among(endpoint, &[(card, members)], op, count)
    }

    /// As [`create`](Self::create), on several cards, each with the members that it serves. The
    /// cards must reach each other. If the creator is a member, its card must come first.
    pub fn create_among(
        endpoint: &mut Endpoint,
        cards: &[(PeerId, &[Address])],
        op: AtomicOp,
        count: u32,
    ) -> Result<Self, Error> {
        let (&(card, _), &op) =
            cards.first().zip(ReduceOp::ALL.get(op as usize)).ok_or(Refusal::BadGroup)?;
        let mut this = Self::new(card, super::fresh_tag()?, count);
        match this.load(endpoint, cards, Reduction { op, element: T::ELEMENT }) {
            Ok(()) => Ok(this),
            Err(error) => {
                let _ = this.close(endpoint);
                Err(error)
            }
        }
    }

    fn new(card: PeerId, tag: u64, count: u32) -> Self {
        Self { card, tag, count, loaded: Vec::new(), element: PhantomData }
    }

    fn load(
        &mut self,
        endpoint: &mut Endpoint,
        cards: &[(PeerId, &[Address])],
        reduction: Reduction,
    ) -> Result<(), Error> {
        let addresses = cards.iter().map(|&(card, _)| endpoint.peer_address(card));
        let (addresses, mut first) = (addresses.collect::<crate::Result<Vec<_>>>()?, 0);
        for (nth, &(card, members)) in cards.iter().enumerate() {
            let plan =
                Plan::new(self.tag, (reduction, self.count), (nth, &addresses), (first, members))?;
            self.loaded
                .push((card, super::ask(endpoint, card, wire::group_request(&plan).as_ref())?));
            first += members.len();
        }
        self.loaded.iter().try_for_each(|(card, loaded)| {
            match super::ask(endpoint, *card, wire::begin_request(loaded).as_ref()) {
                // An earlier card has found a member dead. The others hear of it at their first call.
                Err(Error::Refused(Refusal::NotLoaded)) => Ok(()),
                begun => begun.map(drop),
            }
        })
    }

    /// The ticket for the other members. Whoever has it can end the group.
    pub fn ticket(&self) -> Ticket {
        let shape = u64::from(self.count) | (T::ELEMENT as u64) << 40;
        let words = [self.tag, 0, 0, shape].map(u64::to_le_bytes);
        std::array::from_fn(|at| words.as_flattened()[at])
    }

    /// Joins a group that another endpoint created. `card` is the one that serves this member.
    /// Nothing is sent yet.
    pub fn join(card: PeerId, ticket: &Ticket) -> Result<Self, Error> {
        let word = |nth: usize| u64::from_le_bytes(ticket.as_chunks().0[nth]);
        let this = Self::new(card, word(0), word(3) as u32);
        (this.ticket() == *ticket).then_some(this).ok_or(Refusal::Malformed.into())
    }

    /// Returns once every member has called this.
    pub fn barrier(&self, endpoint: &mut Endpoint) -> Result<(), Error> {
        let op = self.start_barrier(endpoint)?;
        self.finish(&endpoint.wait_for(op)?).map(drop)
    }

    /// Combines every member's `values`, element by element.
    pub fn allreduce(&self, endpoint: &mut Endpoint, values: &[T]) -> Result<Vec<T>, Error> {
        let op = self.start_allreduce(endpoint, values)?;
        self.finish(&endpoint.wait_for(op)?)
    }

    /// Arrives at a barrier. The operation completes when every member has: pass its completion to
    /// [`finish`](Self::finish). Meanwhile the program can sleep on the endpoint's descriptor.
    pub fn start_barrier(&self, endpoint: &mut Endpoint) -> Result<OpId, Error> {
        self.start(endpoint, Vec::new())
    }

    /// As [`start_barrier`](Self::start_barrier), for an allreduce.
    pub fn start_allreduce(&self, endpoint: &mut Endpoint, values: &[T]) -> Result<OpId, Error> {
        if values.len() != self.count as usize {
            let detail = format!("this group reduces {} elements", self.count);
            return Err(crate::Error::new(ErrorKind::Invalid(Misuse::Lengths), detail).into());
        }
        self.start(endpoint, values.iter().flat_map(|value| value.bytes()).collect())
    }

    fn start(&self, endpoint: &mut Endpoint, bytes: Vec<u8>) -> Result<OpId, Error> {
        // If the part fails, so does the result, which says why.
        let (queue, room) = (endpoint.unread_queue()?, vec![0; bytes.len()]);
        let result = endpoint.post(Request::receive(self.card, room).tag(self.tag))?;
        let part = Request::send(self.card, bytes).tag(self.tag).data(PART);
        if let Err(refused) = endpoint.post(part.silent().report_to(queue)) {
            endpoint.cancel(result)?;
            return endpoint
                .wait_for(result)
                .map_or_else(|error| Err(error.into()), |_| Err(refused.into()));
        }
        endpoint.progress();
        Ok(result)
    }

    /// The result of an operation that was started. A barrier's is empty.
    pub fn finish(&self, done: &Completion) -> Result<Vec<T>, Error> {
        let bytes = super::received(done)?;
        if done.flags.contains(Flags::DATA) {
            return Err(Error::Stopped(Stop::from_data(done.data)));
        }
        Ok(bytes.chunks_exact(size_of::<T>()).map(T::from_bytes).collect())
    }

    /// Leaves the group. If this is its creator, that ends it for everybody.
    pub fn close(self, endpoint: &mut Endpoint) -> Result<(), Error> {
        let mut outcome = Ok(());
        for (card, loaded) in &self.loaded {
            match super::unload(endpoint, *card, loaded) {
                Err(Error::Refused(Refusal::NotLoaded)) => {}
                unloaded => outcome = outcome.and(unloaded),
            }
        }
        outcome
    }
}
