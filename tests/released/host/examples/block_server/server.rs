//! The server. It keeps nothing for a client, and has the fabric forget each one that it loses.
//!
//! For brevity it uses its file directly. One on a slow disk would use `spawn_blocking`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use selvedge::{Address, AsyncEndpoint, Completion, Config, Endpoint, PeerId, Request};
use tokio::task::JoinSet;

use crate::Result;
use crate::protocol::{BLOCK_BYTES, BLOCKS, ORDER_BITS, Order, READ, REPLY, REPLY_BYTES};

/// Requests served at once. Further ones wait in the fabric, where credit bounds them.
pub const WORKERS: usize = 8;
/// How long one client may hold up a worker.
const PATIENCE: Duration = Duration::from_secs(1);

struct Server {
    endpoint: AsyncEndpoint,
    store: File,
}

pub async fn serve(address: &Address, path: &Path) -> Result {
    let store = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    store.set_len(store.metadata()?.len().max(BLOCKS * BLOCK_BYTES as u64))?;
    let endpoint = AsyncEndpoint::on_tokio(Endpoint::listen(&Config::from_env()?, address)?)?;
    let server = Arc::new(Server { endpoint, store });
    let mut workers = JoinSet::from_iter((0..WORKERS).map(|_| server.clone().work()));
    workers.spawn(server.forget_the_lost());
    workers.join_next().await.expect("there are workers")?
}

impl Server {
    /// Messages outlive their sender until they are received, so those that no worker takes would
    /// pile up. A worker may have removed the client already.
    async fn forget_the_lost(self: Arc<Self>) -> Result {
        loop {
            let _ = self.endpoint.remove_peer(self.endpoint.next_loss().await.peer);
        }
    }

    async fn work(self: Arc<Self>) -> Result {
        loop {
            // With any room at all, this would wait for a long message's bytes, and so for a
            // client that may be frozen.
            let any = Request::receive(PeerId::ANY, vec![0; 0]).tag(READ).ignore(ORDER_BITS);
            let request = self.endpoint.call(any).await?;
            if tokio::time::timeout(PATIENCE, self.answer(&request)).await.is_err() {
                // Hanging up ends the transfer, and drops the requests that the client has queued.
                // Another worker may have done so already.
                let _ = self.endpoint.remove_peer(request.peer);
            }
        }
    }

    async fn answer(&self, request: &Completion) {
        let outcome = async { self.carry_out(request.peer, parse(request)?).await }.await;
        let mut reply = outcome.map_or_else(|error| error.to_string().into_bytes(), |()| vec![]);
        reply.truncate(REPLY_BYTES);
        // If this fails the client is gone, and nobody is left to tell.
        let reply = Request::send(request.peer, reply).tag(REPLY).data(request.data);
        let _ = self.endpoint.call(reply).await;
    }

    async fn carry_out(&self, client: PeerId, Order { verb, block, key }: Order) -> Result {
        let (mut bytes, offset) = (vec![0; BLOCK_BYTES], block * BLOCK_BYTES as u64);
        if verb == READ {
            self.store.read_exact_at(&mut bytes, offset)?;
            self.endpoint.write(client, key, 0, bytes).await?;
        } else {
            // The whole block comes first, so a client that dies halfway changes nothing.
            let fetched = self.endpoint.read(client, key, 0, bytes).await?;
            self.store.write_all_at(fetched.bytes().expect("it is a vector"), offset)?;
        }
        Ok(())
    }
}

fn parse(request: &Completion) -> Result<Order> {
    request.result()?;
    let order @ Order { block, .. } = Order::of(request.tag, request.data);
    if block >= BLOCKS {
        return Err(format!("there is no block {block}: the last is {}", BLOCKS - 1).into());
    }
    Ok(order)
}
