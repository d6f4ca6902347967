//! Reporting, once, a dial that keeps work waiting for seconds, whatever its transport.
//!
//! Time is counted in looks, which happen only while this process makes progress. So its own
//! pauses are not held against a peer.

use selvedge_core::transport::LinkId;
use selvedge_linux::report;

use super::Transports;

/// Nanoseconds between looks.
const PERIOD: u64 = 1_000_000_000;
/// A dial is reported when it has lasted this many whole periods.
const PATIENCE: u8 = 4;

#[derive(Default)]
pub(super) struct Stalls {
    /// Links that were dialled and have not been reported. Some are open or gone by now.
    links: Vec<LinkId>,
    next_look: Option<u64>,
}

impl Transports {
    pub(super) fn watch_dial(&mut self, link: LinkId) {
        if !std::mem::replace(&mut self.choices[link.0 as usize].is_watched, true) {
            self.stalls.links.push(link);
        }
    }

    /// Returns when the next look is due.
    pub(super) fn look_for_stalls(&mut self, now: u64) -> Option<u64> {
        let Stalls { links, next_look } = &mut self.stalls;
        // So that a process whose dials have all ended sleeps undisturbed.
        while let Some(link) = links.pop_if(|link| !self.choices[link.0 as usize].open_to_change) {
            self.choices[link.0 as usize].is_watched = false;
        }
        if links.is_empty() {
            *next_look = None;
        } else if *next_look.get_or_insert(now + PERIOD) <= now {
            *next_look = Some(now + PERIOD);
            self.age_dials();
        }
        self.stalls.next_look
    }

    fn age_dials(&mut self) {
        let (mut first, mut count) = (None, 0);
        self.stalls.links.retain(|&link| {
            let choice = &mut self.choices[link.0 as usize];
            choice.looks += 1;
            if choice.open_to_change && choice.looks > PATIENCE {
                (first, count) = (first.or(Some(link)), count + 1);
            }
            choice.is_watched = choice.open_to_change && choice.looks <= PATIENCE;
            choice.is_watched
        });
        let Some(link) = first else { return };
        let choice = &self.choices[link.0 as usize];
        let (Some((_, address)), Some(why)) = (choice.dialled, self.why_waiting(link)) else {
            return;
        };
        let name = self.backend(choice.number).name();
        let others =
            if count > 1 { format!(" (and {} more peers)", count - 1) } else { String::new() };
        report!(
            "work has waited over {PATIENCE} s to connect to {address:?} by {name}{others}: {why}"
        );
    }

    /// What keeps a link from opening, if work waits for that.
    pub(crate) fn why_waiting(&self, link: LinkId) -> Option<String> {
        let choice = &self.choices[link.0 as usize];
        choice.open_to_change.then(|| self.backend(choice.number).why_waiting(link))
    }
}
