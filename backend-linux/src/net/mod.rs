//! What the socket transports share: settings, the choice of an address, sockets, and the
//! admission of peers over TCP.

mod admission;
mod bind;
mod interfaces;
pub(crate) mod liveness;
mod settings;
mod socket;

pub use admission::{Admission, Failure, Outcome, Step, probe};
pub use bind::Role;
pub(crate) use bind::{bind, destination};
pub use settings::{BadSetting, Interfaces, Ports, Settings};
pub use socket::Socket;
pub(crate) use socket::{Kind, RawAddress};
