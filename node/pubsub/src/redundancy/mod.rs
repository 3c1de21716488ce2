//! The four traits through which an application decides who is active, and where numbers, state and
//! keys come from.
//!
//! | Trait | Without replicas |
//! |---|---|
//! | [`ActivationCoordinator`] | [`AlwaysActive`] |
//! | [`LeaseStore`] | [`LocalLeaseStore`] |
//! | [`RuntimeStateStore`] | [`LocalStateStore`] |
//! | [`KeyStore`] | [`LocalKeyStore`] |
//!
//! A writer group sends under a [`Permit`], which [`GroupClaims`] makes from a [`Lease`].

mod activation;
mod keys;
mod lease;
mod local_leases;
mod permit;
mod state;

use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use activation::{Activation, ActivationCoordinator, AlwaysActive, UNFENCED};
pub use keys::{KeyError, KeyStore, LocalKeyStore};
pub use lease::{Candidacy, Claim, Lease, LeaseStore, Origin};
pub use local_leases::LocalLeaseStore;
pub use permit::{Claims, Counter, Denied, GroupClaims, GroupPermit, Permit};
pub use state::{Checkpoint, LocalStateStore, PubSubState, RuntimeStateStore};

/// A future, for whichever executor the application has.
pub type Wait<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// No caller's code runs under these locks, so a panic elsewhere leaves what they guard whole.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
