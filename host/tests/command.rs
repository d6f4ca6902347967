//! The `selvedge` command, run as a user runs it. Figures are checked for sense, never for speed.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

const LIMIT: Duration = Duration::from_secs(120);

/// A run of the command, killed if it outlives the test.
struct Running(Child);

struct Ended {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

/// Starts `selvedge` with the words of `line`. Leading words with `=` are variables, as in a shell.
fn start(line: &str) -> Running {
    let mut command = Command::new(env!("CARGO_BIN_EXE_selvedge"));
    command.env_clear().env("SELVEDGE_IFACE", "lo");
    let mut words = line.split_whitespace().peekable();
    while let Some(variable) = words.next_if(|word| word.contains('=')) {
        command.envs(variable.split_once('='));
    }
    Running(command.args(words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
}

impl Running {
    fn first_line(&mut self) -> String {
        BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
    }

    fn end(mut self) -> Ended {
        let deadline = Instant::now() + LIMIT;
        while self.0.try_wait().unwrap().is_none() {
            assert!(Instant::now() < deadline, "the command hangs");
            std::thread::sleep(Duration::from_millis(5));
        }
        // These end only when every child that shares the pipes has ended too.
        let stdout = std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap();
        let stderr = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        Ended { succeeded: self.0.wait().unwrap().success(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
fn output(line: &str) -> String {
    let ended = start(line).end();
    assert!(ended.succeeded && ended.stderr.is_empty(), "`{line}`: {}", ended.stderr);
    ended.stdout
}

#[track_caller]
fn json(line: &str) -> Value {
    serde_json::from_str(output(&format!("{line} --json")).lines().last().unwrap()).unwrap()
}

#[track_caller]
fn assert_fails(line: &str, cause: &str) {
    let ended = start(line).end();
    assert!(!ended.succeeded && ended.stderr.contains(cause), "`{line}`: {}", ended.stderr);
}

#[track_caller]
fn bench(words: &str, transport: &str, field: &str) -> Value {
    let result = json(&format!("bench {words} --transport {transport} --seconds 0.005"));
    assert_eq!(result["transport"], transport);
    assert!(words.starts_with(result["test"].as_str().unwrap()));
    assert!(result[field].as_f64().is_some_and(|figure| figure > 0.0), "`{words}`: {result}");
    result
}

fn every_test_runs_over(transport: &str) {
    for words in [
        "latency",
        "latency --size 300k",
        "deep --masked",
        "crowd --size 8",
        "read --size 5000 --regions 100",
        "atomic",
        "trigger --waiting 100",
        "wakeup",
        "first",
    ] {
        bench(words, transport, "latency_us");
    }
    for words in ["pages --size 5000", "pages --size 8 --pages 3000 --shareable"] {
        bench(words, transport, "bytes_per_s");
    }
    for words in ["atomic --shareable", "read --shareable"] {
        bench(words, transport, "latency_us");
    }
    for test in ["rate", "write", "duplex", "unexpected", "incast"] {
        for size in [8.0, 70_000.0] {
            let result = bench(&format!("{test} --size {size}"), transport, "messages_per_s");
            let ratio = result["bytes_per_s"].as_f64().unwrap()
                / result["messages_per_s"].as_f64().unwrap();
            assert_eq!(ratio.round(), size);
        }
    }
}

#[test]
fn every_test_runs_over_shm() {
    every_test_runs_over("shm");
}

#[test]
fn every_test_runs_over_tcp() {
    every_test_runs_over("tcp");
}

#[test]
fn every_test_runs_over_udp() {
    every_test_runs_over("udp");
}

#[test]
fn hard_conditions_still_deliver_the_payload() {
    bench("rate --size 4099 --rotate --unaligned", "shm", "bytes_per_s");
    bench("rate --size 1M --shareable", "shm", "bytes_per_s");
    bench("latency --size 0 --idle-tcp", "shm", "latency_us");
}

#[test]
fn a_busy_tcp_peer_is_heard_and_sends_no_more_often_than_it_should() {
    for transport in ["shm", "tcp"] {
        let result = bench("rate --busy-tcp", transport, "messages_per_s");
        let [sent, seconds] = ["tcp_messages", "seconds"].map(|it| result[it].as_f64().unwrap());
        assert!(sent <= 2.0 + seconds / 100e-6, "{result}");
    }
    // Each of these windows outlasts the peer's period, so a message is due before every next one.
    let result = json("bench rate --size 4M --busy-tcp --seconds 0.05");
    assert_eq!(result["tcp_messages"], result["count"].as_u64().unwrap() / 64, "{result}");
    assert_fails("bench latency --busy-tcp", "--busy-tcp is for `rate`");
}

#[test]
fn threads_of_one_process_can_be_the_sides() {
    for words in ["rate --threads", "rate --size 1M --threads --busy-tcp", "incast --threads"] {
        bench(words, "shm", "messages_per_s");
    }
    assert!(output("bench --threads --size 8 --seconds 0.001").contains("between two threads"));
    assert_fails("bench --threads --connect name:x", "cannot be used with");
}

#[test]
fn with_no_test_it_prints_a_row_for_each_size() {
    let table = output("bench --seconds 0.001");
    assert!(table.contains("over shm"), "{table}");
    let rows: Vec<_> =
        table.lines().filter(|line| line.contains("µs") && line.contains("B/s")).collect();
    assert_eq!(rows.len(), 8, "{table}");
    assert!(rows[0].trim().starts_with("8 B") && rows[7].trim().starts_with("4 MiB"), "{table}");
}

#[test]
fn bad_arguments_are_refused_by_name() {
    assert_fails("bench latency --size 12q", "--size");
    assert_fails("bench latency --size 99999999999999999999", "to 1073741824");
    assert_fails("bench latency --size 1.000", "no point");
    assert_fails("bench --seconds nan", "--seconds");
    assert_fails("bench atomic --size 16", "--size must be 8");
    assert_fails("bench rate --waiting 5", "--waiting is for `trigger`");
    assert_fails("bench --connect nonsense", "malformed address");
    assert_fails("ping sv1:12", "malformed address");
    assert_fails("SELVEDGE_PORTS=high bench", "SELVEDGE_PORTS=high");
    assert_fails("SELVEDGE_RECEIVES=100 bench deep", "`receives`");
}

#[test]
fn options_take_sizes_and_times_as_settings_do() {
    let result = json("bench write --size 4Ki --seconds 2ms --regions 1k");
    assert_eq!((&result["size"], &result["conditions"]["regions"]), (&4096.into(), &1024.into()));
    assert_fails("ping name:nobody-holds-this --timeout 20ms --transport shm", "shm");
}

#[test]
fn a_variable_that_sets_nothing_is_reported_once_with_the_nearest_name() {
    for (typed, meant) in [
        ("SELVEDGE_TRANSPORT", "SELVEDGE_TRANSPORTS"),
        ("SELVEDGE_JOB_KEY", "SELVEDGE_KEY"),
        ("selvedge_spin", "SELVEDGE_SPIN"),
    ] {
        let Ended { succeeded, stderr, .. } = start(&format!("{typed}=secret info")).end();
        assert!(succeeded && stderr.lines().count() == 1 && !stderr.contains("secret"), "{stderr}");
        assert!(stderr.contains(&format!("{typed} is ignored")), "{stderr}");
        assert!(stderr.contains(&format!("the nearest is {meant},")), "{stderr}");
    }
    output("SELVEDGE=a SELVEDGE_HEADER=b SELVEDGE_HIL_SCRATCH=c SELVEDGE_EMPTY= info");
    output("SELVEDGE_TRANSPORT=tcp SELVEDGE_LOG=off info");
}

#[test]
fn one_listener_serves_clients_on_each_transport_in_turn() {
    let mut listener = start("bench --listen");
    let address = listener.first_line();
    for transport in ["shm", "tcp", "udp"] {
        let ping = output(&format!("ping {address} --transport {transport}"));
        assert!(ping.contains(&format!("reached over {transport}")), "{ping}");
        assert!(!ping.contains(&address[4..]), "the token is a secret");
        bench(&format!("rate --connect {address}"), transport, "messages_per_s");
    }
}

#[test]
fn listener_outlives_a_client_that_dies_and_a_client_reports_a_listener_that_does() {
    let mut listener = start("bench --listen");
    let table = format!("bench --seconds 0.3 --connect {}", listener.first_line());
    start(&table).first_line();

    let mut client = start(&table);
    client.first_line();
    drop(listener);
    let ended = client.end();
    assert!(!ended.succeeded && ended.stderr.contains("peer"), "{}", ended.stderr);
}

#[test]
fn second_process_ends_when_the_first_is_killed() {
    let mut bench = start("bench --seconds 0.1");
    bench.first_line();
    bench.0.kill().unwrap();
    let (sender, ended) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(bench.end().succeeded));
    assert_eq!(ended.recv_timeout(LIMIT), Ok(false));
}

#[test]
fn ping_names_the_step_that_fails() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let ping = format!("ping {address} --transport tcp");
    assert_fails(&format!("{ping} --timeout 1"), "cannot exchange greetings");
    drop(silent);
    assert_fails(&ping, &format!("cannot connect to {address}"));

    let mut listener = start(&format!("SELVEDGE_KEY=right bench --listen {address}"));
    assert_eq!(listener.first_line(), address.to_string());
    assert_fails(&format!("SELVEDGE_KEY=wrong {ping}"), "cannot check the token or job key");
    assert!(output(&format!("SELVEDGE_KEY=right {ping}")).contains("reached over tcp"));
    assert!(output(&format!("SELVEDGE_KEY=right ping {address}")).contains("reached over shm"));
}

#[test]
fn info_shows_settings_but_not_the_key() {
    let report = json("SELVEDGE_KEY=hunter2 SELVEDGE_SENDS=64k info");
    let named = |list: &str, name| {
        report[list].as_array().unwrap().iter().find(|item| item["name"] == name).unwrap()
    };
    assert_eq!(named("settings", "sends")["value"], "65536");
    assert_eq!(named("transports", "shm")["available"], true);
    assert_eq!(named("transports", "udp")["enabled"], false);
    assert!(named("process_limits", "open files")["value"].is_u64());
    assert!(!report.to_string().contains("hunter2"));
}

#[test]
fn info_lists_every_setting_with_its_value() {
    let report = json("SELVEDGE_LOG=Error SELVEDGE_DUMP_AFTER=1.5min info");
    let listed = report["settings"].as_array().unwrap();
    let config = [("iface", "lo"), ("log", "error"), ("dump_after", "90")]
        .iter()
        .fold(selvedge::Config::default(), |config, (name, value)| {
            config.with(name, value).unwrap()
        });
    assert_eq!(listed.len(), selvedge::Config::settings().len());
    for (shown, setting) in listed.iter().zip(selvedge::Config::settings()) {
        assert_eq!(shown["name"], setting.name);
        assert_eq!(shown["value"], setting.value(&config));
    }
}

#[test]
fn the_log_level_decides_what_is_written() {
    let log = |level| start(&format!("SELVEDGE_LOG={level} bench latency --seconds 0.001")).end();
    assert!(log("info").stderr.contains(": connecting to endpoint "));
    assert_eq!(log("warn").stderr, "");
    assert_fails("SELVEDGE_LOG=loud info", "SELVEDGE_LOG=loud: expected off, error");
}

#[test]
fn a_sleeping_program_that_is_stuck_writes_its_dump_once() {
    let settings = "SELVEDGE_DUMP_AFTER=40ms SELVEDGE_CONNECT_TIMEOUT=2";
    let log = start(&format!("{settings} bench --connect name:nobody-holds-this")).end().stderr;
    assert_eq!(log.matches("no operation has begun or ended for 40ms").count(), 1, "{log}");
    assert!(log.contains("(name:nobody-holds-this, by shm)"), "{log}");
    assert!(log.contains("waits for the peer to accept the connection"), "{log}");
}

#[test]
fn info_says_why_a_transport_is_unavailable() {
    let text = output("SELVEDGE_IFACE=absent0 info");
    let tcp = text.lines().find(|line| line.trim().starts_with("tcp")).unwrap();
    assert!(tcp.contains("unavailable") && tcp.contains("absent0"), "{tcp}");
}
