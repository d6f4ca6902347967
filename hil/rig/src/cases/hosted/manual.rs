use selvedge::hosted::Endpoint;
use selvedge::{PeerId, Request, Trigger};

fn main() -> selvedge::Result<()> {
    // Each is usually in a process of its own, on any card.
    let (mut server, mut client) = (Endpoint::open()?, Endpoint::open()?);
    let to_client = server.add_peer(&client.address())?;
    let to_server = client.add_peer(&server.address())?;

    // The card sends the message back once it has come. The server need not run meanwhile.
    let (memory, came) = (server.memory(5)?, server.open_counter()?);
    server.post(Request::receive(PeerId::ANY, memory.clone()).tag(1).raise(came))?;
    server.post(Request::send(to_client, memory).tag(2).after(Trigger::at(came, 1)))?;

    let mut text = [0; 5];
    client.send(to_server, 1, b"hello")?;
    client.receive(to_server, 2, &mut text)?;
    assert_eq!(&text, b"hello");
    Ok(())
}
