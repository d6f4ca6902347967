//! The engine on Linux's transports, working on raw pointers. It is for bindings such as the
//! libfabric provider, whose callers manage their own memory.

mod domain;
mod storage;

pub use domain::Domain;
pub use selvedge_core::{Action, Completion, Span, Work};
pub use selvedge_linux::Backend;
pub use selvedge_linux::os::now;
pub use storage::fitted_limits;

#[doc(hidden)]
pub use crate::transports::Transports;

/// A [`Domain`] that threads share.
pub type Shared = crate::Shared<Domain>;
