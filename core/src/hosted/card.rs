//! The card: it admits hosts, gives each its turn, and shuts out those that die or lie.

use core::mem::MaybeUninit;

use super::board::{Cache, Dma, Interrupts, Place, Sockets};
use super::command::Figures;
use super::config::Config;
use super::queues::{ANSWER_BYTES, CardEnd, QUEUE_BYTES};
use super::switch::{Switch, View};
use super::tenant::{BUDGET, Seat, Special, Tenant};
use crate::error::{CardFault, Error, Limit};
use crate::link::datagram::Datagrams;
use crate::link::handshake::Random;
use crate::link::seal::{Cipher, Portable};
use crate::storage::{Arena, Reusable};
use crate::transport::{Carry, PortId};

/// Hosts an endpoint for each of a board's hosts, over its network `N`. `B` is the rest of the board.
pub struct Card<'s, N, B, C = Portable> {
    config: Config,
    switch: Switch<'s, N, B, C>,
    seats: &'s mut [Seat<'s>],
    random: Random,
    polls: u64,
}

impl<'s, N: Sockets, B: Dma + Cache + Interrupts> Card<'s, N, B> {
    /// A card with a place for each host that `config` counts. `storage` needs
    /// [`Config::storage_bytes`], and must be within reach of DMA. `seed` must be random, and
    /// different after every reset. The DMA engine must be idle.
    ///
    /// Hosts of an earlier start learn that it is over, and their memory is not touched.
    pub fn new(
        network: N,
        board: B,
        config: Config,
        places: &[Place],
        storage: &'s mut [MaybeUninit<u8>],
        seed: [u8; 16],
    ) -> Result<Self, Error> {
        Self::with_cipher(network, board, config, places, storage, seed)
    }
}

impl<'s, N: Sockets, B: Dma + Cache + Interrupts, C: Cipher> Card<'s, N, B, C> {
    /// As [`new`](Card::new), with another way to do AES-GCM, such as the card's own engine.
    pub fn with_cipher(
        network: N,
        mut board: B,
        config: Config,
        places: &[Place],
        mut storage: &'s mut [MaybeUninit<u8>],
        seed: [u8; 16],
    ) -> Result<Self, Error> {
        let links_each = config.limits.connections;
        let is_short = |it: &Place| it.queue.len() < QUEUE_BYTES || it.memory.len() < ANSWER_BYTES;
        if !(1..=128).contains(&config.hosts.saturating_mul(links_each)) {
            return Err(Error::Exceeds(Limit::Connections));
        } else if storage.len() < config.storage_bytes_with::<C>() {
            return Err(Error::Exceeds(Limit::Storage));
        } else if places.len() != config.hosts as usize || places.iter().any(is_short) {
            return Err(Error::Exceeds(Limit::CardMemory));
        }
        let mut take = |len: usize| storage.split_off_mut(..len).unwrap_or_default();
        let [seats, inbox, links, each] = config.parts::<C>();
        let mut seats = Arena::new(take(seats), 0).slots(config.hosts);
        for (host, &Place { queue, memory }) in places.iter().enumerate() {
            let queues = CardEnd::new(queue, memory);
            seats.push(Seat {
                session: queues.session(),
                queues,
                window: memory.skip(ANSWER_BYTES),
                storage: Reusable::new(take(each)),
                has_departed: false,
                figures: Figures::default(),
                tenant: None,
            });
            board.interrupt(host);
        }
        let inbox = take(inbox);
        inbox.fill(MaybeUninit::new(0));
        // SAFETY: the bytes have just been initialised.
        let inbox = unsafe { &mut *(&raw mut *inbox as *mut [u8]) };
        let mut random = Random::new(seed);
        let datagrams =
            Datagrams::with_cipher(network, config.datagrams, take(links), inbox, random.seed())?;
        let switch = Switch::new(datagrams, board, links_each);
        Ok(Self { config, switch, seats: seats.leak(), random, polls: 0 })
    }

    /// The network, for its owner to drive.
    pub fn network(&mut self) -> &mut N {
        self.switch.datagrams.network_mut()
    }

    /// The rest of the board.
    pub fn board(&mut self) -> &mut B {
        &mut self.switch.mover.board
    }

    /// Does a bounded amount of work for each host, and returns when to call again at the latest:
    /// `now` if work remains, and `None` if only a doorbell, a datagram, a departure or the end of
    /// a DMA list can bring more. Times are nanoseconds on any clock that does not go back.
    pub fn poll(&mut self, now: u64) -> Option<u64> {
        self.poll_with(now, true, &mut |_, _, _, _| Err(Error::Unsupported))
    }

    /// As [`poll`](Self::poll), for a test image. Unless it `runs_engines`, it only serves queues.
    #[doc(hidden)]
    pub fn poll_with(&mut self, now: u64, runs_engines: bool, special: Special<'_>) -> Option<u64> {
        self.polls += 1;
        self.switch.poll_dma();
        for _ in 0..4 * self.seats.len() {
            let Some(host) = self.board().next_departure() else { break };
            self.seats.get_mut(host).into_iter().for_each(|seat| seat.has_departed = true);
        }
        if runs_engines {
            self.switch.datagrams.tick(now);
        }
        let (mut has_worked, mut deadline) = (false, u64::MAX);
        for host in 0..self.seats.len() {
            self.seats[host].queues.echo();
            // Nothing may end, or be said to have, while DMA is still at it.
            if self.switch.mover.is_touching(host) {
                continue;
            }
            has_worked |= self.follow(host);
            has_worked |= self.serve(host, now, runs_engines, special).unwrap_or_else(|fault| {
                self.evict(host, Some(fault));
                true
            });
            self.switch.end_turn(host);
            let seat = &mut self.seats[host];
            let Some(tenant) = &seat.tenant else { continue };
            deadline = deadline.min(tenant.domain.next_deadline().unwrap_or(u64::MAX));
            if seat.queues.owes_interrupt() {
                seat.figures.interrupts += 1;
                self.board().interrupt(host);
            }
        }
        if has_worked || (runs_engines && self.switch.has_work()) {
            return Some(now);
        }
        self.switch.datagrams.settle();
        let deadline = deadline.min(self.switch.datagrams.tick(now).unwrap_or(u64::MAX));
        (runs_engines && deadline < u64::MAX).then_some(deadline)
    }

    /// Follows a host's coming and going, and says whether there was any.
    fn follow(&mut self, host: usize) -> bool {
        let seat = &mut self.seats[host];
        let session = seat.queues.session();
        if core::mem::take(&mut seat.has_departed) {
            seat.session = session;
            self.evict(host, None);
            return true;
        } else if session == seat.session {
            return false;
        } else if seat.tenant.is_some() {
            self.evict(host, None);
            return true;
        } else if self.switch.has_links(host) {
            return false;
        }
        seat.session = session;
        // SAFETY: the last tenant is gone, and the network keeps nothing of a domain's.
        let storage = unsafe { seat.storage.again() };
        if session != 0 {
            seat.tenant = Tenant::new(&self.config, storage, self.random.seed()).ok();
            seat.figures = Figures::default();
            seat.queues.welcome(session);
            self.board().interrupt(host);
        }
        true
    }

    fn view(
        &mut self,
        host: usize,
    ) -> (View<'_, 's, N, B, C>, &mut Option<Tenant<'s>>, &mut CardEnd) {
        let Seat { queues, window, figures, tenant, .. } = &mut self.seats[host];
        figures.polls = self.polls;
        (View { switch: &mut self.switch, host, window: *window, figures }, tenant, queues)
    }

    /// Gives a host its turn, and says whether anything happened.
    fn serve(
        &mut self,
        host: usize,
        now: u64,
        runs: bool,
        special: Special<'_>,
    ) -> Result<bool, CardFault> {
        let (mut view, tenant, queues) = self.view(host);
        let Some(tenant) = tenant else {
            view.switch.mover.forgive(host);
            let has_worked = runs && view.discard(BUDGET);
            view.flush();
            if !view.switch.has_links(host) {
                view.switch.datagrams.network_mut().unbind(PortId(host as u32));
            }
            return Ok(has_worked);
        };
        let check = |view: &View<'_, '_, N, B, C>| match view.switch.mover.has_failed(host) {
            true => Err(CardFault::Dma),
            false => Ok(!view.switch.mover.is_touching(host)),
        };
        check(&view)?;
        let mut has_worked = tenant.report(queues)?;
        has_worked |= tenant.obey(queues, &mut view, now, special)?;
        if runs && check(&view)? {
            tenant.domain.tick(now);
            has_worked |= tenant.groups.poll(&mut tenant.domain, &mut view);
            has_worked |= tenant.domain.progress(&mut view, BUDGET).worked;
        }
        Ok(has_worked | (check(&view)? && tenant.report(queues)?))
    }

    /// Drops all that a host holds. Its peers lose it as they would a process.
    fn evict(&mut self, host: usize, fault: Option<CardFault>) {
        // The host takes its memory back when it is told, so that waits for DMA to end.
        let (mut view, tenant, _) = self.view(host);
        if view.switch.mover.is_touching(host) {
            return;
        }
        let Some(tenant) = tenant.take() else { return };
        tenant.evict(&mut view);
        self.switch.datagrams.close_port(PortId(host as u32));
        self.seats[host].queues.dismiss(fault);
        self.board().interrupt(host);
        match fault {
            Some(fault) => warn!("shut host {} out: {:?}", host, fault),
            None => debug!("host {} has left", host),
        }
    }
}
