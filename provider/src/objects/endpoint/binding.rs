//! Binding an endpoint to other objects, which for all but counters ends when it is enabled.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::c_int;
use std::sync::Arc;

use selvedge::address::Form;
use selvedge::{Address, Binding, CounterId, EndpointId, Events};

use super::{Endpoint, Role};
use crate::abi::*;
use crate::engine::Entered;
use crate::errno::{Errno, Required, Result, ensure, only, status};
use crate::info::names::Format;
use crate::objects::address_vector::AddressVector;
use crate::objects::completion_queue::CompletionQueue;
use crate::objects::counter::Counter;
use crate::objects::domain::Domain;
use crate::objects::event_queue::EventQueue;
use crate::objects::{Close, Object};
use crate::origin::Check;

/// What an endpoint is bound to.
#[derive(Default)]
pub struct Bound {
    pub(super) enabled: Cell<bool>,
    pub(super) name: Cell<Option<Address>>,
    sends: OnceCell<Arc<CompletionQueue>>,
    receives: OnceCell<Arc<CompletionQueue>>,
    counters: RefCell<Vec<Arc<Counter>>>,
    events: OnceCell<Arc<EventQueue>>,
    shared: OnceCell<Arc<Endpoint>>,
}

impl Bound {
    pub(super) fn named(name: Option<Address>) -> Self {
        Self { name: Cell::new(name), ..Self::default() }
    }

    /// Call it inside the engine.
    pub(super) fn leave_shared_receives(&self, id: EndpointId) {
        if let Some(shared) = self.shared.get()
            && let Role::SharedReceives(_, users) = &shared.role
        {
            users.borrow_mut().retain(|&user| user != id);
            if users.borrow().is_empty() {
                shared.peers.take();
            }
        }
    }
}

impl Endpoint {
    pub(super) fn bound(&self) -> Result<&Bound> {
        match &self.base().role {
            Role::Own(bound) => Ok(bound),
            _ => Err(Errno(FI_EINVAL)),
        }
    }

    pub(super) fn unready(&self) -> Result<&Bound> {
        let bound = self.bound()?;
        ensure(!bound.enabled.get(), FI_EOPBADSTATE).map(|()| bound)
    }

    pub fn is_counted_by(&self, counter: CounterId) -> bool {
        self.bound().is_ok_and(|bound| bound.counters.borrow().iter().any(|it| it.id == counter))
    }

    fn attach(&self, engine: &mut Entered<'_>, owner: &Domain, binding: Binding) -> Result {
        self.domain.same(owner)?;
        Ok(engine.bind(self.id, binding)?)
    }

    fn bind_queue(
        &self,
        engine: &mut Entered<'_>,
        bound: &Bound,
        queue: &CompletionQueue,
        flags: u64,
    ) -> Result {
        only(flags, FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION)?;
        ensure(flags & (FI_SEND | FI_RECV) != 0, FI_EBADFLAGS)?;
        let sides = [
            (FI_SEND, &bound.sends, &self.transmit, Binding::SendCompletions(queue.id)),
            (FI_RECV, &bound.receives, &self.receive, Binding::ReceiveCompletions(queue.id)),
        ];
        let sides = sides.into_iter().filter(|(flag, ..)| flags & flag != 0);
        ensure(sides.clone().all(|(_, place, ..)| place.get().is_none()), FI_EINVAL)?;
        for (_, place, side, binding) in sides {
            self.attach(engine, &queue.domain, binding)?;
            place.get_or_init(|| queue.share());
            side.set_selective(flags & FI_SELECTIVE_COMPLETION != 0);
        }
        Ok(())
    }

    fn bind_counter(&self, engine: &mut Entered<'_>, counter: &Counter, flags: u64) -> Result {
        let kinds = [
            (FI_SEND, Events::SEND),
            (FI_RECV, Events::RECEIVE),
            (FI_READ, Events::READ),
            (FI_WRITE, Events::WRITE),
            (FI_REMOTE_READ, Events::REMOTE_READ),
            (FI_REMOTE_WRITE, Events::REMOTE_WRITE),
        ];
        only(flags, kinds.iter().map(|(flag, _)| flag).sum())?;
        let events = kinds.iter().filter(|(flag, _)| flags & flag != 0).map(|&(_, event)| event);
        let bound = self.bound()?;
        self.attach(engine, &counter.domain, Binding::Counter(counter.id, events.collect()))?;
        bound.counters.borrow_mut().push(counter.share());
        self.base().transmit.set_counted();
        Ok(())
    }

    /// The endpoint itself, or the one that it is an alias of.
    fn base(&self) -> &Self {
        if let Role::Alias(base) = &self.role { base.base() } else { self }
    }

    pub(super) fn enable(&self) -> Result {
        let Role::Own(bound) = &self.role else { return Ok(()) };
        let mut engine = self.engine.control()?;
        if bound.enabled.get() {
            return Ok(());
        }
        // A side that the endpoint does not use may go without a queue.
        let (sends, receives) = (bound.sends.get(), bound.receives.get());
        let queue = sends.or(receives).ok_or(Errno(FI_ENOCQ))?;
        let needs = |caps| self.caps & caps != 0;
        ensure(sends.is_some() || !needs(FI_SEND | FI_READ | FI_WRITE), FI_ENOCQ)?;
        ensure(receives.is_some() || !needs(FI_RECV), FI_ENOCQ)?;
        let peers = self.peers.borrow().clone().ok_or(Errno(FI_ENOAV))?;
        if sends.is_none() || receives.is_none() {
            self.bind_queue(
                &mut engine,
                bound,
                queue,
                if sends.is_none() { FI_SEND } else { FI_RECV },
            )?;
        }

        let format = self.domain.format;
        let name = bound.name.get().unwrap_or(format.anywhere());
        let named = match name.form() {
            Form::Exact(_) => false,
            Form::Socket(at) => at.port() != 0 || format != Format::Native,
            _ => true,
        };
        let events = bound.events.get().or(self.domain.events.get());
        if let Some(events) = events {
            events.origin().check()?;
            engine.always_lock();
            events.watch(&self.engine);
        }
        if named {
            engine.set_name(self.id, &name)?;
        }
        engine.enable(self.id)?;
        engine.attend();
        bound.enabled.set(true);
        if let Some(shared) = bound.shared.get()
            && let Role::SharedReceives(_, users) = &shared.role
        {
            if users.borrow().is_empty() {
                shared.receive.set_selective(self.receive.is_selective());
                shared.peers.replace(Some(peers.clone()));
            }
            users.borrow_mut().push(self.id);
        }
        if let Some(events) = events.cloned() {
            let fid = self.fid().raw().expose_provenance();
            engine.listen(self.id, move |peer, address| {
                if peers.peer(address) == Some(peer) {
                    events.report_loss(fid, address);
                }
            });
        }
        Ok(())
    }
}

pub extern "C" fn bind(endpoint: &Endpoint, other: Ptr<fid>, flags: u64) -> c_int {
    status(|| {
        let engine = &mut endpoint.engine.control()?;
        if let Some(counter) = Counter::of(other) {
            return endpoint.bind_counter(engine, counter, flags);
        }
        let bound = endpoint.unready()?;
        if let Some(queue) = CompletionQueue::of(other) {
            return endpoint.bind_queue(engine, bound, queue, flags);
        }
        if let Some(events) = EventQueue::of(other) {
            only(flags, 0)?;
            return bound.events.set(events.share()).ok().required();
        }
        if let Some(peers) = AddressVector::of(other) {
            only(flags, 0)?;
            endpoint.attach(engine, &peers.domain, Binding::Peers(peers.id))?;
            endpoint.peers.replace(Some(peers.share()));
            return Ok(());
        }
        let shared = Endpoint::of(other).required()?;
        let Role::SharedReceives(queue, _) = shared.role else { return Err(Errno(FI_EINVAL)) };
        only(flags, FI_RECV)?;
        endpoint.attach(engine, &shared.domain, Binding::Receives(queue))?;
        bound.shared.set(shared.share()).ok().required()
    })
}
