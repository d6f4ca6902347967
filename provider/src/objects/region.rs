//! Memory regions. Local buffers need none, so one with no remote right is only a handle.

use std::cell::OnceCell;
use std::ffi::c_int;
use std::mem::offset_of;
use std::sync::Arc;

use selvedge::raw::Span;
use selvedge::{Key, MAX_BUFFERS, RegionId, Registration, Rights};

use super::counter::Counter;
use super::domain::Domain;
use super::{Close, Object, Out, object};
use crate::abi::*;
use crate::errno::{Errno, Required, Result, ensure, only, status};
use crate::origin::Origin;

#[repr(C)]
pub struct Region {
    c: fid_mr,
    domain: Arc<Domain>,
    id: Option<RegionId>,
    counter: OnceCell<Arc<Counter>>,
}

object!(Region, FI_CLASS_MR, { bind, control });

pub static OPS: fi_ops_mr = table!(fi_ops_mr { reg, regv, regattr });

impl Close for Region {
    fn origin(&self) -> Origin {
        self.domain.engine.origin
    }

    fn close(&self) -> Result {
        self.id.map_or(Ok(()), |id| Ok(self.domain.engine.control()?.remove_region(id)?))
    }
}

extern "C" fn reg(
    domain: &Domain,
    iov_base: Buffer,
    iov_len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: Out<'_>,
    context: usize,
) -> c_int {
    regv(domain, Ptr::to(&iovec { iov_base, iov_len }), 1, access, offset, key, flags, out, context)
}

extern "C" fn regattr(domain: &Domain, attr: Ptr<fi_mr_attr>, flags: u64, out: Out<'_>) -> c_int {
    // The later fields describe device memory, and count only with `FI_HMEM`.
    let attr = attr.get_start(offset_of!(fi_mr_attr, iface));
    let Some(attr) = attr.filter(|attr| attr.auth_key_size == 0) else { return -FI_EINVAL };
    let fi_mr_attr { mr_iov, iov_count, access, offset, requested_key, context, .. } = attr;
    regv(domain, mr_iov, iov_count, access, offset, requested_key, flags, out, context)
}

extern "C" fn regv(
    domain: &Domain,
    buffers: Ptr<iovec>,
    count: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: Out<'_>,
    context: usize,
) -> c_int {
    Region::open(out, context, |fid| {
        only(flags, FI_RMA_EVENT)?;
        let known = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
        ensure(offset == 0 && count <= MAX_BUFFERS && access & !known == 0, FI_EINVAL)?;
        let buffers = buffers.slice(count).required()?.iter();
        let spans: Vec<Span> =
            buffers.map(|buffer| buffer.iov_base.region(buffer.iov_len)).collect();
        let mut rights = Rights::empty();
        rights.set(Rights::READ, access & FI_REMOTE_READ != 0);
        rights.set(Rights::WRITE, access & FI_REMOTE_WRITE != 0);
        let mode = |bit| domain.mr_mode == FI_MR_BASIC || domain.mr_mode & bit != 0;
        let mut how = Registration::new(rights);
        how.key = (!mode(FI_MR_PROV_KEY)).then_some(Key(key));
        how.virtual_addresses = mode(FI_MR_VIRT_ADDR);
        let (id, opened_key) = match rights.is_empty() {
            true => None,
            false => Some(domain.engine.control()?.register(&spans, &how)?),
        }
        .unzip();
        Ok(Region {
            c: fid_mr { fid, mem_desc: 0, key: opened_key.map_or(key, |key| key.0) },
            domain: domain.share(),
            id,
            counter: OnceCell::new(),
        })
    })
}

extern "C" fn bind(region: &Region, counter: Ptr<fid>, flags: u64) -> c_int {
    status(|| {
        let counter = Counter::of(counter).required()?;
        region.domain.same(&counter.domain)?;
        ensure(flags == FI_REMOTE_WRITE, FI_EBADFLAGS)?;
        let mut engine = region.domain.engine.control()?;
        engine.count_region(region.id.required()?, counter.id)?;
        region.counter.set(counter.share()).ok().required()
    })
}

/// A region is enabled from the start.
extern "C" fn control(_region: &Region, command: c_int, _argument: Ptr<u8>) -> c_int {
    status(|| if command == FI_ENABLE { Ok(()) } else { Err(Errno(FI_ENOSYS)) })
}
