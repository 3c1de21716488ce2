//! Which tokens are valid. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{NAMES_MAX, Token, TokenError};

/// Lets people, and scanners for leaked credentials, tell what a token is.
const MARK: &str = "pmt_";

/// A token has 256 random bits, so a slow or salted hash would add nothing.
type Hash = [u8; 32];

/// For each name, the generation up to which its tokens are revoked.
pub(super) type Revoked = BTreeMap<String, u64>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub token: Arc<Token>,
    /// Rises when the name is used again after a revocation.
    pub generation: u64,
    pub hash: Hash,
}

pub(super) struct Table {
    /// By id.
    records: BTreeMap<String, Record>,
    revoked: Revoked,
}

/// A new token's id, hash and text.
pub(super) fn mint(id: [u8; 8], secret: [u8; 32]) -> (String, Hash, String) {
    let id = hex::encode(id);
    let text = format!("{MARK}{id}_{}", hex::encode(secret));
    (id, Sha256::digest(&text).into(), text)
}

/// The id and hash of what has the form of a token.
pub(super) fn parse(text: &str) -> Option<(&str, Hash)> {
    let (id, _) = text.strip_prefix(MARK)?.split_once('_')?;
    Some((id, Sha256::digest(text).into()))
}

impl Table {
    pub fn remembering(revoked: Revoked) -> Table {
        Table { records: BTreeMap::new(), revoked }
    }

    pub fn check(&self, id: &str, hash: &Hash) -> Option<Arc<Token>> {
        let record = self.records.get(id).filter(|record| !self.is_revoked(record))?;
        bool::from(record.hash.ct_eq(hash)).then(|| record.token.clone())
    }

    pub fn is_valid(&self, id: &str) -> bool {
        self.records.get(id).is_some_and(|record| !self.is_revoked(record))
    }

    pub fn valid(&self) -> impl Iterator<Item = &Record> {
        self.records.values().filter(|record| !self.is_revoked(record))
    }

    pub fn revoked(&self) -> &Revoked {
        &self.revoked
    }

    /// Of the records that are revoked, and still in the store.
    pub fn revoked_ids(&self) -> impl Iterator<Item = &String> {
        self.records.iter().filter(|(_, record)| self.is_revoked(record)).map(|(id, _)| id)
    }

    /// The generation of a new token, if it may have that name.
    pub fn next_generation(&self, name: &str) -> Result<u64, TokenError> {
        let in_use = BTreeSet::from_iter(self.valid().map(|record| record.token.name.as_str()));
        if in_use.contains(name) {
            return Err(TokenError::Exists(name.into()));
        }
        if let Some(generation) = self.revoked.get(name) {
            return Ok(generation.saturating_add(1));
        }
        let mut free = self.revoked.keys().filter(|name| !in_use.contains(name.as_str()));
        match in_use.len() + free.clone().count() {
            ..NAMES_MAX => Ok(1),
            _ => Err(TokenError::Full(free.next().cloned())),
        }
    }

    /// Returns whether anything changed.
    pub fn set_records(&mut self, records: impl Iterator<Item = Record>) -> bool {
        let records = records.map(|record| (record.token.id.clone(), record)).collect();
        std::mem::replace(&mut self.records, records) != self.records
    }

    /// Returns whether that is news.
    pub fn revoke(&mut self, name: &str, generation: u64) -> bool {
        let is_news = self.revoked.get(name).is_none_or(|known| *known < generation);
        if is_news {
            self.revoked.insert(name.into(), generation);
        }
        is_news
    }

    fn is_revoked(&self, record: &Record) -> bool {
        self.revoked.get(&record.token.name).is_some_and(|up_to| record.generation <= *up_to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tokens::Role;

    fn make(table: &Table, name: &str, number: u64) -> (Record, String) {
        let (id, hash, text) = mint(number.to_be_bytes(), [number as u8; 32]);
        let (creator, created) = Default::default();
        let token = Arc::new(Token { id, name: name.into(), role: Role::Viewer, creator, created });
        (Record { token, generation: table.next_generation(name).unwrap(), hash }, text)
    }

    fn accepts(table: &Table, text: &str) -> bool {
        parse(text).is_some_and(|(id, hash)| table.check(id, &hash).is_some())
    }

    #[test]
    fn only_the_whole_text_is_accepted() {
        let mut table = Table::remembering(Revoked::new());
        let (record, text) = make(&table, "hmi", 1);
        table.set_records([record].into_iter());
        assert!(accepts(&table, &text));
        assert!((0..text.len()).all(|end| !accepts(&table, &text[..end])));
        assert!(!accepts(&table, &format!("{text}0")));
    }

    #[test]
    fn a_revocation_covers_an_unseen_twin_and_not_a_successor() {
        let mut table = Table::remembering(Revoked::new());
        let (first, twin) = (make(&table, "hmi", 1), make(&table, "hmi", 2));
        assert!(table.revoke("hmi", first.0.generation));
        let successor = make(&table, "hmi", 3);
        table.set_records([&first, &twin, &successor].into_iter().map(|made| made.0.clone()));
        let accepted = [&first, &twin, &successor].map(|(_, text)| accepts(&table, text));
        assert_eq!(accepted, [false, false, true]);

        assert!(table.revoke("hmi", successor.0.generation));
        assert!(!table.revoke("hmi", first.0.generation), "old news takes nothing back");
        assert_eq!((table.valid().count(), table.revoked_ids().count()), (0, 3));
    }

    #[test]
    fn at_the_limit_only_a_revoked_name_can_be_used() {
        let mut table = Table::remembering(Revoked::from([("old".into(), 4)]));
        let records = (1..NAMES_MAX as u64).map(|n| make(&table, &format!("t{n}"), n).0);
        table.set_records(Vec::from_iter(records).into_iter());
        assert!(table.next_generation("new").unwrap_err().to_string().ends_with("such as old"));
        assert!(matches!(table.next_generation("t1"), Err(TokenError::Exists(_))));
        assert_eq!(table.next_generation("old").unwrap(), 5);
    }
}
