use core::mem::MaybeUninit;
use selvedge_core::link::datagram::{Config, DATAGRAM_BYTES, Datagrams, Network};
use selvedge_core::link::handshake::Identity;
use selvedge_core::{Domain, EndpointId, Error};

/// `identity.life` holds the IP address and UDP port. `sleep` ends at a datagram, or at its time.
fn drive(
    domain: &mut Domain,
    endpoint: EndpointId,
    network: impl Network,
    identity: &Identity,
    random_seed: [u8; 16],
    now: fn() -> u64,
    sleep: fn(Option<u64>),
) -> Result<(), Error> {
    const CONFIG: Config = Config::new(4);
    let mut storage = [MaybeUninit::uninit(); CONFIG.storage_bytes()];
    let mut inbox = [0; DATAGRAM_BYTES];
    let mut links = Datagrams::new(network, CONFIG, &mut storage, &mut inbox, random_seed)?;
    links.open_port(endpoint.port(), identity)?;
    loop {
        let time = now();
        domain.tick(time);
        links.tick(time);
        let progress = domain.progress(&mut links, 32);
        // The application posts, and reads its completions, here.
        if !(progress.worked || domain.has_work() || links.has_work()) {
            links.settle();
            sleep(domain.tick(time).into_iter().chain(links.tick(now())).min());
        }
    }
}
