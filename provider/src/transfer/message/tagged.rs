//! Tagged messages.

use super::{Buffers, Message, recvmsg, sendmsg};
use crate::abi::*;
use crate::objects::endpoint::Endpoint;
use crate::transfer::short::{DATA, INJECT, TAGGED};
use crate::transfer::{Call, posted};

pub static OPS: fi_ops_tagged = table!(fi_ops_tagged {
    recv,
    recvv,
    recvmsg: recvmsg::<fi_msg_tagged>,
    send,
    sendv,
    sendmsg: sendmsg::<fi_msg_tagged>,
    inject,
    senddata,
    injectdata,
});

impl Message for fi_msg_tagged {
    fn buffers(&self) -> Buffers {
        (self.msg_iov, self.iov_count)
    }

    fn call(&self, flags: u64) -> Call {
        Call {
            data: self.data,
            tag: Some((self.tag, self.ignore)),
            ..Call::new(self.addr, self.context, flags)
        }
    }
}

extern "C" fn recv(
    endpoint: &Endpoint,
    buffer: Buffer,
    len: usize,
    _desc: usize,
    source: u64,
    tag: u64,
    ignore: u64,
    context: usize,
) -> isize {
    endpoint.receive_one::<TAGGED>(buffer, len, source, tag, ignore, context)
}

extern "C" fn recvv(
    endpoint: &Endpoint,
    buffers: Ptr<iovec>,
    _desc: usize,
    count: usize,
    source: u64,
    tag: u64,
    ignore: u64,
    context: usize,
) -> isize {
    let call = endpoint.receive_call(source, context, Some((tag, ignore)));
    posted(|| endpoint.receive_list((buffers, count), &call))
}

extern "C" fn send(
    endpoint: &Endpoint,
    buffer: Buffer,
    len: usize,
    _desc: usize,
    to: u64,
    tag: u64,
    context: usize,
) -> isize {
    endpoint.send_one::<TAGGED>(buffer, len, to, tag, 0, context)
}

extern "C" fn senddata(
    endpoint: &Endpoint,
    buffer: Buffer,
    len: usize,
    _desc: usize,
    data: u64,
    to: u64,
    tag: u64,
    context: usize,
) -> isize {
    endpoint.send_one::<{ TAGGED | DATA }>(buffer, len, to, tag, data, context)
}

extern "C" fn inject(endpoint: &Endpoint, buffer: Buffer, len: usize, to: u64, tag: u64) -> isize {
    endpoint.send_one::<{ TAGGED | INJECT }>(buffer, len, to, tag, 0, 0)
}

extern "C" fn injectdata(
    endpoint: &Endpoint,
    buffer: Buffer,
    len: usize,
    data: u64,
    to: u64,
    tag: u64,
) -> isize {
    endpoint.send_one::<{ TAGGED | INJECT | DATA }>(buffer, len, to, tag, data, 0)
}

extern "C" fn sendv(
    endpoint: &Endpoint,
    buffers: Ptr<iovec>,
    _desc: usize,
    count: usize,
    to: u64,
    tag: u64,
    context: usize,
) -> isize {
    let call = Call { tag: Some((tag, 0)), ..endpoint.call(to, context) };
    posted(|| endpoint.send_list((buffers, count), &call))
}
