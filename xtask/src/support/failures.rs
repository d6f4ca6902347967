//! Repeats what failed tests said, so that the end of a long log is enough to find the cause.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::{Run, seconds};

/// Lines kept for each failed test, and for all of them.
const EACH: usize = 12;
const ALL: usize = 60;

/// Runs a `cargo test` to success, with its output on the terminal. An error quotes the failures.
pub fn run_tests(command: &mut Command, limit: Duration) -> Result<()> {
    let mut child = command.stdout(Stdio::piped()).start()?;
    let output = child.process().stdout.take().context("the tests have no output")?;
    let (sender, lines) = mpsc::channel();
    // Never joined: a stray grandchild could hold the pipe open.
    std::thread::spawn(move || {
        for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line).into_owned();
            let _ = writeln!(std::io::stdout(), "{line}");
            let _ = sender.send(line);
        }
    });
    let outcome = child.finish(limit);
    let lines: Vec<_> = std::iter::from_fn(|| lines.recv_timeout(seconds(1)).ok()).collect();
    outcome.map(drop).map_err(|error| anyhow!("{error:#}{}", failures(&lines)))
}

/// The start of each failed test's report, as libtest prints it.
fn failures(lines: &[String]) -> String {
    let mut left = 0;
    let reports = lines.iter().filter(|line| !line.is_empty()).filter(|line| {
        left = match line.as_str() {
            line if line.starts_with("---- ") => EACH,
            "failures:" => 0,
            _ => left.max(1) - 1,
        };
        left > 0
    });
    reports.take(ALL).map(|line| format!("\n    {line:.300}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_quotes_the_failed_tests_alone() {
        let script = "printf 'test a ... ok\\nfailures:\\n\\n---- b stdout ----\\n%s\\n\\n\
                      failures:\\n    b\\n' $((6 * 7)); exit 101";
        let error = run_tests(Command::new("sh").args(["-c", script]), seconds(60)).unwrap_err();
        assert!(error.to_string().ends_with("101)\n    ---- b stdout ----\n    42"), "{error}");
    }
}
