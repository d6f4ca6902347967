//! Whether the fabric carries a link's packets, and the paths on which it did not.
//!
//! A probe is an empty write, then a write and a read of one full packet. The first shows that
//! there is a path, and the others that its MTU is enough in each direction.

use std::collections::HashMap;
use std::time::Duration;

use selvedge_core::Loss;
use selvedge_linux::{os, report};

use super::Verbs;
use super::connection::{Connection, Stage};
use crate::ibv::abi::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE};
use crate::ibv::{Pad, Path, Port};
use crate::srq::Piece;

/// What a side whose probe has failed writes to the socket: nothing crossed, or only short packets.
pub(super) const NO_PATH: u8 = b'N';
pub(super) const TOO_NARROW: u8 = b'M';
/// The device may wait for seconds before it repeats a lost packet. A later packet has the peer ask
/// for it at once, so a probe that has not ended is followed by a marker this often.
const NUDGE_EVERY: Duration = Duration::from_millis(500);
/// After this many, three seconds in all, the probe has failed.
const NUDGES: u8 = 5;
/// How long a path that has failed is passed over, in nanoseconds. It doubles with each failure.
const FIRST_REST: u64 = 30_000_000_000;
const MOST_DOUBLINGS: u32 = 7;
const MOST_PATHS: usize = 1 << 16;

/// The paths from this side's port that have failed.
#[derive(Default)]
pub(super) struct BadPaths {
    from: Port,
    /// How often each has failed, and when it may be tried again.
    paths: HashMap<Path, (u32, u64)>,
}

impl BadPaths {
    /// Notes a failure. True for the path's first.
    pub fn add(&mut self, from: &Port, path: Path, now: u64) -> bool {
        if self.from != *from || self.paths.len() >= MOST_PATHS {
            *self = Self { from: *from, ..Self::default() };
        }
        let (failures, until) = self.paths.entry(path).or_default();
        // Links that were probing together count as one.
        if now < *until {
            return false;
        }
        *until = now.saturating_add(FIRST_REST << (*failures).min(MOST_DOUBLINGS));
        *failures += 1;
        *failures == 1
    }

    pub fn has(&self, from: &Port, path: &Path, now: u64) -> bool {
        self.from == *from && self.paths.get(path).is_some_and(|&(_, until)| now < until)
    }

    pub fn forget(&mut self, path: &Path) {
        self.paths.remove(path);
    }
}

impl Verbs {
    pub(super) fn start_probe(&mut self, number: u32) {
        self.nudge(number, 0);
        let Connection { path, pad_key, .. } = self.connections[number];
        let lkey = self.pad.registration.local_key;
        let packet = Piece { addr: Pad::ADDRESS, length: path.packet_bytes as u32, lkey };
        // Zero is no key.
        if pad_key != 0 {
            for opcode in [IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ] {
                self.post_access(number, opcode, packet, (Pad::ADDRESS, pad_key));
            }
        }
    }

    /// Follows the probe with one more marker, or gives up.
    pub(super) fn nudge(&mut self, number: u32, nudges: u8) {
        if nudges > NUDGES {
            return self.fail_probe(number);
        }
        self.enter(number, Stage::Probing(nudges), Some(NUDGE_EVERY));
        self.post_marker(number);
    }

    /// This side's probe has failed. Telling the peer spares it the rest of its own, and from
    /// taking the hang-up for a death.
    pub(super) fn fail_probe(&mut self, number: u32) {
        let Connection { sends, socket, .. } = &self.connections[number];
        let verdict = if sends.has_passed(1) { TOO_NARROW } else { NO_PATH };
        socket.as_ref().map(|socket| socket.send(&[verdict]));
        self.give_up_path(number, verdict);
    }

    /// Ends a link. If it never opened, its dialler tries another transport.
    pub(super) fn give_up_path(&mut self, number: u32, verdict: u8) {
        let Connection { pair, path, address, .. } = &self.connections[number];
        if self.bad_paths.add(pair.port(), *path, os::now()) {
            let (device, bytes) = (&self.device, path.packet_bytes);
            let cause = match verdict == TOO_NARROW {
                true => format!(
                    "the path drops packets of {bytes} bytes. Raise the switches' MTU, or lower \
                     SELVEDGE_VERBS_MTU"
                ),
                false => "no packet crosses the fabric. Check SELVEDGE_VERBS_DEVICE and \
                          SELVEDGE_VERBS_GID_INDEX on both sides, or leave verbs out of \
                          SELVEDGE_TRANSPORTS"
                    .into(),
            };
            report!(
                "{address:?} answers on TCP but not through {device}, so links to its port get the \
                 next transport, if there is one: {cause}"
            );
            // An interface's new MTU comes with no event.
            self.device.query_port();
        }
        self.stop(number, Loss::NoRoute);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_rests_for_longer_after_each_failure_and_is_news_once() {
        let (mut bad, port, path) = (BadPaths::default(), Port::default(), Path::default());
        assert!(bad.add(&port, path, 0) && !bad.add(&port, path, 1));
        assert!(bad.has(&port, &path, FIRST_REST - 1) && !bad.has(&port, &path, FIRST_REST));
        assert!(!bad.add(&port, path, FIRST_REST));
        assert!(
            bad.has(&port, &path, 3 * FIRST_REST - 1) && !bad.has(&port, &path, 3 * FIRST_REST)
        );
    }

    #[test]
    fn a_change_at_either_end_is_a_new_path() {
        let (mut bad, port, path) = (BadPaths::default(), Port::default(), Path::default());
        bad.add(&port, path, 0);
        let (mut moved, mut narrower) = (port, path);
        (moved.lid, narrower.packet_bytes) = (9, 1024);
        assert!(!bad.has(&moved, &path, 0) && !bad.has(&port, &narrower, 0));
    }
}
