//! Errors as negative numbers.

use core::ffi::c_char;
use core::fmt;

use selvedge_core::Error;
use spin::mutex::SpinMutex;

macro_rules! codes {
    ($($code:ident: $pattern:pat => $text:expr,)*) => {
        fn code_for(error: Error) -> i32 {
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

/// It has succeeded.
pub const SELVEDGE_DONE: i32 = 0;
/// It is under way.
pub const SELVEDGE_PENDING: i32 = 1;
/// A pool is full for now: read completions and try again.
pub const SELVEDGE_TRY_AGAIN: i32 = -1;
/// A limit is exceeded, and waiting will not help.
pub const SELVEDGE_EXCEEDS: i32 = -2;
/// The handle names nothing, or something that is gone.
pub const SELVEDGE_STALE: i32 = -3;
/// The object, the port or the key is in use.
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
    SELVEDGE_EXCEEDS: Error::Exceeds(_) => c"a limit is exceeded: `selvedge_error` names it",
    SELVEDGE_STALE: Error::StaleHandle(_) | Error::UnknownPeer => c"the handle is stale",
    SELVEDGE_BUSY: Error::Busy(_) | Error::KeyTaken | Error::NameTaken => c"it is in use",
    SELVEDGE_TRUNCATED: Error::Truncated => c"the message was longer than the receive buffer",
    SELVEDGE_CANCELLED: Error::Cancelled | Error::Closed | Error::Abandoned => c"the operation was cancelled",
    SELVEDGE_TIMED_OUT: Error::TimedOut => c"the deadline passed",
    SELVEDGE_PEER_LOST: Error::PeerLost(_) => c"peer lost",
    SELVEDGE_UNREACHABLE: Error::Unreachable(_) => c"cannot reach the peer",
    SELVEDGE_UNKNOWN_KEY: Error::UnknownKey => c"no region has this key",
    SELVEDGE_ACCESS_DENIED: Error::AccessDenied => c"check the region's rights and bounds",
    SELVEDGE_INVALID: _ => c"the arguments are wrong: `selvedge_error` says how",
}

/// Why a call or an operation failed.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Engine(Error),
    /// A mistake that only C can make.
    Invalid(&'static str),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Engine(error) => error.fmt(f),
            Self::Invalid(words) => f.write_str(words),
        }
    }
}

static LAST: SpinMutex<Fault> = SpinMutex::new(Fault::Invalid("nothing has failed"));

impl Fault {
    /// Its code. The rest is kept for `selvedge_error`.
    pub(crate) fn report(self) -> i32 {
        // An interrupt may be driving another card, so this must not wait.
        if let Some(mut last) = LAST.try_lock() {
            *last = self;
        }
        match self {
            Self::Engine(error) => code_for(error),
            Self::Invalid(_) => SELVEDGE_INVALID,
        }
    }
}

/// Runs a call's body, and logs what a code cannot say.
pub(crate) fn status(body: impl FnOnce() -> Result<(), Fault>) -> i32 {
    body().map_or_else(refuse, |()| SELVEDGE_DONE)
}

pub(crate) fn refuse(fault: Fault) -> i32 {
    let code = fault.report();
    if matches!(code, SELVEDGE_EXCEEDS | SELVEDGE_INVALID) {
        warn!("{fault}");
    }
    code
}

/// The cause, in words, of the last refused call, failed completion or loss that any card has
/// returned. The text lasts until this is called again. Do not call it from an interrupt.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_error() -> *const c_char {
    static TEXT: SpinMutex<[u8; 240]> = SpinMutex::new([0; 240]);
    let (fault, mut text) = (*LAST.lock(), TEXT.lock());
    crate::hooks::format(&mut *text, fault);
    text.as_ptr().cast()
}

/// What a code means, as a static string.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_describe(code: i32) -> *const c_char {
    text(code).as_ptr()
}
