//! Counters.

use std::ffi::c_int;
use std::sync::Arc;

use selvedge::{Change, CounterId, Counts};

use super::domain::Domain;
use super::{Close, Object, Out, object};
use crate::abi::*;
use crate::errno::{Required, Result, ensure, only, status};
use crate::origin::Origin;
use crate::wait::{self, Member, Seen, Source, WaitObject};

#[repr(C)]
pub struct Counter {
    c: fid_cntr,
    pub domain: Arc<Domain>,
    pub id: CounterId,
    pub wait: WaitObject,
    /// What the program last saw. Its wait object wakes when the counts differ from this.
    seen: Arc<Seen>,
}

object!(Counter, FI_CLASS_CNTR, { control });

static OPS: fi_ops_cntr = table!(fi_ops_cntr { read, readerr, add, set, wait, adderr, seterr });

impl Close for Counter {
    fn origin(&self) -> Origin {
        self.domain.engine.origin
    }

    fn close(&self) -> Result {
        self.domain.engine.control()?.close_counter(self.id)?;
        let source = Source::Counter(self.id, self.seen.clone());
        self.wait.leave(Member::InDomain(&self.domain.engine, source));
        Ok(())
    }
}

pub extern "C" fn open(
    domain: &Domain,
    attr: Option<&fi_cntr_attr>,
    out: Out<'_>,
    context: usize,
) -> c_int {
    Counter::open(out, context, |fid| {
        let attr = attr.copied().unwrap_or_default();
        only(attr.flags, 0)?;
        ensure(attr.events == FI_CNTR_EVENTS_COMP, FI_ENOSYS)?;
        let (id, seen) = (domain.engine.control()?.open_counter()?, Arc::<Seen>::default());
        let member = Member::InDomain(&domain.engine, Source::Counter(id, seen.clone()));
        let wait = WaitObject::new(attr.wait_obj, attr.wait_set, member)
            .inspect_err(|_| _ = domain.engine.control().map(|mut it| it.close_counter(id)))?;
        Ok(Counter {
            c: fid_cntr { fid, ops: Ptr::to(&OPS) },
            domain: domain.share(),
            id,
            wait,
            seen,
        })
    })
}

impl Counter {
    /// The engine's name for a counter that must belong to `domain`.
    pub fn id_in(domain: &Domain, counter: Ptr<fid>) -> Result<CounterId> {
        let counter = Self::of(counter).required()?;
        domain.same(&counter.domain).map(|()| counter.id)
    }

    fn counts(&self) -> Counts {
        let engine = &self.domain.engine;
        let read = engine.poll(|domain| self.seen.update(domain, self.id));
        let (counts, is_news) = read.unwrap_or_default();
        engine.courtesy.after_poll(is_news);
        counts
    }

    fn change(&self, change: Change) -> c_int {
        status(|| Ok(self.domain.engine.enter()?.change_counter(self.id, change)?))
    }
}

extern "C" fn read(counter: &Counter) -> u64 {
    counter.counts().successes
}

extern "C" fn readerr(counter: &Counter) -> u64 {
    counter.counts().errors
}

extern "C" fn add(counter: &Counter, value: u64) -> c_int {
    counter.change(Change::Add(value))
}

extern "C" fn set(counter: &Counter, value: u64) -> c_int {
    counter.change(Change::Set(value))
}

extern "C" fn adderr(counter: &Counter, value: u64) -> c_int {
    counter.change(Change::AddErrors(value))
}

extern "C" fn seterr(counter: &Counter, value: u64) -> c_int {
    counter.change(Change::SetErrors(value))
}

extern "C" fn wait(counter: &Counter, threshold: u64, timeout: c_int) -> c_int {
    status(|| {
        let engine = &counter.domain.engine;
        // Now, since the wait may make progress before it first looks.
        let mut errors = None;
        engine.enter()?.counter_outcome(counter.id, threshold, &mut errors);
        let ended = engine.wait_until(wait::timeout(timeout), |domain| {
            domain.counter_outcome(counter.id, threshold, &mut errors)
        });
        Ok(ended?.map(drop)?)
    })
}

extern "C" fn control(counter: &Counter, command: c_int, argument: Ptr<u64>) -> c_int {
    // libfabric defines no flag for counters, so the only value is zero.
    status(|| match command {
        FI_GETOPSFLAG => ensure(!argument.is_null(), FI_EINVAL).map(|()| argument.set(0)),
        FI_SETOPSFLAG => only(*argument.get().required()?, 0),
        _ => counter.wait.control(command, argument.cast()),
    })
}
