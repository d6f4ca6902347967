//! A receive, from its match to its end.
//!
//! While its sender waits for an answer, it holds the envelope that the answer may need.

use crate::connection::Link;
use crate::credit::Credit;
use crate::error::Error;
use crate::operation::Operations;
use crate::request::{Stage, Transfer};
use crate::wire::Packet;

/// Gets a payload that is at its sender: by direct copy if it was lent, and else as segments.
pub(super) fn fetch(link: &mut Link<'_, '_>, ops: &mut Operations<'_>, receive: u32) {
    let Transfer { remote: id, wanted: len, is_lent, .. } = *ops.requests.transfer(receive);
    if len == 0 {
        received(link, ops, receive);
    } else if is_lent {
        link.connection.order.enter(&mut ops.requests, receive, Stage::Pulling);
        link.schedule();
    } else {
        link.connection.order.enter(&mut ops.requests, receive, Stage::Filling);
        link.answer(Packet::ClearToSend { id, receiver: receive, len }.header(), Credit::Envelopes);
    }
}

/// A receive has all that it has room for.
pub(crate) fn received(link: &mut Link<'_, '_>, ops: &mut Operations<'_>, receive: u32) {
    let transfer = ops.requests.transfer(receive);
    let status = fill(transfer);
    if transfer.is_answered {
        link.answer(Packet::done(transfer.remote, Ok(())), Credit::Envelopes);
    }
    end(link, ops, receive, status);
}

/// Notes that every wanted byte has come, and says whether that was the whole message.
pub(super) fn fill(transfer: &mut Transfer) -> Result<(), Error> {
    transfer.done = transfer.wanted;
    if transfer.wanted < transfer.total { Err(Error::Truncated) } else { Ok(()) }
}

pub(crate) fn end(
    link: &mut Link<'_, '_>,
    ops: &mut Operations<'_>,
    receive: u32,
    status: Result<(), Error>,
) {
    link.connection.order.leave(&mut ops.requests, receive);
    link.release(Credit::Envelopes, ops.requests.transfer(receive).is_answered.into());
    ops.finish(receive, status);
}
