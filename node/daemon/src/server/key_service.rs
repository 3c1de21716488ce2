//! The security key service's methods on the PublishSubscribe object.

mod groups;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use opcua::nodes::DefaultTypeTree;
use opcua::server::CreateMonitoredItem;
use opcua::server::diagnostics::NamespaceMetadata;
use opcua::server::node_manager::memory::CoreNodeManager;
use opcua::server::node_manager::{
    BrowseNode, BrowsePathItem, MethodCall, NodeManager, NodeManagersRef, ReadNode, RequestContext,
    ServerContext, WriteNode,
};
use opcua::types::{
    ByteString, MethodId, NodeId, ObjectId, StatusCode, TimestampsToReturn, Variant,
    VariantScalarTypeId,
};
use plantmesh_core::Node;
use plantmesh_core::security_groups::SecurityGroupError;

use super::security::Logins;

const NAMESPACE_URI: &str = "urn:plantmesh:keys";

const GET_KEYS: MethodId = MethodId::PublishSubscribe_GetSecurityKeys;
const GET_GROUP: MethodId = MethodId::PublishSubscribe_GetSecurityGroup;
/// Each with its object.
const METHODS: [(MethodId, ObjectId); 4] = [
    (GET_KEYS, ObjectId::PublishSubscribe),
    (GET_GROUP, ObjectId::PublishSubscribe),
    (MethodId::PublishSubscribe_SecurityGroups_AddSecurityGroup, groups::FOLDER),
    (MethodId::PublishSubscribe_SecurityGroups_RemoveSecurityGroup, groups::FOLDER),
];

/// Stands before the core node manager, in whose address space its nodes are.
pub struct KeyService {
    node: Node,
    logins: Logins,
    managers: NodeManagersRef,
    namespace: OnceLock<u16>,
}

impl KeyService {
    pub fn new(node: Node, logins: Logins, context: ServerContext) -> Self {
        Self { node, logins, managers: context.node_managers, namespace: OnceLock::new() }
    }

    fn core(&self) -> Result<Arc<CoreNodeManager>, StatusCode> {
        self.managers.get_of_type().ok_or(StatusCode::BadServerHalted)
    }

    fn namespace(&self) -> u16 {
        *self.namespace.get().expect("no request comes before `init`")
    }

    fn answer(&self, context: &RequestContext, call: &MethodCall) -> Result<Vec<Variant>, Fault> {
        let is_called = |(method, object): &&(MethodId, ObjectId)| {
            *call.method_id() == NodeId::from(*method) && call.object_id() == object
        };
        let (method, _) = METHODS.iter().find(is_called).ok_or(StatusCode::BadMethodInvalid)?;
        match (*method, call.arguments()) {
            (GET_KEYS, [Variant::String(name), Variant::UInt32(token), Variant::UInt32(count)]) => {
                let caller = self.logins.key_caller(context);
                let grant = self.node.grant_keys(&caller, name.as_ref(), *token, *count)?;
                let milliseconds = |span: Duration| Variant::Double(span.as_secs_f64() * 1e3);
                Ok(vec![
                    grant.policy_uri.into(),
                    grant.first_token.into(),
                    Vec::from_iter(grant.keys.into_iter().map(ByteString::from)).into(),
                    milliseconds(grant.time_to_next_key),
                    milliseconds(grant.key_lifetime),
                ])
            }
            (GET_GROUP, [Variant::String(name)]) => {
                let is_known = self.node.security_groups().contains(name.as_ref());
                let id = is_known.then(|| groups::id(self.namespace(), name.as_ref()));
                Ok(vec![id.ok_or(StatusCode::BadNoMatch)?.into()])
            }
            (GET_KEYS, given) => {
                use VariantScalarTypeId::{String, UInt32};
                Err(Fault::of_arguments(given, &[String, UInt32, UInt32]))
            }
            (GET_GROUP, given) => Err(Fault::of_arguments(given, &[VariantScalarTypeId::String])),
            // Groups come from the plant file.
            _ => Err(StatusCode::BadUserAccessDenied.into()),
        }
    }
}

enum Fault {
    Call(StatusCode),
    Arguments(Vec<StatusCode>),
}

impl Fault {
    fn of_arguments(given: &[Variant], wanted: &[VariantScalarTypeId]) -> Fault {
        let judge = |(given, wanted): (&Variant, &VariantScalarTypeId)| {
            let fits = !given.is_array() && given.scalar_type_id() == Some(*wanted);
            if fits { StatusCode::Good } else { StatusCode::BadTypeMismatch }
        };
        match given.len().cmp(&wanted.len()) {
            std::cmp::Ordering::Less => StatusCode::BadArgumentsMissing.into(),
            std::cmp::Ordering::Greater => StatusCode::BadTooManyArguments.into(),
            _ => Fault::Arguments(given.iter().zip(wanted).map(judge).collect()),
        }
    }
}

impl From<StatusCode> for Fault {
    fn from(status: StatusCode) -> Fault {
        Fault::Call(status)
    }
}

impl From<SecurityGroupError> for Fault {
    fn from(error: SecurityGroupError) -> Fault {
        Fault::Call(match error {
            SecurityGroupError::Unencrypted => StatusCode::BadSecurityModeInsufficient,
            SecurityGroupError::Unknown(_) => StatusCode::BadNotFound,
            SecurityGroupError::Denied(_) => StatusCode::BadUserAccessDenied,
            _ => StatusCode::BadResourceUnavailable,
        })
    }
}

#[async_trait]
impl NodeManager for KeyService {
    fn owns_node(&self, id: &NodeId) -> bool {
        id.namespace == self.namespace()
            || METHODS.iter().any(|(method, _)| *id == NodeId::from(*method))
    }

    fn name(&self) -> &str {
        "keys"
    }

    fn namespaces_for_user(&self, _: &RequestContext) -> Vec<NamespaceMetadata> {
        let (namespace_uri, namespace_index) = (NAMESPACE_URI.into(), self.namespace());
        vec![NamespaceMetadata { namespace_uri, namespace_index, ..Default::default() }]
    }

    /// The other namespaces have their indexes by now.
    async fn init(&self, types: &mut DefaultTypeTree, context: ServerContext) {
        let namespace =
            *self.namespace.get_or_init(|| types.namespaces_mut().add_namespace(NAMESPACE_URI));
        let core = self.core().expect("the standard nodes were added");
        core.address_space().write().add_namespace(NAMESPACE_URI, namespace);
        let groups = self.node.security_groups().clone();
        tokio::spawn(groups::follow(groups, core, namespace, context.subscriptions));
    }

    async fn call(
        &self,
        context: &RequestContext,
        calls: &mut [&mut MethodCall],
    ) -> Result<(), StatusCode> {
        for call in calls {
            match self.answer(context, call) {
                Ok(outputs) => {
                    call.set_outputs(outputs);
                    call.set_status(StatusCode::Good);
                }
                Err(Fault::Call(status)) => call.set_status(status),
                Err(Fault::Arguments(statuses)) => call.set_argument_error(statuses),
            }
        }
        Ok(())
    }

    async fn read(
        &self,
        context: &RequestContext,
        max_age: f64,
        stamps: TimestampsToReturn,
        reads: &mut [&mut ReadNode],
    ) -> Result<(), StatusCode> {
        self.core()?.read(context, max_age, stamps, reads).await
    }

    async fn write(&self, _: &RequestContext, _: &mut [&mut WriteNode]) -> Result<(), StatusCode> {
        Err(StatusCode::BadNotWritable)
    }

    async fn create_monitored_items(
        &self,
        context: &RequestContext,
        items: &mut [&mut CreateMonitoredItem],
    ) -> Result<(), StatusCode> {
        self.core()?.create_monitored_items(context, items).await
    }

    async fn browse(&self, _: &RequestContext, _: &mut [BrowseNode]) -> Result<(), StatusCode> {
        Ok(())
    }

    async fn translate_browse_paths_to_node_ids(
        &self,
        _: &RequestContext,
        _: &mut [&mut BrowsePathItem],
    ) -> Result<(), StatusCode> {
        Ok(())
    }
}
