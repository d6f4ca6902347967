//! Running the parts of a test in processes of their own.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdout, Command, Stdio};

use selvedge::Address;

use crate::{PATIENCE, Reaped};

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

/// Runs `story` in a new process, and returns what it wrote to standard error.
pub fn alone(story: impl FnOnce()) -> String {
    with_helpers(story, |_| ())
}

/// A process that a story talks to, a line at a time.
pub struct Helper(Reaped, BufReader<ChildStdout>);

impl Helper {
    /// Starts one, whose `helper` is given `role`.
    pub fn start(role: &str) -> Self {
        Self::spawn(&mut command(role))
    }

    /// Starts one as another user, which only root can do.
    pub fn start_as(user: u32, role: &str) -> Self {
        Self::spawn(command(role).uid(user).gid(user))
    }

    fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap());
        Self(Reaped(child), lines)
    }

    /// Gives it a line.
    pub fn say(&mut self, text: impl std::fmt::Display) {
        writeln!(self.0.0.stdin.as_mut().unwrap(), "{text}").unwrap();
    }

    /// Its next line.
    pub fn hear(&mut self) -> String {
        let mut lines = self.1.by_ref().lines().map(Result::unwrap);
        lines.find_map(|line| Some(line.split_once(MARK)?.1.to_owned())).expect("the helper died")
    }

    /// Its next line, which is an address.
    pub fn address(&mut self) -> Address {
        self.hear().parse().unwrap()
    }

    /// Stops it, and returns once it has stopped.
    pub fn stop(&mut self) {
        let id = self.0.0.id() as libc::pid_t;
        // SAFETY: it is this process's own child, and has not been reaped.
        unsafe {
            assert_eq!(libc::kill(id, libc::SIGSTOP), 0);
            assert_eq!(libc::waitpid(id, &mut 0, libc::WUNTRACED), id);
        }
    }

    /// Lets it run again.
    pub fn go_on(&mut self) {
        // SAFETY: as in `stop`.
        assert_eq!(unsafe { libc::kill(self.0.0.id() as libc::pid_t, libc::SIGCONT) }, 0);
    }

    /// Waits for it to succeed.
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
