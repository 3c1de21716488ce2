//! The list as operators see it, and their changes to it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Certificate, Date, Entry, Kind, PREFIX, State, Table, Trust, TrustError, decision_key,
};
use crate::diagnostic::quoted;

const DECISIONS_MAX: usize = 1000;
const THUMBPRINT_DIGITS_MIN: usize = 6;

/// Which certificate an operator means.
#[derive(Clone, Debug)]
pub enum Choice {
    /// A source's name, or the start of a thumbprint.
    Named(String),
    Given(Box<Certificate>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Accept {
        allow_expired: bool,
    },
    Reject,
    /// Takes it off the list, so that it is pending when it is next offered.
    Forget,
}

impl Trust {
    /// Pending ones first.
    pub fn entries(&self) -> Vec<Entry> {
        self.0.table.borrow().entries()
    }

    pub fn trusted(&self, kind: Kind) -> Vec<Certificate> {
        let table = self.0.table.borrow();
        let trusted =
            table.decisions.values().filter(|e| e.kind == kind && e.state == State::Trusted);
        trusted.map(|entry| entry.certificate.clone()).collect()
    }

    /// The entry that [`decide`](Trust::decide) would change.
    pub async fn find(
        &self,
        choice: &Choice,
        kind: Option<Kind>,
        ruling: Ruling,
    ) -> Result<Entry, TrustError> {
        self.freshen(PREFIX).await?;
        self.0.table.borrow().choose(choice, kind, ruling, self.now())
    }

    /// Returns the entry as it is now, or as it was before it was forgotten.
    pub async fn decide(
        &self,
        mut entry: Entry,
        ruling: Ruling,
        actor: &str,
    ) -> Result<Entry, TrustError> {
        let key = decision_key(entry.kind, &entry.certificate);
        (entry.state, entry.allow_expired) = match ruling {
            Ruling::Accept { allow_expired } => (State::Trusted, allow_expired),
            Ruling::Reject => (State::Rejected, false),
            Ruling::Forget => {
                let offers = self.0.table.borrow().offers_of(&entry);
                for key in [key].iter().chain(&offers) {
                    self.delete(key).await?;
                }
                return Ok(entry);
            }
        };
        (entry.decided_by, entry.since) = (Some(actor.to_owned()), self.now());
        self.0.table.borrow().check_room(&key)?;
        self.put(&key, &entry).await?;
        Ok(entry)
    }
}

impl Table {
    pub(super) fn entries(&self) -> Vec<Entry> {
        let mut entries: BTreeMap<String, Entry> = self.decisions.clone();
        for offer in self.offers.values() {
            let kind = offer.peer.kind();
            let entry = entries.entry(decision_key(kind, &offer.certificate));
            let entry = entry.or_insert_with(|| pending(kind, &offer.certificate, offer.since));
            entry.offered_by.insert(offer.peer.clone());
        }
        let mut entries = Vec::from_iter(entries.into_values());
        entries.sort_by_key(|entry| (entry.state, entry.kind, entry.since));
        entries
    }

    pub(super) fn choose(
        &self,
        choice: &Choice,
        kind: Option<Kind>,
        ruling: Ruling,
        now: Date,
    ) -> Result<Entry, TrustError> {
        let mut entries = self.entries();
        entries.retain(|entry| kind.is_none_or(|kind| kind == entry.kind));
        let mut found = match choice {
            Choice::Named(name) => self.named(entries, name, ruling)?,
            Choice::Given(given) => {
                entries.retain(|entry| entry.certificate.der == given.der);
                // Whoever has seen a certificate can offer it as a client, so an offer is no hint.
                let Some(kind) = kind else {
                    return Err(TrustError::Invalid(
                        "say whose certificate this is: add `--as plc` or `--as client`".into(),
                    ));
                };
                vec![entries.pop().unwrap_or_else(|| pending(kind, given, now))]
            }
        };
        if found.len() > 1 {
            let shown = found.iter().take(5).map(|entry| {
                let kind = entry.kind.to_string().to_lowercase();
                format!("`{} --as {kind}`", entry.certificate.short_thumbprint())
            });
            return Err(TrustError::Conflict(format!(
                "{} entries of `plantmesh trust list` match; name one, such as {}",
                found.len(),
                Vec::from_iter(shown).join(" or ")
            )));
        }
        let entry = found.remove(0);
        if ruling == (Ruling::Accept { allow_expired: false })
            && !entry.certificate.is_valid_at(now)
        {
            return Err(TrustError::Conflict(format!(
                "the certificate {} {}; correct the clock, renew the certificate, or add \
                 --allow-expired",
                entry.certificate,
                entry.certificate.explain_dates(now)
            )));
        }
        Ok(entry)
    }

    /// Never empty.
    fn named(
        &self,
        entries: Vec<Entry>,
        name: &str,
        ruling: Ruling,
    ) -> Result<Vec<Entry>, TrustError> {
        let (mut found, others): (Vec<Entry>, Vec<Entry>) =
            entries.into_iter().partition(|e| e.offered_by.iter().any(|p| p.is_source(name)));
        if matches!(ruling, Ruling::Accept { .. }) {
            // What the source shows now, rather than what it once did.
            let offers = self.offers.values().filter(|offer| offer.peer.is_source(name));
            let shown = BTreeSet::from_iter(offers.map(|offer| &offer.certificate.thumbprint));
            if found.iter().any(|entry| shown.contains(&entry.certificate.thumbprint)) {
                found.retain(|entry| shown.contains(&entry.certificate.thumbprint));
            }
        }
        // Other tools show thumbprints in upper case, and in groups.
        let digits = name.to_ascii_lowercase().replace([':', ' '], "");
        if found.is_empty() && digits.len() >= THUMBPRINT_DIGITS_MIN {
            found = others;
            found.retain(|entry| entry.certificate.thumbprint.starts_with(&digits));
        }
        if found.is_empty() {
            return Err(TrustError::Absent(format!(
                "no certificate on the list matches {}; give a source's name, a file, or at least \
                 {THUMBPRINT_DIGITS_MIN} digits of a thumbprint from `plantmesh trust list`",
                quoted(name)
            )));
        }
        Ok(found)
    }

    fn offers_of(&self, entry: &Entry) -> Vec<String> {
        let offers = self.offers.iter().filter(|(_, offer)| {
            offer.peer.kind() == entry.kind && offer.certificate == entry.certificate
        });
        offers.map(|(key, _)| key.clone()).collect()
    }

    fn check_room(&self, key: &str) -> Result<(), TrustError> {
        if self.decisions.len() >= DECISIONS_MAX && !self.decisions.contains_key(key) {
            return Err(TrustError::Conflict(format!(
                "the trust list holds its limit of {DECISIONS_MAX} certificates; take some off \
                 with `plantmesh trust forget`"
            )));
        }
        Ok(())
    }
}

pub(super) fn pending(kind: Kind, certificate: &Certificate, since: Date) -> Entry {
    Entry {
        kind,
        state: State::Pending,
        allow_expired: false,
        certificate: certificate.clone(),
        offered_by: BTreeSet::new(),
        decided_by: None,
        since,
    }
}
