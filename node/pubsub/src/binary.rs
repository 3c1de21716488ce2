//! The ground rules of OPC UA Binary (Part 6): numbers, strings, lengths and nesting.

use crate::{DateTime, DecodeError, EncodeError, Guid, StatusCode};

/// How deep values may lie within values. Part 6 asks decoders for at least 100.
pub const NESTING_MAX: usize = 100;

pub(crate) type Decoded<T> = Result<T, DecodeError>;
pub(crate) type Encoded = Result<(), EncodeError>;

/// A type with a binary form.
pub(crate) trait Binary: Sized {
    fn write(&self, out: &mut Encoder) -> Encoded;
    fn read(input: &mut Decoder) -> Decoded<Self>;
}

/// `bit` if the condition holds, for building masks.
pub(crate) fn flag(condition: bool, bit: u8) -> u8 {
    if condition { bit } else { 0 }
}

#[derive(Debug, Default)]
pub(crate) struct Encoder {
    pub bytes: Vec<u8>,
    depth: usize,
}

impl Encoder {
    #[inline]
    pub fn put(&mut self, item: &impl Binary) -> Encoded {
        item.write(self)
    }

    /// Writes nothing for `None`: a mask has already said so.
    pub fn put_some(&mut self, item: &Option<impl Binary>) -> Encoded {
        item.as_ref().map_or(Ok(()), |item| item.write(self))
    }

    /// The length of a string or array; `None` is null.
    pub fn put_length(&mut self, length: Option<usize>) -> Encoded {
        let Some(length) = length else { return self.put(&-1_i32) };
        self.put(&i32::try_from(length).map_err(|_| EncodeError::TooLong(length))?)
    }

    pub fn put_byte_string(&mut self, bytes: Option<&[u8]>) -> Encoded {
        self.put_length(bytes.map(<[u8]>::len))?;
        self.bytes.extend_from_slice(bytes.unwrap_or_default());
        Ok(())
    }

    pub fn put_string(&mut self, text: Option<&str>) -> Encoded {
        self.put_byte_string(text.map(str::as_bytes))
    }

    pub fn put_list(&mut self, items: &[impl Binary]) -> Encoded {
        self.put_length(Some(items.len()))?;
        items.iter().try_for_each(|item| self.put(item))
    }

    /// Leaves room for `count` 16-bit numbers that are known only later, and returns its position.
    pub fn reserve_u16(&mut self, count: usize) -> usize {
        let position = self.bytes.len();
        self.bytes.resize(position + 2 * count, 0);
        position
    }

    pub fn fill_u16(&mut self, position: usize, number: usize) -> Encoded {
        let number = u16::try_from(number).map_err(|_| EncodeError::TooLong(number))?;
        self.bytes[position..position + 2].copy_from_slice(&number.to_le_bytes());
        Ok(())
    }

    pub fn nested(&mut self, write: impl FnOnce(&mut Self) -> Encoded) -> Encoded {
        if self.depth == NESTING_MAX {
            return Err(EncodeError::TooDeep);
        }
        self.depth += 1;
        let result = write(self);
        self.depth -= 1;
        result
    }
}

pub(crate) struct Decoder<'a> {
    pub rest: &'a [u8],
    depth: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, depth: 0 }
    }

    #[inline]
    pub fn get<T: Binary>(&mut self) -> Decoded<T> {
        T::read(self)
    }

    /// Reads the item only if `mask` has `bit`.
    pub fn get_if<T: Binary>(&mut self, mask: u8, bit: u8) -> Decoded<Option<T>> {
        (mask & bit != 0).then(|| self.get()).transpose()
    }

    /// Reads a mask, and refuses it if it has bits outside `known`.
    pub fn get_mask(&mut self, known: u8) -> Decoded<u8> {
        let mask: u8 = self.get()?;
        if mask & !known != 0 {
            return Err(DecodeError::Malformed("a reserved flag is set"));
        }
        Ok(mask)
    }

    pub fn take(&mut self, count: usize) -> Decoded<&'a [u8]> {
        self.rest.split_off(..count).ok_or(DecodeError::Truncated)
    }

    pub fn take_rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.rest)
    }

    #[inline]
    fn take_array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    /// The length of a string or array; `None` is null.
    fn get_length(&mut self) -> Decoded<Option<usize>> {
        match self.get::<i32>()? {
            -1 => Ok(None),
            ..-1 => Err(DecodeError::Malformed("a length is negative")),
            length if length as usize > self.rest.len() => Err(DecodeError::Truncated),
            length => Ok(Some(length as usize)),
        }
    }

    /// Memory grows with the items really read, not with the count that the sender claims.
    pub fn get_array<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Decoded<T>,
    ) -> Decoded<Option<Vec<T>>> {
        self.get_length()?.map(|count| (0..count).map(|_| read(self)).collect()).transpose()
    }

    /// For places where the null array means the same as the empty one.
    pub fn get_list<T: Binary>(&mut self) -> Decoded<Vec<T>> {
        self.get_array(Self::get).map(Option::unwrap_or_default)
    }

    pub fn get_byte_string(&mut self) -> Decoded<Option<&'a [u8]>> {
        self.get_length()?.map(|length| self.take(length)).transpose()
    }

    /// For places where the null ByteString means the same as the empty one.
    pub fn get_bytes(&mut self) -> Decoded<Vec<u8>> {
        Ok(self.get_byte_string()?.unwrap_or_default().into())
    }

    pub fn get_string(&mut self) -> Decoded<Option<&'a str>> {
        let text = self.get_byte_string()?.map(str::from_utf8).transpose();
        text.map_err(|_| DecodeError::Malformed("a string is not UTF-8"))
    }

    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Decoded<T>) -> Decoded<T> {
        if self.depth == NESTING_MAX {
            return Err(DecodeError::TooDeep);
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }
}

macro_rules! little_endian {
    ($($number:ty)*) => {$(
        impl Binary for $number {
            #[inline]
            fn write(&self, out: &mut Encoder) -> Encoded {
                out.bytes.extend_from_slice(&self.to_le_bytes());
                Ok(())
            }

            #[inline]
            fn read(input: &mut Decoder) -> Decoded<Self> {
                input.take_array().map(Self::from_le_bytes)
            }
        }
    )*};
}

little_endian!(i8 u8 i16 u16 i32 u32 i64 u64 f32 f64);

/// Implements [`Binary`] for a type from the two bodies.
macro_rules! binary {
    ($type:ty, |$this:ident, $out:ident| $write:expr, |$input:ident| $read:expr $(,)?) => {
        impl $crate::binary::Binary for $type {
            fn write(&self, $out: &mut $crate::binary::Encoder) -> $crate::binary::Encoded {
                let $this = self;
                $write
            }

            fn read($input: &mut $crate::binary::Decoder) -> $crate::binary::Decoded<Self> {
                $read
            }
        }
    };
}
pub(crate) use binary;

/// Defines structures whose binary form is their members in order.
macro_rules! structure {
    ($(
        $(#[$attribute:meta])*
        pub struct $name:ident { $($(#[$doc:meta])* pub $member:ident: $type:ty,)* }
    )*) => {$(
        $(#[$attribute])*
        pub struct $name { $($(#[$doc])* pub $member: $type,)* }

        $crate::binary::binary!(
            $name,
            |this, out| {
                $(out.put(&this.$member)?;)*
                Ok(())
            },
            |input| Ok(Self { $($member: input.get()?,)* }),
        );
    )*};
}
pub(crate) use structure;

binary!(bool, |bit, out| out.put(&u8::from(*bit)), |input| Ok(input.get::<u8>()? != 0));
binary!(DateTime, |time, out| out.put(&time.0), |input| input.get().map(Self));
binary!(StatusCode, |status, out| out.put(&status.0), |input| input.get().map(Self));

// For places where the null string means the same as the empty one.
binary!(String, |text, out| out.put_string(Some(text)), |input| {
    Ok(input.get_string()?.unwrap_or_default().into())
});
impl<T: Binary> Binary for Vec<T> {
    fn write(&self, out: &mut Encoder) -> Encoded {
        out.put_list(self)
    }

    fn read(input: &mut Decoder) -> Decoded<Self> {
        input.get_list()
    }
}

binary!(Option<Box<str>>, |text, out| out.put_string(text.as_deref()), |input| {
    Ok(input.get_string()?.map(Box::from))
});
binary!(Option<Box<[u8]>>, |bytes, out| out.put_byte_string(bytes.as_deref()), |input| {
    Ok(input.get_byte_string()?.map(Box::from))
});

binary!(
    Guid,
    |guid, out| {
        out.bytes.extend_from_slice(&swap_guid_groups(guid.0.to_be_bytes()));
        Ok(())
    },
    |input| Ok(Self(u128::from_be_bytes(swap_guid_groups(input.take_array()?)))),
);

/// The first three groups of a GUID are little-endian on the wire.
fn swap_guid_groups(mut bytes: [u8; 16]) -> [u8; 16] {
    for group in [0..4, 4..6, 6..8] {
        bytes[group].reverse();
    }
    bytes
}

impl<T: Binary> Binary for Box<T> {
    fn write(&self, out: &mut Encoder) -> Encoded {
        T::write(self, out)
    }

    fn read(input: &mut Decoder) -> Decoded<Self> {
        T::read(input).map(Box::new)
    }
}
