//! A card's figures. These calls walk its pools, so they are not for the data path.

use core::mem::MaybeUninit;

use selvedge_core::{Depths, Pending, Statistics, Usage};

use crate::card::SelvedgeCard;
use crate::codes::status;
use crate::completion::peer_of;
use crate::hooks::{SelvedgePrint, print};
use crate::peers::Named;

/// How much of each pool is in use.
#[repr(C)]
pub struct SelvedgeUsage {
    /// Sends and accesses, and receives, until their completions are read.
    pub sends: u32,
    pub receives: u32,
    /// Unexpected messages, and the chunks of their payloads.
    pub unexpected: u32,
    pub chunks: u32,
    /// Operation slots of every kind.
    pub slots: u32,
    /// Answers that wait for room.
    pub answers: u32,
    /// Lists, and the bounce buffers of injects.
    pub blocks: u32,
    /// Queued triggers and deadlines.
    pub nodes: u32,
    pub peers: u32,
    pub connections: u32,
    /// Credit that peers' work holds here, and credit that is out of the shared pools.
    pub credit_held: u64,
    pub credit_lent: i64,
}

/// What waits now.
#[repr(C)]
pub struct SelvedgeStatistics {
    /// Live connections.
    pub connections: u32,
    /// Sends and accesses that have not left.
    pub queued: u32,
    /// Those that have left, matched receives, and peers' accesses being served.
    pub under_way: u32,
    /// Receives that no message has matched.
    pub posted: u32,
    /// Messages that no receive has taken.
    pub unexpected: u32,
    /// Operations that a trigger holds back.
    pub deferred: u32,
    /// Completions that have not been read.
    pub unread: u32,
}

/// Counts what is in use.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_usage(card: &SelvedgeCard, usage: &mut MaybeUninit<SelvedgeUsage>) {
    let it @ Usage { sends, receives, unexpected, chunks, slots, answers, .. } =
        card.domain.usage();
    let Usage { blocks, nodes, peers, connections, credit_held, credit_lent, .. } = it;
    usage.write(SelvedgeUsage {
        sends,
        receives,
        unexpected,
        chunks,
        slots,
        answers,
        blocks,
        nodes,
        peers,
        connections,
        credit_held,
        credit_lent,
    });
}

/// Gives the figures for one peer, or for `SELVEDGE_ANY`.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_statistics(
    card: &SelvedgeCard,
    peer: u64,
    statistics: &mut MaybeUninit<SelvedgeStatistics>,
) -> i32 {
    status(|| {
        let Statistics { connections, depths, .. } =
            card.domain.statistics(&card.links, card.endpoint, peer_of(peer))?;
        let Depths { queued, under_way, posted, unexpected, deferred, unread, .. } = depths;
        statistics.write(SelvedgeStatistics {
            connections,
            queued,
            under_way,
            posted,
            unexpected,
            deferred,
            unread,
        });
        Ok(())
    })
}

/// Prints a line for each unfinished operation and unexpected message, with what it waits for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_print_pending(card: &SelvedgeCard, line: SelvedgePrint) {
    for Pending { kind, peer, context, len, waits_for, .. } in card.domain.pending() {
        let address = card.domain.peer_address(peer).ok();
        let named = address.as_ref().map(Named);
        let peer = named.as_ref().map_or(&"any peer" as &dyn core::fmt::Display, |it| it);
        print(
            line,
            &format_args!("{kind:?} {context} of {len} bytes, {peer}: waits for {waits_for}"),
        );
    }
}
