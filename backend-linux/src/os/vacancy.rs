//! Waiting for a name or port that has just been given up.
//!
//! `posix_spawn` runs no fork handler, so a child holds every socket of its parent until it has
//! called `exec`. A listener that closes in that moment keeps its name a little longer.

use std::io;
use std::time::Duration;

/// The pauses double from a millisecond, so these take half a second in all.
const RETRIES: u32 = 9;

/// Calls `listen` again, for a short while, as long as it finds its address in use.
pub(crate) fn once_vacant<T>(mut listen: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for retry in 0..RETRIES {
        match listen() {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                std::thread::sleep(Duration::from_millis(1 << retry));
            }
            result => return result,
        }
    }
    listen()
}

#[cfg(test)]
mod tests {
    use super::super::LocalSocket;
    use super::*;

    #[test]
    fn a_name_is_taken_once_its_holder_lets_go_and_refused_if_it_stays() {
        let name = format!("\0selvedge-vacancy-{}", std::process::id());
        let (mut holder, mut tries) = (Some(LocalSocket::listen(name.as_bytes()).unwrap()), 0);
        let _heir = once_vacant(|| {
            tries += 1;
            drop(holder.take_if(|_| tries == 3));
            LocalSocket::listen(name.as_bytes())
        })
        .unwrap();
        assert!(tries >= 3);
        let refusal = once_vacant(|| LocalSocket::listen(name.as_bytes())).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::AddrInUse);
    }
}
