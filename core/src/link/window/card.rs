//! The card's side: it lists its endpoints and answers calls.

use super::layout::*;
use super::{CHANNEL, Lanes, Side, State};
use crate::address::ADDRESS_BYTES;
use crate::error::{Error, Limit, Loss};
use crate::link::handshake::{Greeting, Handshake, Identity, Next, PARAMETER_BYTES};
use crate::link::ring::Window;
use crate::transport::{Event, LinkId, PortId};

/// The side of a window that owns it.
pub struct Card {
    ports: [Option<Identity>; MAX_PORTS],
    boot: u32,
    /// The lane whose caller the engine is deciding on, and its welcome.
    admitted: Option<(usize, Greeting)>,
}

/// What the directory says of a port.
fn entries(identity: Option<&Identity>) -> [[u8; ADDRESS_BYTES]; 2] {
    [identity.map(|it| it.life.into()), identity.and_then(|it| it.well_known)]
        .map(|address| address.map_or([0; ADDRESS_BYTES], |address| public(&address)))
}

impl<W: Window + Copy> Lanes<W, Card> {
    /// Takes over a window, whatever it holds. A host that is silent for `liveness` nanoseconds
    /// is lost. `seed` must be random, and different after every reset.
    pub fn card(window: W, liveness: u64, seed: [u8; 16]) -> Self {
        let side = Card { ports: [None; MAX_PORTS], boot: 0, admitted: None };
        let mut this = Self::new(window, side, liveness, seed);
        this.side.boot = this.fresh_word();
        // Hosts that are still waiting call again when they see the new boot.
        this.lanes.iter_mut().for_each(|lane| lane.call = lane.part.load(CALL));
        this
    }

    /// Lets hosts call `port` as `identity`. They see it after the next [`tick`](Self::tick).
    /// Only a domain's first four endpoints can be listed.
    pub fn open_port(&mut self, port: PortId, identity: &Identity) -> Result<(), Error> {
        let place = self.side.ports.get_mut(port.0 as usize);
        *place.ok_or(Error::Exceeds(Limit::Objects))? = Some(*identity);
        self.next_beat = 0;
        Ok(())
    }

    /// Stops answering for a port.
    pub fn close_port(&mut self, port: PortId) {
        self.side.ports.get_mut(port.0 as usize).and_then(Option::take);
    }

    /// Written again at every beat, so that a stray write does no lasting harm.
    fn publish(&self) {
        for (port, identity) in self.side.ports.iter().enumerate() {
            for (at, entry) in listings(port).into_iter().zip(entries(identity.as_ref())) {
                self.header.put(at, &entry);
            }
        }
        self.header.store(SIZE, self.size as u32);
        self.header.store(MAGIC, THIS_FORMAT);
        self.header.store(BOOT, self.side.boot);
        self.header.store(CARD_PULSE, self.beats as u32);
    }

    fn consider(&mut self, lane: usize) -> Result<Event, Loss> {
        let part = self.lanes[lane].part;
        let wanted = part.get(WANTED);
        let is_wanted = |port: &Option<Identity>| {
            wanted != [0; ADDRESS_BYTES] && entries(port.as_ref()).contains(&wanted)
        };
        let port = self.side.ports.iter().position(is_wanted).ok_or(Loss::HungUp)?;
        let identity = self.side.ports[port].ok_or(Loss::HungUp)?;
        let mut handshake = Handshake::listen(&identity, CHANNEL, self.random.bytes());
        let Next::Decide(admitted) = handshake.receive(&part.get(HELLO), || true)? else {
            return Err(Loss::Nonsense);
        };
        let welcome = handshake.reply(&[0; PARAMETER_BYTES]).ok_or(Loss::Nonsense)?;
        self.side.admitted = Some((lane, welcome));
        let (address, traits) = (admitted.life.into(), self.lanes[lane].traits());
        Ok(Event::Incoming { port: PortId(port as u32), address, traits })
    }

    fn answer(&self, lane: usize, verdict: u32) {
        let lane = &self.lanes[lane];
        lane.part.store(VERDICT, verdict);
        lane.part.store(ANSWER, lane.call);
    }
}

impl Side for Card {
    const INWARD: usize = 0;

    fn watch<W: Window + Copy>(this: &mut Lanes<W, Self>, index: usize) -> Option<Event> {
        let lane = &mut this.lanes[index];
        let call = lane.part.load(CALL);
        if call == lane.call {
            return None;
        }
        if lane.state != State::Idle {
            lane.lose(Loss::HungUp);
            return None;
        }
        lane.call = call;
        if call == 0 {
            return None;
        }
        let considered = this.consider(index).inspect_err(|&loss| {
            warn!("refused the call in lane {} of the window: {}", index, loss);
            this.answer(index, verdict_for(loss));
        });
        considered.ok()
    }

    fn accept<W: Window + Copy>(this: &mut Lanes<W, Self>, link: Option<LinkId>) {
        let Some((lane, welcome)) = this.side.admitted.take() else { return };
        let Some(link) = link else { return this.answer(lane, verdict_for(Loss::TooManyPeers)) };
        let part = this.lanes[lane].part;
        part.rings().iter().for_each(Part::zero);
        part.put(WELCOME, &welcome);
        this.occupy(lane, link, State::Open);
        this.answer(lane, 0);
    }

    fn hang_up<W: Window + Copy>(this: &mut Lanes<W, Self>, lane: usize, loss: Loss) {
        this.answer(lane, verdict_for(loss));
    }

    fn beat<W: Window + Copy>(this: &mut Lanes<W, Self>) {
        if !this.lanes.is_empty() {
            this.publish();
        }
        for lane in &mut this.lanes {
            if lane.feel(lane.part.load(HOST_PULSE)) > this.patience {
                lane.lose(Loss::Silent);
            }
        }
    }
}
