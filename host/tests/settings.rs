//! Settings as people type them: what is accepted, with its value, and what is refused, with why.

use std::net::SocketAddr;
use std::time::Duration;

use selvedge::{Address, Config, Endpoint, ErrorKind, Level, Request};

#[track_caller]
fn with(name: &str, value: &str) -> Config {
    Config::default().with(name, value).unwrap()
}

#[track_caller]
fn assert_refused(name: &str, value: &str, cause: &str) {
    let error = Config::default().set(name, value).expect_err(value);
    let (text, start) = (error.to_string(), format!("SELVEDGE_{}={value}: ", name.to_uppercase()));
    assert!(text.starts_with(&start) && text.contains(cause), "{text}");
    assert_eq!(error.kind(), ErrorKind::BadSetting);
}

#[test]
fn a_size_has_one_value_however_it_is_spelled() {
    for text in ["64Mi", "64m", "64 MiB", "64MB", "0.0625G", "65 536k", "67,108,864", "' 64M '"] {
        assert_eq!(with("unexpected_bytes", text).limits.unexpected_bytes, 64 << 20, "{text}");
    }
    for text in ["1e6", "1000000.0", "1_000_000", "1\u{a0}000\u{a0}000"] {
        assert_eq!(with("sends", text).limits.sends, 1_000_000, "{text}");
    }
}

#[test]
fn a_time_has_one_value_however_it_is_spelled() {
    for text in ["1m30s", "1M 30S", "90", "90.0", "1.5 min", "90 seconds", "90 000 ms"] {
        assert_eq!(with("peer_timeout", text).timeouts.peer, Duration::from_secs(90), "{text}");
    }
    for text in ["200 µs", "200μs", "200us", ".2ms", "0.0002"] {
        assert_eq!(with("spin", text).spin, Duration::from_micros(200), "{text}");
    }
}

#[test]
fn a_wait_can_be_turned_off() {
    for text in ["off", "OFF", "no", "0", "0s"] {
        assert_eq!(with("spin", text).spin, Duration::ZERO, "{text}");
        assert_eq!(with("linger", text).timeouts.linger, Duration::ZERO, "{text}");
        assert_eq!(with("dump_after", text).dump_after, None, "{text}");
    }
}

#[test]
fn a_number_with_two_readings_is_refused() {
    assert_refused("sends", "1.000", "no point");
    assert_refused("inject_bytes", "64.000 B", "no point");
    assert_refused("sends", "1 2", "a space splits");
    assert_refused("linger", "1 2s", "a space splits");
    assert_refused("unexpected_bytes", "1,500M", "comma");
    assert_refused("sends", "1,5", "comma");
    assert_refused("linger", "1,500", "comma");
}

#[test]
fn a_value_that_cannot_be_meant_is_refused() {
    assert_refused("spin", "50", "such as 50us");
    for text in ["0", "0s", "30us", "off"] {
        assert_refused("peer_timeout", text, "at least 10ms");
    }
    for text in ["nan", "inf", "-1", "1e30", "5 parsecs"] {
        assert_refused("linger", text, "expected a time");
    }
    assert_refused("unexpected_bytes", "513G", "to 549755813888");
    assert_eq!(with("spin", "50s").spin, Duration::from_secs(50));
}

#[test]
fn a_name_is_found_however_it_is_spelled_or_else_the_nearest_is_given() {
    for name in ["Peer Timeout", "peer-timeout", "FI_SELVEDGE_PEER_TIMEOUT"] {
        assert_eq!(with(name, "7").timeouts.peer, Duration::from_secs(7), "{name}");
    }
    for (typed, meant) in [
        ("transport", "transports"),
        ("SELVEDGE_DEVICE", "verbs_device"),
        ("interface", "iface"),
        ("gid_index", "verbs_gid_index"),
        ("log_level", "log"),
        ("sned", "sends"),
    ] {
        let error = Config::default().set(typed, "1").unwrap_err().to_string();
        assert!(error.contains(&format!("the nearest is `{meant}`")), "{error}");
    }
}

#[test]
fn spaces_round_a_name_change_nothing() {
    let plain = Address::named("kv").unwrap();
    for text in ["name: kv", "name : kv ", "name:\tkv"] {
        assert_eq!(text.parse(), Ok(plain), "{text}");
    }
    assert_eq!(Address::named(" kv"), Ok(plain));
}

/// Plays a program that reads the environment as the provider does, again and again.
#[test]
fn each_prefix_reports_its_unknown_names_once_and_a_programs_own_reports_none() {
    if std::env::var_os("MINE_SENDS").is_some() {
        for prefix in ["FI_SELVEDGE_", "MINE_", "FI_SELVEDGE_"] {
            Config::from_env().unwrap().read_env(prefix).unwrap();
        }
        return;
    }
    let ended = std::process::Command::new(std::env::current_exe().unwrap())
        .arg("each_prefix_reports")
        .env_clear()
        .envs(["MINE_SENDS", "MINE_SEND", "SELVEDGE_SEND", "FI_SELVEDGE_PORT"].map(|it| (it, "9")))
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&ended.stderr);
    let [first, second] = said.lines().collect::<Vec<_>>()[..] else { panic!("{said}") };
    assert!(first.contains("SELVEDGE_SEND is") && first.contains("SELVEDGE_SENDS,"), "{said}");
    assert!(second.contains("FI_SELVEDGE_PORT is") && second.contains("FI_SELVEDGE_PORTS,"));
}

#[test]
fn with_no_time_to_retry_a_server_that_is_there_is_still_reached() {
    for transport in ["tcp", "udp"] {
        let mut config = with("transports", transport);
        for (name, value) in [("iface", "lo"), ("key", "k"), ("connect_timeout", "0")] {
            config.set(name, value).unwrap();
        }
        let mut addresses = (20_000..20_050).map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
        let (mut server, address) = addresses
            .find_map(|it| Some((Endpoint::listen(&config, &it.into()).ok()?, it.into())))
            .unwrap();
        let mut client = Endpoint::with_config(&config).unwrap();
        let peer = client.add_peer(&address).unwrap();
        client.post(Request::send(peer, vec![1]).level(Level::Delivered)).unwrap();
        let pause = Some(Duration::from_millis(1));
        let done = (0..30_000).find_map(|_| client.wait(pause).or(server.poll()));
        assert_eq!(done.unwrap().status, Ok(()), "{transport}");
    }
}

#[test]
fn a_folder_that_cannot_hold_sockets_is_refused_by_name() {
    for folder in ["/nonexistent", "/dev/null"] {
        let config = selvedge::Config::default().with("iface", "lo").unwrap();
        let error = selvedge::Endpoint::with_config(&config.with("shm_folder", folder).unwrap())
            .unwrap_err();
        assert!(
            error.to_string().starts_with(&format!("SELVEDGE_SHM_FOLDER={folder}: ")),
            "{error}"
        );
    }
}
