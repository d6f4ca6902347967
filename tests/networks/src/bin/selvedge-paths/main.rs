//! What needs a network of its own to be measured. `cargo xtask bench --paths` runs it. Its one
//! argument is the number of rounds.

mod crowd;
mod path;
mod streams;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use path::{Host, Relay};
use streams::{Rates, Stream};

/// A row's name, and how to take one sample of it.
type Row<'a> = (&'a str, &'a dyn Fn() -> Rates);

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let result = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [crowd::RANK, transport] => crowd::rank(transport),
        [rounds] => rounds.parse().map_err(io::Error::other).and_then(measure),
        _ => Err(io::Error::other("give the number of rounds")),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("cannot measure, which needs root, `ip`, `tc` and /dev/net/tun: {error}");
    ExitCode::FAILURE
}

fn measure(rounds: usize) -> io::Result<()> {
    let tcp = Stream { transport: "tcp", len: 4096, quiet: 0, settings: &[] };
    let long = &path::relayed(Relay { mtu: 9000, delay: Duration::from_millis(10), late: None })?;
    table(
        "TCP, 20 ms round trip",
        rounds,
        &[
            ("A bare socket", &|| streams::socket(long)),
            ("64-byte messages", &|| Stream { len: 64, ..tcp }.time(long)),
            ("4 KiB messages", &|| tcp.time(long)),
            ("4 KiB, after 24 quiet peers", &|| Stream { quiet: 24, ..tcp }.time(long)),
        ],
    );

    let (two, bulk) = (&path::cabled("1gbit")?, Stream { len: 1 << 20, ..tcp });
    table(
        "TCP, 1 MiB, on networks of 1 Gbit/s",
        rounds,
        &[
            ("One network", &|| Stream { settings: &[("iface", "rail1")], ..bulk }.time(two)),
            ("Two", &|| bulk.time(two)),
        ],
    );

    let orderly = Relay { mtu: 1500, delay: Duration::from_micros(500), late: None };
    let paths =
        [None, Some(Duration::from_millis(2))].map(|late| path::relayed(Relay { late, ..orderly }));
    let ([orderly, reordering], udp) = (paths, Stream { transport: "udp", len: 64 << 10, ..tcp });
    let (orderly, reordering) = (&orderly?, &reordering?);
    table(
        "UDP, 64 KiB, 1 ms round trip",
        rounds,
        &[
            ("In order", &|| udp.time(orderly)),
            ("1% of packets 2 ms late", &|| udp.time(reordering)),
        ],
    );

    Host::new()?.enter();
    crowd::table(rounds)
}

/// Each ratio is to the first row's sample of the same round.
fn table(title: &str, rounds: usize, rows: &[Row<'_>]) {
    let samples =
        Vec::from_iter((0..rounds).map(|_| Vec::from_iter(rows.iter().map(|row| row.1()))));
    println!("| {title} | MB/s | Ratio | Spread | Ratio in the first second |");
    println!("| --- | --- | --- | --- | --- |");
    for (nth, (name, _)) in rows.iter().enumerate() {
        let summary = |figure: fn(Rates, Rates) -> f64| {
            summary(samples.iter().map(|round| figure(round[nth], round[0])))
        };
        let (rate, ..) = summary(|own, _| own.steady);
        let (ratio, least, most) = summary(|own, first| own.steady / first.steady);
        let (opening, ..) = summary(|own, first| own.opening / first.opening);
        println!("| {name} | {rate:.1} | {ratio:.2} | {least:.2} to {most:.2} | {opening:.2} |");
    }
    println!();
}

/// The median, the least and the greatest.
fn summary(figures: impl Iterator<Item = f64>) -> (f64, f64, f64) {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    let last = figures.len() - 1;
    (figures[last / 2].midpoint(figures[last.div_ceil(2)]), figures[0], figures[last])
}
