//! A Linux guest with Soft-RoCE: the kernel's real RDMA stack, under the host's own libibverbs.
//!
//! The guest sees the host's files read-only, so it runs the programs that were just built.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::support::{
    BUILD_LIMIT, Run, Tools, Unavailable, cache_dir, find_program, root, seconds,
};

const PACKAGES: &[&str] = &["qemu-system-x86", "busybox-static", "kmod", "iproute2"];
const MODULES: &[&str] = &[
    "virtio_pci",
    "9pnet_virtio",
    "9p",
    "overlay",
    "crc32_generic",
    "dummy",
    "veth",
    "bridge",
    "tcp_diag",
    "udp_diag",
    "ib_uverbs",
    "rdma_rxe",
];
/// A guest that locks up ends at once. With fixed addresses, the emulator translates a program
/// once rather than for each process.
const KERNEL_OPTIONS: &str = "console=ttyS0 loglevel=1 panic=-1 softlockup_panic=1 norandmaps \
                              mitigations=off tsc=reliable cryptomgr.notests";
const BUSYBOX: &str = "/bin/busybox";

pub struct Guest {
    /// Holds `vmlinuz`, and `modules/` with names that sort in the order of loading.
    kernel: PathBuf,
}

impl Guest {
    /// Makes sure of the emulator and of Debian's kernel.
    pub fn prepare(tools: &Tools) -> Result<Self> {
        if !cfg!(target_arch = "x86_64") {
            return Err(Unavailable("needs an x86-64 host, or `--device`".into()).into());
        }
        tools.debian(PACKAGES, "boot a guest with Soft-RoCE")?;
        // A folder that was unpacked for fewer modules is not taken for this one.
        let kernel = cache_dir().join(format!("verbs-guest-{}", MODULES.len()));
        if !kernel.is_dir() {
            tools.may_install("Debian's kernel package, unpacked in the cache")?;
            tools.apt_update()?;
            unpack_kernel(&kernel)?;
        }
        Ok(Self { kernel })
    }

    /// Boots, runs `script` as root, and returns all that the guest printed.
    pub fn run(&self, script: &str, limit: Duration) -> Result<String> {
        let scratch = tempfile::tempdir()?;
        let mut qemu = Command::new("qemu-system-x86_64")
            .args(["-accel", "tcg,thread=multi", "-cpu", "Nehalem", "-smp", "2", "-m", "3G"])
            .args([
                "-nodefaults",
                "-nic",
                "none",
                "-display",
                "none",
                "-serial",
                "stdio",
                "-no-reboot",
            ])
            .args([
                "-virtfs",
                "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
            ])
            .args(["-append", &format!("{KERNEL_OPTIONS} tsc_early_khz={}", ticks_per_milli())])
            .arg("-kernel")
            .arg(self.kernel.join("vmlinuz"))
            .arg("-initrd")
            .arg(self.pack(scratch.path(), script)?)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .start()?;
        let console = BufReader::new(qemu.process().stdout.take().context("no console")?);
        let relay = std::thread::spawn(move || {
            let lines = console.split(b'\n').map_while(Result::ok);
            let lines =
                lines.map(|line| String::from_utf8_lossy(line.trim_ascii_end()).into_owned());
            lines.inspect(|line| eprintln!("{line}")).collect::<Vec<_>>()
        });
        qemu.finish(limit)?;
        let lines = relay.join().unwrap_or_default();
        ensure!(lines.iter().any(|line| line == "guest exit status: 0"), "the guest's job failed");
        Ok(lines.join("\n"))
    }

    /// Makes the initial file system, and returns its path.
    fn pack(&self, scratch: &Path, script: &str) -> Result<PathBuf> {
        let (tree, archive) = (scratch.join("tree"), scratch.join("initramfs"));
        fs::create_dir_all(tree.join("bin"))?;
        fs::copy(BUSYBOX, tree.join("bin/busybox"))?;
        fs::copy(root().join("hil/verbs/init"), tree.join("init"))?;
        fs::write(tree.join("job"), script)?;
        Command::new("sh")
            .args(["-c", r#"cp -r "$1" . && find . | "$0" cpio -o -H newc 2>/dev/null"#, BUSYBOX])
            .arg(self.kernel.join("modules"))
            .current_dir(&tree)
            .stdout(File::create(&archive)?)
            .run(seconds(120))?;
        Ok(archive)
    }
}

/// The rate of the time-stamp counter, which the guest shares. On a busy host the guest's own
/// calibration can be out by half, and with it every time limit and figure.
fn ticks_per_milli() -> u128 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    let ticks = || unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    let ticks = || -> u64 { unreachable!("`prepare` refuses other hosts") };
    // The quickest of several readings was not interrupted.
    let reading = || {
        let readings = (0..8).map(|_| (ticks(), Instant::now(), ticks()));
        readings.min_by_key(|(before, _, after)| after.wrapping_sub(*before)).expect("there are 8")
    };
    let (first, start, _) = reading();
    std::thread::sleep(Duration::from_millis(100));
    let (last, end, _) = reading();
    u128::from(last.wrapping_sub(first)) * 1_000_000 / (end - start).as_nanos()
}

/// Takes the kernel and the modules that the guest needs out of the package, without installing it.
fn unpack_kernel(to: &Path) -> Result<()> {
    fs::create_dir_all(cache_dir())?;
    let scratch = tempfile::tempdir_in(cache_dir())?;
    let tool = |name: &str| {
        let mut command = Command::new(find_program(name).unwrap_or(name.into()));
        command.current_dir(scratch.path()).env("LC_ALL", "C");
        command
    };
    let needs = tool("apt-cache").args(["depends", "linux-image-amd64"]).read(seconds(120))?;
    let version = needs.lines().find_map(|line| line.trim().strip_prefix("Depends: linux-image-"));
    let version = version.ok_or_else(|| Unavailable("needs Debian's linux-image-amd64".into()))?;
    tool("apt-get").args(["download", &format!("linux-image-{version}")]).read(BUILD_LIMIT)?;
    // Newer packages keep their modules under /usr.
    let unpack = "dpkg -x *.deb . && { [ -d lib ] || ln -s usr/lib lib; }";
    tool("sh").args(["-c", unpack]).run(BUILD_LIMIT)?;
    tool("depmod").args(["-b", ".", version]).run(BUILD_LIMIT)?;
    let mut modprobe = tool("modprobe");
    modprobe.arg("-d").arg(scratch.path()).args(["-S", version, "--show-depends", "-a"]);
    let order = modprobe.args(MODULES).read(seconds(120))?;

    let (kept, mut seen) = (scratch.path().join("kept"), Vec::new());
    fs::create_dir_all(kept.join("modules"))?;
    for path in order.lines().filter_map(|line| line.strip_prefix("insmod ")?.split(' ').next()) {
        if !seen.contains(&path) {
            let name = path.rsplit('/').next().unwrap_or_default();
            fs::copy(path, kept.join(format!("modules/{:02}-{name}", seen.len())))?;
            seen.push(path);
        }
    }
    fs::copy(scratch.path().join(format!("boot/vmlinuz-{version}")), kept.join("vmlinuz"))?;
    // Another checkout may have got there first.
    fs::rename(kept, to).or_else(|error| if to.is_dir() { Ok(()) } else { Err(error.into()) })
}
