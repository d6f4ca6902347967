//! The conformance suite, with the card as the far side.

use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;

use libtest_mimic::Trial;
use selvedge::Config;
use selvedge_conformance::{Board, Configuration, Started};

use crate::bench::{Bench, Link};

fn bench() -> Bench {
    Bench::inherited().expect("only the rig's children run tests")
}

struct Agent;

impl Board for Agent {
    /// The rig has just reset the board.
    fn start(&self) -> io::Result<Started> {
        let bench = bench();
        let stream = TcpStream::connect(bench.file.ethernet.address)?;
        stream.set_nodelay(true)?;
        // The suite only reads, writes and sets timeouts, which every stream socket allows.
        let channel = OwnedFd::from(stream).into();
        Ok(Started { channel, environment: vec![bench.variable()], guard: Box::new(()) })
    }
}

fn configuration(link: Link) -> Configuration {
    let configure: fn(&mut Config, u32) = match link {
        Link::Window => |config, _| bench().configure(config, Link::Window),
        Link::Ethernet => |config, _| bench().configure(config, Link::Ethernet),
    };
    let mut configuration = Configuration::new(link.name(), configure);
    configuration.board = Some(Box::new(Agent));
    configuration.large = 128 << 10;
    configuration
}

pub fn trials(link: Link) -> Vec<Trial> {
    selvedge_conformance::trials(configuration(link))
}

pub fn serve_if_asked() {
    selvedge_conformance::serve_if_asked(&Link::ALL.map(configuration));
}
