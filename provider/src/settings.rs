//! Settings and the log, both by libfabric's conventions.

use std::ffi::{CString, c_char, c_int};
use std::io::Write;

use log::LevelFilter;
use selvedge::Config;

use crate::abi::*;
use crate::errno::Result;

/// Each `FI_SELVEDGE_*` variable overrides its `SELVEDGE_*` twin.
pub fn read() -> Result<Config> {
    let mut config = Config::from_env()?;
    config.read_env("FI_SELVEDGE_")?;
    Ok(config)
}

/// Starts the log, and lists the settings for `fi_info -e`.
pub fn announce(provider: Ptr<fi_provider>) {
    let level = std::env::var("FI_LOG_LEVEL").unwrap_or_default();
    // An error is always shown, since its number alone would not say what to do.
    log::set_max_level(match level.to_lowercase().as_str() {
        "warn" | "trace" => LevelFilter::Warn,
        "info" => LevelFilter::Info,
        "debug" => LevelFilter::Debug,
        _ => LevelFilter::Error,
    });
    // It fails only if it is set already.
    let _ = log::set_logger(&Stderr);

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

struct Stderr;

impl log::Log for Stderr {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    /// One write, so that the lines of several ranks do not mix.
    fn log(&self, record: &log::Record<'_>) {
        let line = format!("selvedge:{}: {}\n", std::process::id(), record.args());
        let _ = std::io::stderr().write_all(line.as_bytes());
    }

    fn flush(&self) {}
}
