//! The engine's side of the transport.

use selvedge_core::link::seal::TAG_BYTES;
use selvedge_core::transport::{
    Carry, Connect, CopyJob, CopyStart, Direction, Event, Frame, HEADER_BYTES, Header, Leased,
    LinkId, LinkTraits, Loan, Outgoing, PortId, Reach, Reached,
};
use selvedge_core::{Address, Loss, Rights, Span};

use super::verbs::Verbs;

/// With its header and its tag, a segment fills whole packets at any MTU.
const SEGMENT_BYTES: usize = 8192 - HEADER_BYTES - TAG_BYTES;

// SAFETY: as for `Reach`.
unsafe impl Connect for Verbs {
    fn connect(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        self.dial(link, port, address).map(|()| None)
    }

    fn accept(&mut self, link: Option<LinkId>) {
        match (self.incoming.take(), link) {
            (Some(number), Some(link)) => self.connections.bind(number, link),
            (Some(number), None) => self.stop(number, Loss::Refused),
            (None, _) => {}
        }
    }

    fn close(&mut self, link: LinkId) {
        if let Some(number) = self.connections.of_link(link) {
            self.wind_down(number);
        }
    }

    fn next_event(&mut self) -> Option<Event> {
        if self.admission.is_hot() {
            self.admit();
        }
        let (event, number) = self.events.pop_front()?;
        if matches!(event, Event::Incoming { .. } | Event::Opened { .. }) {
            self.announcements -= 1;
            self.incoming = matches!(event, Event::Incoming { .. }).then_some(number);
        }
        Some(event)
    }
}

// SAFETY: frames are copied before a call returns. The device reaches the caller's memory only
// through a loan or a copy, and those end, or their queue pair is destroyed, before it is told so.
unsafe impl Carry for Verbs {
    fn send(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool {
        let write = |to| frame.write_body(to, Span::copy_from);
        let taken = self.chain_frame(link, frame.header, frame.body_len(), write);
        // A frame by itself is most likely awaited. One that starts a burst costs it one more post.
        if std::mem::take(&mut self.send_at_once) || !frame.may_hold {
            self.post_chain();
        }
        taken
    }

    fn send_segment(&mut self, link: LinkId, header: Header, body: Span) -> usize {
        let body = body.take(SEGMENT_BYTES);
        let taken = self.chain_frame(link, header, body.len(), |to| _ = to.copy_from(body));
        if taken { body.len() } else { 0 }
    }

    fn flush(&mut self) {
        if self.outbox.is_holding() {
            self.post_chain();
        }
        (self.send_at_once, self.just_released) = (true, false);
    }

    fn next_frame(&mut self) -> Option<Frame<'_>> {
        self.send_at_once = false;
        // Looking again straight after the last frame would only delay the answer to it.
        if std::mem::take(&mut self.just_released) && self.completions.has_caught_up() {
            return None;
        }
        self.poll_frame()
    }

    fn release(&mut self, _: LinkId) {
        self.release_frame();
        self.just_released = true;
    }
}

// SAFETY: frames are copied before a call returns. The device reaches the caller's memory only
// through a loan or a copy, and those end, or their queue pair is destroyed, before it is told so.
unsafe impl Reach for Verbs {
    fn lend(&mut self, link: LinkId, span: Span, peer_will: Direction) -> Option<Loan> {
        self.make_loan(link, span, peer_will)
    }

    fn reclaim(&mut self, link: LinkId, loan: Loan) {
        self.end_loan(link, loan);
    }

    fn revoke(&mut self, link: LinkId, loan: Loan) -> bool {
        self.revoke_loan(link, loan)
    }

    fn start_copy(&mut self, link: LinkId, job: &CopyJob) -> CopyStart {
        self.post_copy(link, job)
    }

    fn lease(&mut self, link: LinkId, region: u32, span: Span, rights: Rights) -> Leased {
        if self.connections.open_in_clear(link).is_none() {
            return Leased::NotNow;
        }
        self.registrar
            .lease(region, span, rights)
            .map_or(Leased::Never, |it| Leased::Made(it, rights))
    }

    fn end_leases(&mut self, region: u32, _: Span) -> bool {
        self.registrar.end_leases(region);
        true
    }

    fn reach(&mut self, link: LinkId, job: &CopyJob) -> Reached {
        self.start_access(link, job)
    }

    fn stop_reaching(&mut self, link: LinkId) {
        self.stop_accesses(link);
    }
}
