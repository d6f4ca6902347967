//! Errors as negative numbers, with their words kept for the calling thread.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;

use selvedge::{Error, ErrorKind};

pub const DONE: i32 = 0;
pub const PENDING: i32 = 1;
pub const TRY_AGAIN: i32 = -1;
const INVALID: i32 = -12;

/// What each code means, from -1 downwards.
const MEANINGS: [&CStr; 14] = [
    c"a pool is full: make progress and try again",
    c"a limit is exceeded",
    c"the handle is stale",
    c"the object, the name or the key is in use",
    c"the message was longer than the receive buffer",
    c"the operation was cancelled",
    c"the deadline passed",
    c"peer lost",
    c"cannot reach the peer",
    c"no region has this key",
    c"check the region's rights and bounds",
    c"the arguments or the settings are wrong",
    c"the operating system refused a request",
    c"the counter has counted an error",
];

#[cold]
pub fn of(kind: ErrorKind) -> i32 {
    match kind {
        ErrorKind::TryAgain(_) => TRY_AGAIN,
        ErrorKind::Exceeds(_) => -2,
        ErrorKind::StaleHandle(_) | ErrorKind::UnknownPeer => -3,
        ErrorKind::Busy(_) | ErrorKind::NameTaken | ErrorKind::KeyTaken => -4,
        ErrorKind::Truncated => -5,
        ErrorKind::Cancelled | ErrorKind::Closed | ErrorKind::Abandoned => -6,
        ErrorKind::TimedOut => -7,
        ErrorKind::PeerLost(_) => -8,
        ErrorKind::Unreachable(_) => -9,
        ErrorKind::UnknownKey => -10,
        ErrorKind::AccessDenied => -11,
        ErrorKind::System => -13,
        ErrorKind::CounterErrors => -14,
        _ => INVALID,
    }
}

thread_local! {
    static LAST: RefCell<CString> = RefCell::default();
}

/// A failure's code. Its words have been kept.
pub struct Code(pub i32);

pub type Result<T = ()> = std::result::Result<T, Code>;

#[cold]
pub fn keep(words: impl Display) -> *const c_char {
    let text = CString::new(words.to_string().replace('\0', " ")).unwrap_or_default();
    // A handler that runs at exit may call in after this thread's variables are gone.
    let _ = LAST.try_with(|last| last.replace(text));
    selvedge_error()
}

/// Refuses arguments that only C can get wrong.
pub fn invalid(words: impl Display) -> Code {
    keep(words);
    Code(INVALID)
}

impl From<Error> for Code {
    fn from(error: Error) -> Self {
        keep(&error);
        Self(of(error.kind()))
    }
}

impl From<ErrorKind> for Code {
    fn from(kind: ErrorKind) -> Self {
        Error::from(kind).into()
    }
}

/// Runs a call's body.
#[inline(always)]
pub fn status(body: impl FnOnce() -> Result) -> i32 {
    body().map_or_else(|Code(code)| code, |()| DONE)
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_describe(code: i32) -> *const c_char {
    let text = match code {
        PENDING => c"the operation is under way",
        0.. => c"success",
        _ => MEANINGS.get(!code as usize).copied().unwrap_or(c"no such code"),
    };
    text.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_error() -> *const c_char {
    LAST.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
