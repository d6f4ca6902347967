//! Direct copies to and from a peer's loans, one at a time for each link, with segments as their
//! fallback.

use super::channel::Channel;
use super::{landing, lent, target};
use crate::buffers::clamp;
use crate::connection::Copying;
use crate::credit::Credit;
use crate::hint::{BULK, TAKES_BACK};
use crate::request::{Request, Stage, Transfer};
use crate::transport::{CopyJob, CopyStart, Direction, Loan, Outgoing};
use crate::wire::{Packet, Prefix};
use crate::work::Kind;

/// Starts the link's next copy, if it has none under way. Receives and served accesses take turns.
pub(crate) fn start(channel: &mut Channel<'_, '_>) {
    while channel.link.connection.copying.is_none() {
        let access = channel.first(Stage::Serving).filter(|&it| channel.transfer(it).is_lent);
        let (receive, connection) = (channel.first(Stage::Pulling), &mut *channel.link.connection);
        let next = if connection.accesses_first { access.or(receive) } else { receive.or(access) };
        let Some(index) = next else { return };
        connection.accesses_first ^= true;
        copy_next(channel, index);
    }
}

fn copy_next(channel: &mut Channel<'_, '_>, request: u32) {
    let (local, region) = channel.next_piece(request);
    let Transfer { done, total, remote: id, loan, .. } = *channel.transfer(request);
    let total = end_of_lent_buffer(channel, request).unwrap_or(total);
    let (link, Request { kind, stage, .. }) = (&mut channel.link, channel.ops.requests[request]);
    let local = local.take(link.connection.table.copy_limit).take(clamp(total - done));
    if local.is_empty() {
        return finish(channel, request);
    }
    let (order, Loan { address, key }) = (&link.connection.order, loan);
    // A peer that has transfers of this side's to move has no time to take part in this one.
    let peer_is_busy = order.has_outstanding();
    let is_among_many = order.list(stage).iter(&channel.ops.requests).nth(2).is_some()
        || (stage == Stage::Pulling && order.first(Stage::Filling).is_some());
    let job = CopyJob {
        direction: if kind == Kind::RemoteRead { Direction::Push } else { Direction::Pull },
        local,
        remote: Loan { address: address.wrapping_add(done), key },
        may_share: kind == Kind::Receive && !peer_is_busy,
        among_many: done == 0 && !peer_is_busy && is_among_many,
        part_of: 0,
    };
    let CopyStart::Started(invitation) = link.transport.start_copy(link.id(), &job) else {
        return fall_back(channel, request);
    };
    link.connection.copying = Some(Copying { request, len: local.len(), region });
    channel.regions.note_copy(region, true);
    if let Some(invitation) = invitation {
        let mut prefix = Prefix::new();
        let header = Packet::Help { id, offset: done, len: local.len() as u64, invitation }
            .emit(&mut prefix);
        // Help is optional, so a full link only means doing without it.
        link.transport.send(
            link.id(),
            &Outgoing { header, prefix: prefix.bytes(), spans: &[], may_hold: false },
        );
    }
}

/// Where in its message the loan ends, if a receive is copying one buffer of a list.
fn end_of_lent_buffer(channel: &mut Channel<'_, '_>, index: u32) -> Option<u64> {
    let (start, len) = BULK.then(|| channel.ops.requests.open(index).1.bulk.lent)?;
    (len > 0).then(|| start + u64::from(len))
}

/// The link's copy has stopped touching memory.
pub(crate) fn stop(channel: &mut Channel<'_, '_>) -> Option<Copying> {
    channel.link.connection.copying.take().inspect(|it| channel.regions.note_copy(it.region, false))
}

pub(crate) fn on_copied(channel: &mut Channel<'_, '_>, is_whole: bool) {
    let Some(Copying { request, len, .. }) =
        stop(channel).filter(|_| channel.link.connection.is_live())
    else {
        return;
    };
    channel.link.schedule();
    if TAKES_BACK && channel.ops.requests[request].stage == Stage::Revoking {
        return;
    }
    if !is_whole {
        return fall_back(channel, request);
    }
    channel.link.connection.meter.copied(len);
    let end = end_of_lent_buffer(channel, request);
    let transfer = channel.transfer(request);
    transfer.done += len as u64;
    if end == Some(transfer.done) && transfer.done < transfer.wanted {
        lent::give_back(channel, request, true);
    } else if transfer.done == end.unwrap_or(transfer.total) {
        finish(channel, request);
    }
}

/// The last byte of an incoming payload has landed, by whatever way.
pub(crate) fn finish(channel: &mut Channel<'_, '_>, index: u32) {
    match channel.ops.requests[index].kind {
        Kind::Receive => landing::received(&mut channel.link, channel.ops, index),
        _ => target::served(channel, index),
    }
}

/// Starts a transfer again from its first byte, as segments.
fn fall_back(channel: &mut Channel<'_, '_>, index: u32) {
    if end_of_lent_buffer(channel, index).is_some() {
        return lent::give_back(channel, index, false);
    }
    let (&mut Request { kind, .. }, detail) = channel.ops.requests.open(index);
    (detail.transfer.is_lent, detail.transfer.done) = (false, 0);
    let Transfer { remote: id, total: len, .. } = detail.transfer;
    match kind {
        Kind::Receive => landing::fetch(&mut channel.link, channel.ops, index),
        Kind::RemoteWrite => {
            channel
                .link
                .answer(Packet::ClearToSend { id, receiver: index, len }.header(), Credit::Replies);
        }
        _ => channel.link.schedule(),
    }
}
