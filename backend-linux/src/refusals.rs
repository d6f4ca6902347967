//! Telling the user of peers that a transport turns away, keeps waiting or leaves.

use std::fmt::Display;

use selvedge_core::link::handshake::Refusal;
use selvedge_core::{Address, Loss};

use crate::{os, report};

/// Anybody can be refused at any rate, so one cause is reported once in this many nanoseconds.
const QUIET: u64 = 60_000_000_000;
/// How long peers wait for a shortage to pass before they are refused.
const PATIENCE: u64 = 3_000_000_000;

/// What one transport has reported.
#[derive(Default)]
pub(crate) struct Refusals {
    /// When each cause was last reported, and whether for a refusal or for a wait.
    told: Vec<((Loss, bool), u64)>,
    /// Since when no peer could be admitted, for lack of descriptors or memory.
    short_since: Option<u64>,
}

impl Refusals {
    /// Notes that `peer` is refused because of this side's `loss`.
    pub(crate) fn refused(&mut self, peer: impl Display, loss: Loss) {
        let cause = match loss {
            Loss::TooManyPeers => {
                &"this process has reached its limit `connections` or `peers`: raise it here"
            }
            _ => &loss as &dyn Display,
        };
        self.tell(peer, loss, cause);
    }

    /// Notes that `peer` has failed the handshake. What speaks another protocol is no peer.
    pub(crate) fn not_admitted(&mut self, peer: impl Display, refusal: Refusal) {
        let remedy = match refusal {
            Refusal::NotSelvedge => return log::warn!("refused {peer}: {refusal}"),
            Refusal::Version => ": upgrade the older Selvedge",
            Refusal::OtherLife => ": give it the present address",
            Refusal::WrongSecret => ": check its address, and SELVEDGE_KEY on both sides",
            _ => "",
        };
        self.tell(peer, refusal.into(), format_args!("{refusal}{remedy}"));
    }

    /// Notes that whoever answered at `address` has failed the handshake.
    pub(crate) fn not_trusted(&mut self, address: &Address, refusal: Refusal) {
        if refusal == Refusal::NeedsKey && self.is_news((Loss::Refused, false)) {
            report!("not connecting to {address:?}: {refusal}");
        }
    }

    /// Notes that bytes from `peer` were not what it sealed.
    pub(crate) fn altered(&mut self, peer: impl Display) {
        let text =
            format!("dropped traffic from {peer} that was altered on its way: check the network");
        match self.is_news((Loss::Nonsense, false)) {
            true => report!("{text}"),
            false => log::warn!("{text}"),
        }
    }

    /// Notes that `peer` cannot be admitted for now. False once peers have waited long enough.
    pub(crate) fn may_wait(&mut self, peer: impl Display, loss: Loss) -> bool {
        let now = os::now();
        if self.short_since.is_none() && self.is_news((loss, false)) {
            let seconds = PATIENCE / 1_000_000_000;
            report!("{peer} must wait to connect, and is refused in {seconds} s: {loss}");
        }
        now - *self.short_since.get_or_insert(now) < PATIENCE
    }

    /// Notes that `peer` cannot be answered until others have gone on.
    pub(crate) fn delayed(&mut self, peer: impl Display, cause: &str) {
        if self.is_news((Loss::TooManyPeers, false)) {
            report!("{peer} must wait to connect: {cause}");
        }
    }

    /// Notes that a link has closed with output that `peer` has not acknowledged.
    pub(crate) fn undelivered(&mut self, peer: impl Display) {
        let text = format!(
            "closed before {peer} had taken everything that was sent, so messages may be lost: \
             have it make progress, or raise `linger`"
        );
        match self.is_news((Loss::Removed, false)) {
            true => report!("{text}"),
            false => log::warn!("{text}"),
        }
    }

    /// Notes that a peer was admitted, so that the next shortage is a new one.
    pub(crate) fn admitted(&mut self) {
        self.short_since = None;
    }

    fn tell(&mut self, peer: impl Display, loss: Loss, cause: impl Display) {
        match self.is_news((loss, true)) {
            true => report!("refused {peer}: {cause}"),
            false => log::warn!("refused {peer}: {cause}"),
        }
    }

    fn is_news(&mut self, what: (Loss, bool)) -> bool {
        let now = os::now();
        self.told.retain(|&(_, time)| now - time < QUIET);
        let is_news = self.told.iter().all(|&(told, _)| told != what);
        self.told.extend(is_news.then_some((what, now)));
        is_news
    }
}
