//! `--busy-tcp`: a TCP peer that sends the follower a short message every 100 µs.
//!
//! The leader plays that peer between its windows, with an endpoint of its own. A third thread
//! would take one of the two cores, and the test would then measure the scheduler.

use std::time::{Duration, Instant};

use selvedge::{Address, CounterId, Endpoint, Inject, Level, Memory, PeerId, Request};

use super::side::{Side, Tag};
use crate::Result;

const PERIOD: Duration = Duration::from_micros(100);
const PAYLOAD: [u8; 8] = [1; 8];
const RECEIVES_AHEAD: u64 = 16;

pub enum Chatter {
    Talks(Box<Talker>),
    Listens(Listener),
}

pub struct Talker {
    endpoint: Endpoint,
    follower: PeerId,
    due: Instant,
    sent: u64,
}

pub struct Listener {
    /// Counts the messages, which report no completions.
    heard: CounterId,
    posted: u64,
    memory: Memory,
}

impl Chatter {
    pub fn connect(side: &mut Side) -> Result<Self> {
        let (peer, mut address) = (side.peers[0], *side.endpoint.address().as_bytes());
        let mut this = if side.leads {
            side.endpoint.receive(peer, Tag::Address as u64, &mut address)?;
            let config = side.config.clone().with("transports", "tcp")?;
            let mut endpoint = Endpoint::with_config(&config)?;
            let follower = endpoint.add_peer(&Address::from_bytes(&address)?)?;
            Self::Talks(Box::new(Talker { endpoint, follower, due: Instant::now(), sent: 0 }))
        } else {
            side.endpoint.send(peer, Tag::Address as u64, &address)?;
            let (heard, memory) = (side.endpoint.open_counter()?, Memory::new(PAYLOAD.len())?);
            Self::Listens(Listener { heard, posted: 0, memory })
        };
        this.settle(side)?;
        Ok(this)
    }

    /// Sends the message that is due, or replaces the receives that have ended.
    pub fn tick(&mut self, side: &mut Side) -> Result {
        match self {
            Self::Talks(talker) => talker.tick(),
            Self::Listens(listener) => listener.catch_up(side).map(drop),
        }
    }

    /// Waits for every message so far, checks that the follower has them all, and counts them.
    pub fn settle(&mut self, side: &mut Side) -> Result<u64> {
        match self {
            Self::Talks(talker) => {
                let total = Request::send(talker.follower, Inject(&[])).data(talker.sent);
                let total = total.tag(Tag::Hello as u64).level(Level::Delivered);
                talker.endpoint.call(total)?.result()?;
                Ok(talker.sent)
            }
            Self::Listens(listener) => {
                let sent = side.endpoint.receive(PeerId::ANY, Tag::Hello as u64, &mut [])?.data;
                match listener.catch_up(side)? {
                    heard if heard == sent => Ok(sent),
                    heard => Err(format!("{heard} of {sent} messages came over TCP").into()),
                }
            }
        }
    }
}

impl Talker {
    fn tick(&mut self) -> Result {
        let now = Instant::now();
        if now >= self.due {
            // A pause is not made up for with a burst.
            self.due = (self.due + PERIOD).max(now + PERIOD / 2);
            self.endpoint.inject(self.follower, Tag::Chatter as u64, &PAYLOAD)?;
            self.endpoint.poll().map(|failure| failure.result()).transpose()?;
            self.sent += 1;
        }
        Ok(())
    }
}

impl Listener {
    /// Keeps receives posted, and returns how many messages have come.
    fn catch_up(&mut self, side: &mut Side) -> Result<u64> {
        loop {
            let heard = side.endpoint.counts(self.heard)?.successes;
            if self.posted >= heard + RECEIVES_AHEAD {
                return Ok(heard);
            }
            let receive = Request::receive(PeerId::ANY, self.memory.clone());
            side.endpoint.post(receive.tag(Tag::Chatter as u64).raise(self.heard).silent())?;
            self.posted += 1;
        }
    }
}
