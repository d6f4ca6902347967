//! Completion queues: the engine's completions, written out in the format that was asked for.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int};
use std::io::Write;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use selvedge::raw::{self, Completion};
use selvedge::{Address, CompletionQueueId, ErrorKind, Flags, Kind};

use super::domain::Domain;
use super::{Close, Object, Out, object};
use crate::abi::*;
use crate::engine::Engine;
use crate::errno::{Errno, Required, Result, counted, ensure, only, status};
use crate::info::offer::ERROR_TEXT;
use crate::origin::Origin;
use crate::wait::{self, Member, Source, WaitObject};

#[repr(C)]
pub struct CompletionQueue {
    c: fid_cq,
    /// The domain's, one step nearer.
    engine: Arc<Engine>,
    pub domain: Arc<Domain>,
    pub id: CompletionQueueId,
    pub wait: WaitObject,
    /// Calls of `fi_cq_signal`, and how many of them have ended a wait.
    signals: AtomicU64,
    signals_taken: Cell<u64>,
    /// The text of the last error that was read.
    text: RefCell<[u8; ERROR_TEXT]>,
}

/// What a read returns when there is nothing to read.
const EMPTY: isize = -FI_EAGAIN as isize;

object!(CompletionQueue, FI_CLASS_CQ, { control });

/// Each format is the start of the next, so an entry's size says all about it.
const fn operations<const ENTRY: usize>() -> fi_ops_cq {
    table!(fi_ops_cq {
        read: read::<ENTRY>,
        readfrom: readfrom::<ENTRY>,
        sread: sread::<ENTRY>,
        sreadfrom: sreadfrom::<ENTRY>,
        readerr,
        signal,
        strerror,
    })
}

static CONTEXT: fi_ops_cq = operations::<{ size_of::<fi_cq_entry>() }>();
static MESSAGE: fi_ops_cq = operations::<{ size_of::<fi_cq_msg_entry>() }>();
static DATA: fi_ops_cq = operations::<{ size_of::<fi_cq_data_entry>() }>();
static TAGGED: fi_ops_cq = operations::<{ size_of::<fi_cq_tagged_entry>() }>();

impl Close for CompletionQueue {
    fn origin(&self) -> Origin {
        self.engine.origin
    }

    fn close(&self) -> Result {
        self.engine.control()?.close_completion_queue(self.id)?;
        self.wait.leave(Member::InDomain(&self.engine, Source::Queue(self.id)));
        Ok(())
    }
}

pub extern "C" fn open(
    domain: &Domain,
    attr: Option<&fi_cq_attr>,
    out: Out<'_>,
    context: usize,
) -> c_int {
    CompletionQueue::open(out, context, |fid| {
        let attr = attr.required()?;
        only(attr.flags, FI_AFFINITY)?;
        ensure((0..=FI_CQ_COND_THRESHOLD).contains(&attr.wait_cond), FI_EINVAL)?;
        let ops = match attr.format {
            FI_CQ_FORMAT_UNSPEC | FI_CQ_FORMAT_CONTEXT => &CONTEXT,
            FI_CQ_FORMAT_MSG => &MESSAGE,
            FI_CQ_FORMAT_DATA => &DATA,
            FI_CQ_FORMAT_TAGGED => &TAGGED,
            _ => return Err(Errno(FI_EINVAL)),
        };
        let id = domain.engine.control()?.open_completion_queue()?;
        let member = Member::InDomain(&domain.engine, Source::Queue(id));
        let wait = WaitObject::new(attr.wait_obj, attr.wait_set, member).inspect_err(|_| {
            _ = domain.engine.control().map(|mut it| it.close_completion_queue(id))
        })?;
        Ok(CompletionQueue {
            c: fid_cq { fid, ops: Ptr::to(ops) },
            engine: domain.engine.clone(),
            domain: domain.share(),
            id,
            wait,
            signals: AtomicU64::new(0),
            signals_taken: Cell::new(0),
            text: RefCell::new([0; ERROR_TEXT]),
        })
    })
}

/// An entry's flags, by the completion's kind and then by whether it is tagged and has data.
static ENTRY_FLAGS: [[u64; 4]; 16] = {
    const fn message(role: u64, data: u64) -> [u64; 4] {
        [role | FI_MSG, role | FI_TAGGED, role | FI_MSG | data, role | FI_TAGGED | data]
    }
    assert!(Flags::TAGGED.bits() == 1 && Flags::DATA.bits() == 2);
    let mut table = [[0; 4]; 16];
    table[Kind::Send as usize] = message(FI_SEND, 0);
    table[Kind::Receive as usize] = message(FI_RECV, FI_REMOTE_CQ_DATA);
    table[Kind::Release as usize] = [FI_MULTI_RECV; 4];
    table[Kind::Write as usize] = [FI_RMA | FI_WRITE; 4];
    table[Kind::Read as usize] = [FI_RMA | FI_READ; 4];
    table[Kind::Atomic as usize] = [FI_ATOMIC | FI_WRITE; 4];
    table[Kind::Fetch as usize] = [FI_ATOMIC | FI_READ; 4];
    table[Kind::RemoteWrite as usize] = [FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA; 4];
    table
};

#[inline(always)]
fn entry(completion: &Completion) -> fi_cq_tagged_entry {
    let &Completion { context, kind, flags, len, data, tag, address, .. } = completion;
    fi_cq_tagged_entry {
        op_context: context as usize,
        flags: match flags.contains(Flags::ATOMIC) {
            true => FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
            false => ENTRY_FLAGS[kind as usize % 16][usize::from(flags.bits() % 4)],
        },
        len: if kind == Kind::Release { 0 } else { len },
        buf: address,
        data,
        tag,
    }
}

fn source(context: std::result::Result<u64, ErrorKind>) -> u64 {
    context.unwrap_or(FI_ADDR_NOTAVAIL)
}

impl CompletionQueue {
    /// Takes the successes at the head of the queue, and returns what a read does.
    #[inline(always)]
    fn take<const ENTRY: usize>(
        &self,
        domain: &mut raw::Domain,
        to: Ptr<u8>,
        count: usize,
        sources: Ptr<u64>,
    ) -> isize {
        if !domain.has_completions(self.id) {
            return EMPTY;
        }
        if to.is_null() && count > 0 {
            return -FI_EINVAL as isize;
        }
        let taken = domain.take_successes(
            self.id,
            if sources.is_null() { count } else { 0 },
            #[inline(always)]
            |at, completion| to.at(at * ENTRY).cast().set_start(&entry(completion), ENTRY),
        );
        match taken {
            0 => self.take_each(domain, to, ENTRY, count, sources),
            _ => taken as isize,
        }
    }

    /// The same, one at a time: for sources, and for whatever is not a plain success.
    #[inline(never)]
    fn take_each(
        &self,
        domain: &mut raw::Domain,
        to: Ptr<u8>,
        size: usize,
        count: usize,
        sources: Ptr<u64>,
    ) -> isize {
        let mut taken = 0;
        while let Some(next) = domain.peek_completion(self.id) {
            if next.status.is_err() && taken == 0 {
                return -FI_EAVAIL as isize;
            }
            if next.status.is_err() || taken == count {
                break;
            }
            to.at(taken * size).cast().set_start(&entry(&next), size);
            if !sources.is_null() {
                sources.at(taken).set(source(domain.peer_context(next.peer)));
            }
            domain.next_completion(self.id);
            taken += 1;
        }
        taken as isize
    }

    /// Puts an error's text in the caller's buffer if it gave one, and else in the queue's.
    fn explain(
        &self,
        error: ErrorKind,
        peer: Option<Address>,
        given: &fi_cq_err_entry,
    ) -> (Ptr<u8>, usize) {
        let mut text = self.text.borrow_mut();
        let mut room = &mut text[..ERROR_TEXT - 1];
        // Running out of room only cuts the text short.
        let _ = match peer {
            Some(peer) => write!(room, "{error} ({peer:?})"),
            None => write!(room, "{error}"),
        };
        let end = ERROR_TEXT - 1 - room.len();
        text[end] = 0;
        match given.err_data.cast().set_text(&text[..end], given.err_data_size) {
            0 => (Ptr::to(text.as_ptr()), end + 1),
            copied => (given.err_data, copied),
        }
    }

    #[inline(always)]
    fn poll<const ENTRY: usize>(&self, to: Ptr<u8>, count: usize, sources: Ptr<u64>) -> isize {
        let taken = self.engine.poll(
            #[inline(always)]
            move |domain| self.take::<ENTRY>(domain, to, count, sources),
        );
        self.engine.courtesy.after_poll(taken != Ok(EMPTY));
        taken.unwrap_or_else(|Errno(number)| -number as isize)
    }
}

extern "C" fn read<const ENTRY: usize>(
    queue: &CompletionQueue,
    to: Ptr<u8>,
    count: usize,
) -> isize {
    queue.poll::<ENTRY>(to, count, Ptr::default())
}

extern "C" fn readfrom<const ENTRY: usize>(
    queue: &CompletionQueue,
    to: Ptr<u8>,
    count: usize,
    sources: Ptr<u64>,
) -> isize {
    queue.poll::<ENTRY>(to, count, sources)
}

extern "C" fn sread<const ENTRY: usize>(
    queue: &CompletionQueue,
    to: Ptr<u8>,
    count: usize,
    threshold: usize,
    timeout: c_int,
) -> isize {
    sreadfrom::<ENTRY>(queue, to, count, Ptr::default(), threshold, timeout)
}

/// A threshold is a hint that libfabric lets a provider ignore.
extern "C" fn sreadfrom<const ENTRY: usize>(
    queue: &CompletionQueue,
    to: Ptr<u8>,
    count: usize,
    sources: Ptr<u64>,
    _threshold: usize,
    timeout: c_int,
) -> isize {
    if let Err(Errno(number)) = queue.wait.can_block() {
        return -number as isize;
    }
    let mut before = None;
    let ended = queue.engine.wait_until(wait::timeout(timeout), |domain| {
        let before = *before.get_or_insert(queue.signals_taken.get());
        let taken = queue.take::<ENTRY>(domain, to, count, sources);
        if taken != EMPTY {
            return Some(taken);
        }
        queue.signals_taken.set(queue.signals.load(Ordering::Acquire));
        (queue.signals_taken.get() != before).then_some(EMPTY)
    });
    ended.unwrap_or_else(|Errno(number)| match number {
        FI_ETIMEDOUT | FI_EINTR => EMPTY,
        _ => -number as isize,
    })
}

extern "C" fn signal(queue: &CompletionQueue) -> c_int {
    queue.signals.fetch_add(1, Ordering::Release);
    // Leaving the engine wakes every waiter.
    status(|| queue.engine.control().map(drop).map(|()| queue.wait.ring()))
}

extern "C" fn readerr(queue: &CompletionQueue, to: Ptr<fi_cq_err_entry>, flags: u64) -> isize {
    counted(|| {
        only(flags, 0)?;
        let size = match queue.domain.fabric.api() >= version(1, 20) {
            true => size_of::<fi_cq_err_entry>(),
            false => offset_of!(fi_cq_err_entry, src_addr),
        };
        let given = to.get_start(size).required()?;
        let mut engine = queue.engine.enter()?;
        let head = engine.peek_completion(queue.id);
        let failure = head.and_then(|head| Some((head, head.status.err()?)));
        let (completion, error) = failure.ok_or(Errno(FI_EAGAIN))?;
        engine.next_completion(queue.id);

        let Errno(err) = error.into();
        let (err_data, err_data_size) = match routine(err) {
            Some(_) => (if given.err_data_size > 0 { given.err_data } else { Ptr::default() }, 0),
            None => queue.explain(error, engine.peer_address(completion.peer).ok(), &given),
        };
        let fi_cq_tagged_entry { op_context, flags, len, buf, data, tag } = entry(&completion);
        let (olen, src_addr) =
            (completion.cut_off as usize, source(engine.peer_context(completion.peer)));
        let entry = fi_cq_err_entry {
            op_context,
            flags,
            len,
            buf,
            data,
            tag,
            olen,
            err,
            prov_errno: err,
            err_data,
            err_data_size,
            src_addr,
        };
        to.set_start(&entry, size);
        Ok(1)
    })
}

/// The text of a failure that correct programs meet. Its entry has no data: other providers give
/// none either, so programs get away with leaving the entry's buffer fields unset.
fn routine(number: c_int) -> Option<&'static CStr> {
    match number {
        FI_ENOMSG => Some(c"no message that matches has arrived"),
        FI_ECANCELED => Some(c"the operation was cancelled"),
        FI_ETRUNC => Some(c"the message was longer than the receive buffer"),
        _ => None,
    }
}

/// An error's data is its text.
pub extern "C" fn strerror(
    _queue: Ptr<fid>,
    number: c_int,
    data: Ptr<c_char>,
    to: Ptr<c_char>,
    room: usize,
) -> Ptr<c_char> {
    let text = routine(number)
        .or_else(|| data.text())
        .unwrap_or(c"pass the entry's err_data to learn the cause");
    if to.set_text(text.to_bytes(), room) > 0 { to } else { Ptr::to(text.as_ptr()) }
}

extern "C" fn control(queue: &CompletionQueue, command: c_int, argument: Ptr<u8>) -> c_int {
    status(|| queue.wait.control(command, argument))
}
