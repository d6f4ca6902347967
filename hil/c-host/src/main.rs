//! Plays the host for `hil/firmware/c/window.c` or `hosting.c`.

mod device;

use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, bail, ensure};
use device::{Shared, Signal};
use selvedge::offload::{self, Schedule, Step, Task};
use selvedge::{CardFault, Config, ErrorKind, hosted};

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("window") => through_the_window(),
        Some("hosting") => on_the_card(&std::env::args().nth(2).context("name the shared file")?),
        _ => bail!("say `window`, or `hosting FILE`"),
    }
}

fn long_message() -> Vec<u8> {
    (0..100_000).map(|at| (at % 251) as u8).collect()
}

fn through_the_window() -> Result<()> {
    let mut endpoint = selvedge::Endpoint::open()?;
    let card = endpoint.add_peer(&"127.0.0.1:7000".parse()?)?;
    let (message, mut echo) = (long_message(), vec![0; 100_000]);
    endpoint.send(card, 7, &message)?;
    endpoint.receive(card, 8, &mut echo)?;
    ensure!(echo == message, "the card sent other bytes back");

    let (service, mut schedule) =
        (endpoint.add_peer(&"127.0.0.1:7001".parse()?)?, Schedule::new(99));
    let me = schedule.member(&endpoint.address())?;
    let (received, sent) = (schedule.counter()?, schedule.counter()?);
    let bytes = schedule.region(5, 0, None)?.slice(0, 5);
    schedule.step(Step::new(Task::Receive(bytes, me, 1), sent, 0).then(received))?;
    schedule.step(Step::new(Task::Send(bytes, me, 2), received, 1))?;
    let loaded = offload::load(&mut endpoint, service, &schedule)?;
    endpoint.send(service, 1, b"hello")?;
    endpoint.receive(service, 2, &mut echo)?;
    ensure!(echo.starts_with(b"hello"), "the schedule sent other bytes back");
    offload::unload(&mut endpoint, service, &loaded)?;
    Ok(endpoint.send(card, 9, &[])?)
}

fn on_the_card(file: &str) -> Result<()> {
    let (shared, config) = (Shared::map(file)?, Config::from_env()?);
    let open = |name: Option<&str>| -> Result<selvedge::Result<hosted::Endpoint>> {
        let name = name.map(str::parse).transpose()?;
        Ok(hosted::Endpoint::on(shared.device()?, &config, name.as_ref()))
    };
    let taken = open(Some("10.0.0.1:1"))?.err().map(|error| error.kind());
    ensure!(taken == Some(ErrorKind::NameTaken), "a port that is taken gave {taken:?}");

    // These addresses exist only on the wire inside the board.
    let (echoer, message, mut echo) = ("10.0.0.1:1".parse()?, long_message(), vec![0; 100_000]);
    let mut endpoint = open(None)??;
    let peer = endpoint.add_peer(&echoer)?;
    endpoint.send(peer, 7, &message)?;
    endpoint.receive(peer, 8, &mut echo)?;
    ensure!(echo == message, "the peer sent other bytes back");
    ensure!(endpoint.figures()?.interrupts > 0, "the card never interrupted");

    shared.signal(Signal::HasDeparted).store(1, SeqCst);
    let lost = endpoint.receive(peer, 8, &mut echo).err().map(|error| error.kind());
    ensure!(lost == Some(ErrorKind::CardLost(CardFault::Reset)), "a departure gave {lost:?}");
    drop(endpoint);

    let mut endpoint = open(Some("10.0.0.3:3"))??;
    let peer = endpoint.add_peer(&echoer)?;
    shared.signal(Signal::IsDmaBroken).store(1, SeqCst);
    let lost = endpoint.send(peer, 7, &message).err().map(|error| error.kind());
    ensure!(lost == Some(ErrorKind::CardLost(CardFault::Dma)), "broken DMA gave {lost:?}");
    drop(endpoint);
    shared.signal(Signal::HasFinished).store(1, SeqCst);
    Ok(())
}
