//! Schedules that hosts write themselves.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use selvedge::offload::{self, Error, Loaded, Refusal, Schedule, Step, Stop, Task};
use selvedge::{
    AtomicOp, Config, Datatype, Endpoint, ErrorKind, Key, Level, Memory, PeerId, Registration,
    Request, Rights,
};
use selvedge_core::offload::wire::{self, REQUEST_BYTES, REQUEST_TAG};

use super::host::{Host, SCHEDULES, pattern};
use crate::bench::{Bench, Link};

const NOTICE: u64 = 99;
/// A message this long waits at its sender until it is received.
const LONG: usize = 100_000;

fn notice(host: &mut Host) -> Result<Stop> {
    Ok(Stop::from_data(host.endpoint.receive(host.card, NOTICE, &mut [])?.data))
}

pub fn every_kind_of_task_runs_alone(bench: &Bench, link: Link) -> Result<()> {
    const LEN: u32 = 50_000;
    let (len, mut host) = (LEN as usize, Host::new(bench, link)?);
    let memory = Memory::new(2 * len + 8)?;
    memory.write(0, &pattern(1, len));
    let (_, key) = host.endpoint.register(memory.slice(..), Registration::new(Rights::all()))?;

    // One chain: each step waits for all before it, and the whole runs once for each message.
    let mut schedule = Schedule::new(NOTICE);
    let (me, done) = (schedule.member(&host.endpoint.address())?, schedule.counter()?);
    let [message, copy] = [0, 1].map(|_| schedule.region(LEN, 0, None).map(|it| it.slice(0, LEN)));
    let (message, copy, word) = (message?, copy?, schedule.region(8, 0, None)?.slice(0, 8));
    let tasks = [
        Task::Receive(message, me, 1),
        Task::Copy(message, copy),
        Task::Write(copy, me, key, LEN.into()),
        Task::Read(message, me, key, 0),
        Task::Fill(word, 21),
        Task::Atomic(word, me, key, 2 * u64::from(LEN), AtomicOp::Sum, Datatype::U64),
        Task::Send(message, me, 2),
        Task::Add(done, 1),
    ];
    for (nth, task) in (0..).zip(tasks) {
        let mut step = Step::new(task, done, nth);
        (step.every, step.then) = (8, (nth < 7).then_some(done));
        schedule.step(step)?;
    }
    let loaded = host.load(&schedule)?;
    assert_eq!(host.endpoint.route(host.card).map(|route| route.transport), Some(link.transport()));

    for round in 1..=3 {
        let (mut sent, mut written) = (vec![0; len], vec![0; len]);
        host.endpoint.send(host.card, 1, &pattern(10 + round, len))?;
        host.endpoint.receive(host.card, 2, &mut sent)?;
        memory.read(len, &mut written);
        assert!(sent == pattern(1, len) && written == pattern(10 + round, len));
        assert_eq!(memory.read_u64(2 * len), 21 * round);
    }
    offload::unload(&mut host.endpoint, host.card, &loaded)?;
    assert_eq!(notice(&mut host)?, Stop::Unloaded);
    bench.await_log("is freed", 1)
}

pub fn an_invalid_schedule_is_refused_and_logged(bench: &Bench, link: Link) -> Result<()> {
    let mut host = Host::new(bench, link)?;
    let mut schedule = Schedule::new(NOTICE);
    let (region, counter) = (schedule.region(8, 0, None)?, schedule.counter()?);
    schedule.step(Step::new(Task::Fill(region.slice(0, 8), 0), counter, 1))?;
    schedule.step(Step::new(Task::Fill(region.slice(1, 8), 0), counter, 1))?;
    assert_eq!(host.load(&schedule), Err(Error::Refused(Refusal::OutOfBounds(1))));
    assert_eq!(host.region(u32::MAX), Err(Error::Refused(Refusal::TooLarge)));

    for len in [0, 100, REQUEST_BYTES + 1] {
        let request = Request::send(host.card, pattern(2, len)).tag(REQUEST_TAG).data(5);
        host.endpoint.call(request)?.result()?;
        let mut reply = [0; 128];
        host.endpoint.receive(host.card, 5, &mut reply)?;
        assert_eq!(wire::parse_reply(&reply), Err(Refusal::Malformed));
    }

    let loaded: Result<Vec<_>, _> = (0..SCHEDULES).map(|_| host.load(&Schedule::new(0))).collect();
    assert_eq!(host.region(8), Err(Error::Refused(Refusal::NoRoom)));
    let (loaded, mut other) = (loaded?[0], Host::new(bench, link)?);
    let stolen = offload::unload(&mut other.endpoint, other.card, &loaded);
    assert_eq!(stolen, Err(Error::Refused(Refusal::NotLoaded)));
    offload::unload(&mut host.endpoint, host.card, &loaded)?;
    bench.await_log("refused an offload request", 7)?;
    host.check_card()
}

pub fn a_failed_step_stops_the_schedule(bench: &Bench, link: Link) -> Result<()> {
    let mut host = Host::new(bench, link)?;
    let mut schedule = Schedule::new(NOTICE);
    let (me, counter) = (schedule.member(&host.endpoint.address())?, schedule.counter()?);
    let word = schedule.region(8, 0, None)?.slice(0, 8);
    schedule.step(Step::new(Task::Receive(word, me, 1), counter, 0))?;
    schedule.step(Step::new(Task::Write(word, me, Key(404), 0), counter, 0))?;
    host.load(&schedule)?;
    assert_eq!(notice(&mut host)?, Stop::StepFailed(1));
    bench.await_log("failed: UnknownKey", 1)?;
    bench.await_log("is freed", 1)
}

/// Loads a schedule that sends back one message, once its member has written to the key.
fn gated_echo(host: &mut Host, tag: u64) -> Result<(Loaded, Key)> {
    let mut schedule = Schedule::new(NOTICE);
    let (me, counter) = (schedule.member(&host.endpoint.address())?, schedule.counter()?);
    let gate = schedule.region(1, 0, Some(counter))?;
    let room = schedule.region(LONG as u32, 0, None)?;
    schedule.step(
        Step::new(Task::Receive(room.slice(0, LONG as u32), me, tag), counter, 1).then(counter),
    )?;
    schedule.step(Step::new(Task::Send(room.slice(0, 8), me, tag), counter, 2))?;
    let loaded = host.load(&schedule)?;
    Ok((loaded, loaded.key(gate)))
}

pub fn a_message_reaches_only_a_schedule_that_was_running_when_it_came(
    bench: &Bench,
    link: Link,
) -> Result<()> {
    let mut host = Host::new(bench, link)?;
    let card = host.card;
    let echo = |host: &mut Host, gate, tag| -> Result<[u8; 8]> {
        let mut word = [0; 8];
        host.endpoint.write(card, gate, 0, &[0])?;
        host.endpoint.receive(card, tag, &mut word)?;
        Ok(word)
    };
    let (_, bystander) = gated_echo(&mut host, 2)?;
    host.endpoint.send(card, 2, b"stays on")?;

    let (stopped, _) = gated_echo(&mut host, 1)?;
    host.endpoint.send(card, 1, b"unread..")?;
    let offer = host.endpoint.post(Request::send(card, vec![1; LONG]).tag(1))?;
    offload::unload(&mut host.endpoint, card, &stopped)?;
    host.endpoint.send(card, 1, b"too late")?;

    let (_, next) = gated_echo(&mut host, 1)?;
    host.endpoint.send(card, 1, b"this one")?;
    assert_eq!(&echo(&mut host, next, 1)?, b"this one");
    assert_eq!(&echo(&mut host, bystander, 2)?, b"stays on");
    assert_eq!(host.endpoint.wait_for(offer)?.status, Err(ErrorKind::Abandoned));
    let stray = Request::send(card, vec![0; 8]).tag(9).level(Level::Matched);
    assert_eq!(host.endpoint.call(stray)?.status, Err(ErrorKind::Abandoned));
    bench.await_log("dropped messages", 1)
}

pub fn a_schedule_that_never_rests_starves_nobody(bench: &Bench, link: Link) -> Result<()> {
    let mut host = Host::new(bench, link)?;
    let mut schedule = Schedule::new(NOTICE);
    let counter = schedule.counter()?;
    schedule.step(Step::new(Task::Add(counter, 1), counter, 0))?;
    schedule.step(Step::every(Task::Add(counter, 1), counter, 1))?;
    let loaded = host.load(&schedule)?;
    host.check_card()?;
    offload::unload(&mut host.endpoint, host.card, &loaded)?;
    bench.await_log("is freed", 2)
}

pub fn a_message_is_kept_while_the_card_learns_who_sent_it(
    bench: &Bench,
    link: Link,
) -> Result<()> {
    let mut config = Config::default();
    bench.configure(&mut config, link);
    let spare = Endpoint::with_config(&config)?.address().life().expect("it is exact");
    let port = SocketAddr::new(spare.ip, spare.udp).into();
    let mut endpoint = Endpoint::listen(&config, &port)?;
    let mut host = Host { card: endpoint.add_peer(&bench.card())?, endpoint };

    // The first step has the card dial the port, while the host sends on the link that it has.
    let mut schedule = Schedule::new(NOTICE);
    let (me, counter) = (schedule.member(&port)?, schedule.counter()?);
    let word = schedule.region(8, 0, None)?.slice(0, 8);
    schedule.step(Step::new(Task::Send(word, me, 3), counter, 0).then(counter))?;
    schedule.step(Step::new(Task::Receive(word, me, 1), counter, 1).then(counter))?;
    schedule.step(Step::new(Task::Send(word, me, 2), counter, 2))?;
    host.load(&schedule)?;
    host.endpoint.send(host.card, 1, b"not lost")?;
    let mut echo = [0; 8];
    host.endpoint.receive(PeerId::ANY, 2, &mut echo)?;
    assert_eq!(&echo, b"not lost");
    Ok(())
}

pub fn the_card_dials_a_member_and_an_absent_one_delays_nobody(
    bench: &Bench,
    link: Link,
) -> Result<()> {
    let (mut host, mut member) = (Host::new(bench, link)?, Host::new(bench, link)?);
    let greeting = |address| {
        let mut schedule = Schedule::new(NOTICE);
        let (to, counter) = (schedule.member(&address)?, schedule.counter()?);
        let word = schedule.region(8, 42, None)?.slice(0, 8);
        schedule.step(Step::new(Task::Send(word, to, 3), counter, 0)).map(|()| schedule)
    };
    // Only a network of the rig's own is known to have nobody at the next address.
    host.check_card()?;
    if bench.ethernet().isolate {
        let mut absent = member.endpoint.address().life().expect("it is exact");
        let next = Ipv4Addr::from_bits(bench.ethernet().address.ip().to_bits() + 1);
        (absent.id, absent.ip) = (absent.id ^ 2, next.into());
        host.load(&greeting(absent.into())?)?;
    }
    host.load(&greeting(member.endpoint.address())?)?;
    let mut word = [0; 8];
    member.endpoint.receive(PeerId::ANY, 3, &mut word)?;
    assert_eq!(u64::from_le_bytes(word), 42);
    Ok(())
}
