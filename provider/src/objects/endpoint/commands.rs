//! `fi_control` on an endpoint: enabling it, its default flags, and aliases with other defaults.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use super::{Endpoint, Role};
use crate::abi::*;
use crate::errno::{Errno, Required, Result, ensure, only, status};
use crate::objects::Object;
use crate::transfer::{RECEIVE_DEFAULTS, Side, TRANSMIT_DEFAULTS};

pub extern "C" fn control(endpoint: &Endpoint, command: c_int, argument: Ptr<u64>) -> c_int {
    let flags = || argument.get().copied().required();
    match command {
        FI_ENABLE => status(|| endpoint.enable()),
        FI_SETOPSFLAG => status(|| endpoint.set_defaults(flags()?)),
        FI_GETOPSFLAG => {
            status(|| endpoint.side(flags()?).map(|(side, _)| argument.set(side.defaults())))
        }
        FI_ALIAS => argument.cast().get().map_or(-FI_EINVAL, |request| endpoint.alias(request)),
        _ => -FI_ENOSYS,
    }
}

impl Endpoint {
    /// The side that a command's flags name, and the flags that are left.
    fn side(&self, flags: u64) -> Result<(&Side, u64)> {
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
        let _inside = self.engine.control()?;
        side.set_defaults(defaults);
        Ok(())
    }

    fn alias(&self, request: &fi_alias) -> c_int {
        let mut opened = Ptr::default();
        let out = (!request.fid.is_null()).then_some(&mut opened);
        let status = Self::open(out, self.c.fid.context, |fid| {
            let inside = self.engine.control()?;
            ensure(self.bound()?.enabled.get(), FI_EOPBADSTATE)?;
            let alias = Self::new(
                fid,
                &self.domain,
                self.id,
                (self.caps, self.able),
                Role::Alias(self.share()),
            );
            alias.peers.replace(self.peers.borrow().clone());
            drop(inside);
            alias.transmit.copy_from(&self.transmit);
            // It would not hear of a counter that is bound later.
            alias.transmit.set_counted();
            alias.receive.copy_from(&self.receive);
            alias.min_multi_recv.store(self.min_multi_recv.load(Relaxed), Relaxed);
            alias.set_defaults(request.flags).map(|()| alias)
        });
        if status == 0 {
            request.fid.set(opened);
        }
        status
    }
}
