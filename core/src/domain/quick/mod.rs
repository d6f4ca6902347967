//! The fast paths: one plain buffer, a connection with nothing in the way, a slot at hand.
//!
//! Each does exactly what the general path would, or declines having changed nothing. Posting is
//! inlined into the caller, so that options it does not use cost nothing.

mod accesses;
mod arrivals;
mod completions;
mod receives;
mod sends;

use super::Domain;
use crate::handle::OpId;
use crate::transport::{Frame, Header, LinkId, Transport};
use crate::wire::{Envelope, Packet};
use crate::work::{Action, Flags, Work};

/// Firmware would rather have the flash.
pub(super) const ENABLED: bool = cfg!(not(target_os = "none"));
/// Flags that make no difference to a fast path.
const HARMLESS: Flags = Flags::TRACKED.union(Flags::UNCOUNTED);

impl Domain<'_> {
    /// Posts as [`post`](Self::post) does if a fast path applies, and otherwise does nothing. It is
    /// for callers that keep a general path of their own out of line.
    #[inline(always)]
    #[doc(hidden)]
    pub fn post_quickly(
        &mut self,
        transport: &mut impl Transport,
        work: &Work<'_>,
    ) -> Option<OpId> {
        let plain = work.trigger.is_none() && work.counter.is_none() && work.completions.is_none();
        match (work.action, work.buffers) {
            _ if !ENABLED || !plain => None,
            (Action::Send, &[buffer]) => self.send_quickly(transport, work, buffer),
            (Action::Receive, &[buffer]) if work.deadline.is_none() => {
                self.receive_quickly(transport, work, buffer)
            }
            (
                Action::Write(&[range]) | Action::Read(&[range]) | Action::Atomic(_, &[range]),
                &[buffer],
            ) => self.access_quickly(transport, work, range, buffer),
            _ => None,
        }
    }

    /// Handles the one short frame that a program has waited for. With no loop to keep registers
    /// for, this is the shortest way from a frame to its reply.
    #[inline(always)]
    pub(super) fn take_awaited(
        &mut self,
        transport: &mut impl Transport,
        link: LinkId,
        first_word: u64,
    ) -> bool {
        if Envelope::is_plain(first_word) {
            self.deliver_run(transport, link, first_word, 1) > 0
        } else if Packet::parse_success(&Header([first_word, 0, 0])).is_some() {
            let complete =
                |header, body| self.complete_quickly(&Frame { link, header, body, rest: 0 });
            transport.take_short(link, 1, complete) > 0
        } else {
            self.serve_one(transport, link)
        }
    }
}
