//! Two processes bounce a message: this one, and a copy of it that it starts.

use selvedge::{Endpoint, PeerId};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut endpoint = Endpoint::open()?;
    let mut text = [0; 4];
    if let Some(address) = std::env::args().nth(1) {
        let parent = endpoint.add_peer(&address.parse()?)?;
        endpoint.send(parent, 1, b"ping")?;
        endpoint.receive(parent, 2, &mut text)?;
    } else {
        let mut command = std::process::Command::new(std::env::current_exe()?);
        let mut child = command.arg(endpoint.address().to_string()).spawn()?;
        let message = endpoint.receive(PeerId::ANY, 1, &mut text)?;
        endpoint.send(message.peer, 2, b"pong")?;
        child.wait()?;
    }
    println!("got {}", String::from_utf8_lossy(&text));
    Ok(())
}
