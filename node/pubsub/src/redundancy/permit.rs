/// One of the counters that a writer group's messages are numbered from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// The sequence number of the group header.
    Group,
    /// The sequence number of the writer at this position in the group.
    Writer(usize),
    /// The second half of the message nonce, shared by the groups of one PublisherId and security
    /// group. Its low 32 bits never wrap under one prefix.
    Nonce,
}

/// Why a message must not be sent now. Try again at the next interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    /// The lease may have passed to another node.
    #[error("a majority of voters has not answered in time")]
    NoSupport,
    /// One of the counters has reached its ceiling.
    #[error("its reserved sequence numbers ran out before the quorum could reserve more")]
    NumbersExhausted,
}

/// One writer group's view of a tenure: the numbers it may use, and the lease check.
pub trait Permit {
    /// The number for the next message. Count in 64 bits, and truncate on the wire.
    fn next(&self, counter: Counter) -> u64;

    /// The first half of every message nonce of this tenure.
    fn nonce_prefix(&self) -> [u8; 4];

    /// The lease check. Call it last before each datagram, which must then leave at once. On success
    /// one number of each counter in `used` is used up, and on failure none is.
    fn authorise(&mut self, used: &[Counter]) -> Result<(), Denied>;
}
