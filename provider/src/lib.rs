//! Selvedge as a libfabric provider. It translates, and holds no protocol logic.
//!
//! `info` answers `fi_getinfo`, `objects` has one module for each class of object, `transfer`
//! turns calls into work, and `wait` has the wait objects. All reach the host library through
//! `engine`. Every entry point is `extern "C"`, so a panic would abort rather than unwind into C.

/// A table of operations: the slots named, and `-FI_ENOSYS` in the rest.
macro_rules! table {
    ($type:ident { $($slot:ident $(: $function:expr)?),* $(,)? }) => {{
        #[allow(clippy::needless_update, reason = "some tables are full")]
        let table = $type { $($slot: table!(@slot $($function,)? $slot),)* ..$type::NONE };
        table
    }};
    (@slot $function:expr $(, $unused:expr)?) => {
        $crate::abi::Slot($crate::abi::Ptr::to($function as *const ()))
    };
}

mod abi;
mod engine;
mod errno;
mod info;
mod objects;
mod origin;
mod settings;
mod threads;
mod transfer;
mod wait;

use std::ffi::{CStr, c_void};

use abi::{Ptr, fi_provider, version};

/// The name of the provider, and of its one fabric and domain.
const NAME: &CStr = c"selvedge";

const fn number(text: &str) -> u32 {
    match u32::from_str_radix(text, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is a number"),
    }
}

/// libfabric writes into its `context`.
static mut PROVIDER: fi_provider = fi_provider {
    version: version(
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
    ),
    // libfabric skips a provider that is older than the version asked for. Within a major version
    // tables carry their size and structures only grow, and results here leave room for that.
    fi_version: version(2, 255),
    context: [0; 4],
    name: Ptr::to(NAME.as_ptr()),
    getinfo: table!(@slot info::getinfo),
    fabric: table!(@slot objects::fabric::open),
    cleanup: table!(@slot threads::stop_all),
};

/// What libfabric calls after loading the library. It returns a `struct fi_provider *`.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut c_void {
    let provider = &raw mut PROVIDER;
    settings::announce(Ptr::to(provider));
    provider.cast()
}
