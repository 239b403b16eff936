//! CPU devices.

use std::sync::Arc;

use super::Backend;
use crate::address::DeviceNumber;
use crate::config::Config;

pub fn devices(_config: &Config) -> Vec<Arc<dyn Backend>> {
    Vec::new()
}

/// The devices whose kernels enclose the calling code, outermost first. Empty on the host.
pub fn enclosing_devices() -> Vec<DeviceNumber> {
    Vec::new()
}

/// The innermost of [`enclosing_devices`].
pub fn current_device() -> Option<DeviceNumber> {
    None
}
