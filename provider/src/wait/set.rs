//! Wait sets: one bell for several queues and counters, of any domains.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

use selvedge::raw::{Pacer, Sleep, Turn};
use selvedge_linux::os::Interruptible;

use super::{Bell, Outlook};
use crate::abi::*;
use crate::errno::{Errno, Required, ensure, only, status};
use crate::objects::fabric::Fabric;
use crate::objects::{Close, Object, Out, object};
use crate::origin::Origin;

#[repr(C)]
pub struct WaitSet {
    c: fid_wait,
    _fabric: Arc<Fabric>,
    pub(super) bell: Bell,
}

object!(WaitSet, FI_CLASS_WAIT, { control });

static OPS: fi_ops_wait = table!(fi_ops_wait { wait });

impl Close for WaitSet {
    fn origin(&self) -> Origin {
        self.bell.origin
    }
}

pub extern "C" fn open(fabric: &Fabric, attr: Option<&fi_wait_attr>, out: Out<'_>) -> c_int {
    WaitSet::open(out, 0, |fid| {
        let attr = attr.required()?;
        only(attr.flags, 0)?;
        let kinds = [FI_WAIT_UNSPEC, FI_WAIT_YIELD, FI_WAIT_FD, FI_WAIT_MUTEX_COND];
        ensure(kinds.contains(&attr.wait_obj), FI_EINVAL)?;
        Ok(WaitSet {
            c: fid_wait { fid, ops: Ptr::to(&OPS) },
            _fabric: fabric.share(),
            bell: Bell::new(attr.wait_obj == FI_WAIT_MUTEX_COND)?,
        })
    })
}

extern "C" fn wait(set: &WaitSet, timeout: c_int) -> c_int {
    let pacer = Pacer::new(set.bell.origin, Duration::ZERO, super::timeout(timeout));
    let mut wait = Interruptible::begin();
    let ended = pacer.run(|_| match set.bell.arm() {
        Err(error) => Turn::Done(Err(error)),
        Ok(Outlook::News) => Turn::Done(Ok(())),
        _ if wait.is_interrupted() => Turn::Done(Err(Errno(FI_EINTR))),
        Ok(Outlook::NeedsProgress) => Turn::Polled(true),
        Ok(Outlook::Quiet) => {
            Turn::Sleep(Sleep { on: Some(set.bell.poller.clone()), ..Sleep::default() })
        }
    });
    status(|| ended.unwrap_or(Err(Errno(FI_ETIMEDOUT))))
}

extern "C" fn control(set: &WaitSet, command: c_int, argument: Ptr<u8>) -> c_int {
    status(|| super::control(Some(&set.bell), command, argument))
}
