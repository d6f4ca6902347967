use selvedge::{AsyncEndpoint, Config, Endpoint, Memory, PeerId, Registration, Rights};

#[tokio::main]
async fn main() -> selvedge::Result<()> {
    let config = Config::from_env()?.with("transports", "shm")?;
    let server = AsyncEndpoint::on_tokio(Endpoint::with_config(&config)?)?;
    let client = AsyncEndpoint::on_tokio(Endpoint::with_config(&config)?)?;
    let to_server = client.add_peer(&server.address())?;

    let (memory, how) = (Memory::new(64)?, Registration::new(Rights::WRITE));
    let (_, key) = server.with(|server| server.register(memory.clone(), how))?;
    let task = tokio::spawn(async move {
        client.write(to_server, key, 0, 42u64.to_le_bytes().to_vec()).await?;
        client.send(to_server, 7, b"written".to_vec()).await
    });

    let message = server.receive(PeerId::ANY, 7, vec![0; 64]).await?;
    assert_eq!((message.bytes(), memory.read_u64(0)), (Some(&b"written"[..]), 42));
    task.await.unwrap()?;
    Ok(())
}
