use selvedge::{Config, Endpoint, PeerId};

fn main() -> selvedge::Result<()> {
    let config = Config::from_env()?.with("transports", "shm")?;
    let (mut alice, mut bob) = (Endpoint::with_config(&config)?, Endpoint::with_config(&config)?);

    let to_bob = alice.add_peer(&bob.address())?;
    alice.send(to_bob, 7, b"hello")?;

    let mut text = [0; 16];
    let message = bob.receive(PeerId::ANY, 7, &mut text)?;
    assert_eq!(&text[..message.len], b"hello");
    Ok(())
}
