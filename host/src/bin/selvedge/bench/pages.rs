//! `pages`: what a cache's client does. Half of a region's pages, none beside the one before,
//! land in the client's own memory.

use std::time::{Duration, Instant};

use selvedge::{Buffer, Key, Range, Registration, Request, Rights};

use super::buffers::{allocate, payload};
use super::side::Side;
use crate::Result;

/// The leader's list and the room for it. A follower's are empty.
#[derive(Default)]
pub struct Pages {
    ranges: Vec<Range>,
    room: Option<Buffer>,
}

/// The payload, after the page's own offset.
fn page_at(address: u64, mut page: Vec<u8>) -> Vec<u8> {
    page[..8].copy_from_slice(&address.to_le_bytes());
    page
}

impl Pages {
    pub fn prepare(side: &mut Side) -> Result<Self> {
        let (peer, size, count) = (side.peers[0], side.plan.size, side.plan.per_step());
        if side.leads {
            let (key, len) = (Key(side.hear(peer)?), size as u64);
            let range = |nth| Range { key, address: 2 * nth * len, len };
            let ranges = (0..count as u64).rev().map(range).collect();
            return Ok(Self { ranges, room: Some(vec![0; size * count].into()) });
        }
        let (cache, page) = (allocate(2 * size * count, side.plan.conditions)?, payload(size));
        for address in (0..cache.len()).step_by(size) {
            cache.write(address, &page_at(address as u64, page.clone()));
        }
        let (_, key) = side.endpoint.register(cache, Registration::new(Rights::READ))?;
        side.tell(peer, key.0)?;
        Ok(Self::default())
    }

    /// Returns the time of the pulls alone. The follower goes straight back to sleep.
    pub fn pull(&mut self, side: &mut Side, steps: u64) -> Result<Duration> {
        let Some(mut room) = self.room.take() else { return Ok(Duration::ZERO) };
        room.as_mut_slice().expect("it is a vector").fill(0);
        let start = Instant::now();
        for _ in 0..steps {
            let read = side.endpoint.post(Request::read(side.peers[0], &self.ranges, room))?;
            let done = side.endpoint.wait_for(read)?;
            done.result()?;
            room = done.buffer.expect("a read gives its buffer back");
        }
        let (time, expected) = (start.elapsed(), payload(side.plan.size));
        let mut pages =
            room.as_slice().expect("it is a vector").chunks(side.plan.size).zip(&self.ranges);
        if let Some(nth) =
            pages.position(|(page, it)| page != page_at(it.address, expected.clone()))
        {
            return Err(format!("page {nth} arrived wrong").into());
        }
        self.room = Some(room);
        Ok(time)
    }
}
