use crate::uadp::WRITERS_MAX;
use crate::{DATAGRAM_BYTES_MAX, NESTING_MAX};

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
}

/// Why a message could not be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// See [`DATAGRAM_BYTES_MAX`].
    #[error(
        "the group's values exceed the {DATAGRAM_BYTES_MAX} bytes of one datagram; \
         spread its tags over several groups"
    )]
    DatagramFull,
    /// The number of writers given.
    #[error("a group needs 1 to {WRITERS_MAX} writers, and this one has {0}")]
    WriterCount(usize),
    /// A length or count does not fit its place on the wire.
    #[error("a length or count of {0} is more than UADP can express")]
    TooLong(usize),
    /// The parts of the message contradict each other in the way that is named.
    #[error("the message cannot be encoded: {0}")]
    Inconsistent(&'static str),
    /// See [`NESTING_MAX`].
    #[error("a value is nested more than {NESTING_MAX} levels deep")]
    TooDeep,
}
