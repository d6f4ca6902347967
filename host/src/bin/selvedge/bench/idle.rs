//! Peers that connect, say one word, and then stay silent.

use selvedge::{Binding, Config, Domain, Inject, Level, PeerId, Request};

use super::side::{Side, Tag};
use crate::Result;
use crate::cli::Test;

/// Connects the idle peers that the plan asks for. They stay for as long as their domains do.
pub fn connect(side: &mut Side) -> Result<Vec<Domain>> {
    let mut domains = Vec::new();
    if side.plan.test == Test::Crowd {
        domains.push(gather(side, &side.config.clone(), side.plan.size)?);
    }
    if side.plan.conditions.idle_tcp {
        domains.push(gather(side, &side.config.clone().with("transports", "tcp")?, 1)?);
    }
    Ok(domains)
}

fn gather(side: &mut Side, config: &Config, count: usize) -> Result<Domain> {
    let mut config = config.clone();
    config.limits.objects = config.limits.objects.max(count as u32);
    let mut domain = Domain::new(&config)?;
    let (table, queue) = (domain.open_address_table()?, domain.open_completion_queue()?);
    let host = domain.add_peer(table, &side.endpoint.address())?;

    for _ in 0..count {
        let endpoint = domain.open_endpoint()?;
        domain.bind(endpoint, Binding::Peers(table))?;
        domain.bind(endpoint, Binding::SendCompletions(queue))?;
        domain.bind(endpoint, Binding::ReceiveCompletions(queue))?;
        domain.enable(endpoint)?;
        let hello = Request::send(host, Inject(&[])).level(Level::Delivered);
        domain.post(endpoint, hello.tag(Tag::Hello as u64))?;
        let hello = Request::receive(PeerId::ANY, Vec::<u8>::new()).tag(Tag::Hello as u64);
        let hello = side.endpoint.post(hello)?;
        let sent = loop {
            side.endpoint.progress();
            if let Some(sent) = domain.poll(queue) {
                break sent;
            }
        };
        sent.result()?;
        side.endpoint.wait_for(hello)?.result()?;
    }
    Ok(domain)
}
