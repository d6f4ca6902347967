//! Whether the fabric carries a link's packets.
//!
//! A probe is an empty write, then a write and a read of one full packet. The first shows that
//! there is a path, and the others that its MTU is enough in each direction.

use std::time::Duration;

use selvedge_core::Loss;
use selvedge_linux::{os, report};

use super::connection::{Connection, Stage};
use super::verbs::Verbs;
use crate::ibv::Pad;
use crate::ibv::abi::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE};
use crate::srq::Piece;

/// What a side whose probe has failed writes to the socket: nothing crossed, or only short packets.
pub(super) const NO_PATH: u8 = b'N';
pub(super) const TOO_NARROW: u8 = b'M';
/// The device may wait for seconds before it repeats a lost packet. A later packet has the peer ask
/// for it at once, so a probe that has not ended is followed by a marker this often.
const NUDGE_EVERY: Duration = Duration::from_millis(500);
/// After this many, three seconds in all, the probe has failed.
const NUDGES: u8 = 5;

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
