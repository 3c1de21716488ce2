//! Which of a PLC's endpoints to use, and how to log in there.

use anyhow::{Result, bail};
use opcua::crypto::SecurityPolicy;
use opcua::types::{EndpointDescription, MessageSecurityMode, UserTokenPolicy, UserTokenType};
use plantmesh_core::diagnostic::quoted;
use plantmesh_core::plant::Security;

/// The best first. Basic128Rsa15 and Basic256 rest on SHA-1, and are deprecated.
const POLICIES: [SecurityPolicy; 3] = [
    SecurityPolicy::Aes256Sha256RsaPss,
    SecurityPolicy::Aes128Sha256RsaOaep,
    SecurityPolicy::Basic256Sha256,
];
const OFFERS_NAMED_MAX: usize = 12;

pub struct Choice {
    pub endpoint: EndpointDescription,
    pub policy: SecurityPolicy,
    pub login: UserTokenPolicy,
}

/// The list of endpoints arrives unsigned, so nothing in it can lower the mode.
pub fn choose(
    url: &str,
    offered: &[EndpointDescription],
    security: Security,
    has_user: bool,
) -> Result<Choice> {
    let policies = if security.is_none() { &[SecurityPolicy::None][..] } else { &POLICIES };
    let with_policy = |policy: SecurityPolicy| {
        let fits = move |endpoint: &&EndpointDescription| {
            mode(endpoint) == Some(security)
                && endpoint.security_policy_uri.as_ref() == policy.to_uri()
        };
        offered.iter().filter(fits).map(move |endpoint| (endpoint, policy))
    };
    let usable: Vec<_> = policies.iter().copied().flat_map(with_policy).collect();
    if usable.is_empty() {
        let wanted = match security {
            Security::None => security.name().to_owned(),
            _ => format!("{} with one of {}", security.name(), names(&POLICIES)),
        };
        bail!(
            "{url} does not offer the security {wanted}; it offers {}; enable that on the PLC, or \
             set `security` to what it offers",
            describe(offered)
        );
    }
    let kind = if has_user { UserTokenType::UserName } else { UserTokenType::Anonymous };
    let logins = usable.iter().flat_map(|&(endpoint, policy)| {
        let logins = endpoint.user_identity_tokens.iter().flatten();
        logins.filter(|login| login.token_type == kind).map(move |login| (endpoint, policy, login))
    });
    match logins.clone().find(|(.., login)| !has_user || hides_password(security, login)) {
        Some((endpoint, policy, login)) => Ok(Choice {
            endpoint: EndpointDescription { endpoint_url: url.into(), ..endpoint.clone() },
            policy,
            login: login.clone(),
        }),
        None if !has_user => bail!(
            "{url} demands a user; give `user` and `password-secret`, or allow anonymous access \
             on the PLC"
        ),
        None if logins.count() == 0 => bail!(
            "{url} takes no user names with the security {}; enable them on the PLC, or leave \
             `user` out",
            security.name()
        ),
        None => bail!(
            "{url} would take the password in clear or weakly encrypted, so it was not sent; use \
             the security sign-and-encrypt, or have the PLC encrypt passwords with one of {}",
            names(&POLICIES)
        ),
    }
}

fn hides_password(security: Security, login: &UserTokenPolicy) -> bool {
    match (security, login.security_policy_uri.as_ref()) {
        (Security::SignAndEncrypt, uri) => {
            uri.is_empty() || SecurityPolicy::from_uri(uri).is_supported()
        }
        // The channel's own policy then applies.
        (Security::Sign, "") => true,
        (_, uri) => POLICIES.iter().any(|policy| policy.to_uri() == uri),
    }
}

pub fn mode(endpoint: &EndpointDescription) -> Option<Security> {
    match endpoint.security_mode {
        MessageSecurityMode::None => Some(Security::None),
        MessageSecurityMode::Sign => Some(Security::Sign),
        MessageSecurityMode::SignAndEncrypt => Some(Security::SignAndEncrypt),
        MessageSecurityMode::Invalid => None,
    }
}

fn names(policies: &[SecurityPolicy]) -> String {
    policies.iter().map(SecurityPolicy::to_str).collect::<Vec<_>>().join(", ")
}

fn describe(offered: &[EndpointDescription]) -> String {
    let describe = |endpoint: &EndpointDescription| {
        let (mode, uri) = (mode(endpoint)?.name(), endpoint.security_policy_uri.as_ref());
        Some(match SecurityPolicy::from_uri(uri) {
            SecurityPolicy::None => format!("`{mode}` (unsecured)"),
            SecurityPolicy::Unknown => format!("{mode} with {} (unknown)", quoted(uri)),
            policy if POLICIES.contains(&policy) => format!("{mode} with {policy}"),
            policy => format!("{mode} with {policy} (deprecated)"),
        })
    };
    let mut offers: Vec<_> = offered.iter().filter_map(describe).collect();
    offers.sort();
    offers.dedup();
    offers.truncate(OFFERS_NAMED_MAX);
    if offers.is_empty() { "nothing".to_owned() } else { offers.join(", ") }
}
