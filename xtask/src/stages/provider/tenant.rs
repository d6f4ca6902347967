//! Running as a batch system's user: not as root, under tight limits, with a small `/dev/shm`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::{folder, on_selvedge};
use crate::packages::PROVIDER;
use crate::support::{Tools, require_namespaces};

/// Every `ulimit` that could stand in a fabric's way: `-v -d -n -l -u -f -s -i -q -c`.
const LIMITS: &str = "--as=2147483648 --data=1073741824 --nofile=128 --memlock=0 --nproc=256 \
    --fsize=67108864 --stack=1048576 --sigpending=32 --msgqueue=0 --core=0";
const NOBODY: &str = "--reuid=65534 --regid=65534 --clear-groups";

/// Covers the folder `$1`, which only its owner may enter, with one that has just `$2` in it. The
/// mounts are this job's own, and end with it.
const PREPARE: &str = r#"set -e
    if [ -n "$1" ]; then
        exec 3< "$2"
        mount -t tmpfs -o mode=755 tmpfs "$1"
        mount --no-canonicalize --bind -o X-mount.mkdir /proc/self/fd/3 "$2"
        exec 3<&-
    fi
    mount -t tmpfs -o size=64m tmpfs /dev/shm
    ip link set lo up
    shift 2
    exec "$@""#;

/// A home for that user.
pub struct Tenant {
    home: TempDir,
}

impl Tenant {
    pub fn new(tools: &Tools) -> Result<Self> {
        require_namespaces("run as another user, under limits")?;
        tools.debian(&["iproute2", "mount", "util-linux"], "run as another user, under limits")?;
        let home = tempfile::Builder::new().prefix("selvedge").tempdir_in("/tmp")?;
        fs::set_permissions(home.path(), Permissions::from_mode(0o1777))?;
        Ok(Self { home })
    }

    /// With the provider that was last built in its home.
    pub fn with_provider(tools: &Tools) -> Result<Self> {
        let this = Self::new(tools)?;
        this.take(&folder().join(PROVIDER))?;
        Ok(this)
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Copies a program to where the user can run it, since the checkout may be closed to others.
    pub fn take(&self, program: &Path) -> Result<PathBuf> {
        let copy = self.home.path().join(program.file_name().context("a program has a name")?);
        fs::copy(program, &copy)?;
        fs::set_permissions(&copy, Permissions::from_mode(0o755))?;
        Ok(copy)
    }

    /// As [`on_selvedge`]. What is `installed` stays at its path, even inside root's home.
    pub fn command(&self, program: &Path, transports: &str, installed: Option<&Path>) -> Command {
        let is_closed = |folder: &&Path| {
            fs::metadata(folder).is_ok_and(|it| it.permissions().mode() & 0o001 == 0)
        };
        let installed = installed.unwrap_or("/".as_ref());
        let closed = installed.ancestors().filter(is_closed).last().unwrap_or("".as_ref());
        let mut command = on_selvedge("unshare".as_ref(), transports);
        command.args(["--net", "--mount", "sh", "-c", PREPARE, "sh"]).args([closed, installed]);
        command.arg("prlimit").args(LIMITS.split_whitespace());
        command.arg("setpriv").args(NOBODY.split(' ')).arg(program);
        let home = self.home.path();
        command.current_dir(home).envs(["FI_PROVIDER_PATH", "HOME", "TMPDIR"].map(|it| (it, home)));
        command
    }
}
