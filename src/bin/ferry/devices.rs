//! `ferry devices`, and the list of devices that `ferry doctor` judges.

use std::sync::Arc;

use omptarget::address::Bytes;
use omptarget::backend::{Backend, Description, cpu, gpu};
use omptarget::config::{Config, DeviceKind};

use crate::failure::{Result, print};
use crate::settings;

pub fn run() -> Result<()> {
    let config = settings::current()?;
    let mut text = String::new();
    for kind in DeviceKind::ALL {
        match of_kind(kind, &config) {
            Ok(devices) => text.extend(devices.iter().map(|device| line(device.description()))),
            Err(reason) => text += &format!("{kind:<7} none: {reason}\n"),
        }
    }
    print(text)
}

fn line(device: &Description) -> String {
    let Description { name, architecture, uid, .. } = device;
    format!("{:<7} {name}, {architecture}, {}, UID {uid}\n", label(device), Bytes(device.total_memory))
}

/// As written in `FERRY_DEVICES`.
pub fn label(device: &Description) -> String {
    format!("{}:{}", device.kind, device.index)
}

/// All that the machine has, whatever `FERRY_DEVICES` says, or why it has none.
pub fn of_kind(kind: DeviceKind, config: &Config) -> std::result::Result<Vec<Arc<dyn Backend>>, String> {
    match kind {
        DeviceKind::Cpu if config.cpu_devices == 0 => Err("FERRY_CPU_DEVICES is 0".into()),
        DeviceKind::Cpu => Ok(cpu::devices(config)),
        DeviceKind::Cuda | DeviceKind::Hip => gpu::devices(kind, config),
    }
}
