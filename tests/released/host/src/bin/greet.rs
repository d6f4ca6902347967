//! The host's side of `docs/porting.md`: it sends the card a message, and prints the answer.

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let address = std::env::args().nth(1).context("give the card's IP:PORT")?;
    let mut endpoint = selvedge::Endpoint::open()?;
    let card = endpoint.add_peer(&address.parse()?)?;
    endpoint.send(card, 7, b"hello")?;
    let mut answer = [0; 64];
    let len = endpoint.receive(card, 8, &mut answer)?.len;
    println!("the card says: {}", String::from_utf8_lossy(&answer[..len]));
    Ok(())
}
