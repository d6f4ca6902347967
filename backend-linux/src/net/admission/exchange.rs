//! A handshake on a stream: whole greetings in and out, and notices of refusal.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use selvedge_core::link::connector::Setback;
use selvedge_core::link::handshake::{
    Channel, GREETING_BYTES, Greeting, Handshake, Identity, MAGIC, Next, Parameters, Refusal,
};
use selvedge_core::{Address, Loss};

use crate::net::{Kind, Socket, Trusted, liveness, owner};
use crate::os;

/// Starts a notice, which has the length of a greeting. It is not sealed, since the two sides may
/// share no secret; whoever could forge it could as well reset the connection.
const NOTICE: [u8; 4] = *b"SLVN";
/// What a notice's fifth byte stands for. `None` asks the dialler to try again.
const NOTICES: [Option<Loss>; 8] = [
    None,
    Some(Loss::PeerFailed),
    Some(Loss::Refused),
    Some(Loss::Version),
    Some(Loss::HungUp),
    Some(Loss::TooManyPeers),
    Some(Loss::PeerNoDescriptors),
    Some(Loss::PeerNoMemory),
];

/// Why an exchange cannot go on.
#[derive(Debug)]
pub(super) enum Broken {
    /// This side refuses what the other said.
    Refused(Refusal),
    /// The listener refused this side for good.
    TurnedAway(Loss),
    /// The listener asks for another attempt.
    Again,
    /// The listener keeps its own attempt, which has crossed this one.
    Yielded,
    /// The connection failed or ended.
    Io(io::Error),
}

impl Broken {
    pub(super) fn loss(&self) -> Loss {
        match self {
            Self::Refused(refusal) => (*refusal).into(),
            Self::TurnedAway(loss) => *loss,
            Self::Io(error) if error.raw_os_error().is_some() => os::loss_of(error),
            Self::Again | Self::Yielded | Self::Io(_) => Loss::HungUp,
        }
    }

    /// What it means for a dial.
    pub(super) fn setback(&self) -> Setback {
        match (self, self.loss()) {
            (Self::Again, _) => Setback::Busy,
            (Self::Yielded, _) => Setback::Yielded,
            (Self::Io(error), loss @ (Loss::HungUp | Loss::Silent | Loss::NoRoute)) => {
                match error.raw_os_error() {
                    None
                    | Some(libc::ECONNRESET | libc::EPIPE | libc::ENOTCONN | libc::ECONNABORTED) => {
                        Setback::Dropped(loss)
                    }
                    Some(libc::EHOSTUNREACH) => Setback::Obstructed(loss),
                    _ => Setback::Unreachable(loss),
                }
            }
            (_, loss) => Setback::Fatal(loss),
        }
    }
}

impl std::fmt::Display for Broken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::TurnedAway(Loss::HungUp) => f.write_str("another endpoint has its port now"),
            Self::TurnedAway(loss) => loss.fmt(f),
            Self::Again => f.write_str("it asked for another attempt"),
            Self::Yielded => f.write_str("it keeps its own attempt"),
            Self::Io(error) => error.fmt(f),
        }
    }
}

impl From<io::Error> for Broken {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

pub(super) struct Exchange {
    pub(super) socket: Socket,
    pub(super) handshake: Handshake,
    /// The other end.
    pub(super) peer: SocketAddr,
    greeting: Greeting,
    filled: usize,
    is_prompt: bool,
}

impl Exchange {
    /// Starts to connect, for at most `patience`. A `prompt` connection takes the hello at once,
    /// and the kernel sends it with no further call.
    pub(super) fn dial(
        (identity, channel, trusted): (&Identity, Channel, &Trusted),
        address: &Address,
        to: SocketAddr,
        patience: Duration,
        prompt: bool,
    ) -> Result<Self, Broken> {
        let handshake = Handshake::dial(identity, toward(to, channel), os::random()?, address);
        let mut handshake = handshake.map_err(Broken::Refused)?;
        let socket = Socket::new(Kind::Stream, to.ip())?;
        liveness::limit_waiting(&socket, Some(patience))?;
        // Should the kernel pick a port that a listener wants, this lets the listener have it too.
        socket.set_option(libc::SOL_SOCKET, libc::SO_REUSEADDR, 1)?;
        // Fast Open queues the first write even if the listener knows nothing of it.
        let enable = |name| socket.set_option(libc::IPPROTO_TCP, name, 1).is_ok();
        let is_prompt =
            prompt && enable(libc::TCP_FASTOPEN_NO_COOKIE) && enable(libc::TCP_FASTOPEN_CONNECT);
        socket.connect(to)?;
        // Dialling a free local port often enough connects the socket to itself.
        let own = socket.local_address()?;
        if own == to {
            return Err(io::Error::from_raw_os_error(libc::ECONNREFUSED).into());
        }
        handshake.trust(trusted.covers_path(own.ip(), to.ip()));
        Ok(Self {
            socket,
            handshake,
            peer: to,
            greeting: [0; GREETING_BYTES],
            filled: 0,
            is_prompt,
        })
    }

    pub(super) fn listen(
        identity: &Identity,
        socket: Socket,
        from: SocketAddr,
    ) -> io::Result<Self> {
        let handshake = Handshake::listen(identity, toward(from, Channel::UNKNOWN), os::random()?);
        let greeting = [0; GREETING_BYTES];
        Ok(Self { socket, handshake, peer: from, greeting, filled: 0, is_prompt: false })
    }

    /// Whether the connection that [`dial`](Self::dial) started takes the hello now.
    pub(super) fn is_connected(&self) -> io::Result<bool> {
        if self.is_prompt {
            return Ok(true);
        }
        match self.socket.send(&[]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Sets the options of a connection that is made.
    pub(super) fn configure(&self, liveness: Duration) -> io::Result<()> {
        self.socket.set_option(libc::IPPROTO_TCP, libc::TCP_NODELAY, 1)?;
        if self.socket.local_address()?.ip().is_loopback() {
            // Nothing is congested there, so a cleverer algorithm would only add to each packet.
            let _ = self.socket.set_option_to(libc::IPPROTO_TCP, libc::TCP_CONGESTION, b"reno");
        }
        // The other half is for finding the peer again.
        liveness::keep_alive(&self.socket, liveness / 2)?;
        liveness::limit_waiting(&self.socket, Some(liveness))
    }

    /// Takes the next greeting, if all of it has come. Reads nothing beyond it.
    pub(super) fn hear(&mut self) -> Result<Option<Next>, Broken> {
        self.filled += match self.socket.receive(&mut self.greeting[self.filled..]) {
            Ok(0) => return Err(io::Error::other("it hung up during the handshake").into()),
            Ok(count) => count,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let start = &self.greeting[..self.filled.min(MAGIC.len())];
        if !MAGIC.starts_with(start) && !NOTICE.starts_with(start) {
            return Err(Broken::Refused(Refusal::NotSelvedge));
        }
        if self.filled < GREETING_BYTES {
            return Ok(None);
        }
        self.filled = 0;
        if start == NOTICE {
            let notice = NOTICES.get(usize::from(self.greeting[NOTICE.len()]));
            return Err(notice.unwrap_or(&NOTICES[1]).map_or(Broken::Again, Broken::TurnedAway));
        }
        let is_same_user = || {
            let own = self.socket.local_address();
            own.is_ok_and(|own| owner::is_same_user(Kind::Stream, own, self.peer))
        };
        self.handshake.receive(&self.greeting, is_same_user).map(Some).map_err(Broken::Refused)
    }

    /// Sends the greeting that this side owes.
    pub(super) fn reply(&mut self, parameters: &Parameters) -> io::Result<()> {
        self.handshake.reply(parameters).map_or(Ok(()), |greeting| self.say(&greeting))
    }

    /// Tells the dialler that this side's own attempt is the one kept.
    pub(super) fn give_way(mut self) {
        // If this fails, the dialler sees the connection end and tries again.
        let _ = self.handshake.give_way().map(|greeting| self.say(&greeting));
    }

    /// Tells the dialler why it is dropped; without a loss, that it should try again.
    pub(super) fn turn_away(self, loss: Option<Loss>) {
        let (mut notice, loss) = ([0; GREETING_BYTES], loss.map(Loss::for_peer));
        notice[..NOTICE.len()].copy_from_slice(&NOTICE);
        notice[NOTICE.len()] = NOTICES.iter().position(|&known| known == loss).unwrap_or(1) as u8;
        let _ = self.say(&notice);
    }

    /// The socket, for a transport to use.
    pub(super) fn finish(self) -> io::Result<Socket> {
        liveness::limit_waiting(&self.socket, None).map(|()| self.socket)
    }

    /// A socket that has sent so little always has room for a greeting.
    fn say(&self, greeting: &Greeting) -> io::Result<()> {
        match self.socket.send(greeting)? {
            GREETING_BYTES => Ok(()),
            _ => Err(io::Error::from_raw_os_error(libc::ENOBUFS)),
        }
    }
}

fn toward(other: SocketAddr, channel: Channel) -> Channel {
    Channel { is_foreign: !other.ip().is_loopback(), ..channel }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_is_tried_again_however_the_socket_tells_of_it() {
        for code in [libc::ECONNRESET, libc::EPIPE, libc::ENOTCONN, libc::ECONNABORTED] {
            let broken = Broken::Io(io::Error::from_raw_os_error(code));
            assert_eq!(broken.setback(), Setback::Dropped(Loss::HungUp));
        }
    }
}
