//! What `status` says about certificates.

use std::time::Duration;

use super::certificate::DAY;
use super::offers::{CLIENTS_MAX, CLIENTS_OF_ONE_ADDRESS_MAX};
use super::{Certificate, Date, Kind, OwnCertificate, Purpose, Reason, State, Table, Trust};

/// Long enough to wait for a planned stop of the line.
const NOTICE: Duration = Duration::from_secs(90 * DAY.as_secs());
const EXPIRIES_SHOWN_MAX: usize = 5;

impl Trust {
    /// Certificates that wait for a decision, or whose time is running out.
    pub fn warnings(&self) -> Vec<String> {
        let now = self.now();
        let mut warnings =
            Vec::from_iter(self.own_certificates().iter().flat_map(|o| of_own(o, now)));
        let table = self.0.table.borrow();
        warnings.extend(table.expiries(now));
        warnings.extend(table.waiting_clients(now));
        warnings
    }

    /// Those of the warnings that tell of a certificate of ours which peers refuse today.
    pub(crate) fn faults(&self) -> Vec<String> {
        let (now, all) = (self.now(), self.own_certificates());
        let invalid = all.iter().filter(|own| !own.certificate.is_valid_at(now));
        invalid.filter_map(|own| of_own(own, now)).collect()
    }
}

fn of_own(own: &OwnCertificate, now: Date) -> Option<String> {
    let (owner, when) = (&own.owner, expiry(&own.certificate, now)?);
    match own.purpose {
        Purpose::Client => Some(format!(
            "The client certificate of cell {owner} {when}. Run `plantmesh trust renew --client` \
             on a node of that cell."
        )),
        Purpose::Server => Some(format!(
            "The server certificate of node {owner} {when}. Run `plantmesh trust renew --server` \
             on {owner}, and restart it."
        )),
        Purpose::NextClient => None,
    }
}

fn expiry(certificate: &Certificate, now: Date) -> Option<String> {
    if !certificate.is_valid_at(now) {
        return Some(certificate.explain_dates(now));
    }
    (now.plus(NOTICE) > certificate.not_after)
        .then(|| format!("expires on {}", certificate.not_after))
}

impl Table {
    pub(super) fn expiries(&self, now: Date) -> Vec<String> {
        let dated =
            self.decisions.values().filter(|e| e.state == State::Trusted && !e.allow_expired);
        let mut expiring =
            Vec::from_iter(dated.filter_map(|e| Some((e, expiry(&e.certificate, now)?))));
        expiring.sort_by_key(|(entry, _)| entry.certificate.not_after);
        let shown = expiring.iter().take(EXPIRIES_SHOWN_MAX).map(|(entry, when)| {
            let (certificate, kind) = (&entry.certificate, entry.kind);
            let owner = entry.offered_by.first().map_or(format!("a {kind}"), ToString::to_string);
            format!(
                "The trusted certificate {certificate} of {owner} {when}. Renew it there, accept \
                 the new one, then run `plantmesh trust forget {}`.",
                certificate.short_thumbprint()
            )
        });
        let more = expiring.len().saturating_sub(EXPIRIES_SHOWN_MAX);
        let more = (more > 0).then(|| {
            format!("So it is with {more} more; `plantmesh trust list` shows their dates.")
        });
        shown.chain(more).collect()
    }

    /// A PLC that waits shows as its source's error.
    fn waiting_clients(&self, now: Date) -> Option<String> {
        let waiting = Vec::from_iter(self.offers.values().filter(|offer| {
            offer.peer.kind() == Kind::Client
                && self.refusal(Kind::Client, &offer.certificate, now) == Some(Reason::Unknown)
        }));
        let newest = waiting.iter().max_by_key(|offer| offer.since)?;
        let mut warning = format!(
            "The certificate {} of {} is not trusted yet. Check the thumbprint, then run \
             `plantmesh trust accept {}`.",
            newest.certificate,
            newest.peer,
            newest.certificate.short_thumbprint()
        );
        if waiting.iter().any(|offer| offer.certificate != newest.certificate) {
            warning += " `plantmesh trust list` shows others that wait.";
        }
        if waiting.len() >= CLIENTS_OF_ONE_ADDRESS_MAX {
            warning += &format!(
                " A node lists at most {CLIENTS_MAX}, and {CLIENTS_OF_ONE_ADDRESS_MAX} from one \
                 address; accept any other from its file."
            );
        }
        Some(warning)
    }
}
