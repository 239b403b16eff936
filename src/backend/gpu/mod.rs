//! CUDA and HIP devices.

use std::sync::Arc;

use super::Backend;
use crate::config::{Config, DeviceKind};

/// The vendor's GPUs, or why there are none. Threads may race to call this.
pub fn devices(_kind: DeviceKind, _config: &Config) -> Result<Vec<Arc<dyn Backend>>, String> {
    Ok(Vec::new())
}
