use selvedge::{AsyncEndpoint, Config, Endpoint, Level, Request};

#[tokio::main]
async fn main() -> selvedge::Result<()> {
    let config = Config::from_env()?.with("transports", "shm")?;
    let endpoint = AsyncEndpoint::on_tokio(Endpoint::with_config(&config)?)?;
    let own = endpoint.add_peer(&endpoint.address())?;

    let first = endpoint.post(Request::receive(own, vec![0; 8]))?;
    let second = endpoint.post(Request::receive(own, vec![0; 8]))?;
    for text in ["one", "two"] {
        endpoint.call(Request::send(own, text.as_bytes()).level(Level::Matched)).await?;
    }
    drop(first);
    assert_eq!(second.await.bytes(), Some(&b"one"[..]));
    let third = endpoint.call(Request::receive(own, vec![0; 8])).await?;
    assert_eq!(third.bytes(), Some(&b"two"[..]));
    Ok(())
}
