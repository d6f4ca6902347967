//! Preparing the host, flashing the board, and decoding its log.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result};
use defmt_decoder::{DecodeError, Table};
use selvedge::JobKey;

use crate::bench::{Bench, Owned};

pub struct Board {
    pub bench: Bench,
    /// The image on the board, and the command that is reading its log.
    running: Option<(PathBuf, Owned)>,
    _scratch: Arc<tempfile::TempDir>,
}

impl Board {
    /// Runs the rig's setup for each of its cards. Call it before any thread is started.
    pub fn prepare(rig: &Path) -> Result<Vec<Self>> {
        let scratch = Arc::new(tempfile::Builder::new().prefix("selvedge-hil").tempdir()?);
        fs::copy(rig, scratch.path().join("rig.toml"))?;
        let mut key = [0; 32];
        File::open("/dev/urandom")?.read_exact(&mut key)?;
        fs::write(scratch.path().join("key"), JobKey::from_random(key).reveal().to_string())?;
        let bench = Bench::open(scratch.path().into())?;
        let benches = Vec::from_iter((0..bench.file.cards().len()).map(|card| bench.of_card(card)));
        benches.iter().try_for_each(|bench| fs::create_dir(bench.folder()))?;
        if bench.file.ethernet.as_ref().is_some_and(|ethernet| ethernet.isolate) {
            isolate()
                .context("cannot make a network namespace: allow user namespaces, or be root")?;
            bench.run("setup", &mut bench.shell("ip link set lo up"))?;
        }
        let prepare = |bench: Bench| {
            bench.run("setup", &mut bench.shell(&bench.file.board.setup))?;
            Ok(Self { bench, running: None, _scratch: scratch.clone() })
        };
        benches.into_iter().map(prepare).collect()
    }

    /// Leaves the board freshly started with `image`, and the log empty.
    pub fn restart(&mut self, image: &Path) -> Result<()> {
        File::create(self.bench.log_path())?;
        if self.running.as_ref().is_none_or(|(flashed, _)| flashed != image) {
            self.flash(image)?;
        }
        self.bench.reset()?;
        // Until the reset, the board went on logging about the last test.
        File::create(self.bench.log_path())?;
        Ok(())
    }

    /// Has the next start begin with a flash, since the board may be beyond a reset.
    pub fn distrust(&mut self) {
        self.running = None;
    }

    fn flash(&mut self, image: &Path) -> Result<()> {
        self.running = None;
        let bench @ Bench { file, key, number, .. } = &self.bench;
        let elf = fs::read(image).with_context(|| format!("cannot read {}", image.display()))?;
        let table = Table::parse(&elf)?.context("the image has no defmt table")?;
        let (address, prefix) =
            (file.cards()[*number], file.ethernet.as_ref().map_or(32, |it| it.prefix));
        let settings = bench.folder().join("settings");
        // Each peer then decides whether its traffic is sealed.
        fs::write(
            &settings,
            format!("{address} {prefix} {} {key}\ntrusted\n", file.seconds.liveness),
        )?;
        let variables = [("IMAGE", image), ("SETTINGS", &settings)];
        bench.run("flash", bench.shell(&file.board.flash).envs(variables))?;

        let log = File::options().append(true).open(bench.log_path())?;
        let mut read = bench.shell(&file.board.read);
        read.envs(variables).stdout(Stdio::piped()).stderr(log.try_clone()?);
        let mut reader = Owned(read.spawn().context("cannot start the rig's `read` command")?);
        let raw = reader.0.stdout.take().expect("it is piped");
        std::thread::spawn(move || decode(&table, raw, log));
        self.running = Some((image.into(), reader));
        Ok(())
    }
}

/// Turns `defmt` frames into lines, until the stream ends.
fn decode(table: &Table, mut raw: impl Read, mut log: File) -> io::Result<()> {
    let (mut decoder, mut bytes) = (table.new_stream_decoder(), [0; 4096]);
    loop {
        match raw.read(&mut bytes)? {
            0 => return Ok(()),
            len => decoder.received(&bytes[..len]),
        }
        loop {
            let line = match decoder.decode() {
                Ok(frame) => format!("{}\n", frame.display(false)),
                Err(DecodeError::Malformed) => "(a record was cut short)\n".into(),
                Err(DecodeError::UnexpectedEof) => break,
            };
            log.write_all(line.as_bytes())?;
        }
    }
}

/// Moves this process into a network namespace that has no way out.
pub fn isolate() -> io::Result<()> {
    // SAFETY: these calls take no memory.
    let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
    let own_users = if user == 0 { 0 } else { libc::CLONE_NEWUSER };
    // SAFETY: as above.
    if unsafe { libc::unshare(libc::CLONE_NEWNET | own_users) } != 0 {
        return Err(io::Error::last_os_error());
    }
    if user != 0 {
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("0 {group} 1"))?;
    }
    Ok(())
}
