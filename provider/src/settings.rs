//! Settings and the log, both by libfabric's conventions.

use std::ffi::{CString, c_char, c_int};

use log::LevelFilter;
use selvedge::Config;

use crate::abi::*;
use crate::errno::Result;

/// Each `FI_SELVEDGE_*` variable overrides its `SELVEDGE_*` twin.
pub fn read() -> Result<Config> {
    let mut config = Config::from_env()?;
    config.read_env("FI_SELVEDGE_")?;
    config.start_log();
    Ok(config)
}

/// Starts the log at libfabric's level, which the setting `log` overrides when it is read, and
/// lists the settings for `fi_info -e`.
pub fn announce(provider: Ptr<fi_provider>) {
    let level = std::env::var("FI_LOG_LEVEL").unwrap_or_default();
    let mut config = Config::default();
    // Errors are shown by default, since a number alone would not say what to do.
    config.log = Some(match level.to_lowercase().as_str() {
        "warn" | "trace" => LevelFilter::Warn,
        "info" => LevelFilter::Info,
        "debug" => LevelFilter::Debug,
        _ => LevelFilter::Error,
    });
    config.start_log();

    // Looked up and not imported, since a program may have loaded libfabric privately.
    type Define =
        unsafe extern "C" fn(Ptr<fi_provider>, *const c_char, c_int, *const c_char, ...) -> c_int;
    // SAFETY: the name is terminated, and the function has this signature in every libfabric.
    let define: Option<Define> = unsafe {
        std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"fi_param_define".as_ptr()))
    };
    let Some(define) = define else { return };
    for setting in Config::settings() {
        let [name, help] =
            [setting.name, setting.help].map(|text| CString::new(text).unwrap_or_default());
        // SAFETY: the strings are terminated, the format takes one, and libfabric copies them.
        unsafe { define(provider, name.as_ptr(), FI_PARAM_STRING, c"%s".as_ptr(), help.as_ptr()) };
    }
}
