//! Leases on pipes: mapped ones, which work at once, and served ones, which work at the last moment.

use selvedge_core::transport::{CopyJob, Direction, Event, Loan, Touch};
use selvedge_core::{Rights, Span};

use super::hub::Hub;

/// A region's number, its memory, and what the peer may do.
pub(super) type Lease = (u32, Span, Rights);

impl Hub {
    /// The `len` bytes at `place` in a lease that the end `index` has, unless that has ended.
    fn leased(&self, index: usize, place: Loan, len: usize, needs: Rights) -> Option<Span> {
        let other = Some(&self.ends[index ^ 1]).filter(|it| it.listens())?;
        let (_, span, rights) = other.leases.get(place.key as usize).copied().flatten()?;
        let span = span.skip(place.address as usize).take(len);
        let is_lawful = span.len() == len && rights.contains(needs);
        assert!(is_lawful || self.manner.lies > 0, "an access went beyond its lease: {place:?}");
        is_lawful.then_some(span)
    }

    pub(super) fn touch(&self, index: usize, place: Loan, len: usize, touch: Touch) -> Option<u64> {
        assert!(place.address.is_multiple_of(len as u64), "a word is not aligned");
        let needs = if touch == Touch::Load { Rights::empty() } else { Rights::WRITE };
        let (word, mut bytes) = (self.leased(index, place, len, needs)?, [0; 8]);
        word.read(&mut bytes);
        let found = u64::from_le_bytes(bytes);
        let new = match touch {
            Touch::Store(new) => new,
            Touch::Add(more) => found.wrapping_add(more),
            Touch::Swap { old, new } if old == found => new,
            Touch::Swap { .. } | Touch::Load => found,
        };
        word.write(&new.to_le_bytes());
        Some(if let Touch::Store(_) = touch { 0 } else { found })
    }

    /// Makes an access. If it fails, says whether some bytes have moved.
    pub(super) fn reach(&mut self, index: usize, job: &CopyJob) -> Result<(), bool> {
        let (local, is_read) = (job.local, job.direction == Direction::Pull);
        let needs = match is_read {
            _ if local.is_empty() => Rights::empty(),
            true => Rights::READ,
            false => Rights::WRITE,
        };
        let remote = self.leased(index, job.remote, local.len(), needs).ok_or(false)?;
        let (to, from) = if is_read { (local, remote) } else { (remote, local) };
        let is_cut = !local.is_empty() && self.fault(self.manner.bad_copies);
        to.copy_from(from.take(if is_cut { self.dice.below(from.len() + 1) } else { from.len() }));
        if is_cut { Err(true) } else { Ok(()) }
    }

    /// Has the adapter make the oldest of an end's accesses, or give all of them up.
    pub(super) fn serve(&mut self, index: usize) -> Option<Event> {
        let end = &mut self.ends[index];
        let (link, job) = (end.link, end.reaching.pop_front()?);
        let gives_up = std::mem::take(&mut end.stops_reaching);
        if self.reach(index, &job).is_ok() && !gives_up {
            return Some(Event::Reached { link, count: 1 });
        }
        self.ends[index].reaching.clear();
        Some(Event::Unreached(link))
    }
}
