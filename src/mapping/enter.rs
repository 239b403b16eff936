//! Entry to a data environment: counting, creating mappings and attaching pointers.

use super::plan::{ABSENT, Plan, PointerWrite, Role, Touched};
use super::request::{AttachWhen, Attachment, Manner, Request};
use super::shard::{Entry, ShardSet, State, Traits};
use super::survey::{Purpose, Refusal, first_shards};
use super::table::{Locked, Lookup, Table};
use crate::address::{DeviceAddr, HostAddr};
use crate::clause::{Item, MapFlags};

impl Table {
    /// Decides the entry of `target`, `target data` or `target enter data`. A refusal that is
    /// about the construct's items overlapping each other leaves the table unfit for more use.
    #[inline]
    pub fn enter(&self, request: &Request, plan: &mut Plan, manner: Manner) -> Result<(), Box<Refusal>> {
        let shards = first_shards(request);
        if shards.is_empty() {
            plan.clear();
            plan.homes.resize(request.items.len(), ABSENT);
            return Ok(());
        }
        self.lock_and_enter(shards, request, plan, manner)
    }

    fn lock_and_enter(
        &self,
        shards: ShardSet,
        request: &Request,
        plan: &mut Plan,
        manner: Manner,
    ) -> Result<(), Box<Refusal>> {
        let mut locked = Locked::new(self);
        locked.survey(shards, |locked| {
            let verdict = locked.find_items(&request.items, plan, Purpose::Enter, manner);
            for attachment in &request.attachments {
                locked.find_ends(attachment, plan);
            }
            verdict
        })?;
        plan.issued = manner.issued;
        if plan.has_absent {
            locked.create_absent(&request.items, plan, manner)?;
        }
        locked.count_references(plan);
        if plan.changes_presence || plan.flags.contains(MapFlags::ALWAYS) {
            locked.plan_copies(&request.items, plan, |flags, role| {
                flags.contains(MapFlags::TO) && (role.contains(Role::CREATED) || flags.contains(MapFlags::ALWAYS))
            });
        }
        for attachment in &request.attachments {
            locked.plan_attachment(attachment, plan, manner);
        }
        locked.keep_mappings(plan);
        Ok(())
    }
}

impl Locked<'_> {
    #[inline(always)]
    fn create_absent(&mut self, items: &[Item], plan: &mut Plan, manner: Manner) -> Result<(), Box<Refusal>> {
        let mut has_unplaced = false;
        for (index, item) in items.iter().enumerate() {
            if plan.homes[index] != ABSENT || !item.is_mapped() {
                continue;
            }
            if item.len == 0 || (manner.unified && !item.flags.contains(MapFlags::CLOSE)) {
                has_unplaced = true;
                continue;
            }
            // An earlier item may have created what this one needs: its structure, or an alias.
            let lookup = if plan.changes_presence { self.find(item.begin, item.len) } else { Lookup::Absent };
            plan.homes[index] = match lookup {
                Lookup::Absent => self.create(index, item, plan, manner),
                Lookup::Contained(id) => self.claim(id, index, item, plan),
                Lookup::Overlapping(_) => self.judge(lookup, index, item, plan, Purpose::Enter)?,
            };
        }
        if has_unplaced && plan.changes_presence {
            // A bare pointer finds storage that a later item created.
            for (index, item) in items.iter().enumerate().filter(|(_, item)| item.is_mapped()) {
                if plan.homes[index] == ABSENT
                    && let Lookup::Contained(id) = self.find(item.begin, item.len)
                {
                    plan.homes[index] = self.claim(id, index, item, plan);
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn create(&mut self, index: usize, item: &Item, plan: &mut Plan, manner: Manner) -> u32 {
        let place = plan.touched.len() as u32;
        let state = if manner.exclusive { State::Exclusive } else { State::Entering };
        let entry = Entry { scratch: place, ..Entry::new(item.begin, item.len, item.base, item.name, state) };
        let id = self.insert(entry);
        let (flags, role) = (item.flags, Role::COUNTED | Role::CREATED | Role::OWNED);
        let (host, len, block) = (item.begin, item.len, entry.block);
        plan.touched.push(Touched { host, len, block, item: index as u32, id, flags, role });
        plan.unsettled |= ShardSet::one(id.shard());
        plan.changes_presence = true;
        place
    }

    #[inline(always)]
    fn count_references(&mut self, plan: &Plan) {
        for touched in plan.touched.iter().filter(|touched| touched.role.contains(Role::COUNTED)) {
            let entry = self.entry_mut(touched.id);
            let count = if touched.flags.contains(MapFlags::HOLD) { &mut entry.holds } else { &mut entry.references };
            *count = count.saturating_add(1);
            if touched.flags.contains(MapFlags::RETURN) {
                entry.traits |= Traits::EXPOSED;
            }
        }
    }

    /// The places in the plan of the mappings that hold the pointer and the pointee.
    fn find_ends(&mut self, attachment: &Attachment, plan: &mut Plan) -> (u32, u32) {
        let mut place_of = |begin: HostAddr, len: usize, used: usize| match self.find(begin, len) {
            Lookup::Contained(id) => self.touch(id, (begin, used), plan, ABSENT, MapFlags::empty(), Role::empty()),
            Lookup::Absent | Lookup::Overlapping(_) => ABSENT,
        };
        (place_of(attachment.pointer, attachment.len, attachment.len), place_of(attachment.begin, 0, 1))
    }

    fn plan_attachment(&mut self, attachment: &Attachment, plan: &mut Plan, manner: Manner) {
        let (holder, pointee) = self.find_ends(attachment, plan);
        let Some(&Touched { id, role, .. }) = plan.touched.get(holder as usize) else { return };
        let Attachment { pointer, len, base, when, .. } = *attachment;
        let write = PointerWrite { pointer, len, base, holder, pointee };
        let shard = self.shard_mut(id.shard());
        let recorded = || shard.pointers.get(pointer.0);
        let is_due = match plan.touched.get(pointee as usize) {
            Some(pointee) if pointee.is_created() || role.contains(Role::CREATED) => true,
            Some(_) if when == AttachWhen::Changed => recorded() != Some(plan.resolve(&write).1),
            Some(_) => when == AttachWhen::Always,
            // The pointee is shared in place, so the device needs the host's own value.
            None if manner.unified => role.contains(Role::CREATED),
            // A Fortran array that was deallocated must not look allocated on the device.
            None => when != AttachWhen::EitherIsNew && base.is_null() && recorded().is_some_and(|old| !old.is_null()),
        };
        if !is_due {
            return;
        }
        // The value follows at `settle`, when new mappings have their addresses.
        shard.pointers.insert(pointer.0, DeviceAddr::NULL);
        let entry = &mut shard.entries[id.slot()];
        entry.traits |= Traits::HAS_POINTERS;
        if !role.contains(Role::OWNED) {
            entry.state = if manner.exclusive { State::Exclusive } else { State::Attaching };
            plan.touched[holder as usize].role |= Role::OWNED;
            plan.unsettled |= ShardSet::one(id.shard());
        }
        plan.pointer_writes.push(write);
    }
}
