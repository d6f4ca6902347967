//! The engine on Linux's transports, working on raw pointers. It is for bindings such as the
//! libfabric provider, whose callers manage their own memory. The progress thread does not attend
//! a raw domain.

mod courtesy;
mod domain;
mod groups;
mod home;
mod storage;
pub(crate) mod waiting;

pub use crate::groups::Ended;
pub(crate) use domain::{BUDGET, Outlook};
pub use domain::{Domain, Inside};
pub use selvedge_core::{Action, Completion, Span, Work};
pub use selvedge_linux::Backend;
pub use selvedge_linux::os::now;
pub use storage::fitted_limits;
pub(crate) use waiting::{sealed, until};

#[doc(hidden)]
pub use crate::{
    attendant::{Attendance, Ward},
    context::stop_thread,
    transports::Transports,
    wait::{Pacer, Sleep, Turn},
};
#[doc(hidden)]
pub use {courtesy::Courtesy, home::Home};

/// A [`Domain`] that threads share.
pub type Shared = crate::Shared<Domain>;
