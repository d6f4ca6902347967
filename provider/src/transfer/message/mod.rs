//! Messages. The two tables differ only in whether their calls have a tag.

pub mod tagged;
pub mod untagged;

use selvedge::OpId;
use selvedge::raw::Action;

use super::{Call, posted, spans};
use crate::abi::*;
use crate::errno::{Required, Result};
use crate::objects::endpoint::Endpoint;

/// A caller's array of buffers, and its length.
pub(super) type Buffers = (Ptr<iovec>, usize);

/// The structure that a `sendmsg` or a `recvmsg` takes.
pub(super) trait Message {
    fn buffers(&self) -> Buffers;
    fn call(&self, flags: u64) -> Call;
}

impl Endpoint {
    pub(super) fn send_list(&self, (buffers, count): Buffers, call: &Call) -> Result<OpId> {
        self.initiate(Action::Send, &spans(buffers, count)?, call)
    }

    pub(super) fn receive_list(&self, (buffers, count): Buffers, call: &Call) -> Result<OpId> {
        self.expect(&spans(buffers, count)?, call)
    }
}

extern "C" fn sendmsg<M: Message>(endpoint: &Endpoint, message: Option<&M>, flags: u64) -> isize {
    posted(|| message.required().and_then(|it| endpoint.send_list(it.buffers(), &it.call(flags))))
}

extern "C" fn recvmsg<M: Message>(endpoint: &Endpoint, message: Option<&M>, flags: u64) -> isize {
    posted(|| {
        let message = message.required()?;
        endpoint.receive_or_peek(message.buffers(), &message.call(flags))
    })
}
