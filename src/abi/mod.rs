//! The C boundary.

mod device_runtime;
