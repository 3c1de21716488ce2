//! Protected records: values that the quorum stores and no disk or log ever sees in clear.
//!
//! Each is encrypted with XChaCha20-Poly1305 under the current key of the mesh's key ring, and is
//! bound to its name. The ring is stored once for each member, sealed to a key that only that
//! member's key file yields. There is no way to switch this off.

mod ring;
mod service;
mod swap;
pub(crate) mod vault;

pub(crate) use ring::Ring;
pub use ring::{SealingKey, SealingPublicKey};
pub use service::{
    KeyRingStatus, SECRET_BYTES_MAX, Secret, SecretError, SecretStatus, Secrets, check_name,
};
pub use swap::{Era, Replacement};
