//! Child processes. Every wait has a time limit, and no child outlives its handle.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use wait_timeout::ChildExt;

use super::root;

/// Enough for a cold build, or an installation, on a slow machine.
pub const BUILD_LIMIT: Duration = seconds(30 * 60);

/// How long a child has to clean up between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = seconds(2);

/// A time limit.
pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Cargo at the top of the checkout, with `words` split at spaces as its arguments.
pub fn cargo(words: &str) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(root()).args(words.split_whitespace());
    outside_cargo(command)
}

/// A command that may run Cargo, as if it were typed in a shell.
pub fn outside_cargo(mut command: Command) -> Command {
    // `cargo run` describes xtask in these. Build scripts that watch them would
    // otherwise rebuild whenever plain cargo and xtask take turns.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// A tool of the nightly toolchain, likewise. It goes through rustup, since the cargo that runs
/// this belongs to another toolchain.
pub fn nightly(words: &str) -> Command {
    let mut command = Command::new("rustup");
    command.current_dir(root()).args(["run", "nightly"]).args(words.split_whitespace());
    command
}

/// Ways to run a [`Command`]. A failure's error shows the command line.
pub trait Run {
    /// Runs it to success, with its output on the terminal.
    fn run(&mut self, limit: Duration) -> Result<()>;
    /// Runs it to success and returns its standard output. An error quotes what it printed.
    fn read(&mut self, limit: Duration) -> Result<String>;
    /// Starts it, with its output wherever the command sends it.
    fn start(&mut self) -> Result<Child>;
    /// Starts it, keeping its output for [`Child::stdout`] and [`Child::stderr`].
    fn start_captured(&mut self) -> Result<Child>;
}

impl Run for Command {
    fn run(&mut self, limit: Duration) -> Result<()> {
        self.start()?.finish(limit).map(drop)
    }

    fn read(&mut self, limit: Duration) -> Result<String> {
        self.start_captured()?.finish(limit)
    }

    fn start(&mut self) -> Result<Child> {
        let words = std::iter::once(self.get_program()).chain(self.get_args());
        let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let process = self.spawn().with_context(|| format!("cannot start `{line}`"))?;
        Ok(Child { process, line, stdout: None, stderr: None })
    }

    fn start_captured(&mut self) -> Result<Child> {
        // Files, not pipes: they never fill, and a stray grandchild cannot hold them open.
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        self.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let mut child = self.start()?;
        (child.stdout, child.stderr) = (Some(stdout), Some(stderr));
        Ok(child)
    }
}

/// A running child, stopped when dropped.
pub struct Child {
    process: std::process::Child,
    line: String,
    stdout: Option<File>,
    stderr: Option<File>,
}

impl Child {
    /// The process itself, for its id and its pipes.
    pub fn process(&mut self) -> &mut std::process::Child {
        &mut self.process
    }

    /// What a captured child has printed so far.
    pub fn stdout(&self) -> String {
        self.stdout.as_ref().and_then(contents).unwrap_or_default()
    }

    /// What a captured child has printed to standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.as_ref().and_then(contents).unwrap_or_default()
    }

    /// Waits for any exit. At the limit, it stops the child and fails.
    pub fn wait(&mut self, limit: Duration) -> Result<ExitStatus> {
        if let Some(status) = self.process.wait_timeout(limit)? {
            return Ok(status);
        }
        self.stop();
        bail!("`{}` did not finish within {limit:?}{}", self.line, self.last_words())
    }

    /// Waits for success, and returns what a captured child printed.
    pub fn finish(mut self, limit: Duration) -> Result<String> {
        let status = self.wait(limit)?;
        ensure!(status.success(), "`{}` failed ({status}){}", self.line, self.last_words());
        Ok(self.stdout())
    }

    fn last_words(&self) -> String {
        let tail = |text: String| {
            let skipped = text.lines().count().saturating_sub(20);
            text.lines().skip(skipped).flat_map(|line| ["\n    ", line]).collect::<String>()
        };
        tail(self.stdout()) + &tail(self.stderr())
    }

    /// Asks first, so that a launcher such as `mpirun` can stop its own children.
    fn stop(&mut self) {
        if !matches!(self.process.try_wait(), Ok(None)) {
            return;
        }
        // SAFETY: no memory is passed. The child is not yet reaped, so the id is still its own.
        unsafe { libc::kill(self.process.id() as libc::pid_t, libc::SIGTERM) };
        if !matches!(self.process.wait_timeout(GRACE), Ok(Some(_))) {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Reads without moving the offset, which the child shares.
fn contents(file: &File) -> Option<String> {
    let mut bytes = vec![0; file.metadata().ok()?.len() as usize];
    file.read_exact_at(&mut bytes, 0).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn read_returns_standard_output_alone() {
        assert_eq!(shell("echo out; echo err >&2").read(seconds(60)).unwrap(), "out\n");
    }

    #[test]
    fn failure_quotes_the_status_and_the_output() {
        let error = shell("echo $((6 * 7)) >&2; exit 3").read(seconds(60)).unwrap_err().to_string();
        assert!(error.contains("exit status: 3") && error.ends_with("42"), "{error}");
    }

    #[test]
    fn child_past_its_limit_is_stopped() {
        let mut child = shell("exec sleep 600").start().unwrap();
        let error = child.wait(Duration::from_millis(20)).unwrap_err();
        assert!(error.to_string().contains("did not finish"), "{error}");
        assert!(child.process().try_wait().unwrap().is_some());
    }
}
