//! Copies that the program asks for by address: `omp_target_memcpy` and its kin.

use super::session::{self, Session};
use super::{Device, Failure, Fault, Runtime};
use crate::address::{DeviceAddr, HostAddr};
use crate::backend::{self, Queue, Rows, Transfer};
use crate::event::{Construct, Direction, Event, Movement};
use crate::shape::Shape;
use crate::source::Name;
use crate::sys;

type Result<T> = std::result::Result<T, Box<Failure>>;

/// The most that passes through the host at a time between GPUs with no direct path.
const RELAY_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub enum Side<'a> {
    Host,
    Device(&'a Device),
}

impl<'a> Side<'a> {
    pub fn device(self) -> Option<&'a Device> {
        match self {
            Self::Host => None,
            Self::Device(device) => Some(device),
        }
    }

    /// A copy by device address comes after the transfers that were issued on that memory. It waits
    /// here and not on a worker, which those transfers may need.
    pub fn wait_for_issued_transfers(self) {
        self.device().into_iter().for_each(|device| device.table.wait_for_reachable_data());
    }

    pub fn gpu(self) -> Option<&'a Device> {
        self.device().filter(|device| !device.is_cpu)
    }
}

/// One end of a copy. `base` is the pointer that the program gave.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub side: Side<'static>,
    pub base: usize,
    pub offset: usize,
}

impl Endpoint {
    fn address(self) -> usize {
        self.base + self.offset
    }
}

impl Runtime {
    /// Refuses `len` bytes at `end` if they cannot be there. `role` is for the message.
    pub fn check_range(&self, construct: &Construct, end: Endpoint, len: usize, role: &str) -> Result<()> {
        let last = end.base.checked_add(end.offset).and_then(|start| start.checked_add(len));
        let checked = if end.base == 0 {
            Err(Fault::invalid(format!("the {role} is a null pointer\n  check that its allocation succeeded")))
        } else if last.is_none_or(|last| last > isize::MAX as usize) {
            let offset = end.offset;
            Err(Fault::invalid(format!(
                "{len} bytes at offset {offset} of the {role} overflow the address space\n  look for a negative size"
            )))
        } else {
            self.blocks_of(end.side).check(end.base, end.offset, len, role)
        };
        checked.map_err(|fault| Failure::new(construct, end.side.device(), *fault))
    }

    /// Runs `work` in a session, and waits for what it queued.
    pub(super) fn with_session<T>(
        &'static self,
        device: &'static Device,
        construct: &Construct,
        work: impl FnOnce(&mut Session) -> session::Result<T>,
    ) -> Result<T> {
        let mut session = Session::open(self, device, construct)?;
        let result = work(&mut session).and_then(|value| {
            session.lane.queue.wait()?;
            // The program has the address, so it can tell whether the work is finished.
            device.finish_deferred_work()?;
            Ok(value)
        });
        session.end(result)
    }

    /// Copies a shape whose ends have passed `check_range`.
    pub fn copy(&'static self, construct: &Construct, to: Endpoint, from: Endpoint, shape: &Shape) -> Result<()> {
        let movement = |direction, host, device| {
            let (host, device, len, contiguous) =
                (HostAddr(host), DeviceAddr(device), shape.bytes(), shape.is_contiguous());
            Movement { direction, name: Name::default(), host, device, len, contiguous }
        };
        let (device, movement) = match (to.side, from.side) {
            (Side::Host, Side::Host) => {
                let (to, from) = (HostAddr(to.address()), HostAddr(from.address()));
                shape
                    .row_offsets()
                    .for_each(|offsets| sys::copy_host(to + offsets.0, from + offsets.1, shape.rows.len));
                return Ok(());
            }
            (Side::Device(device), Side::Host) => (device, movement(Direction::ToDevice, from.address(), to.address())),
            (Side::Host, Side::Device(device)) => {
                (device, movement(Direction::FromDevice, to.address(), from.address()))
            }
            (Side::Device(device), Side::Device(source)) => {
                let movement = movement(Direction::FromPeer(source.number), from.address(), to.address());
                return self.copy_between(construct, device, source, movement, shape);
            }
        };
        self.with_session(device, construct, |session| Ok(session.mover().0.copy_shape(movement, shape)?))
    }

    fn copy_between(
        &'static self,
        construct: &Construct,
        device: &'static Device,
        source: &'static Device,
        movement: Movement,
        shape: &Shape,
    ) -> Result<()> {
        let (to, from) = (movement.device, DeviceAddr(movement.host.0));
        self.with_session(device, construct, |session| {
            source.finish_deferred_work()?;
            let mut mover = session.mover().0;
            if source.is_cpu {
                // A CPU device's memory is the host's kind, so no relay is ever needed.
                return Ok(mover.copy_shape(movement, shape)?);
            }
            Ok(mover.carry(movement, |queue| {
                shape.planes().try_for_each(|offsets| {
                    copy_rows(queue, device, to + offsets.0, source, from + offsets.1, shape.rows)
                })
            })?)
        })
    }

    pub fn fill(&'static self, construct: &Construct, to: Endpoint, value: u8, len: usize) -> Result<()> {
        let Side::Device(device) = to.side else {
            sys::fill_host(HostAddr(to.address()), value, len);
            return Ok(());
        };
        self.with_session(device, construct, |session| {
            let device = DeviceAddr(to.address());
            session.lane.queue.fill(device, value, len)?;
            session.lane.queue.wait()?;
            session.tell(Event::Filled { device, len });
            Ok(())
        })
    }
}

/// Copies rows from a GPU to `device`, whose queue is `queue`: directly if it can be done.
fn copy_rows(
    queue: &mut dyn Queue,
    device: &Device,
    to: DeviceAddr,
    source: &Device,
    from: DeviceAddr,
    rows: Rows,
) -> backend::Result<()> {
    if device.is_cpu {
        return source.on_a_queue(|sender| sender.download_rows(HostAddr(to.0), from, rows));
    }
    if queue.copy_from(to, &*source.backend, from, rows)? {
        return Ok(());
    }
    let mut buffer = vec![0u8; rows.len.min(RELAY_BYTES)];
    let host = HostAddr::of(buffer.as_mut_ptr());
    for (row, at) in (0..rows.count).flat_map(|row| (0..rows.len).step_by(RELAY_BYTES).map(move |at| (row, at))) {
        let len = buffer.len().min(rows.len - at);
        // Under deferred waits each device has one queue, and two relays must not each hold one.
        queue.wait()?;
        source
            .on_a_queue(|sender| sender.download(Transfer { host, device: from + row * rows.from_stride + at, len }))?;
        queue.upload(Transfer { host, device: to + row * rows.to_stride + at, len }).and(queue.wait())?;
    }
    Ok(())
}
