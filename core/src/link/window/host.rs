//! The host's side: it calls the card, and notices a reset.

use super::layout::*;
use super::{BEAT, CHANNEL, Lanes, Side, State};
use crate::address::Address;
use crate::error::Loss;
use crate::link::handshake::{Handshake, Identity, Next, PARAMETER_BYTES};
use crate::link::ring::Window;
use crate::transport::{Event, LinkId};

/// The side of a window that calls. Several may share one window, each in its own lanes.
pub struct Host {
    calls: [Option<Call>; MAX_LANES],
    /// For how many beats a well-known address is tried.
    connect: u64,
}

struct Call {
    handshake: Handshake,
    /// The incarnation of the card that was called.
    boot: u32,
    /// For a well-known address: the beat at which to give up.
    until: Option<u64>,
}

impl<W: Window + Copy> Lanes<W, Host> {
    /// A host of `window`. It tries a well-known address for `connect` nanoseconds, and loses a
    /// card that is silent for `liveness`. `seed` must be random.
    pub fn host(window: W, connect: u64, liveness: u64, seed: [u8; 16]) -> Self {
        let side = Host { calls: [const { None }; MAX_LANES], connect: connect.div_ceil(BEAT) };
        Self::new(window, side, liveness, seed)
    }

    /// Whether a card has laid the window out as this side does.
    pub fn has_card(&self) -> bool {
        !self.lanes.is_empty()
            && [MAGIC, SIZE].map(|at| self.header.load(at)) == [THIS_FORMAT, self.size as u32]
    }

    /// Whether the card lists `address` as one of its own.
    pub fn lists(&self, address: &Address) -> bool {
        let mut places = (0..MAX_PORTS).flat_map(listings);
        self.has_card() && places.any(|at| self.header.get(at) == public(address))
    }

    /// Starts `link` in a lane, as [`connect`](crate::transport::Connect::connect) would. No
    /// other host may use that lane until the link is reported lost.
    pub fn call(
        &mut self,
        lane: usize,
        link: LinkId,
        identity: &Identity,
        address: &Address,
    ) -> Result<(), Loss> {
        let idle = self.lanes.get(lane).filter(|lane| lane.state == State::Idle);
        let part = idle.ok_or(Loss::TooManyPeers)?.part;
        let mut handshake = Handshake::dial(identity, CHANNEL, self.random.bytes(), address)?;
        part.put(WANTED, &public(address));
        part.put(HELLO, &handshake.reply(&[0; PARAMETER_BYTES]).ok_or(Loss::Failed)?);
        let until = address.life().is_none().then_some(self.beats + self.side.connect);
        self.side.calls[lane] = Some(Call { handshake, boot: self.header.load(BOOT), until });
        self.occupy(lane, link, State::Calling);
        self.ring(lane);
        Ok(())
    }

    fn ring(&mut self, lane: usize) {
        self.lanes[lane].call = self.fresh_word();
        self.lanes[lane].part.store(CALL, self.lanes[lane].call);
    }
}

impl Side for Host {
    const INWARD: usize = 1;

    fn watch<W: Window + Copy>(this: &mut Lanes<W, Self>, index: usize) -> Option<Event> {
        let (lane, call) = (&mut this.lanes[index], this.side.calls[index].as_mut()?);
        let calling = lane.state == State::Calling;
        let boot = this.header.load(BOOT);
        if core::mem::replace(&mut call.boot, boot) != boot {
            match calling {
                true => this.ring(index),
                false => lane.lose(Loss::HungUp),
            }
            return None;
        }
        if lane.part.load(ANSWER) != lane.call {
            if !calling {
                lane.lose(Loss::Nonsense);
            }
            return None;
        }
        // A card that welcomes and then hangs up may have sent frames in between.
        let verdict = loss_for(lane.part.load(VERDICT));
        if calling
            && let Ok(Next::Open(card)) = call.handshake.receive(&lane.part.get(WELCOME), || true)
        {
            lane.state = State::Open;
            let (link, traits) = (lane.link, lane.traits());
            return Some(Event::Opened { link, address: card.life.into(), traits });
        }
        match verdict {
            // Nobody holds the well-known address yet. The next beat calls again.
            Some(Loss::HungUp) if calling && call.until.is_some() => {}
            Some(loss) => lane.lose(loss),
            None if calling => lane.lose(Loss::Nonsense),
            None => {}
        }
        None
    }

    fn hang_up<W: Window + Copy>(this: &mut Lanes<W, Self>, lane: usize, _: Loss) {
        this.side.calls[lane] = None;
        this.lanes[lane].part.store(CALL, 0);
    }

    fn beat<W: Window + Copy>(this: &mut Lanes<W, Self>) {
        for index in 0..this.lanes.len() {
            let Some(call) = &this.side.calls[index] else { continue };
            let lane = &mut this.lanes[index];
            lane.part.store(HOST_PULSE, this.beats as u32);
            let silent = lane.feel(this.header.load(CARD_PULSE)) > this.patience;
            let turned_away = [ANSWER, VERDICT].map(|at| lane.part.load(at))
                == [lane.call, verdict_for(Loss::HungUp)];
            match call.until.filter(|_| lane.state == State::Calling) {
                Some(until) if this.beats > until => lane.lose(Loss::Absent),
                Some(_) if turned_away => this.ring(index),
                None if silent => lane.lose(Loss::Silent),
                _ => {}
            }
        }
    }
}
