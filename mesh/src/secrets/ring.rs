//! The cryptography of protected records.

use std::collections::BTreeMap;

use bytes::Bytes;
use chacha20poly1305::aead::rand_core::{self, CryptoRng, RngCore};
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use serde::{Deserialize, Serialize};

use crate::{Host, wire};

/// Opens what is sealed to one node. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct SealingKey(crypto_box::SecretKey);

/// An X25519 public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealingPublicKey([u8; 32]);

impl SealingKey {
    /// `secret` must be random, and known to this node alone.
    pub fn from_bytes(secret: [u8; 32]) -> SealingKey {
        SealingKey(secret.into())
    }

    pub fn public_key(&self) -> SealingPublicKey {
        SealingPublicKey(self.0.public_key().to_bytes())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sealed {
    pub key_id: u32,
    pub nonce: [u8; 24],
    ciphertext: Bytes,
}

/// The newest key encrypts. An older one stays only while a record needs it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ring(BTreeMap<u32, [u8; 32]>);

impl Ring {
    pub fn current_id(&self) -> u32 {
        self.0.last_key_value().map_or(0, |(id, _)| *id)
    }

    pub fn add_key(&mut self, host: &Host) {
        self.0.insert(self.current_id() + 1, host.random_bytes());
    }

    pub fn keep_keys(&mut self, is_needed: impl Fn(u32) -> bool) {
        let current = self.current_id();
        self.0.retain(|id, _| *id == current || is_needed(*id));
    }

    pub fn protect(&self, host: &Host, name: &str, value: &[u8]) -> Option<Sealed> {
        let (key_id, nonce) = (self.current_id(), host.random_bytes());
        let payload = Payload { msg: value, aad: name.as_bytes() };
        let ciphertext = self.cipher(key_id)?.encrypt(&nonce.into(), payload).ok()?;
        Some(Sealed { key_id, nonce, ciphertext: ciphertext.into() })
    }

    /// `None` if the record was altered, or belongs under another name.
    pub fn open(&self, name: &str, sealed: &Sealed) -> Option<Vec<u8>> {
        let payload = Payload { msg: &sealed.ciphertext, aad: name.as_bytes() };
        self.cipher(sealed.key_id)?.decrypt(&sealed.nonce.into(), payload).ok()
    }

    pub fn wrap_for(&self, host: &Host, member: SealingPublicKey) -> Option<Bytes> {
        let member = crypto_box::PublicKey::from(member.0);
        member.seal(&mut HostRng(host), &wire::encode(self)).ok().map(Bytes::from)
    }

    pub fn unwrap(key: &SealingKey, wrapped: &[u8]) -> Option<Ring> {
        wire::decode(&key.0.unseal(wrapped).ok()?).ok()
    }

    fn cipher(&self, key_id: u32) -> Option<XChaCha20Poly1305> {
        self.0.get(&key_id).map(|key| XChaCha20Poly1305::new(key.into()))
    }
}

struct HostRng<'a>(&'a Host);

impl CryptoRng for HostRng<'_> {}

impl RngCore for HostRng<'_> {
    fn next_u32(&mut self) -> u32 {
        self.0.random() as u32
    }

    fn next_u64(&mut self) -> u64 {
        self.0.random()
    }

    fn fill_bytes(&mut self, bytes: &mut [u8]) {
        self.0.fill_random(bytes);
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), rand_core::Error> {
        self.fill_bytes(bytes);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system::Threads;

    #[test]
    fn a_record_opens_only_unaltered_under_its_own_name_and_key() {
        let threads = Threads::start().unwrap();
        let (host, mut ring) = (threads.host(), Ring::default());
        ring.add_key(&host);
        let sealed = ring.protect(&host, "press", b"hunter2").unwrap();
        assert_eq!(ring.open("press", &sealed).unwrap(), b"hunter2");
        assert_eq!(ring.open("oven", &sealed), None);
        for index in 0..sealed.ciphertext.len() {
            let mut ciphertext = sealed.ciphertext.to_vec();
            ciphertext[index] ^= 1;
            assert_eq!(
                ring.open("press", &Sealed { ciphertext: ciphertext.into(), ..sealed }),
                None
            );
        }
        ring.add_key(&host);
        assert_eq!(ring.open("press", &Sealed { key_id: 2, ..sealed.clone() }), None);

        let (member, stranger) = (SealingKey::from_bytes([1; 32]), SealingKey::from_bytes([2; 32]));
        let wrapped = ring.wrap_for(&host, member.public_key()).unwrap();
        assert!(Ring::unwrap(&member, &wrapped).unwrap().open("press", &sealed).is_some());
        assert!(Ring::unwrap(&stranger, &wrapped).is_none());
    }
}
