//! Collectives in safe Rust: on borrowed slices while the call blocks, and on owned vectors while
//! it does not.

use std::any::Any;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use selvedge_core::Span;

use super::blocking::MustFinish;
use super::{Buffer, Domain};
use crate::raw::Ended;
use crate::{
    Collective, Element, EndpointId, ErrorKind, Failure, GroupId, Misuse, Object, PeerId, Result,
    bf16, f16,
};

/// A type that collectives carry: an integer of up to 64 bits, `f32`, `f64`, [`f16`](struct@f16)
/// or [`bf16`].
pub trait Number: sealed::Plain {}

mod sealed {
    /// Every pattern of bits is a value.
    pub trait Plain: Copy + Send + 'static {
        const ELEMENT: crate::Element;
    }
}

macro_rules! numbers {
    ($($type:ty: $element:ident),*) => {$(
        impl Number for $type {}
        impl sealed::Plain for $type {
            const ELEMENT: Element = Element::$element;
        }
    )*};
}

numbers!(i8: I8, u8: U8, i16: I16, u16: U16, i32: I32, u32: U32, i64: I64, u64: U64);
numbers!(f32: F32, f64: F64, f16: F16, bf16: Bf16);

/// Stands for a collective that was posted, until its array is taken back.
#[derive(Debug)]
#[must_use = "the domain keeps the array until `wait_collective` takes it back"]
pub struct Ticket<T>(pub(crate) u64, pub(crate) PhantomData<fn() -> T>);

/// The context of the one collective that a blocking call waits for.
const BLOCKING: u64 = 0;

struct Posted {
    array: Box<dyn Any + Send>,
    status: Option<Result<()>>,
}

/// What a domain keeps for its collectives.
#[derive(Default)]
pub(super) struct Collectives {
    posted: HashMap<u64, Posted>,
}

/// A number that is not zero, and that no other ticket of any domain has.
pub(crate) fn next_ticket() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(BLOCKING + 1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub(crate) fn span_of<T>(array: *const [T]) -> Span {
    // SAFETY: each caller keeps the array, unused, until its collective has ended.
    unsafe { Span::new(array.cast_mut().cast(), array.len() * size_of::<T>()) }
}

impl Domain {
    /// Opens a group in which an endpoint is member `rank`. It does not wait for the others.
    ///
    /// Every member gives the same `id`, and lists the members in the same order. The id must
    /// differ from those of each member's open groups, and of its failed ones.
    pub fn open_group(
        &mut self,
        endpoint: EndpointId,
        id: u32,
        rank: u32,
        members: &[PeerId],
    ) -> Result<GroupId> {
        self.raw.enter().open_group(endpoint, id, rank, members)
    }

    /// Returns once every member has called it.
    pub fn barrier(&mut self, group: GroupId) -> Result<()> {
        self.collective::<u8>(group, Collective::Barrier, &mut [])
    }

    /// Takes part in a collective, in place. This member's own block of `array` is its input to an
    /// allgather, and its result of a reduce-scatter.
    #[inline]
    pub fn collective<T: Number>(
        &mut self,
        group: GroupId,
        what: Collective,
        array: &mut [T],
    ) -> Result<()> {
        self.take_part(group, (what, T::ELEMENT), (None, span_of(&raw mut *array)))
    }

    /// Takes part in a collective, and leaves `input` as it is.
    #[inline]
    pub fn collective_into<T: Number>(
        &mut self,
        group: GroupId,
        what: Collective,
        input: &[T],
        output: &mut [T],
    ) -> Result<()> {
        self.take_part(group, (what, T::ELEMENT), (Some(span_of(input)), span_of(&raw mut *output)))
    }

    fn take_part(
        &mut self,
        group: GroupId,
        what: (Collective, Element),
        spans: (Option<Span>, Span),
    ) -> Result<()> {
        let guard = MustFinish;
        let started = self.raw.enter().start_collective(group, what, spans, BLOCKING);
        let status = match started {
            Ok(false) => {
                let status = self.wait_until(None, Self::read_collectives);
                status.unwrap_or_else(|| Err(self.why_given_up().into()))
            }
            started => started.map(drop).map_err(Into::into),
        };
        std::mem::forget(guard);
        status
    }

    /// Notes how posted collectives have ended, and returns the status of a blocking one.
    pub(crate) fn read_collectives(&mut self) -> Option<Result<()>> {
        let mut raw = self.raw.enter();
        while let Some(ended @ Ended { context, .. }) = raw.next_collective() {
            let status = Some(raw.explain_collective(&ended));
            match self.collectives.posted.get_mut(&context) {
                Some(posted) => posted.status = status,
                None => return status,
            }
        }
        None
    }

    /// Starts a collective in place, as [`collective`](Self::collective) would, and returns at once.
    /// It goes on while the program computes. A group's collectives run in the order of their calls.
    pub fn post_collective<T: Number>(
        &mut self,
        group: GroupId,
        what: Collective,
        mut array: Vec<T>,
    ) -> Result<Ticket<T>, (crate::Error, Vec<T>)> {
        let span = span_of(std::ptr::slice_from_raw_parts(array.as_mut_ptr(), array.len()));
        let number = self.post_with_owner(group, (what, T::ELEMENT), (None, span), array)?;
        Ok(Ticket(number, PhantomData))
    }

    /// Starts a collective on buffers, and returns its number for [`take_buffers`](Self::take_buffers).
    pub(crate) fn post_on_buffers(
        &mut self,
        group: GroupId,
        what: (Collective, Element),
        input: Option<Buffer>,
        output: Buffer,
    ) -> Result<u64, (crate::Error, Vec<Buffer>)> {
        let spans = match (input.as_ref().map(Buffer::lone_span), output.lone_span()) {
            _ if !output.is_writable() => Err(Misuse::ReadOnly),
            (Some(None), _) | (_, None) => Err(Misuse::Arrays),
            (input, Some(output)) => Ok((input.flatten(), output)),
        };
        let buffers = Vec::from_iter(input.into_iter().chain([output]));
        match spans {
            Ok(spans) => self.post_with_owner(group, what, spans, buffers),
            Err(misuse) => Err((ErrorKind::Invalid(misuse).into(), buffers)),
        }
    }

    /// Keeps `owner`, whose memory the spans are, until the collective is taken.
    fn post_with_owner<O: Send + 'static>(
        &mut self,
        group: GroupId,
        what: (Collective, Element),
        spans: (Option<Span>, Span),
        owner: O,
    ) -> Result<u64, (crate::Error, O)> {
        let number = next_ticket();
        let guard = MustFinish;
        let started = self.raw.enter().start_collective(group, what, spans, number);
        std::mem::forget(guard);
        match started {
            Ok(has_ended) => {
                let (array, status) = (Box::new(owner), has_ended.then_some(Ok(())));
                self.collectives.posted.insert(number, Posted { array, status });
                Ok(number)
            }
            Err(error) => Err((error.into(), owner)),
        }
    }

    /// Whether [`read_collectives`](Self::read_collectives) has noted this one's end.
    pub(crate) fn has_collective_ended(&self, number: u64) -> bool {
        self.collectives.posted.get(&number).is_none_or(|it| it.status.is_some())
    }

    /// The status and the buffers of a collective that has ended.
    pub(crate) fn take_buffers(&mut self, number: u64) -> Option<(Result<()>, Vec<Buffer>)> {
        self.take_owner(number)
    }

    fn take_owner<O: Default + 'static>(&mut self, number: u64) -> Option<(Result<()>, O)> {
        self.has_collective_ended(number).then_some(())?;
        let posted = self.collectives.posted.remove(&number);
        let taken = posted.and_then(|it| Some((it.status?, *it.array.downcast().ok()?)));
        Some(taken.unwrap_or((Err(ErrorKind::StaleHandle(Object::Operation).into()), O::default())))
    }

    /// Waits for a collective that was posted, and gives its array back with how it has ended. At
    /// the `timeout` it gives nothing, and the collective goes on.
    pub fn wait_collective<T: Number>(
        &mut self,
        ticket: &Ticket<T>,
        timeout: Option<Duration>,
    ) -> Option<(Result<()>, Vec<T>)> {
        self.wait_until(timeout, |this| {
            this.read_collectives();
            this.take_owner(ticket.0)
        })
    }

    /// Why a group has failed, if this member has seen it fail.
    pub fn group_failure(&self, group: GroupId) -> Option<Failure> {
        self.raw.look().group_failure(group)
    }

    /// Gives a group up: its collective that is under way, or else the next, fails on every member
    /// in this one's name, and so do all later ones.
    pub fn cancel_group(&mut self, group: GroupId) -> Result<()> {
        self.raw.enter().cancel_group(group)
    }

    /// Frees a group, and cancels it if it has a collective under way. It does not wait for the others.
    pub fn close_group(&mut self, group: GroupId) -> Result<()> {
        self.raw.enter().close_group(group)
    }
}
