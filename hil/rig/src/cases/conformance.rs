//! The conformance suite, with the card as the far side.

use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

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
        let stream = TcpStream::connect(bench.ethernet().address)?;
        stream.set_nodelay(true)?;
        // The suite only reads, writes and sets timeouts, which every stream socket allows.
        let channel = OwnedFd::from(stream).into();
        Ok(Started { channel, environment: vec![bench.variable()], guard: Box::new(()) })
    }
}

/// A thread of the test's, whose domain lives on the card.
struct Hosted;

impl Board for Hosted {
    fn start(&self) -> io::Result<Started> {
        let ((channel, far_end), bench) = (UnixStream::pair()?, bench());
        let config = super::hosted::sealed(&bench);
        std::thread::spawn(move || selvedge_conformance::serve_hosted(&config, &far_end));
        Ok(Started { channel, environment: vec![bench.variable()], guard: Box::new(()) })
    }
}

/// Its traffic is in the clear, since an emulated cipher is slow. Other tests seal it.
fn hosted() -> Configuration {
    let mut configuration = Configuration::new("hosted", |config, _| {
        let bench = bench();
        bench.configure(config, Link::Ethernet);
        config.set("trusted", &bench.ethernet().interface).expect("it names an interface");
    });
    configuration.board = Some(Box::new(Hosted));
    configuration.large = 128 << 10;
    configuration
}

pub fn hosted_trials() -> Vec<Trial> {
    selvedge_conformance::trials(hosted())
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
    let [window, ethernet] = Link::ALL.map(configuration);
    selvedge_conformance::serve_if_asked(&[window, ethernet, hosted()]);
}
