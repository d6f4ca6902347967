//! `fi_setname` and `fi_getname`.

use std::ffi::c_int;

use super::Endpoint;
use crate::abi::*;
use crate::errno::{Errno, Required, ensure, status};
use crate::objects::copy_out;

pub static OPS: fi_ops_cm = table!(fi_ops_cm { setname, getname });

extern "C" fn setname(endpoint: &Endpoint, address: Ptr<u8>, len: usize) -> c_int {
    status(|| {
        let _inside = endpoint.engine.control()?;
        let bound = endpoint.unready()?;
        let name = endpoint.domain.format.decode_given(address, len)?;
        bound.name.set(Some(name.filter(|name| name.life().is_none()).required()?));
        Ok(())
    })
}

extern "C" fn getname(endpoint: &Endpoint, to: Ptr<u8>, len: Option<&mut usize>) -> c_int {
    status(|| {
        let format = endpoint.domain.format;
        let (len, engine) = (len.required()?, endpoint.engine.control()?);
        // Programs ask for the length before they enable.
        if *len < format.len() && !endpoint.bound()?.enabled.get() {
            *len = format.len();
            return Err(Errno(FI_ETOOSMALL));
        }
        ensure(endpoint.bound()?.enabled.get(), FI_EOPBADSTATE)?;
        let address = engine.address(endpoint.id)?;
        ensure(copy_out(&format.encode(&address), to, Some(len))?, FI_ETOOSMALL)
    })
}
