//! The steps of a connection taken one at a time, to find the one that fails.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use selvedge_core::Address;
use selvedge_core::address::Life;
use selvedge_core::link::handshake::{Channel, Identity, JobKey, PARAMETER_BYTES};

use super::exchange::{Broken, Exchange};
use crate::net::{Role, Trusted, destinations, worth_dialling};

/// A step of a connection over TCP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// The address names a listener.
    Address,
    /// The peer's host accepts a connection.
    Connect(SocketAddr),
    /// The peer's process answers, in this protocol and in a common wire version.
    Greeting,
    /// The two sides hold the same token or job key.
    Secret,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address => f.write_str("find a TCP port in the address"),
            Self::Connect(to) => write!(f, "connect to {to}"),
            Self::Greeting => f.write_str("exchange greetings"),
            Self::Secret => f.write_str("check the token or job key"),
        }
    }
}

/// The step that failed, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The step.
    pub step: Step,
    /// The cause, in words.
    pub cause: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.step, self.cause)
    }
}

impl std::error::Error for Failure {}

/// Makes one attempt to connect to the listener of `role` at `address`, and tells `passed` of
/// each step that succeeds and its time, at whichever of its IP addresses gets furthest. It blocks for at most `timeout`, and hangs up before it is admitted,
/// so the peer's program sees nothing of it.
pub fn probe(
    role: Role,
    address: &Address,
    job_key: Option<JobKey>,
    timeout: Duration,
    passed: impl FnMut((Step, Duration)),
) -> Result<(), Failure> {
    let places = destinations(role, address).map_err(|why| fail(Step::Address, &why))?;
    let places = worth_dialling(places, &Trusted::default());
    let (share, mut best) = (timeout / places.len().max(1) as u32, None::<(Vec<_>, _)>);
    for to in places {
        let (mut steps, mut since) = (Vec::new(), Instant::now());
        let result = probe_at(to, address, job_key, share, |step| {
            steps.push((step, std::mem::replace(&mut since, Instant::now()).elapsed()))
        });
        let is_done = result.is_ok();
        best = best.filter(|(most, _)| most.len() >= steps.len()).or(Some((steps, result)));
        if is_done {
            break;
        }
    }
    let (steps, result) = best.ok_or(fail(Step::Address, &"it has no IP address"))?;
    steps.into_iter().for_each(passed);
    result
}

fn fail(step: Step, cause: &dyn fmt::Display) -> Failure {
    Failure { step, cause: cause.to_string() }
}

fn probe_at(
    to: SocketAddr,
    address: &Address,
    job_key: Option<JobKey>,
    timeout: Duration,
    mut passed: impl FnMut(Step),
) -> Result<(), Failure> {
    use selvedge_core::Loss::Refused;
    let began = Instant::now();
    let left = || timeout.saturating_sub(began.elapsed());
    let identity = Identity { life: Life::new(1, [0; 16]), well_known: None, job_key };
    let side = (&identity, Channel::UNKNOWN, &Trusted::default());
    let connected = Exchange::dial(side, address, to, timeout, false).and_then(|exchange| {
        while !exchange.is_connected()? {
            wait(&exchange, libc::POLLOUT, left(), "no answer: check the route and firewalls")?;
        }
        Ok(exchange)
    });
    let mut exchange = connected.map_err(|broken| match broken {
        Broken::Io(_) => fail(Step::Connect(to), &broken),
        _ => fail(Step::Secret, &broken),
    })?;
    passed(Step::Connect(to));

    let mut greet = || -> Result<(), Broken> {
        exchange.reply(&[0; PARAMETER_BYTES])?;
        while exchange.hear()?.is_none() {
            let why = "no answer: the process is busy or stopped, or is another program";
            wait(&exchange, libc::POLLIN, left(), why)?;
        }
        Ok(())
    };
    let greeted = greet();
    if let Some(broken) = greeted.as_ref().err().filter(|broken| broken.loss() != Refused) {
        return Err(fail(Step::Greeting, broken));
    }
    passed(Step::Greeting);
    greeted.map_err(|broken| fail(Step::Secret, &broken))?;
    passed(Step::Secret);
    Ok(())
}

fn wait(exchange: &Exchange, events: i16, left: Duration, why: &str) -> io::Result<()> {
    if left.is_zero() {
        return Err(io::Error::other(why));
    }
    let mut entry = libc::pollfd { fd: exchange.socket.as_raw_fd(), events, revents: 0 };
    // SAFETY: `entry` is valid for the call.
    unsafe { libc::poll(&mut entry, 1, left.as_millis().clamp(1, 1000) as i32) };
    Ok(())
}
