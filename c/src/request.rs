//! The caller's requests. An operation's context is its request's address.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicI32, Ordering};

use selvedge::raw::{self, Ended};
use selvedge::{ErrorKind, Failure, GroupId, OpId, Report};

use crate::codes::{self, Code, DONE, PENDING};
use crate::endpoint::{Endpoint, handle_of, peer_of};

/// `SelvedgeCompletion`.
#[repr(C)]
pub struct Completion {
    pub status: i32,
    context: MaybeUninit<u64>,
    pub peer: u64,
    pub len: usize,
    pub tag: u64,
    pub data: u64,
}

/// `SelvedgeRequest`.
#[repr(C)]
struct Fields {
    completion: Completion,
    on_end: Option<extern "C" fn(Request)>,
    /// While it is pending: its operation, or else its group.
    handle: u64,
    /// Once it has ended: the next whose `on_end` is due.
    next: Option<Request>,
    /// Once it has failed.
    cause: ErrorKind,
    is_collective: bool,
}

const _: () = assert!(size_of::<Fields>() <= size_of::<Completion>() + 32);

/// A request that its caller keeps in place. Only C makes one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Request(NonNull<Fields>);

/// Its fields are written one by one, since the caller has set only some.
macro_rules! field {
    ($request:expr, $($name:ident).+ = $value:expr) => {{
        let (request, value) = ($request, $value);
        // SAFETY: the request is in place, and only the thread that is in the domain has it.
        unsafe { (&raw mut (*request.0.as_ptr()).$($name).+).write(value) }
    }};
    ($request:expr, $($name:ident).+) => {{
        let request = $request;
        // SAFETY: as above. Each field is read only in a state in which it has been set.
        unsafe { (&raw const (*request.0.as_ptr()).$($name).+).read() }
    }};
}

impl Request {
    #[inline(always)]
    pub fn context(self) -> u64 {
        self.0.as_ptr().expose_provenance() as u64
    }

    /// The request behind a context. A peer's write with data has none.
    #[inline(always)]
    pub fn of(context: u64) -> Option<Self> {
        NonNull::new(std::ptr::with_exposed_provenance_mut(context as usize)).map(Self)
    }

    #[inline(always)]
    fn cell<'a>(self) -> &'a AtomicI32 {
        // SAFETY: the status comes first, and is used while the request is in place.
        unsafe { AtomicI32::from_ptr(self.0.as_ptr().cast()) }
    }

    #[inline(always)]
    pub fn status(self) -> i32 {
        self.cell().load(Ordering::Acquire)
    }

    /// Another thread may free a request that has no `on_end` as soon as this has ended it.
    #[inline(always)]
    pub fn set_status(self, status: i32) -> i32 {
        self.cell().store(status, Ordering::Release);
        status
    }

    #[inline(always)]
    pub fn set_pending(self, handle: u64, is_collective: bool) -> i32 {
        field!(self, handle = handle);
        field!(self, is_collective = is_collective);
        self.set_status(PENDING)
    }

    #[inline(always)]
    pub fn on_end(self) -> Option<extern "C" fn(Self)> {
        field!(self, on_end)
    }

    #[inline(always)]
    pub fn next(self) -> Option<Self> {
        field!(self, next)
    }

    #[inline(always)]
    pub fn set_next(self, next: Option<Self>) {
        field!(self, next = next);
    }

    #[inline(always)]
    fn describe(self, peer: u64, len: usize, tag: u64, data: u64) {
        field!(self, completion.peer = peer);
        field!(self, completion.len = len);
        field!(self, completion.tag = tag);
        field!(self, completion.data = data);
    }

    #[cold]
    fn fail(self, cause: ErrorKind, is_collective: bool) -> i32 {
        field!(self, cause = cause);
        field!(self, is_collective = is_collective);
        self.set_status(codes::of(cause))
    }

    #[inline(always)]
    pub fn end(self, report: &Report) -> i32 {
        // Only a failure has no peer.
        self.describe(report.peer.to_bits(), report.len, report.tag, report.data);
        let Err(cause) = report.status else { return self.set_status(DONE) };
        field!(self, completion.peer = handle_of(report.peer));
        self.fail(cause, false)
    }

    #[inline]
    pub fn end_collective(self, ended: &Ended) -> i32 {
        let Err(Failure { member, cause, .. }) = ended.status else { return self.set_status(DONE) };
        self.describe(handle_of(ended.peer), 0, 0, member.into());
        self.fail(cause, true)
    }

    /// Ends it as refused, with the words that were kept for this thread.
    #[cold]
    pub fn refuse(self, cause: impl Into<Refusal>) -> i32 {
        let Refusal(cause, Code(code)) = cause.into();
        self.describe(0, 0, 0, 0);
        self.fail(cause, false);
        self.set_status(code)
    }

    /// Keeps the words of its failure for this thread.
    pub fn explain(self, domain: &raw::Domain) -> *const c_char {
        if self.status() >= DONE {
            return codes::keep("the request has not failed");
        }
        let (cause, peer) = (field!(self, cause), peer_of(field!(self, completion.peer)));
        let at = domain.peer_address(peer).ok().map(|address| format!("{address:?}"));
        let member = field!(self, is_collective)
            .then(|| format!("member {}", field!(self, completion.data)));
        match Vec::from_iter(member.into_iter().chain(at)).join(", ") {
            who if who.is_empty() => codes::keep(cause),
            who => codes::keep(format_args!("{cause} ({who})")),
        }
    }
}

/// Why an operation was not started.
pub struct Refusal(ErrorKind, Code);

impl From<ErrorKind> for Refusal {
    fn from(cause: ErrorKind) -> Self {
        Self(cause, cause.into())
    }
}

impl From<Code> for Refusal {
    fn from(code: Code) -> Self {
        Self(ErrorKind::Unsupported, code)
    }
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_explain(endpoint: &Endpoint, request: Request) -> *const c_char {
    endpoint.with(|domain| request.explain(domain))
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_cancel(endpoint: &Endpoint, request: Request) -> bool {
    endpoint.with(|domain| {
        request.status() == PENDING
            && match (field!(request, is_collective), field!(request, handle)) {
                (true, group) => domain.cancel_group(GroupId::from_bits(group)).is_ok(),
                (false, op) => domain.cancel(OpId::from_bits(op)) == Ok(true),
            }
    })
}
