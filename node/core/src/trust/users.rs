//! Who may log in to the nodes' OPC UA servers.

use serde::{Deserialize, Serialize};

use super::{Date, Trust, TrustError, USERS};
use crate::diagnostic::quoted;

const USERS_MAX: usize = 1000;
const NAME_BYTES_MAX: usize = 64;

/// All that may be shown of a user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    /// Who set the password, and when.
    pub changed_by: String,
    pub changed: Date,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub user: User,
    pub salt: [u8; 16],
    pub password_hash: [u8; 32],
}

impl Trust {
    /// By name.
    pub fn users(&self) -> Vec<User> {
        self.0.table.borrow().users.values().map(|account| account.user.clone()).collect()
    }

    pub fn account(&self, name: &str) -> Option<Account> {
        self.0.table.borrow().users.get(&key(name)).cloned()
    }

    pub async fn add_user(&self, account: &Account) -> Result<(), TrustError> {
        let name = &account.user.name;
        let is_allowed = |c: char| c.is_alphanumeric() || "-_.@".contains(c);
        if name.len() > NAME_BYTES_MAX
            || !name.starts_with(char::is_alphanumeric)
            || !name.chars().all(is_allowed)
        {
            return Err(TrustError::Invalid(format!(
                "a user's name has 1 to {NAME_BYTES_MAX} letters, digits, `-`, `_`, `.` and `@`, \
                 and starts with a letter or digit"
            )));
        }
        self.freshen(USERS).await?;
        if self.account(name).is_some() {
            return Err(TrustError::Conflict(format!(
                "there is a user {name} already; `plantmesh user passwd {name}` changes the password"
            )));
        }
        if self.0.table.borrow().users.len() >= USERS_MAX {
            return Err(TrustError::Conflict(format!(
                "the mesh has its limit of {USERS_MAX} users; remove some"
            )));
        }
        Ok(self.put(&key(name), account).await?)
    }

    pub async fn change_password(&self, account: &Account) -> Result<(), TrustError> {
        Ok(self.put(&self.existing_key(&account.user.name).await?, account).await?)
    }

    pub async fn remove_user(&self, name: &str) -> Result<(), TrustError> {
        Ok(self.delete(&self.existing_key(name).await?).await?)
    }

    async fn existing_key(&self, name: &str) -> Result<String, TrustError> {
        self.freshen(USERS).await?;
        self.account(name).map(|_| key(name)).ok_or_else(|| {
            let name = quoted(name);
            TrustError::Absent(format!("there is no user {name}; `plantmesh user list` shows all"))
        })
    }
}

fn key(name: &str) -> String {
    format!("{USERS}{name}")
}
