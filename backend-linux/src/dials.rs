//! A transport's dials, found by link, by peer and by the time of their next attempt.

use std::collections::{BTreeMap, BTreeSet};

use selvedge_core::Loss;
use selvedge_core::address::Life;
use selvedge_core::link::connector::{Connector, Crossing, Setback};
use selvedge_core::link::handshake::Admitted;
use selvedge_core::transport::PortId;

pub(crate) struct Dial<T> {
    pub(crate) port: PortId,
    pub(crate) connector: Connector,
    /// What the transport keeps for it.
    pub(crate) attempt: T,
    retry_at: u64,
}

impl<T> Dial<T> {
    fn key(&self, link: u32) -> Option<(u32, u64, u32)> {
        Some((self.port.0, self.connector.address().life()?.id, link))
    }
}

pub(crate) struct Dials<T> {
    by_link: BTreeMap<u32, Dial<T>>,
    /// Those to exact addresses: the port, the peer's incarnation, and the link.
    exact: BTreeSet<(u32, u64, u32)>,
    /// Those that wait for their next step: its time, and the link.
    paused: BTreeSet<(u64, u32)>,
}

impl<T> Dials<T> {
    pub(crate) fn new() -> Self {
        Self { by_link: BTreeMap::new(), exact: BTreeSet::new(), paused: BTreeSet::new() }
    }

    pub(crate) fn insert(&mut self, link: u32, port: PortId, connector: Connector, attempt: T) {
        let dial = Dial { port, connector, attempt, retry_at: 0 };
        self.exact.extend(dial.key(link));
        self.by_link.insert(link, dial);
    }

    pub(crate) fn remove(&mut self, link: u32) -> Option<Dial<T>> {
        let dial = self.by_link.remove(&link)?;
        dial.key(link).map(|key| self.exact.remove(&key));
        self.paused.remove(&(dial.retry_at, link));
        Some(dial)
    }

    pub(crate) fn get(&self, link: u32) -> Option<&Dial<T>> {
        self.by_link.get(&link)
    }

    pub(crate) fn get_mut(&mut self, link: u32) -> Option<&mut Dial<T>> {
        self.by_link.get_mut(&link)
    }

    /// As [`Connector::fail`], and [`pop_due`](Self::pop_due) gives the link at that time.
    pub(crate) fn fail(&mut self, link: u32, setback: Setback, now: u64) -> Result<u64, Loss> {
        let dial = self.by_link.get_mut(&link).expect("it is being dialled");
        dial.connector.fail(setback, now).inspect(|&time| self.remind(link, time))
    }

    /// Has [`pop_due`](Self::pop_due) give the link at `time`, and at no other.
    pub(crate) fn remind(&mut self, link: u32, time: u64) {
        let dial = self.by_link.get_mut(&link).expect("it is being dialled");
        self.paused.remove(&(std::mem::replace(&mut dial.retry_at, time), link));
        self.paused.insert((time, link));
    }

    /// When the first pause ends.
    pub(crate) fn next_due(&self) -> Option<u64> {
        self.paused.first().map(|&(time, _)| time)
    }

    /// A link whose pause has ended.
    pub(crate) fn pop_due(&mut self, now: u64) -> Option<u32> {
        self.next_due().filter(|&time| time <= now)?;
        self.paused.pop_first().map(|(_, link)| link)
    }

    /// The links whose dials `caller` has crossed by calling `own` at `port`, and what each says.
    pub(crate) fn crossed_by(
        &self,
        caller: &Admitted,
        port: PortId,
        own: &Life,
    ) -> impl Iterator<Item = (u32, Crossing)> {
        let key = |link| (port.0, caller.life.id, link);
        self.exact.range(key(0)..=key(u32::MAX)).filter_map(|&(.., link)| {
            Some((link, self.by_link[&link].connector.cross(own, &caller.life, caller.exact)?))
        })
    }
}
