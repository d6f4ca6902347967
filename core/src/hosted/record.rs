//! Values as records: fields in order, little-endian, the same on 32-bit and 64-bit machines.

/// The length of every command and every answer.
pub const RECORD_BYTES: usize = 192;

/// A command or an answer, as it lies in its queue.
pub type Record = [u8; RECORD_BYTES];

/// What is left of a record being written.
pub struct Writer<'a>(&'a mut [u8]);

/// What is left of a record being read.
pub struct Reader<'a>(&'a [u8]);

/// A value that a record can carry.
pub trait Field: Sized {
    /// Appends the value, unless it does not fit or has no encoding.
    fn put(&self, to: &mut Writer<'_>) -> Option<()>;

    /// Takes the next value, unless the bytes are not one.
    fn get(from: &mut Reader<'_>) -> Option<Self>;
}

/// The record of `value`. Where there is none, it is one that is neither a command nor an answer.
pub fn encode(value: &impl Field) -> Record {
    let mut record = [0; RECORD_BYTES];
    value.put(&mut Writer(&mut record)).map_or([0xff; RECORD_BYTES], |()| record)
}

/// The value in `record`.
pub fn decode<T: Field>(record: &Record) -> Option<T> {
    T::get(&mut Reader(record))
}

impl<const N: usize> Field for [u8; N] {
    fn put(&self, to: &mut Writer<'_>) -> Option<()> {
        to.0.split_off_mut(..N).map(|room| room.copy_from_slice(self))
    }

    fn get(from: &mut Reader<'_>) -> Option<Self> {
        from.0.split_off(..N)?.try_into().ok()
    }
}

/// Carries a type as another, given the conversion each way.
macro_rules! carried_as {
    ($type:ty, $carrier:ty, $into:expr, $from:expr) => {
        impl $crate::hosted::record::Field for $type {
            fn put(&self, to: &mut $crate::hosted::record::Writer<'_>) -> Option<()> {
                let convert: fn(Self) -> Option<$carrier> = $into;
                convert(*self)?.put(to)
            }

            fn get(from: &mut $crate::hosted::record::Reader<'_>) -> Option<Self> {
                <$carrier as $crate::hosted::record::Field>::get(from).and_then($from)
            }
        }
    };
}

carried_as!(u8, [u8; 1], |n| Some([n]), |[n]| Some(n));
carried_as!(u16, [u8; 2], |n| Some(n.to_le_bytes()), |bytes| Some(u16::from_le_bytes(bytes)));
carried_as!(u32, [u8; 4], |n| Some(n.to_le_bytes()), |bytes| Some(u32::from_le_bytes(bytes)));
carried_as!(u64, [u8; 8], |n| Some(n.to_le_bytes()), |bytes| Some(u64::from_le_bytes(bytes)));
carried_as!(usize, u64, |n| Some(n as u64), |n| n.try_into().ok());
carried_as!(i64, u64, |n| Some(n as u64), |n| Some(n as i64));
carried_as!(bool, u8, |truth| Some(truth.into()), |n| (n < 2).then_some(n == 1));
carried_as!((), [u8; 0], |()| Some([]), |[]| Some(()));

impl<A: Field, B: Field> Field for (A, B) {
    fn put(&self, to: &mut Writer<'_>) -> Option<()> {
        self.0.put(to)?;
        self.1.put(to)
    }

    fn get(from: &mut Reader<'_>) -> Option<Self> {
        Some((A::get(from)?, B::get(from)?))
    }
}

impl<T: Field> Field for Option<T> {
    fn put(&self, to: &mut Writer<'_>) -> Option<()> {
        self.is_some().put(to)?;
        self.as_ref().map_or(Some(()), |value| value.put(to))
    }

    fn get(from: &mut Reader<'_>) -> Option<Self> {
        if bool::get(from)? { T::get(from).map(Some) } else { Some(None) }
    }
}

impl<T: Field, E: Field> Field for Result<T, E> {
    fn put(&self, to: &mut Writer<'_>) -> Option<()> {
        self.is_ok().put(to)?;
        match self {
            Ok(value) => value.put(to),
            Err(error) => error.put(to),
        }
    }

    fn get(from: &mut Reader<'_>) -> Option<Self> {
        if bool::get(from)? { T::get(from).map(Ok) } else { E::get(from).map(Err) }
    }
}

/// Carries the named fields of a struct. Its other fields come from `$blank`.
macro_rules! carried_by_fields {
    ($type:ty, $blank:expr, $($field:ident)*) => {
        impl $crate::hosted::record::Field for $type {
            fn put(&self, to: &mut $crate::hosted::record::Writer<'_>) -> Option<()> {
                $(self.$field.put(to)?;)*
                Some(())
            }

            fn get(from: &mut $crate::hosted::record::Reader<'_>) -> Option<Self> {
                let mut value = $blank;
                $(value.$field = $crate::hosted::record::Field::get(from)?;)*
                Some(value)
            }
        }
    };
}

/// Declares structs that records can carry.
#[doc(hidden)]
#[macro_export]
macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident { $($(#[$says:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name {
            $($(#[$says])* pub $field: $type,)*
        }

        impl $crate::hosted::record::Field for $name {
            fn put(&self, to: &mut $crate::hosted::record::Writer<'_>) -> Option<()> {
                $(self.$field.put(to)?;)*
                Some(())
            }

            fn get(from: &mut $crate::hosted::record::Reader<'_>) -> Option<Self> {
                Some(Self { $($field: $crate::hosted::record::Field::get(from)?,)* })
            }
        }
    )*};
}

/// Declares enums that records can carry: the variant's number, and then its values.
#[doc(hidden)]
#[macro_export]
macro_rules! enums {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$says:meta])* $variant:ident $(($($value:ident: $type:ty),*))?,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$says])* $variant $(($($type),*))?,)*
        }

        const _: () = {
            enum Number {
                $($variant,)*
            }

            impl $crate::hosted::record::Field for $name {
                fn put(&self, to: &mut $crate::hosted::record::Writer<'_>) -> Option<()> {
                    match self {
                        $(Self::$variant $(($($value),*))? => {
                            (Number::$variant as u8).put(to)?;
                            $($($value.put(to)?;)*)?
                        })*
                    }
                    Some(())
                }

                fn get(from: &mut $crate::hosted::record::Reader<'_>) -> Option<Self> {
                    let number = <u8 as $crate::hosted::record::Field>::get(from)?;
                    $(if number == Number::$variant as u8 {
                        return Some(Self::$variant $(($(<$type as $crate::hosted::record::Field>::get(from)?),*))?);
                    })*
                    None
                }
            }
        };
    )*};
}
