//! Errors as negative numbers.

use core::ffi::c_char;

use selvedge_core::Error;

macro_rules! codes {
    ($($code:ident: $pattern:pat => $text:expr,)*) => {
        /// The code for an error. Only the log has its details.
        pub(crate) fn of(error: Error) -> i32 {
            match error {
                $($pattern => $code,)*
            }
        }

        fn text(code: i32) -> &'static core::ffi::CStr {
            match code {
                $($code => $text,)*
                0.. => c"success",
                _ => c"no such code",
            }
        }
    };
}

/// A pool is full for now: read completions and try again.
pub const SELVEDGE_TRY_AGAIN: i32 = -1;
/// A limit is exceeded, and waiting will not help.
pub const SELVEDGE_EXCEEDS: i32 = -2;
/// The handle names nothing, or something that is gone.
pub const SELVEDGE_STALE: i32 = -3;
/// The object is still in use.
pub const SELVEDGE_BUSY: i32 = -4;
/// The message was longer than the buffer, which holds its start.
pub const SELVEDGE_TRUNCATED: i32 = -5;
/// The operation was cancelled.
pub const SELVEDGE_CANCELLED: i32 = -6;
/// The deadline passed.
pub const SELVEDGE_TIMED_OUT: i32 = -7;
/// The peer is gone.
pub const SELVEDGE_PEER_LOST: i32 = -8;
/// No connection to the peer could be made.
pub const SELVEDGE_UNREACHABLE: i32 = -9;
/// No region has the key.
pub const SELVEDGE_UNKNOWN_KEY: i32 = -10;
/// The region lacks the right, or the range is outside it.
pub const SELVEDGE_ACCESS_DENIED: i32 = -11;
/// The arguments are wrong.
pub const SELVEDGE_INVALID: i32 = -12;

codes! {
    SELVEDGE_TRY_AGAIN: Error::TryAgain(_) => c"a pool is full: read completions and try again",
    SELVEDGE_EXCEEDS: Error::Exceeds(_) => c"a limit is exceeded: the log names it",
    SELVEDGE_STALE: Error::StaleHandle(_) | Error::UnknownPeer => c"the handle is stale",
    SELVEDGE_BUSY: Error::Busy(_) => c"the object is still in use",
    SELVEDGE_TRUNCATED: Error::Truncated => c"the message was longer than the receive buffer",
    SELVEDGE_CANCELLED: Error::Cancelled => c"the operation was cancelled",
    SELVEDGE_TIMED_OUT: Error::TimedOut => c"the deadline passed",
    SELVEDGE_PEER_LOST: Error::PeerLost(_) => c"peer lost",
    SELVEDGE_UNREACHABLE: Error::Unreachable(_) => c"cannot reach the peer",
    SELVEDGE_UNKNOWN_KEY: Error::UnknownKey => c"no region has this key",
    SELVEDGE_ACCESS_DENIED: Error::AccessDenied => c"check the region's rights and bounds",
    SELVEDGE_INVALID: _ => c"the arguments are wrong: the log says how",
}

/// Runs a call's body, and logs what a code cannot say.
pub(crate) fn status(body: impl FnOnce() -> Result<i32, Error>) -> i32 {
    body().unwrap_or_else(|error| {
        if matches!(of(error), SELVEDGE_EXCEEDS | SELVEDGE_INVALID) {
            log::warn!("{error}");
        }
        of(error)
    })
}

/// What a code means, as a static string.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_describe(code: i32) -> *const c_char {
    text(code).as_ptr()
}
