//! What every construct does with the table: finding its items, planning copies, and settling.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::POINTER_BYTES;
use super::plan::{ABSENT, Copy, Plan, Role, Touched};
use super::request::{Manner, Request};
use super::shard::{EntryId, ShardSet, State, Traits};
use super::table::{Locked, Lookup, Table};
use crate::address::{DeviceAddr, HostAddr};
use crate::clause::{Item, MapFlags};
use crate::event::Mapping;
use crate::{sync, sys};

/// Copies under way on one mapping. Each issued one is a range that later constructs compare with.
const MOST_PINS: u16 = 1024;

/// Why the table refuses a construct.
#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    /// The item has the `present` modifier.
    Absent(Item),
    /// The item lies partly inside a mapping, which cannot grow.
    Overlap(Item, Mapping),
}

/// The shards in which a survey of `items` begins.
#[inline(always)]
pub(super) fn first_shards(items: &[Item]) -> ShardSet {
    ShardSet::of(items.iter().filter(|item| item.is_mapped()).map(|item| item.begin))
}

impl Locked<'_> {
    /// Starts `plan` afresh with the mapping of each item of an exit or an update.
    #[inline(always)]
    pub(super) fn find_items(&mut self, items: &[Item], plan: &mut Plan, manner: Manner) -> Result<(), Box<Refusal>> {
        plan.clear();
        let mut verdict = Ok(());
        for (index, item) in items.iter().enumerate() {
            let mut home = ABSENT;
            if item.is_mapped() {
                // Its bytes are likely to move next, and the wait for them can pass during the look-up.
                sys::prefetch(item.begin.as_ptr::<u8>());
                plan.flags |= item.flags;
                match self.find(item.begin, item.len) {
                    Lookup::Contained(id) => home = self.claim(id, index, item, plan),
                    lookup => match self.judge(lookup, index, item, plan, manner) {
                        Ok(found) => home = found,
                        Err(refusal) => verdict = verdict.and(Err(refusal)),
                    },
                }
            }
            plan.homes.push(home);
        }
        verdict
    }

    /// Deals with an item that is not simply inside a mapping, and for which none is to be made.
    #[inline(never)]
    pub(super) fn judge(
        &mut self,
        lookup: Lookup,
        index: usize,
        item: &Item,
        plan: &mut Plan,
        manner: Manner,
    ) -> Result<u32, Box<Refusal>> {
        let must_be_present = item.flags.contains(MapFlags::PRESENT);
        let Lookup::Overlapping(id) = lookup else {
            return match (item.len == 0).then(|| self.find_pointee(item.begin)).flatten() {
                Some(id) => Ok(self.claim(id, index, item, plan)),
                None if must_be_present && !manner.unified => Err(Box::new(Refusal::Absent(*item))),
                None => Ok(ABSENT),
            };
        };
        if item.flags.contains(MapFlags::IMPLICIT) {
            // `target` on an array of which only a section is mapped uses that section.
            return Ok(self.claim(id, index, item, plan));
        }
        if must_be_present {
            return Err(self.refuse_overlap(id, item, plan));
        }
        if self.entry(id).state != State::Ready {
            self.wait_for(id);
        }
        if item.flags.intersects(MapFlags::TO | MapFlags::FROM) {
            plan.partly_present = Some(index);
        }
        Ok(ABSENT)
    }

    /// The refusal stands only if the mapping is there to stay; another thread may be ending it.
    #[cold]
    pub(super) fn refuse_overlap(&mut self, id: EntryId, item: &Item, plan: &mut Plan) -> Box<Refusal> {
        self.note(id, (item.begin, item.len), plan);
        Box::new(Refusal::Overlap(*item, self.entry(id).mapping()))
    }

    /// Notes that item `index` lies in entry `id`.
    #[inline(always)]
    pub(super) fn claim(&mut self, id: EntryId, index: usize, item: &Item, plan: &mut Plan) -> u32 {
        self.touch(id, (item.begin, item.len), plan, index as u32, item.flags, Role::COUNTED)
    }

    /// Notes an entry that the construct uses without counting.
    #[inline(never)]
    pub(super) fn note(&mut self, id: EntryId, used: (HostAddr, usize), plan: &mut Plan) -> u32 {
        self.touch(id, used, plan, ABSENT, MapFlags::empty(), Role::empty())
    }

    /// The entry's place in `plan.touched`, where it is added if it is not yet there.
    #[inline(always)]
    fn touch(
        &mut self,
        id: EntryId,
        used: (HostAddr, usize),
        plan: &mut Plan,
        item: u32,
        flags: MapFlags,
        role: Role,
    ) -> u32 {
        let entry = self.entry_mut(id);
        let (mut place, mut is_calm) = (entry.scratch, entry.pins == 0);
        match plan.touched.get_mut(place as usize) {
            Some(touched) if touched.id == id => {
                touched.flags |= flags;
                touched.role |= role;
            }
            _ => {
                place = plan.touched.len() as u32;
                entry.scratch = place;
                is_calm &= entry.state == State::Ready;
                plan.touched.push(Touched {
                    host: entry.begin,
                    len: entry.len,
                    block: entry.block,
                    item,
                    id,
                    flags,
                    role,
                });
            }
        }
        if !is_calm {
            self.wait_if_in_transit(id, used);
        }
        place
    }

    /// Waits for another construct's change to the entry, or its issued transfer of these bytes.
    #[cold]
    fn wait_if_in_transit(&mut self, id: EntryId, (begin, len): (HostAddr, usize)) {
        let entry = self.entry(id);
        // A bare pointer may reach the whole mapping.
        let (begin, len) = if len == 0 { (entry.begin, entry.len) } else { (begin, len) };
        let is_moving = |&(from, to): &(HostAddr, HostAddr)| from < begin + len && begin < to;
        if entry.state != State::Ready || entry.pins >= MOST_PINS || self.shard(id.shard()).issued.iter().any(is_moving)
        {
            self.wait_for(id);
        }
    }

    /// Plans a copy for each item that `wanted` picks by its flags and its mapping's role.
    #[inline(always)]
    pub(super) fn plan_copies(&mut self, items: &[Item], plan: &mut Plan, wanted: impl Fn(MapFlags, Role) -> bool) {
        let (homes, all_touched) = (&plan.homes[..items.len()], plan.touched.as_mut_slice());
        for (index, (item, &home)) in items.iter().zip(homes).enumerate() {
            let Some(touched) = all_touched.get_mut(home as usize) else { continue };
            if !wanted(item.flags, touched.role) || item.len == 0 || touched.role.contains(Role::COPIED_WHOLE) {
                continue;
            }
            let mut copy =
                Copy { host: touched.host, len: touched.len, item: index as u32, touched: home, pointers: 0..0 };
            if (item.begin, item.len) != (copy.host, copy.len) {
                copy.host = item.begin.max(touched.host);
                copy.len = item.end().min(touched.host + touched.len) - copy.host;
            }
            if copy.len == touched.len && !item.flags.contains(MapFlags::STRIDED) {
                touched.role |= Role::COPIED_WHOLE;
            }
            if touched.role & (Role::OWNED | Role::HAS_POINTERS) != Role::OWNED {
                plan.unsettled |= ShardSet::one(touched.id.shard());
                copy.pointers = self.prepare_copy(touched, (copy.host, copy.len), &mut plan.pointers, plan.issued);
            }
            plan.copies.push(copy);
        }
    }

    /// Pins a mapping that the construct does not own, and lists the pointers among these bytes.
    #[inline]
    fn prepare_copy(
        &mut self,
        touched: &mut Touched,
        (host, len): (HostAddr, usize),
        pointers: &mut Vec<(HostAddr, DeviceAddr)>,
        is_issued: bool,
    ) -> Range<u32> {
        let shard = self.shard_mut(touched.id.shard());
        let (entry, first) = (&mut shard.entries[touched.id.slot()], pointers.len() as u32);
        if !touched.role.intersects(Role::OWNED | Role::PINNED) {
            touched.role |= Role::PINNED;
            entry.pins += 1;
        }
        if entry.traits.contains(Traits::HAS_POINTERS) {
            // A pointer may straddle the start of the copy.
            let reach = (host - touched.host).min(POINTER_BYTES - 1);
            pointers.extend(shard.pointers_in(HostAddr(host.0 - reach), len + reach));
        }
        if is_issued && touched.role.contains(Role::PINNED) {
            shard.issued.push((host, host + len));
        }
        first..pointers.len() as u32
    }

    /// The last step of deciding.
    #[inline(always)]
    pub(super) fn conclude(&self, plan: &mut Plan) {
        if plan.issued || plan.keeps_mappings {
            self.conclude_unusual(plan);
        }
    }

    fn conclude_unusual(&self, plan: &mut Plan) {
        let is_reachable = |touched: &Touched| {
            touched.role.intersects(Role::OWNED | Role::PINNED)
                && !touched.is_created()
                && self.entry(touched.id).is_reachable()
        };
        if plan.issued && plan.touched.iter().any(is_reachable) {
            plan.ticket = Some(sync::lock(&self.table.wakings).transfers.open());
            self.table.moving_reachable.fetch_add(1, Relaxed);
        }
        if plan.keeps_mappings {
            plan.mappings.truncate(plan.touched.len());
            for (place, touched) in plan.touched.iter().enumerate() {
                match plan.mappings.get_mut(place) {
                    Some(_) if !touched.role.contains(Role::COUNTED) => {}
                    Some(kept) => *kept = self.entry(touched.id).mapping(),
                    None => plan.mappings.push(self.entry(touched.id).mapping()),
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn settle(&mut self, plan: &mut Plan) {
        if plan.issued || !plan.pointer_writes.is_empty() {
            self.record_pointers_and_arrivals(plan);
        }
        for touched in &mut plan.touched {
            if touched.role.contains(Role::OWNED | Role::ENDED) {
                self.remove(touched.id);
            } else if touched.role.intersects(Role::OWNED | Role::PINNED) {
                let entry = self.entry_mut(touched.id);
                entry.pins -= u16::from(touched.role.contains(Role::PINNED));
                if touched.role.contains(Role::OWNED) {
                    (entry.block, entry.state) = (touched.block, State::Ready);
                }
            }
            touched.role.remove(Role::OWNED | Role::PINNED | Role::COPIED_WHOLE);
        }
        plan.unsettled = ShardSet::default();
        if self.table.has_waiters.load(Relaxed) {
            self.table.wake_all();
        }
    }

    fn record_pointers_and_arrivals(&mut self, plan: &mut Plan) {
        for write in &plan.pointer_writes {
            let shard = plan.touched[write.holder as usize].id.shard();
            self.shard_mut(shard).pointers.insert(write.pointer.0, plan.resolve(write).1);
        }
        plan.pointer_writes.clear();
        if let Some(ticket) = plan.ticket.take() {
            sync::lock(&self.table.wakings).transfers.close(ticket);
            self.table.moving_reachable.fetch_sub(1, Release);
            self.table.wake_all();
        }
        for copy in plan.copies.iter().filter(|_| plan.issued) {
            let issued = &mut self.shard_mut(plan.touched[copy.touched as usize].id.shard()).issued;
            if let Some(at) = issued.iter().position(|&range| range == (copy.host, copy.host + copy.len)) {
                issued.swap_remove(at);
            }
        }
    }
}

impl Table {
    /// `target update`: plans a copy of each present item that has `TO` or `FROM`.
    pub fn update(&self, request: &Request, plan: &mut Plan, manner: Manner) -> Result<(), Box<Refusal>> {
        let mut locked = self.lock(first_shards(&request.items));
        locked.survey(|locked| locked.find_items(&request.items, plan, manner))?;
        plan.issued = manner.issued;
        locked.plan_copies(&request.items, plan, |flags, _| flags.intersects(MapFlags::TO | MapFlags::FROM));
        locked.conclude(plan);
        Ok(())
    }

    /// Undoes an entry of one item for which no storage could be had.
    pub fn abandon(&self, plan: &mut Plan) {
        for touched in plan.touched.iter_mut().filter(|touched| touched.is_created()) {
            touched.role |= Role::ENDED;
            plan.unsettled |= ShardSet::covering(touched.host, touched.len);
        }
        self.settle(plan);
    }

    /// Ends the transit that `plan` began. Its copies have finished.
    #[inline]
    pub fn settle(&self, plan: &mut Plan) {
        if !plan.unsettled.is_empty() {
            self.lock_and_settle(plan);
        }
    }

    fn lock_and_settle(&self, plan: &mut Plan) {
        let mut locked = self.lock(plan.unsettled);
        locked.settle(plan);
    }
}
