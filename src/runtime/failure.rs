//! What can go wrong in a construct or a routine, and how it is told.

use std::fmt;
use std::sync::atomic::Ordering;

use super::{Device, Runtime};
use crate::address::{Bytes, DeviceNumber};
use crate::backend::cpu;
use crate::clause::Item;
use crate::error::{DeviceError, say};
use crate::event::{Construct, ConstructKind, Ending, Mapping};
use crate::mapping::Refusal;
use crate::source::{Name, Place};
use crate::sys;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(
        "{} has the `present` modifier, but is not present on the device\n  \
         map it first, with `target enter data` or an enclosing `target data`, or drop `present`",
        Section(.0)
    )]
    Absent(Item),
    #[error(
        "{} overlaps the mapping of {} ({} at {}), and a mapping cannot grow\n  \
         map the whole range the first time, or end that mapping before this construct",
        Section(.0), .1.name, Bytes(.1.len), .1.host
    )]
    Overlap(Item, Mapping),
    #[error(
        "out of memory{}: {} requested, {} live, {} pooled, {} free\n  \
         map less at a time, or end mappings that are no longer needed",
        .name.map_or(String::new(), |name| format!(" for {name}")), Exact(*.requested), Bytes(*.live), Bytes(*.pooled),
        .free.map_or("an unknown amount".into(), |free| Bytes(free).to_string())
    )]
    OutOfMemory { name: Option<Name>, requested: usize, live: usize, pooled: usize, free: Option<usize> },
    #[error("cannot copy {0}: {explained}", explained = Explained(.1))]
    Copy(Name, DeviceError),
    #[error("{}", Explained(.0))]
    Device(#[from] DeviceError),
    #[error(
        "there is no device {number}: {}, and the host is {count} or omp_initial_device\n  \
         check the device number, and OMP_DEFAULT_DEVICE",
        match .count { 0 => "there are no devices".into(), count => format!("the devices are 0 to {}", count - 1) }
    )]
    NoSuchDevice { number: i64, count: usize },
    #[error(
        "OMP_TARGET_OFFLOAD is mandatory, but no device can run this program{0}\n  \
         `ferry doctor PROGRAM` says more; unset OMP_TARGET_OFFLOAD to run on the host"
    )]
    NoDevices(String),
    /// The program or its binary asks for something that cannot be done. The text has the cure.
    #[error("{0}")]
    Invalid(String),
}

impl Fault {
    fn device_error(&self) -> Option<&DeviceError> {
        match self {
            Self::Device(error) | Self::Copy(_, error) => Some(error),
            _ => None,
        }
    }

    /// The device has faulted, or its driver is gone.
    pub fn ends_device(&self) -> bool {
        matches!(self.device_error(), Some(DeviceError::Lost { .. } | DeviceError::ShutDown))
    }

    #[cold]
    pub fn invalid(text: impl Into<String>) -> Box<Self> {
        Box::new(Self::Invalid(text.into()))
    }
}

impl From<DeviceError> for Box<Fault> {
    #[cold]
    fn from(error: DeviceError) -> Self {
        Box::new(error.into())
    }
}

impl From<Box<Refusal>> for Box<Fault> {
    #[cold]
    fn from(refusal: Box<Refusal>) -> Self {
        Box::new(match *refusal {
            Refusal::Absent(item) => Fault::Absent(item),
            Refusal::Overlap(item, mapping) => Fault::Overlap(item, mapping),
        })
    }
}

pub(super) struct Section<'a>(pub &'a Item);

impl fmt::Display for Section<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} at {})", self.0.name, Bytes(self.0.len), self.0.begin)
    }
}

struct Exact(usize);

impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} bytes)", Bytes(self.0), self.0)
    }
}

struct Explained<'a>(&'a DeviceError);

impl fmt::Display for Explained<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)?;
        match self.0 {
            DeviceError::Lost { suspects, .. } => suspects.iter().try_for_each(|symbol| {
                let verb = if suspects.len() == 1 { "it came from" } else { "it may have come from" };
                let place = Place::of_kernel(symbol).map_or(String::new(), |place| format!(" at {place}"));
                write!(f, "\n  {verb} the kernel{place} ({symbol})")
            }),
            DeviceError::ShutDown => f.write_str(
                ", because the process is exiting\n  \
                 offload before `main` returns, or set FERRY_START_EARLY=1 so that the driver outlasts the program's exit handlers",
            ),
            DeviceError::OutOfMemory | DeviceError::Failed(_) => Ok(()),
        }
    }
}

/// A fault, and where it happened.
#[derive(Debug)]
pub struct Failure {
    pub construct: Construct,
    pub device: Option<(DeviceNumber, String)>,
    /// The symbol of the region's kernel, which gives a line even without `-g`.
    pub kernel: Option<String>,
    pub fault: Fault,
}

impl Failure {
    #[cold]
    pub fn new(construct: &Construct, device: Option<&Device>, fault: Fault) -> Box<Self> {
        let device = device.map(|device| (device.number, device.description().name.clone()));
        Box::new(Self { construct: *construct, device, kernel: None, fault })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Construct { kind, site, .. } = self.construct;
        write!(f, "{kind}")?;
        match (site.place(), self.kernel.as_deref().and_then(Place::of_kernel)) {
            (Some(place), _) => write!(f, " at {place}")?,
            (None, Some(place)) => write!(f, " at {place} (build with -g to see the file)")?,
            (None, None) if matches!(kind, ConstructKind::Routine(_)) => {}
            (None, None) => write!(f, " at {site}")?,
        }
        if let Some((number, name)) = &self.device {
            write!(f, " on device {number} ({name})")?;
        }
        write!(f, ": {}", self.fault)?;
        let enclosing = cpu::enclosing_devices();
        if !enclosing.is_empty() {
            let chain = enclosing.iter().chain(self.device.iter().map(|device| &device.0));
            write!(f, "\n  nested offload: host")?;
            chain.into_iter().try_for_each(|number| write!(f, " -> device {number}"))?;
        }
        Ok(())
    }
}

impl Runtime {
    /// Prints the failure and aborts. Running the region on the host would use stale data.
    #[cold]
    pub fn abort(&self, failure: &Failure) -> ! {
        if failure.fault.device_error() == Some(&DeviceError::ShutDown) {
            self.yield_to_exit(failure.construct.asynchronous);
        }
        self.abort_with(failure)
    }

    pub fn abort_with(&self, message: &dyn fmt::Display) -> ! {
        // One message is enough, and the first thread needs time to save a profile.
        if self.is_failing.swap(true, Ordering::AcqRel) {
            std::thread::sleep(std::time::Duration::from_secs(60));
        }
        sys::flush_stdout();
        say("error", message);
        self.observers.end(Ending::Fatal);
        std::process::abort()
    }
}
