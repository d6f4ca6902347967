//! What the offload service needs in order to keep no message that it will never receive.

use super::Domain;
use crate::handle::{EndpointId, PeerId};
use crate::op::Op;
use crate::storage::NONE;
use crate::transport::Transport;
use crate::work::Flags;

impl Domain<'_> {
    /// Throws away an endpoint's unexpected messages, and returns how many. A tagged one stays if
    /// `is_wanted` accepts its source and tag.
    pub(crate) fn discard_strays(
        &mut self,
        transport: &mut impl Transport,
        endpoint: EndpointId,
        is_wanted: impl Fn(&Self, PeerId, u64) -> bool,
    ) -> u32 {
        let Ok(inbox) = self.enabled_endpoint(endpoint).map(|it| it.inbox) else { return 0 };
        let mut count = 0;
        self.for_each_queued(
            Some(inbox),
            |inbox| inbox.unexpected.lists(),
            |this, message| {
                let Op { flags, peer, tag, .. } = this.ops[message];
                if !(flags.contains(Flags::TAGGED) && is_wanted(this, peer, tag)) {
                    this.take(transport, NONE, message);
                    count += 1;
                }
            },
        );
        if count > 0 {
            transport.flush();
        }
        count
    }

    /// Whether messages from `source` are `peer`'s, or may turn out to be once it is dialled.
    pub(crate) fn may_be(&self, peer: PeerId, source: PeerId) -> bool {
        self.peer(peer).is_ok_and(|peer| peer.source == source || peer.is_unidentified())
    }
}
