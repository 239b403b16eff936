//! The two vendors.

use crate::config::DeviceKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Cuda,
    Hip,
}

impl Vendor {
    pub fn of(kind: DeviceKind) -> Option<Self> {
        match kind {
            DeviceKind::Cuda => Some(Self::Cuda),
            DeviceKind::Hip => Some(Self::Hip),
            DeviceKind::Cpu => None,
        }
    }

    pub fn pick<T>(self, cuda: T, hip: T) -> T {
        match self {
            Self::Cuda => cuda,
            Self::Hip => hip,
        }
    }

    pub fn name(self) -> &'static str {
        self.pick("CUDA", "HIP")
    }

    /// The driver's file names, best first. ROCm's own folder is often unknown to the loader.
    pub fn libraries(self) -> &'static [&'static str] {
        const HIP: &[&str] = &[
            "libamdhip64.so.7",
            "libamdhip64.so.6",
            "libamdhip64.so.5",
            "libamdhip64.so",
            "/opt/rocm/lib/libamdhip64.so",
        ];
        self.pick(&["libcuda.so.1"], HIP)
    }
}
