use std::thread;
use std::time::Duration;

use selvedge::{Config, Endpoint, PeerId, Request};

const QUESTION: u64 = 1;
const ANSWER: u64 = 2;

fn serve_one(endpoint: &mut Endpoint) -> selvedge::Result<()> {
    let mut text = [0; 64];
    let question = endpoint.receive(PeerId::ANY, QUESTION, &mut text)?;
    endpoint.send(question.peer, ANSWER, &text[..question.len].to_ascii_uppercase())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = Config::from_env()?.with("transports", "shm")?;
    let name = format!("name:shout-{}", std::process::id()).parse()?;
    let mut listener = Endpoint::listen(&config, &name)?;
    let serving = thread::spawn(move || serve_one(&mut listener));

    let mut client = Endpoint::with_config(&config)?;
    let server = client.add_peer(&name)?;
    // Posted first, so that the answer goes straight to its buffer.
    let receive = Request::receive(server, vec![0; 64]).tag(ANSWER);
    let receive = client.post(receive.timeout(Duration::from_secs(60)))?;
    client.send(server, QUESTION, b"hello")?;

    let answer = client.wait_for(receive)?.checked()?;
    assert_eq!(answer.bytes(), Some(&b"HELLO"[..]));
    Ok(serving.join().expect("the server panicked")?)
}
