//! Hosts that die or lie, and cards that are reset or fall silent.

use std::net::UdpSocket;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use selvedge::hosted::{Device, EmulatedCard, Endpoint as Hosted, Operations};
use selvedge::{
    Address, CardFault, Endpoint, ErrorKind, Key, Loss, Memory, PeerId, Range, Registration,
    Request, Rights,
};
use selvedge_core::Span;
use selvedge_core::hosted::{Area, Call, Command};

use super::{MIB, PATIENCE, Pair, contents, sealed, trusting};
use crate::bench::{Bench, Link};
use crate::cases::host::{Remote, hear, pattern};

fn open(bench: &Bench) -> Result<EmulatedCard> {
    Ok(EmulatedCard::open(&bench.hosted().expect("a card"), Duration::from_secs(60))?)
}

/// A process that fills its pools, writes to its peer without end, and waits to be killed.
pub fn doomed(bench: &Bench, _: Link) -> Result<()> {
    let mut hosted = Hosted::with_config(&sealed(bench))?;
    let peer = hosted.add_peer(&hear()?.parse()?)?;
    let range = [Range { key: Key(hear()?.parse()?), address: 0, len: MIB as u64 }];
    let memory = hosted.memory(MIB)?;
    while hosted.post(Request::receive(peer, memory.slice(..8)).tag(7)).is_ok() {}
    while hosted.post(Request::write(peer, &range, memory.slice(..))).is_ok() {}
    println!("{}", hosted.address());
    hear().map(drop)
}

/// More of them than the card has places.
pub fn hosts_that_die_harm_nobody_and_leave_nothing(bench: &Bench, link: Link) -> Result<()> {
    let mut bystander = Pair::new(&trusting(bench))?;
    let mut peer = Endpoint::with_config(&trusting(bench))?;
    let (_, key) = peer.register(Memory::new(MIB)?, Registration::new(Rights::WRITE))?;
    for _ in 0..6 {
        let mut host = Remote::start(bench, "doomed", link)?;
        host.say(&format!("{}\n{}", peer.address(), key.0))?;
        let doomed = peer.add_peer(&host.hear()?.parse()?)?;
        peer.post(Request::receive(doomed, vec![0; 8]))?;
        bystander.check(50_000)?;
        drop(host);
        assert_eq!(
            peer.wait(PATIENCE).map(|it| it.status),
            Some(Err(ErrorKind::PeerLost(Loss::HungUp)))
        );
        bystander.check(50_000)?;
    }
    assert_eq!(Hosted::with_config(&sealed(bench))?.usage()?, Default::default());
    Ok(())
}

pub fn hosts_that_lie_are_shut_out_and_harm_nobody(bench: &Bench, _: Link) -> Result<()> {
    // The liar's window lies between those of the other two.
    let (mut before, placeholder) = (Pair::new(&trusting(bench))?, open(bench)?);
    let (mut after, window) = (Pair::new(&trusting(bench))?, placeholder.memory().len() as u64);
    drop(placeholder);
    let guards = [before.hosted.memory(12 * MIB)?, after.hosted.memory(12 * MIB)?];
    let outside = [
        (window, 1),
        (0, window),
        (window + (1 << 20), 4096),
        (u64::MAX, 2),
        (1 << 32, 8),
        (8, u64::MAX),
    ];
    for (at, len) in outside {
        let mut liar = Operations::<()>::open(Box::new(open(bench)?), &sealed(bench))?;
        liar.tell(Command::Buffer(Area { at, len }))?;
        assert_eq!(
            liar.reply_to(Command::Call(Call::Usage)),
            Err(ErrorKind::CardLost(CardFault::Nonsense))
        );
    }
    bench.await_log("Nonsense", outside.len())?;
    for seed in 0..20 {
        let device = open(bench)?;
        let queue = device.queue();
        let mut liar = Pair::with(Hosted::on(device, &sealed(bench), None)?, &trusting(bench))?;
        liar.hosted.post(Request::receive(liar.to_peer, vec![0; 8]))?;
        // All but the numbers of the session, so that the card reads on.
        let noise = pattern(seed, queue.len());
        queue.skip(if seed % 2 == 0 { 68 } else { 0 }).write(&noise);
        let ended = liar.hosted.wait(PATIENCE).map(|it| it.status);
        assert!(matches!(ended, Some(Err(ErrorKind::CardLost(_)))), "{ended:?}");
        [&mut before, &mut after].into_iter().try_for_each(|pair| pair.check(5000))?;
    }
    assert!(guards.iter().all(|guard| contents(guard).iter().all(|&byte| byte == 0)));
    Ok(())
}

pub fn a_reset_in_mid_transfer_fails_the_work_and_ends_all_dma(
    bench: &Bench,
    _: Link,
) -> Result<()> {
    const TRANSFERS: u64 = 40;
    let Pair { mut hosted, mut peer, to_peer, to_hosted } = Pair::new(&trusting(bench))?;
    let (_, key) = peer.register(pattern(1, MIB), Registration::new(Rights::all()))?;
    let (range, memory) = ([Range { key, address: 0, len: MIB as u64 }], hosted.memory(2 * MIB)?);
    let (region, own) = hosted.register(memory.slice(MIB..), Registration::new(Rights::WRITE))?;
    for nth in 0..TRANSFERS {
        hosted.post(Request::read(to_peer, &range, memory.slice(..MIB)))?;
        peer.post(Request::write(to_hosted, &[Range { key: own, ..range[0] }], pattern(nth, MIB)))?;
    }
    hosted.wait(PATIENCE).expect("a read").result()?;
    bench.reset()?;

    let rest: Vec<_> = std::iter::from_fn(|| hosted.wait(PATIENCE)).collect();
    let failed: Vec<_> = rest.iter().skip_while(|it| it.status.is_ok()).collect();
    assert!(
        rest.len() as u64 == TRANSFERS - 1 && failed.len() > 10,
        "the transfers had nearly ended"
    );
    let lost = ErrorKind::CardLost(CardFault::Reset);
    assert!(failed.iter().all(|it| it.status == Err(lost) && it.buffer.is_some()));
    assert_eq!(hosted.next_loss().map(|it| (it.peer, it.error)), Some((PeerId::ANY, lost)));
    assert_eq!(hosted.inject(to_peer, 0, &[]).map_err(|it| it.kind()), Err(lost));
    hosted.remove_region(region)?;

    memory.write(0, &vec![0x5a; 2 * MIB]);
    let ended: Vec<_> =
        (0..TRANSFERS).map(|_| peer.wait(PATIENCE).expect("a write").status).collect();
    assert!(matches!(ended.last(), Some(Err(ErrorKind::PeerLost(_)))), "{ended:?}");
    Pair::new(&trusting(bench))?.check(100_000)?;
    assert!(contents(&memory).iter().all(|&byte| byte == 0x5a));
    Ok(())
}

/// A card whose doorbell can be cut, so that it sleeps on.
struct Deaf(EmulatedCard, Arc<AtomicBool>);

impl AsFd for Deaf {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

// SAFETY: the spans are those of a device.
unsafe impl Device for Deaf {
    fn queue(&self) -> Span {
        self.0.queue()
    }

    fn memory(&self) -> Span {
        self.0.memory()
    }

    fn ring(&self) {
        if !self.1.load(Ordering::Relaxed) {
            self.0.ring();
        }
    }

    fn acknowledge(&self) -> bool {
        self.0.acknowledge()
    }

    fn shut_out(&self) {
        self.0.shut_out();
    }
}

pub fn a_silent_card_is_lost_and_its_memory_is_kept(bench: &Bench, _: Link) -> Result<()> {
    let (is_cut, config) =
        (Arc::new(AtomicBool::new(false)), sealed(bench).with("peer_timeout", "2s")?);
    let mut hosted = Hosted::on(Deaf(open(bench)?, is_cut.clone()), &config, None)?;
    let memory = hosted.memory(8)?;
    memory.write_u64(0, 42);
    hosted.post(Request::receive(PeerId::ANY, memory.clone()))?;
    assert!(hosted.wait(Some(Duration::from_secs(3))).is_none(), "a card that answers is not lost");
    is_cut.store(true, Ordering::Relaxed);
    assert_eq!(
        hosted.wait(PATIENCE).map(|it| it.status),
        Some(Err(ErrorKind::CardLost(CardFault::Silent)))
    );
    assert_eq!(memory.read_u64(0), 42);
    Ok(())
}

/// The defaults are 30 s, which is longer than this waits.
pub fn the_card_keeps_to_each_hosts_own_timeouts(bench: &Bench, link: Link) -> Result<()> {
    let config = sealed(bench).with("connect_timeout", "500ms")?.with("peer_timeout", "3s")?;
    let (mut hasty, mut patient) =
        (Hosted::with_config(&config)?, Hosted::with_config(&sealed(bench))?);
    let mut stopped = Remote::start(bench, "bystander", link)?;
    let exact: Address = stopped.hear()?.parse()?;
    stopped.stop();
    let mute = UdpSocket::bind((exact.ips().next().expect("it is on the network"), 0))?;
    let name = mute.local_addr()?.to_string().parse()?;
    for (address, loss) in [(name, Loss::Absent), (exact, Loss::Silent)] {
        for endpoint in [&mut patient, &mut hasty] {
            let nobody = endpoint.add_peer(&address)?;
            endpoint.post(Request::send(nobody, vec![1]))?;
        }
        let status = hasty.wait(Some(Duration::from_secs(20))).map(|it| it.status);
        assert_eq!(status, Some(Err(ErrorKind::Unreachable(loss))));
    }
    assert!(patient.poll().is_none());
    Ok(())
}

/// A process with an ordinary endpoint, which does nothing.
pub fn bystander(bench: &Bench, _: Link) -> Result<()> {
    let endpoint = Endpoint::with_config(&sealed(bench))?;
    println!("{}", endpoint.address());
    hear().map(drop)
}
