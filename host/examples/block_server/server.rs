//! The server. Each question gets a task, so a client that stops holds up only its own. The
//! `Server` hands out a bounded number of each client's questions, and so bounds the tasks.
//!
//! For brevity it uses its file directly. One on a slow disk would use `spawn_blocking`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use selvedge::{Address, AsyncEndpoint, Config, Endpoint, Question, Server};

use crate::Result;
use crate::protocol::{BLOCK_BYTES, BLOCKS, Order, READ};

pub async fn serve(address: &Address, path: &Path) -> Result {
    let store = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    store.set_len(store.metadata()?.len().max(BLOCKS * BLOCK_BYTES as u64))?;
    let store = Arc::new(store);
    let server = Server::on_tokio(Endpoint::listen(&Config::from_env()?, address)?)?;
    loop {
        let question = server.next().await?;
        let (endpoint, store) = (server.endpoint().clone(), store.clone());
        tokio::spawn(async move {
            match carry_out(&endpoint, &store, &question).await {
                Ok(()) => question.reply(""),
                Err(error) => question.reply(error.to_string()),
            }
        });
    }
}

/// It waits for as long as its client is stopped, and fails if the client dies.
async fn carry_out(endpoint: &AsyncEndpoint, store: &File, question: &Question) -> Result {
    let Order { verb, block, key } = Order::parse(question.bytes())?;
    let (mut bytes, offset) = (vec![0; BLOCK_BYTES], block * BLOCK_BYTES as u64);
    if verb == READ {
        store.read_exact_at(&mut bytes, offset)?;
        endpoint.write(question.peer(), key, 0, bytes).await?;
    } else {
        // The whole block comes first, so a client that dies halfway changes nothing.
        let fetched = endpoint.read(question.peer(), key, 0, bytes).await?;
        store.write_all_at(fetched.bytes().expect("it is a vector"), offset)?;
    }
    Ok(())
}
