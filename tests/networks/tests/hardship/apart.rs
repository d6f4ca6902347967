//! Running the parts of a test in processes of their own.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use selvedge::{Address, Completion, Config, Endpoint, Level, PeerId, Request};
use selvedge_networks::{PATIENCE, Reaped, config, message};

/// What a process is to be. It is empty in a test's first process.
const ROLE: &str = "HARDSHIP_ROLE";
/// Sets the lines of a helper apart from those of the test harness.
const MARK: &str = "helper says ";

fn command(role: &str) -> Command {
    // Unlike its path, this works for a user who cannot read the folder.
    let mut command = Command::new("/proc/self/exe");
    let thread = std::thread::current();
    command.args(["--exact", thread.name().unwrap(), "--nocapture"]).env(ROLE, role);
    // SAFETY: the calls are async-signal-safe, and both outlive `exec`.
    unsafe {
        command.pre_exec(|| {
            libc::alarm(PATIENCE.as_secs() as u32);
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            Ok(())
        })
    };
    command
}

/// Runs `story` in a new process, and `helper` in each [`Helper`] that it starts. Returns what
/// they all wrote to standard error.
pub fn with_helpers(story: impl FnOnce(), helper: impl FnOnce(&str)) -> String {
    if let Ok(role) = std::env::var(ROLE) {
        if role.is_empty() {
            story()
        } else {
            helper(&role)
        }
        std::process::exit(0);
    }
    let output = command("").output().unwrap();
    let told = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{}\n{told}", output.status);
    told
}

pub fn alone(story: impl FnOnce()) -> String {
    with_helpers(story, |_| ())
}

/// Requires exactly one line that has all of these words.
#[track_caller]
pub fn assert_told_once(told: &str, words: &[&str]) {
    let lines = told.lines().filter(|line| words.iter().all(|word| line.contains(word)));
    assert_eq!(lines.count(), 1, "{words:?} in:\n{told}");
}

/// A process that a story talks to, a line at a time.
pub struct Helper(Reaped, BufReader<ChildStdout>);

impl Helper {
    pub fn start(role: &str) -> Self {
        let mut child = command(role).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap());
        Self(Reaped(child), lines)
    }

    pub fn say(&mut self, text: impl std::fmt::Display) {
        writeln!(self.0.0.stdin.as_mut().unwrap(), "{text}").unwrap();
    }

    pub fn hear(&mut self) -> String {
        let mut lines = self.1.by_ref().lines().map(Result::unwrap);
        lines.find_map(|line| Some(line.split_once(MARK)?.1.to_owned())).expect("the helper died")
    }

    pub fn address(&mut self) -> Address {
        self.hear().parse().unwrap()
    }

    pub fn finish(mut self) {
        assert!(self.0.0.wait().unwrap().success());
    }
}

/// For a helper: a line to the story.
pub fn say(text: impl std::fmt::Display) {
    println!("{MARK}{text}");
}

/// For a helper: a line from the story.
pub fn hear() -> String {
    std::io::stdin().lines().next().expect("the story died").unwrap()
}

pub fn settings(transport: &str) -> Config {
    let mut config =
        config(&[("transports", transport), ("iface", "lo"), ("spin", "0"), ("linger", "10ms")]);
    config.limits = selvedge::Limits::TINY;
    (config.limits.connections, config.limits.peers, config.limits.sends) = (1200, 1200, 1200);
    config
}

pub fn open(transport: &str) -> Endpoint {
    Endpoint::with_config(&settings(transport)).unwrap()
}

/// One that stands for a stopped peer, except while the test drives it.
pub fn open_by_hand(transport: &str) -> Endpoint {
    Endpoint::with_config(&settings(transport).with("progress_thread", "off").unwrap()).unwrap()
}

/// Drives two endpoints until the first has a completion.
pub fn complete(first: &mut Endpoint, other: &mut Endpoint) -> Completion {
    let began = Instant::now();
    loop {
        other.progress();
        if let Some(done) = first.wait(Some(Duration::from_millis(1))) {
            return done;
        }
        assert!(began.elapsed() < PATIENCE / 3, "an operation neither completed nor failed");
    }
}

/// Posts a short message that ends only when the peer has it.
pub fn greet(from: &mut Endpoint, to: &Address) -> PeerId {
    let peer = from.add_peer(to).unwrap();
    from.post(Request::send(peer, message(0)).tag(u64::MAX).level(Level::Delivered)).unwrap();
    peer
}

pub fn limit(resource: u32, soft: u64, hard: u64) {
    let limit = libc::rlimit { rlim_cur: soft as _, rlim_max: hard as _ };
    // SAFETY: `limit` is valid for the call.
    assert_eq!(unsafe { libc::setrlimit(resource as _, &limit) }, 0);
}
