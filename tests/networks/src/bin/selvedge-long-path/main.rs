//! Streams of messages over TCP with a long round trip, beside a bare socket on the same path.
//! `cargo xtask bench --long-path` runs it. Its one argument is the number of rounds.

mod path;
mod streams;

use std::process::ExitCode;
use std::time::Duration;

use streams::Rates;

const ROUND_TRIP: Duration = Duration::from_millis(20);
/// Each row's name, the length of its messages, and its quiet peers.
const ROWS: [(&str, usize, usize); 3] = [
    ("64-byte messages", 64, 0),
    ("4 KiB messages", 4096, 0),
    ("4 KiB, after 24 quiet peers", 4096, 24),
];

fn main() -> ExitCode {
    let Some(rounds @ 1..) = std::env::args().nth(1).and_then(|word| word.parse::<u16>().ok())
    else {
        eprintln!("give the number of rounds");
        return ExitCode::FAILURE;
    };
    let hosts = match path::hosts(ROUND_TRIP) {
        Ok(hosts) => hosts,
        Err(error) => {
            eprintln!("cannot make the path, which needs root, `ip` and /dev/net/tun: {error}");
            return ExitCode::FAILURE;
        }
    };
    let (mut sockets, mut rows) = (Vec::new(), ROWS.map(|_| Vec::new()));
    for round in 1..=rounds {
        eprintln!("Round {round} of {rounds}");
        sockets.push(streams::socket(&hosts));
        for ((_, len, quiet), samples) in ROWS.into_iter().zip(&mut rows) {
            samples.push(streams::messages(&hosts, len, quiet));
        }
    }
    println!(
        "| TCP, {ROUND_TRIP:?} round trip | MB/s | Ratio | Spread | Ratio in the first second |"
    );
    println!("| --- | --- | --- | --- | --- |");
    print_row("A bare socket", &sockets, &sockets);
    ROWS.iter().zip(&rows).for_each(|((name, ..), samples)| print_row(name, samples, &sockets));
    ExitCode::SUCCESS
}

/// Each ratio is to the socket of the same round.
fn print_row(name: &str, samples: &[Rates], sockets: &[Rates]) {
    let summary = |figure: fn((&Rates, &Rates)) -> f64| {
        let mut figures = Vec::from_iter(samples.iter().zip(sockets).map(figure));
        figures.sort_by(f64::total_cmp);
        let last = figures.len() - 1;
        (figures[last / 2].midpoint(figures[last.div_ceil(2)]), figures[0], figures[last])
    };
    let (rate, ..) = summary(|(own, _)| own.steady);
    let (ratio, least, most) = summary(|(own, socket)| own.steady / socket.steady);
    let (opening, ..) = summary(|(own, socket)| own.opening / socket.opening);
    println!("| {name} | {rate:.1} | {ratio:.2} | {least:.2} to {most:.2} | {opening:.2} |");
}
