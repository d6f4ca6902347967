//! A link as a whole: its frames, its turn to send, and the failure of its work.

use super::channel::Channel;
use super::{direct, initiator, landing, list, remnant, target};
use crate::credit::ADAPTS;
use crate::error::Error;
use crate::hint::{BULK, TAKES_BACK};
use crate::request::{Payer, Stage};
use crate::storage::NONE;
use crate::transport::Body;
use crate::wire::ProtocolError;
use crate::work::Kind;

/// Sends all that a connection can: answers first, then payloads under way, then new work.
pub(crate) fn take_turn(channel: &mut Channel<'_, '_>) {
    if channel.link.send_answers() {
        initiator::send_withdrawals(channel);
    }
    // Even with no room to say so: others may wait until this peer has had its part.
    channel.link.grant();
    if TAKES_BACK {
        remnant::take_turn(channel);
    }
    if BULK {
        initiator::end_stopped(channel);
    }
    target::serve(channel);
    direct::start(channel);
    initiator::stream(channel);
    initiator::send_queued(channel);
    if ADAPTS {
        channel.link.return_surplus();
    }
    channel.link.connection.review();
}

/// Takes more of the payload that request `id` asked for; or, with none, of the one that came last.
pub(crate) fn on_segment(
    channel: &mut Channel<'_, '_>,
    id: Option<u32>,
    body: Body,
    rest: usize,
) -> Result<(), ProtocolError> {
    let index = id.or(channel.first(Stage::Landing)).unwrap_or(NONE);
    let stages = [Stage::Landing, Stage::Filling, Stage::Waiting, Stage::Serving, Stage::Revoking];
    let ends_here = match channel.named(index, &stages[usize::from(id.is_some())..]) {
        Err(_) if TAKES_BACK => return remnant::on_segment(channel, id, body.span.len()),
        Ok((_, Stage::Landing | Stage::Filling, _)) => true,
        Ok((Kind::RemoteWrite, _, transfer)) if !transfer.is_lent => true,
        // A read ends with its answer.
        Ok((Kind::Read | Kind::Fetch, ..)) => false,
        _ => return Err(ProtocolError::OutOfTurn),
    };
    if channel.land(index, body, rest)? && ends_here {
        direct::finish(channel, index);
    }
    Ok(())
}

/// Fails the work of an ended connection. Until the link `is_gone`, that spares work whose memory
/// the peer or the transport may still touch.
pub(crate) fn fail_work(channel: &mut Channel<'_, '_>, error: Error, is_gone: bool) {
    if is_gone {
        direct::stop(channel);
    }
    if TAKES_BACK {
        remnant::free_remnants(channel);
    }
    let copying = channel.link.connection.copying.map(|copying| copying.request);
    for stage in Stage::OF_CONNECTION {
        let mut next = channel.first(stage);
        while let Some(index) = next {
            next = channel.ops.requests.after(index);
            let (request, detail) = channel.ops.requests.open(index);
            let is_lent = detail.payer == Payer::Program
                && !request.is_receive()
                && (detail.transfer.is_lent || (BULK && stage == Stage::Reaching));
            let is_list = channel.link.connection.order.is_list(index);
            if copying == Some(index) || (is_lent && !is_gone) || is_list {
                continue;
            }
            detail.transfer.done = 0;
            match request.kind {
                Kind::RemoteRead | Kind::RemoteWrite => target::abandon(channel, index),
                Kind::Receive => landing::end(&mut channel.link, channel.ops, index, Err(error)),
                _ => initiator::end(channel, index, Err(error)),
            }
        }
    }
    if BULK {
        channel.leases.forget(&mut channel.link.connection.leases);
        list::idle(channel).into_iter().for_each(|list| initiator::end(channel, list, Err(error)));
    }
}
