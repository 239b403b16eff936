//! Carrying out a plan's copies and attachments.

use std::time::Duration;

use super::Fault;
use super::lane::{Counters, Work};
use super::observers::Watch;
use super::session::{Result, Session};
use crate::address::{DeviceAddr, HostAddr};
use crate::backend::{self, Queue, Transfer};
use crate::clause::MapFlags;
use crate::event::{Direction, Event, Movement};
use crate::mapping::Copy;
use crate::shape::Shape;

const WORD: usize = size_of::<usize>();

/// A session's queue, with counting and observing around each transfer.
pub struct Mover<'a> {
    pub queue: &'a mut dyn Queue,
    pub counters: &'a Counters,
    pub watch: Option<Watch<'a>>,
}

/// Runs `work` to its end, and gives its time on the device's clock.
pub fn timed<T>(
    queue: &mut dyn Queue,
    work: impl FnOnce(&mut dyn Queue) -> backend::Result<T>,
) -> backend::Result<(T, Option<Duration>)> {
    queue.start_timer()?;
    let result = work(queue)?;
    let time = queue.stop_timer()?;
    queue.wait()?;
    Ok((result, time))
}

impl Mover<'_> {
    #[inline(always)]
    fn count(&self, direction: Direction, len: usize) {
        let (copies, bytes) = match direction {
            Direction::FromDevice => (&self.counters.copies_from_device, &self.counters.bytes_from_device),
            Direction::ToDevice | Direction::FromPeer(_) => {
                (&self.counters.copies_to_device, &self.counters.bytes_to_device)
            }
        };
        copies.add(1);
        bytes.add(len);
    }

    /// Lets `work` queue the operations that make up `movement`.
    #[inline(always)]
    pub fn carry(
        &mut self,
        movement: Movement,
        work: impl FnOnce(&mut dyn Queue) -> backend::Result<()>,
    ) -> backend::Result<()> {
        self.count(movement.direction, movement.len);
        match self.watch {
            None => work(self.queue),
            Some(watch) => self.carry_observed(watch, movement, work),
        }
    }

    #[inline(never)]
    fn carry_observed(
        &mut self,
        watch: Watch<'_>,
        movement: Movement,
        work: impl FnOnce(&mut dyn Queue) -> backend::Result<()>,
    ) -> backend::Result<()> {
        watch.send(Event::TransferBegin(movement));
        let ((), device_time) = timed(self.queue, work)?;
        watch.send(Event::TransferEnd { movement, device_time });
        Ok(())
    }

    /// Makes one of the plan's copies. Attached pointers keep their value on both sides.
    #[inline(always)]
    fn copy(&mut self, work: &Work, copy: &Copy, direction: Direction) -> Result<()> {
        let transfer = Transfer { host: copy.host, device: work.plan.device_address(copy), len: copy.len };
        let result = if self.watch.is_none() && !copy.has_pointers() && work.request.strided.is_empty() {
            self.count(direction, copy.len);
            if direction == Direction::ToDevice { self.queue.upload(transfer) } else { self.queue.download(transfer) }
        } else {
            self.copy_with_care(work, copy, transfer, direction)
        };
        result.map_err(|error| Box::new(Fault::Copy(work.request.items[copy.item as usize].name, error)))
    }

    #[inline(never)]
    fn copy_with_care(
        &mut self,
        work: &Work,
        copy: &Copy,
        transfer: Transfer,
        direction: Direction,
    ) -> backend::Result<()> {
        let item = &work.request.items[copy.item as usize];
        let Transfer { host, device, len } = transfer;
        let movement = Movement { direction, name: item.name, host, device, len, contiguous: true };
        let pointers = work.plan.pointers_in(copy);
        if item.flags.contains(MapFlags::STRIDED) {
            let (_, shape) =
                work.request.strided.iter().find(|(index, _)| *index == copy.item as usize).expect("it has a shape");
            self.copy_shape(movement, shape)
        } else if direction == Direction::ToDevice {
            self.carry(movement, |queue| {
                queue.upload(transfer)?;
                pointers
                    .iter()
                    .try_for_each(|&(pointer, value)| queue.write(device + (pointer - host), &value.0.to_ne_bytes()))
            })
        } else {
            self.carry(movement, |queue| download_around(queue, transfer, pointers))
        }
    }

    /// Moves `shape` between the host and the device, from the addresses in `movement` on.
    pub fn copy_shape(&mut self, movement: Movement, shape: &Shape) -> backend::Result<()> {
        let Movement { host, device, direction, .. } = movement;
        let movement = Movement { len: shape.bytes(), contiguous: shape.is_contiguous(), ..movement };
        let whole = Transfer { host, device, len: movement.len };
        self.carry(movement, |queue| match (direction, movement.contiguous) {
            (Direction::FromDevice, true) => queue.download(whole),
            (Direction::FromDevice, false) => {
                shape.planes().try_for_each(|(to, from)| queue.download_rows(host + to, device + from, shape.rows))
            }
            (_, true) => queue.upload(whole),
            (_, false) => {
                shape.planes().try_for_each(|(to, from)| queue.upload_rows(device + to, host + from, shape.rows))
            }
        })
    }

    fn write_pointer(
        &mut self,
        pointer: HostAddr,
        len: usize,
        device: DeviceAddr,
        value: DeviceAddr,
    ) -> backend::Result<()> {
        self.count(Direction::ToDevice, len);
        self.queue.write(device, &value.0.to_ne_bytes())?;
        if len > WORD {
            // The rest of a descriptor: its bounds belong with the data that it now points to.
            self.queue.upload(Transfer { host: pointer + WORD, device: device + WORD, len: len - WORD })?;
        }
        if let Some(watch) = self.watch {
            self.queue.wait()?;
            watch.send(Event::Attached { pointer, device, value });
        }
        Ok(())
    }

    fn fill_privates(&mut self, work: &Work) -> Result<()> {
        let (request, plan) = (&work.request, &work.plan);
        for (&index, block) in request.privates.iter().zip(&work.privates) {
            let item = &request.items[index];
            let (name, host, device, len) = (item.name, item.begin, block.address, item.len);
            if item.flags.contains(MapFlags::TO) {
                let movement = Movement { direction: Direction::ToDevice, name, host, device, len, contiguous: true };
                let uploaded = self.carry(movement, |queue| queue.upload(Transfer { host, device, len }));
                uploaded.map_err(|error| Fault::Copy(name, error))?;
            }
            for inside in request.private_pointers.iter().filter(|inside| inside.holder == index) {
                if let Some(pointee) = plan.home(inside.pointee) {
                    let value = pointee.translate(request.items[inside.pointee].base);
                    self.write_pointer(inside.pointer, WORD, device + (inside.pointer - host), value)?;
                }
            }
        }
        Ok(())
    }
}

/// Downloads all but the attached pointers. Copying them and putting the host's values back would
/// let other threads see device addresses in between.
fn download_around(queue: &mut dyn Queue, whole: Transfer, pointers: &[(HostAddr, DeviceAddr)]) -> backend::Result<()> {
    let mut host = whole.host;
    for stop in pointers.iter().map(|&(pointer, _)| pointer).chain([whole.host + whole.len]) {
        if host < stop {
            queue.download(Transfer { host, device: whole.device + (host - whole.host), len: stop - host })?;
        }
        host = stop + WORD;
    }
    Ok(())
}

impl Session {
    #[inline(always)]
    pub fn mover(&mut self) -> (Mover<'_>, &mut Work) {
        let lane = &mut *self.lane;
        let watch = self.is_observed.then(|| self.runtime.watch(self.device, Some(&self.construct)));
        (Mover { queue: &mut *lane.queue, counters: &lane.counters, watch }, &mut lane.work)
    }

    /// Whether the plan or the private items give the queue anything to do.
    #[inline(always)]
    pub fn has_transfers(&self) -> bool {
        let Work { plan, privates, .. } = &self.lane.work;
        !(plan.copies.is_empty() && plan.pointer_writes.is_empty() && privates.is_empty())
    }

    /// Queues the copies of an entry, and then its attachments.
    pub fn copy_in(&mut self) -> Result<()> {
        let (mut mover, work) = self.mover();
        work.fresh.iter().for_each(|&(start, len)| mover.queue.declare_fresh(start, len));
        work.fresh.clear();
        for copy in &work.plan.copies {
            mover.copy(work, copy, Direction::ToDevice)?;
        }
        if !work.privates.is_empty() {
            mover.fill_privates(work)?;
        }
        for write in &work.plan.pointer_writes {
            let (device, value) = work.plan.resolve(write);
            mover.write_pointer(write.pointer, write.len, device, value)?;
        }
        Ok(())
    }

    pub fn copy_out(&mut self) -> Result<()> {
        let (mut mover, work) = self.mover();
        work.plan.copies.iter().try_for_each(|copy| mover.copy(work, copy, Direction::FromDevice))
    }

    /// Queues the copies of `target update`, each in its item's direction.
    pub fn copy_both_ways(&mut self) -> Result<()> {
        let (mut mover, work) = self.mover();
        for copy in &work.plan.copies {
            let is_to = work.request.items[copy.item as usize].flags.contains(MapFlags::TO);
            mover.copy(work, copy, if is_to { Direction::ToDevice } else { Direction::FromDevice })?;
        }
        Ok(())
    }
}
