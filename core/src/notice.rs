//! What a person should hear of even if the program looks at no completion: failed work, refused
//! peers and dropped messages. Each names the peer, the cause and the remedy.

use core::fmt;

use crate::address::Address;
use crate::error::{Error, Limit, Loss};

/// Something that has gone wrong with one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Notice {
    /// Work with the peer has failed. It is told once, until the peer connects again.
    Failed(Error),
    /// The peer was refused a connection at this limit.
    Refused(Limit),
    /// The peer had left, and this many of its unread messages were dropped at this limit, to make
    /// room for another peer.
    Dropped(u32, Limit),
    /// The endpoint closed before the peer had taken every message that was injected for it.
    Unsent,
}

impl Notice {
    pub(crate) fn of_failure(error: Error, is_inject: bool) -> Option<Self> {
        use Error::*;
        match error {
            Closed if is_inject => Some(Self::Unsent),
            // The program asked for these, or its own arguments explain them.
            Closed | Cancelled | TimedOut | Truncated | NoMessage | PeerLost(Loss::Removed) => None,
            _ => Some(Self::Failed(error)),
        }
    }
}

/// Hears each [`Notice`], with the address of its peer.
pub type Reporter = fn(&Address, Notice);

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error @ Error::Exceeds(_)) => write!(f, "work failed: {error}: raise it"),
            Self::Failed(error) => write!(f, "work failed: {error}"),
            Self::Refused(limit) => {
                write!(f, "refused its connection, since the limit `{limit}` is reached: raise it")
            }
            Self::Dropped(count, limit) => write!(
                f,
                "it has left, and its unread messages ({count}) were dropped to admit another \
                 peer: receive them sooner, or raise the limit `{limit}`"
            ),
            Self::Unsent => f.write_str(
                "the endpoint closed with injects that this peer had not taken: it must receive \
                 them first, or raise the setting `linger`",
            ),
        }
    }
}
