//! What the card does for a host, even for one that is stopped.

use std::time::Duration;

use anyhow::Result;
use selvedge::hosted::Endpoint as Hosted;
use selvedge::{
    Address, Change, Endpoint, ErrorKind, Key, Kind, Level, Limit, Memory, Misuse, PeerId, Range,
    Registration, Request, Rights, Trigger,
};

use super::{MIB, PATIENCE, Pair, contents, sealed, trusting};
use crate::bench::{Bench, Link, seconds};
use crate::cases::host::{Remote, hear, pattern};

const SHORT: usize = 100;
const CHAIN: u64 = 20;
const UNREAD: usize = 70;

/// A process that posts all its work, and says where it is. Once both its receives have filled, a
/// chain of triggers writes the long one to the peer, and then sends it a message.
pub fn stoppable(bench: &Bench, _: Link) -> Result<()> {
    let mut hosted = Hosted::with_config(&sealed(bench))?;
    let peer = hosted.add_peer(&hear()?.parse()?)?;
    let back = [Range { key: Key(hear()?.parse()?), address: 0, len: MIB as u64 }];
    let (memory, counter) = (hosted.memory(MIB + 2 * SHORT)?, hosted.open_counter()?);
    let (_, key) = hosted.register(memory.clone(), Registration::new(Rights::all()))?;
    // More completions than its queue holds are unread before it posts the rest.
    (0..UNREAD).try_for_each(|_| hosted.post(Request::counter_add(counter, 0)).map(drop))?;
    let after = |count| Trigger::at(counter, count);
    let mut requests = vec![
        Request::receive(peer, memory.slice(MIB..MIB + SHORT)).tag(1),
        Request::receive(peer, memory.slice(..MIB)).tag(2),
        Request::write(peer, &back, memory.slice(..MIB)).after(after(2)),
        Request::send(peer, memory.slice(MIB..MIB + SHORT)).tag(3).after(after(3 + CHAIN)),
    ];
    requests
        .extend((3..3 + CHAIN).map(|count| Request::counter_add(counter, 0).after(after(count))));
    let count = UNREAD + requests.len();
    requests.into_iter().try_for_each(|request| hosted.post(request.raise(counter)).map(drop))?;
    println!("{}\n{}", hosted.address(), key.0);

    hear()?;
    (0..count).try_for_each(|_| hosted.wait(PATIENCE).expect("it has ended meanwhile").result())?;
    assert!(contents(&memory) == [pattern(2, MIB), pattern(1, SHORT), pattern(3, SHORT)].concat());
    println!("{}", hosted.counts(counter)?.successes);
    Ok(())
}

pub fn a_stopped_host_is_served(bench: &Bench, link: Link) -> Result<()> {
    let (mut peer, back) = (Endpoint::with_config(&trusting(bench))?, Memory::new(MIB)?);
    let (_, key) = peer.register(back.clone(), Registration::new(Rights::WRITE))?;
    let mut host = Remote::start(bench, "stoppable", link)?;
    host.say(&format!("{}\n{}", peer.address(), key.0))?;
    let (hosted, key) = (peer.add_peer(&host.hear()?.parse()?)?, Key(host.hear()?.parse()?));
    host.stop();
    // Silence is not death.
    std::thread::sleep(seconds(bench.file.seconds.liveness) + Duration::from_secs(1));

    for (tag, len) in [(1, SHORT), (2, MIB)] {
        peer.call(Request::send(hosted, pattern(tag, len)).tag(tag).level(Level::Matched))?
            .result()?;
    }
    let (mut last, mut all) = ([0; SHORT], vec![0; MIB + SHORT]);
    peer.receive(hosted, 3, &mut last)?;
    assert!(last[..] == pattern(1, SHORT) && contents(&back) == pattern(2, MIB));
    peer.read(hosted, key, 0, &mut all)?;
    assert!(all == [pattern(2, MIB), pattern(1, SHORT)].concat());
    peer.write(hosted, key, all.len() as u64, &pattern(3, SHORT))?;

    host.go_on();
    host.say("check")?;
    assert_eq!(host.hear()?, (4 + CHAIN).to_string());
    Ok(())
}

pub fn any_buffer_moves_sealed_and_foreign_memory_is_refused(bench: &Bench, _: Link) -> Result<()> {
    let mut pair = Pair::new(&sealed(bench))?;
    [0, 1, 1323, 4097, 100_001].into_iter().try_for_each(|len| pair.check(len))?;
    let Pair { mut hosted, mut peer, to_peer, to_hosted } = pair;

    let (region, key) = hosted.register(vec![7; 5000], Registration::new(Rights::all()))?;
    peer.write(to_hosted, key, 1, &pattern(1, 4000))?;
    let region = hosted.remove_region(region)?.into_vec().expect("it was one");
    assert!(region == [&[7][..], &pattern(1, 4000), &[7; 999]].concat());

    let refusal = hosted.post(Request::send(to_peer, Memory::new(8)?)).expect_err("out of reach");
    assert_eq!(refusal.error, ErrorKind::Invalid(Misuse::OutOfReach));
    assert_eq!(
        hosted.memory(1 << 30).err().map(|it| it.kind()),
        Some(ErrorKind::Exceeds(Limit::CardMemory))
    );
    // Far more than the window holds, so each piece must be free again, and zeroed.
    for _ in 0..20 {
        let memory = hosted.memory(6 * MIB)?;
        assert_eq!(memory.read_u64(5 * MIB), 0);
        memory.write_u64(5 * MIB, 1);
    }
    let stale = hosted.call(Request::send(PeerId::from_bits(77), vec![1]))?;
    assert_eq!(
        (stale.status, stale.buffer.map(|it| it.len())),
        (Err(ErrorKind::UnknownPeer), Some(1))
    );

    let counter = hosted.open_counter()?;
    hosted.post(Request::receive(to_peer, vec![0; 8]).raise(counter))?;
    let early = hosted.wait_counter(counter, 1, Some(Duration::from_millis(20)));
    assert_eq!(early.map_err(|it| it.kind()), Err(ErrorKind::TimedOut));
    peer.post(Request::send(to_hosted, vec![0; 8]).silent())?;
    assert_eq!(hosted.wait_counter(counter, 1, PATIENCE)?.successes, 1);
    hosted.change_counter(counter, Change::AddErrors(1))?;
    let failed = hosted.wait_counter(counter, 2, Some(Duration::from_millis(20)));
    assert!(failed.is_err());
    Ok(())
}

/// The program reads nothing until its peer has run out of credit.
pub fn a_flood_of_writes_with_data_waits_for_the_program(bench: &Bench, _: Link) -> Result<()> {
    const WRITES: u64 = 3000;
    let Pair { mut hosted, mut peer, to_hosted, .. } = Pair::new(&trusting(bench))?;
    let (_, key) = hosted.register(hosted.memory(8)?, Registration::new(Rights::WRITE))?;
    let range = [Range { key, address: 0, len: 8 }];
    (0..WRITES).try_for_each(|nth| {
        peer.post(Request::write(to_hosted, &range, vec![0; 8]).data(nth)).map(drop)
    })?;
    let mut ended = 0;
    while ended < 1024
        || peer.wait(Some(Duration::from_millis(300))).inspect(|_| ended += 1).is_some()
    {
        // Any call takes in what the card has for this host.
        hosted.usage()?;
        ended += peer.drain(|_, _| ()) as u64;
    }
    assert!(ended < WRITES / 2, "{ended} completions are kept for a program that reads none");
    for nth in 0..WRITES {
        let done = hosted.wait(PATIENCE).expect("a write");
        assert_eq!((done.kind, done.data), (Kind::RemoteWrite, nth));
    }
    Ok(())
}

pub fn hosts_of_one_card_meet_by_name_and_share_no_key(bench: &Bench, _: Link) -> Result<()> {
    let (config, name) = (sealed(bench), bench.card());
    let (mut server, mut client) = (Hosted::listen(&config, &name)?, Hosted::with_config(&config)?);
    let kind = |name: &Address| Hosted::listen(&config, name).err().map(|it| it.kind());
    assert_eq!(
        [kind(&name), kind(&"10.0.0.1:7".parse()?)],
        [Some(ErrorKind::NameTaken), Some(ErrorKind::BadSetting)]
    );

    let (to_server, bytes) = (client.add_peer(&name)?, pattern(1, 50_000));
    let receive = server.post(Request::receive(PeerId::ANY, vec![0; bytes.len()]).tag(1))?;
    client.send(to_server, 1, &bytes)?;
    assert!(server.wait_for(receive)?.checked()?.bytes() == Some(&bytes));
    let (_, own) = client.register(vec![0; 8], Registration::new(Rights::all()))?;
    assert_eq!(
        client.write(to_server, own, 0, &[1]).map_err(|it| it.kind()),
        Err(ErrorKind::UnknownKey)
    );

    let more: Vec<_> = (0..8).map_while(|_| Hosted::with_config(&config).ok()).collect();
    let refusal = Hosted::with_config(&config).expect_err("the card is full").to_string();
    assert!(!more.is_empty() && refusal.contains("places for hosts are taken"), "{refusal}");
    drop((server, more));
    assert_eq!(kind(&name), None);
    Ok(())
}

/// A process that runs the program of the manual.
pub fn manual(_: &Bench, _: Link) -> Result<()> {
    mod program {
        include!("manual.rs");
        pub const MAIN: fn() -> selvedge::Result<()> = main;
    }
    Ok(program::MAIN()?)
}

pub fn the_program_of_the_manual_runs(bench: &Bench, link: Link) -> Result<()> {
    assert!(include_str!("../../../../../docs/hosted.md").contains(include_str!("manual.rs")));
    let mut child = bench.child("manual")?;
    child.arg(link.name()).env("SELVEDGE_CARD", bench.hosted().expect("a card"));
    bench.capture(&mut child, seconds(bench.file.seconds.test)).map(drop)
}
