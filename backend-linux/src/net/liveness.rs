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

/// Whether the host has ignored output for `timeout`. Keep-alive is off while output waits, so
/// the owner of a socket must ask this from time to time.
pub(crate) fn is_silent(socket: &Socket, timeout: Duration) -> bool {
    let mut info = [0; size_of::<tcp_info>()];
    if socket.option_bytes(IPPROTO_TCP, libc::TCP_INFO, &mut info).is_err() {
        return false;
    }
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|i| info[at + i]));
    let quiet = word(offset_of!(tcp_info, tcpi_last_ack_recv))
        .min(word(offset_of!(tcp_info, tcpi_last_data_recv)));
    // Window probes may be further apart than the timeout, so quiet alone proves nothing.
    let ignored = info[offset_of!(tcp_info, tcpi_retransmits)] >= 2
        || info[offset_of!(tcp_info, tcpi_probes)] >= 3;
    ignored && Duration::from_millis(quiet.into()) >= timeout
}

/// How many segments the kernel has sent again.
pub(crate) fn retransmissions(socket: &Socket) -> u32 {
    let mut info = [0; size_of::<tcp_info>()];
    let _ = socket.option_bytes(IPPROTO_TCP, libc::TCP_INFO, &mut info);
    u32::from_ne_bytes(std::array::from_fn(|i| info[offset_of!(tcp_info, tcpi_total_retrans) + i]))
}
