//! Revises requests about monitored tag values on their way to async-opcua, so that its queues
//! pass on exactly what we put in them. It has no hook that could do this.

use opcua::server::node_manager::ParsedReadValueId;
use opcua::types::{
    AttributeId, ContextOwned, CreateMonitoredItemsRequest, DataChangeFilter, DataChangeTrigger,
    DataEncoding, DeadbandType, ExtensionObject, ModifyMonitoredItemsRequest,
    MonitoredItemCreateRequest, MonitoringParameters, ObjectId, QualifiedName,
};

use super::monitor::Monitor;
use super::{NAMESPACE, Tags};
use crate::server::body;

/// In place of a queue of one, in which the library would flag each replaced value as an overflow.
/// It holds a publishing interval's sample, a late one, and a change of status there and back.
const QUEUE_MIN: u32 = 4;

impl Tags {
    /// The body to pass on in this one's place, if any.
    pub fn revise(&self, request: &[u8], context: &ContextOwned) -> Option<Vec<u8>> {
        let create = ObjectId::CreateMonitoredItemsRequest_Encoding_DefaultBinary;
        if let Some(mut request) =
            body::decode::<CreateMonitoredItemsRequest>(request, create, context)
        {
            request.items_to_create.iter_mut().flatten().for_each(revise_creation);
            return body::encode(&request, context).ok();
        }
        let modify = ObjectId::ModifyMonitoredItemsRequest_Encoding_DefaultBinary;
        let mut request = body::decode(request, modify, context)?;
        revise_modifications(&mut request, &self.monitor);
        body::encode(&request, context).ok()
    }
}

/// The sampling that the client asked for, if the item is a tag's value.
pub fn sampling_ms(item: &ParsedReadValueId) -> Option<f64> {
    match (item.attribute_id, &item.data_encoding) {
        (AttributeId::EventNotifier, DataEncoding::Other(note)) => note.name.as_ref().parse().ok(),
        _ => None,
    }
}

fn revise_creation(request: &mut MonitoredItemCreateRequest) {
    let item = &mut request.item_to_monitor;
    let encoding = DataEncoding::from_browse_name(item.data_encoding.clone());
    if item.node_id.namespace == NAMESPACE
        && item.attribute_id == AttributeId::Value as u32
        && matches!(encoding, Ok(DataEncoding::Binary))
    {
        // Of a deleted subscription's items, the library forgets only those of this attribute.
        item.attribute_id = AttributeId::EventNotifier as u32;
        // The one field that reaches our node manager and means nothing to the library.
        let sampling_ms = take_sampling(&mut request.requested_parameters);
        item.data_encoding = QualifiedName::new(NAMESPACE, sampling_ms.to_string());
    }
}

fn revise_modifications(request: &mut ModifyMonitoredItemsRequest, monitor: &Monitor) {
    for item in request.items_to_modify.iter_mut().flatten() {
        let mut revised = item.requested_parameters.clone();
        if monitor.propose_sampling(item.monitored_item_id, take_sampling(&mut revised)) {
            item.requested_parameters = revised;
        }
    }
}

/// Returns the interval for us to keep, negated if it is to be at least the publishing interval.
fn take_sampling(parameters: &mut MonitoringParameters) -> f64 {
    // With any other interval, the library alters source timestamps.
    let asked = std::mem::take(&mut parameters.sampling_interval);
    if parameters.filter.is_null() {
        // The standard's default. Without a filter, the library misses a change of status.
        parameters.filter = ExtensionObject::from_message(DataChangeFilter {
            trigger: DataChangeTrigger::StatusValue,
            deadband_type: DeadbandType::None as u32,
            deadband_value: 0.0,
        });
    }
    let wants_latest_only = parameters.queue_size <= 1;
    if wants_latest_only {
        (parameters.queue_size, parameters.discard_oldest) = (QUEUE_MIN, true);
    }
    match asked {
        0.0..f64::INFINITY if wants_latest_only => -asked.max(1.0),
        0.0..f64::INFINITY => asked,
        _ => -1.0,
    }
}
