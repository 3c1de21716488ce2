use super::{MESSAGE_BYTES_MAX, NESTING_MAX};

/// Why text could not be read as a JSON message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JsonError {
    /// See [`MESSAGE_BYTES_MAX`].
    #[error("the message is larger than {} MiB", MESSAGE_BYTES_MAX >> 20)]
    TooLarge,
    /// See [`NESTING_MAX`].
    #[error("the message is nested more than {NESTING_MAX} levels deep")]
    TooDeep,
    /// The text is not JSON. The cause comes with its line and column.
    #[error("not valid JSON: {0}")]
    Syntax(String),
    /// The text is JSON, but a part of it breaks the mapping.
    #[error("{} should be {expected}", if place.is_empty() { "the message" } else { place })]
    Invalid {
        /// A path such as `/Messages/0/Payload/Count/Value`.
        place: String,
        /// What would be right there.
        expected: String,
    },
    /// The MessageType of a message other than data, metadata and status.
    #[error("messages of type {0:?} are not supported, only ua-data, ua-metadata and ua-status")]
    Unsupported(String),
}

pub(super) type Read<T> = Result<T, JsonError>;

pub(super) fn expected(what: impl Into<String>) -> JsonError {
    JsonError::Invalid { place: String::new(), expected: what.into() }
}

impl JsonError {
    /// Adds a step to the front of the place, as the error travels outwards.
    pub(super) fn within(mut self, step: impl std::fmt::Display) -> Self {
        if let Self::Invalid { place, .. } = &mut self {
            *place = format!("/{step:.80}{place}");
        }
        self
    }
}
