//! Endpoints, their aliases, and shared receive contexts: all that work can be posted on.

mod binding;
mod commands;
mod naming;
mod options;

use std::cell::RefCell;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use selvedge::{EndpointId, ReceiveQueueId, Rights};

use self::binding::Bound;
use super::address_vector::AddressVector;
use super::domain::{self, Domain};
use super::{Close, Object, Out, object};
use crate::abi::*;
use crate::engine::Engine;
use crate::errno::{Result, counted, ensure, only};
use crate::info::names::Format;
use crate::info::offer::{DIRECTED, granted};
use crate::origin::Origin;
use crate::transfer::{self, RECEIVE_DEFAULTS, Side};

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
    pub transmit: Side,
    pub receive: Side,
    /// The capabilities as the program gave them.
    pub caps: u64,
    /// The kinds of call that it may make, and its roles in them.
    pub able: u64,
    pub min_multi_recv: AtomicUsize,
    pub role: Role,
}

pub enum Role {
    Own(Bound),
    Alias(Arc<Endpoint>),
    /// With the enabled endpoints that receive through it.
    SharedReceives(ReceiveQueueId, RefCell<Vec<EndpointId>>),
}

object!(Endpoint, FI_CLASS_EP, { bind: binding::bind, control: commands::control });

static OPS: fi_ops_ep = table!(fi_ops_ep { cancel, getopt: options::get, setopt: options::set });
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
        let (asked, _) = domain::accept(info, domain.fabric.api(), &domain.config)?;
        let name = domain.format.decode_given(asked.info.src_addr, asked.info.src_addrlen)?;
        let role = Role::Own(Bound::named(name));
        let (caps, sends, receives) = (asked.info.caps, asked.tx.caps, asked.rx.caps);
        let whole = granted(if caps == 0 { sends | receives } else { caps }, 0);
        // Sandia OpenSHMEM names only a target's roles, and leaves the rest to its transmit caps.
        let able = whole | if sends == 0 { 0 } else { granted(sends, 0) & (FI_READ | FI_WRITE) };
        let mut engine = domain.engine.control()?;
        let id = engine.open_endpoint()?;
        engine.restrict(id, remote_rights(whole, FI_RMA), remote_rights(whole, FI_ATOMIC))?;
        let endpoint = Endpoint::new(fid, domain, id, (caps | receives, able), role);
        endpoint.transmit.set_defaults(asked.tx.op_flags);
        endpoint.transmit.open_short_road(able, FI_SEND);
        endpoint.receive.set_defaults(asked.rx.op_flags);
        endpoint.receive.open_short_road(able, FI_RECV);
        Ok(endpoint)
    })
}

/// What `caps` let peers do with accesses of one `kind`.
fn remote_rights(caps: u64, kind: u64) -> Rights {
    let roles = [(FI_REMOTE_READ, Rights::READ), (FI_REMOTE_WRITE, Rights::WRITE)].into_iter();
    roles.filter(|(role, _)| !caps & (kind | role) == 0).map(|(_, right)| right).collect()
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
        let role = Role::SharedReceives(
            domain.engine.control()?.open_receive_queue()?,
            RefCell::default(),
        );
        let fid = fid { fclass: FI_CLASS_SRX_CTX, ..fid };
        let context =
            Endpoint::new(fid, domain, EndpointId::NONE, (attr.caps, granted(attr.caps, 0)), role);
        context.receive.set_defaults(attr.op_flags);
        Ok(context)
    })
}

impl Close for Endpoint {
    fn origin(&self) -> Origin {
        self.engine.origin
    }

    fn close(&self) -> Result {
        let engine = &self.engine;
        match &self.role {
            Role::Alias(_) => Ok(()),
            Role::SharedReceives(queue, _) => Ok(engine.control()?.close_receive_queue(*queue)?),
            Role::Own(bound) => {
                engine.close(self.id)?;
                let _inside = engine.control()?;
                bound.leave_shared_receives(self.id);
                Ok(())
            }
        }
    }
}

impl Endpoint {
    fn new(
        fid: fid,
        domain: &Domain,
        id: EndpointId,
        (caps, able): (u64, u64),
        role: Role,
    ) -> Self {
        Self {
            c: fid_ep {
                fid,
                ops: Ptr::to(&OPS),
                cm: Ptr::to(&naming::OPS),
                msg: Ptr::to(&transfer::message::untagged::OPS),
                rma: Ptr::to(&transfer::rma::OPS),
                tagged: Ptr::to(&transfer::message::tagged::OPS),
                atomic: Ptr::to(&transfer::atomic::OPS),
                collective: Ptr::to(&COLLECTIVE),
            },
            engine: domain.engine.clone(),
            domain: domain.share(),
            id,
            peers: RefCell::default(),
            transmit: Side::default(),
            receive: Side::default(),
            caps,
            able,
            min_multi_recv: options::MIN_MULTI_RECV.into(),
            role,
        }
    }
}

/// The completion says whether it came in time, so a context that is not found is no error.
extern "C" fn cancel(endpoint: &Endpoint, context: usize) -> isize {
    counted(|| {
        // Injects have the null context, and are not the caller's to cancel.
        ensure(context != 0, FI_EINVAL)?;
        endpoint.engine.enter()?.cancel_context(endpoint.id, context as u64);
        Ok(0)
    })
}
