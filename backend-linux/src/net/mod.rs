//! What the socket transports share: settings, the choice of an address, and sockets.

mod bind;
mod interfaces;
mod settings;
mod socket;

pub use bind::{Role, bind, destination};
pub use settings::{BadSetting, Interfaces, Ports, Settings};
pub use socket::{Kind, RawAddress, Socket};
