//! The straits that an agent puts itself in: limits, namespaces and a system-call filter. Each
//! affects only the agent's own process.

use std::fs;
use std::io;
use std::sync::LazyLock;

use super::{Setup, checked};

const NOBODY: u32 = 65_534;
const NAMESPACES: i32 = libc::CLONE_NEWUSER | libc::CLONE_NEWPID | libc::CLONE_NEWNS;

/// Applies `setup` to this process, which has one thread.
pub(super) fn confine(setup: &Setup) {
    if let Some(bytes) = setup.address_space {
        limit(libc::RLIMIT_AS as i32, bytes);
    }
    if let Some(descriptors) = setup.descriptors {
        limit(libc::RLIMIT_NOFILE as i32, descriptors.into());
        // SAFETY: these calls take no pointers.
        unsafe {
            if libc::geteuid() == 0 {
                checked(libc::setuid(NOBODY));
                checked(libc::prctl(libc::PR_SET_DUMPABLE, 1 as libc::c_ulong));
            }
        }
    }
    die_with_parent();
    if setup.isolated {
        isolate().expect("the namespaces should be made");
    }
    // SAFETY: no handler is involved. C programs leave this signal fatal, so the library must not
    // raise it.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}

pub(super) fn limit(resource: i32, value: u64) {
    let limit = libc::rlimit { rlim_cur: value as _, rlim_max: value as _ };
    // SAFETY: the limit is valid for the call.
    checked(unsafe { libc::setrlimit(resource as _, &limit) });
}

fn die_with_parent() {
    // SAFETY: this call takes no pointers.
    checked(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) });
}

/// Whether this system lets a process make the namespaces and mount in them.
pub(crate) fn may_isolate() -> bool {
    static ALLOWED: LazyLock<bool> = LazyLock::new(|| {
        let mut status = 0;
        // SAFETY: the child makes only system calls, and the parent reaps it.
        unsafe {
            let child = checked(libc::fork());
            if child == 0 {
                libc::_exit((libc::unshare(NAMESPACES) != 0 || mount_tiny_shm() != 0).into());
            }
            checked(libc::waitpid(child, &mut status, 0));
        }
        status == 0
    });
    *ALLOWED
}

/// Only for a process that has just made its own mount namespace.
fn mount_tiny_shm() -> i32 {
    let (tmpfs, options) = (c"tmpfs".as_ptr(), c"size=4k".as_ptr().cast());
    // SAFETY: the strings outlive the call.
    unsafe { libc::mount(tmpfs, c"/dev/shm".as_ptr(), tmpfs, 0, options) }
}

/// Returns in a child that is process 1 of new namespaces. The parent only waits for it.
fn isolate() -> io::Result<()> {
    // SAFETY: these calls take no pointers.
    let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
    // SAFETY: as above.
    checked(unsafe { libc::unshare(NAMESPACES) });
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    checked(mount_tiny_shm());
    assert!(fs::write("/dev/shm/filler", vec![1; 1 << 17]).is_err(), "/dev/shm should be full");
    // SAFETY: the process has one thread, and the status may be null.
    unsafe {
        let child = checked(libc::fork());
        if child > 0 {
            libc::close(0);
            libc::waitpid(child, std::ptr::null_mut(), 0);
            libc::_exit(0);
        }
    }
    die_with_parent();
    assert_eq!(std::process::id(), 1);
    Ok(())
}

/// Makes cross-memory attach fail from now on, as a container's filter does.
pub(super) fn forbid_attach() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k: u32, jt: u8| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_process_vm_readv as u32, 2),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_process_vm_writev as u32, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (yes, no, mode): (libc::c_ulong, libc::c_ulong, libc::c_ulong) =
        (1, 0, libc::SECCOMP_MODE_FILTER.into());
    // SAFETY: the filter is valid for the call, which copies it.
    unsafe {
        checked(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, yes, no, no, no));
        checked(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter));
    }
}
