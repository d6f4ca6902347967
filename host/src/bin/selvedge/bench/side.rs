//! One process's part in a measurement: an endpoint, its buffers, and the work under way.

use selvedge::{Config, Endpoint, Inject, PeerId, Request, Started};

use super::buffers::{Buffers, payload};
use super::plan::Plan;
use super::process::Cores;
use crate::Result;
use crate::cli::{Conditions, Test};

/// What a message is for.
#[derive(Clone, Copy)]
pub enum Tag {
    Data = 1,
    Signal,
    /// Marks the end of a window.
    Last,
    Word,
    Plan,
    Refusal,
    Hello,
    Address,
    Chatter,
    /// This tag and those above it are never sent.
    Never = 1000,
}

/// An operation's context: the buffers that its own goes back to.
#[derive(Clone, Copy)]
pub enum Pool {
    Outgoing = 1,
    Incoming,
    Signals,
}

/// MPI libraries keep protocol bits in the tag, and ignore them on every receive.
const MPI_LIKE_MASK: u64 = 3 << 32;

/// Empty polls before a side that has its own core gives it up.
const PATIENCE: u32 = 1 << 18;

pub struct Side {
    pub endpoint: Endpoint,
    pub config: Config,
    pub plan: Plan,
    pub leads: bool,
    /// The followers, or the leader.
    pub peers: Vec<PeerId>,
    pub outgoing: Buffers,
    pub incoming: Buffers,
    /// The tag bits that receives ignore.
    pub ignore: u64,
    signals: Buffers,
    /// The payload, where it is short and the test does not wait for sends.
    injected: Option<Vec<u8>>,
    pending: usize,
    patience: u32,
}

impl Side {
    pub fn open(plan: Plan, config: &Config, leads: bool, cores: &Cores) -> Result<Self> {
        let crowded = plan.test == Test::Incast || !cores.are_two();
        cores.pin((!crowded).then_some(usize::from(!leads)))?;
        let config = plan.config(config)?;
        let endpoint = Endpoint::with_config(&config)?;

        let (size, conditions) = (plan.message_size(), plan.conditions);
        let unused = || Buffers::new(0, Conditions::default(), 0);
        let outgoing =
            if plan.sends(leads) { Buffers::new(size, conditions, 1) } else { unused() }?;
        let incoming =
            if plan.sends(!leads) { Buffers::new(size, conditions, 3) } else { unused() }?;
        outgoing.fill();
        let is_plain = !(plan.streams() || conditions.rotate || conditions.unaligned);
        let injects = is_plain && size <= endpoint.limits().inject_bytes as usize;
        let sleeps = matches!(plan.test, Test::Wakeup | Test::Pages) && !leads;
        Ok(Self {
            endpoint,
            config,
            plan,
            leads,
            peers: Vec::new(),
            outgoing,
            incoming,
            ignore: if conditions.masked { MPI_LIKE_MASK } else { 0 },
            signals: unused()?,
            injected: injects.then(|| payload(size)),
            pending: 0,
            patience: if crowded || sleeps { 0 } else { PATIENCE },
        })
    }

    /// Posts work that [`wait_all`](Self::wait_all) waits for.
    #[inline(always)]
    pub fn post(&mut self, pool: Pool, request: Request<'_>) -> Result {
        self.endpoint.post(request.context(pool as u64)).map_err(|rejected| rejected.error)?;
        self.pending += 1;
        Ok(())
    }

    /// Likewise, unless it ends at once. Then it returns the completion's data.
    #[inline(always)]
    pub fn start(&mut self, pool: Pool, request: Request<'_>) -> Result<Option<u64>> {
        let buffers =
            if let Pool::Outgoing = pool { &mut self.outgoing } else { &mut self.incoming };
        let (mut status, mut data) = (Ok(()), None);
        let started = self.endpoint.start(
            request.context(pool as u64),
            #[inline(always)]
            |report, buffer| {
                (status, data) = (report.status, Some(report.data));
                if let Some(buffer) = buffer {
                    buffers.give_back(buffer);
                }
            },
        );
        self.pending += usize::from(started.map_err(|rejected| rejected.error)? != Started::Done);
        Ok(status.map(|()| data)?)
    }

    #[inline(always)]
    pub fn send_one(&mut self, to: PeerId) -> Result {
        match &self.injected {
            Some(bytes) => Ok(self.endpoint.inject(to, Tag::Data as u64, bytes)?),
            None => self.send(to, 1),
        }
    }

    pub fn send(&mut self, to: PeerId, count: usize) -> Result {
        for _ in 0..count {
            let request = Request::send(to, self.outgoing.take()).tag(Tag::Data as u64);
            self.start(Pool::Outgoing, request)?;
        }
        Ok(())
    }

    #[inline]
    pub fn receive(&mut self, from: PeerId, count: usize) -> Result {
        for _ in 0..count {
            let request = Request::receive(from, self.incoming.take()).tag(Tag::Data as u64);
            self.start(Pool::Incoming, request.ignore(self.ignore))?;
        }
        Ok(())
    }

    pub fn signal(&mut self, to: PeerId, tag: Tag) -> Result {
        Ok(self.endpoint.inject(to, tag as u64, &[])?)
    }

    pub fn expect_signal(&mut self, from: PeerId, tag: Tag) -> Result {
        let request = Request::receive(from, self.signals.take()).tag(tag as u64);
        self.post(Pool::Signals, request.ignore(self.ignore))
    }

    /// Waits for everything posted, and returns the last completion's data.
    #[inline(never)]
    pub fn wait_all(&mut self) -> Result<u64> {
        let (mut empty_polls, mut data, mut failed) = (0, 0, None);
        while self.pending > 0 {
            let count = self.endpoint.drain(
                #[inline(always)]
                |report, buffer| {
                    data = report.data;
                    if report.status.is_err() {
                        failed = Some(*report);
                    }
                    let pool = match report.context {
                        context if context == Pool::Outgoing as u64 => &mut self.outgoing,
                        context if context == Pool::Incoming as u64 => &mut self.incoming,
                        _ => &mut self.signals,
                    };
                    if let Some(buffer) = buffer {
                        pool.give_back(buffer);
                    }
                },
            );
            if let Some(report) = &failed {
                self.endpoint.explain(report)?;
            }
            self.pending -= count;
            empty_polls = if count == 0 { empty_polls + 1 } else { 0 };
            if empty_polls > self.patience {
                self.sleep();
            }
        }
        Ok(data)
    }

    #[inline(never)]
    fn sleep(&mut self) {
        self.endpoint
            .wait_until(None, |endpoint| endpoint.has_completions(endpoint.queue()).then_some(()));
    }

    pub fn tell(&mut self, to: PeerId, word: u64) -> Result {
        self.post(Pool::Signals, Request::send(to, Inject(&[])).tag(Tag::Word as u64).data(word))?;
        self.wait_all().map(drop)
    }

    pub fn hear(&mut self, from: PeerId) -> Result<u64> {
        self.expect_signal(from, Tag::Word)?;
        self.wait_all()
    }

    /// Gives every side the leader's `steps`. The leader returns once all have it.
    pub fn agree(&mut self, mut steps: u64) -> Result<u64> {
        for peer in self.peers.clone() {
            if self.leads {
                self.tell(peer, steps)?;
                self.hear(peer)?;
            } else {
                steps = self.hear(peer)?;
                self.tell(peer, steps)?;
            }
        }
        Ok(steps)
    }
}
