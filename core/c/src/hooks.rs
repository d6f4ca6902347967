//! The log and the panic, which are the whole program's rather than one card's.

use core::ffi::c_char;
use core::fmt::{self, Write};

use spin::RwLock;

/// Logs a line, in a build that has the text.
macro_rules! warn {
    ($($words:tt)*) => {{
        #[cfg(feature = "log")]
        log::warn!($($words)*);
        #[cfg(not(feature = "log"))]
        let _ = format_args!($($words)*);
    }};
}

/// Takes a line of text, which lasts only for the call.
pub type SelvedgePrint = Option<unsafe extern "C" fn(line: *const c_char)>;

/// The log's and the panic's.
static HOOKS: RwLock<[SelvedgePrint; 2]> = RwLock::new([None; 2]);

/// Says where warnings go, and what to call on a bug in the library. Either may be null. `panic`
/// should not return; if it does, the core spins. Without the feature `log` there are no warnings,
/// and `panic` is not told the cause. This must not interrupt another call, nor be interrupted by one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_set_hooks(log: SelvedgePrint, panic: SelvedgePrint) {
    *HOOKS.write() = [log, panic];
    #[cfg(feature = "log")]
    if log::set_logger(&Log).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}

/// Writes as much as fits, and leaves room for the zero after it.
struct Line<'a>(&'a mut [u8]);

impl Write for Line<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let len = text.len().min(self.0.len().saturating_sub(1));
        self.0.split_off_mut(..len).ok_or(fmt::Error)?.copy_from_slice(&text.as_bytes()[..len]);
        Ok(())
    }
}

/// Writes a C string into `room`, cut short if need be.
pub(crate) fn format(room: &mut [u8], text: impl fmt::Display) {
    let mut line = Line(room);
    let _ = write!(line, "{text}");
    if let Some(end) = line.0.first_mut() {
        *end = 0;
    }
}

/// Hands a line to a hook.
pub(crate) fn print(hook: SelvedgePrint, text: &dyn fmt::Display) {
    let Some(hook) = hook else { return };
    let mut line = [0; 240];
    format(&mut line, text);
    // SAFETY: the line is a C string, and whoever passed the hook in vouched for it.
    unsafe { hook(line.as_ptr().cast()) };
}

#[cfg(feature = "log")]
struct Log;

#[cfg(feature = "log")]
impl log::Log for Log {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let [hook, _] = *HOOKS.read();
        print(hook, record.args());
    }

    fn flush(&self) {}
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    let [_, hook] = *HOOKS.read();
    if cfg!(feature = "log") {
        print(hook, info);
    } else if let Some(hook) = hook {
        // SAFETY: as in `print`.
        unsafe { hook(c"panic: build with the feature `log` for its cause".as_ptr()) };
    }
    loop {
        core::hint::spin_loop();
    }
}
