//! A block server and its clients: calls, one-sided bulk data, timeouts, and recovery
//! when either side dies.
//!
//! `protocol`, `server` and `client` are the service. `trial` runs it as several processes, kills
//! and stops some, and checks the results.

mod client;
mod protocol;
mod server;
mod trial;

use std::error::Error;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const USAGE: &str = "usage: block_server [trial [CLIENTS] | serve ADDRESS FILE | \
                     exercise ADDRESS BLOCK | flood ADDRESS BLOCK]";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let words: Vec<_> = std::env::args().skip(1).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["trial"] => trial::run(1000).await,
        ["trial", clients] => trial::run(clients.parse()?).await,
        ["serve", address, file] => server::serve(&address.parse()?, file.as_ref()).await,
        ["exercise", address, block] => trial::exercise(&address.parse()?, block.parse()?).await,
        ["flood", address, block] => trial::flood(&address.parse()?, block.parse()?).await,
        _ => Err(USAGE.into()),
    }
}
