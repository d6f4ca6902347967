//! The sender's side of a link: what it may spend, and what it has been asked.

use super::{Adaptive, Credit, Grant, Recall};

/// Where a sender stands when its next message lacks chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Asking {
    #[default]
    No,
    Asked,
    /// The receiver has none to give, so envelopes go alone.
    Dry,
}

/// What this side may spend on one link.
#[derive(Default)]
pub(crate) struct Wallet {
    credit: [u32; 3],
    pub(crate) asking: Asking,
}

impl Wallet {
    pub(crate) fn with(credit: [u32; 3]) -> Self {
        Self { credit, asking: Asking::No }
    }

    pub(crate) fn credit(&self) -> [u32; 3] {
        self.credit
    }

    #[inline(always)]
    pub(crate) fn has(&self, credit: Credit, cost: u32) -> bool {
        self.credit[credit as usize] >= cost
    }

    #[inline(always)]
    pub(crate) fn pay(&mut self, credit: Credit, cost: u32) {
        self.credit[credit as usize] -= cost;
    }

    /// Nothing waits any more, so the next message that lacks chunks asks anew.
    pub(crate) fn end_drought(&mut self) {
        if self.asking == Asking::Dry {
            self.asking = Asking::No;
        }
    }

    pub(crate) fn receive(&mut self, grant: &Grant, has_queued: bool) {
        for (credit, more) in self.credit.iter_mut().zip(&grant.amounts) {
            *credit = credit.saturating_add(*more);
        }
        self.asking = match (grant.dry, self.asking) {
            (Some(true), _) if has_queued => Asking::Dry,
            (Some(_), _) => Asking::No,
            (None, Asking::Dry) if grant.amounts[Credit::Chunks as usize] > 0 => Asking::No,
            (None, asking) => asking,
        };
    }
}

#[derive(Clone, Copy, Default)]
struct Asked {
    watched: u8,
    recalls: [Option<Recall>; 3],
}

/// What the receiver has asked to hear. This side says nothing unasked, since a peer that does not
/// adapt would not understand it.
#[derive(Default)]
pub(crate) struct Duties(Adaptive<Asked>);

impl Duties {
    pub(crate) fn note_grant(&mut self, grant: &Grant) {
        let Some(asked) = self.0.get_mut() else { return };
        asked.watched |= grant.watched;
        for (recall, more) in asked.recalls.iter_mut().zip(grant.amounts) {
            if let Some(Recall { unspent, .. }) = recall {
                *unspent = unspent.saturating_add(more);
            }
        }
    }

    pub(crate) fn note_recall(&mut self, credit: Credit, recall: Recall) {
        if let Some(asked) = self.0.get_mut() {
            asked.recalls[credit as usize] = Some(recall);
        }
    }

    /// Whether running out of `credit` is to be reported.
    pub(crate) fn is_watched(&self, credit: Credit) -> bool {
        self.0.get().is_some_and(|asked| asked.watched & credit.bit() != 0)
    }

    pub(crate) fn reported(&mut self, credit: Credit) {
        if let Some(asked) = self.0.get_mut() {
            asked.watched &= !credit.bit();
        }
    }

    /// What to give back, if `credit` has been recalled.
    pub(crate) fn surplus(&self, wallet: &Wallet, credit: Credit) -> Option<u32> {
        Some(self.0.get()?.recalls[credit as usize]?.surplus(wallet.credit[credit as usize]))
    }

    pub(crate) fn returned(&mut self, credit: Credit) {
        if let Some(asked) = self.0.get_mut() {
            asked.recalls[credit as usize] = None;
        }
    }
}
