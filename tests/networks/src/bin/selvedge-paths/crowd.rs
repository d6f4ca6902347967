//! Ranks that all connect to each other at once, as in the first all-to-all of a job.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use selvedge::{Endpoint, PeerId, Request};
use selvedge_networks::{Reaped, config, next};

/// The argument that makes this program one of the ranks.
pub const RANK: &str = "rank";
const RANKS: usize = 128;

pub fn table(rounds: usize) -> io::Result<()> {
    println!("| {RANKS} ranks connect at once | Seconds | Spread | µs for each pair |");
    println!("| --- | --- | --- | --- |");
    for transport in ["shm", "tcp"] {
        let times = (0..rounds).map(|_| time(transport)).collect::<io::Result<Vec<_>>>()?;
        let (median, least, most) = crate::summary(times.into_iter());
        let each = median * 2e6 / (RANKS * (RANKS - 1)) as f64;
        println!("| {transport} | {median:.2} | {least:.2} to {most:.2} | {each:.0} |");
    }
    Ok(())
}

/// From when the ranks are told each other's addresses until each has heard from all.
fn time(transport: &str) -> io::Result<f64> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([RANK, transport]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut ranks =
        (0..RANKS).map(|_| command.spawn().map(Reaped)).collect::<io::Result<Vec<_>>>()?;
    let hear_all = |ranks: &mut [Reaped]| {
        let mut heard = String::new();
        for output in ranks.iter_mut().filter_map(|rank| rank.0.stdout.as_mut()) {
            if BufReader::new(output).read_line(&mut heard)? == 0 {
                return Err(io::Error::other("a rank has failed"));
            }
        }
        Ok(heard)
    };
    let (addresses, began) = (hear_all(&mut ranks)?, Instant::now());
    for input in ranks.iter_mut().filter_map(|rank| rank.0.stdin.as_mut()) {
        input.write_all(addresses.as_bytes())?;
    }
    hear_all(&mut ranks).map(|_| began.elapsed().as_secs_f64())
}

pub fn rank(transport: &str) -> io::Result<()> {
    let config = config(&[("transports", transport), ("log", "off")]);
    let mut endpoint = Endpoint::with_config(&config).map_err(io::Error::other)?;
    let own = endpoint.address().to_string();
    println!("{own}");
    for line in io::stdin().lines().take(RANKS).collect::<io::Result<Vec<_>>>()? {
        if line != own {
            let peer = endpoint.add_peer(&line.parse().unwrap()).unwrap();
            endpoint.post(Request::receive(PeerId::ANY, vec![0; 8])).unwrap();
            endpoint.post(Request::send(peer, vec![0; 8])).unwrap();
        }
    }
    (0..2 * (RANKS - 1)).for_each(|_| _ = next(&mut endpoint).checked().unwrap());
    println!("done");
    // Others may still need it.
    io::stdin().lines().try_for_each(|line| line.map(drop))
}
