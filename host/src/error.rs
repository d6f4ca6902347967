//! The library's error: one of the engine's kinds, with what only the host knows added.

use std::{fmt, io};

use selvedge_core::{Address, Loss};
use selvedge_linux::net::BadSetting;

use crate::ErrorKind;

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused or an operation failed.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    detail: Option<Box<str>>,
}

impl Error {
    /// What went wrong, for programs to act on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call may succeed once completions have been read.
    pub fn is_try_again(&self) -> bool {
        matches!(self.kind, ErrorKind::TryAgain(_))
    }

    pub(crate) fn new(kind: ErrorKind, detail: impl fmt::Display) -> Self {
        Self { kind, detail: Some(detail.to_string().into()) }
    }

    pub(crate) fn system(action: impl fmt::Display, error: &io::Error) -> Self {
        let remedy = match error.kind() {
            io::ErrorKind::AddrInUse => {
                return Self::new(ErrorKind::NameTaken, format_args!("{action}: {error}"));
            }
            _ if error.get_ref().is_some_and(|cause| cause.is::<BadSetting>()) => {
                return Self::new(ErrorKind::BadSetting, error);
            }
            _ if error.raw_os_error() == Some(libc::EMFILE) => Some(Loss::NoDescriptors),
            io::ErrorKind::OutOfMemory => Some(Loss::NoMemory),
            _ => None,
        };
        match remedy {
            Some(remedy) => Self::new(ErrorKind::System, format_args!("{action}: {remedy}")),
            None => Self::new(ErrorKind::System, format_args!("{action}: {error}")),
        }
    }

    /// An operation's failure, naming its peer if that is known.
    pub(crate) fn with_peer(kind: ErrorKind, address: Option<&Address>) -> Self {
        address.map_or(kind.into(), |address| Self::new(kind, format_args!("{address:?}")))
    }
}

impl From<ErrorKind> for Error {
    #[inline]
    fn from(kind: ErrorKind) -> Self {
        Self { kind, detail: None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.detail, self.kind) {
            (Some(detail), ErrorKind::System | ErrorKind::BadSetting) => f.write_str(detail),
            (Some(detail), kind) => write!(f, "{kind} ({detail})"),
            (None, kind) => kind.fmt(f),
        }
    }
}

/// Shows the message too, since this is what `main` prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}
