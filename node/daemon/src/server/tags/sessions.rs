//! Finds async-opcua's subscriptions by their ids, even after a transfer to another session.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use opcua::server::node_manager::{
    RequestContext, TypeTreeForUser, TypeTreeForUserStatic, TypeTreeReadContext,
};
use opcua::server::{SessionSubscriptions, SubscriptionCache};
use parking_lot::Mutex;

/// By subscription id.
pub type Owners = HashMap<u32, Arc<Mutex<SessionSubscriptions>>>;

/// The sessions that have subscriptions, which the library does not list.
#[derive(Default)]
pub struct Sessions(Mutex<BTreeSet<u32>>);

impl Sessions {
    pub fn owners(&self, cache: &SubscriptionCache) -> Owners {
        let mut owners = Owners::new();
        self.0.lock().retain(|id| {
            let Some(session) = cache.get_session_subscriptions(*id) else { return false };
            let subscriptions = session.lock().subscription_ids();
            owners.extend(subscriptions.into_iter().map(|id| (id, session.clone())));
            true
        });
        owners
    }
}

impl TypeTreeForUser for Sessions {
    fn get_type_tree_for_user<'a>(
        &'a self,
        context: &'a RequestContext,
    ) -> Box<dyn TypeTreeReadContext + 'a> {
        Box::new(context.type_tree.read())
    }

    /// The one call that reaches us when a session gets its first subscription, in either way.
    fn get_type_tree_static(&self, context: &RequestContext) -> Arc<dyn TypeTreeForUserStatic> {
        self.0.lock().insert(context.session_id);
        context.type_tree.clone()
    }
}
