use std::sync::Arc;

use rcgen::{KeyPair, PKCS_ED25519, PublicKeyData};
use rustls::crypto::ring::sign::any_eddsa_type;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;
use sha2::{Digest, Sha256};

use crate::{Member, Profile, PublicKey, SealingKey};

/// A node's key pair.
pub struct Identity {
    pem: String,
    public_key: PublicKey,
    sealing: SealingKey,
    /// The raw public key stands where a certificate would (RFC 7250).
    pub(super) credential: Arc<CertifiedKey>,
}

#[derive(Debug, thiserror::Error)]
#[error("it is not an Ed25519 private key in PEM form ({0})")]
pub struct IdentityError(String);

impl IdentityError {
    fn of(error: impl ToString) -> IdentityError {
        IdentityError(error.to_string())
    }
}

impl Identity {
    pub fn generate() -> Result<Identity, IdentityError> {
        Identity::of(KeyPair::generate_for(&PKCS_ED25519).map_err(IdentityError::of)?)
    }

    pub fn from_pem(pem: &str) -> Result<Identity, IdentityError> {
        Identity::of(KeyPair::from_pem(pem).map_err(IdentityError::of)?)
    }

    fn of(pair: KeyPair) -> Result<Identity, IdentityError> {
        let private = PrivatePkcs8KeyDer::from(pair.serialized_der());
        let signer = any_eddsa_type(&private).map_err(IdentityError::of)?;
        let public_key = PublicKey(pair.public_key_raw().try_into().map_err(IdentityError::of)?);
        let credential = CertifiedKey::new(vec![pair.subject_public_key_info().into()], signer);
        let derived =
            Sha256::new_with_prefix("plantmesh sealing key").chain_update(pair.serialized_der());
        let sealing = SealingKey::from_bytes(derived.finalize().into());
        Ok(Identity {
            pem: pair.serialize_pem(),
            public_key,
            sealing,
            credential: Arc::new(credential),
        })
    }

    /// The private key. Keep it where only its owner can read it.
    pub fn to_pem(&self) -> String {
        self.pem.clone()
    }

    /// Derived from the private key, so that one file is all that a node must keep secret.
    pub fn sealing_key(&self) -> SealingKey {
        self.sealing.clone()
    }

    /// This node as it asks to found or join a mesh.
    pub fn member(&self, profile: Profile) -> Member {
        Member::new(self.public_key, self.sealing.public_key(), profile)
    }

    pub fn public_key(&self) -> PublicKey {
        self.public_key
    }
}
