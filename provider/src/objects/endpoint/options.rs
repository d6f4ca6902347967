//! `fi_getopt` and `fi_setopt`.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use selvedge::ATOMIC_BYTES;

use super::Endpoint;
use crate::abi::*;
use crate::errno::{Errno, Required, Result, ensure, status};
use crate::info::offer::MAX_MESSAGE;
use crate::objects::copy_out;

/// A multi-receive is released when less than this is left, unless the program chooses.
pub const MIN_MULTI_RECV: usize = 64;

fn value(endpoint: &Endpoint, level: c_int, name: c_int) -> Result<usize> {
    ensure(level == FI_OPT_ENDPOINT, FI_ENOPROTOOPT)?;
    let inject = endpoint.domain.config.limits.inject_bytes as usize;
    Ok(match name {
        FI_OPT_MIN_MULTI_RECV => endpoint.min_multi_recv.load(Relaxed),
        FI_OPT_MAX_MSG_SIZE | FI_OPT_MAX_TAGGED_SIZE | FI_OPT_MAX_RMA_SIZE => MAX_MESSAGE,
        FI_OPT_MAX_ATOMIC_SIZE => ATOMIC_BYTES,
        FI_OPT_INJECT_MSG_SIZE | FI_OPT_INJECT_TAGGED_SIZE | FI_OPT_INJECT_RMA_SIZE => inject,
        FI_OPT_INJECT_ATOMIC_SIZE => inject.min(ATOMIC_BYTES),
        _ => return Err(Errno(FI_ENOPROTOOPT)),
    })
}

pub extern "C" fn get(
    endpoint: &Endpoint,
    level: c_int,
    name: c_int,
    to: Ptr<u8>,
    len: Option<&mut usize>,
) -> c_int {
    status(|| {
        ensure(copy_out(&value(endpoint, level, name)?.to_ne_bytes(), to, len)?, FI_ETOOSMALL)
    })
}

pub extern "C" fn set(
    endpoint: &Endpoint,
    level: c_int,
    name: c_int,
    from: Ptr<usize>,
    len: usize,
) -> c_int {
    status(|| {
        if (level, name) == (FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED) {
            // The provider never calls CUDA, so it keeps to either answer.
            return ensure(len == size_of::<bool>(), FI_EINVAL);
        }
        let most = value(endpoint, level, name)?;
        let wanted = from.get_start(len).filter(|_| len == size_of::<usize>()).required()?;
        if name == FI_OPT_MIN_MULTI_RECV {
            endpoint.min_multi_recv.store(wanted, Relaxed);
            return Ok(());
        }
        // The rest are the program's promise to stay below a size, which changes nothing here.
        ensure(wanted <= most, FI_EINVAL)
    })
}
