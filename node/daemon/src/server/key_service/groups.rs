//! An object for each security group, in the standard's folder.

use std::collections::BTreeMap;
use std::sync::Arc;

use opcua::nodes::{ObjectBuilder, VariableBuilder};
use opcua::server::SubscriptionCache;
use opcua::server::address_space::AddressSpace;
use opcua::server::node_manager::memory::CoreNodeManager;
use opcua::types::{
    DataTypeId, DataValue, NodeId, ObjectId, ObjectTypeId, QualifiedName, VariableTypeId, Variant,
};
use plantmesh_core::security_groups::{SecurityGroupReport, SecurityGroups};

pub const FOLDER: ObjectId = ObjectId::PublishSubscribe_SecurityGroups;

/// Each with its browse name.
type Properties = [(&'static str, DataTypeId, Variant); 5];

pub fn id(namespace: u16, group: &str) -> NodeId {
    NodeId::new(namespace, group.to_owned())
}

/// No group has a slash in its name.
fn property_id(namespace: u16, group: &str, property: &str) -> NodeId {
    NodeId::new(namespace, format!("{group}/{property}"))
}

pub async fn follow(
    groups: SecurityGroups,
    core: Arc<CoreNodeManager>,
    namespace: u16,
    subscriptions: Arc<SubscriptionCache>,
) {
    let (mut changes, mut shown) = (groups.changes(), BTreeMap::<String, Properties>::new());
    loop {
        let wanted = groups.reports().into_iter().map(|it| (it.name.clone(), properties(&it)));
        let wanted = BTreeMap::from_iter(wanted);
        for (name, properties) in shown.iter().filter(|(name, _)| !wanted.contains_key(*name)) {
            let ids =
                properties.iter().map(|(property, ..)| property_id(namespace, name, property));
            for id in ids.chain([id(namespace, name)]) {
                core.address_space().write().delete(&id, true);
            }
        }
        for (name, properties) in wanted.iter().filter(|(name, new)| shown.get(*name) != Some(new))
        {
            if !shown.contains_key(name) {
                add(&mut core.address_space().write(), namespace, name, properties);
            }
            for (property, _, value) in properties {
                let (id, value) = (property_id(namespace, name, property), value.clone());
                core.set_value(&subscriptions, &id, None, DataValue::new_now(value))
                    .expect("the variable was added");
            }
        }
        shown = wanted;
        changes.next().await;
    }
}

fn properties(group: &SecurityGroupReport) -> Properties {
    [
        ("SecurityGroupId", DataTypeId::String, group.name.as_str().into()),
        ("SecurityPolicyUri", DataTypeId::String, group.policy.uri().into()),
        ("KeyLifetime", DataTypeId::Duration, (group.key_lifetime_ms as f64).into()),
        ("MaxPastKeyCount", DataTypeId::UInt32, group.past_keys.into()),
        ("MaxFutureKeyCount", DataTypeId::UInt32, group.future_keys.into()),
    ]
}

fn add(space: &mut AddressSpace, namespace: u16, name: &str, properties: &Properties) {
    ObjectBuilder::new(&id(namespace, name), QualifiedName::new(namespace, name), name)
        .has_type_definition(ObjectTypeId::SecurityGroupType)
        .component_of(FOLDER)
        .insert(space);
    for (property, data_type, _) in properties {
        VariableBuilder::new(&property_id(namespace, name, property), *property, *property)
            .data_type(*data_type)
            .has_type_definition(VariableTypeId::PropertyType)
            .property_of(id(namespace, name))
            .insert(space);
    }
}
