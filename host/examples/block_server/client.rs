//! The client. Orders can safely be repeated, so it recovers from anything by asking again.

use std::time::{Duration, Instant};

use selvedge::{Address, Endpoint, Registration, Rights};

use crate::Result;
use crate::protocol::{BLOCK_BYTES, Order, READ, WRITE};

/// How long to wait for one reply, and how long to keep asking.
const ATTEMPT: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Client(pub selvedge::Client);

impl Client {
    /// A well-known address is looked up again after a loss, and so finds a new server.
    pub fn new(server: &Address) -> Result<Self> {
        Ok(Self(selvedge::Client::on_tokio(Endpoint::open()?, server)?))
    }

    pub async fn read(&self, block: u64) -> Result<Vec<u8>> {
        self.order(READ, block, vec![0; BLOCK_BYTES], Rights::WRITE).await
    }

    pub async fn write(&self, block: u64, bytes: Vec<u8>) -> Result {
        self.order(WRITE, block, bytes, Rights::READ).await.map(drop)
    }

    async fn order(
        &self,
        verb: u64,
        block: u64,
        mut bytes: Vec<u8>,
        rights: Rights,
    ) -> Result<Vec<u8>> {
        let (started, endpoint) = (Instant::now(), self.0.endpoint());
        loop {
            let (region, key) =
                endpoint.with(|it| it.register(bytes, Registration::new(rights)))?;
            let reply = self.0.call(Order { verb, block, key }.to_bytes(), ATTEMPT).await;
            // From here on, a server that is late can neither see the bytes nor change them.
            let buffer = endpoint.with(|it| it.remove_region(region))?;
            bytes = buffer.into_vec().expect("it is a vector");
            match reply {
                Ok(refusal) if refusal.is_empty() => return Ok(bytes),
                Ok(refusal) => return Err(String::from_utf8_lossy(&refusal).into()),
                Err(failure) if started.elapsed() > PATIENCE => return Err(failure.into()),
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }
}
