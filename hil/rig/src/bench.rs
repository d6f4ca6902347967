//! The board as a test sees it. The rig and each test's process share it through a scratch folder.

use std::env;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use selvedge::{Address, Config};
use wait_timeout::ChildExt;

use crate::file::RigFile;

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

pub struct Bench {
    pub file: RigFile,
    pub scratch: PathBuf,
    /// The job key, which is new for each run.
    pub key: String,
}

impl Bench {
    /// The bench in a folder that holds `rig.toml` and `key`.
    pub fn open(scratch: PathBuf) -> Result<Self> {
        let (file, key) = (RigFile::read(&scratch.join("rig.toml"))?, scratch.join("key"));
        Ok(Self { file, key: fs::read_to_string(key)?, scratch })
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
        let mut command = mortal(env::current_exe()?);
        command.envs([self.variable()]).arg(format!("--{role}"));
        Ok(command)
    }

    /// One of the rig file's commands.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = mortal("sh".into());
        let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
        command.args(["-euc", script]).current_dir(&self.scratch).env("PATH", path);
        command.stdin(Stdio::null());
        command
    }

    /// Runs a command to success, and quotes it otherwise.
    pub fn run(&self, key: &str, command: &mut Command) -> Result<()> {
        let limit = seconds(self.file.seconds.boot);
        self.capture(command, limit).with_context(|| format!("the rig's `{key}` command failed"))
    }

    /// Runs a child to success. An error holds what it printed.
    pub fn capture(&self, command: &mut Command, limit: Duration) -> Result<()> {
        let output = tempfile::NamedTempFile::new_in(&self.scratch)?;
        let file = File::options().append(true).open(output.path())?;
        let mut child = Owned(command.stdout(file.try_clone()?).stderr(file).spawn()?);
        let ending = match child.0.wait_timeout(limit)? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => status.to_string(),
            None => format!("stopped after {limit:?}"),
        };
        bail!("{ending}\n{}", String::from_utf8_lossy(&fs::read(output.path())?).trim())
    }

    pub fn log_path(&self) -> PathBuf {
        self.scratch.join("board.log")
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
        std::net::SocketAddr::V4(self.file.ethernet.address).into()
    }

    pub fn window(&self) -> Option<PathBuf> {
        Some(self.scratch.join(&self.file.window.as_ref()?.path))
    }

    /// Confines a host to one link.
    pub fn configure(&self, config: &mut Config, link: Link) {
        let interface = self.file.ethernet.interface.as_str();
        for (name, value) in
            [("transports", link.transport()), ("iface", interface), ("key", &self.key)]
        {
            config.set(name, value).expect("the rig file should name an interface");
        }
        config.window = self.window();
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
