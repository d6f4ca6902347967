//! Copies by DMA, with the cache maintenance round them and the ends that the engine cannot take.

use core::task::Poll;

use super::board::{Cache, Dma, DmaLimits, Piece, Way};

/// The longest list.
pub(super) const MOST_PIECES: usize = 16;

#[derive(Default)]
struct Channel {
    /// The host whose memory it is touching.
    host: Option<usize>,
    list: heapless::Vec<Piece, MOST_PIECES>,
}

pub(super) struct Mover<B> {
    pub(super) board: B,
    limits: DmaLimits,
    channels: [Channel; 2],
    /// A bit for each host whose list has failed.
    failed: u128,
}

impl<B: Dma + Cache> Mover<B> {
    pub(super) fn new(board: B) -> Self {
        let DmaLimits { align, pieces, shortest } = board.limits();
        let (align, shortest) = (align.max(1), shortest.max(1));
        let limits = DmaLimits { align, pieces: pieces.clamp(1, MOST_PIECES), shortest };
        Self { board, limits, channels: Default::default(), failed: 0 }
    }

    pub(super) fn most_pieces(&self) -> usize {
        self.limits.pieces
    }

    pub(super) fn is_short(&self, len: usize) -> bool {
        len < self.limits.shortest
    }

    /// The bytes at the start of a piece that the engine cannot take, and how many it then can.
    pub(super) fn split(&self, Piece { to, from }: Piece) -> (usize, usize) {
        let [head, other] =
            [to, from].map(|it| it.as_ptr().addr().wrapping_neg() % self.limits.align);
        let len = from.skip(head).len() / self.limits.align * self.limits.align;
        if head == other && len > 0 { (head, len) } else { (from.len(), 0) }
    }

    /// Starts copying on an idle channel, and says whether that has succeeded already.
    pub(super) fn start(
        &mut self,
        way: Way,
        host: usize,
        pieces: impl Iterator<Item = Piece>,
    ) -> bool {
        self.channels[way as usize].list.clear();
        for piece @ Piece { to, from } in pieces {
            let (head, len) = self.split(piece);
            to.copy_from(from.take(head));
            to.skip(head + len).copy_from(from.skip(head + len));
            let [to, from] = [to, from].map(|it| it.skip(head).take(len));
            if len > 0 {
                // A changed line of the destination could be written back over what arrives.
                self.board.clean(if way == Way::ToHost { from } else { to });
                self.channels[way as usize].list.extend([Piece { to, from }]);
            }
        }
        let channel = &mut self.channels[way as usize];
        if channel.list.is_empty() {
            return true;
        }
        channel.host = Some(host);
        self.board.start(way, &channel.list);
        self.poll(way) && !self.has_failed(host)
    }

    /// Whether the channel's list has ended since this was last asked.
    pub(super) fn poll(&mut self, way: Way) -> bool {
        let channel = &mut self.channels[way as usize];
        let Some(host) = channel.host else { return false };
        let Poll::Ready(outcome) = self.board.poll(way) else { return false };
        if way == Way::FromHost {
            channel.list.iter().for_each(|piece| self.board.invalidate(piece.to));
        }
        channel.host = None;
        self.failed |= u128::from(outcome.is_err()) << host;
        true
    }

    pub(super) fn is_running(&self, way: Way) -> bool {
        self.channels[way as usize].host.is_some()
    }

    pub(super) fn is_touching(&self, host: usize) -> bool {
        self.channels.iter().any(|channel| channel.host == Some(host))
    }

    pub(super) fn has_failed(&self, host: usize) -> bool {
        self.failed >> host & 1 == 1
    }

    pub(super) fn forgive(&mut self, host: usize) {
        self.failed &= !(1 << host);
    }
}
