//! Event queues. They carry the program's own events, and `FI_SHUTDOWN` for a lost peer.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use selvedge::raw::{Pacer, Sleep, Turn};
use selvedge_linux::os::{Bell, Interruptible};

use super::completion_queue::strerror;
use super::fabric::Fabric;
use super::{Close, Object, Out, object};
use crate::abi::*;
use crate::engine::Engine;
use crate::errno::{Errno, Required, Result, counted, ensure, only, status};
use crate::origin::{Check, Origin};
use crate::threads::lock;
use crate::wait::{self, Member, WaitObject};

/// How often a blocking read looks for lost peers, in nanoseconds.
const LOSS_INTERVAL: u64 = 100_000_000;

#[repr(C)]
pub struct EventQueue {
    c: fid_eq,
    _fabric: Arc<Fabric>,
    pub wait: WaitObject,
    origin: Origin,
    events: Arc<Events>,
    /// For blocking reads. It is rung and cleared under the lock of `events`.
    added: Option<Arc<Bell>>,
    /// The domains that report to it.
    engines: Mutex<Vec<Weak<Engine>>>,
}

#[derive(Default)]
pub struct Events {
    queue: Mutex<VecDeque<(u32, Vec<u8>)>>,
}

impl Events {
    pub fn is_empty(&self) -> bool {
        lock(&self.queue).is_empty()
    }
}

object!(EventQueue, FI_CLASS_EQ, { control });

static OPS: fi_ops_eq = table!(fi_ops_eq { read, readerr, write, sread, strerror });

impl Close for EventQueue {
    fn origin(&self) -> Origin {
        self.origin
    }

    fn close(&self) -> Result {
        self.wait.leave(Member::Events(&self.events));
        Ok(())
    }
}

pub extern "C" fn open(
    fabric: &Fabric,
    attr: Option<&fi_eq_attr>,
    out: Out<'_>,
    context: usize,
) -> c_int {
    EventQueue::open(out, context, |fid| {
        let attr = attr.required()?;
        only(attr.flags, FI_WRITE | FI_AFFINITY)?;
        let events = Arc::default();
        let wait = WaitObject::new(attr.wait_obj, attr.wait_set, Member::Events(&events))?;
        Ok(EventQueue {
            c: fid_eq { fid, ops: Ptr::to(&OPS) },
            _fabric: fabric.share(),
            added: wait.can_block().is_ok().then(Bell::new).transpose()?.map(Arc::new),
            origin: Origin::here(),
            wait,
            events,
            engines: Mutex::default(),
        })
    })
}

impl EventQueue {
    /// Makes reads of this queue drive a domain, which must always lock: no threading level keeps
    /// them from its own calls.
    pub fn watch(&self, engine: &Arc<Engine>) {
        let (mut engines, engine) = (lock(&self.engines), Arc::downgrade(engine));
        engines.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&engine));
        engines.push(engine);
    }

    /// False if no domain reports here.
    fn look_for_losses(&self) -> Result<bool> {
        self.origin.check()?;
        let engines: Vec<_> = lock(&self.engines).iter().filter_map(Weak::upgrade).collect();
        engines.iter().try_for_each(|engine| engine.poll(|_| ()))?;
        Ok(!engines.is_empty())
    }

    /// Reports that the peer at `address` of an endpoint's vector is gone.
    pub fn report_loss(&self, endpoint: usize, address: u64) {
        // The context is null, since a program may read this as an `fi_eq_cm_entry` with no info.
        let entry = fi_eq_entry { fid: endpoint, context: 0, data: address };
        let mut bytes = vec![0; size_of_val(&entry)];
        Ptr::to(bytes.as_mut_ptr()).cast().set(entry);
        self.push(FI_SHUTDOWN, bytes);
    }

    fn push(&self, event: u32, bytes: Vec<u8>) {
        let mut events = lock(&self.events.queue);
        events.push_back((event, bytes));
        self.added.iter().for_each(|bell| bell.ring());
        drop(events);
        self.wait.ring();
    }
}

extern "C" fn read(
    queue: &EventQueue,
    event: Ptr<u32>,
    to: Ptr<u8>,
    room: usize,
    flags: u64,
) -> isize {
    counted(|| {
        queue.look_for_losses()?;
        take(&mut lock(&queue.events.queue), event, to, room, flags)
    })
}

extern "C" fn sread(
    queue: &EventQueue,
    event: Ptr<u32>,
    to: Ptr<u8>,
    room: usize,
    timeout: c_int,
    flags: u64,
) -> isize {
    counted(|| {
        let (added, mut wait) = (queue.added.as_ref().required()?, Interruptible::begin());
        let pacer = Pacer::new(queue.origin, Duration::ZERO, wait::timeout(timeout));
        let ended = pacer.run(|_| {
            let is_driving = match queue.look_for_losses() {
                Ok(is_driving) => is_driving,
                Err(error) => return Turn::Done(Err(error)),
            };
            let is_interrupted = wait.is_interrupted();
            let mut events = lock(&queue.events.queue);
            if !events.is_empty() || is_interrupted {
                return Turn::Done(take(&mut events, event, to, room, flags));
            }
            added.clear();
            let at_most = is_driving.then_some(LOSS_INTERVAL);
            Turn::Sleep(Sleep { on: Some(added.clone()), bell: None, at_most })
        });
        ended.unwrap_or_else(|| take(&mut lock(&queue.events.queue), event, to, room, flags))
    })
}

fn take(
    events: &mut VecDeque<(u32, Vec<u8>)>,
    event: Ptr<u32>,
    to: Ptr<u8>,
    room: usize,
    flags: u64,
) -> Result<usize> {
    only(flags, FI_PEEK)?;
    let (kind, bytes) = events.front().ok_or(Errno(FI_EAGAIN))?;
    // A lost peer's address is the one thing that a shorter entry may go without.
    let least = if *kind == FI_SHUTDOWN { 2 * size_of::<usize>() } else { usize::MAX };
    ensure(room >= bytes.len().min(least) && !to.is_null(), FI_ETOOSMALL)?;
    let len = bytes.len().min(room);
    event.set(*kind);
    to.set_all(&bytes[..len]);
    if flags & FI_PEEK == 0 {
        events.pop_front();
    }
    Ok(len)
}

/// No control operation is asynchronous, so none can fail later.
extern "C" fn readerr(_queue: &EventQueue, _to: Ptr<u8>, _flags: u64) -> isize {
    counted(|| Err(Errno(FI_EAGAIN)))
}

extern "C" fn write(
    queue: &EventQueue,
    event: u32,
    from: Ptr<u8>,
    len: usize,
    flags: u64,
) -> isize {
    counted(|| {
        only(flags, 0)?;
        queue.origin.check()?;
        queue.push(event, from.slice(len).required()?.to_vec());
        Ok(len)
    })
}

extern "C" fn control(queue: &EventQueue, command: c_int, argument: Ptr<u8>) -> c_int {
    status(|| queue.wait.control(command, argument))
}
