//! Accesses that the adapter serves, and the cache of registrations.

use selvedge_core::transport::{CopyJob, Direction, Leased, LinkId, Loan, Reach, Reached};
use selvedge_core::{Rights, Span};

use crate::links::span;
use crate::node::{Node, open, settings};
use crate::until;

fn lease(owner: &mut Node, link: LinkId, region: u32, span: Span, rights: Rights) -> Loan {
    match owner.verbs.lease(link, region, span, rights) {
        Leased::Made(loan, granted) if granted == rights => loan,
        _ => panic!("the region was not leased"),
    }
}

/// Whether the adapter made it. The owner runs only until the access has a queue pair.
fn access(user: &mut Node, owner: &mut Node, link: LinkId, job: CopyJob) -> bool {
    let before = user.reached;
    until(|| {
        matches!(user.verbs.reach(link, &job), Reached::Started).then_some(()).or_else(|| {
            user.poll();
            owner.poll();
            None
        })
    });
    user.until(|user| (user.reached != before).then_some(user.reached.0 > before.0))
}

#[test]
fn a_refused_or_removed_key_fails_only_its_own_access() {
    let (mut owner, mut user) = (Node::new(8), Node::new(8));
    let (out, back) = owner.connect(&mut user);
    let (mut kept, mut gone, mut local) = (vec![1; 9000], vec![2; 9000], vec![3; 9000]);
    let kept_key = lease(&mut owner, out, 0, span(&mut kept), Rights::READ);
    let gone_key = lease(&mut owner, out, 1, span(&mut gone), Rights::all());
    assert!(owner.verbs.end_leases(1, span(&mut gone)));
    let beyond = Loan { address: kept_key.address + 1, ..kept_key };
    let refused =
        [(Direction::Push, kept_key), (Direction::Push, gone_key), (Direction::Pull, beyond)];
    for (direction, loan) in refused {
        local.fill(3);
        assert!(!access(
            &mut user,
            &mut owner,
            back,
            CopyJob::new(direction, span(&mut local), loan)
        ));
        assert!(kept == [1; 9000] && gone == [2; 9000] && local == [3; 9000]);
        let read = CopyJob::new(Direction::Pull, span(&mut local), kept_key);
        assert!(access(&mut user, &mut owner, back, read) && local == kept);
        user.check(back, &mut owner);
    }
    assert!(owner.lost.is_empty() && user.lost.is_empty());
}

#[test]
fn a_cached_registration_goes_with_its_pages_and_new_ones_at_that_address_are_sent() {
    const LEN: usize = 512 << 10;
    let mut caching = settings(8);
    caching.caches_registrations = true;
    let (mut owner, mut user) = (Node::new(8), Node::on(open(&caching).unwrap()));
    let ((out, back), mut region) = (owner.connect(&mut user), vec![0; LEN]);
    let key = lease(&mut owner, out, 0, span(&mut region), Rights::all());
    let map = |address: *mut libc::c_void, fixed| {
        let (rights, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the range is new, or is this test's own.
        unsafe { libc::mmap(address, LEN, rights, kind | fixed, -1, 0) }
    };
    let address = map(std::ptr::null_mut(), 0);
    // SAFETY: the range stays mapped while the span is used.
    let pages = unsafe { Span::new(address.cast(), LEN) };
    let replacements: [&dyn Fn(); 3] = [
        &|| assert_eq!(map(address, libc::MAP_FIXED), address),
        // SAFETY: the range is this test's own.
        &|| assert_eq!(unsafe { libc::madvise(address, LEN, libc::MADV_DONTNEED) }, 0),
        &|| {},
    ];
    for (byte, replace) in (1..).zip(replacements) {
        pages.write(&vec![byte; LEN]);
        for _ in 0..2 {
            assert!(access(&mut user, &mut owner, back, CopyJob::new(Direction::Push, pages, key)));
            assert!(region == vec![byte; LEN], "the old pages were sent");
        }
        assert_eq!(user.verbs.usage().cached_registrations, (1, usize::from(byte)));
        replace();
    }
    // SAFETY: the range is this test's own, and is not used again.
    assert_eq!(unsafe { libc::munmap(address, LEN) }, 0);
    user.until(|user| (user.verbs.usage().cached_registrations.0 == 0).then_some(()));
}
