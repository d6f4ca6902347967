use selvedge::{Awaited, Config, Endpoint, PeerId, Request};

fn main() -> selvedge::Result<()> {
    let mut endpoint = Endpoint::with_config(&Config::from_env()?.with("transports", "shm")?)?;
    endpoint.post(Request::receive(PeerId::ANY, vec![0; 64]).tag(7))?;

    assert!(endpoint.pending().all(|pending| pending.waits_for == Awaited::Message));
    let line = "receive of 64 bytes from any peer, tag 0x7: waits for a matching message";
    assert!(endpoint.dump().contains(line));
    Ok(())
}
