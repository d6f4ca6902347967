//! Telling the user which limit has stopped the program, and how to raise it.
//!
//! Pools are fixed, so a program that needs more than they hold waits for ever. A full pool that
//! keeps moving is only back pressure, so a limit is named once it has been full and still for
//! seconds. Nothing runs here while no pool is full.

use std::collections::HashMap;

use selvedge_core::Domain;
use selvedge_linux::{os, report};

use crate::{Address, Awaited, Kind, Limit, OpId, PeerId, Usage};

const INTERVAL: u64 = 1_000_000_000;
/// Looks in a row that must find no change.
const LOOKS: u32 = 3;

/// How long something has kept one value.
#[derive(Clone, Copy, Default)]
struct Stillness {
    value: u64,
    looks: u32,
}

impl Stillness {
    /// Whether this look is the one at which to speak.
    fn is_due(&mut self, value: u64) -> bool {
        let looks = if value == self.value { self.looks.saturating_add(1) } else { 0 };
        *self = Self { value, looks };
        looks == LOOKS
    }
}

#[derive(Default)]
pub(crate) struct Stalls {
    next_look: u64,
    /// The limit that has refused a post since the last look.
    pub(crate) refused: Option<Limit>,
    full: Option<(Limit, Stillness)>,
    starved: HashMap<PeerId, Stillness>,
    /// While payloads wait at their senders for lack of room here.
    crowded: Option<Stillness>,
}

impl Stalls {
    #[inline(always)]
    pub(crate) fn note_refusal(&mut self, error: crate::ErrorKind) {
        if let crate::ErrorKind::TryAgain(limit) = error {
            self.refused = Some(limit);
        }
    }

    /// Returns when it is next due.
    #[inline]
    pub(crate) fn look(&mut self, engine: &Domain<'_>, now: u64) -> Option<u64> {
        if self.refused.is_none() && self.full.is_none() && !engine.is_flooded() {
            self.starved.clear();
            self.crowded = None;
            return None;
        }
        let has_looked = now >= self.next_look;
        if has_looked {
            self.next_look = now + INTERVAL;
            self.look_at_own_work(engine);
            self.look_at_peers(engine);
            self.look_at_payloads(engine);
        }
        let is_told = self.starved.values().chain(&self.crowded).any(|it| it.looks >= LOOKS);
        let is_idle = has_looked && self.starved.is_empty() && self.crowded.is_none();
        let is_watching = self.refused.is_some() || self.full.is_some() || !(is_told || is_idle);
        is_watching.then_some(self.next_look)
    }

    fn look_at_own_work(&mut self, engine: &Domain<'_>) {
        let refused = self.refused.take();
        let Some(limit) = refused.or(self.full.map(|(limit, _)| limit)) else { return };
        let mut stillness = self.full.map(|(_, stillness)| stillness).unwrap_or_default();
        if stillness.is_due(fingerprint(engine, limit)) {
            let remedy = match full_peer(engine, limit) {
                Some(address) => format!(
                    "{address:?} has no room for more messages. Have it post receives and make \
                     progress, or raise SELVEDGE_UNEXPECTED in its process"
                ),
                None => format!(
                    "read completions, or raise SELVEDGE_{}",
                    limit.to_string().to_uppercase()
                ),
            };
            report!(
                "posting is stopped by the limit `{limit}`, and none of that work has ended for \
                 {LOOKS} s: {remedy}"
            );
        }
        let is_watched = refused.is_some() || (1..LOOKS).contains(&stillness.looks);
        self.full = is_watched.then_some((limit, stillness));
    }

    fn look_at_peers(&mut self, engine: &Domain<'_>) {
        let before = std::mem::take(&mut self.starved);
        // One peer is enough to name the limit.
        let mut is_told = before.values().any(|peer| peer.looks >= LOOKS);
        for (peer, held, arrived) in engine.starved_peers() {
            let mut stillness = before.get(&peer).copied().unwrap_or_default();
            if stillness.is_due(arrived)
                && !std::mem::replace(&mut is_told, true)
                && let Ok(address) = engine.peer_address(peer)
            {
                report!(
                    "{address:?} cannot send: {held} of its messages wait here for their \
                     receives, and the limit `unexpected` ({}) is reached: post the receives, or \
                     raise SELVEDGE_UNEXPECTED",
                    engine.limits().unexpected
                );
            }
            self.starved.insert(peer, stillness);
        }
    }

    fn look_at_payloads(&mut self, engine: &Domain<'_>) {
        let mut stillness = self.crowded.take().unwrap_or_default();
        let Some(peer) = engine.crowded_out().next() else { return };
        let Usage { unexpected, chunks, .. } = engine.usage();
        // A peer that cannot send at all has been told of a limit already.
        if stillness.is_due(u64::from(unexpected) << 32 | u64::from(chunks))
            && self.starved.is_empty()
            && let Ok(address) = engine.peer_address(peer)
        {
            report!(
                "{address:?} has sends that cannot end: {unexpected} messages wait here for their \
                 receives, and the limit `unexpected_bytes` ({}) is reached: post the receives, or \
                 raise SELVEDGE_UNEXPECTED_BYTES",
                engine.limits().unexpected_bytes
            );
        }
        self.crowded = Some(stillness);
    }
}

/// A peer that gives no credit to sends that count toward `limit`. More of them would only wait too.
fn full_peer(engine: &Domain<'_>, limit: Limit) -> Option<Address> {
    matches!(limit, Limit::Sends | Limit::Injects).then_some(())?;
    let send =
        engine.pending().find(|it| (it.kind, it.waits_for) == (Kind::Send, Awaited::Credit))?;
    engine.peer_address(send.peer).ok()
}

/// A value that changes when any work that counts toward `limit` begins or ends.
fn fingerprint(engine: &Domain<'_>, limit: Limit) -> u64 {
    let counted = engine.pending().filter(|pending| {
        let is_receive = matches!(pending.kind, Kind::Receive | Kind::Release);
        match limit {
            _ if pending.op == OpId::NONE => false,
            Limit::Receives => is_receive,
            Limit::Sends | Limit::Injects => !is_receive,
            Limit::Triggers => matches!(pending.waits_for, Awaited::Counter { .. }),
            _ => true,
        }
    });
    // With none pending, the pool was full of completions, and those may have come and gone.
    counted.map(|pending| pending.op.to_bits()).reduce(u64::wrapping_add).unwrap_or_else(os::now)
}
