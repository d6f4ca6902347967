//! Endpoints, their aliases, and shared receive contexts: all that work can be posted on.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::c_int;
use std::sync::Arc;

use selvedge::address::Form;
use selvedge::{Address, Binding, CounterId, EndpointId, Events, ReceiveQueueId};

use super::address_vector::AddressVector;
use super::completion_queue::CompletionQueue;
use super::counter::Counter;
use super::domain::{self, Domain};
use super::event_queue::EventQueue;
use super::{Close, Object, Out, copy_out, object, options};
use crate::abi::*;
use crate::engine::Engine;
use crate::errno::{Errno, Required, Result, counted, ensure, only, status};
use crate::info::names::Format;
use crate::info::offer::DIRECTED;
use crate::transfer::{self, RECEIVE_DEFAULTS, Side, TRANSMIT_DEFAULTS};

#[repr(C)]
pub struct Endpoint {
    c: fid_ep,
    /// The domain's, one step nearer.
    pub engine: Arc<Engine>,
    pub domain: Arc<Domain>,
    /// For a shared receive context, none.
    pub id: EndpointId,
    /// A shared receive context uses that of the first endpoint enabled on it.
    pub peers: RefCell<Option<Arc<AddressVector>>>,
    pub transmit: Cell<Side>,
    pub receive: Cell<Side>,
    pub caps: u64,
    pub min_multi_recv: Cell<usize>,
    pub role: Role,
}

pub enum Role {
    Own(Bound),
    Alias(Arc<Endpoint>),
    /// With the enabled endpoints that receive through it.
    SharedReceives(ReceiveQueueId, RefCell<Vec<EndpointId>>),
}

/// What an endpoint is bound to.
#[derive(Default)]
pub struct Bound {
    enabled: Cell<bool>,
    name: Cell<Option<Address>>,
    sends: OnceCell<Arc<CompletionQueue>>,
    receives: OnceCell<Arc<CompletionQueue>>,
    counters: RefCell<Vec<Arc<Counter>>>,
    events: OnceCell<Arc<EventQueue>>,
    shared: OnceCell<Arc<Endpoint>>,
}

object!(Endpoint, FI_CLASS_EP, { bind, control });

static OPS: fi_ops_ep = table!(fi_ops_ep { cancel, getopt: options::get, setopt: options::set });
static NAMING: fi_ops_cm = table!(fi_ops_cm { setname, getname });
static COLLECTIVE: fi_ops_collective = fi_ops_collective::NONE;

pub extern "C" fn open(
    domain: &Domain,
    info: Option<&fi_info>,
    out: Out<'_>,
    context: usize,
) -> c_int {
    open_with_flags(domain, info, out, 0, context)
}

pub extern "C" fn open_with_flags(
    domain: &Domain,
    info: Option<&fi_info>,
    out: Out<'_>,
    flags: u64,
    context: usize,
) -> c_int {
    Endpoint::open(out, context, |fid| {
        only(flags, 0)?;
        let (asked, _) = domain::accept(info, domain.fabric.api(), &domain.limits)?;
        let name = domain.format.decode_given(asked.info.src_addr, asked.info.src_addrlen)?;
        let role = Role::Own(Bound { name: Cell::new(name), ..Bound::default() });
        let id = domain.engine.enter().open_endpoint()?;
        let endpoint = Endpoint::new(fid, domain, id, asked.info.caps | asked.rx.caps, role);
        endpoint.transmit.set(Side::new(asked.tx.op_flags, false));
        endpoint.receive.set(Side::new(asked.rx.op_flags, false));
        Ok(endpoint)
    })
}

pub extern "C" fn open_shared_receives(
    domain: &Domain,
    attr: Option<&fi_rx_attr>,
    out: Out<'_>,
    context: usize,
) -> c_int {
    Endpoint::open(out, context, |fid| {
        let attr = attr.copied().unwrap_or_default();
        only(attr.op_flags, RECEIVE_DEFAULTS)?;
        ensure(attr.caps & DIRECTED == 0 || domain.format == Format::Native, FI_EOPNOTSUPP)?;
        let role =
            Role::SharedReceives(domain.engine.enter().open_receive_queue()?, RefCell::default());
        let fid = fid { fclass: FI_CLASS_SRX_CTX, ..fid };
        let context = Endpoint::new(fid, domain, EndpointId::NONE, attr.caps, role);
        context.receive.set(Side::new(attr.op_flags, false).general());
        Ok(context)
    })
}

impl Close for Endpoint {
    fn close(&self) -> Result {
        let engine = &self.engine;
        match &self.role {
            Role::Alias(_) => Ok(()),
            Role::SharedReceives(queue, _) => Ok(engine.enter().close_receive_queue(*queue)?),
            Role::Own(bound) => {
                let mut engine = engine.enter();
                engine.close(self.id)?;
                if let Some(shared) = bound.shared.get()
                    && let Role::SharedReceives(_, users) = &shared.role
                {
                    users.borrow_mut().retain(|&user| user != self.id);
                    if users.borrow().is_empty() {
                        shared.peers.take();
                    }
                }
                Ok(())
            }
        }
    }
}

impl Endpoint {
    fn new(fid: fid, domain: &Domain, id: EndpointId, caps: u64, role: Role) -> Self {
        Self {
            c: fid_ep {
                fid,
                ops: Ptr::to(&OPS),
                cm: Ptr::to(&NAMING),
                msg: Ptr::to(&transfer::message::OPS),
                rma: Ptr::to(&transfer::rma::OPS),
                tagged: Ptr::to(&transfer::tagged::OPS),
                atomic: Ptr::to(&transfer::atomic::OPS),
                collective: Ptr::to(&COLLECTIVE),
            },
            engine: domain.engine.clone(),
            domain: domain.share(),
            id,
            peers: RefCell::default(),
            transmit: Cell::new(Side::new(0, false)),
            receive: Cell::new(Side::new(0, false)),
            caps,
            min_multi_recv: Cell::new(options::MIN_MULTI_RECV),
            role,
        }
    }

    fn bound(&self) -> Result<&Bound> {
        match &self.role {
            Role::Own(bound) => Ok(bound),
            Role::Alias(base) => base.bound(),
            Role::SharedReceives(..) => Err(Errno(FI_EINVAL)),
        }
    }

    fn unready(&self) -> Result<&Bound> {
        let bound = self.bound()?;
        ensure(!bound.enabled.get(), FI_EOPBADSTATE).map(|()| bound)
    }

    pub fn is_counted_by(&self, counter: CounterId) -> bool {
        self.bound().is_ok_and(|bound| bound.counters.borrow().iter().any(|it| it.id == counter))
    }

    fn attach(&self, owner: &Domain, binding: Binding) -> Result {
        self.domain.same(owner)?;
        Ok(self.engine.enter().bind(self.id, binding)?)
    }

    fn bind_queue(&self, bound: &Bound, queue: &CompletionQueue, flags: u64) -> Result {
        only(flags, FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION)?;
        ensure(flags & (FI_SEND | FI_RECV) != 0, FI_EBADFLAGS)?;
        let sides = [
            (FI_SEND, &bound.sends, &self.transmit, Binding::SendCompletions(queue.id)),
            (FI_RECV, &bound.receives, &self.receive, Binding::ReceiveCompletions(queue.id)),
        ];
        let sides = sides.into_iter().filter(|(flag, ..)| flags & flag != 0);
        ensure(sides.clone().all(|(_, place, ..)| place.get().is_none()), FI_EINVAL)?;
        for (_, place, side, binding) in sides {
            self.attach(&queue.domain, binding)?;
            place.get_or_init(|| queue.share());
            side.set(Side::new(side.get().defaults, flags & FI_SELECTIVE_COMPLETION != 0));
        }
        Ok(())
    }

    fn bind_counter(&self, bound: &Bound, counter: &Counter, flags: u64) -> Result {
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
        self.attach(&counter.domain, Binding::Counter(counter.id, events.collect()))?;
        bound.counters.borrow_mut().push(counter.share());
        Ok(())
    }

    /// Whether a counter could show when an inject completes.
    pub fn has_counters(&self) -> bool {
        self.bound().is_ok_and(|bound| !bound.counters.borrow().is_empty())
    }

    fn enable(&self) -> Result {
        let Role::Own(bound) = &self.role else { return Ok(()) };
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
            self.bind_queue(bound, queue, if sends.is_none() { FI_SEND } else { FI_RECV })?;
        }

        let format = self.domain.format;
        let name = bound.name.get().unwrap_or(format.anywhere());
        let named = match name.form() {
            Form::Exact(_) => false,
            Form::Socket(at) => at.port() != 0 || format != Format::Native,
            _ => true,
        };
        let events = bound.events.get().or(self.domain.events.get());
        events.inspect(|events| events.watch(&self.engine));
        let mut engine = self.engine.enter();
        if named {
            engine.set_name(self.id, &name)?;
        }
        engine.enable(self.id)?;
        bound.enabled.set(true);
        if self.has_counters() {
            self.transmit.set(self.transmit.get().counted());
        }
        if let Some(shared) = bound.shared.get()
            && let Role::SharedReceives(_, users) = &shared.role
        {
            if users.borrow().is_empty() {
                let side = Side::new(shared.receive.get().defaults, self.receive.get().selective);
                shared.receive.set(side.general());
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

    /// The side that a command's flags name, and the flags that are left.
    fn side(&self, flags: u64) -> Result<(&Cell<Side>, u64)> {
        let (side, allowed) = match flags & (FI_SEND | FI_RECV) {
            FI_SEND => (&self.transmit, TRANSMIT_DEFAULTS),
            FI_RECV => (&self.receive, RECEIVE_DEFAULTS),
            _ => return Err(Errno(FI_EINVAL)),
        };
        Ok((side, allowed))
    }

    fn set_defaults(&self, flags: u64) -> Result {
        let (side, allowed) = self.side(flags)?;
        let defaults = flags & !(FI_SEND | FI_RECV);
        only(defaults, allowed)?;
        side.set(side.get().with_defaults(defaults));
        Ok(())
    }

    fn alias(&self, request: &fi_alias) -> c_int {
        let mut opened = Ptr::default();
        let out = (!request.fid.is_null()).then_some(&mut opened);
        let status = Self::open(out, self.c.fid.context, |fid| {
            ensure(self.bound()?.enabled.get(), FI_EOPBADSTATE)?;
            let alias = Self::new(fid, &self.domain, self.id, self.caps, Role::Alias(self.share()));
            let inside = self.engine.enter();
            alias.peers.replace(self.peers.borrow().clone());
            drop(inside);
            alias.transmit.set(self.transmit.get());
            alias.receive.set(self.receive.get());
            alias.min_multi_recv.set(self.min_multi_recv.get());
            alias.set_defaults(request.flags).map(|()| alias)
        });
        if status == 0 {
            request.fid.set(opened);
        }
        status
    }
}

extern "C" fn bind(endpoint: &Endpoint, other: Ptr<fid>, flags: u64) -> c_int {
    status(|| {
        let bound = endpoint.unready()?;
        if let Some(queue) = CompletionQueue::of(other) {
            return endpoint.bind_queue(bound, queue, flags);
        }
        if let Some(counter) = Counter::of(other) {
            return endpoint.bind_counter(bound, counter, flags);
        }
        if let Some(events) = EventQueue::of(other) {
            only(flags, 0)?;
            return bound.events.set(events.share()).ok().required();
        }
        if let Some(peers) = AddressVector::of(other) {
            only(flags, 0)?;
            endpoint.attach(&peers.domain, Binding::Peers(peers.id))?;
            endpoint.peers.replace(Some(peers.share()));
            return Ok(());
        }
        let shared = Endpoint::of(other).required()?;
        let Role::SharedReceives(queue, _) = shared.role else { return Err(Errno(FI_EINVAL)) };
        only(flags, FI_RECV)?;
        endpoint.attach(&shared.domain, Binding::Receives(queue))?;
        bound.shared.set(shared.share()).ok().required()
    })
}

extern "C" fn control(endpoint: &Endpoint, command: c_int, argument: Ptr<u64>) -> c_int {
    let flags = || argument.get().copied().required();
    match command {
        FI_ENABLE => status(|| endpoint.enable()),
        FI_SETOPSFLAG => status(|| endpoint.set_defaults(flags()?)),
        FI_GETOPSFLAG => {
            status(|| endpoint.side(flags()?).map(|(side, _)| argument.set(side.get().defaults)))
        }
        FI_ALIAS => argument.cast().get().map_or(-FI_EINVAL, |request| endpoint.alias(request)),
        _ => -FI_ENOSYS,
    }
}

/// The completion says whether it came in time, so a context that is not found is no error.
extern "C" fn cancel(endpoint: &Endpoint, context: usize) -> isize {
    counted(|| {
        // Injects have the null context, and are not the caller's to cancel.
        ensure(context != 0, FI_EINVAL)?;
        endpoint.engine.enter().cancel_context(endpoint.id, context as u64);
        Ok(0)
    })
}

extern "C" fn setname(endpoint: &Endpoint, address: Ptr<u8>, len: usize) -> c_int {
    status(|| {
        let bound = endpoint.unready()?;
        let name = endpoint.domain.format.decode_given(address, len)?;
        bound.name.set(Some(name.filter(|name| name.life().is_none()).required()?));
        Ok(())
    })
}

extern "C" fn getname(endpoint: &Endpoint, to: Ptr<u8>, len: Option<&mut usize>) -> c_int {
    status(|| {
        let format = endpoint.domain.format;
        let len = len.required()?;
        // Programs ask for the length before they enable.
        if *len < format.len() && !endpoint.bound()?.enabled.get() {
            *len = format.len();
            return Err(Errno(FI_ETOOSMALL));
        }
        ensure(endpoint.bound()?.enabled.get(), FI_EOPBADSTATE)?;
        let address = endpoint.engine.enter().address(endpoint.id)?;
        ensure(copy_out(&format.encode(&address), to, Some(len))?, FI_ETOOSMALL)
    })
}
