//! Tests of the decisions that need no mesh.
