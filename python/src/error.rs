//! The library's errors, as the exceptions of `selvedge._errors`.

use std::fmt::Display;

use pyo3::prelude::*;
use selvedge::{ErrorKind, Misuse};

/// An exception that has yet to be made, so that it needs no interpreter.
#[derive(Clone)]
pub struct Fault {
    class: &'static str,
    message: String,
    /// The rank of the member that a collective's failure names.
    pub member: Option<u32>,
}

impl Fault {
    fn new(class: &'static str, message: impl Display) -> Self {
        Self { class, message: message.to_string(), member: None }
    }

    /// An argument that the caller must change.
    pub fn usage(message: impl Display) -> Self {
        Self::new("UsageError", message)
    }

    pub fn inherited() -> Self {
        Self::usage("a forked child cannot use its parent's endpoint: open a new one in the child")
    }

    pub fn timed_out(seconds: f64) -> Self {
        Self::new("TimedOutError", format_args!("the operation did not end within {seconds} s"))
    }
}

impl From<selvedge::Error> for Fault {
    fn from(error: selvedge::Error) -> Self {
        use ErrorKind::*;
        let class = match error.kind() {
            Invalid(Misuse::Inherited) => return Self::inherited(),
            Invalid(Misuse::Mismatch) => "MismatchError",
            PeerLost(_) => "PeerLostError",
            Unreachable(_) => "UnreachableError",
            TimedOut => "TimedOutError",
            Truncated => "TruncatedError",
            Cancelled | Abandoned => "CancelledError",
            Closed => "ClosedError",
            UnknownKey | AccessDenied | Misaligned => "AccessError",
            TryAgain(_) | Exceeds(_) => "LimitError",
            Unanswered => "UnansweredError",
            NameTaken => "NameTakenError",
            Invalid(_) | BadAddress | BadSetting | UnknownPeer | StaleHandle(_) | Busy(_)
            | Unsupported => "UsageError",
            _ => "Error",
        };
        Self::new(class, error)
    }
}

impl From<ErrorKind> for Fault {
    fn from(kind: ErrorKind) -> Self {
        selvedge::Error::from(kind).into()
    }
}

impl From<selvedge::Rejected> for Fault {
    fn from(rejected: selvedge::Rejected) -> Self {
        rejected.error.into()
    }
}

/// Convert only while attached, with no lock held.
impl From<Fault> for PyErr {
    fn from(Fault { class, message, member }: Fault) -> Self {
        Python::attach(|py| {
            let errors = py.import("selvedge._errors");
            let made = errors.and_then(|it| it.call_method1("make", (class, message, member)));
            made.map_or_else(|error| error, PyErr::from_value)
        })
    }
}
