use selvedge::{Config, Endpoint, PeerId};

fn main() -> selvedge::Result<()> {
    let mut endpoint = Endpoint::with_config(&Config::from_env()?.with("transports", "shm")?)?;
    let own = endpoint.add_peer(&endpoint.address())?;
    endpoint.send(own, 7, b"hello")?;
    endpoint.receive(own, 7, &mut [0; 8])?;

    let figures = endpoint.statistics(PeerId::ANY)?;
    assert_eq!((figures.outgoing.eager.count, figures.incoming.total().bytes), (1, 5));
    assert_eq!(endpoint.route(own).unwrap().transport, "shm");
    Ok(())
}
