use super::Wait;

/// Whether this replica drives a component.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// It must send and dispatch nothing.
    Standby,
    /// It sends, or dispatches.
    Active {
        /// The fencing token: higher than that of every earlier active replica. It is
        /// [`UNFENCED`] where there are no replicas.
        token: u64,
    },
}

/// The token of a component that has no standby, and so needs no fence.
pub const UNFENCED: u64 = 0;

/// Decides which replica of each writer group and reader group is active.
///
/// A component is named by its path, `connection/group`.
pub trait ActivationCoordinator: Send + Sync {
    /// The role at this instant. Ask last before each action that only the active may take, and
    /// pass the token on with it, since the process can be frozen right after asking.
    fn role(&self, component: &str) -> Activation;

    /// The role-changed event: completes with the role once it is other than `known`. It may come a
    /// moment late, and skips roles that have already passed. Safe to cancel.
    fn role_changed<'a>(&'a self, component: &'a str, known: Activation) -> Wait<'a, Activation>;

    /// Says why the component cannot do its work on this replica, or with `None` that it can again.
    /// An active one in trouble is replaced by a standby that is not.
    fn report_trouble(&self, component: &str, cause: Option<&str>);
}

/// The [`ActivationCoordinator`] of a process without replicas.
#[derive(Clone, Copy, Debug, Default)]
pub struct AlwaysActive;

impl ActivationCoordinator for AlwaysActive {
    fn role(&self, _: &str) -> Activation {
        Activation::Active { token: UNFENCED }
    }

    fn role_changed<'a>(&'a self, component: &'a str, known: Activation) -> Wait<'a, Activation> {
        match self.role(component) {
            role if role == known => Box::pin(std::future::pending()),
            role => Box::pin(std::future::ready(role)),
        }
    }

    /// There is nobody to take over.
    fn report_trouble(&self, _: &str, _: Option<&str>) {}
}
