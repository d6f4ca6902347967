//! Dividing the common pools among connections: evenly when they are full, and away from peers
//! that are quiet.

use super::Connections;
use crate::credit::{ADAPTS, Credit, Rivals};

impl Connections<'_> {
    /// Schedules the connections that are to be granted credit, or asked for it.
    pub(super) fn feed(&mut self) {
        if !ADAPTS {
            return self.feed_starved();
        }
        for credit in Credit::ALL {
            if self.flow.pools.is_contended(credit) {
                self.share_out(credit);
            }
            self.seek_quiet(credit);
        }
    }

    /// Gives every starved peer another chance at the pools.
    fn feed_starved(&mut self) {
        for link in 0..self.slots.high_water() {
            if self.slots.live(link).is_some_and(|connection| connection.grants.is_starved()) {
                self.schedule(link);
            }
        }
    }

    /// Levels the peers that compete for a pool. If it is empty, recalls all that others can spare.
    fn share_out(&mut self, credit: Credit) {
        let (Self { slots, flow }, mut rivals) = (self, Rivals::default());
        for link in 0..slots.high_water() {
            if let Some(connection) = slots.get_mut(link).filter(|it| it.is_live()) {
                connection.grants.compete(&mut flow.pools, credit, &mut rivals);
            }
        }
        flow.pools.level(credit, &rivals);
        let is_exhausted = flow.pools.is_exhausted(credit);
        for link in 0..slots.high_water() {
            if let Some(connection) = slots.get_mut(link).filter(|it| it.is_live())
                && (connection.grants.can_be_fed(&flow.pools, credit)
                    || is_exhausted && connection.grants.plan_recall(&flow.pools, credit, 1, 0))
            {
                flow.schedule(connection, link);
            }
        }
    }

    /// Makes room for wider windows. A link opens with two shares, which are not worth waking it for.
    fn seek_quiet(&mut self, credit: Credit) {
        let (count, Self { slots, flow }) = (self.slots.high_water(), self);
        let Some((quiet_for, links)) = flow.pools.take_search(credit, count) else { return };
        for link in links.map(|link| link % count) {
            if let Some(connection) = slots.get_mut(link).filter(|it| it.is_live())
                && connection.grants.plan_recall(&flow.pools, credit, 2, quiet_for)
            {
                flow.schedule(connection, link);
            }
        }
    }
}
