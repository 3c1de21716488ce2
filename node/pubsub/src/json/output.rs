//! JSON text that is written piece by piece.

use std::borrow::Cow;
use std::fmt::Display;

use serde::{Serialize, Serializer};

use super::Version;
use super::tree::Node;

#[derive(Debug, Default)]
pub(super) struct Output {
    pub bytes: Vec<u8>,
    pub version: Version,
}

impl Output {
    pub fn is_current(&self) -> bool {
        self.version == Version::V105
    }

    /// Writes the comma, unless this is the first thing in its place.
    #[inline]
    fn next(&mut self) -> &mut Vec<u8> {
        if !matches!(self.bytes.last(), None | Some(b'{' | b'[' | b':')) {
            self.bytes.push(b',');
        }
        &mut self.bytes
    }

    /// Writes what needs no escaping, where a value may stand.
    #[inline]
    pub fn verbatim(&mut self, text: &str) {
        self.next().extend_from_slice(text.as_bytes());
    }

    #[inline]
    pub fn open(&mut self, bracket: u8) {
        self.next().push(bracket);
    }

    #[inline]
    pub fn close(&mut self, bracket: u8) {
        self.bytes.push(bracket);
    }

    #[inline]
    pub fn object(&mut self, members: impl FnOnce(&mut Self)) {
        self.open(b'{');
        members(self);
        self.close(b'}');
    }

    pub fn list<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        self.open(b'[');
        items.iter().for_each(|item| write(self, item));
        self.close(b']');
    }

    /// Starts a member whose name is the standard's.
    #[inline]
    pub fn key(&mut self, name: &'static str) -> &mut Self {
        self.open(b'"');
        self.bytes.extend_from_slice(name.as_bytes());
        self.bytes.extend_from_slice(b"\":");
        self
    }

    /// Starts a member whose name is a user's.
    #[inline]
    pub fn escaped_key(&mut self, name: &str) -> &mut Self {
        self.plain(name);
        self.bytes.push(b':');
        self
    }

    /// Writes a number, a Boolean, a string or a list of them.
    #[inline]
    pub fn plain(&mut self, value: impl Serialize) {
        serde_json::to_writer(self.next(), &value).expect("plain values always go into memory");
    }

    pub fn quoted(&mut self, value: impl Display) {
        let written = serde_json::Serializer::new(self.next()).collect_str(&value);
        written.expect("text always goes into memory");
    }

    /// Writes a member if it has a value.
    #[inline]
    pub fn some<T>(&mut self, name: &'static str, value: Option<T>, write: fn(&mut Self, T)) {
        if let Some(value) = value {
            write(self.key(name), value);
        }
    }

    pub fn node(&mut self, node: &Node) {
        match node {
            Node::Null => self.verbatim("null"),
            Node::Bool(bit) => self.plain(bit),
            Node::Number(digits) => self.verbatim(digits),
            Node::Text(text) => self.plain(text),
            Node::List(items) => self.list(items, Self::node),
            Node::Object(members) => self.object(|out| out.members(members)),
        }
    }

    pub fn members<'n, 'a: 'n>(
        &mut self,
        members: impl IntoIterator<Item = &'n (Cow<'a, str>, Node<'a>)>,
    ) {
        members.into_iter().for_each(|(name, node)| self.escaped_key(name).node(node));
    }
}
