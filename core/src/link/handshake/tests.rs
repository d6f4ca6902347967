use super::*;

const LOOPBACK: Channel = Channel::UNKNOWN;
const NETWORK: Channel = Channel { is_foreign: true, ..LOOPBACK };
const LOCAL: Channel = Channel { vouched: Some(77), ..LOOPBACK };

fn identity(id: u8, key: Option<u8>) -> Identity {
    Identity {
        life: Life::new(id.into(), [id; 16]),
        well_known: Address::named("server").ok(),
        job_key: key.map(|key| JobKey::from_random([key; 32])),
    }
}

/// Returns what the dialler and the listener learned, and everything that was said.
fn run_between(
    [a, b]: [Identity; 2],
    address: Address,
    channels: [Channel; 2],
    is_same_user: [bool; 2],
) -> Result<(Admitted, Admitted, Vec<Greeting>), Refusal> {
    let mut sides = [
        Handshake::dial(&a, channels[0], [0x11; 32], &address)?,
        Handshake::listen(&b, channels[1], [0x22; 32]),
    ];
    let (mut said, mut decided) = (Vec::new(), None);
    for turn in 0..4 {
        let to = 1 - turn % 2;
        said.push(sides[turn % 2].reply(&[0xe0 + turn as u8; PARAMETER_BYTES]).unwrap());
        match sides[to].receive(&said[turn], || is_same_user[to])? {
            Next::Decide(admitted) => decided = Some(admitted),
            Next::Open(admitted) => return Ok((admitted, decided.unwrap(), said)),
            _ => {}
        }
    }
    panic!("the handshake did not end");
}

fn run(
    pair: [Identity; 2],
    address: Address,
    channel: Channel,
) -> Result<(Admitted, Admitted, Vec<Greeting>), Refusal> {
    run_between(pair, address, [channel; 2], [false; 2])
}

fn hear(identity: &Identity, channel: Channel, greeting: &Greeting) -> Option<Refusal> {
    Handshake::listen(identity, channel, [0x33; 32]).receive(greeting, || false).err()
}

#[test]
fn each_side_learns_the_other_and_no_token_or_parameter_is_sent_in_clear() {
    let pair = [identity(0xa1, None), identity(0xb2, None)];
    for (channel, greetings) in [(LOCAL, 2), (NETWORK, 4)] {
        let (a, b, said) = run(pair, pair[1].life.into(), channel).unwrap();
        assert_eq!((a.life, b.life, said.len()), (pair[1].life, pair[0].life, greetings));
        assert_eq!((a.connection, a.secrets.name), (b.connection, b.secrets.name));
        assert_eq!((a.secrets.send, a.secrets.receive), (b.secrets.receive, b.secrets.send));
        assert_eq!(a.secrets.send == a.secrets.receive, channel == LOCAL);
        assert_eq!(a.parameters[0] as usize, 0xe0 + greetings - 1);
        let clear = |bytes: &[u8]| bytes[0] > 0x80 && bytes.iter().all(|&byte| byte == bytes[0]);
        assert!(!said.concat().windows(8).any(clear));
    }
}

#[test]
fn a_wrong_secret_or_an_earlier_incarnation_is_refused() {
    let pair = [identity(1, Some(1)), identity(2, Some(1))];
    let name = Address::named("server").unwrap();
    let refusal = |pair, address| run(pair, address, NETWORK).err();
    assert_eq!(refusal(pair, Life::new(2, [9; 16]).into()), Some(Refusal::WrongSecret));
    assert_eq!(refusal(pair, Life::new(3, [2; 16]).into()), Some(Refusal::OtherLife));
    assert_eq!(refusal([pair[0], identity(2, Some(2))], name), Some(Refusal::WrongSecret));
    assert_eq!(refusal([pair[0], identity(2, None)], name), Some(Refusal::NeedsKey));
    assert_eq!(refusal(pair, name), None);
}

#[test]
fn a_token_is_not_enough_where_a_key_is_set() {
    for keys in [[None, Some(1)], [Some(1), None], [Some(1), Some(2)], [Some(1); 2], [None; 2]] {
        let pair = [identity(1, keys[0]), identity(2, keys[1])];
        for channel in [LOCAL, NETWORK] {
            assert_eq!(run(pair, pair[1].life.into(), channel).is_ok(), keys[0] == keys[1]);
        }
    }
}

#[test]
fn without_a_key_each_side_insists_on_its_own_user() {
    let (pair, name) = ([identity(1, None), identity(2, None)], Address::named("server").unwrap());
    for users in [[true; 2], [true, false], [false, true]] {
        let refusal = run_between(pair, name, [LOOPBACK; 2], users).err();
        assert_eq!(refusal, (users != [true; 2]).then_some(Refusal::NeedsKey));
    }
}

#[test]
fn traffic_is_in_the_clear_only_if_both_sides_trust_the_network() {
    let pair = [identity(1, None), identity(2, None)];
    for trust in [[true; 2], [true, false], [false, true]] {
        let channels = trust.map(|is_trusted| Channel { is_trusted, ..NETWORK });
        let (a, b, _) = run_between(pair, pair[1].life.into(), channels, [false; 2]).unwrap();
        assert_eq!([a.is_trusted, b.is_trusted], [trust == [true; 2]; 2]);
    }
}

#[test]
fn a_replayed_proof_is_refused() {
    let pair = [identity(1, None), identity(2, None)];
    let (.., said) = run(pair, pair[1].life.into(), NETWORK).unwrap();
    let mut listener = Handshake::listen(&pair[1], NETWORK, [0x33; 32]);
    assert!(matches!(listener.receive(&said[0], || false), Ok(Next::Reply(_))));
    listener.reply(&[0; PARAMETER_BYTES]);
    assert_eq!(listener.receive(&said[2], || false).err(), Some(Refusal::WrongSecret));
}

#[test]
fn a_call_is_good_only_from_its_process_and_at_its_name() {
    let pair = [identity(1, Some(1)), identity(2, Some(1))];
    let call = run(pair, Address::named("server").unwrap(), LOCAL).unwrap().2[0];
    let elsewhere = Identity { well_known: Address::named("other").ok(), ..pair[1] };
    let another = Channel { vouched: Some(78), ..LOCAL };
    for (identity, channel) in [(elsewhere, LOCAL), (pair[1], another), (pair[1], LOOPBACK)] {
        assert_eq!(hear(&identity, channel, &call), Some(Refusal::WrongSecret));
    }
}

#[test]
fn a_handshake_cannot_be_relayed_between_a_network_and_shared_memory_or_from_a_port_to_a_name() {
    let pair = [identity(1, Some(1)), identity(2, Some(1))];
    let (name, near) = (Address::named("server").unwrap(), Channel::LOCAL);
    let refusal = |address, channels| run_between(pair, address, channels, [false; 2]).err();
    assert_eq!(refusal(name, [near; 2]), None);
    assert_eq!(refusal(name, [near, NETWORK]), Some(Refusal::WrongSecret));
    assert_eq!(refusal(name, [NETWORK, near]), Some(Refusal::WrongSecret));
    assert_eq!(refusal("10.0.0.2:7".parse().unwrap(), [NETWORK; 2]), Some(Refusal::WrongSecret));
}

#[test]
fn a_peer_of_the_first_version_is_refused_as_such() {
    let mut hello = [0; GREETING_BYTES];
    hello[..7].copy_from_slice(b"SLVG\x01\x01\x01");
    assert_eq!(hear(&identity(2, None), LOCAL, &hello), Some(Refusal::Version));
}

#[test]
fn any_changed_byte_of_a_first_greeting_is_refused() {
    let pair = [identity(1, None), identity(2, None)];
    for channel in [LOCAL, NETWORK] {
        let (.., said) = run(pair, pair[1].life.into(), channel).unwrap();
        for at in 0..GREETING_BYTES {
            let mut first = said[0];
            first[at] ^= 0x40;
            let refusal = hear(&pair[1], channel, &first).unwrap();
            assert_eq!(refusal == Refusal::Version, at == 4, "byte {at}");
        }
    }
}
