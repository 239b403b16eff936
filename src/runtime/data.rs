//! The data constructs: `target data`, `target enter data`, `target exit data`, `target update`.

use super::session::{Result, Session};
use super::{Device, Failure, Pending, Runtime};
use crate::clause::{Item, MapFlags};
use crate::event::{Construct, ConstructKind, Event};
use crate::mapping::{AttachWhen, Coverage, Manner, Request};
use crate::sys;

/// When a construct may return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// When it is finished.
    Blocking,
    /// Before that, if the device can go on without this thread. Task dependences order it.
    Nowait,
    /// As soon as it is decided. Constructs that use the same data wait for it.
    Issued,
}

impl Runtime {
    /// Runs the data construct whose items `decode` gives. Returns what is left to wait for.
    #[inline(always)]
    pub fn move_data(
        &'static self,
        device: &'static Device,
        construct: &Construct,
        timing: Timing,
        decode: impl FnOnce(&mut Request) -> Result<()>,
    ) -> std::result::Result<Option<Pending>, Box<Failure>> {
        let mut session = Session::open(self, device, construct)?;
        let result = decode(&mut session.lane.work.request).and_then(|()| session.move_data(timing));
        session.end(result)
    }
}

impl Session {
    #[inline(always)]
    fn move_data(&mut self, timing: Timing) -> Result<Option<Pending>> {
        let manner = Manner { issued: timing == Timing::Issued, ..self.manner() };
        if !self.lane.work.request.strided.is_empty() {
            self.split_strided_items();
        }
        if let Some(watch) = self.watch() {
            watch.send(Event::ConstructBegin { items: &self.lane.work.request.items, kernel: None });
        }
        let (table, work) = (&self.device.table, &mut self.lane.work);
        match self.construct.kind {
            ConstructKind::Exit => {
                table.exit(&work.request, &mut work.plan, manner)?;
                self.tell_decisions(ConstructKind::Exit);
            }
            ConstructKind::Update => {
                table.update(&work.request, &mut work.plan, manner)?;
                self.tell_decisions(ConstructKind::Update);
            }
            _ => self.enter(manner)?,
        }
        self.warn_if_partly_present();
        let is_later = timing == Timing::Issued || (timing == Timing::Nowait && self.can_leave_to_device());
        if is_later && self.has_transfers() && self.lane.work.request.returns.is_empty() {
            return Ok(Some(Pending::transfer(self)));
        }
        self.finish_data()?;
        if !self.lane.work.request.returns.is_empty() {
            self.return_addresses()?;
        }
        Ok((timing == Timing::Issued).then(|| Pending::finished(self)))
    }

    /// Decides an entry and provides its storage.
    #[inline(always)]
    pub fn enter(&mut self, manner: Manner) -> Result<()> {
        let work = &mut self.lane.work;
        if self.runtime.config().always_attach {
            work.request.attachments.iter_mut().for_each(|attachment| attachment.when = AttachWhen::Always);
        }
        work.fresh.clear();
        self.device.table.enter(&work.request, &mut work.plan, manner)?;
        if let Err(fault) = self.provide_storage() {
            // `ferry_enter` can tell its caller, and the program goes on.
            self.device.table.abandon(&mut self.lane.work.plan);
            return Err(fault);
        }
        self.tell_decisions(ConstructKind::Enter);
        Ok(())
    }

    /// Makes the copies that were decided, and ends the construct.
    #[inline(always)]
    pub fn finish_data(&mut self) -> Result<()> {
        if self.has_transfers() {
            match self.construct.kind {
                ConstructKind::Enter => self.copy_in()?,
                ConstructKind::Update => self.copy_both_ways()?,
                _ => self.copy_out()?,
            }
            self.wait()?;
        }
        self.device.table.settle(&mut self.lane.work.plan);
        self.release_ended()?;
        self.tell(Event::ConstructEnd);
        Ok(())
    }

    /// `use_device_ptr` and `use_device_addr`.
    fn return_addresses(&mut self) -> Result<()> {
        self.device.finish_deferred_work()?;
        let work = &self.lane.work;
        for &(index, place) in &work.request.returns {
            let address = work.plan.value(index, &work.request.items[index]) as usize;
            sys::write_host_word(place, address);
            if let Some(touched) = work.plan.home(index) {
                self.tell(Event::AddressExposed(touched.block.address));
            }
        }
        Ok(())
    }

    /// A strided item moves as one only inside one mapping with no attached pointer. Otherwise each
    /// of its rows becomes an item, to be looked up on its own.
    fn split_strided_items(&mut self) {
        let Request { items, strided, .. } = &mut self.lane.work.request;
        for (index, shape) in &*strided {
            let whole = items[*index];
            if self.device.table.coverage(whole.begin, whole.len) == Coverage::Mixed {
                let (len, flags) = (shape.rows.len, whole.flags - MapFlags::STRIDED);
                let mut rows =
                    shape.row_offsets().map(|(offset, _)| Item { begin: whole.begin + offset, len, flags, ..whole });
                items[*index] = rows.next().expect("a shape has a row");
                items.extend(rows);
            }
        }
    }
}
