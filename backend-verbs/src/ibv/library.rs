//! libibverbs, loaded on first use, so that one binary runs with or without RDMA.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use super::abi::*;
use super::error::Error;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The exported functions. Posting and polling go through the context's own table.
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// Older releases lack it.
            pub ibv_is_fork_initialized: Option<unsafe extern "C" fn() -> c_int>,
        }

        impl Library {
            fn resolve(handle: *mut c_void) -> Option<Self> {
                // SAFETY: the handle is open, and each symbol has this signature in the header.
                // Where a symbol has several versions, `dlsym` gives the current one.
                unsafe {
                    Some(Self { $($name: std::mem::transmute::<
                        *mut c_void,
                        Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>,
                    >(libc::dlsym(handle, concat!(stringify!($name), "\0").as_ptr().cast()))?,)*
                    ibv_is_fork_initialized: std::mem::transmute::<
                        *mut c_void,
                        Option<unsafe extern "C" fn() -> c_int>,
                    >(libc::dlsym(handle, c"ibv_is_fork_initialized".as_ptr())) })
                }
            }
        }
    };
}

functions! {
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_get_device_name(*mut ibv_device) -> *const c_char;
    ibv_fork_init() -> c_int;
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_event_type_str(u32) -> *const c_char;
    ibv_wc_status_str(u32) -> *const c_char;
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr(*mut ibv_pd, *mut u8, usize, c_int) -> *mut ibv_mr;
    ibv_reg_mr_iova(*mut ibv_pd, *mut u8, usize, u64, c_int) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_resize_cq(*mut ibv_cq, c_int) -> c_int;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, u32);
    ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    ibv_modify_srq(*mut ibv_srq, *mut ibv_srq_attr, c_int) -> c_int;
    ibv_destroy_srq(*mut ibv_srq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
}

impl Library {
    /// The process's copy, which is never unloaded.
    pub fn get() -> Result<&'static Self, Error> {
        static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
        let loaded = LIBRARY.get_or_init(|| Self::load(c"libibverbs.so.1"));
        loaded.as_ref().map_err(|cause| Error::NoLibrary(cause.clone()))
    }

    fn load(file: &CStr) -> Result<Self, String> {
        // SAFETY: the name is a C string, and libibverbs does nothing unsound when loaded.
        let handle = unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_NOW) };
        let library = if handle.is_null() { None } else { Self::resolve(handle) };
        // SAFETY: `dlerror` gives null or a C string.
        library.ok_or_else(|| unsafe { text(libc::dlerror()) })
    }
}

/// Copies a string that C owns.
///
/// # Safety
/// `string` must be null or end with a zero byte.
pub unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return "unknown".into();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_unfit_library_is_named_with_its_remedy() {
        for (file, cause) in [(c"libabsent.so", "libabsent.so"), (c"libc.so.6", "ibv_get_device")] {
            let message = Error::NoLibrary(Library::load(file).err().unwrap()).to_string();
            assert!(message.contains(cause) && message.contains("install rdma-core"), "{message}");
        }
    }
}
