//! Peek, claim and discard. A claim waits in the first word of the caller's `fi_context`.

use selvedge::raw::{Action, Work};
use selvedge::{Claim, Flags, OpId, Peek, PeerId};

use super::message::Buffers;
use super::side::RECEIVE_LEVELS;
use super::{Call, IDLE, refused, spans};
use crate::abi::*;
use crate::errno::{Errno, Required, Result, ensure, only};
use crate::objects::endpoint::{Endpoint, Role};

impl Endpoint {
    /// Posts a receive whose flags the caller gave.
    pub(super) fn receive_or_peek(&self, (buffers, count): Buffers, call: &Call) -> Result<OpId> {
        let has = |flag| call.flags & flag != 0;
        if !has(FI_PEEK | FI_CLAIM) {
            return self.receive_list((buffers, count), call);
        }
        only(call.flags, FI_PEEK | FI_CLAIM | FI_DISCARD | FI_COMPLETION | RECEIVE_LEVELS | IDLE)?;
        self.require(call.kind() | FI_RECV)?;
        let place = Ptr::<u64>::from_context(call.context);
        ensure(!has(FI_CLAIM) || !place.is_null(), FI_EINVAL)?;
        let tagged = call.tag.is_some();

        let mut engine = self.engine.enter()?;
        let endpoint = match &self.role {
            Role::SharedReceives(_, users) => {
                *users.borrow().first().ok_or(Errno(FI_EOPBADSTATE))?
            }
            _ => self.id,
        };
        if has(FI_PEEK) {
            engine.progress();
            let source = self.source(call.address, tagged)?;
            let mut peek = Peek::new(source);
            peek.tag = call.tag;
            // Reporting can be refused, so it comes before anything is taken.
            let found = engine.peek(endpoint, peek)?;
            engine.report_peek(endpoint, call.context as u64, tagged, found)?;
            let taken = has(FI_CLAIM | FI_DISCARD).then(|| engine.peek(endpoint, peek.claim()));
            match taken.transpose()?.flatten().and_then(|found| found.claim) {
                Some(claim) if has(FI_DISCARD) => engine.discard(claim)?,
                Some(claim) => place.set(claim.to_bits()),
                None => {}
            }
            return Ok(OpId::NONE);
        }

        let claim = Claim::from_bits(*place.get().required()?);
        if has(FI_DISCARD) {
            let found = engine.peek_claimed(claim)?;
            engine.report_peek(endpoint, call.context as u64, tagged, Some(found))?;
            engine.discard(claim)?;
            return Ok(OpId::NONE);
        }
        let buffers = spans(buffers, count)?;
        let mut work = Work::new(Action::ReceiveClaimed(claim), endpoint, PeerId::ANY, &buffers);
        work.flags.set(Flags::TAGGED, tagged);
        work.flags.set(Flags::SILENT, self.receive.is_selective() && !has(FI_COMPLETION));
        work.context = call.context as u64;
        engine.post(work).map_err(|error| refused(&mut engine, error))
    }
}
