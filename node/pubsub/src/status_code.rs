use std::fmt;

/// The quality of a value. The top two bits say Good, Uncertain or Bad.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct StatusCode(pub u32);

impl StatusCode {
    /// The value can be used.
    pub const GOOD: Self = Self(0);
    /// The value is too large or too deeply nested.
    pub const BAD_ENCODING_LIMITS_EXCEEDED: Self = Self(0x8008_0000);
    /// The source cannot be reached.
    pub const BAD_NO_COMMUNICATION: Self = Self(0x8031_0000);
    /// The source has not yet given a value.
    pub const BAD_WAITING_FOR_INITIAL_DATA: Self = Self(0x8032_0000);
    /// The source has no such node.
    pub const BAD_NODE_ID_UNKNOWN: Self = Self(0x8034_0000);
    /// The value is not of the declared type.
    pub const BAD_TYPE_MISMATCH: Self = Self(0x8074_0000);

    /// Neither Uncertain nor Bad.
    pub const fn is_good(self) -> bool {
        self.0 >> 30 == 0
    }

    /// Includes the reserved fourth severity, which Part 4 says to treat as Bad.
    pub const fn is_bad(self) -> bool {
        self.0 >> 31 == 1
    }
}

impl fmt::Debug for StatusCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StatusCode({:#010X})", self.0)
    }
}
