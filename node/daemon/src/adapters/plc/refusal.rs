//! What a PLC means when it refuses a connection, and the cure.

use anyhow::{Error, anyhow};
use opcua::types::StatusCode;
use plantmesh_core::diagnostic::quoted;
use plantmesh_core::plant::Source;

const EXPORT: &str = "put the file from `plantmesh trust export` in the PLC's trust list";
const HUNG_UP: [StatusCode; 2] =
    [StatusCode::BadCommunicationError, StatusCode::BadConnectionClosed];

pub fn of_channel(url: &str, is_secured: bool, status: StatusCode) -> Error {
    if is_secured && HUNG_UP.contains(&status) {
        return anyhow!(
            "{url} hung up on the secure channel, as a PLC does that does not trust this cell's \
             certificate; {EXPORT}, or look at the PLC's log"
        );
    }
    of_session(url, is_secured, status)
}

pub fn of_session(url: &str, is_secured: bool, status: StatusCode) -> Error {
    of_clock(url, status).unwrap_or_else(|| match status {
        StatusCode::BadSecurityChecksFailed
        | StatusCode::BadCertificateUntrusted
        | StatusCode::BadCertificateInvalid
        | StatusCode::BadCertificateRevoked
        | StatusCode::BadCertificateRevocationUnknown
        | StatusCode::BadCertificateChainIncomplete
        | StatusCode::BadCertificateUriInvalid
        | StatusCode::BadCertificateUseNotAllowed
        | StatusCode::BadCertificatePolicyCheckFailed
            if is_secured =>
        {
            anyhow!("{url} does not trust this cell's certificate ({status}); {EXPORT}")
        }
        StatusCode::BadApplicationSignatureInvalid => anyhow!(
            "a signature between {url} and this node does not match its certificate ({status}); \
             check that no other device answers at this address"
        ),
        StatusCode::BadTooManySessions | StatusCode::BadMaxConnectionsReached => anyhow!(
            "{url} has no free session ({status}); close another client, or raise the PLC's limit"
        ),
        _ => anyhow!("{url} refused a session: {status}; look at the PLC's log"),
    })
}

pub fn of_clock(url: &str, status: StatusCode) -> Option<Error> {
    let what = match status {
        StatusCode::BadCertificateTimeInvalid | StatusCode::BadCertificateIssuerTimeInvalid => {
            "this cell's certificate is not valid"
        }
        StatusCode::BadInvalidTimestamp => "this node's requests bear a wrong time",
        _ => return None,
    };
    Some(anyhow!(
        "by the clock of {url}, {what} ({status}); set the PLC's clock, or this PC's if that is \
         the wrong one"
    ))
}

pub fn is_of_login(status: StatusCode) -> bool {
    [
        StatusCode::BadUserAccessDenied,
        StatusCode::BadIdentityTokenRejected,
        StatusCode::BadIdentityTokenInvalid,
        StatusCode::BadUserSignatureInvalid,
    ]
    .contains(&status)
}

pub fn is_unanswered(status: StatusCode) -> bool {
    status == StatusCode::BadTimeout || HUNG_UP.contains(&status)
}

pub fn of_unanswered_login(url: &str, status: StatusCode) -> String {
    format!(
        "{url} did not answer the login ({status}); check the user, its password and the PLC's log"
    )
}

pub fn of_login(url: &str, source: &Source, status: StatusCode) -> String {
    match source.user.as_ref().zip(source.password_secret.as_ref()) {
        Some((user, secret)) => format!(
            "{url} refused the user {} or its password ({status}); check the user and its rights \
             on the PLC, and give the password with `plantmesh secret set {secret}`",
            quoted(user)
        ),
        None => format!(
            "{url} refused anonymous access ({status}); give `user` and `password-secret`, or \
             allow it on the PLC"
        ),
    }
}
