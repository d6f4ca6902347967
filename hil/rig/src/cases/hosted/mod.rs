//! Endpoints that live on the card.

pub mod cards;
pub mod counts;
pub mod faults;
pub mod work;

use std::time::Duration;

use anyhow::Result;
use selvedge::hosted::Endpoint as Hosted;
use selvedge::{Config, Endpoint, Memory, PeerId, Request};

use super::host::pattern;
use crate::bench::{Bench, Link};

const MIB: usize = 1 << 20;
/// How long something that must happen may take.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

/// The settings of a host, or of a peer on the network, which seals its traffic.
pub fn sealed(bench: &Bench) -> Config {
    let mut config = Config::default();
    bench.configure(&mut config, Link::Ethernet);
    config
}

/// The same for a peer that trusts the network.
pub fn trusting(bench: &Bench) -> Config {
    sealed(bench).with("trusted", &bench.ethernet().interface).expect("it names an interface")
}

/// A hosted endpoint, and an ordinary one on the network. Each knows the other.
struct Pair {
    hosted: Hosted,
    peer: Endpoint,
    to_peer: PeerId,
    to_hosted: PeerId,
}

impl Pair {
    fn new(config: &Config) -> Result<Self> {
        Self::with(Hosted::with_config(config)?, config)
    }

    fn with(mut hosted: Hosted, config: &Config) -> Result<Self> {
        let mut peer = Endpoint::with_config(config)?;
        let (to_peer, to_hosted) =
            (hosted.add_peer(&peer.address())?, peer.add_peer(&hosted.address())?);
        let mut this = Self { hosted, peer, to_peer, to_hosted };
        this.check(8).map(|()| this)
    }

    /// Shows that a message gets through each way.
    fn check(&mut self, len: usize) -> Result<()> {
        let bytes = pattern(fastrand::u64(..), len);
        let receive = self.hosted.post(Request::receive(self.to_peer, vec![0; len]).tag(99))?;
        self.peer.send(self.to_hosted, 99, &bytes)?;
        let came = self.hosted.wait_for(receive)?.checked()?.buffer.expect("it owns one");
        let receive = self.peer.post(Request::receive(self.to_hosted, vec![0; len]).tag(99))?;
        self.hosted.call(Request::send(self.to_peer, came).tag(99))?.result()?;
        assert!(self.peer.wait_for(receive)?.checked()?.bytes() == Some(&bytes));
        Ok(())
    }
}

fn contents(memory: &Memory) -> Vec<u8> {
    let mut bytes = vec![0; memory.len()];
    memory.read(0, &mut bytes);
    bytes
}
