//! `selvedge ping`: tries each transport in turn, as the library does, and shows every step.

use std::time::{Duration, Instant};

use selvedge::address::Form;
use selvedge::{
    Address, Config, Endpoint, ErrorKind, Key, PeerId, Range, Request, Route, TransportKind,
};
use selvedge_linux::net::{self, Role};

use crate::cli::Ping;
use crate::{Result, config_for, say};

/// Lets the library's own timeout, which knows the cause, end an attempt before ours does.
const MARGIN: Duration = Duration::from_millis(500);

pub fn run(args: &Ping) -> Result {
    let typed = args.address.parse::<Address>()?;
    let address = selvedge::resolve(&typed).map_err(|error| format!("{typed}: {error}"))?;
    let mut config = config_for(args.transport)?;
    config.timeouts.connect = Duration::from_secs_f64(args.timeout);
    config.timeouts.linger = Duration::ZERO;
    // This names each failure itself, and its read is meant to fail.
    config.log.get_or_insert(log::LevelFilter::Off);
    say(format_args!("{typed:?}"))?;

    let (kinds, mut failures) = (config.transports.clone(), Vec::new());
    // A port is found by a network, which hands one on this host over to shared memory.
    let is_port = !matches!(typed.form(), Form::Name(_)) && typed.life().is_none();
    let may_refer = is_port && kinds.len() > 1 && kinds.contains(&TransportKind::Shm);
    for &kind in kinds.iter().filter(|&&kind| !(may_refer && kind == TransportKind::Shm)) {
        config.transports = vec![kind];
        let mut steps = Steps { kind, since: Instant::now(), lines: Vec::new() };
        let outcome = attempt(&config, &address, may_refer, &mut steps);
        steps.lines.iter().try_for_each(say)?;
        match outcome {
            Ok(route) => {
                return say(format_args!("reached over {}, {}", route.transport, route.protection));
            }
            Err(failure) => {
                say(format_args!("  {kind:<5} FAILED {failure}"))?;
                failures.push((steps.lines.len(), format!("on {kind}, {failure}")));
            }
        }
    }
    // The transport that got furthest knows most about the cause.
    Err(failures.into_iter().max_by_key(|it| it.0).unwrap_or_default().1.into())
}

/// The steps that one transport has passed. They are printed later, to keep that out of their times.
struct Steps {
    kind: TransportKind,
    since: Instant,
    lines: Vec<String>,
}

impl Steps {
    fn passed(&mut self, step: impl std::fmt::Display, time: Duration) {
        self.lines.push(format!("  {:<5} ok     {step} ({time:.1?})", self.kind));
        self.since = Instant::now();
    }

    fn take<T>(&mut self, step: &str, result: Result<T>) -> Result<T> {
        let value = result.map_err(|cause| format!("cannot {step}: {cause}"))?;
        self.passed(step, self.since.elapsed());
        Ok(value)
    }
}

fn attempt(
    config: &Config,
    address: &Address,
    may_refer: bool,
    steps: &mut Steps,
) -> Result<Route> {
    let timeout = config.timeouts.connect;
    let opened = Endpoint::with_config(config).map_err(Into::into);
    let mut endpoint = steps.take("open an endpoint", opened)?;
    if steps.kind == TransportKind::Tcp {
        net::probe(Role::Tcp, address, config.key, timeout, |(step, time)| {
            steps.passed(step, time)
        })?;
    }
    if may_refer {
        let mut both = config.clone();
        both.transports.insert(0, TransportKind::Shm);
        endpoint = Endpoint::with_config(&both)?;
    }
    let peer = endpoint.add_peer(address)?;
    for step in ["connect and be admitted", "make a round trip"] {
        steps.take(step, round_trip(&mut endpoint, peer, timeout + MARGIN))?;
    }
    Ok(endpoint.route(peer).ok_or("it has hung up")?)
}

/// An empty read, which the peer's engine answers with no message for its program.
fn round_trip(endpoint: &mut Endpoint, peer: PeerId, timeout: Duration) -> Result {
    let nothing = [Range { key: Key(u64::MAX), address: 0, len: 0 }];
    endpoint.post(Request::read(peer, &nothing, Vec::<u8>::new()))?;
    let silence = "no answer: the process is busy or stopped, or a firewall drops the traffic";
    match endpoint.wait(Some(timeout)).ok_or(silence)?.status {
        Ok(()) | Err(ErrorKind::UnknownKey | ErrorKind::AccessDenied) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
