//! Progress: take frames and events from the transport, then do the work that they caused.

use super::{Domain, quick};
use crate::connection::Phase;
use crate::error::{Error, Loss};
use crate::transport::{Event, Ready, Transport};
use crate::wire::Envelope;

/// What a call of [`Domain::progress`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Something happened, so queues and counters may have changed.
    pub worked: bool,
    /// Work may remain: call again before sleeping.
    pub more: bool,
}

impl Progress {
    /// Nothing happened.
    pub const NONE: Self = Self { worked: false, more: false };
}

impl Domain<'_> {
    /// Handles up to `budget` frames and as many events, and sends what can be sent.
    /// It never waits, and reads no clock.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn progress(&mut self, transport: &mut impl Transport, budget: u32) -> Progress {
        let frames = match transport.ready() {
            Ready::Nothing => 0,
            Ready::Awaited(link, word)
                if quick::ENABLED && budget > 0 && self.take_awaited(transport, link, word) =>
            {
                1
            }
            ready => self.take_frames(transport, ready, budget),
        };
        let mut progress = Progress { worked: frames > 0, more: frames > 0 };
        let event = transport.next_event();
        if event.is_some() || self.has_work() {
            self.attend(transport, event, budget);
            // Whatever was sent or started may have given the transport more to report.
            progress = Progress { worked: true, more: true };
        }
        transport.flush();
        progress
    }

    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn take_frames(
        &mut self,
        transport: &mut impl Transport,
        mut ready: Ready,
        budget: u32,
    ) -> u32 {
        let mut frames = 0;
        while frames < budget {
            let run = match ready {
                Ready::Nothing => break,
                Ready::Short(link, word) if quick::ENABLED && Envelope::is_plain(word) => {
                    self.deliver_run(transport, link, word, budget - frames)
                }
                _ => 0,
            };
            if run == 0 && !self.take_frame(transport) {
                break;
            }
            frames += run.max(1);
            ready = match ready {
                Ready::Awaited(..) => break,
                _ => transport.ready(),
            };
        }
        frames
    }

    #[inline(never)]
    fn take_frame(&mut self, transport: &mut impl Transport) -> bool {
        let Some(frame) = transport.next_frame() else { return false };
        let handled = quick::ENABLED
            && (self.deliver_quickly(transport, &frame).is_some()
                || self.complete_quickly(&frame).is_some()
                || self.serve_quickly(transport, &frame).is_some());
        if !handled {
            self.on_frame(transport, &{ frame });
        }
        transport.release(frame.link);
        true
    }

    /// Whether calls since the last [`progress`](Self::progress) have left it something to do.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        !self.scheduled.is_empty() || !self.due.is_empty() || self.can_feed
    }

    #[inline(never)]
    fn attend(&mut self, transport: &mut impl Transport, mut event: Option<Event>, budget: u32) {
        let mut events = 0;
        while let Some(next) = event {
            self.on_event(transport, &next);
            events += 1;
            event = if events < budget { transport.next_event() } else { None };
        }
        if !self.due.is_empty() {
            self.start_due(transport);
        }
        if self.can_feed {
            self.feed();
        }
        // Connections that are scheduled again meanwhile wait for the next call.
        let mut turn = core::mem::take(&mut self.scheduled);
        while let Some(link) = turn.pop(&self.connections) {
            self.connections[link].scheduled = false;
            self.pump(transport, link);
        }
    }

    fn on_event(&mut self, transport: &mut impl Transport, event: &Event) {
        match *event {
            Event::Incoming { port, ref address, traits } => {
                self.on_incoming(transport, port, address, traits)
            }
            Event::Opened { link, ref address, traits } => {
                self.on_opened(transport, link.0, address, traits)
            }
            Event::Writable(link) => self.schedule(link.0),
            Event::Copied { link, ok } => self.on_copied(transport, link.0, ok),
            Event::Lost(link, loss) => self.on_lost(link.0, loss),
        }
    }

    /// Sends all that a connection can: answers first, then payloads under way, then new work.
    fn pump(&mut self, transport: &mut impl Transport, link: u32) {
        let connection = &self.connections[link];
        if connection.phase == Phase::Gone {
            self.reap_connection(link);
        } else if connection.condemned {
            warn!("dropping link {}: it is owed more than its credit allows", link);
            self.hang_up(transport, link, Error::PeerLost(Loss::Nonsense));
        } else if connection.can_send() {
            self.send_owed(transport, link);
            self.serve(transport, link);
            self.start_copy(transport, link);
            self.stream(transport, link);
            self.send_queued(transport, link);
            self.connections[link].review();
        }
    }
}
