//! Membership, replicated documents, a Raft quorum and fenced leases for a few dozen machines.

pub mod host;
