//! Direct copy for a message from a list: its long buffers are lent one at a time, in place of
//! their segments.
//!
//! ```text
//! <- Clear to send   Segment ->   Lend ->   <- Return   Segment ->   Lend ->   <- Done
//! ```

use super::channel::Channel;
use super::remnant;
use crate::buffers::clamp;
use crate::credit::Credit;
use crate::request::{Stage, Transfer};
use crate::transport::{Direction, Loan};
use crate::wire::{Direct, Prefix, ProtocolError};
use crate::work::Kind;

/// Lends a send's next buffer, if that pays. Says whether the link had room, or nothing if the
/// buffer must go as segments.
pub(super) fn lend_next(channel: &mut Channel<'_, '_>, index: u32) -> Option<bool> {
    channel.ops.requests.open(index).1.bulk.may_lend.then_some(())?;
    let piece = channel.next_piece(index).0;
    let (link, detail) = (&mut channel.link, channel.ops.requests.open(index).1);
    let Transfer { remote: id, done, wanted, .. } = detail.transfer;
    let piece = piece.take(clamp(wanted - done)).take(u32::MAX as usize);
    link.connection.table.is_worth_a_round_trip(piece.len()).then_some(())?;
    let loan = link.transport.lend(link.id(), piece, Direction::Pull);
    detail.bulk.may_lend = loan.is_some();
    let (loan, len) = (loan?, piece.len() as u32);
    if !link.send_direct(&Direct::Lend { id, len, loan }) {
        link.transport.reclaim(link.id(), loan);
        return Some(false);
    }
    detail.transfer.set_loan(Some(loan));
    detail.bulk.lent = (done, len);
    channel.enter(index, Stage::Waiting);
    Some(true)
}

pub(crate) fn on_lend(
    channel: &mut Channel<'_, '_>,
    id: u32,
    len: u32,
    loan: Loan,
) -> Result<(), ProtocolError> {
    let Ok((_, _, &Transfer { done, wanted, .. })) = channel.named(id, &[Stage::Filling]) else {
        return remnant::on_lend(channel, id);
    };
    if len == 0 || u64::from(len) > wanted - done {
        return Err(ProtocolError::WrongLength);
    }
    let detail = channel.ops.requests.open(id).1;
    // A copy adds its offset in the message.
    detail.transfer.set_loan(Some(Loan { address: loan.address.wrapping_sub(done), ..loan }));
    detail.bulk.lent = (done, len);
    channel.enter(id, Stage::Pulling);
    channel.link.schedule();
    Ok(())
}

/// A receive is done with a buffer that was lent to it, and wants more.
pub(super) fn give_back(channel: &mut Channel<'_, '_>, index: u32, was_copied: bool) {
    let detail = channel.ops.requests.open(index).1;
    let (start, _) = core::mem::take(&mut detail.bulk.lent);
    detail.transfer.set_loan(None);
    if !was_copied {
        detail.transfer.done = start;
    }
    let header = Direct::Return { id: detail.transfer.remote, was_copied }.emit(&mut Prefix::new());
    channel.enter(index, Stage::Filling);
    channel.link.answer(header, Credit::Envelopes);
}

pub(crate) fn on_return(
    channel: &mut Channel<'_, '_>,
    id: u32,
    was_copied: bool,
) -> Result<(), ProtocolError> {
    let (kind, ..) = channel.named(id, &[Stage::Waiting, Stage::Withdrawing])?;
    let (link, detail) = (&mut channel.link, channel.ops.requests.open(id).1);
    let (Kind::Send, (_, len @ 1..)) = (kind, core::mem::take(&mut detail.bulk.lent)) else {
        return Err(ProtocolError::OutOfTurn);
    };
    link.transport.reclaim(link.id(), detail.transfer.loan);
    detail.transfer.set_loan(None);
    detail.transfer.done += if was_copied { len.into() } else { 0 };
    detail.bulk.may_lend = was_copied;
    channel.enter(id, Stage::Streaming);
    channel.link.schedule();
    Ok(())
}
