//! Untagged messages.

use super::{Buffers, Message, recvmsg, sendmsg};
use crate::abi::*;
use crate::objects::endpoint::Endpoint;
use crate::transfer::short::{DATA, INJECT};
use crate::transfer::{Call, posted};

pub static OPS: fi_ops_msg = table!(fi_ops_msg {
    recv,
    recvv,
    recvmsg: recvmsg::<fi_msg>,
    send,
    sendv,
    sendmsg: sendmsg::<fi_msg>,
    inject,
    senddata,
    injectdata,
});

impl Message for fi_msg {
    fn buffers(&self) -> Buffers {
        (self.msg_iov, self.iov_count)
    }

    fn call(&self, flags: u64) -> Call {
        Call { data: self.data, ..Call::new(self.addr, self.context, flags) }
    }
}

extern "C" fn recv(
    endpoint: &Endpoint,
    buffer: Buffer,
    len: usize,
    _desc: usize,
    source: u64,
    context: usize,
) -> isize {
    endpoint.receive_one::<0>(buffer, len, source, 0, 0, context)
}

extern "C" fn recvv(
    endpoint: &Endpoint,
    buffers: Ptr<iovec>,
    _desc: usize,
    count: usize,
    source: u64,
    context: usize,
) -> isize {
    let call = endpoint.receive_call(source, context, None);
    posted(|| endpoint.receive_list((buffers, count), &call))
}

extern "C" fn send(
    endpoint: &Endpoint,
    buffer: Buffer,
    len: usize,
    _desc: usize,
    to: u64,
    context: usize,
) -> isize {
    endpoint.send_one::<0>(buffer, len, to, 0, 0, context)
}

extern "C" fn senddata(
    endpoint: &Endpoint,
    buffer: Buffer,
    len: usize,
    _desc: usize,
    data: u64,
    to: u64,
    context: usize,
) -> isize {
    endpoint.send_one::<DATA>(buffer, len, to, 0, data, context)
}

extern "C" fn inject(endpoint: &Endpoint, buffer: Buffer, len: usize, to: u64) -> isize {
    endpoint.send_one::<INJECT>(buffer, len, to, 0, 0, 0)
}

extern "C" fn injectdata(
    endpoint: &Endpoint,
    buffer: Buffer,
    len: usize,
    data: u64,
    to: u64,
) -> isize {
    endpoint.send_one::<{ INJECT | DATA }>(buffer, len, to, 0, data, 0)
}

extern "C" fn sendv(
    endpoint: &Endpoint,
    buffers: Ptr<iovec>,
    _desc: usize,
    count: usize,
    to: u64,
    context: usize,
) -> isize {
    let call = endpoint.call(to, context);
    posted(|| endpoint.send_list((buffers, count), &call))
}
