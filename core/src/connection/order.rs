//! The requests of one connection, on one list for each stage, and the order in which they leave.
//!
//! Messages leave in posting order, and so do accesses. A message never passes an earlier access.
//! An access passes earlier messages only when they lack credit and no fence is queued. While a
//! long access is unanswered, only accesses that the target queues behind it may leave.

use crate::hint::{BULK, Bulk, TAKES_BACK};
use crate::request::{Requests, Stage};
use crate::storage::{List, NONE};
use crate::work::{Flags, Kind};

#[derive(Default)]
pub(crate) struct Order {
    lists: [List; Stage::OF_CONNECTION.len()],
    /// Numbers the requests as they are queued.
    turn: u32,
    /// Fenced requests that have not left.
    fences: u32,
    /// Long accesses that have left and are not answered.
    pub(crate) long: u32,
    /// The newest request that has a remnant.
    pub(crate) remnants: Option<u32>,
    pub(crate) bulk: Bulk<BulkOrder>,
}

/// What keeps long lists and leased accesses in order with the rest.
pub(crate) struct BulkOrder {
    /// Accesses that have left in frames, and are not answered.
    pub(crate) unanswered: u32,
    /// Leased accesses that have gone in frames behind those.
    pub(crate) followers: u32,
    /// The long access that has begun, or `NONE`.
    pub(crate) list: u32,
    /// An access that the adapter has was stopped, and the transport has yet to hear of it.
    pub(crate) must_stop: bool,
}

impl Default for BulkOrder {
    fn default() -> Self {
        Self { unanswered: 0, followers: 0, list: NONE, must_stop: false }
    }
}

impl Order {
    #[inline(always)]
    pub(crate) fn list(&self, stage: Stage) -> List {
        self.lists[stage as usize]
    }

    #[inline(always)]
    pub(crate) fn first(&self, stage: Stage) -> Option<u32> {
        self.list(stage).first()
    }

    #[inline(always)]
    pub(crate) fn waiting(&mut self) -> &mut List {
        &mut self.lists[Stage::Waiting as usize]
    }

    /// Moves a request to the end of the list for `stage`, from another of these or from none.
    #[inline]
    pub(crate) fn enter(&mut self, requests: &mut Requests<'_>, index: u32, stage: Stage) {
        self.leave(requests, index);
        requests[index].stage = stage;
        self.lists[stage as usize].push(requests, index);
    }

    /// Takes a request off whichever of these lists it is on.
    #[inline]
    pub(crate) fn leave(&mut self, requests: &mut Requests<'_>, index: u32) {
        let request = &mut requests[index];
        let stage = core::mem::replace(&mut request.stage, Stage::Loose);
        if let Stage::Message | Stage::Access = stage {
            self.fences -= u32::from(request.flags.contains(Flags::FENCE));
            if self.is_list(index) {
                self.bulk.list = NONE;
            }
        }
        if let Some(list) = self.lists.get_mut(stage as usize) {
            list.remove(requests, index);
        }
    }

    /// Queues a send or an access, and says whether it is the first of its sort.
    pub(crate) fn enqueue(&mut self, requests: &mut Requests<'_>, index: u32) -> bool {
        let (request, detail) = requests.open(index);
        self.turn = self.turn.wrapping_add(1);
        self.fences += u32::from(request.flags.contains(Flags::FENCE));
        detail.transfer.turn = self.turn;
        let stage = if request.kind == Kind::Send { Stage::Message } else { Stage::Access };
        let is_first = self.list(stage).is_empty();
        self.enter(requests, index, stage);
        is_first
    }

    /// Puts the accesses that the adapter has not made back before all that is queued.
    pub(crate) fn queue_again(&mut self, requests: &mut Requests<'_>) {
        let first = self.first(Stage::Message).and_then(|message| requests.detail(message));
        let (turn, mut queue) = (first.map_or(self.turn, |it| it.transfer.turn), List::EMPTY);
        // Firmware has no such list.
        let Some(reaching) = self.lists.get_mut(Stage::Reaching as usize) else { return };
        while let Some(index) = reaching.pop(requests) {
            let (request, detail) = requests.open(index);
            self.fences += u32::from(request.flags.contains(Flags::FENCE));
            (request.stage, detail.transfer.turn) = (Stage::Access, turn);
            queue.push(requests, index);
        }
        while let Some(index) = self.lists[Stage::Access as usize].pop(requests) {
            queue.push(requests, index);
        }
        self.lists[Stage::Access as usize] = queue;
    }

    /// Whether a request is the long access that has begun.
    #[inline(always)]
    pub(crate) fn is_list(&self, index: u32) -> bool {
        BULK && self.bulk.list == index
    }

    /// Whether the adapter has accesses, which no frame may pass.
    #[inline(always)]
    pub(crate) fn is_reaching(&self) -> bool {
        BULK && !self.list(Stage::Reaching).is_empty()
    }

    /// An access has left in frames, or has been answered.
    #[inline(always)]
    pub(crate) fn count_unanswered(&mut self, change: i32) {
        if BULK {
            self.bulk.unanswered = self.bulk.unanswered.wrapping_add_signed(change);
        }
    }

    /// The queued request whose turn it is; and the access that may pass it if it lacks credit.
    pub(crate) fn next(&self, requests: &Requests<'_>) -> Option<(u32, Option<u32>)> {
        let turn = |index| requests.detail(index).map_or(0, |detail| detail.transfer.turn);
        match (self.first(Stage::Message), self.first(Stage::Access)) {
            (Some(message), Some(access))
                if turn(access).wrapping_sub(turn(message)) as i32 > 0 =>
            {
                Some((message, (self.fences == 0).then_some(access)))
            }
            (message, access) => Some((access.or(message)?, None)),
        }
    }

    #[inline]
    pub(crate) fn has_queued(&self) -> bool {
        !self.list(Stage::Message).is_empty() || !self.list(Stage::Access).is_empty()
    }

    /// Whether work that this side posted has left and not ended.
    pub(crate) fn has_outstanding(&self) -> bool {
        let stages = [Stage::Sending, Stage::Waiting, Stage::Withdrawing, Stage::Streaming];
        stages.iter().any(|&stage| !self.list(stage).is_empty())
            || (TAKES_BACK && !self.list(Stage::Revoking).is_empty())
            || self.is_reaching()
    }

    /// Whether new work would have nothing to wait for.
    #[inline]
    pub(crate) fn is_clear(&self) -> bool {
        !self.has_queued()
            && self.list(Stage::Sending).is_empty()
            && self.long == 0
            && !self.is_reaching()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::request::Payer;
    use crate::storage::Arena;

    #[test]
    fn an_access_may_pass_an_earlier_message_unless_a_fence_is_queued() {
        let mut requests = Requests::new(&mut Arena::for_test(), 4, [4, 0]);
        let mut order = Order::default();
        let [send, write, fenced] = [(Kind::Send, false), (Kind::Write, false), (Kind::Send, true)]
            .map(|(kind, fence)| {
                let index = requests.insert(kind, Payer::Program).unwrap();
                requests[index].flags = if fence { Flags::FENCE } else { Flags::empty() };
                order.enqueue(&mut requests, index);
                index
            });
        assert_eq!(order.next(&requests), Some((send, None)));
        order.leave(&mut requests, send);
        assert_eq!(order.next(&requests), Some((write, None)), "no message passes an access");
        order.leave(&mut requests, write);
        order.leave(&mut requests, fenced);
        [send, write].into_iter().for_each(|index| _ = order.enqueue(&mut requests, index));
        assert_eq!(order.next(&requests), Some((send, Some(write))));
    }
}
