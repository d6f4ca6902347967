//! What the card and its host spend, counted and not timed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use selvedge::hosted::{Device, EmulatedCard, Endpoint as Hosted};
use selvedge::{Buffer, Completion, Memory, PeerId, Range, Registration, Request, Rights};

use super::{MIB, Pair, contents, trusting};
use crate::bench::{Bench, Link, seconds};
use crate::cases::host::pattern;

pub fn dma_moves_all_but_a_hundredth_of_a_long_payload(bench: &Bench, _: Link) -> Result<()> {
    let Pair { mut hosted, mut peer, to_peer, to_hosted } = Pair::new(&trusting(bench))?;
    let (near, far, how) =
        (hosted.memory(MIB)?, Memory::new(MIB)?, Registration::new(Rights::all()));
    let whole = |(_, key)| [Range { key, address: 0, len: MIB as u64 }];
    let (here, there) =
        (whole(hosted.register(near.clone(), how)?), whole(peer.register(far.clone(), how)?));
    let (own, peers) = (|| near.slice(..), || far.slice(..));
    let ways = [
        (
            "send",
            true,
            Some(Request::send(to_peer, own())),
            Some(Request::receive(to_hosted, peers())),
        ),
        (
            "receive",
            false,
            Some(Request::receive(to_peer, own())),
            Some(Request::send(to_hosted, peers())),
        ),
        ("write", true, Some(Request::write(to_peer, &there, own())), None),
        ("read", false, Some(Request::read(to_peer, &there, own())), None),
        ("peer's write", false, None, Some(Request::write(to_hosted, &here, peers()))),
        ("peer's read", true, None, Some(Request::read(to_hosted, &here, peers()))),
    ];
    for ((name, is_outward, own, peers), seed) in ways.into_iter().zip(0..) {
        if is_outward { &near } else { &far }.write(0, &pattern(seed, MIB));
        let before = hosted.figures()?;
        let own = own.map(|request| hosted.post(request)).transpose()?;
        peers.map(|request| anyhow::Ok(peer.call(request)?.checked()?)).transpose()?;
        own.map(|op| hosted.wait_for(op)?.checked()).transpose()?;
        assert!([&near, &far].map(contents) == [(); 2].map(|()| pattern(seed, MIB)), "{name}");
        let after = hosted.figures()?;
        let moved = if is_outward {
            after.dma_from_host - before.dma_from_host
        } else {
            after.dma_to_host - before.dma_to_host
        };
        let copied = (MIB as u64).checked_sub(moved).context("more has moved than there is")?;
        let copied = copied + after.copied_by_driver - before.copied_by_driver;
        println!("figure: {name}: the card's processor copied {copied} bytes");
        assert!(copied < MIB as u64 / 100, "{name}: {copied}");
    }
    Ok(())
}

pub fn an_idle_card_and_its_host_wake_only_for_liveness(bench: &Bench, _: Link) -> Result<()> {
    const IDLE: Duration = Duration::from_secs(3);
    let mut config = trusting(bench);
    config.timeouts.peer = 2 * IDLE;
    let mut hosted = Hosted::with_config(&config)?;
    hosted.post(Request::receive(PeerId::ANY, vec![0; 8]))?;
    // How often the host wakes, the card is polled, and it interrupts the host.
    let idle = |hosted: &mut Hosted| -> Result<[u64; 3]> {
        let (before, start, mut wakes) = (hosted.figures()?, Instant::now(), 0);
        while let Some(left) = IDLE.checked_sub(start.elapsed()) {
            assert!(hosted.poll().is_none());
            if hosted.try_wait() {
                wakes += poll(&mut [PollFd::new(hosted, PollFlags::IN)], Some(&left.try_into()?))?
                    as u64;
            }
        }
        let after = hosted.figures()?;
        Ok([wakes, after.polls - before.polls, after.interrupts - before.interrupts])
    };
    // The host pings twice meanwhile. Each doorbell, and the question itself, takes a few polls.
    let alone @ [wakes, polls, interrupts] = idle(&mut hosted)?;
    assert!(wakes <= 3 && polls <= 30 && interrupts <= 1, "{alone:?}");

    // A link has 16 beats in the time that it may be silent, on each side.
    let mut pair = Pair::with(hosted, &config)?;
    let beats = 16 * IDLE.as_secs() / seconds(bench.file.seconds.liveness).as_secs() + 16 / 2;
    let connected @ [wakes, polls, interrupts] = idle(&mut pair.hosted)?;
    println!(
        "figure: wakes, polls and interrupts in {IDLE:?}: {alone:?} alone, {connected:?} with a peer"
    );
    assert!(wakes <= 3 && polls <= 30 + 4 * beats && interrupts <= 1, "{connected:?}");
    Ok(())
}

const MESSAGES: u64 = 8;

#[inline(never)]
fn counted_post(hosted: &mut Hosted, request: Request<'_>) {
    hosted.post(request).expect("there is room");
}

#[inline(never)]
fn counted_poll(hosted: &mut Hosted) -> Option<Completion> {
    hosted.poll()
}

/// A process that sends and receives messages of one length, behind so many receives that wait.
pub fn counted(bench: &Bench, _: Link) -> Result<()> {
    let number = |name| anyhow::Ok(std::env::var(name)?.parse::<usize>()?);
    let (len, depth, config) = (number("LEN")?, number("DEPTH")?, trusting(bench));
    let device = EmulatedCard::open(&bench.hosted().expect("a card"), config.timeouts.connect)?;
    let answers = device.memory();
    let given = || {
        let mut word = [0; 4];
        answers.read(&mut word);
        word
    };
    let Pair { mut hosted, mut peer, to_peer, to_hosted } =
        Pair::with(Hosted::on(device, &config, None)?, &config)?;
    let memory = hosted.memory(len)?;
    (0..depth).try_for_each(|_| {
        hosted.post(Request::receive(to_peer, memory.slice(..0)).tag(0)).map(drop)
    })?;
    // So that a free place is at hand in every case.
    hosted.send(to_peer, 2, &[])?;
    for nth in 0..2 * MESSAGES {
        let requests = |peer, buffer: Buffer, sends| match sends {
            true => Request::send(peer, buffer).tag(1),
            false => Request::receive(peer, buffer).tag(1),
        };
        let before = given();
        counted_post(&mut hosted, requests(to_peer, memory.slice(..), nth % 2 == 0));
        peer.call(requests(to_hosted, vec![0; len].into(), nth % 2 == 1))?.result()?;
        while given() == before {
            std::thread::sleep(Duration::from_millis(1));
        }
        counted_poll(&mut hosted).expect("the card has answered").result()?;
    }
    Ok(())
}

pub fn the_hosts_instructions_depend_on_neither_length_nor_depth(
    bench: &Bench,
    link: Link,
) -> Result<()> {
    let count = |len: usize, depth: usize| -> Result<u64> {
        let mut valgrind = bench.child_under("valgrind --tool=callgrind --toggle-collect=*counted_po* --callgrind-out-file=/dev/null", "counted")?;
        let output = valgrind
            .arg(link.name())
            .env("LEN", len.to_string())
            .env("DEPTH", depth.to_string())
            .output()?;
        let printed = String::from_utf8_lossy(&output.stderr);
        anyhow::ensure!(output.status.success(), "{printed}");
        let total =
            printed.split("Collected : ").nth(1).and_then(|it| it.split_whitespace().next());
        Ok(total.context("valgrind has counted nothing")?.parse::<u64>()? / (2 * MESSAGES))
    };
    let counts = [count(8, 0)?, count(256 << 10, 0)?, count(8, 120)?];
    println!(
        "figure: instructions for 8 B, for 256 KiB, and for 8 B behind 120 receives: {counts:?}"
    );
    assert!(
        counts.iter().all(|it| *it > 100 && it.abs_diff(counts[0]) < counts[0] / 50),
        "{counts:?}"
    );
    Ok(())
}
