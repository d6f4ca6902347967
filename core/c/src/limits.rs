//! How much a card can hold.

use selvedge_core::Limits;
use selvedge_core::link::datagram::Config;

/// How much a card can hold. After the first four, a field that is zero has its default.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SelvedgeLimits {
    /// Peers, and links to them. There are at most 128 links.
    pub peers: u16,
    /// Sends and accesses under way; and as many receives, triggers and deadlines.
    pub operations: u16,
    /// Counters; and as many regions.
    pub objects: u16,
    /// Datagram buffers of about 1.4 KB for sending, beside one for each peer; and half as many for
    /// those that come out of order.
    pub datagrams: u16,
    /// Groups at once, and the members of each. By default there are none.
    pub groups: u16,
    pub members: u16,
    /// Bytes for the regions of each of the offload service's 4 schedules. By default there is no
    /// room for the service.
    pub offload_bytes: u32,
    /// Links, in place of `peers`.
    pub connections: u16,
    /// Each in place of `operations`.
    pub receives: u16,
    pub triggers: u16,
    pub deadlines: u16,
    /// In place of `objects`.
    pub regions: u16,
    /// Operations and regions with more than one buffer or range: 4.
    pub lists: u16,
    /// Injects that wait, and the longest inject: 4 and 64.
    pub injects: u16,
    pub inject_bytes: u32,
    /// Unexpected messages, their bytes, and peers' accesses, in pools that all links share: 4,
    /// 1,024 and none.
    pub unexpected: u32,
    pub unexpected_bytes: u32,
    pub accesses: u32,
    /// The same, reserved for each link: 2, 256 and 1.
    pub share_unexpected: u32,
    pub share_bytes: u32,
    pub share_accesses: u32,
    /// Datagrams under way on one link: 16.
    pub datagram_window: u16,
    /// The longest message that the network sends before its receive is posted: 4,096.
    pub eager_limit: u32,
}

fn or(value: impl Into<u32>, default: u32) -> u32 {
    Some(value.into()).filter(|&value| value != 0).unwrap_or(default)
}

impl SelvedgeLimits {
    pub(crate) fn engine(&self) -> Limits {
        let (operations, objects) = (self.operations.into(), self.objects.into());
        let mut it = Limits::TINY;
        (it.peers, it.connections) = (self.peers.into(), or(self.connections, self.peers.into()));
        (it.sends, it.receives) = (operations, or(self.receives, operations));
        (it.triggers, it.deadlines) =
            (or(self.triggers, operations), or(self.deadlines, operations));
        (it.counters, it.regions) = (objects, or(self.regions, objects));
        (it.lists, it.injects) = (or(self.lists, it.lists), or(self.injects, it.injects));
        it.inject_bytes = or(self.inject_bytes, it.inject_bytes);
        (it.unexpected, it.accesses) = (or(self.unexpected, it.unexpected), self.accesses);
        it.unexpected_bytes = or(self.unexpected_bytes, it.unexpected_bytes as u32).into();
        it.share_unexpected = or(self.share_unexpected, it.share_unexpected);
        it.share_bytes = or(self.share_bytes, it.share_bytes);
        it.share_accesses = or(self.share_accesses, it.share_accesses);
        it
    }

    /// Sets a network's buffers, and its timeouts unless they are zero.
    pub(crate) fn tune(&self, config: &mut Config, liveness: u64, connect: u64) {
        config.send_buffers = self.datagrams.into();
        config.reorder_buffers = config.send_buffers / 2;
        config.window = or(self.datagram_window, config.window.into()) as u16;
        config.eager_limit = or(self.eager_limit, config.eager_limit as u32) as usize;
        for (timeout, given) in [(&mut config.liveness, liveness), (&mut config.connect, connect)] {
            *timeout = if given == 0 { *timeout } else { given };
        }
    }
}
