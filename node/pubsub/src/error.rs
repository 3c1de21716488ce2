use crate::NESTING_MAX;
use crate::uadp::WRITERS_MAX;

/// Why bytes could not be read as a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The bytes end too early.
    #[error("the message is cut short")]
    Truncated,
    /// The bytes break the rule that is named.
    #[error("not a valid UADP message: {0}")]
    Malformed(&'static str),
    /// The message uses a part of UADP that this codec lacks.
    #[error("{0} are not supported")]
    Unsupported(&'static str),
    /// See [`NESTING_MAX`].
    #[error("a value is nested more than {NESTING_MAX} levels deep")]
    TooDeep,
    /// The message is secured with the key of this token id, which was not given.
    #[error("the message is secured with the key of token {0}, which is not at hand")]
    NoKey(u32),
    /// The message was altered, or its sender has another key.
    #[error("the signature does not match: the message was altered, or the key is another")]
    BadSignature,
    /// A key was given for a message that has no signature.
    #[error("the message is not signed")]
    Unsigned,
    /// [`crate::uadp::NetworkMessage`] met what only [`crate::uadp::Message`] can hold.
    #[error("the message is a chunk, a probe or an announcement, and holds no whole data set")]
    NoDataSets,
}

/// Why a message could not be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// The greatest size of a message that was asked for.
    #[error("its headers alone fill the {0} bytes that a message may have; allow more")]
    NoRoom(usize),
    /// The number of writers given.
    #[error("a group needs 1 to {WRITERS_MAX} writers, and this one has {0}")]
    WriterCount(usize),
    /// A length or count does not fit its place on the wire.
    #[error("a length or count of {0} is more than UADP can express")]
    TooLong(usize),
    /// The parts of the message contradict each other in the way that is named.
    #[error("the message cannot be encoded: {0}")]
    Inconsistent(&'static str),
    /// The fields do not fit the fixed size of their DataSetMessage.
    #[error("a DataSetMessage of {bytes} bytes exceeds its configured size of {configured_size}")]
    ExceedsConfiguredSize {
        /// The length without padding.
        bytes: usize,
        /// The length that was asked for.
        configured_size: u16,
    },
    /// The security header names the key of this token id, which was not given.
    #[error("the key of token {0} is not at hand")]
    NoKey(u32),
    /// See [`NESTING_MAX`].
    #[error("a value is nested more than {NESTING_MAX} levels deep")]
    TooDeep,
}
