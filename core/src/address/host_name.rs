//! A well-known port by its host's name.
//!
//! An address has room for 52 bytes of a name, and the DNS allows 253. A longer one is kept in a
//! table of the process, for good, and the address holds its start and its hash. So the text of
//! such an address means the same everywhere, and its bytes only where that text has been parsed.

use heapless::String;
use spin::Once;

use super::{ADDRESS_BYTES, Address, HOST};
use crate::error::{Error, Limit};
use crate::link::handshake::keyed_hash;

const LONGEST: usize = 253;
const INLINE: usize = 52;
const HASH_AT: usize = 2 + INLINE - 16;
const SLOTS: usize = 4096;

static LONG_NAMES: [Once<String<LONGEST>>; SLOTS] = [const { Once::new() }; SLOTS];

/// A last label of digits alone belongs to a mistyped IP address.
pub(super) fn is_valid(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    let mut labels = name.strip_suffix('.').unwrap_or(name).rsplit('.').peekable();
    name.len() <= LONGEST
        && labels.peek().is_some_and(|last| !last.bytes().all(|byte| byte.is_ascii_digit()))
        && labels.all(|label| !label.is_empty() && label.bytes().all(is_allowed))
}

fn hash(name: &str) -> [u8; 16] {
    keyed_hash(b"selvedge hosts..", &[name.as_bytes()])
}

/// The slots in which a name with this hash may be, in the order to try them.
fn slots(hash: [u8; 16]) -> impl Iterator<Item = &'static Once<String<LONGEST>>> {
    let start = u128::from_le_bytes(hash) as usize % SLOTS;
    LONG_NAMES[start..].iter().chain(&LONG_NAMES[..start])
}

impl Address {
    /// The well-known `port` of the host `name`, whose case does not matter.
    pub fn on_host(name: &str, port: u16) -> Result<Self, Error> {
        let copy = String::<LONGEST>::try_from(name).ok().filter(|_| is_valid(name));
        let mut name = copy.ok_or(Error::BadAddress)?;
        name.make_ascii_lowercase();
        let mut bytes = [0; ADDRESS_BYTES];
        (bytes[0], bytes[1]) = (HOST, name.len() as u8);
        bytes[2..][..INLINE].iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte);
        bytes[2 + INLINE..].copy_from_slice(&port.to_le_bytes());
        if name.len() > INLINE {
            let is_kept = slots(hash(&name)).any(|slot| *slot.call_once(|| name.clone()) == name);
            is_kept.then_some(()).ok_or(Error::Exceeds(Limit::LongHostNames))?;
            bytes[HASH_AT..][..16].copy_from_slice(&hash(&name));
        }
        Ok(Self(bytes))
    }

    pub(super) fn host_name(&self) -> Option<&str> {
        let (len, wanted) = (usize::from(self.0[1]), self.field(HASH_AT));
        if len <= INLINE {
            return core::str::from_utf8(&self.0[2..][..len]).ok();
        }
        slots(wanted).map_while(Once::get).find(|name| hash(name) == wanted).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::Form;

    #[test]
    fn a_name_of_any_length_comes_back_from_its_text_and_its_bytes() {
        for len in [1, INLINE, INLINE + 1, LONGEST] {
            let name = "a-1.".repeat(64)[..len - 1].to_string() + "z";
            let address: Address = format!(" {}:70\n", name.to_uppercase()).parse().unwrap();
            assert_eq!(address.form(), Form::Host(&name, 70));
            assert_eq!(address.to_string().parse(), Ok(address));
            assert_eq!(Address::from_bytes(address.as_bytes()), Ok(address));
        }
        assert_eq!(Address::on_host(&"a".repeat(LONGEST + 1), 1), Err(Error::BadAddress));
    }

    #[test]
    fn the_bytes_of_a_long_name_that_was_never_parsed_are_refused() {
        let mut bytes = *Address::on_host(&"b".repeat(60), 1).unwrap().as_bytes();
        bytes[HASH_AT] ^= 1;
        assert_eq!(Address::from_bytes(&bytes), Err(Error::BadAddress));
    }
}
