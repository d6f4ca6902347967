//! A device as libibverbs has opened it, before a port is chosen.

use std::ffi::c_int;
use std::ptr::NonNull;

use super::abi::*;
use super::error::{Error, checked, made};
use super::library::Library;

pub(super) struct Context {
    pub library: &'static Library,
    raw: NonNull<ibv_context>,
    pub name: String,
    pub limits: ibv_device_attr,
    process: u32,
}

impl Context {
    /// # Safety
    /// `device` must be in a live device list.
    pub unsafe fn open(
        library: &'static Library,
        device: *mut ibv_device,
        name: String,
    ) -> Result<Self, Error> {
        // SAFETY: the caller vouches for the device.
        let raw = made("ibv_open_device", unsafe { (library.ibv_open_device)(device) })?;
        let (limits, process) = (Default::default(), std::process::id());
        let mut this = Self { library, raw, name, limits, process };
        // SAFETY: the context is open, and `limits` is a valid place for the result.
        unsafe {
            checked("ibv_query_device", || {
                (library.ibv_query_device)(raw.as_ptr(), &mut this.limits)
            })?;
            never_block(raw.as_ref().async_fd)?;
        }
        Ok(this)
    }

    pub fn raw(&self) -> *mut ibv_context {
        self.raw.as_ptr()
    }

    pub fn destroyer(&self) -> Option<&'static Library> {
        (self.process == std::process::id()).then_some(self.library)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(library) = self.destroyer() {
            // SAFETY: the context is open and is not used again.
            unsafe { (library.ibv_close_device)(self.raw()) };
        }
    }
}

pub(super) fn never_block(fd: c_int) -> Result<(), Error> {
    // SAFETY: the call touches no memory.
    checked("fcntl", || unsafe { libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK) })
}
