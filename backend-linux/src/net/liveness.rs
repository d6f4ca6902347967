//! Telling a silent host from a busy process, on a TCP connection.
//!
//! The peer's kernel answers keep-alive and window probes whatever its process is doing, so only
//! unanswered packets count. `TCP_USER_TIMEOUT` also counts a full window, and so serves only
//! during the handshake, which cannot fill one.

use std::io;
use std::mem::offset_of;
use std::time::Duration;

use libc::{IPPROTO_TCP, SOL_SOCKET, tcp_info};

use super::Socket;

/// Caps the back-off of retransmissions and window probes. New in Linux 6.15.
const TCP_RTO_MAX_MS: i32 = 44;

/// Makes the kernel break the connection when it is idle and the host silent for `timeout`.
pub(super) fn keep_alive(socket: &Socket, timeout: Duration) -> io::Result<()> {
    let seconds = timeout.as_secs().clamp(2, 32_767) as i32;
    // Many probes, so that a lossy network does not pass for a dead one.
    let (idle, interval) = ((seconds / 3).max(1), (seconds / 30).max(1));
    socket.set_option(IPPROTO_TCP, libc::TCP_KEEPIDLE, idle)?;
    socket.set_option(IPPROTO_TCP, libc::TCP_KEEPINTVL, interval)?;
    socket.set_option(IPPROTO_TCP, libc::TCP_KEEPCNT, (seconds - idle) / interval)?;
    // An older kernel only takes longer to notice a silence behind a full window.
    let _ = socket.set_option(IPPROTO_TCP, TCP_RTO_MAX_MS, (seconds * 125).clamp(1000, 120_000));
    socket.set_option(SOL_SOCKET, libc::SO_KEEPALIVE, 1)
}

/// Makes the kernel break the connection when anything sent waits for longer than `timeout`.
pub(super) fn limit_waiting(socket: &Socket, timeout: Option<Duration>) -> io::Result<()> {
    let millis = timeout.map_or(0, |timeout| timeout.as_millis().clamp(1, i32::MAX as u128));
    socket.set_option(IPPROTO_TCP, libc::TCP_USER_TIMEOUT, millis as i32)
}

/// What the kernel knows of a connection.
pub(crate) struct Vitals([u8; 184]);

/// Where `tcp_info` has figures that the `libc` crate leaves out. All are there since Linux 4.10.
const BYTES_ACKED: usize = 120;
const BUSY_TIME: usize = 168;
const WINDOW_LIMITED_TIME: usize = 176;

impl Vitals {
    pub(crate) fn of(socket: &Socket) -> Self {
        let mut info = [0; 184];
        let _ = socket.option_bytes(IPPROTO_TCP, libc::TCP_INFO, &mut info);
        Self(info)
    }

    fn word(&self, at: usize) -> u32 {
        u32::from_ne_bytes(std::array::from_fn(|i| self.0[at + i]))
    }

    fn long(&self, at: usize) -> u64 {
        u64::from_ne_bytes(std::array::from_fn(|i| self.0[at + i]))
    }

    /// For how long the host has ignored output, if it does. Keep-alive is off while output waits,
    /// so the owner of a socket must ask this from time to time.
    pub(crate) fn silence(&self) -> Option<Duration> {
        let quiet = self
            .word(offset_of!(tcp_info, tcpi_last_ack_recv))
            .min(self.word(offset_of!(tcp_info, tcpi_last_data_recv)));
        // Window probes may be further apart than the timeout, so quiet alone proves nothing.
        let is_ignored = self.0[offset_of!(tcp_info, tcpi_retransmits)] >= 2
            || self.0[offset_of!(tcp_info, tcpi_probes)] >= 3;
        is_ignored.then(|| Duration::from_millis(quiet.into()))
    }

    /// How many segments the kernel has sent again.
    pub(crate) fn retransmissions(&self) -> u32 {
        self.word(offset_of!(tcp_info, tcpi_total_retrans))
    }

    /// The bytes that the path has carried in a microsecond, while the path was what held them up.
    /// The kernel counts that time in ticks, so a new connection is taken to be at 0.5 Gbit/s.
    pub(crate) fn speed(&self) -> f64 {
        let busy = self.long(BUSY_TIME).saturating_sub(self.long(WINDOW_LIMITED_TIME));
        (self.long(BYTES_ACKED) + 250_000) as f64 / (busy + 4_000) as f64
    }
}
