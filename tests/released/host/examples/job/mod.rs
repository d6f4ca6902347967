//! A tiny launcher for the examples: rank 0 starts copies of this program, and all learn each
//! other's addresses.

use std::error::Error;
use std::process::{Child, Command};

use selvedge::{Address, Endpoint, PeerId};

pub type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const PARENT: &str = "EXAMPLE_PARENT";
const RANK: &str = "EXAMPLE_RANK";
const TAG: u64 = u64::MAX;

pub struct Job {
    pub rank: usize,
    /// Every rank, this one included.
    pub peers: Vec<PeerId>,
    children: Vec<Child>,
}

impl Job {
    pub fn start(endpoint: &mut Endpoint, ranks: usize) -> Result<Self> {
        let mut job = Self { rank: 0, peers: Vec::new(), children: Vec::new() };
        let own = endpoint.address();
        let mut table = own.as_bytes().repeat(ranks);
        let size = own.as_bytes().len();
        let root =
            endpoint.add_peer(&std::env::var(PARENT).map_or(Ok(own), |text| text.parse())?)?;
        if let Ok(rank) = std::env::var(RANK) {
            job.rank = rank.parse()?;
            endpoint.send(root, TAG - job.rank as u64, own.as_bytes())?;
            endpoint.receive(root, TAG, &mut table)?;
        } else {
            for (rank, entry) in table.chunks_mut(size).enumerate().skip(1) {
                let mut command = Command::new(std::env::current_exe()?);
                command.env(PARENT, own.to_string()).env(RANK, rank.to_string());
                job.children.push(command.spawn()?);
                endpoint.receive(PeerId::ANY, TAG - rank as u64, entry)?;
            }
        }
        for entry in table.chunks(size) {
            job.peers.push(endpoint.add_peer(&Address::from_bytes(entry)?)?);
        }
        for &peer in job.peers.iter().skip(1).filter(|_| job.rank == 0) {
            endpoint.send(peer, TAG, &table)?;
        }
        Ok(job)
    }

    /// Gives every rank the word of each, and so is also a barrier.
    pub fn gather(&self, endpoint: &mut Endpoint, word: u64) -> Result<Vec<u64>> {
        for &peer in &self.peers {
            endpoint.send(peer, TAG, &word.to_le_bytes())?;
        }
        let receive = |&peer: &PeerId| {
            let mut bytes = [0; 8];
            endpoint.receive(peer, TAG, &mut bytes)?;
            Ok(u64::from_le_bytes(bytes))
        };
        self.peers.iter().map(receive).collect()
    }

    /// Waits for the other ranks, and fails if any of them has.
    pub fn finish(self) -> Result {
        for mut child in self.children {
            if !child.wait()?.success() {
                return Err("a rank failed".into());
            }
        }
        Ok(())
    }
}
