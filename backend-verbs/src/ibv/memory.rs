//! Registered memory.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{fmt, io, slice};

use selvedge_core::{Rights, Span};

use super::abi::*;
use super::device::Device;
use super::error::{Error, made};
use super::port::mtu_bytes;
use crate::srq::Buffers;

/// What a registration allows, beside reads by this side's device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
}

impl Access {
    fn flags(self) -> c_int {
        match self {
            Self::LocalRead => 0,
            Self::LocalWrite => IBV_ACCESS_LOCAL_WRITE,
            Self::RemoteRead => IBV_ACCESS_REMOTE_READ,
            Self::RemoteWrite => IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
        }
    }
}

/// Pinned memory that the device knows by two keys. Dropping it revokes both.
pub(crate) struct Registration {
    device: Device,
    raw: NonNull<ibv_mr>,
    pub local_key: u32,
    pub remote_key: u32,
}

// SAFETY: every libibverbs call is thread-safe.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}

impl Registration {
    /// Registers `span`, which must stay valid for as long as the keys are used.
    pub fn new(device: &Device, span: Span, access: Access) -> Result<Self, Error> {
        let (register, domain) = (device.library().ibv_reg_mr, device.0.domain.as_ptr());
        // SAFETY: the domain is alive, and the kernel checks the range.
        let raw = unsafe { register(domain, span.as_ptr(), span.len(), access.flags()) };
        Self::own(device, raw)
    }

    /// Registers `span` so that peers name its first byte `address`, and have these `rights`.
    pub fn at(device: &Device, span: Span, address: u64, rights: Rights) -> Result<Self, Error> {
        let (register, domain) = (device.library().ibv_reg_mr_iova, device.0.domain.as_ptr());
        let with = |access| {
            // SAFETY: the domain is alive, and the kernel checks the range.
            Self::own(device, unsafe {
                register(domain, span.as_ptr(), span.len(), address, access)
            })
        };
        let read = if rights.contains(Rights::READ) { IBV_ACCESS_REMOTE_READ } else { 0 };
        match rights.contains(Rights::WRITE) {
            true => with(read | Access::RemoteWrite.flags()),
            // Pinned only for reading, a page could be replaced by its owner's first write to it.
            false => with(read | IBV_ACCESS_LOCAL_WRITE).or_else(|_| with(read)),
        }
    }

    /// Takes what a call to register memory has just returned.
    fn own(device: &Device, raw: *mut ibv_mr) -> Result<Self, Error> {
        let raw = made("ibv_reg_mr", raw).map_err(Error::or_locked_memory)?;
        // SAFETY: the region was just made.
        let ibv_mr { lkey, rkey, .. } = *unsafe { raw.as_ref() };
        Ok(Self { device: device.clone(), raw, local_key: lkey, remote_key: rkey })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(library) = self.device.destroyer() {
            // SAFETY: the region is not used again.
            unsafe { (library.ibv_dereg_mr)(self.raw.as_ptr()) };
        }
    }
}

/// A registered mapping that buffers are cut from.
struct Block {
    registration: ManuallyDrop<Registration>,
    span: Span,
}

impl Drop for Block {
    fn drop(&mut self) {
        // A forked child does not have the mapping, and may have another in its place.
        let mapped = !self.registration.device.is_inherited();
        // SAFETY: no buffer is left, and neither field is used again.
        unsafe {
            ManuallyDrop::drop(&mut self.registration);
            if mapped {
                libc::munmap(self.span.as_ptr().cast(), self.span.len());
            }
        }
    }
}

/// Owned, registered bytes. The registration lasts until all buffers made with it are dropped.
pub struct Buffer {
    block: Arc<Block>,
    span: Span,
}

impl Device {
    /// How many RDMA reads a queue pair may have under way, and may serve at once.
    pub(crate) fn most_reads(&self) -> u8 {
        self.limits().max_qp_rd_atom.min(self.limits().max_qp_init_rd_atom).clamp(1, 16) as u8
    }

    /// `count` zeroed buffers of `len` bytes, under one registration. A forked child must not
    /// touch them.
    pub fn buffers(&self, count: usize, len: usize) -> Result<Vec<Buffer>, Error> {
        let total = count.saturating_mul(len).max(1);
        let (rights, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping disturbs nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), total, rights, kind, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Error::Call { name: "mmap", cause: io::Error::last_os_error() });
        }
        // SAFETY: the mapping is ours, and lives as long as the block.
        let span = unsafe {
            // After a fork, older kernels would leave the device writing to the child's copy.
            libc::madvise(start, total, libc::MADV_DONTFORK);
            Span::new(start.cast(), total)
        };
        let registration = Registration::new(self, span, Access::LocalWrite).inspect_err(|_| {
            // SAFETY: nothing else knows of the mapping.
            unsafe { libc::munmap(start, total) };
        })?;
        let block = Arc::new(Block { registration: ManuallyDrop::new(registration), span });
        let cut = |at| Buffer { block: block.clone(), span: span.skip(at * len).take(len) };
        Ok((0..count).map(cut).collect())
    }
}

/// A packet's worth of bytes that peers may read and write, and that nothing here looks at.
pub(crate) struct Pad {
    // First, so that it ends before its memory.
    pub registration: Registration,
    _bytes: Vec<Buffer>,
}

impl Pad {
    /// Where every pad is, under its keys. A multiple of any page size, as the kernel asks.
    pub const ADDRESS: u64 = 1 << 30;

    pub fn new(device: &Device) -> Result<Self, Error> {
        let bytes = device.buffers(1, mtu_bytes(IBV_MTU_4096))?;
        let registration = Registration::at(device, bytes[0].span, Self::ADDRESS, Rights::all())?;
        Ok(Self { registration, _bytes: bytes })
    }
}

impl Buffer {
    #[inline]
    pub(crate) fn span(&self) -> Span {
        self.span
    }

    #[inline]
    pub(crate) fn local_key(&self) -> u32 {
        self.block.registration.local_key
    }
}

// SAFETY: the span is this buffer's alone, and its block keeps it mapped.
unsafe impl Buffers for Buffer {
    #[inline]
    fn each(&self, visit: &mut impl FnMut(Span, u32)) {
        visit(self.span, self.local_key());
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the device writes to a buffer only while a queue owns it.
        unsafe { slice::from_raw_parts(self.span.as_ptr(), self.span.len()) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { slice::from_raw_parts_mut(self.span.as_ptr(), self.span.len()) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.span.len())
    }
}
