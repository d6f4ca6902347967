//! The transport contract: frames out and frames in.

use std::io;

use selvedge_core::transport::{
    Carry, Connect, Event, Frame, Header, LinkId, LinkTraits, Outgoing, PortId, Reach,
};
use selvedge_core::{Address, Loss, Span};

use super::buffer::Pools;
use super::link::{Link, State, loss_of};
use super::reader::Filled;
use super::{ADMISSION, Tcp};

// SAFETY: it keeps no memory that an event could give back.
unsafe impl Connect for Tcp {
    fn connect(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        self.dial(link, port, address).map(|()| None)
    }

    fn accept(&mut self, link: Option<LinkId>) {
        self.answer_knock(link);
    }

    fn close(&mut self, link: LinkId) {
        self.start_closing(link);
    }

    #[inline]
    fn next_event(&mut self) -> Option<Event> {
        match self.events.pop_front() {
            None if self.admission.is_hot() => self.next_admitted(),
            event => event,
        }
    }
}

// SAFETY: every span is copied, or passed to a system call, before the call that passed it
// returns, and only `read_rest` writes to one.
unsafe impl Carry for Tcp {
    #[inline]
    fn send(&mut self, id: LinkId, frame: &Outgoing<'_>) -> bool {
        let is_polling = self.is_polling;
        let link = self.links.get(id).filter(|link| link.is_dirty && link.state == State::Open);
        link.is_some_and(|link| link.writer.gather(frame, is_polling))
            || self.offer_frame(id, frame)
    }

    fn send_segment(&mut self, id: LinkId, header: Header, body: Span) -> usize {
        self.offer(id, |link, pools| link.writer.send_segment(&link.socket, pools, header, body))
    }

    #[inline]
    fn flush(&mut self) {
        for index in 0..self.dirty.len() {
            let id = self.dirty[index];
            self.write(id, |link, pools| {
                link.is_dirty = false;
                link.writer.flush(&link.socket, pools)
            });
        }
        self.dirty.clear();
        self.is_polling = false;
    }

    #[inline]
    fn next_frame(&mut self) -> Option<Frame<'_>> {
        self.is_polling = true;
        if let Some(id) = self.reading
            && let Some(link) = self.links.get(id).filter(|link| link.state == State::Open)
            && let Some(frame) = link.reader.next_whole(id)
        {
            return Some(frame);
        }
        self.find_frame()
    }

    fn read_rest(&mut self, id: LinkId, to: Span) -> usize {
        let Some(link) = self.links.get(id) else { return 0 };
        let read = link.reader.read_rest(&link.socket, to);
        read.unwrap_or_else(|error| {
            self.sever(id, loss_of(&error));
            0
        })
    }

    #[inline]
    fn release(&mut self, _: LinkId) {}

    fn retransmissions(&self, link: LinkId) -> u64 {
        let link = self.links.slots.get(link.0 as usize).and_then(Option::as_deref);
        link.map_or(0, |link| crate::net::liveness::retransmissions(&link.socket).into())
    }
}

// SAFETY: it has no methods.
unsafe impl Reach for Tcp {}

impl Tcp {
    #[inline(never)]
    fn find_frame(&mut self) -> Option<Frame<'static>> {
        loop {
            if let Some(frame) = self.next_buffered() {
                return Some(frame);
            }
            match self.ready.pop_front() {
                Some(id) => self.read(id),
                // Looking again would delay the frames just read by a system call.
                None if std::mem::take(&mut self.is_in_round) => return None,
                None => self.start_round(),
            }
        }
    }

    #[inline(never)]
    fn offer_frame(&mut self, id: LinkId, frame: &Outgoing<'_>) -> bool {
        let is_polling = self.is_polling;
        self.offer(id, |link, pools| link.writer.send(&link.socket, pools, frame, is_polling))
    }

    /// Offers output to an open link. The default value is a refusal.
    #[inline]
    fn offer<T: Default + PartialEq>(
        &mut self,
        id: LinkId,
        send: impl FnOnce(&mut Link, &mut Pools) -> io::Result<T>,
    ) -> T {
        let Some(link) = self.links.get(id).filter(|link| link.state == State::Open) else {
            return T::default();
        };
        if !link.is_dirty {
            (link.is_dirty, link.is_unconfirmed, self.needs_audit) = (true, true, true);
            self.dirty.push(id);
            self.heat.touch(id, false);
        }
        self.write(id, |link, pools| {
            send(link, pools).inspect(|taken| link.has_refused |= *taken == T::default())
        })
    }

    /// Runs `action` on a link's writer, and follows up a full socket or an error.
    #[inline]
    pub(super) fn write<T: Default>(
        &mut self,
        id: LinkId,
        action: impl FnOnce(&mut Link, &mut Pools) -> io::Result<T>,
    ) -> T {
        let Some(link) = self.links.get(id) else { return T::default() };
        let result = action(link, &mut self.pools);
        match result.and_then(|result| link.watch(&self.poller, id).map(|()| result)) {
            Ok(result) => result,
            Err(error) => {
                self.sever(id, loss_of(&error));
                T::default()
            }
        }
    }

    /// Queues the links that have bytes, and writes to those that have room again. True if the
    /// admission has something to do.
    pub(super) fn survey(&mut self) -> bool {
        let mut is_admission_due = false;
        for ready in self.poller.ready() {
            if ready.token == ADMISSION {
                is_admission_due = true;
                continue;
            }
            let id = LinkId(ready.token as u32);
            if ready.writable {
                self.resume_writing(id);
            }
            if ready.readable {
                self.mark_ready(id);
            }
        }
        is_admission_due
    }

    fn resume_writing(&mut self, id: LinkId) {
        let is_awaited = self.write(id, |link, pools| {
            link.writer.write_out(&link.socket, pools)?;
            link.finish_closing();
            Ok(!link.writer.is_blocked() && std::mem::take(&mut link.has_refused))
        });
        if is_awaited {
            self.events.push_back(Event::Writable(id));
        }
    }

    #[inline]
    pub(super) fn mark_ready(&mut self, id: LinkId) {
        if self.links.get(id).is_some_and(|link| !std::mem::replace(&mut link.is_ready, true)) {
            self.ready.push_back(id);
        }
    }

    /// Hands a link back to the poller.
    pub(super) fn stop_spinning(&mut self, id: LinkId) {
        self.write(id, |link, _| {
            link.is_spun = false;
            Ok(())
        });
    }

    fn start_round(&mut self) {
        self.is_in_round = true;
        for id in self.heat.links() {
            self.mark_ready(id);
        }
        if self.heat.wants_survey() && self.links.count > self.ready.len() {
            self.survey();
        }
    }

    #[inline]
    fn next_buffered(&mut self) -> Option<Frame<'static>> {
        let id = self.reading?;
        let link = self.links.get(id)?;
        match link.reader.next_frame(id) {
            _ if matches!(link.state, State::Closing { .. }) => {
                link.reader.discard(&mut self.pools)
            }
            Ok(Some(frame)) => return Some(frame),
            Ok(None) => link.reader.rest_buffer(&mut self.pools),
            Err(len) => {
                log::warn!(
                    "dropped endpoint {:016x}: it sent a frame of {len} bytes",
                    link.ends.peer
                );
                self.end(id, Loss::Nonsense);
            }
        }
        self.reading = None;
        None
    }

    fn read(&mut self, id: LinkId) {
        let Some(link) = self.links.get(id) else { return };
        (link.is_ready, self.is_in_round) = (false, true);
        match link.reader.fill(&link.socket, &mut self.pools) {
            Ok(Filled::Nothing) if !matches!(link.state, State::Broken(_)) => {}
            Ok(Filled::Bytes { more }) => {
                self.reading = Some(id);
                let more = more || matches!(link.state, State::Broken(_));
                if self.heat.touch(id, true) && !std::mem::replace(&mut link.is_spun, true) {
                    self.write(id, |_, _| Ok(()));
                }
                if more {
                    self.mark_ready(id);
                }
            }
            Ok(Filled::Nothing | Filled::End) => self.end(id, Loss::HungUp),
            Err(error) => self.end(id, loss_of(&error)),
        }
    }
}
