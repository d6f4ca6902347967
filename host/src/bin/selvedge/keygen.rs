//! `selvedge keygen`: a job key of 256 random bits.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;

use selvedge::JobKey;

use crate::cli::Keygen;
use crate::{Result, say};

pub fn run(args: &Keygen) -> Result {
    let key = JobKey::from_random(selvedge_linux::os::random()?);
    let Some(path) = args.file.as_ref().filter(|path| path.as_os_str() != "-") else {
        return say(key.reveal());
    };
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    let written = file.and_then(|mut file| writeln!(file, "{}", key.reveal()).and(file.sync_all()));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists if !path.is_dir() => {
            format!("{} exists: to replace a key, remove it first", path.display())
        }
        _ => format!("cannot write {}: {error}", path.display()),
    })?;
    say(format_args!(
        "wrote {}: copy it to each host, and name it in SELVEDGE_KEY_FILE",
        path.display()
    ))
}
