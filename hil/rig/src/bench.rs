//! The board as a test sees it. The rig and each test's process share it through a scratch folder.

use std::env;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use selvedge::{Address, Config};
use wait_timeout::ChildExt;

use crate::file::{Ethernet, RigFile};

/// Names the scratch folder to the rig's own children.
const SCRATCH: &str = "SELVEDGE_HIL_SCRATCH";
/// What the firmware logs once it takes calls.
const READY: &str = "INFO ready";

/// A way from the host to the card.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Window,
    Ethernet,
}

impl Link {
    pub const ALL: [Self; 2] = [Self::Window, Self::Ethernet];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Window => "window",
            Self::Ethernet => "ethernet",
        }
    }

    pub fn transport(self) -> &'static str {
        if self == Self::Window { "window" } else { "udp" }
    }
}

/// The rig, as it is seen from one of its cards.
pub struct Bench {
    pub file: Arc<RigFile>,
    pub scratch: PathBuf,
    pub number: usize,
    /// The job key, which is new for each run.
    pub key: String,
}

impl Bench {
    /// The bench in a folder that holds `rig.toml` and `key`.
    pub fn open(scratch: PathBuf) -> Result<Self> {
        let (file, key) = (RigFile::read(&scratch.join("rig.toml"))?, scratch.join("key"));
        Ok(Self { file: file.into(), key: fs::read_to_string(key)?, scratch, number: 0 })
    }

    pub fn of_card(&self, number: usize) -> Self {
        Self {
            file: self.file.clone(),
            scratch: self.scratch.clone(),
            number,
            key: self.key.clone(),
        }
    }

    /// Where the card's commands run.
    pub fn folder(&self) -> PathBuf {
        self.scratch.join(format!("card{}", self.number))
    }

    /// For a test that is listed as needing it.
    pub fn ethernet(&self) -> &Ethernet {
        self.file.ethernet.as_ref().expect("the test should need Ethernet")
    }

    /// The bench of the rig that started this process, if one did.
    pub fn inherited() -> Option<Self> {
        Some(Self::open(env::var_os(SCRATCH)?.into()).expect("the rig has prepared its folder"))
    }

    /// What a process needs in order to inherit the bench.
    pub fn variable(&self) -> (String, String) {
        (SCRATCH.into(), self.scratch.display().to_string())
    }

    /// This program again, in the given role.
    pub fn child(&self, role: &str) -> Result<Command> {
        self.child_under("", role)
    }

    /// The same, as an argument of the `tool`'s words.
    pub fn child_under(&self, tool: &str, role: &str) -> Result<Command> {
        let mut words = tool.split_whitespace().map(PathBuf::from).chain([env::current_exe()?]);
        let mut command = mortal(words.next().expect("the last is always there"));
        command.args(words).envs([self.variable()]).arg(format!("--{role}"));
        Ok(command)
    }

    /// One of the rig file's commands.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = mortal("sh".into());
        let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
        command.args(["-euc", script]).current_dir(self.folder()).env("PATH", path);
        command.env("CARD", self.number.to_string()).stdin(Stdio::null());
        command
    }

    /// Runs a command to success, and quotes it otherwise.
    pub fn run(&self, key: &str, command: &mut Command) -> Result<()> {
        let limit = seconds(self.file.seconds.boot);
        self.capture(command, limit)
            .map(drop)
            .with_context(|| format!("the rig's `{key}` command failed"))
    }

    /// Runs a child to success, and returns what it printed. So does an error.
    pub fn capture(&self, command: &mut Command, limit: Duration) -> Result<String> {
        let output = tempfile::NamedTempFile::new_in(&self.scratch)?;
        let file = File::options().append(true).open(output.path())?;
        let mut child = Owned(command.stdout(file.try_clone()?).stderr(file).spawn()?);
        let status = child.0.wait_timeout(limit)?;
        let printed = String::from_utf8_lossy(&fs::read(output.path())?).trim().to_string();
        match status {
            Some(status) if status.success() => Ok(printed),
            Some(status) => bail!("{status}\n{printed}"),
            None => bail!("stopped after {limit:?}\n{printed}"),
        }
    }

    pub fn log_path(&self) -> PathBuf {
        self.folder().join("board.log")
    }

    /// The decoded log since the test began.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap_or_default()
    }

    /// Waits until the log holds `text` at least `count` times.
    pub fn await_log(&self, text: &str, count: usize) -> Result<()> {
        let start = Instant::now();
        loop {
            let log = self.log();
            if log.matches(text).count() >= count {
                return Ok(());
            }
            ensure!(!log.contains(" ERROR "), "the board has failed");
            let limit = seconds(self.file.seconds.boot);
            ensure!(start.elapsed() < limit, "the board did not log `{text}` within {limit:?}");
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Resets the board, and waits until it is ready.
    pub fn reset(&self) -> Result<()> {
        let boots = self.log().matches(READY).count();
        self.run("reset", &mut self.shell(&self.file.board.reset))?;
        self.await_log(READY, boots + 1)
    }

    pub fn card(&self) -> Address {
        std::net::SocketAddr::V4(self.file.cards()[self.number]).into()
    }

    pub fn window(&self) -> Option<PathBuf> {
        Some(self.folder().join(&self.file.window.as_ref()?.path))
    }

    pub fn hosted(&self) -> Option<PathBuf> {
        Some(self.folder().join(&self.file.hosted.as_ref()?.path))
    }

    /// Confines a host to one link.
    pub fn configure(&self, config: &mut Config, link: Link) {
        let interface = self.file.ethernet.as_ref().map_or("lo", |it| &it.interface);
        for (name, value) in
            [("transports", link.transport()), ("iface", interface), ("key", &self.key)]
        {
            config.set(name, value).expect("the rig file should name an interface");
        }
        (config.window, config.card) = (self.window(), self.hosted());
    }
}

pub fn seconds(count: std::num::NonZeroU16) -> Duration {
    Duration::from_secs(count.get().into())
}

/// A command whose process dies with the thread that starts it.
fn mortal(program: PathBuf) -> Command {
    let mut command = Command::new(program);
    // SAFETY: `prctl` is async-signal-safe, and is passed no memory.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            Ok(())
        })
    };
    command
}

/// A child that is killed when this is dropped.
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
