//! The log and the panic, which are the whole program's rather than one card's.

use core::ffi::c_char;
use core::fmt::{self, Write};

use spin::mutex::SpinMutex;

/// Takes a line of text, which lasts only for the call.
pub type SelvedgePrint = Option<unsafe extern "C" fn(line: *const c_char)>;

/// The log's and the panic's.
static HOOKS: SpinMutex<[SelvedgePrint; 2]> = SpinMutex::new([None; 2]);

/// Says where warnings go, and what to call on a bug in the library. Either may be null. `panic`
/// should not return; if it does, the core spins.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_set_hooks(log: SelvedgePrint, panic: SelvedgePrint) {
    *HOOKS.lock() = [log, panic];
    let _ = log::set_logger(&Log);
    log::set_max_level(log::LevelFilter::Info);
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

fn call(hook: usize, text: impl fmt::Display) {
    let Some(hook) = HOOKS.lock()[hook] else { return };
    let mut line = [0; 160];
    format(&mut line, text);
    // SAFETY: the line is a C string, and the caller of `selvedge_set_hooks` vouched for the hook.
    unsafe { hook(line.as_ptr().cast()) };
}

struct Log;

impl log::Log for Log {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        call(0, record.args());
    }

    fn flush(&self) {}
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    call(1, info);
    loop {
        core::hint::spin_loop();
    }
}
