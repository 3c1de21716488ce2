//! The body of a request or response: the id of its type, and then the message.

use opcua::types::{
    BinaryDecodable, BinaryEncodable, ContextOwned, Error, MessageInfo, NodeId, ObjectId,
};

/// `None` unless it is a well-formed message of this type.
pub fn decode<T: BinaryDecodable>(
    mut body: &[u8],
    type_id: ObjectId,
    context: &ContextOwned,
) -> Option<T> {
    let context = context.context();
    NodeId::decode(&mut body, &context).ok().filter(|id| *id == type_id)?;
    T::decode(&mut body, &context).ok()
}

pub fn encode(
    message: &(impl BinaryEncodable + MessageInfo),
    context: &ContextOwned,
) -> Result<Vec<u8>, Error> {
    let (mut body, context) = (Vec::new(), context.context());
    NodeId::from(message.type_id()).encode(&mut body, &context)?;
    message.encode(&mut body, &context)?;
    Ok(body)
}
