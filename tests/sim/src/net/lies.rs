//! What a broken or hostile peer does to a frame. Small changes to true frames get past the first
//! checks far more often than noise does.

use selvedge_core::transport::Header;

use crate::dice::Dice;

/// Changes one field of a frame, or its length.
pub fn distort(dice: &mut Dice, header: &mut Header, body: &mut Vec<u8>) {
    let mut edge = |old: u64| match dice.below(4) {
        0 => dice.below(12) as u64,
        1 => old.wrapping_add(dice.pick(&[1, u64::MAX, 256])),
        2 => old ^ 1 << dice.below(64),
        _ => dice.pick(&[0, 16, 17, 513, u32::MAX.into(), 1 << 63, u64::MAX]),
    };
    let Header([first, second, third]) = header;
    let (id, new) = (edge(*first >> 32), [edge(*second), edge(*third)]);
    let words = body.as_chunks_mut::<8>().0;
    let nth = dice.below(words.len().min(6));
    match dice.below(8) {
        0 => *first = *first & !0xff | dice.below(16) as u64,
        1 => *first ^= 1 << (8 + dice.below(24)),
        2 | 3 => *first = *first & 0xffff_ffff | id << 32,
        4 => *second = new[0],
        5 => *third = new[1],
        6 if !words.is_empty() => words[nth] = dice.pick(&new).to_le_bytes(),
        _ => body.resize(dice.below(body.len() + 40), 1),
    }
}

/// Changes a few bytes of a datagram, mostly in its preamble and first frame, or its length.
pub fn forge(dice: &mut Dice, datagram: &mut Vec<u8>) {
    for _ in 0..=dice.below(3) {
        let reach = dice.pick(&[32, 64, datagram.len()]).min(datagram.len());
        let at = dice.below(reach);
        match dice.below(8) {
            0 => datagram.resize(4 + dice.below(datagram.len() + 40).min(1396), 0xff),
            1..4 => datagram[at] = datagram[at].wrapping_add(dice.pick(&[1, 2, 16, 255])),
            _ => datagram[at] = dice.below(256) as u8,
        }
    }
    let (checksum, rest) = datagram.split_at_mut(4);
    let is_sealed = rest.len() >= 28 && rest[0] & 0x40 != 0;
    let rest = if is_sealed { &rest[..28] } else { rest };
    checksum.copy_from_slice(&crc32fast::hash(rest).to_le_bytes());
}
