//! The client. Requests can safely be repeated, so it recovers from anything by asking again.

use std::time::{Duration, Instant};

use selvedge::{
    Address, AsyncEndpoint, Endpoint, Inject, Key, PeerId, Registration, Request, Rights,
};

use crate::Result;
use crate::protocol::{BLOCK_BYTES, READ, REPLY, REPLY_BYTES, WRITE, tag};

/// How long to wait for one reply, and how long to keep asking.
const ATTEMPT: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Client {
    pub endpoint: AsyncEndpoint,
    /// A well-known address, which is looked up again after a loss and so finds a new server.
    pub server: PeerId,
}

impl Client {
    pub fn new(server: &Address) -> Result<Self> {
        let endpoint = AsyncEndpoint::on_tokio(Endpoint::open()?)?;
        Ok(Self { server: endpoint.add_peer(server)?, endpoint })
    }

    pub async fn read(&mut self, block: u64) -> Result<Vec<u8>> {
        self.request(READ, block, vec![0; BLOCK_BYTES], Rights::WRITE).await
    }

    pub async fn write(&mut self, block: u64, bytes: Vec<u8>) -> Result {
        self.request(WRITE, block, bytes, Rights::READ).await.map(drop)
    }

    async fn request(
        &mut self,
        verb: u64,
        block: u64,
        mut bytes: Vec<u8>,
        rights: Rights,
    ) -> Result<Vec<u8>> {
        let started = Instant::now();
        loop {
            let how = Registration::new(rights);
            let (region, key) = self.endpoint.with(|endpoint| endpoint.register(bytes, how))?;
            let reply = tokio::time::timeout(ATTEMPT, self.ask(verb, block, key)).await;
            // From here on, a server that is late can neither see the bytes nor change them.
            let buffer = self.endpoint.with(|endpoint| endpoint.remove_region(region))?;
            bytes = buffer.into_vec().expect("it is a vector");
            let failure = match reply {
                Ok(Ok(refusal)) if refusal.is_empty() => return Ok(bytes),
                Ok(Ok(refusal)) => return Err(refusal.into()),
                Ok(Err(lost)) => lost.to_string(),
                Err(_) => format!("no reply came within {ATTEMPT:?}"),
            };
            if started.elapsed() > PATIENCE {
                return Err(failure.into());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Returns the text of the reply.
    async fn ask(&self, verb: u64, block: u64, key: Key) -> selvedge::Result<String> {
        let request = Request::send(self.server, Inject(&[])).tag(tag(verb, block)).data(key.0);
        self.endpoint.call(request).await?.result()?;
        loop {
            let reply = self.endpoint.receive(self.server, REPLY, vec![0; REPLY_BYTES]).await?;
            // Any other answers an attempt that timed out.
            if reply.data == key.0 {
                return Ok(String::from_utf8_lossy(reply.bytes().unwrap_or_default()).into());
            }
        }
    }
}
