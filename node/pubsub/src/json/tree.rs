//! Parsed JSON that keeps what `serde_json::Value` loses: the order of members, and every digit.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::error::{JsonError, Read, expected};

/// The size of the largest message that is read.
pub const MESSAGE_BYTES_MAX: usize = 16 << 20;

/// How deep objects and arrays may lie within each other, headers included.
pub const NESTING_MAX: usize = 120;

#[derive(Debug)]
pub(super) enum Node<'a> {
    Null,
    Bool(bool),
    /// As written.
    Number(&'a str),
    Text(Cow<'a, str>),
    List(Vec<Node<'a>>),
    Object(Vec<(Cow<'a, str>, Node<'a>)>),
}

impl<'a> Node<'a> {
    pub fn parse(bytes: &'a [u8]) -> Read<Self> {
        if bytes.len() > MESSAGE_BYTES_MAX {
            return Err(JsonError::TooLarge);
        }
        let text = str::from_utf8(bytes).map_err(|error| JsonError::Syntax(error.to_string()))?;
        let text = text.trim_start_matches('\u{FEFF}');
        let mut parser = serde_json::Deserializer::from_str(text);
        let mut builder = Builder { unread: text, depth: 0 };
        let parsed = builder.deserialize(&mut parser).and_then(|node| parser.end().map(|()| node));
        parsed.map_err(|error| match builder.depth > NESTING_MAX {
            true => JsonError::TooDeep,
            false => JsonError::Syntax(error.to_string()),
        })
    }

    /// Empty unless this is an object.
    pub fn members(&self) -> &[(Cow<'a, str>, Self)] {
        match self {
            Self::Object(members) => members,
            _ => &[],
        }
    }

    /// Whether this is an object with no other members than these.
    pub fn has_only(&self, names: &[&str]) -> bool {
        self.is_object() && self.members().iter().all(|(name, _)| names.contains(&name.as_ref()))
    }

    pub fn is_object(&self) -> bool {
        matches!(self, Self::Object(_))
    }

    pub fn object(&self) -> Read<&Self> {
        if self.is_object() { Ok(self) } else { Err(expected("an object")) }
    }

    /// A member that is null counts as absent.
    pub fn get(&self, name: &str) -> Option<&Self> {
        let (_, node) = self.members().iter().find(|(candidate, _)| candidate == name)?;
        (!matches!(node, Self::Null)).then_some(node)
    }

    /// Reads a member, if it is there.
    pub fn member<'n, T>(
        &'n self,
        name: &str,
        read: impl FnOnce(&'n Self) -> Read<T>,
    ) -> Read<Option<T>> {
        self.get(name).map(read).transpose().map_err(|error| error.within(name))
    }

    /// Reads a member that has two spellings.
    pub fn either<'n, T>(
        &'n self,
        [name, other_name]: [&str; 2],
        read: impl FnOnce(&'n Self) -> Read<T>,
    ) -> Read<Option<T>> {
        self.member(if self.get(name).is_some() { name } else { other_name }, read)
    }

    /// Reads each item of an array.
    pub fn each<T>(&self, mut read: impl FnMut(&Self) -> Read<T>) -> Read<Vec<T>> {
        let Self::List(items) = self else { return Err(expected("an array")) };
        let numbered = items.iter().enumerate();
        numbered.map(|(index, item)| read(item).map_err(|error| error.within(index))).collect()
    }

    pub fn text(&self) -> Read<&str> {
        match self {
            Self::Text(text) => Ok(text),
            _ => Err(expected("a string")),
        }
    }

    pub fn string(&self) -> Read<String> {
        self.text().map(str::to_owned)
    }

    pub fn boolean(&self) -> Read<bool> {
        match self {
            Self::Bool(bit) => Ok(*bit),
            _ => Err(expected("true or false")),
        }
    }

    /// Publishers disagree on which numbers are quoted, so any may be.
    pub fn number_or_text(&self) -> Option<&str> {
        match self {
            Self::Number(digits) => Some(digits),
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn integer<T: Integer>(&self) -> Read<T> {
        let whole = |text: &str| text.strip_suffix(".0").unwrap_or(text).parse().ok();
        let (least, most) = T::RANGE;
        let number = self.number_or_text().and_then(whole);
        number.ok_or_else(|| expected(format!("a whole number from {least} to {most}")))
    }

    /// Includes `"NaN"`, `"Infinity"` and `"-Infinity"`.
    pub fn float<T: FromStr>(&self) -> Read<T> {
        self.number_or_text().and_then(|text| text.parse().ok()).ok_or_else(|| expected("a number"))
    }
}

pub(super) trait Integer: FromStr {
    const RANGE: (i128, i128);
}

macro_rules! integers {
    ($($type:ty)*) => {
        $(impl Integer for $type {
            const RANGE: (i128, i128) = (Self::MIN as i128, Self::MAX as i128);
        })*
    };
}
integers!(i8 u8 i16 u16 i32 u32 i64 u64);

struct Builder<'a> {
    /// The text after the last number that was parsed.
    unread: &'a str,
    depth: usize,
}

impl<'a> Builder<'a> {
    /// Finds the number that the parser has just passed, since its own conversion of floats can
    /// be wrong in the last bit.
    fn number(&mut self) -> Node<'a> {
        let (mut quoted, mut escaped) = (false, false);
        let start = self.unread.bytes().position(|byte| {
            quoted ^= byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            !quoted && matches!(byte, b'-' | b'0'..=b'9')
        });
        let from_number = &self.unread[start.unwrap_or(self.unread.len())..];
        let in_number = |c| matches!(c, '0'..='9' | '-' | '+' | '.' | 'e' | 'E');
        self.unread = from_number.trim_start_matches(in_number);
        Node::Number(&from_number[..from_number.len() - self.unread.len()])
    }

    fn descend<E: de::Error>(&mut self) -> Result<(), E> {
        self.depth += 1;
        if self.depth > NESTING_MAX { Err(E::custom(JsonError::TooDeep)) } else { Ok(()) }
    }
}

impl<'a> DeserializeSeed<'a> for &mut Builder<'a> {
    type Value = Node<'a>;

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Result<Node<'a>, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for &mut Builder<'a> {
    type Value = Node<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Node<'a>, E> {
        Ok(Node::Null)
    }

    fn visit_bool<E>(self, bit: bool) -> Result<Node<'a>, E> {
        Ok(Node::Bool(bit))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Node<'a>, E> {
        Ok(self.number())
    }

    fn visit_u64<E>(self, _: u64) -> Result<Node<'a>, E> {
        Ok(self.number())
    }

    fn visit_f64<E>(self, _: f64) -> Result<Node<'a>, E> {
        Ok(self.number())
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Node<'a>, E> {
        Ok(Node::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node<'a>, E> {
        Ok(Node::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Node<'a>, A::Error> {
        self.descend()?;
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(&mut *self)? {
            items.push(item);
        }
        self.depth -= 1;
        items.shrink_to_fit();
        Ok(Node::List(items))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Node<'a>, A::Error> {
        self.descend()?;
        let mut members = Vec::new();
        while let Some(Node::Text(name)) = map.next_key_seed(&mut *self)? {
            members.push((name, map.next_value_seed(&mut *self)?));
        }
        self.depth -= 1;
        members.shrink_to_fit();
        let mut names: Vec<&str> = members.iter().map(|(name, _)| name.as_ref()).collect();
        names.sort_unstable();
        match names.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(de::Error::custom(format_args!("\"{:.80}\" appears twice", pair[0]))),
            None => Ok(Node::Object(members)),
        }
    }
}
