//! Messages and accesses. The short calls have constant flags, so the engine's first step is inlined
//! with nothing to test.

use std::mem::MaybeUninit;

use selvedge::raw::{self, Action, Span, Work};
use selvedge::{
    Atomic, AtomicOp, Claim, CounterId, Datatype, Flags, Key, Kind, Peek, Range, Started, Trigger,
};

use crate::codes::{Code, DONE, Result, invalid};
use crate::endpoint::{Endpoint, handle_of, peer_of};
use crate::progress::selvedge_progress;
use crate::request::{Completion, Request};

/// Bytes that C keeps in place for as long as the header asks. Only C makes one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bytes(*mut u8);

impl Bytes {
    pub const NULL: Self = Self(std::ptr::null_mut());

    #[inline(always)]
    pub fn span(self, len: usize) -> Span {
        // SAFETY: the caller's promise.
        unsafe { Span::new(self.0, len) }
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }
}

#[inline(always)]
fn start_inside(domain: &mut raw::Inside<'_>, mut work: Work<'_>, request: Request) -> i32 {
    work.context = request.context();
    let mut status = DONE;
    let started = domain.start(
        work,
        #[inline(always)]
        |report| {
            status = match report.kind {
                Kind::Send | Kind::Write if report.status.is_ok() => request.set_status(DONE),
                _ => request.end(report),
            }
        },
    );
    match started {
        Ok(Started::Done) if status < DONE => (request.explain(domain), status).1,
        Ok(Started::Done) => status,
        Ok(Started::Pending(op)) => request.set_pending(op.to_bits(), false),
        Err(cause) => request.refuse(cause),
    }
}

#[inline(never)]
fn start_any(endpoint: &Endpoint, work: &Work<'_>, request: Request) -> i32 {
    endpoint.with(|domain| match domain.inside() {
        Ok(mut inside) => start_inside(&mut inside, *work, request),
        Err(cause) => request.refuse(cause),
    })
}

/// `make` is called on each road, so that the short one's work never lies in memory.
#[inline(always)]
fn start<const RANGES: usize>(
    endpoint: &Endpoint,
    (buffer, ranges): (Span, [Range; RANGES]),
    request: Request,
    make: impl for<'a> Fn(&'a [Span], &'a [Range]) -> Work<'a>,
) -> i32 {
    if let Some(home) = endpoint.alone()
        && let Ok(mut inside) = home.enter().inside()
    {
        return start_inside(&mut inside, make(&[buffer], &{ ranges }), request);
    }
    start_any(endpoint, &make(&[buffer], &{ ranges }), request)
}

#[inline(always)]
fn message<'a>(
    endpoint: &Endpoint,
    peer: u64,
    buffers: &'a [Span],
    tag: u64,
    data: u64,
) -> Work<'a> {
    let mut work = Work::new(Action::Send, endpoint.id, selvedge::PeerId::from_bits(peer), buffers);
    (work.flags, work.tag, work.data) = (Flags::TAGGED.union(Flags::DATA), tag, data);
    work
}

#[inline(never)]
extern "C" fn send_any(
    endpoint: &Endpoint,
    peer: u64,
    bytes: Bytes,
    len: usize,
    tag: u64,
    data: u64,
    request: Request,
) -> i32 {
    start(
        endpoint,
        (bytes.span(len), []),
        request,
        #[inline(always)]
        |buffers, _| message(endpoint, peer, buffers, tag, data),
    )
}

/// A tiny send that ends at once needs few registers, and none of the stack that the rest takes.
#[unsafe(no_mangle)]
extern "C" fn selvedge_send(
    endpoint: &Endpoint,
    peer: u64,
    bytes: Bytes,
    len: usize,
    tag: u64,
    data: u64,
    request: Request,
) -> i32 {
    if let (..=16, Some(home)) = (len, endpoint.alone())
        && let Ok(mut inside) = home.enter().inside()
        && inside.send_at_once(&message(endpoint, peer, &[bytes.span(len)], tag, data))
    {
        return request.set_status(DONE);
    }
    send_any(endpoint, peer, bytes, len, tag, data, request)
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_receive(
    endpoint: &Endpoint,
    peer: u64,
    bytes: Bytes,
    len: usize,
    tag: u64,
    ignore: u64,
    request: Request,
) -> i32 {
    start(
        endpoint,
        (bytes.span(len), []),
        request,
        #[inline(always)]
        |buffers, _| {
            let mut work = Work::new(Action::Receive, endpoint.id, peer_of(peer), buffers);
            (work.flags, work.tag, work.ignore) = (Flags::TAGGED, tag, ignore);
            work
        },
    )
}

macro_rules! access {
    ($name:ident, $action:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            endpoint: &Endpoint,
            peer: u64,
            bytes: Bytes,
            len: usize,
            key: Key,
            address: u64,
            request: Request,
        ) -> i32 {
            start(
                endpoint,
                (bytes.span(len), [Range { key, address, len: len as u64 }]),
                request,
                #[inline(always)]
                |buffers, ranges| {
                    Work::new(Action::$action(ranges), endpoint.id, peer_of(peer), buffers)
                },
            )
        }
    };
}

access!(selvedge_write, Write);
access!(selvedge_read, Read);

#[unsafe(no_mangle)]
extern "C" fn selvedge_probe(
    endpoint: &Endpoint,
    peer: u64,
    tag: u64,
    ignore: u64,
    found: &mut Completion,
    claim: Option<&mut MaybeUninit<u64>>,
) -> i32 {
    if let failure @ ..DONE = selvedge_progress(endpoint) {
        return failure;
    }
    let mut peek = Peek::new(peer_of(peer)).tag(tag).ignore(ignore);
    peek.claim = claim.is_some();
    match endpoint.with(|domain| domain.peek(endpoint.id, peek)) {
        Ok(Some(message)) => {
            (found.status, found.peer, found.len) =
                (DONE, handle_of(message.source), message.len as usize);
            (found.tag, found.data) = (message.tag, message.data.unwrap_or(0));
            claim.zip(message.claim).map(|(out, claim)| out.write(claim.to_bits()));
            1
        }
        Ok(None) => 0,
        Err(cause) => Code::from(cause).0,
    }
}

/// `SelvedgeWork`.
#[repr(C)]
struct Order {
    action: u8,
    flags: u8,
    op: u8,
    datatype: u8,
    peer: u64,
    bytes: Bytes,
    len: usize,
    tag: u64,
    ignore: u64,
    data: u64,
    key: Key,
    address: u64,
    ranges: *const Range,
    range_count: usize,
    result: Bytes,
    claim: u64,
    deadline: u64,
    counter: u64,
    after: u64,
    threshold: u64,
}

/// The header's flags, from the lowest bit up.
const FLAGS: [Flags; 4] = [Flags::ARRIVED, Flags::DELIVERED, Flags::MATCHED, Flags::FENCE];

/// The header's constant with this value.
pub fn named<T: Copy>(all: &[T], value: u8, what: &str) -> Result<T> {
    let found = all.get(usize::from(value)).copied();
    found.ok_or_else(|| invalid(format_args!("{value} is not {what}")))
}

impl Order {
    fn atomic(&self) -> Result<Option<Atomic>> {
        let of_words = |op, fetch| Atomic { op, datatype: Datatype::U64, fetch };
        Ok(Some(match self.action {
            4 | 5 => of_words(AtomicOp::Sum, self.action == 5),
            6 => of_words(AtomicOp::SwapIfEqual, true),
            7 | 8 => Atomic {
                op: named(AtomicOp::ALL, self.op, "an operation of atomics")?,
                datatype: named(Datatype::ALL, self.datatype, "a type of atomics")?,
                fetch: self.action == 8,
            },
            _ => return Ok(None),
        }))
    }

    /// What is wrong in the header's own terms, for an access of `len` bytes with these inputs.
    fn mistake(&self, inputs: usize, len: usize) -> Option<&'static str> {
        Some(match self.action {
            _ if self.flags >> FLAGS.len() != 0 => "`flags` has a bit that is no option's",
            _ if self.threshold != 0 && self.after == 0 => "`threshold` needs a counter in `after`",
            5 if self.len != 8 => "the `len` of SELVEDGE_FETCH_ADD must be 8",
            6 if self.len != 16 => "the `len` of SELVEDGE_COMPARE_SWAP must be 16",
            7 if inputs != 1 => "an `op` that reads or compares needs SELVEDGE_FETCH",
            8 if len > 8 && self.result.is_null() => "a fetch of more than 8 bytes needs `result`",
            _ => return None,
        })
    }

    fn post(&self, endpoint: &Endpoint, request: Request) -> Result<i32> {
        let (atomic, given) = (self.atomic()?, |value: u64| (value != 0).then_some(value));
        let inputs = atomic.map_or(1, Atomic::inputs);
        let len = self.len >> (inputs / 2);
        self.mistake(inputs, len).map_or(Ok(()), |words| Err(invalid(words)))?;
        let lone = [Range { key: self.key, address: self.address, len: len as u64 }];
        let ranges = match self.range_count {
            0 => &lone[..],
            // SAFETY: the caller has that many.
            count => unsafe { std::slice::from_raw_parts(self.ranges, count) },
        };
        let buffers =
            [self.bytes.span(if inputs == 0 { 0 } else { self.len }), self.result.span(len)];
        let mut count = 1 + usize::from(self.action == 8 && !self.result.is_null());
        let mut counter = given(self.counter).map(CounterId::from_bits);
        let (action, flags) = match (self.action, atomic) {
            (_, Some(atomic)) => (Action::Atomic(atomic, ranges), Flags::empty()),
            (0, _) => (Action::Send, Flags::TAGGED | Flags::DATA),
            (1, _) => (Action::Receive, Flags::TAGGED),
            (2, _) => (Action::Write(ranges), Flags::empty()),
            (3, _) => (Action::Read(ranges), Flags::empty()),
            (9, _) => (Action::ReceiveClaimed(Claim::from_bits(self.claim)), Flags::empty()),
            (10, _) => {
                count = 0;
                (
                    Action::CounterAdd(counter.take().unwrap_or(CounterId::from_bits(0))),
                    Flags::empty(),
                )
            }
            (other, _) => return Err(invalid(format_args!("{other} is not an action"))),
        };
        let mut work = Work::new(action, endpoint.id, peer_of(self.peer), &buffers[..count]);
        work.flags = flags;
        work.flags.extend((0..).zip(FLAGS).filter(|it| self.flags >> it.0 & 1 == 1).map(|it| it.1));
        (work.tag, work.ignore, work.data) = (self.tag, self.ignore, self.data);
        (work.deadline, work.counter) = (given(self.deadline), counter);
        work.trigger =
            given(self.after).map(|it| Trigger::at(CounterId::from_bits(it), self.threshold));
        Ok(start_any(endpoint, &work, request))
    }
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_post(endpoint: &Endpoint, order: &Order, request: Request) -> i32 {
    order.post(endpoint, request).unwrap_or_else(|code| request.refuse(code))
}
