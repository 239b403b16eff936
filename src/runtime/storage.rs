//! Device storage for a construct's new mappings and private items.

use smallvec::SmallVec;

use super::Fault;
use super::lane::{Lane, Work};
use super::session::{Result, Session};
use crate::address::HostAddr;
use crate::clause::Item;
use crate::error::DeviceError;
use crate::event::{Allocation, Event};
use crate::pool::{Block, Layout};
use crate::source::Name;

/// On a GPU, items up to this size share a block, so that one copy each way serves them all.
const LARGEST_PACKED: usize = 16 << 10;
const LARGEST_PACK: usize = 128 << 10;
/// What a GPU's memory system likes an array to be aligned to.
const GPU_ALIGNMENT: usize = 256;

/// The compiler does not say how an item must be aligned, so the device's copy is aligned like the
/// host's as far as that can matter. No type's alignment is above its size; a variable's own may
/// be, and is kept up to a cache line. Above a page, it must also divide the size.
#[inline(always)]
fn layout_of(item: &Item) -> Layout {
    let by_size = match item.len {
        // Most addresses are aligned no better than this, whatever the size.
        len if len < 128 || !item.base.0.is_multiple_of(128) => 64,
        len @ ..4096 => 1 << len.ilog2(),
        len => 1 << len.trailing_zeros().clamp(12, 16),
    };
    let low_bits = item.base.0 | by_size;
    let align = low_bits & low_bits.wrapping_neg();
    Layout { len: item.len, align, offset: item.begin.0 & (align - 1) }
}

/// Who gets a block: an index into the plan's mappings, or into the request's privates.
#[derive(Clone, Copy)]
enum Owner {
    Mapping(usize),
    Private(usize),
}

/// Small items that will share a block, each with its offset.
#[derive(Default)]
struct Pack {
    members: SmallVec<[(Owner, usize); 32]>,
    len: usize,
    align: usize,
    name: Name,
}

impl Session {
    /// Gives storage to the mappings that the plan creates, and to the private items.
    #[inline(always)]
    pub fn provide_storage(&mut self) -> Result<()> {
        let work = &mut self.lane.work;
        work.privates.clear();
        if !work.plan.changes_presence() && work.request.privates.is_empty() {
            return Ok(());
        }
        work.privates.resize(work.request.privates.len(), Block::foreign(Default::default()));
        if self.is_observed {
            self.for_each_owner(Self::provide_observed)
        } else if self.device.is_cpu {
            self.provide_cached()
        } else {
            self.provide_packed()
        }
    }

    /// A warm launch finds all that it needs in its lane's cache.
    fn provide_cached(&mut self) -> Result<()> {
        let Lane { work: Work { request, plan, .. }, cache, .. } = &mut *self.lane;
        let mut is_all = request.privates.is_empty();
        for touched in plan.touched.iter_mut().filter(|touched| touched.is_created()) {
            match cache.take(layout_of(&request.items[touched.item as usize])) {
                Some(block) => touched.block = block,
                None => is_all = false,
            }
        }
        if is_all {
            return Ok(());
        }
        self.for_each_owner(|session, owner, item| {
            session.allocate(layout_of(item), Some(item.name)).map(|block| session.assign(owner, block))
        })
    }

    /// Visits those that have no storage yet.
    fn for_each_owner(&mut self, mut provide: impl FnMut(&mut Self, Owner, &Item) -> Result<()>) -> Result<()> {
        for place in 0..self.lane.work.plan.touched.len() {
            let work = &self.lane.work;
            if work.plan.touched[place].is_created() && work.plan.touched[place].block.address.is_null() {
                let item = work.request.items[work.plan.touched[place].item as usize];
                provide(self, Owner::Mapping(place), &item)?;
            }
        }
        for place in 0..self.lane.work.request.privates.len() {
            let request = &self.lane.work.request;
            let item = request.items[request.privates[place]];
            provide(self, Owner::Private(place), &item)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn assign(&mut self, owner: Owner, block: Block) {
        match owner {
            Owner::Mapping(place) => self.lane.work.plan.touched[place].block = block,
            Owner::Private(place) => self.lane.work.privates[place] = block,
        }
    }

    fn provide_observed(&mut self, owner: Owner, item: &Item) -> Result<()> {
        let block = self.allocate_observed(layout_of(item), Some(item), matches!(owner, Owner::Private(_)))?;
        self.assign(owner, block);
        Ok(())
    }

    /// Allocates with the observers' guards, and tells them. No item means `omp_target_alloc`.
    pub fn allocate_observed(&mut self, layout: Layout, item: Option<&Item>, private: bool) -> Result<Block> {
        let guard = self.runtime.observers.guard_bytes();
        let offset = layout.offset + guard.next_multiple_of(layout.align);
        let guarded = Layout { len: layout.len.saturating_add(guard), offset, ..layout };
        let (began, misses) = (std::time::Instant::now(), self.lane.cache.misses());
        let block = self.allocate(guarded, item.map(|item| item.name))?;
        let (name, host) = item.map_or((Name::default(), HostAddr::NULL), |item| (item.name, item.begin));
        let allocation = Allocation { name, host, device: block.address, len: layout.len, private };
        self.tell(Event::Allocated { allocation, reused: self.lane.cache.misses() == misses, took: began.elapsed() });
        Ok(block)
    }

    fn provide_packed(&mut self) -> Result<()> {
        let mut pack = Pack::default();
        self.for_each_owner(|session, owner, item| {
            let mut layout = layout_of(item);
            layout.align = layout.align.max((1 << item.len.ilog2()).min(GPU_ALIGNMENT));
            if item.len > LARGEST_PACKED {
                let block = session.allocate(layout, Some(item.name))?;
                session.lane.work.fresh.push((block.address, item.len));
                session.assign(owner, block);
                return Ok(());
            }
            if layout.place(pack.len) + item.len > LARGEST_PACK {
                session.allocate_pack(&mut pack)?;
            }
            let offset = layout.place(pack.len);
            pack.members.push((owner, offset));
            (pack.len, pack.align, pack.name) = (offset + item.len, pack.align.max(layout.align), item.name);
            Ok(())
        })?;
        self.allocate_pack(&mut pack)
    }

    /// Gives the pack's members their storage, and empties it.
    fn allocate_pack(&mut self, pack: &mut Pack) -> Result<()> {
        let (len, align) = (std::mem::take(&mut pack.len), std::mem::take(&mut pack.align));
        let Some(&(first, offset)) = pack.members.first() else { return Ok(()) };
        if pack.members.len() == 1 {
            let block = self.allocate(Layout { len: len - offset, align, offset }, Some(pack.name))?;
            self.lane.work.fresh.push((block.address, len - offset));
            self.assign(first, block);
        } else {
            let block = self.allocate(Layout { len, align, offset: 0 }, Some(pack.name))?;
            self.device.pool.divide(block, pack.members.len() as u32);
            self.lane.work.fresh.push((block.address, len));
            pack.members.iter().for_each(|&(owner, offset)| self.assign(owner, block.part(offset)));
        }
        pack.members.clear();
        Ok(())
    }

    #[inline(always)]
    pub fn allocate(&mut self, layout: Layout, name: Option<Name>) -> Result<Block> {
        match self.device.pool.allocate(layout, &mut self.lane.cache, self.device) {
            Ok(block) => Ok(block),
            Err(error) => self.allocate_again(error, layout, name),
        }
    }

    #[cold]
    fn allocate_again(&mut self, error: DeviceError, layout: Layout, name: Option<Name>) -> Result<Block> {
        let device = self.device;
        let mut first = Some(error);
        let attempt = |cache: &mut _| first.take().map_or_else(|| device.pool.allocate(layout, cache, device), Err);
        device.retry_when_full(&mut self.lane.cache, attempt).map_err(|error| match error {
            DeviceError::OutOfMemory => {
                self.lane.publish_cache_size();
                let (stats, free) = (device.stats(), device.backend.free_memory());
                let (live, pooled) = (stats.live_bytes as usize, stats.pooled_bytes as usize);
                Box::new(Fault::OutOfMemory { name, requested: layout.len, live, pooled, free })
            }
            DeviceError::Failed(why) => {
                let purpose = name.map_or(String::new(), |name| format!(" for {name}"));
                Fault::invalid(format!("cannot allocate memory{purpose}: {why}"))
            }
            other => other.into(),
        })
    }

    /// Returns the storage of the mappings that the plan ended. The plan is settled.
    #[inline(always)]
    pub fn release_ended(&mut self) -> Result<()> {
        if !self.lane.work.plan.changes_presence() {
            return Ok(());
        }
        if let Some(watch) = self.watch() {
            let plan = &self.lane.work.plan;
            for touched in plan.touched.iter().filter(|touched| touched.is_ended()) {
                let item_name = self.lane.work.request.items[touched.item as usize].name;
                let name = plan.mapping(touched.item as usize).map_or(item_name, |mapping| mapping.name);
                let (host, device, len) = (touched.host, touched.block.address, touched.len);
                watch.send(Event::Freed(Allocation { name, host, device, len, private: false }));
            }
        }
        let lane = &mut *self.lane;
        for touched in lane.work.plan.touched.iter().filter(|touched| touched.is_ended()) {
            self.device.pool.release(touched.block, &mut lane.cache, self.device)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn release_privates(&mut self) -> Result<()> {
        while let Some(block) = self.lane.work.privates.pop() {
            let work = &self.lane.work;
            let Item { name, begin: host, len, .. } = work.request.items[work.request.privates[work.privates.len()]];
            self.tell(Event::Freed(Allocation { name, host, device: block.address, len, private: true }));
            self.device.pool.release(block, &mut self.lane.cache, self.device)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(base: usize, begin: usize, len: usize) -> (usize, usize) {
        let layout = layout_of(&Item { base: HostAddr(base), begin: HostAddr(begin), len, ..Item::default() });
        (layout.align, layout.offset)
    }

    #[test]
    fn alignment_follows_the_host_as_far_as_the_size_allows() {
        assert_eq!(layout(0x10000, 0x10000, 8), (64, 0), "a scalar that starts a page is not padded to one");
        assert_eq!(layout(0x10010, 0x10010, 1 << 20), (16, 0));
        assert_eq!(layout(0x10100, 0x10100, 768), (256, 0));
        assert_eq!(layout(0x20000, 0x20000, 3 * 8192), (8192, 0));
        assert_eq!(layout(0x10000, 0x10004, 600), (512, 4), "members keep their place in an aligned structure");
    }
}
