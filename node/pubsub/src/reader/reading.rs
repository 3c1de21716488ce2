//! Reads a DataSetMessage in the light of configured and announced metadata.

use std::sync::Arc;

use super::stream::{has_every_field, known_major};
use super::{DropCause, Dropped};
use crate::uadp::{DataSetHeader, DataSetMessage, FieldEncoding, Layout};
use crate::{BuiltInType, DataSetMetaData, DecodeError, FieldMetaData};

pub(super) struct Reading {
    pub message: Result<DataSetMessage, Dropped>,
    /// What was announced, if it describes the message.
    pub metadata: Option<Arc<DataSetMetaData>>,
    pub wants_metadata: bool,
}

impl Reading {
    pub fn of(
        header: &DataSetHeader,
        configured: Option<&DataSetMetaData>,
        announced: Option<&Arc<DataSetMetaData>>,
        read: impl FnOnce(Option<Layout>) -> Result<DataSetMessage, DecodeError>,
    ) -> Self {
        let is_raw = header.encoding == FieldEncoding::RawData;
        let announced = announced.filter(|announced| is_of_version(header, announced));
        let typed = configured.filter(|configured| is_raw && has_every_type(configured));
        let layout = announced.map(Arc::as_ref).or(typed).map(Layout::from);
        let message = match read(layout) {
            Ok(message) => check(message, configured),
            Err(error) if is_raw => Err(Dropped { cause: DropCause::Mismatch, ..error.into() }),
            Err(error) => Err(error.into()),
        };
        let metadata = announced
            .filter(|announced| message.as_ref().is_ok_and(|it| !lacks_fields(it, announced)));
        let wants_metadata = match metadata {
            Some(announced) => header.minor_version > Some(announced.version.minor),
            None => configured.is_none() || message.is_err(),
        };
        Self { message, metadata: metadata.cloned(), wants_metadata }
    }
}

fn check(
    message: DataSetMessage,
    configured: Option<&DataSetMetaData>,
) -> Result<DataSetMessage, Dropped> {
    let cause = match configured {
        Some(configured) if !is_of_version(&message.header, configured) => DropCause::Mismatch,
        _ if message.undecoded.is_some() => DropCause::NoMetadata,
        Some(configured) if lacks_fields(&message, configured) => DropCause::Mismatch,
        _ => return Ok(message),
    };
    Err(Dropped { message: Some(message.into()), ..cause.into() })
}

fn is_of_version(header: &DataSetHeader, metadata: &DataSetMetaData) -> bool {
    let major = metadata.version.major;
    major == 0 || known_major(header).is_none_or(|sent| sent == major)
}

fn has_every_type(metadata: &DataSetMetaData) -> bool {
    let is_typed = |field: &FieldMetaData| field.built_in_type != BuiltInType::Variant;
    !metadata.fields.is_empty() && metadata.fields.iter().all(is_typed)
}

/// More fields than described are in order, as appending some changes only the minor version.
fn lacks_fields(message: &DataSetMessage, metadata: &DataSetMetaData) -> bool {
    has_every_field(message.header.kind) && message.fields.len() < metadata.fields.len()
}
