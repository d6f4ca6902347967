//! Barriers and allreduces that a card runs.

use std::marker::PhantomData;

use selvedge_core::offload::Reduction;

use super::{Error, Loaded, Refusal, Stop};
use crate::{
    ATOMIC_BYTES, Address, Atomic, AtomicOp, Completion, Datatype, Endpoint, ErrorKind, Flags, Key,
    Misuse, OpId, PeerId, Range, Request,
};

/// A number that a card can reduce.
pub trait Element: Copy + sealed::Bytes {}

mod sealed {
    pub trait Bytes {
        const DATATYPE: crate::Datatype;
        fn bytes(self) -> impl IntoIterator<Item = u8>;
        fn from_bytes(bytes: &[u8]) -> Self;
    }
}

macro_rules! elements {
    ($($type:ident: $datatype:ident),*) => {$(
        impl Element for $type {}

        impl sealed::Bytes for $type {
            const DATATYPE: Datatype = Datatype::$datatype;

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
/// Elements are combined in the order that members arrive, so floating-point results may
/// differ from run to run, though never between members.
#[derive(Debug)]
pub struct Group<T> {
    card: PeerId,
    reduction: Reduction,
    tag: u64,
    barrier: Key,
    total: Key,
    /// Only the creator has this.
    loaded: Option<Loaded>,
    element: PhantomData<T>,
}

impl<T: Element> Group<T> {
    /// Loads the group's schedule, for allreduces of `count` elements by `op`. One endpoint does
    /// this, which need not be a member. The group ends when that endpoint does.
    pub fn create(
        endpoint: &mut Endpoint,
        card: PeerId,
        members: &[Address],
        op: AtomicOp,
        count: u32,
    ) -> Result<Self, Error> {
        let (reduction, tag) =
            (Reduction { op, datatype: T::DATATYPE, count }, super::fresh_tag()?);
        let loaded = super::load(endpoint, card, &reduction.schedule(members, tag)?)?;
        let (barrier, total) = (loaded.key(Reduction::BARRIER), loaded.key(Reduction::TOTAL));
        Ok(Self {
            card,
            reduction,
            tag,
            barrier,
            total,
            loaded: Some(loaded),
            element: PhantomData,
        })
    }

    /// The ticket for the other members. Whoever has it can change the results.
    pub fn ticket(&self) -> Ticket {
        let Reduction { op, datatype, count } = self.reduction;
        let shape = u64::from(count) | (op as u64) << 32 | (datatype as u64) << 40;
        let words = [self.tag, self.barrier.0, self.total.0, shape].map(u64::to_le_bytes);
        std::array::from_fn(|at| words.as_flattened()[at])
    }

    /// Joins a group that another endpoint created on `card`. Nothing is sent yet.
    pub fn join(card: PeerId, ticket: &Ticket) -> Result<Self, Error> {
        let word = |nth: usize| u64::from_le_bytes(ticket.as_chunks().0[nth]);
        // The last two bytes are zero, until a later release needs them.
        let [.., op, datatype, 0, 0] = word(3).to_le_bytes() else {
            return Err(Refusal::Malformed.into());
        };
        let op = AtomicOp::ALL.get(usize::from(op)).filter(|_| datatype == T::DATATYPE as u8);
        let (op, count) = (*op.ok_or(Refusal::Malformed)?, word(3) as u32);
        Ok(Self {
            card,
            reduction: Reduction { op, datatype: T::DATATYPE, count },
            tag: word(0),
            barrier: Key(word(1)),
            total: Key(word(2)),
            loaded: None,
            element: PhantomData,
        })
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
        self.start(endpoint, 0, |endpoint| endpoint.write(self.card, self.barrier, 0, &[0]))
    }

    /// As [`start_barrier`](Self::start_barrier), for an allreduce.
    pub fn start_allreduce(&self, endpoint: &mut Endpoint, values: &[T]) -> Result<OpId, Error> {
        let Reduction { op, datatype, count } = self.reduction;
        if values.len() != count as usize {
            let detail = format!("this group reduces {count} elements");
            return Err(crate::Error::new(ErrorKind::Invalid(Misuse::Lengths), detail).into());
        }
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.bytes()).collect();
        self.start(endpoint, bytes.len(), |endpoint| {
            let (mut pieces, mut outcome) = (Vec::new(), Ok(()));
            for (address, piece) in (0..).step_by(ATOMIC_BYTES).zip(bytes.chunks(ATOMIC_BYTES)) {
                let range = [Range { key: self.total, address, len: piece.len() as u64 }];
                let atomic = Atomic { op, datatype, fetch: false };
                let posted =
                    endpoint.post(Request::atomic(self.card, atomic, &range, piece.to_vec()));
                outcome = outcome.and(posted.map(|op| pieces.push(op)).map_err(Into::into));
            }
            // Each is waited for even after a failure, so that none is left in the caller's queue.
            let ends = pieces.into_iter().map(|op| endpoint.wait_for(op)?.result());
            ends.collect::<Vec<_>>().into_iter().fold(outcome, Result::and)
        })
    }

    fn start(
        &self,
        endpoint: &mut Endpoint,
        len: usize,
        arrive: impl FnOnce(&mut Endpoint) -> crate::Result<()>,
    ) -> Result<OpId, Error> {
        let result = endpoint.post(Request::receive(self.card, vec![0; len]).tag(self.tag))?;
        let Err(error) = arrive(endpoint) else { return Ok(result) };
        // The card's notice, if it sent one, says more than the refused access does.
        endpoint.cancel(result)?;
        match self.finish(&endpoint.wait_for(result)?) {
            Err(stopped @ Error::Stopped(_)) => Err(stopped),
            _ => Err(error.into()),
        }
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
        let unloaded = self.loaded.map(|loaded| super::unload(endpoint, self.card, &loaded));
        match unloaded {
            None | Some(Err(Error::Refused(Refusal::NotLoaded))) => Ok(()),
            Some(unloaded) => unloaded,
        }
    }
}
