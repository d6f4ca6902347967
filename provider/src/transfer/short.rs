//! The short road: one buffer, plain defaults and no lock. The flags are constants here, so the
//! engine's first step is inlined with nothing to test. All else, and whatever the engine refuses,
//! takes the general road.

use selvedge::raw::{Action, Work};
use selvedge::{Flags, PeerId};

use super::posted;
use crate::abi::Buffer;
use crate::errno::{Required, Result};
use crate::objects::endpoint::Endpoint;

pub const TAGGED: u16 = Flags::TAGGED.bits();
pub const DATA: u16 = Flags::DATA.bits();
pub const INJECT: u16 = Flags::INJECT.bits() | Flags::SILENT.bits();

impl Endpoint {
    /// Whether the engine has accepted it. `peer` is asked inside the engine.
    #[inline(always)]
    fn post_one<const FLAGS: u16>(
        &self,
        action: Action<'_>,
        buffer: Buffer,
        len: usize,
        peer: impl FnOnce() -> Result<PeerId>,
        [tag, ignore, data]: [u64; 3],
        context: usize,
    ) -> bool {
        let Some(mut engine) = self.engine.enter_unlocked() else { return false };
        let (Some(span), Ok(peer)) = (buffer.span(len), peer()) else { return false };
        let buffers = [span];
        let mut work = Work::new(action, self.id, peer, &buffers);
        work.flags = Flags::from_bits_retain(FLAGS);
        (work.tag, work.ignore, work.data, work.context) = (tag, ignore, data, context as u64);
        engine.post(work).is_ok_and(|op| FLAGS & INJECT == 0 || engine.keeps_inject(op))
    }

    #[inline(always)]
    pub(super) fn send_one<const FLAGS: u16>(
        &self,
        buffer: Buffer,
        len: usize,
        to: u64,
        tag: u64,
        data: u64,
        context: usize,
    ) -> isize {
        if self.transmit.is_plain(FLAGS & TAGGED != 0, FLAGS & INJECT != 0)
            && self.post_one::<FLAGS>(
                Action::Send,
                buffer,
                len,
                || self.peer(to),
                [tag, 0, data],
                context,
            )
        {
            return 0;
        }
        self.send_any::<FLAGS>(buffer, len, to, tag, data, context)
    }

    #[inline(never)]
    fn send_any<const FLAGS: u16>(
        &self,
        buffer: Buffer,
        len: usize,
        to: u64,
        tag: u64,
        data: u64,
        context: usize,
    ) -> isize {
        let mut call = self.call(to, context);
        call.tag = (FLAGS & TAGGED != 0).then_some((tag, 0));
        call = if FLAGS & DATA != 0 { call.with_data(data) } else { call };
        call = if FLAGS & INJECT != 0 { call.injected(&self.transmit) } else { call };
        posted(|| self.initiate(Action::Send, &[buffer.span(len).required()?], &call))
    }

    #[inline(always)]
    pub(super) fn receive_one<const FLAGS: u16>(
        &self,
        buffer: Buffer,
        len: usize,
        from: u64,
        tag: u64,
        ignore: u64,
        context: usize,
    ) -> isize {
        let source = || self.source(from, FLAGS == TAGGED);
        if self.receive.is_plain(FLAGS == TAGGED, false)
            && self.post_one::<FLAGS>(
                Action::Receive,
                buffer,
                len,
                source,
                [tag, ignore, 0],
                context,
            )
        {
            return 0;
        }
        self.receive_any::<FLAGS>(buffer, len, from, tag, ignore, context)
    }

    #[inline(never)]
    fn receive_any<const FLAGS: u16>(
        &self,
        buffer: Buffer,
        len: usize,
        from: u64,
        tag: u64,
        ignore: u64,
        context: usize,
    ) -> isize {
        let call = self.receive_call(from, context, (FLAGS == TAGGED).then_some((tag, ignore)));
        posted(|| self.expect(&[buffer.span(len).required()?], &call))
    }
}
