//! How a leader and a listener begin a measurement.
//!
//! The leader sends an invitation to the listener's lasting endpoint. The listener answers with a
//! hello from a fresh one, or with the reason that it cannot.

use selvedge::{Address, Completion, Config, Endpoint, PeerId, Request};
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use super::process::{self, Cores};
use super::side::{Side, Tag};
use super::timing::take_part;
use crate::cli::Bench;
use crate::{Result, say};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const MESSAGE_BYTES: usize = 1024;

#[derive(Serialize, Deserialize)]
struct Invitation {
    version: String,
    leader: String,
    plan: Plan,
}

/// Adds the process that listens at `address` to the leader's peers.
pub fn invite(side: &mut Side, address: &Address) -> Result {
    let endpoint = &mut side.endpoint;
    let leader = endpoint.address().to_string();
    let invitation = Invitation { version: VERSION.into(), leader, plan: side.plan };
    let listener = endpoint.add_peer(address)?;
    endpoint.send(listener, Tag::Plan as u64, &serde_json::to_vec(&invitation)?)?;

    let answer = |from, tag: Tag| Request::receive(from, vec![0; MESSAGE_BYTES]).tag(tag as u64);
    let refusal = endpoint.post(answer(listener, Tag::Refusal))?;
    endpoint.post(answer(PeerId::ANY, Tag::Hello))?;
    let patience = side.config.timeouts.connect;
    let first = endpoint.wait(Some(patience)).ok_or_else(|| {
        format!("no answer within {patience:?}: is that `selvedge bench --listen`, and is it free?")
    })?;
    first.result()?;
    if first.op == refusal {
        return Err(format!("the other process refused: {}", text_of(&first)).into());
    }
    side.peers.push(first.peer);
    endpoint.remove_peer(listener)?;
    endpoint.wait_for(refusal)?;
    Ok(())
}

fn text_of(message: &Completion) -> String {
    let bytes = message.buffer.as_ref().and_then(|buffer| buffer.as_slice()).unwrap_or_default();
    String::from_utf8_lossy(&bytes[..message.len]).into()
}

/// Prints an address, and serves whoever comes to it.
pub fn listen(args: &Bench, config: &Config, name: Option<Address>, cores: &Cores) -> Result {
    if args.child {
        process::end_with_parent()?;
    }
    let door = match &name {
        Some(name) => Endpoint::listen(config, name)?,
        None => Endpoint::with_config(config)?,
    };
    let address = name.unwrap_or(door.address()).to_string();
    match args.json {
        true => say(serde_json::json!({ "address": address }))?,
        false => say(address)?,
    }
    if !args.child {
        eprintln!("Listening. Give that address to `selvedge bench --connect`; stop with Ctrl-C.");
    }
    serve(door, config, cores)
}

/// Serves in a thread, for as long as this process lasts, and returns the address.
pub fn listen_in_thread(config: &Config, cores: &Cores) -> Result<Address> {
    let (door, config, cores) = (Endpoint::with_config(config)?, config.clone(), cores.clone());
    let address = door.address();
    std::thread::Builder::new().spawn(move || {
        if let Err(error) = serve(door, &config, &cores) {
            eprintln!("error in the listening thread: {error}");
        }
    })?;
    Ok(address)
}

/// Serves one measurement after another. One that fails is reported, and the next is served.
fn serve(mut door: Endpoint, config: &Config, cores: &Cores) -> Result {
    loop {
        let receive = Request::receive(PeerId::ANY, vec![0; MESSAGE_BYTES]);
        let message = door.call(receive.tag(Tag::Plan as u64))?;
        match accept(&message, config, cores) {
            Ok(mut side) => {
                // Said before the endpoint closes, which the leader takes as its cue to end us.
                if let Err(error) = take_part(&mut side) {
                    eprintln!("error in the listening process: {error}");
                }
                // The leader has hung up on this endpoint, and may be forgotten already.
                let _ = door.remove_peer(message.peer);
            }
            Err(error) => {
                let reason = error.to_string();
                if door.send(message.peer, Tag::Refusal as u64, reason.as_bytes()).is_err() {
                    eprintln!("error in the listening process: {reason}");
                }
            }
        }
    }
}

fn accept(message: &Completion, config: &Config, cores: &Cores) -> Result<Side> {
    message.result()?;
    let invitation = serde_json::from_str::<Invitation>(&text_of(message)).ok();
    let invitation = invitation
        .filter(|invitation| invitation.version == VERSION)
        .ok_or_else(|| format!("it takes requests only from `selvedge bench` {VERSION}"))?;
    let mut side = Side::open(invitation.plan.checked()?, config, false, cores)?;
    let leader = side.endpoint.add_peer(&invitation.leader.parse()?)?;
    side.endpoint.send(leader, Tag::Hello as u64, &[])?;
    side.peers.push(leader);
    Ok(side)
}
