//! Reliable links in memory that use every freedom of the transport contract, and check that the
//! engine keeps its side of it.

use std::cell::RefCell;
use std::rc::Rc;

use bumpalo::Bump;
use selvedge_core::address::Life;
use selvedge_core::link::connector::{Connector, Crossing, Medium, Setback};
use selvedge_core::transport::{
    Carry, Connect, CopyJob, CopyStart, Direction, Event, Frame, Header, Invitation, Leased,
    Leasing, LinkId, LinkTraits, Loan, Next, Outgoing, PortId, Reach, Reached, Touch,
};
use selvedge_core::{Address, Limits, Loss, Rights, Span};

use super::hub::{End, Hub, Listener, Manner, Packet, State};
use super::lies::distort;
use super::{Network, PLACES, place_of};
use crate::buffers::{POISON, with_span};
use crate::dice::Dice;

/// The kinds and flags of two frames, as `docs/wire.md` gives them.
const REPORT: u16 = 15;
const STALL_REPORT: u16 = REPORT | 1 << 8;

/// A network of pipes.
#[derive(Clone)]
pub struct Pipes(Rc<RefCell<Hub>>);

impl Pipes {
    /// A network with no processes.
    pub fn new(manner: Manner, dice: Dice) -> Self {
        let (ends, listeners, owned) = Default::default();
        let hub = Hub {
            manner,
            dice,
            calm: false,
            ends,
            listeners,
            owned,
            frames: 0,
            reached: 0,
            reports: [0; 2],
        };
        Self(Rc::new(RefCell::new(hub)))
    }

    /// How many frames have been sent.
    pub fn frames(&self) -> u64 {
        self.0.borrow().frames
    }

    /// How many copies have been tried under a lease.
    pub fn reached(&self) -> u64 {
        self.0.borrow().reached
    }

    /// How many frames gave credit back, and how many said that it had run out.
    pub fn reports(&self) -> [u64; 2] {
        self.0.borrow().reports
    }
}

impl<'a> Network<'a> for Pipes {
    type Link = Plug;

    fn attach(&mut self, _: &'a Bump, _: usize, _: &Limits) -> Plug {
        let owned = &mut self.0.borrow_mut().owned;
        owned.push(Vec::new());
        let (ports, links, unflushed, body) = Default::default();
        let (hub, process) = (self.0.clone(), owned.len() - 1);
        Plug {
            hub,
            process,
            ports,
            links,
            unflushed,
            body,
            current: None,

            was_empty: false,
            turns: [0; 2],
        }
    }

    fn listen(&mut self, plug: &mut Plug, port: PortId, life: Life) {
        let listener = Listener { process: plug.process, port, life };
        *grown(&mut self.0.borrow_mut().listeners, place_of(&life.into())) = Some(listener);
        *grown(&mut plug.ports, port.0 as usize) = Some(listener);
    }

    fn unlisten(&mut self, plug: &mut Plug, port: PortId, life: Life) {
        let hub = &mut *self.0.borrow_mut();
        hub.listeners[place_of(&life.into())] = None;
        hub.owned[plug.process].retain(|&index| {
            let end = &mut hub.ends[index];
            if end.owner.port == port {
                assert_eq!(end.state, State::Ringing, "an endpoint is gone before its link");
                end.end(Loss::HungUp);
            }
            !end.is_gone()
        });
    }

    fn kill(&mut self, plug: &mut Plug) {
        let hub = &mut *self.0.borrow_mut();
        for listener in &mut hub.listeners {
            listener.take_if(|listener| listener.process == plug.process);
        }
        for index in std::mem::take(&mut hub.owned[plug.process]) {
            hub.ends[index].end(Loss::HungUp);
            hub.ends[index ^ 1].held = 0;
            if !hub.manner.traits.arrives_on_send {
                hub.lose_tail(index ^ 1);
            }
        }
    }

    fn cut(&mut self, hosts: [usize; 2]) {
        let hub = &mut *self.0.borrow_mut();
        for index in 0..hub.ends.len() {
            let host = |end: usize| place_of(&hub.ends[end].owner.life.into()) / PLACES;
            if [host(index), host(index ^ 1)] == hosts && hub.dice.chance(70) {
                for end in [index, index ^ 1] {
                    hub.ends[end].cut = true;
                    hub.lose_tail(end);
                }
            }
        }
    }

    fn stall(&mut self) {
        let hub = &mut *self.0.borrow_mut();
        let index = hub.dice.below(hub.ends.len());
        if let Some(end) = hub.ends.get_mut(index) {
            end.stalled ^= true;
        }
    }

    fn reaches(&self, spans: &[Span]) -> bool {
        self.0.borrow().ends.iter().any(|end| end.reaches(spans))
    }

    fn set_calm(&mut self, calm: bool) {
        self.0.borrow_mut().calm = calm;
    }

    fn tick(&mut self, _: &mut Plug) {}

    fn drift(&mut self) {}

    fn advance(&mut self, worked: bool) -> bool {
        worked
    }
}

fn grown<T: Clone>(items: &mut Vec<Option<T>>, index: usize) -> &mut Option<T> {
    items.resize(items.len().max(index + 1), None);
    &mut items[index]
}

/// One process's side of its pipes.
pub struct Plug {
    hub: Rc<RefCell<Hub>>,
    process: usize,
    ports: Vec<Option<Listener>>,
    /// The end of each link.
    links: Vec<Option<usize>>,
    unflushed: Vec<usize>,
    /// The end whose frame or call the engine is looking at, and a copy of the frame's body.
    current: Option<usize>,
    body: Vec<u8>,

    /// Whether its last look found nothing.
    was_empty: bool,
    /// Where the searches for a frame and for an event go on.
    turns: [usize; 2],
}

impl Plug {
    fn end(&self, link: LinkId) -> usize {
        self.links[link.0 as usize].expect("the engine used a link that does not exist")
    }

    fn bind(&mut self, link: LinkId, end: usize) {
        let old = grown(&mut self.links, link.0 as usize).replace(end);
        assert_eq!(old, None, "the engine reused a link before it was lost");
    }

    fn push(&mut self, link: LinkId, packet: impl FnOnce() -> Packet, may_hold: bool) -> bool {
        let (index, hub) = (self.end(link), &mut *self.hub.borrow_mut());
        let End { state, closed, .. } = hub.ends[index];
        assert!(!closed && (state == State::Open || hub.manner.traits.early), "sent out of turn");
        if hub.ends[index ^ 1].inbound.len() >= hub.manner.room
            || hub.fault(hub.manner.hesitation / 4)
        {
            hub.ends[index].refused = true;
            return false;
        }
        let mut packet = packet();
        assert!(packet.bytes.len() <= hub.manner.traits.frame_limit, "a frame is too long");
        match (packet.header.0[0] as u16, packet.header.0[0] >> 32) {
            (REPORT, 1..) => hub.reports[0] += 1,
            (STALL_REPORT, _) => hub.reports[1] += 1,
            _ => {}
        }
        let mut copies = 1;
        if hub.fault(hub.manner.lies) {
            copies = hub.dice.pick(&[1, 1, 1, 1, 0, 2]);
            trace!(
                "      pipe {index} lies: its next frame is {}",
                ["dropped", "altered", "repeated"][copies]
            );
            if copies == 1 {
                distort(&mut hub.dice, &mut packet.header, &mut packet.bytes);
                packet.segment |= hub.dice.chance(10);
            }
        }
        let [first, second, third] = packet.header.0;
        let len = packet.bytes.len();
        trace!("      pipe {index}: {first:016x} {second:x} {third:x} and {len} bytes");
        hub.frames += 1;
        let other = &mut hub.ends[index ^ 1];
        if other.listens() {
            other.inbound.extend(std::iter::repeat_n(packet, copies));
            other.held =
                if may_hold && hub.manner.traits.gathers { other.held + copies } else { 0 };
            self.unflushed.push(index ^ 1);
        }
        true
    }
}

// SAFETY: as for `Reach`.
unsafe impl Connect for Plug {
    fn connect(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        let hub = self.hub.clone();
        let hub = &mut *hub.borrow_mut();
        let (owner, exact) = (self.ports[port.0 as usize].expect("an open port"), address.life());
        let listener = hub.listeners.get(place_of(address)).copied().flatten();
        let listener = listener.filter(|it| exact.is_none_or(|life| life == it.life));
        // A call rings at once, so the later of two dials finds the other before it has said a
        // word. With no patience, one attempt decides that nobody is there.
        let mut connector = Connector::new(Medium::Stream, address, 0, 0);
        connector.begin(0);
        let crossed = hub.owned[self.process].iter().copied().find(|&index| {
            let (end, caller) = (&hub.ends[index], &hub.ends[index ^ 1]);
            (end.state, end.owner.port) == (State::Ringing, port)
                && connector.cross(&owner.life, &caller.owner.life, caller.exact)
                    == Some(Crossing::Adopt)
        });
        let answer = listener.ok_or_else(|| {
            connector.fail(Setback::Unreachable(Loss::HungUp), 0).expect_err("it has no patience")
        });
        if exact.is_some() && listener.is_none() && hub.dice.chance(50) {
            answer?;
        }
        let index = match crossed.filter(|_| hub.dice.chance(hub.manner.joins)) {
            Some(index) => index,
            None => {
                let index = hub.ends.len();
                hub.ends.push(End::new(owner, link, State::Dialling));
                hub.ends.push(match answer {
                    Ok(listener) => End::new(listener, link, State::Ringing),
                    Err(loss) => End::new(owner, link, State::Gone(loss)),
                });
                hub.owned[self.process].push(index);
                if let Some(listener) = listener {
                    hub.owned[listener.process].push(index + 1);
                }
                index
            }
        };
        trace!("      pipe {index} is {link:?}, dialling {address:?}");
        let end = &mut hub.ends[index];
        (end.link, end.state, end.exact) = (link, State::Dialling, exact.is_some());
        self.bind(link, index);
        Ok(Some(hub.manner.traits).filter(|traits| traits.early))
    }

    fn accept(&mut self, link: Option<LinkId>) {
        let index = self.current.take().expect("nobody called");
        trace!("      pipe {index} is {link:?}");
        link.inspect(|&link| self.bind(link, index));
        let hub = &mut *self.hub.borrow_mut();
        match link {
            Some(link) => (hub.ends[index].link, hub.ends[index].state) = (link, State::Open),
            None => {
                hub.ends[index].end(Loss::TooManyPeers);
                hub.owned[self.process].retain(|&end| end != index);
            }
        }
    }

    fn close(&mut self, link: LinkId) {
        let (index, hub) = (self.end(link), &mut *self.hub.borrow_mut());
        assert!(!std::mem::replace(&mut hub.ends[index].closed, true), "closed twice");
        hub.ends[index ^ 1].held = 0;
    }

    fn next_event(&mut self) -> Option<Event> {
        let hub = &mut *self.hub.borrow_mut();
        let count = hub.owned[self.process].len();
        let (index, event) = (0..count).find_map(|_| {
            self.turns[1] += 1;
            let index = hub.owned[self.process][self.turns[1] % count];
            Some((index, hub.event(index)?))
        })?;
        match event {
            Event::Incoming { .. } => self.current = Some(index),
            Event::Opened { .. } => trace!("      pipe {index} opens"),
            _ => trace!("      pipe {index}: {event:?}"),
        }
        if let Event::Lost(link, _) = event {
            self.links[link.0 as usize] = None;
            hub.owned[self.process].swap_remove(self.turns[1] % count);
        }
        Some(event)
    }
}

// SAFETY: only loans and copy jobs are kept, and both are dropped before the engine is told so.
unsafe impl Carry for Plug {
    fn send(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool {
        let packet = || {
            let mut bytes = vec![0; frame.body_len()];
            with_span(&mut bytes, |to| frame.write_body(to, Span::copy_from));
            Packet { header: frame.header, bytes, segment: false, taken: 0 }
        };
        self.push(link, packet, frame.may_hold)
    }

    fn send_segment(&mut self, link: LinkId, header: Header, body: Span) -> usize {
        assert!(!body.is_empty(), "a segment is empty");
        let len = {
            let hub = &mut *self.hub.borrow_mut();
            let most = body.len().min(hub.manner.traits.frame_limit);
            if hub.fault(hub.manner.hesitation) { 1 + hub.dice.below(most) } else { most }
        };
        let packet = || {
            let mut bytes = vec![0; len];
            body.read(&mut bytes);
            Packet { header, bytes, segment: true, taken: 0 }
        };
        if self.push(link, packet, true) { len } else { 0 }
    }

    fn flush(&mut self) {
        for end in self.unflushed.drain(..) {
            self.hub.borrow_mut().ends[end].held = 0;
        }
    }

    fn next_frame(&mut self) -> Option<Frame<'_>> {
        assert_eq!(self.current, None, "a frame was not released, or a call not answered");
        let hub = &mut *self.hub.borrow_mut();
        let found = hub.next_with_frame(self.process, &mut self.turns[0]);
        let (was_empty, index) = (std::mem::replace(&mut self.was_empty, found.is_none()), found?);
        let next = match hub.dice.chance(hub.manner.runs) {
            true if was_empty && hub.dice.chance(hub.manner.awaits) => Next::Return,
            true => Next::Run,
            false => Next::Ask,
        };
        let link = hub.ends[index].link;
        let packet = &mut hub.ends[index].inbound[0];
        let left = packet.bytes.len() - packet.taken;
        let split = packet.segment && hub.manner.pieces && hub.dice.chance(50);
        let len = if split { hub.dice.below(left + 1) } else { left };
        self.body.extend(&packet.bytes[packet.taken..][..len]);
        packet.taken += len;
        self.current = Some(index);
        // SAFETY: nothing touches `body` until the frame is released.
        let body = unsafe { Span::new(self.body.as_mut_ptr(), len) };
        Some(Frame::new(link, packet.header, body, left - len).then(next))
    }

    fn offer_run(
        &mut self,
        link: LinkId,
        most: u32,
        mut take: impl FnMut(Frame<'_>) -> bool,
    ) -> u32 {
        let end = &mut self.hub.borrow_mut().ends[self.end(link)];
        let mut take_one = |_: &u32| {
            let mut packet = end.short()?.clone();
            with_span(&mut packet.bytes, |body| take(Frame::new(link, packet.header, body, 0)))
                .then(|| end.inbound.pop_front())
        };
        (0..most).take_while(|nth| take_one(nth).is_some()).count() as u32
    }

    fn read_rest(&mut self, link: LinkId, to: Span) -> usize {
        let (index, hub) = (self.end(link), &mut *self.hub.borrow_mut());
        let packet = &mut hub.ends[index].inbound[0];
        let len = if hub.dice.chance(50) { to.len() } else { hub.dice.below(to.len()) };
        assert!(to.len() <= packet.bytes.len() - packet.taken, "read past a frame's end");
        to.write(&packet.bytes[packet.taken..][..len]);
        packet.taken += len;
        len
    }

    fn release(&mut self, link: LinkId) {
        let index = self.end(link);
        assert_eq!(self.current.take(), Some(index), "another frame was released");
        let inbound = &mut self.hub.borrow_mut().ends[index].inbound;
        if inbound[0].taken == inbound[0].bytes.len() {
            inbound.pop_front();
        }
        self.body.fill(POISON);
        self.body.clear();
    }
}

// SAFETY: only loans and copy jobs are kept, and both are dropped before the engine is told so.
unsafe impl Reach for Plug {
    fn lend(&mut self, link: LinkId, span: Span, peer_will: Direction) -> Option<Loan> {
        let (index, hub) = (self.end(link), &mut *self.hub.borrow_mut());
        hub.dice.chance(hub.manner.loans).then(|| {
            let loans = &mut hub.ends[index].loans;
            loans.push(Some((span, peer_will)));
            Loan { address: 0, key: loans.len() as u64 - 1 }
        })
    }

    fn reclaim(&mut self, link: LinkId, loan: Loan) {
        let loan = self.hub.borrow_mut().ends[self.end(link)].loans[loan.key as usize].take();
        assert!(loan.is_some(), "a loan was reclaimed twice");
    }

    fn revoke(&mut self, link: LinkId, loan: Loan) -> bool {
        let (index, hub) = (self.end(link), &mut *self.hub.borrow_mut());
        assert!(hub.ends[index].loans[loan.key as usize].is_some(), "a loan was revoked twice");
        let Manner { traits, hesitation, .. } = hub.manner;
        let (is_late, end) = (hub.fault(hesitation), &mut hub.ends[index]);
        end.revoking |= traits.revokes && is_late;
        if !traits.revokes || is_late {
            return false;
        }
        end.loans[loan.key as usize] = None;
        end.revoked.push(loan.key);
        true
    }

    fn start_copy(&mut self, link: LinkId, job: &CopyJob) -> CopyStart {
        let (index, hub) = (self.end(link), &mut *self.hub.borrow_mut());
        assert!(hub.ends[index].copy.is_none(), "a link has two direct copies");
        assert!((1..=hub.manner.traits.copy_limit).contains(&job.local.len()), "{job:?}");
        if hub.fault(hub.manner.bad_copies) {
            return CopyStart::Refused;
        }
        let end = &mut hub.ends[index];
        (end.copy, end.ticket) = (Some((*job, false)), end.ticket + 1);
        let invitation = Invitation { loan: Loan::default(), ticket: end.ticket };
        CopyStart::Started((job.may_share && hub.dice.chance(30)).then_some(invitation))
    }

    fn lease(&mut self, link: LinkId, region: u32, span: Span, rights: Rights) -> Leased {
        let (index, hub) = (self.end(link), &mut *self.hub.borrow_mut());
        if hub.fault(hub.manner.hesitation) {
            return Leased::NotNow;
        }
        let leases = &mut hub.ends[index].leases;
        leases.push(Some((region, span, rights)));
        Leased::Made(Loan { address: 0, key: leases.len() as u64 - 1 }, rights)
    }

    fn end_leases(&mut self, region: u32, _: Span) -> bool {
        let hub = &mut *self.hub.borrow_mut();
        let (is_late, ends_all) = (hub.fault(hub.manner.hesitation), hub.dice.chance(30));
        for &index in hub.owned[self.process].iter().filter(|_| !is_late) {
            let leases = hub.ends[index].leases.iter_mut();
            leases.for_each(|lease| _ = lease.take_if(|it| ends_all || it.0 == region));
        }
        !is_late
    }

    fn touch(&mut self, link: LinkId, place: Loan, len: usize, touch: Touch) -> Option<u64> {
        let hub = self.hub.borrow();
        assert_eq!(hub.manner.traits.leasing, Leasing::Mapped);
        hub.touch(self.end(link), place, len, touch)
    }

    fn reach(&mut self, link: LinkId, job: &CopyJob) -> Reached {
        let (index, hub) = (self.end(link), &mut *self.hub.borrow_mut());
        assert!(job.local.len() <= hub.manner.traits.copy_limit, "{job:?}");
        hub.reached += 1;
        if hub.fault(hub.manner.bad_copies) {
            return Reached::NotNow;
        }
        if hub.manner.traits.leasing == Leasing::Mapped {
            let outcome = hub.reach(index, job);
            return outcome
                .map_or_else(|has_begun| Reached::Void { has_begun }, |()| Reached::Done);
        }
        let reaching = &mut hub.ends[index].reaching;
        if reaching.len() == hub.manner.room {
            return Reached::NoRoom;
        }
        reaching.push_back(*job);
        Reached::Started
    }

    fn stop_reaching(&mut self, link: LinkId) {
        self.hub.borrow_mut().ends[self.end(link)].stops_reaching = true;
    }

    fn help(&mut self, link: LinkId, invitation: Invitation, from: Span) {
        let other = &mut self.hub.borrow_mut().ends[self.end(link) ^ 1];
        if let Some((job, helped)) = &mut other.copy
            && job.may_share
            && other.ticket == invitation.ticket
        {
            *helped = job.local.copy_from(from) == job.local.len();
        }
    }
}
