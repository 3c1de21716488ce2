//! What a plant lets out of the mesh that only an admin may: passwords, keys and secured data.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{Plant, Spelled};
use crate::diagnostic::quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grant<'p> {
    /// Whoever chooses both a secret and the address that it goes to could learn the secret.
    Login {
        url: &'p str,
        user: &'p str,
        secret: &'p str,
    },
    /// Whoever runs the service knows the keys.
    KeyService {
        group: &'p str,
        url: &'p str,
    },
    Caller {
        group: &'p str,
        uri: &'p str,
    },
    Role {
        group: &'p str,
        role: &'p str,
    },
    /// What was received under `group` goes to `url`, under another group and mode or under none.
    Forward {
        group: &'p str,
        url: &'p str,
        under: Option<(&'p str, &'static str)>,
    },
}

/// Reads as the end of "the plant does not".
impl fmt::Display for Grant<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Grant::Login { url, user, secret } => {
                write!(f, "send the secret {secret} to {url} as the password of {}", quoted(user))
            }
            Grant::KeyService { group, url } => {
                write!(f, "take the keys of security group {group} from {url}")
            }
            Grant::Caller { group, uri } => {
                write!(f, "give the keys of security group {group} to {}", quoted(uri))
            }
            Grant::Role { group, role } => {
                write!(f, "give the keys of security group {group} to the role {role}")
            }
            Grant::Forward { group, url, under } => {
                write!(f, "pass what it receives under security group {group} on to {url}")?;
                match under {
                    Some((group, mode)) => write!(f, " under {group} ({mode})"),
                    None => write!(f, " unsecured"),
                }
            }
        }
    }
}

pub fn grants(plant: &Plant) -> BTreeSet<Grant<'_>> {
    let mut grants = BTreeSet::new();
    for source in &plant.sources {
        let login = |url| login(url, &source.user, &source.password_secret);
        grants.extend(source.endpoints().filter_map(login));
    }
    for it in &plant.security_groups {
        let group = it.name.as_str();
        grants.extend(it.allowed_callers.iter().map(|uri| Grant::Caller { group, uri }));
        grants.extend(it.allowed_roles.iter().map(|role| Grant::Role { group, role }));
        if let Some(service) = &it.key_service {
            grants.insert(Grant::KeyService { group, url: &service.endpoint });
            grants.extend(login(&service.endpoint, &service.user, &service.password_secret));
        }
    }
    let mut secured_readers = BTreeMap::new();
    for (_, readers) in plant.reader_groups() {
        let Some(group) = readers.security.as_ref().map(|it| it.group.as_str()) else { continue };
        secured_readers.extend(readers.readers.iter().map(|reader| (&reader.name, group)));
        let dispatch = |url| Grant::Forward { group, url, under: None };
        grants.extend(readers.dispatch_url.as_deref().map(dispatch));
    }
    for (publisher, writers) in plant.writer_groups() {
        let under = writers.security.as_ref().map(|it| (it.group.as_str(), it.mode.spelling()));
        let fields = writers.writers.iter().flat_map(|writer| &writer.fields);
        let groups = fields.filter_map(|field| secured_readers.get(&field.source));
        grants.extend(groups.map(|group| Grant::Forward { group, url: &publisher.url, under }));
    }
    grants
}

fn login<'p>(
    url: &'p str,
    user: &'p Option<String>,
    secret: &'p Option<String>,
) -> Option<Grant<'p>> {
    Some(Grant::Login { url, user: user.as_deref()?, secret: secret.as_deref()? })
}
