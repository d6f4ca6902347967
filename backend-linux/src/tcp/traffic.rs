//! The transport contract: frames out and frames in.

use std::io;

use selvedge_core::link::session::{Fault, Kind};
use selvedge_core::transport::{
    Carry, Connect, Event, Frame, Header, LinkId, LinkTraits, Outgoing, PortId, Reach,
};
use selvedge_core::{Address, Loss, Span};

use super::link::{Link, State};
use super::pool::{PIECE, Pool};
use super::rail::Break;
use super::{ADMISSION, Reading, Tcp, wire};
use crate::net::liveness::Vitals;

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
        if self.events.is_empty() && self.admission.is_hot() {
            return self.next_admitted();
        }
        self.events.pop_front()
    }
}

// SAFETY: every span is copied before the call that passed it returns. A frame's body is in a
// piece that its rail, or `parked`, keeps until the next frame is asked for.
unsafe impl Carry for Tcp {
    #[inline]
    fn send(&mut self, id: LinkId, frame: &Outgoing<'_>) -> bool {
        let is_polling = self.is_polling;
        let link = self.links.get(id).filter(|link| link.is_dirty);
        link.is_some_and(|link| link.gather(frame, is_polling)) || self.offer_frame(id, frame)
    }

    fn send_segment(&mut self, id: LinkId, header: Header, body: Span) -> usize {
        self.offer(id, |link, pool| link.send_segment(pool, header, body))
    }

    #[inline]
    fn flush(&mut self) {
        for index in 0..self.dirty.len() {
            let id = self.dirty[index];
            self.write(id, |link, pool| {
                link.is_dirty = false;
                link.flush(pool)
            });
        }
        self.dirty.clear();
        self.is_polling = false;
    }

    #[inline]
    fn next_frame(&mut self) -> Option<Frame<'_>> {
        self.is_polling = true;
        self.next_buffered().or_else(|| self.find_frame())
    }

    #[inline]
    fn release(&mut self, _: LinkId) {}

    fn retransmissions(&self, link: LinkId) -> u64 {
        let rails = self.links.peek(link).into_iter().flat_map(|link| &link.rails);
        rails.map(|rail| u64::from(Vitals::of(&rail.socket).retransmissions())).sum()
    }
}

// SAFETY: it has no methods.
unsafe impl Reach for Tcp {}

impl Tcp {
    #[inline(always)]
    fn next_buffered(&mut self) -> Option<Frame<'static>> {
        let Reading { link, frames, .. } = self.reading.as_mut()?;
        wire::parse_frame(frames).map(|(header, body)| Frame::new(*link, header, body, 0))
    }

    #[inline(never)]
    fn find_frame(&mut self) -> Option<Frame<'static>> {
        loop {
            if let Some(Reading { link, frames, .. }) = self.reading.take() {
                self.parked.discard(&mut self.pool);
                match frames.is_empty() {
                    true => self.take_record(link),
                    false => self.reject(link, "a frame that is longer than its record"),
                }
            } else {
                match self.ready.pop_front() {
                    Some(id) => self.read(id),
                    // Looking again would delay the frames just read by a system call.
                    None if std::mem::take(&mut self.is_in_round) => return None,
                    None => self.start_round(),
                }
            }
            if let Some(frame) = self.next_buffered() {
                return Some(frame);
            }
        }
    }

    #[inline(never)]
    fn offer_frame(&mut self, id: LinkId, frame: &Outgoing<'_>) -> bool {
        let is_polling = self.is_polling;
        self.offer(id, |link, pool| link.send(pool, frame, is_polling))
    }

    /// Offers output to an open link. The default value is a refusal.
    #[inline]
    fn offer<T: Default + PartialEq>(
        &mut self,
        id: LinkId,
        send: impl FnOnce(&mut Link, &mut Pool) -> io::Result<T>,
    ) -> T {
        let Some(link) = self.links.get(id).filter(|link| link.state == State::Open) else {
            return T::default();
        };
        let mut taken = T::default();
        if link.can_write() {
            if !link.is_dirty {
                self.heat.touch(id, false);
                self.mark_dirty(id);
            }
            taken = self.write(id, send);
        }
        if taken == T::default() {
            self.links.get(id).into_iter().for_each(|link| link.has_refused = true);
        }
        taken
    }

    /// Has the next flush write what the link holds, and the audit see that it arrives.
    #[inline]
    pub(super) fn mark_dirty(&mut self, id: LinkId) {
        if self.links.get(id).is_some_and(|link| !std::mem::replace(&mut link.is_dirty, true)) {
            self.dirty.push(id);
            self.audited.insert(id.0);
        }
    }

    /// Runs `action` on a link, and follows up a full socket or an error.
    #[inline]
    pub(super) fn write<T: Default>(
        &mut self,
        id: LinkId,
        action: impl FnOnce(&mut Link, &mut Pool) -> io::Result<T>,
    ) -> T {
        let Some(link) = self.links.get(id) else { return T::default() };
        let result = action(link, &mut self.pool);
        let watched = link.watch(&self.poller, id);
        if let Some(error) = result.as_ref().err().or(watched.as_ref().err()) {
            self.note_break(id, Break::of(error, self.keep_alive()));
        }
        result.unwrap_or_default()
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
                self.write(id, Link::unblock);
                self.offer_room(id);
            }
            if ready.readable {
                self.mark_ready(id);
            }
        }
        is_admission_due
    }

    /// Tells the engine that there may be room, if it is waiting for some.
    pub(super) fn offer_room(&mut self, id: LinkId) {
        if let Some(link) = self.links.get(id)
            && link.writer.blocked_rail().is_none()
            && link.can_write()
            && std::mem::take(&mut link.has_refused)
        {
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

    /// Reads each of a link's rails once.
    fn read(&mut self, id: LinkId) {
        let keep_alive = self.keep_alive();
        let Some(link) = self.links.get(id) else { return };
        (link.is_ready, self.is_in_round) = (false, true);
        let (mut total, mut has_more, mut cause) = (0, false, None);
        for rail in link.rails.iter_mut().filter(|rail| rail.is_readable()) {
            let end = match rail.input.fill(&rail.socket, &mut self.pool) {
                Ok((0, _)) => Some(Break::Closed),
                Ok((len, more)) => {
                    (total, has_more) = (total + len, has_more || more);
                    continue;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
                Err(error) => Some(Break::of(&error, keep_alive)),
            };
            rail.input.rest(&mut self.pool);
            (rail.has_ended, cause) = (end.is_some(), cause.or(end));
        }
        let is_failing =
            cause.is_some() || link.cause.is_some() || matches!(link.state, State::Broken(_));
        if total > 0 {
            link.health.has_heard = true;
            link.is_spun |= self.heat.touch(id, true);
            self.audited.insert(id.0);
        }
        cause.inspect(|&cause| self.note_break(id, cause));
        if total > 0 {
            if has_more || is_failing {
                self.mark_ready(id);
            }
            self.take_record(id);
        } else if is_failing {
            self.on_drained(id);
        }
    }

    /// Starts on the link's next record of frames, if that has been read.
    #[inline]
    fn take_record(&mut self, id: LinkId) {
        while let Some(link) = self.links.get(id) {
            let (rail, record) = match link.next_record(&mut self.pool) {
                Ok(Some(found)) => found,
                Ok(None) => return self.after_input(id),
                Err(Fault::Altered) if link.session.is_sealed() => return self.on_altered(id),
                Err(_) => return self.reject(id, "a record that breaks the protocol"),
            };
            let input = &mut link.rails[rail].input;
            let body = &mut input.bytes()[record.body];
            // SAFETY: the piece is neither read into nor given back while `reading` names it.
            let frames = unsafe { Span::new(body.as_mut_ptr(), body.len()) };
            if record.kind == Kind::Paths {
                link.paths = wire::parse_paths(body);
            }
            input.consume(record.len);
            match record.kind {
                Kind::Last => return self.end(id, Loss::HungUp),
                Kind::Frames if !matches!(link.state, State::Closing { .. }) => {
                    link.health.bulk += if record.len > PIECE / 2 { record.len } else { 0 };
                    self.reading = Some(Reading { link: id, rail: Some(rail), frames });
                    return;
                }
                _ => {}
            }
        }
    }

    /// Acts on the acknowledgements and questions that have come.
    #[inline]
    fn after_input(&mut self, id: LinkId) {
        let has_output = self.write(id, |link, pool| {
            link.say_last(pool);
            Ok(link.session.has_output())
        });
        if has_output {
            self.mark_dirty(id);
        }
        self.offer_room(id);
    }

    #[cold]
    fn reject(&mut self, id: LinkId, what: &str) {
        if let Some(link) = self.links.get(id) {
            log::warn!("dropped endpoint {:016x}: it sent {what}", link.ends.peer);
            self.end(id, Loss::Nonsense);
        }
    }
}
