//! Reads and writes.

use selvedge::raw::{Action, Span};
use selvedge::{Key, MAX_BUFFERS, OpId, Range};

use super::{Call, posted, spans};
use crate::abi::*;
use crate::errno::{Required, Result, ensure};
use crate::objects::endpoint::Endpoint;

pub static OPS: fi_ops_rma = table!(fi_ops_rma {
    read: one::<READ>,
    readv: list::<READ>,
    readmsg: message::<READ>,
    write: one::<WRITE>,
    writev: list::<WRITE>,
    writemsg: message::<WRITE>,
    inject,
    writedata,
    injectdata,
});

pub const READ: bool = false;
pub const WRITE: bool = true;

impl fi_msg_rma {
    pub(super) fn call(&self, flags: u64) -> Call {
        Call { data: self.data, ..Call::new(self.addr, self.context, flags) }
    }
}

impl Endpoint {
    fn access(&self, write: bool, buffers: &[Span], ranges: &[Range], call: &Call) -> Result<OpId> {
        self.initiate(
            if write { Action::Write(ranges) } else { Action::Read(ranges) },
            buffers,
            call,
        )
    }

    /// An access to one range, as long as the buffers.
    fn access_at(
        &self,
        write: bool,
        buffers: &[Span],
        address: u64,
        key: u64,
        call: &Call,
    ) -> Result<OpId> {
        let len = buffers.iter().fold(0u64, |len, buffer| len.saturating_add(buffer.len() as u64));
        self.access(write, buffers, &[Range { key: Key(key), address, len }], call)
    }

    fn access_one(
        &self,
        write: bool,
        buffer: Option<Span>,
        address: u64,
        key: u64,
        call: Call,
    ) -> isize {
        posted(|| self.access_at(write, &[buffer.required()?], address, key, &call))
    }

    pub(super) fn access_lists(
        &self,
        write: bool,
        message: &fi_msg_rma,
        call: &Call,
    ) -> Result<OpId> {
        ensure(message.rma_iov_count <= MAX_BUFFERS, FI_EINVAL)?;
        let ranges = message.rma_iov.slice(message.rma_iov_count).required()?.iter();
        let ranges: heapless::Vec<_, MAX_BUFFERS> = ranges
            .map(|it| Range { key: Key(it.key), address: it.addr, len: it.len as u64 })
            .collect();
        self.access(write, &spans(message.msg_iov, message.iov_count)?, &ranges, call)
    }
}

extern "C" fn one<const WRITES: bool>(
    endpoint: &Endpoint,
    buffer: Buffer,
    len: usize,
    _desc: usize,
    peer: u64,
    address: u64,
    key: u64,
    context: usize,
) -> isize {
    endpoint.access_one(WRITES, buffer.span(len), address, key, endpoint.call(peer, context))
}

extern "C" fn list<const WRITES: bool>(
    endpoint: &Endpoint,
    buffers: Ptr<iovec>,
    _desc: usize,
    count: usize,
    peer: u64,
    address: u64,
    key: u64,
    context: usize,
) -> isize {
    let call = endpoint.call(peer, context);
    posted(|| endpoint.access_at(WRITES, &spans(buffers, count)?, address, key, &call))
}

extern "C" fn message<const WRITES: bool>(
    endpoint: &Endpoint,
    message: Option<&fi_msg_rma>,
    flags: u64,
) -> isize {
    posted(|| message.required().and_then(|it| endpoint.access_lists(WRITES, it, &it.call(flags))))
}

extern "C" fn inject(
    endpoint: &Endpoint,
    buffer: Buffer,
    len: usize,
    peer: u64,
    address: u64,
    key: u64,
) -> isize {
    endpoint.access_one(
        WRITE,
        buffer.span(len),
        address,
        key,
        endpoint.call(peer, 0).injected(&endpoint.transmit),
    )
}

extern "C" fn writedata(
    endpoint: &Endpoint,
    buffer: Buffer,
    len: usize,
    _desc: usize,
    data: u64,
    peer: u64,
    address: u64,
    key: u64,
    context: usize,
) -> isize {
    let call = endpoint.call(peer, context).with_data(data);
    endpoint.access_one(WRITE, buffer.span(len), address, key, call)
}

extern "C" fn injectdata(
    endpoint: &Endpoint,
    buffer: Buffer,
    len: usize,
    data: u64,
    peer: u64,
    address: u64,
    key: u64,
) -> isize {
    let call = endpoint.call(peer, 0).with_data(data).injected(&endpoint.transmit);
    endpoint.access_one(WRITE, buffer.span(len), address, key, call)
}
