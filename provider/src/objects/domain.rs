//! A domain: one engine, and the choices that its objects share.

use std::ffi::c_int;
use std::ptr;
use std::sync::{Arc, OnceLock};

use selvedge::Config;

use super::event_queue::EventQueue;
use super::fabric::Fabric;
use super::{
    Close, Object, Out, address_vector, completion_queue, counter, endpoint, object, region,
};
use crate::abi::*;
use crate::engine::Engine;
use crate::errno::{Errno, Required, Result, ensure, only, status};
use crate::info::names::Format;
use crate::info::offer::{self, Attributes};
use crate::origin::Origin;
use crate::transfer::{atomic, deferred};
use crate::{NAME, settings};

#[repr(C)]
pub struct Domain {
    c: fid_domain,
    pub engine: Arc<Engine>,
    pub fabric: Arc<Fabric>,
    pub format: Format,
    pub mr_mode: c_int,
    /// As it was set. The engine's pools may have shrunk to fit the process.
    pub config: Config,
    pub events: OnceLock<Arc<EventQueue>>,
}

object!(Domain, FI_CLASS_DOMAIN, { bind, control: deferred::control });

static OPS: fi_ops_domain = table!(fi_ops_domain {
    av_open: address_vector::open,
    cq_open: completion_queue::open,
    cntr_open: counter::open,
    endpoint: endpoint::open,
    endpoint2: endpoint::open_with_flags,
    srx_ctx: endpoint::open_shared_receives,
    query_atomic: atomic::query,
});

impl Close for Domain {
    fn origin(&self) -> Origin {
        self.engine.origin
    }
}

impl Domain {
    /// Refuses an object of another domain.
    pub fn same(&self, other: &Self) -> Result {
        ensure(ptr::eq(self, other), FI_EDOMAIN)
    }
}

/// What `info` asks for, if the provider offers all of it. Sizes are held against the settings, so
/// that what `fi_getinfo` gave is accepted even if memory has since become short.
pub fn accept(info: Option<&fi_info>, api: u32, config: &Config) -> Result<(Attributes, Format)> {
    let asked = Attributes::read(Some(info.required()?), api);
    let format = Format::of(&asked.info).required()?;
    offer::answer(&asked, api, format, config).map_err(|attribute| {
        log::error!("the attribute `{attribute}` asks for more than the provider offers");
        Errno(FI_EINVAL)
    })?;
    ensure(asked.domain.name.text().is_none_or(|name| name == NAME), FI_EINVAL)?;
    Ok((asked, format))
}

pub extern "C" fn open(
    fabric: &Fabric,
    info: Option<&fi_info>,
    out: Out<'_>,
    context: usize,
) -> c_int {
    open_with_flags(fabric, info, out, 0, context)
}

pub extern "C" fn open_with_flags(
    fabric: &Fabric,
    info: Option<&fi_info>,
    out: Out<'_>,
    flags: u64,
    context: usize,
) -> c_int {
    Domain::open(out, context, |fid| {
        only(flags, 0)?;
        let mut config = settings::read()?;
        let (asked, format) = accept(info, fabric.api(), &config)?;
        // Every finer level lets two threads into one domain at once.
        let thread_safe = asked.domain.threading != FI_THREAD_DOMAIN;
        let is_automatic = asked.domain.data_progress == FI_PROGRESS_AUTO;
        config.progress_thread |= is_automatic;
        let engine = Engine::new(&config, thread_safe)?;
        // Such a program makes no progress itself, so it cannot go on without the thread.
        ensure(!is_automatic || engine.control()?.attend(), FI_EIO)?;
        Ok(Domain {
            c: fid_domain { fid, ops: Ptr::to(&OPS), mr: Ptr::to(&region::OPS) },
            engine,
            fabric: fabric.share(),
            format,
            mr_mode: asked.domain.mr_mode,
            config,
            events: OnceLock::new(),
        })
    })
}

extern "C" fn bind(domain: &Domain, queue: Ptr<fid>, flags: u64) -> c_int {
    status(|| {
        only(flags, 0)?;
        domain.events.set(EventQueue::of(queue).required()?.share()).ok().required()
    })
}
