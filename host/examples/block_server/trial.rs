//! Putting the service through faults, and then through a crowd.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use selvedge::{Address, AsyncEndpoint, Config, Endpoint, TransportKind};
use tokio::task::JoinSet;

use crate::Result;
use crate::client::Client;
use crate::protocol::{BLOCK_BYTES, BLOCKS};

/// Clients that come before the first look, so that the server has touched its pools.
const WARM_UP: u64 = 200;
/// What the server may grow by after that, however many clients come, if it does so at every look;
/// and if only now and then, as its allocator does at a new peak of work.
const STEADY_KIB: u64 = 64;
const PEAK_KIB: u64 = 1536;
const AT_ONCE: u64 = 4;
/// Far more calls than a server takes of one client at once.
const FLOOD: usize = 500;
const LIMIT: Duration = Duration::from_secs(120);

/// A copy of this program, killed when dropped.
struct Process(Child);

impl Process {
    fn start(words: [&str; 3]) -> Result<Self> {
        Ok(Self(Command::new(std::env::current_exe()?).args(words).spawn()?))
    }

    fn stop(&self) -> Result {
        // SAFETY: the id is that of a child that has not been reaped.
        match unsafe { libc::kill(self.0.id().try_into()?, libc::SIGSTOP) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error().into()),
        }
    }

    /// The memory that is not a file's, in KiB, and the number of descriptors.
    fn holdings(&self) -> Result<(u64, usize)> {
        let folder = PathBuf::from(format!("/proc/{}", self.0.id()));
        let mut kib = 0;
        for line in std::fs::read_to_string(folder.join("status"))?.lines() {
            if let ["RssAnon:" | "RssShmem:", size, _] =
                line.split_whitespace().collect::<Vec<_>>()[..]
            {
                kib += size.parse::<u64>()?;
            }
        }
        Ok((kib, std::fs::read_dir(folder.join("fd"))?.count()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A block in which every word is `round`.
fn filled(round: u64) -> Vec<u8> {
    round.to_le_bytes().repeat(BLOCK_BYTES / 8)
}

/// Counts up in one block for ever, and fails if it ever reads back anything else.
pub async fn exercise(server: &Address, block: u64) -> Result {
    let client = Client::new(server)?;
    for round in 1.. {
        client.write(block, filled(round)).await?;
        if client.read(block).await? != filled(round) {
            return Err(format!("block {block} lost its write of round {round}").into());
        }
    }
    Ok(())
}

/// Keeps many writes of one block pending for ever.
pub async fn flood(server: &Address, block: u64) -> Result {
    let (client, mut writes) = (Arc::new(Client::new(server)?), JoinSet::new());
    loop {
        let client = client.clone();
        writes.spawn(async move { client.write(block, filled(1)).await });
        if writes.len() == FLOOD {
            writes.join_next().await.expect("there are writes")??;
        }
    }
}

pub async fn run(clients: u64) -> Result {
    let name = format!("block-server-{}", std::process::id());
    let store = std::env::temp_dir().join(&name);
    // A trial that was killed may have left its blocks.
    let _ = std::fs::remove_file(&store);
    let address = match Config::from_env()?.transports.contains(&TransportKind::Shm) {
        true => format!("name:{name}"),
        false => TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string(),
    };
    let serve = || Process::start(["serve", &address, &store.to_string_lossy()]);
    let outcome = async { crowd(&faults(&address, serve).await?, address.parse()?, clients).await };
    let outcome = outcome.await;
    let _ = std::fs::remove_file(&store);
    outcome
}

/// Returns the server that is left.
async fn faults(address: &str, serve: impl Fn() -> Result<Process>) -> Result<Process> {
    let exercise = |block: u64| Process::start(["exercise", address, &block.to_string()]);
    let mut clients = (0..4).map(exercise).collect::<Result<Vec<_>>>()?;
    let (mut server, observer) = (serve()?, Client::new(&address.parse()?)?);
    all_go_on(&observer, &mut clients, "clients that started first").await?;

    let refusal = observer.read(BLOCKS).await.err().ok_or("a block past the end was read")?;
    println!("a bad request is refused: {refusal}");
    let refusal = String::from_utf8(observer.0.call(vec![0; 1 << 20], LIMIT).await?)?;
    if refusal.is_empty() {
        return Err("a question of 1 MiB was carried out".into());
    }
    println!("so is a long one: {refusal}");

    clients.pop();
    all_go_on(&observer, &mut clients, "a client was killed").await?;

    let flooder = Process::start(["flood", address, &(BLOCKS - 1).to_string()])?;
    let started = Instant::now();
    while observer.read(BLOCKS - 1).await? != filled(1) {
        if started.elapsed() > LIMIT {
            return Err("the flood has not begun".into());
        }
    }
    all_go_on(&observer, &mut clients, "a client floods").await?;
    flooder.stop()?;
    all_go_on(&observer, &mut clients, "it was stopped in the middle of its calls").await?;
    drop(flooder);

    let stranger = AsyncEndpoint::on_tokio(Endpoint::open()?)?;
    stranger.send(stranger.add_peer(&address.parse()?)?, 7, vec![0; 65]).await?;
    let loss = tokio::time::timeout(LIMIT, stranger.next_loss()).await;
    loss.map_err(|_| "the server did not hang up on a malformed message")?;
    all_go_on(&observer, &mut clients, "a client sent a malformed message").await?;

    drop(server);
    server = serve()?;
    all_go_on(&observer, &mut clients, "the server was killed and started again").await?;
    Ok(server)
}

/// Waits until each client has made several more rounds.
async fn all_go_on(observer: &Client, clients: &mut [Process], after: &str) -> Result {
    let started = Instant::now();
    for (block, client) in (0..).zip(clients) {
        let mut first = None;
        loop {
            let bytes = observer.read(block).await?;
            let round = u64::from_le_bytes(bytes[..8].try_into()?);
            if round >= *first.get_or_insert(round) + 10 {
                break;
            }
            if client.0.try_wait()?.is_some() || started.elapsed() > LIMIT {
                return Err(format!("{after}: client {block} does not go on").into());
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
    println!("{after}: all go on, {:.1?} later", started.elapsed());
    Ok(())
}

/// Has `clients` new endpoints come and go, and checks that the server does not grow.
async fn crowd(server: &Process, address: Address, clients: u64) -> Result {
    let (mut looks, mut total) = (Vec::new(), 0);
    for count in [WARM_UP].into_iter().chain([clients.div_ceil(4); 4]) {
        let visits = (0..AT_ONCE).map(|lane| visits(address, lane, count.div_ceil(AT_ONCE)));
        JoinSet::from_iter(visits).join_all().await.into_iter().collect::<Result>()?;
        // Let the server see the last of them leave.
        tokio::time::sleep(Duration::from_millis(100)).await;
        let (kib, descriptors) = server.holdings()?;
        total += count;
        println!(
            "after {total:>6} clients, the server has {kib} KiB and {descriptors} descriptors"
        );
        looks.push((kib, descriptors));
    }
    let is_steady = looks.is_sorted_by(|one, next| one.0 < next.0);
    let slack = if is_steady { STEADY_KIB } else { PEAK_KIB };
    let (first, last) = (looks[0], looks[looks.len() - 1]);
    if last.0 > first.0 + slack || last.1 > first.1 + 4 * AT_ONCE as usize {
        return Err("the server grows".into());
    }
    Ok(())
}

/// Each client writes a block and checks it. One in four first asks what is no order, and another
/// leaves in the middle of a call.
async fn visits(server: Address, block: u64, count: u64) -> Result {
    for round in 0..count {
        let client = Client::new(&server)?;
        if round % 4 == 1 && client.0.call(vec![0; 1000], LIMIT).await?.is_empty() {
            return Err("what is no order was carried out".into());
        }
        client.write(block, filled(round)).await?;
        if client.read(block).await? != filled(round) {
            return Err(format!("block {block} lost a write").into());
        }
        if round % 4 == 0 {
            tokio::select! { biased; read = client.read(block) => drop(read?), () = async {} => {} }
        }
    }
    Ok(())
}
