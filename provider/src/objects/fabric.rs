//! The fabric, which only opens other objects.

use std::ffi::c_int;

use super::{Close, Object, Out, domain, event_queue, object};
use crate::abi::*;
use crate::errno::{Required, ensure};
use crate::origin::Origin;
use crate::{NAME, wait};

#[repr(C)]
pub struct Fabric {
    c: fid_fabric,
    origin: Origin,
}

object!(Fabric, FI_CLASS_FABRIC, {});

static OPS: fi_ops_fabric = table!(fi_ops_fabric {
    domain: domain::open,
    domain2: domain::open_with_flags,
    eq_open: event_queue::open,
    wait_open: wait::set::open,
    trywait: wait::try_wait,
});

impl Close for Fabric {
    fn origin(&self) -> Origin {
        self.origin
    }
}

impl Fabric {
    /// The version of libfabric that the program was written for.
    pub fn api(&self) -> u32 {
        self.c.api_version
    }
}

pub extern "C" fn open(attr: Option<&fi_fabric_attr>, out: Out<'_>, context: usize) -> c_int {
    Fabric::open(out, context, |fid| {
        let attr = attr.required()?;
        ensure(attr.name.text() == Some(NAME), FI_ENODATA)?;
        Ok(Fabric {
            c: fid_fabric { fid, ops: Ptr::to(&OPS), api_version: attr.api_version },
            origin: Origin::here(),
        })
    })
}
