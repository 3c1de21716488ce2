//! Message security: AES-CTR over the payload, then HMAC-SHA-256 over the whole message.

use std::fmt;
use std::str::FromStr;

use aes::cipher::consts::U16;
use aes::cipher::{BlockCipher, BlockEncrypt, InnerIvInit, KeyInit, StreamCipherCore};
use aes::{Aes128Enc, Aes256Enc};
use ctr::CtrCore;
use ctr::flavors::Ctr32BE;
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::DecodeError;

/// The length of the signature that ends a secured message.
pub const SIGNATURE_BYTES: usize = 32;

const SIGNING_KEY_BYTES: usize = 32;
const KEY_NONCE_BYTES: usize = 4;

/// The algorithms of a security group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    /// PubSub-Aes128-CTR.
    Aes128Ctr,
    /// PubSub-Aes256-CTR.
    #[default]
    Aes256Ctr,
}

impl Policy {
    /// Every policy.
    pub const ALL: [Self; 2] = [Self::Aes128Ctr, Self::Aes256Ctr];

    /// The SecurityPolicyUri.
    pub const fn uri(self) -> &'static str {
        match self {
            Self::Aes128Ctr => "http://opcfoundation.org/UA/SecurityPolicy#PubSub-Aes128-CTR",
            Self::Aes256Ctr => "http://opcfoundation.org/UA/SecurityPolicy#PubSub-Aes256-CTR",
        }
    }

    /// The short name, such as `aes256-ctr`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Aes128Ctr => "aes128-ctr",
            Self::Aes256Ctr => "aes256-ctr",
        }
    }

    /// The length of one key's data: the signing key, the AES key and the key nonce.
    pub const fn key_data_bytes(self) -> usize {
        let aes_key_bytes = match self {
            Self::Aes128Ctr => 16,
            Self::Aes256Ctr => 32,
        };
        SIGNING_KEY_BYTES + aes_key_bytes + KEY_NONCE_BYTES
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is not one of [`Policy::ALL`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a PubSub security policy; use aes256-ctr or aes128-ctr")]
pub struct UnknownPolicy(pub String);

impl FromStr for Policy {
    type Err = UnknownPolicy;

    /// Takes the short name, the standard's name or the URI, in any letter case.
    fn from_str(text: &str) -> Result<Self, UnknownPolicy> {
        let is_named = |policy: &Self| {
            let names = [policy.name(), policy.uri()].into_iter();
            names.chain(policy.uri().rsplit('#').next()).any(|name| name.eq_ignore_ascii_case(text))
        };
        Self::ALL.into_iter().find(is_named).ok_or_else(|| UnknownPolicy(text.to_owned()))
    }
}

/// How a message is secured. The stronger mode is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SecurityMode {
    /// Anyone can read it, and only holders of the key can make it.
    Sign,
    /// Only holders of the key can read its payload.
    SignAndEncrypt,
}

impl fmt::Display for SecurityMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sign => "sign",
            Self::SignAndEncrypt => "sign-and-encrypt",
        })
    }
}

/// The MessageNonce. Two messages that are encrypted with one key and one nonce reveal each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nonce {
    /// The part that Part 14 calls random.
    pub prefix: [u8; 4],
    /// Counts the publisher's messages.
    pub counter: u32,
}

impl Nonce {
    /// As on the wire.
    pub fn to_bytes(self) -> [u8; 8] {
        let ([a, b, c, d], [e, f, g, h]) = (self.prefix, self.counter.to_le_bytes());
        [a, b, c, d, e, f, g, h]
    }
}

/// Key data whose length does not fit its policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a key for {policy} has {} bytes (signing key, encrypting key, key nonce), and this has {bytes}",
    policy.key_data_bytes()
)]
pub struct KeyLengthError {
    /// The policy that was asked for.
    pub policy: Policy,
    /// The length that was given.
    pub bytes: usize,
}

/// One key of a security group, ready for use. Nothing that it does allocates.
#[derive(Clone)]
pub struct Key {
    token_id: u32,
    check_value: [u8; 8],
    signer: Hmac<Sha256>,
    cipher: Cipher,
    key_nonce: [u8; KEY_NONCE_BYTES],
}

#[derive(Clone)]
enum Cipher {
    Aes128(Box<Aes128Enc>),
    Aes256(Box<Aes256Enc>),
}

impl Key {
    /// `data` is one key as GetSecurityKeys returns it; see [`Policy::key_data_bytes`].
    pub fn new(policy: Policy, token_id: u32, data: &[u8]) -> Result<Self, KeyLengthError> {
        if data.len() != policy.key_data_bytes() {
            return Err(KeyLengthError { policy, bytes: data.len() });
        }
        let (signing_key, rest) = data.split_at(SIGNING_KEY_BYTES);
        let (aes_key, &key_nonce) = rest.split_last_chunk().expect("the length was checked");
        let cipher = match policy {
            Policy::Aes128Ctr => Cipher::Aes128(Aes128Enc::new(aes_key.into()).into()),
            Policy::Aes256Ctr => Cipher::Aes256(Aes256Enc::new(aes_key.into()).into()),
        };
        let signer: Hmac<Sha256> =
            Mac::new_from_slice(signing_key).expect("HMAC takes a key of any length");
        // No message is empty, so this signature is of no use to anyone.
        let of_nothing = signer.clone().finalize().into_bytes();
        let check_value = *of_nothing.first_chunk().expect("a signature is longer");
        Ok(Self { token_id, check_value, signer, cipher, key_nonce })
    }

    /// The number by which messages name it.
    pub fn token_id(&self) -> u32 {
        self.token_id
    }

    /// Tells keys with one token id apart, and reveals nothing of them.
    pub(crate) fn check_value(&self) -> [u8; 8] {
        self.check_value
    }

    /// The policy that it was made for.
    pub fn policy(&self) -> Policy {
        match self.cipher {
            Cipher::Aes128(_) => Policy::Aes128Ctr,
            Cipher::Aes256(_) => Policy::Aes256Ctr,
        }
    }

    /// Encrypts `message[payload_offset..]` in place if the mode says so, and returns the signature
    /// that must follow the message. [`crate::uadp::DatagramEncoder`] calls it.
    pub fn seal(
        &self,
        mode: SecurityMode,
        nonce: Nonce,
        message: &mut [u8],
        payload_offset: usize,
    ) -> [u8; SIGNATURE_BYTES] {
        if mode == SecurityMode::SignAndEncrypt {
            self.apply_key_stream(nonce, &mut message[payload_offset..]);
        }
        self.signer.clone().chain_update(message).finalize().into_bytes().into()
    }

    /// Checks the signature that ends `datagram`, in constant time.
    pub fn verify(&self, datagram: &[u8]) -> Result<(), DecodeError> {
        let (message, signature) =
            datagram.split_last_chunk::<SIGNATURE_BYTES>().ok_or(DecodeError::Truncated)?;
        let signer = self.signer.clone().chain_update(message);
        signer.verify(signature.into()).map_err(|_| DecodeError::BadSignature)
    }

    /// Encrypts or decrypts, which are the same in counter mode.
    pub(crate) fn apply_key_stream(&self, nonce: Nonce, payload: &mut [u8]) {
        fn apply(
            cipher: impl BlockEncrypt + BlockCipher<BlockSize = U16>,
            first_block: [u8; 16],
            payload: &mut [u8],
        ) {
            CtrCore::<_, Ctr32BE>::inner_iv_init(cipher, &first_block.into())
                .apply_keystream_partial(payload.into());
        }
        let mut first_block = [0; 16];
        first_block[..4].copy_from_slice(&self.key_nonce);
        first_block[4..12].copy_from_slice(&nonce.to_bytes());
        first_block[12..].copy_from_slice(&1_u32.to_be_bytes());
        match &self.cipher {
            Cipher::Aes128(cipher) => apply(&**cipher, first_block, payload),
            Cipher::Aes256(cipher) => apply(&**cipher, first_block, payload),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Key");
        shown.field("token_id", &self.token_id).field("policy", &self.policy());
        shown.finish_non_exhaustive()
    }
}
