//! Keeps a wrong password from locking a PLC's account.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use humantime::format_duration;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

const PAUSE_MIN: Duration = Duration::from_mins(5);
const PAUSE_MAX: Duration = Duration::from_hours(1);
/// Some PLCs hang up on a wrong password, but so does one that loses power.
const UNANSWERED_MAX: u32 = 3;

/// Changes whenever the secret is set, even to the same value.
pub type SecretVersion = [u8; 24];
type Account = Arc<tokio::sync::Mutex<Vec<Refused>>>;

/// By URL and user. All that log in from one node share it.
#[derive(Default)]
pub struct Accounts(Mutex<BTreeMap<(String, String), Account>>);

struct Refused {
    secret: SecretVersion,
    at: Instant,
    pause: Duration,
    /// Each unanswered login adds one. The pauses start at `UNANSWERED_MAX`.
    doubt: u32,
    reason: String,
}

impl Refused {
    fn error(&self) -> Error {
        if self.pause.is_zero() {
            return anyhow!("{}", self.reason);
        }
        let (reason, pause) = (&self.reason, format_duration(self.pause));
        anyhow!("{reason}; to spare the account, the same secret is tried again only after {pause}")
    }

    fn is_forgotten(&self) -> bool {
        self.at.elapsed() > 2 * PAUSE_MAX
    }
}

/// The right to try one password. The default is that of an anonymous session, which is free.
#[derive(Default)]
pub struct Turn(Option<(OwnedMutexGuard<Vec<Refused>>, SecretVersion)>);

impl Accounts {
    /// Waits for other attempts on this account, and fails if the secret was refused lately.
    pub async fn turn(&self, url: &str, user: &str, secret: SecretVersion) -> Result<Turn> {
        let account = {
            let mut accounts = self.0.lock();
            accounts.retain(|_, account| {
                let is_idle = |refusals: &[Refused]| refusals.iter().all(Refused::is_forgotten);
                Arc::strong_count(account) > 1 || !account.try_lock().is_ok_and(|it| is_idle(&it))
            });
            accounts.entry((url.to_owned(), user.to_owned())).or_default().clone()
        };
        let mut refusals = account.lock_owned().await;
        refusals.retain(|refused| !refused.is_forgotten());
        match refusals.iter().find(|refused| refused.secret == secret) {
            Some(refused) if refused.at.elapsed() < refused.pause => Err(refused.error()),
            _ => Ok(Turn(Some((refusals, secret)))),
        }
    }
}

impl Turn {
    pub fn accepted(self) {
        if let Some((mut refusals, secret)) = self.0 {
            refusals.retain(|refused| refused.secret != secret);
        }
    }

    pub fn refused(self, reason: String) -> Error {
        self.failed(reason, UNANSWERED_MAX)
    }

    /// It counts as refused once that has happened a few times in a row.
    pub fn unanswered(self, reason: String) -> Error {
        self.failed(reason, 1)
    }

    fn failed(self, reason: String, weight: u32) -> Error {
        let Some((mut refusals, secret)) = self.0 else { return anyhow!(reason) };
        let last = refusals.extract_if(.., |refused| refused.secret == secret).next();
        let (pause, doubt) = last.map_or((Duration::ZERO, 0), |last| (last.pause, last.doubt));
        let doubt = UNANSWERED_MAX.min(doubt + weight);
        let pause = match doubt {
            UNANSWERED_MAX => (pause * 2).clamp(PAUSE_MIN, PAUSE_MAX),
            _ => Duration::ZERO,
        };
        refusals.push_mut(Refused { secret, at: Instant::now(), pause, doubt, reason }).error()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn three_unanswered_logins_in_a_row_count_as_a_refusal() {
        let accounts = Accounts::default();
        let turn = || accounts.turn("opc.tcp://plc", "anna", [1; 24]);
        let hang_up = async || turn().await.unwrap().unanswered("hung up".into()).to_string();
        assert_eq!([hang_up().await, hang_up().await], ["hung up"; 2]);
        turn().await.unwrap().accepted();
        assert_eq!([hang_up().await, hang_up().await], ["hung up"; 2]);
        assert!(hang_up().await.ends_with("only after 5m"));
        assert!(turn().await.is_err());
    }

    #[tokio::test]
    async fn only_the_refused_secret_of_one_account_waits() {
        let accounts = Accounts::default();
        let turn = |user, version| accounts.turn("opc.tcp://plc", user, [version; 24]);
        let error = turn("anna", 1).await.unwrap().refused("wrong".into()).to_string();
        assert!(error.ends_with("only after 5m"), "{error}");
        turn("bert", 1).await.unwrap().accepted();
        turn("anna", 2).await.unwrap().accepted();
        assert_eq!(turn("anna", 1).await.err().unwrap().to_string(), error);

        for minutes in [10, 20, 40, 60, 60] {
            let account = accounts.0.lock().values().next().unwrap().clone();
            let mut refusals = account.lock().await;
            let pause = refusals[0].pause;
            refusals[0].at -= pause;
            drop(refusals);
            turn("anna", 1).await.unwrap().refused("wrong".into());
            assert_eq!(account.lock().await[0].pause, Duration::from_mins(minutes));
        }
    }
}
