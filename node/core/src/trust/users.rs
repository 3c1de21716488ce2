//! Who may log in to the nodes' OPC UA servers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Date, Trust, TrustError, USERS};
use crate::diagnostic::quoted;
use crate::plant::names;

const USERS_MAX: usize = 1000;
const ROLES_MAX: usize = 32;
const NAME_BYTES_MAX: usize = 64;

/// All that may be shown of a user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    /// They decide which security groups give the user their keys.
    pub roles: BTreeSet<String>,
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
        check_roles(&account.user.roles)?;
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

    /// The user keeps the roles that it has.
    pub async fn change_password(&self, account: &Account) -> Result<(), TrustError> {
        let mut account = account.clone();
        account.user.roles = self.existing(&account.user.name).await?.user.roles;
        Ok(self.put(&key(&account.user.name), &account).await?)
    }

    pub async fn set_roles(&self, name: &str, roles: BTreeSet<String>) -> Result<(), TrustError> {
        check_roles(&roles)?;
        let mut account = self.existing(name).await?;
        account.user.roles = roles;
        Ok(self.put(&key(name), &account).await?)
    }

    pub async fn remove_user(&self, name: &str) -> Result<(), TrustError> {
        self.existing(name).await?;
        Ok(self.delete(&key(name)).await?)
    }

    async fn existing(&self, name: &str) -> Result<Account, TrustError> {
        self.freshen(USERS).await?;
        self.account(name).ok_or_else(|| {
            let name = quoted(name);
            TrustError::Absent(format!("there is no user {name}; `plantmesh user list` shows all"))
        })
    }
}

fn check_roles(roles: &BTreeSet<String>) -> Result<(), TrustError> {
    if roles.len() > ROLES_MAX {
        return Err(TrustError::Invalid(format!("a user has at most {ROLES_MAX} roles")));
    }
    roles.iter().try_for_each(|role| names::check_name(role)).map_err(|problem| {
        TrustError::Invalid(format!("that cannot be a role: {}; {}", problem.cause, problem.cure))
    })
}

fn key(name: &str) -> String {
    format!("{USERS}{name}")
}
