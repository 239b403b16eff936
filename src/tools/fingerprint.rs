//! 128-bit digests of memory, for telling whether contents changed. Every byte counts: none is sampled.

use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use crate::address::{DeviceAddr, HostAddr};
use crate::config::DeviceKind;
use crate::event::DeviceView;
use crate::sys;

/// How much of a GPU's memory is read back at a time.
const CHUNK: usize = 4 << 20;

/// Equal bytes give equal fingerprints, on whichever side they lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u64; 2]);

impl Fingerprint {
    /// The range must be one that the construct under way names.
    pub fn of_host(address: HostAddr, len: usize) -> Self {
        Self::from_digest(sys::read_host(address, len, xxh3_128))
    }

    /// `None` if the device cannot be read.
    pub fn of_device(device: &dyn DeviceView, address: DeviceAddr, len: usize) -> Option<Self> {
        if device.kind() == DeviceKind::Cpu {
            return Some(Self::of_host(HostAddr(address.0), len));
        }
        let (mut digest, mut buffer) = (Xxh3Default::new(), vec![0; len.min(CHUNK)]);
        for offset in (0..len).step_by(CHUNK) {
            let chunk = &mut buffer[..CHUNK.min(len - offset)];
            device.read(address + offset, chunk).then(|| digest.update(chunk))?;
        }
        Some(Self::from_digest(digest.digest128()))
    }

    /// Two halves, because a `u128` would pad every record that holds one.
    fn from_digest(digest: u128) -> Self {
        Self([digest as u64, (digest >> 64) as u64])
    }
}
