use selvedge::{Config, Endpoint, Memory, Registration, Rights};

fn main() -> selvedge::Result<()> {
    let mut endpoint = Endpoint::with_config(&Config::from_env()?.with("transports", "shm")?)?;
    let own = endpoint.add_peer(&endpoint.address())?;
    let memory = Memory::new(64)?;
    let (_, key) = endpoint.register(memory.clone(), Registration::new(Rights::all()))?;

    endpoint.write(own, key, 8, &40u64.to_le_bytes())?;
    assert_eq!(endpoint.fetch_add(own, key, 8, 2)?, 40);
    assert_eq!(memory.read_u64(8), 42);
    Ok(())
}
