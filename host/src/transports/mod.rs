//! Every transport of a domain, as the one that the engine sees.
//!
//! Shared memory is called directly, so that its path inlines. The others make system calls or
//! cross a bus, beside which a dynamic call costs nothing; they are polled only while they are hot.

mod dispatch;
mod lookups;
mod routing;
mod stalls;
mod turns;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use lookups::Lookups;
pub use lookups::resolve;
pub(crate) use lookups::{join_lookups, where_to_listen};
pub use routing::Route;
use routing::{Choice, Port};
use selvedge_linux::Backend;
use selvedge_linux::net::Role;
use selvedge_linux::os::{Alarm, Interest, Poller};
use selvedge_linux::shm::Shm;
use selvedge_linux::tcp::Tcp;
use selvedge_linux::udp::Udp;
use selvedge_linux::window::Window;
use selvedge_verbs::Verbs;
use stalls::Stalls;
use turns::Turns;

use crate::{Config, Error, Result, TransportKind};

/// A transport's number: zero for shared memory, and then one more than its place in `others`.
type Number = u8;
const SHM: Number = 0;
const ALARM: u64 = 63;

/// Who makes progress.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caller {
    Owner,
    Thread,
}

/// Every transport of a domain, as one.
#[repr(C)]
pub struct Transports {
    /// One bit for each of the others that is hot, by its number.
    hot: u32,
    /// Likewise, those that have been called since they were last flushed.
    unflushed: u32,
    turns: Turns,
    shm: Shm,
    others: Vec<Box<dyn Backend>>,
    /// The transports in use, the most preferred first.
    preferred: Vec<Number>,
    /// Transports that were asked for and could not start, with the reason.
    unavailable: Vec<(&'static str, Error)>,
    /// What looks up host names, once one has been dialled, and for how long it tries.
    lookups: Option<Number>,
    connect_timeout: Duration,
    /// By link id.
    choices: Vec<Choice>,
    ports: Vec<Port>,
    stalls: Stalls,
    /// The transport whose `Incoming` the engine is answering.
    offering: Number,
    /// It holds the transports' descriptors themselves, and no other set.
    poller: Arc<Poller>,
    alarm: Alarm,
    /// Sleepers rely on the descriptor, and nothing has used up or escaped its wake-ups since.
    armed: bool,
    /// The transports that were hot even so, because a timer polls them.
    hot_when_armed: u32,
}

fn start(kind: TransportKind, config: &Config) -> io::Result<Option<Box<dyn Backend>>> {
    let Config { network, timeouts, limits, .. } = config;
    Ok(Some(match kind {
        TransportKind::Shm => return Ok(None),
        TransportKind::Verbs => {
            let with_tcp = config.transports.contains(&TransportKind::Tcp);
            let role = if with_tcp { Role::Verbs } else { Role::VerbsAlone };
            // A process that wants no thread gets none.
            let mut settings = config.verbs.clone();
            settings.caches_registrations &= config.progress_thread;
            Box::new(Verbs::open(&settings, role, network.clone(), *timeouts)?)
        }
        TransportKind::Tcp => Box::new(Tcp::new(network.clone(), *timeouts)?),
        TransportKind::Udp => {
            Box::new(Udp::new(network.clone(), *timeouts, limits.objects, limits.connections)?)
        }
        TransportKind::Window => {
            let unset = || io::Error::other("SELVEDGE_WINDOW does not name a card's window");
            Box::new(Window::open(config.window.as_ref().ok_or_else(unset)?, *timeouts)?)
        }
    }))
}

impl Transports {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        let mut this = Self::with_shm(config)
            .map_err(|error| Error::system("cannot open a domain", &error))?;
        for &kind in &config.transports {
            match start(kind, config) {
                Ok(None) => this.preferred.push(SHM),
                Ok(Some(backend)) => this.add(backend)?,
                Err(error) => {
                    log::info!("{kind} is unavailable: {error}");
                    this.unavailable.push((
                        kind.name(),
                        Error::system(format_args!("cannot use {kind}"), &error),
                    ));
                }
            }
        }
        Ok(this)
    }

    fn with_shm(config: &Config) -> io::Result<Self> {
        let (mut shm, poller, alarm) =
            (Shm::new(&config.shm, config.timeouts)?, Arc::new(Poller::new()?), Alarm::new()?);
        shm.join(&poller, SHM.into())?;
        poller.add(&alarm, ALARM, Interest::Read)?;
        let (others, preferred, unavailable, choices, ports) = Default::default();
        Ok(Self {
            hot: 0,
            unflushed: 0,
            shm,
            others,
            turns: Turns::NEW,
            preferred,
            unavailable,
            lookups: None,
            connect_timeout: config.timeouts.connect,
            choices,
            ports,
            stalls: Stalls::default(),
            offering: SHM,
            poller,
            alarm,
            armed: false,
            hot_when_armed: 0,
        })
    }

    /// Adds a transport, as the least preferred, for endpoints that are enabled from now on.
    pub(crate) fn add(&mut self, backend: Box<dyn Backend>) -> Result<()> {
        assert!(self.preferred.len() < 30, "a domain takes at most 30 transports");
        let name = backend.name();
        let number = self.number(backend);
        self.preferred
            .push(number.map_err(|it| Error::system(format_args!("cannot use {name}"), &it))?);
        Ok(())
    }

    fn number(&mut self, mut backend: Box<dyn Backend>) -> io::Result<Number> {
        let number = self.others.len() as Number + 1;
        backend.join(&self.poller, number.into())?;
        self.others.push(backend);
        Ok(number)
    }

    fn lookups(&mut self) -> io::Result<Number> {
        let number = match self.lookups {
            Some(number) => number,
            None => self.number(Box::new(Lookups::new(self.connect_timeout)?))?,
        };
        Ok(*self.lookups.insert(number))
    }

    /// Calls a transport, and notes whether that has left it hot.
    #[inline]
    fn with<T>(&mut self, number: Number, call: impl FnOnce(&mut dyn Backend) -> T) -> T {
        let Some(backend) = self.others.get_mut(usize::from(number).wrapping_sub(1)) else {
            return call(&mut self.shm);
        };
        let result = call(backend.as_mut());
        self.hot = self.hot & !(1 << number) | u32::from(backend.is_hot()) << number;
        self.unflushed |= self.hot & 1 << number;
        result
    }

    /// A transport for a call in mid-traffic. It is taken to be hot, until the next flush asks.
    #[inline(always)]
    fn busy(&mut self, number: Number) -> &mut dyn Backend {
        let Some(backend) = self.others.get_mut(usize::from(number).wrapping_sub(1)) else {
            return &mut self.shm;
        };
        self.hot |= 1 << number;
        self.unflushed |= 1 << number;
        backend.as_mut()
    }

    fn numbers(&self) -> impl Iterator<Item = Number> + use<> {
        0..=self.others.len() as Number
    }

    pub(crate) fn set_linger(&mut self, linger: Duration) {
        self.others.iter_mut().for_each(|backend| backend.set_linger(linger));
    }

    /// Decides whom the next polls ask.
    pub(crate) fn share_polls(&mut self, now: u64) {
        match self.hot {
            0 => self.turns.open(),
            _ => self.turns.tick(now, self.shm.activity()),
        }
    }

    /// Has the next polls ask every transport.
    pub(crate) fn poll_all(&mut self) {
        self.turns.open();
    }

    /// Runs timers, and handles ready descriptors. Returns when that is next due.
    pub(crate) fn service(&mut self, now: u64, caller: Caller) -> Option<u64> {
        // A full batch may have left anything out.
        let ready = (1..).zip(self.poller.ready()).fold(0u64, |ready, (count, event)| {
            if count == Poller::BATCH { u64::MAX } else { ready | 1 << event.token }
        });
        self.armed &= ready == 0;
        if ready & 1 << ALARM != 0 && caller == Caller::Owner {
            self.alarm.set(None);
        }
        let (numbers, next_look) = (self.numbers(), self.look_for_stalls(now));
        numbers
            .filter_map(|number| {
                self.with(number, |backend| backend.service(now, ready & 1 << number != 0))
            })
            .chain(next_look)
            .min()
    }

    /// Arranges that the descriptor wakes for anything new, and at `deadline`. False if there is
    /// work already.
    pub(crate) fn arm(&mut self, deadline: Option<u64>) -> bool {
        self.armed = self.prepare_sleep();
        if self.armed {
            self.alarm.set(deadline);
            self.hot_when_armed = self.hot;
        }
        self.armed
    }

    fn prepare_sleep(&mut self) -> bool {
        self.turns.open();
        self.numbers().all(|number| self.with(number, |backend| backend.prepare_sleep()))
    }

    /// The progress thread is about to use up wake-ups. If they were promised to the owner, the
    /// alarm rings in their place until it comes.
    pub(crate) fn take_over(&mut self) {
        if std::mem::take(&mut self.armed) {
            self.alarm.set(Some(0));
        }
    }

    /// As [`arm`](Self::arm), for that thread. It hears only of edges, since the alarm may be ringing.
    pub(crate) fn arm_edges(&mut self) -> bool {
        self.prepare_sleep() && self.poller.ready().all(|ready| ready.token == ALARM)
    }

    /// Whether a sleep that began at the last [`arm`](Self::arm) may go on until `deadline`.
    pub(crate) fn is_armed(&self, deadline: Option<u64>) -> bool {
        let in_time = deadline
            .is_none_or(|deadline| self.alarm.time().is_some_and(|alarm| alarm <= deadline));
        self.armed && in_time && self.hot & !self.hot_when_armed == 0 && self.shm.is_armed()
    }

    pub(crate) fn poller(&self) -> &Arc<Poller> {
        &self.poller
    }
}
