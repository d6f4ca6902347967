//! What the socket transports share: settings, the choice of an address, sockets, and the
//! admission of peers over TCP.

mod admission;
mod bind;
mod interfaces;
pub(crate) mod liveness;
pub(crate) mod owner;
mod settings;
mod socket;

// What is hidden is for Selvedge's own crates, and may change in any release.
pub(crate) use admission::Rail;
#[doc(hidden)]
pub use admission::{Admission, Outcome};
pub use admission::{Failure, Step, probe};
#[doc(hidden)]
pub use bind::Role;
pub(crate) use bind::{Bound, bind, destinations, worth_dialling};
pub use interfaces::Interface;
pub(crate) use interfaces::{MOST_PATHS, name_of, source_for};
pub use settings::{BadSetting, Interfaces, Ports, Settings, Trusted};
#[doc(hidden)]
pub use socket::Socket;
pub(crate) use socket::{Kind, RawAddress};
