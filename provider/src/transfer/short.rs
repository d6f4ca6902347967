//! The short road: one buffer, plain defaults and no lock. The flags are constants here, so the
//! engine's first step is inlined with nothing to test. All else, and whatever the engine refuses,
//! takes the general road.

use selvedge::Flags;
use selvedge::raw::{Action, Work};

use super::posted;
use crate::abi::Buffer;
use crate::errno::Required;
use crate::objects::endpoint::Endpoint;

pub const TAGGED: u16 = Flags::TAGGED.bits();
pub const DATA: u16 = Flags::DATA.bits();
pub const INJECT: u16 = Flags::INJECT.bits() | Flags::SILENT.bits();

impl Endpoint {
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
            && let Some(mut engine) = self.engine.enter_unlocked()
            && let Some(span) = buffer.span(len)
            && let Ok(peer) = self.peer(to)
        {
            let buffers = [span];
            let mut work = Work::new(Action::Send, self.id, peer, &buffers);
            work.flags = Flags::from_bits_retain(FLAGS);
            (work.tag, work.data, work.context) = (tag, data, context as u64);
            if engine.post(work).is_ok() {
                return 0;
            }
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
        if self.receive.is_plain(FLAGS == TAGGED, false)
            && let Some(mut engine) = self.engine.enter_unlocked()
            && let Some(span) = buffer.span(len)
            && let Ok(source) = self.source(from, FLAGS == TAGGED)
        {
            let buffers = [span];
            let mut work = Work::new(Action::Receive, self.id, source, &buffers);
            work.flags = Flags::from_bits_retain(FLAGS);
            (work.tag, work.ignore, work.context) = (tag, ignore, context as u64);
            if engine.post(work).is_ok() {
                return 0;
            }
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
