//! What comes back: from an operation that ended, and from one that was refused.

use std::fmt;
use std::ops::Deref;

use super::Buffer;
use crate::{Address, Error, ErrorKind, Report, Result};

/// How an operation ended, with its buffer. It dereferences to the report itself: the context,
/// status, length, tag, data and peer.
#[derive(Debug)]
pub struct Completion {
    /// The buffer that the operation owned. A multi-receive's comes with its release.
    pub buffer: Option<Buffer>,
    pub(crate) report: Report,
    /// The peer's address, if the operation failed for want of the peer.
    pub(crate) address: Option<Box<Address>>,
}

impl Completion {
    /// Its status, as an error that names the peer where that helps.
    #[inline]
    pub fn result(&self) -> Result<()> {
        self.report.status.map_err(|kind| explain(kind, &self.report, self.address.as_deref()))
    }

    /// Itself, if it succeeded.
    #[inline]
    pub fn checked(self) -> Result<Self> {
        self.result().map(|()| self)
    }

    /// The bytes that were moved, unless its buffer has a stride, or is a list or a piece of
    /// [`Memory`](super::Memory).
    pub fn bytes(&self) -> Option<&[u8]> {
        let is_whole = !self.flags.contains(crate::Flags::STRIDED);
        self.buffer.as_ref().filter(|_| is_whole)?.as_slice()?.get(..self.len)
    }

    /// A completion that the engine did not give.
    pub(crate) fn of(report: Report, buffer: Buffer) -> Self {
        Self { buffer: Some(buffer), report, address: None }
    }

    /// Likewise, with no buffer.
    pub(crate) fn bare(report: Report) -> Self {
        Self { buffer: None, report, address: None }
    }

    /// The same completion, with a copy of the bytes that were moved.
    pub(crate) fn duplicate(&self) -> Self {
        let mut copy = Buffer::from(vec![0; self.len]);
        if let Some(buffer) = &self.buffer {
            copy.copy_from(buffer);
        }
        Self { buffer: Some(copy), report: self.report, address: self.address.clone() }
    }
}

#[cold]
pub(super) fn explain(kind: ErrorKind, report: &Report, peer: Option<&Address>) -> Error {
    match (kind, report.bad_piece()) {
        (ErrorKind::Truncated, _) => {
            Error::new(kind, format_args!("{} bytes were cut off", report.cut_off))
        }
        (_, Some(piece)) => {
            Error::new(kind, format_args!("range {piece} of the list, counting from 0"))
        }
        _ => Error::with_peer(kind, peer),
    }
}

impl Deref for Completion {
    type Target = Report;

    #[inline(always)]
    fn deref(&self) -> &Report {
        &self.report
    }
}

/// A request that was refused. Nothing has happened, and the buffer is the caller's again.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rejected {
    /// Why.
    pub error: ErrorKind,
    /// The request's buffer, if it owned one.
    pub buffer: Option<Buffer>,
}

impl Rejected {
    /// Whether the same request may succeed once completions have been read.
    pub fn is_try_again(&self) -> bool {
        matches!(self.error, ErrorKind::TryAgain(_))
    }
}

impl From<Rejected> for Error {
    fn from(rejected: Rejected) -> Self {
        rejected.error.into()
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Rejected {}
