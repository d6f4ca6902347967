//! An endpoint whose RDMA device is not there. This needs no device, and holds with one too.

use selvedge::{Config, Endpoint, PeerId};

fn config(transports: &str) -> Config {
    let settings = [("transports", transports), ("iface", "lo"), ("verbs_device", "absent0")];
    settings
        .iter()
        .fold(Config::default(), |config, (name, value)| config.with(name, value).unwrap())
}

#[test]
fn it_falls_back_to_tcp_and_says_why() {
    let [mut client, mut server] =
        [(); 2].map(|()| Endpoint::with_config(&config("verbs,tcp")).unwrap());
    let peer = client.add_peer(&server.address()).unwrap();
    let server = std::thread::spawn(move || {
        server.receive(PeerId::ANY, 1, &mut [0; 8]).map(|message| (message.len, server))
    });
    client.send(peer, 1, b"hello").unwrap();
    let route = client.route(peer).unwrap();
    drop(client);
    assert_eq!(server.join().unwrap().unwrap().0, 5);
    assert_eq!(route.transport, "tcp");
    assert!(route.reason.starts_with("cannot use verbs: "), "{}", route.reason);
}

#[test]
fn verbs_alone_is_an_error_with_a_remedy() {
    let error = Endpoint::with_config(&config("verbs")).err().unwrap().to_string();
    let remedies = ["ibv_devices", "install rdma-core", "there is no absent0"];
    assert!(remedies.iter().any(|remedy| error.contains(remedy)), "{error}");
}
