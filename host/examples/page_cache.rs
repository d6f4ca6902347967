//! A server that lends 1 GiB of pages and then only sleeps, and clients that pull scattered pages
//! into their own memory, 500 in each operation. Clients come and go, one dies and one stops.
//! The server then takes the cache back, without waiting for the one that stopped.

use std::process::{Child, Command};
use std::time::Duration;

use selvedge::{
    Buffer, Endpoint, ErrorKind, Key, Memory, PeerId, Range, Registration, Request, Rights,
};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const PAGE: usize = 64 << 10;
const PAGES: usize = (1 << 30) / PAGE;
const BATCH: usize = 500;
const UNDER_WAY: u64 = 1;

fn main() -> Result {
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [server, key, rounds] => client(server, Key(key.parse()?), rounds.parse()?),
        _ => server(),
    }
}

/// Pulls `rounds` batches, or until the cache is taken back.
fn client(server: &str, key: Key, rounds: usize) -> Result {
    let mut endpoint = Endpoint::open()?;
    let server = endpoint.add_peer(&server.parse()?)?;
    let mut room = Buffer::from(vec![0; BATCH * PAGE]);
    for round in 0..rounds {
        let pages: Vec<usize> =
            (0..BATCH).map(|nth| (round * BATCH + nth) * 7919 % PAGES).collect();
        let range = |&page: &usize| Range { key, address: (page * PAGE) as u64, len: PAGE as u64 };
        let ranges: Vec<Range> = pages.iter().map(range).collect();
        let read = endpoint.post(Request::read(server, &ranges, room))?;
        let done = endpoint.wait_for(read)?;
        if done.status == Err(ErrorKind::UnknownKey) {
            println!("client: the cache was taken back after {round} batches");
            return Ok(());
        }
        done.result()?;
        for (bytes, page) in done.bytes().ok_or("no bytes")?.chunks(PAGE).zip(pages) {
            let mark = (page as u64 + 1).to_le_bytes();
            if !(bytes.starts_with(&mark) && bytes.ends_with(&mark)) {
                return Err(format!("page {page} is wrong").into());
            }
        }
        room = done.buffer.ok_or("no buffer")?;
        if round == 1 {
            endpoint.send(server, UNDER_WAY, &[])?;
        }
    }
    println!("client: pulled {} MiB", (rounds * BATCH * PAGE) >> 20);
    Ok(())
}

fn server() -> Result {
    let (mut endpoint, cache) = (Endpoint::open()?, Memory::shareable(PAGES * PAGE)?);
    let mark_pages = |mark: fn(usize) -> u64| {
        for page in 0..PAGES {
            cache.write_u64(page * PAGE, mark(page));
            cache.write_u64((page + 1) * PAGE - 8, mark(page));
        }
    };
    mark_pages(|page| page as u64 + 1);
    let (region, key) = endpoint.register(cache.clone(), Registration::new(Rights::READ))?;

    let mut admit = |rounds: usize| -> Result<Child> {
        let words = [endpoint.address().to_string(), key.0.to_string(), rounds.to_string()];
        let client = Command::new(std::env::current_exe()?).args(words).spawn()?;
        let news = Request::receive(PeerId::ANY, vec![0; 0]).tag(UNDER_WAY);
        let news = endpoint.post(news.timeout(Duration::from_secs(60)))?;
        endpoint.wait_for(news)?.result()?;
        Ok(client)
    };
    let mut dying = admit(10_000)?;
    dying.kill()?;
    dying.wait()?;
    let stopping = admit(10_000)?;
    signal(&stopping, libc::SIGSTOP);
    for _ in 0..2 {
        [admit(4)?, admit(4)?].into_iter().try_for_each(finish)?;
    }

    endpoint.remove_region(region)?;
    // A client that saw any of this would fail its check.
    mark_pages(|_| 0);
    println!("server: took the cache back while a client was stopped");
    signal(&stopping, libc::SIGCONT);
    finish(stopping)
}

fn signal(client: &Child, signal: libc::c_int) {
    // SAFETY: the client is this process's child, and has not been waited for.
    unsafe { libc::kill(client.id() as libc::pid_t, signal) };
}

fn finish(mut client: Child) -> Result {
    if client.wait()?.success() { Ok(()) } else { Err("a client failed".into()) }
}
