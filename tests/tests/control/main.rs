//! The control plane, through the binary and the admin API.
