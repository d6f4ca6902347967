use selvedge::{Config, Endpoint, PeerId, Request};

fn main() -> selvedge::Result<()> {
    let mut endpoint = Endpoint::with_config(&Config::from_env()?.with("transports", "shm")?)?;
    let own = endpoint.add_peer(&endpoint.address())?;
    let receive = endpoint.post(Request::receive(PeerId::ANY, vec![0; 64]).tag(0x10).ignore(0xf))?;
    endpoint.post(Request::send(own, b"hello".to_vec()).tag(0x17).data(42).silent())?;

    let message = endpoint.wait_for(receive)?;
    message.result()?;
    assert_eq!((message.tag, message.data, message.len), (0x17, 42, 5));
    Ok(())
}
