//! Hashes of OPC UA users' passwords. Each call blocks for tens of milliseconds.

use argon2::{Algorithm, Argon2, Params, Version};
use plantmesh_core::trust::{Account, User};
use subtle::ConstantTimeEq;

pub const BYTES_MAX: usize = 256;

pub fn account(user: User, password: &str) -> Account {
    let salt = rand::random();
    Account { user, salt, password_hash: hash(password, &salt) }
}

/// Takes as long without an account, so that its time does not tell which users exist.
pub fn matches(account: Option<&Account>, password: &str) -> bool {
    let offered = hash(password, &account.map(|account| account.salt).unwrap_or_default());
    account.is_some_and(|account| account.password_hash.ct_eq(&offered).into())
}

fn hash(password: &str, salt: &[u8; 16]) -> [u8; 32] {
    let mut hash = [0; 32];
    let params = Params::new(19 * 1024, 2, 1, None).expect("these are within Argon2's limits");
    Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
        .hash_password_into(password.as_bytes(), salt, &mut hash)
        .expect("no password has 4 GiB");
    hash
}
