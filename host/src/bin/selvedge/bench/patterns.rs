//! The traffic of each test. Every function runs on every side, for the same number of steps.

use std::time::{Duration, Instant};

use selvedge::{
    Address, Atomic, AtomicOp, CounterId, Datatype, Endpoint, Inject, Key, Memory, PeerId, Range,
    Registration, Request, Rights, Trigger,
};

use super::buffers::allocate;
use super::chatter::Chatter;
use super::pages::Pages;
use super::side::{Pool, Side, Tag};
use crate::Result;
use crate::cli::Test;

/// Long enough that a waiting side has stopped spinning and gone to sleep.
const DOZE: Duration = Duration::from_millis(2);

/// What a test keeps from one batch to the next.
#[derive(Default)]
pub struct Pattern {
    /// The follower's region.
    target: [Range; 1],
    counter: Option<CounterId>,
    chatter: Option<Chatter>,
    pages: Option<Pages>,
    /// The steps of earlier batches.
    done: u64,
}

impl Pattern {
    pub fn prepare(side: &mut Side) -> Result<Self> {
        let mut this = Self::default();
        match side.plan.test {
            Test::Deep => park_receives(side)?,
            Test::Pages => this.pages = Some(Pages::prepare(side)?),
            Test::Trigger if !side.leads => this.counter = Some(open_counter(side)?),
            _ if side.plan.conditions.busy_tcp => this.chatter = Some(Chatter::connect(side)?),
            _ if side.plan.is_one_sided() => this.target = [share_region(side)?],
            _ => {}
        }
        Ok(this)
    }

    /// Runs a batch, and returns the time that counts.
    pub fn run(&mut self, side: &mut Side, steps: u64) -> Result<Duration> {
        let (start, peer) = (Instant::now(), side.peers[0]);
        if let Some(chatter) = &mut self.chatter {
            return windows_with_chatter(side, chatter, steps).map(|()| start.elapsed());
        }
        if let Some(pages) = &mut self.pages {
            return pages.pull(side, steps);
        }
        match (side.plan.test, side.leads, self.counter) {
            (Test::First, ..) => return first_message(side, peer),
            (Test::Wakeup, true, _) => return wake_sleeper(side, peer, steps),
            (_, _, Some(counter)) => self.reply_by_trigger(side, peer, counter, steps)?,
            (Test::Latency | Test::Deep | Test::Crowd | Test::Trigger | Test::Wakeup, ..) => {
                ping_pong(side, peer, steps)?;
            }
            (Test::Rate, true, _) | (Test::Incast, false, _) => {
                send_windows(side, peer, steps, None)?
            }
            (Test::Rate, false, _) | (Test::Incast, true, _) => receive_windows(side, steps)?,
            (Test::Unexpected, true, _) => send_windows(side, peer, steps, Some(Tag::Last))?,
            (Test::Unexpected, false, _) => receive_late(side, peer, steps)?,
            (Test::Duplex, ..) => swap_windows(side, peer, steps)?,
            (Test::Write, true, _) => self.write_windows(side, peer, steps)?,
            (Test::Read, true, _) => self.read(side, peer, steps)?,
            (Test::Atomic, true, _) => self.fetch_add(side, peer, steps)?,
            // A target makes progress while it waits for the leader's next word.
            (Test::Write, false, _) => drop(side.incoming.region()),
            (Test::Read | Test::Atomic, false, _) | (Test::Pages, ..) => {}
        }
        self.done = self.done.wrapping_add(steps);
        Ok(start.elapsed())
    }

    /// How many messages the `--busy-tcp` peer has sent, once all have arrived.
    pub fn settle(&mut self, side: &mut Side) -> Result<u64> {
        self.chatter.as_mut().map_or(Ok(0), |chatter| chatter.settle(side))
    }

    fn reply_by_trigger(
        &self,
        side: &mut Side,
        peer: PeerId,
        counter: CounterId,
        steps: u64,
    ) -> Result {
        for step in 1..=steps {
            let receive = Request::receive(peer, side.incoming.take()).tag(Tag::Data as u64);
            side.post(Pool::Incoming, receive.ignore(side.ignore).raise(counter))?;
            let reply = Request::send(peer, side.outgoing.take()).tag(Tag::Data as u64);
            side.post(Pool::Outgoing, reply.after(Trigger::at(counter, self.done + step)))?;
            side.wait_all()?;
        }
        Ok(())
    }

    fn write_windows(&self, side: &mut Side, peer: PeerId, steps: u64) -> Result {
        let window = side.plan.window();
        for _ in 0..steps {
            for _ in 0..window {
                let write = Request::write(peer, &self.target, side.outgoing.take());
                side.start(Pool::Outgoing, write)?;
            }
            side.wait_all()?;
        }
        Ok(())
    }

    fn read(&self, side: &mut Side, peer: PeerId, steps: u64) -> Result {
        for _ in 0..steps {
            let read = Request::read(peer, &self.target, side.incoming.take());
            if side.start(Pool::Incoming, read)?.is_none() {
                side.wait_all()?;
            }
        }
        Ok(())
    }

    fn fetch_add(&self, side: &mut Side, peer: PeerId, steps: u64) -> Result {
        let add = Atomic { op: AtomicOp::Sum, datatype: Datatype::U64, fetch: true };
        let one = 1u64.to_le_bytes();
        for expected in self.done..self.done + steps {
            let request = Request::atomic(peer, add, &self.target, Inject(&one));
            let fetched =
                side.start(Pool::Signals, request)?.map_or_else(|| side.wait_all(), Ok)?;
            if fetched != expected {
                return Err(format!("an addition fetched {fetched} in place of {expected}").into());
            }
        }
        Ok(())
    }
}

/// Nothing polls between a send and the next receive, so no message is unexpected.
fn ping_pong(side: &mut Side, peer: PeerId, steps: u64) -> Result {
    if !side.leads {
        side.receive(peer, 1)?;
        side.wait_all()?;
    }
    for left in (0..steps).rev() {
        side.send_one(peer)?;
        if side.leads || left > 0 {
            side.receive(peer, 1)?;
        }
        side.wait_all()?;
    }
    Ok(())
}

fn send_windows(side: &mut Side, peer: PeerId, steps: u64, marker: Option<Tag>) -> Result {
    let window = side.plan.window();
    for _ in 0..steps {
        side.send(peer, window)?;
        if let Some(marker) = marker {
            side.signal(peer, marker)?;
        }
        side.expect_signal(peer, Tag::Signal)?;
        side.wait_all()?;
    }
    Ok(())
}

fn receive_windows(side: &mut Side, steps: u64) -> Result {
    let (window, senders) = (side.plan.window(), side.peers.len());
    for _ in 0..steps {
        (0..senders).try_for_each(|sender| side.receive(side.peers[sender], window))?;
        side.wait_all()?;
        (0..senders).try_for_each(|sender| side.signal(side.peers[sender], Tag::Signal))?;
    }
    Ok(())
}

fn windows_with_chatter(side: &mut Side, chatter: &mut Chatter, steps: u64) -> Result {
    for _ in 0..steps {
        chatter.tick(side)?;
        match side.leads {
            true => send_windows(side, side.peers[0], 1, None)?,
            false => receive_windows(side, 1)?,
        }
    }
    Ok(())
}

/// Posts nothing for a window until a marker sent after it has come.
fn receive_late(side: &mut Side, peer: PeerId, steps: u64) -> Result {
    for _ in 0..steps {
        side.expect_signal(peer, Tag::Last)?;
        side.wait_all()?;
        receive_windows(side, 1)?;
    }
    Ok(())
}

/// The other side's window is the acknowledgement.
fn swap_windows(side: &mut Side, peer: PeerId, steps: u64) -> Result {
    let window = side.plan.window();
    for _ in 0..steps {
        side.receive(peer, window)?;
        side.send(peer, window)?;
        side.wait_all()?;
    }
    Ok(())
}

fn wake_sleeper(side: &mut Side, peer: PeerId, steps: u64) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for _ in 0..steps {
        let wake_at = Instant::now() + DOZE;
        while Instant::now() < wake_at {}
        let start = Instant::now();
        ping_pong(side, peer, 1)?;
        total += start.elapsed();
    }
    Ok(total)
}

/// Both sides open another endpoint, swap its address, and make one round trip on it.
fn first_message(side: &mut Side, peer: PeerId) -> Result<Duration> {
    let start = Instant::now();
    let fresh = Endpoint::with_config(&side.config)?;
    let mut theirs = *fresh.address().as_bytes();
    side.endpoint.send(peer, Tag::Address as u64, &theirs)?;
    side.endpoint.receive(peer, Tag::Address as u64, &mut theirs)?;

    let usual = std::mem::replace(&mut side.endpoint, fresh);
    let peer = side.endpoint.add_peer(&Address::from_bytes(&theirs)?)?;
    ping_pong(side, peer, 1)?;
    let time = start.elapsed();
    side.endpoint = usual;
    Ok(time)
}

fn park_receives(side: &mut Side) -> Result {
    let never = Memory::new(8)?;
    for tag in (Tag::Never as u64..).take(side.plan.size) {
        let receive = Request::receive(side.peers[0], never.clone());
        side.endpoint.post(receive.tag(tag).ignore(side.ignore))?;
    }
    Ok(())
}

/// The counter that replies wait for, with the `--waiting` triggers that never start.
fn open_counter(side: &mut Side) -> Result<CounterId> {
    let (counter, other) = (side.endpoint.open_counter()?, side.endpoint.open_counter()?);
    for index in 1..side.plan.conditions.waiting {
        let never = Trigger::at(counter, u64::MAX / 2 + u64::from(index));
        side.endpoint.post(Request::counter_add(other, 1).after(never))?;
    }
    Ok(counter)
}

/// The follower registers its region among the `--regions` others, and tells the leader its key.
fn share_region(side: &mut Side) -> Result<Range> {
    let (peer, len) = (side.peers[0], side.plan.size as u64);
    if side.leads {
        return Ok(Range { key: Key(side.hear(peer)?), address: 0, len });
    }
    let how = Registration::new(Rights::READ | Rights::WRITE);
    let region = match side.plan.test {
        Test::Write => side.incoming.region(),
        Test::Read => side.outgoing.region(),
        _ => allocate(8, side.plan.conditions)?.into(),
    };
    let (_, key) = side.endpoint.register(region, how)?;
    let filler = Memory::new(8)?;
    for _ in 1..side.plan.conditions.regions {
        side.endpoint.register(filler.clone(), how)?;
    }
    side.tell(peer, key.0)?;
    Ok(Range { key, address: 0, len })
}
