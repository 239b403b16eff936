//! How many teams a kernel gets, how many run at once, and with how many threads each.
//!
//! A `teams distribute parallel for` runs best as one team with every core, and a `teams distribute`
//! as one team per core, but the two begin with the same call. So a first launch gets many small
//! teams, which keeps every core busy either way, and later ones go by what a team then demanded.

/// The most threads that the teams running at once can have between them.
pub const MAX_LEAGUE_THREADS: u32 = 8192;

/// In case a loop of unknown shape has a dynamic schedule, which teams of one thread cannot follow,
/// cores take teams from a longer list as they come free.
const TEAMS_PER_CORE_WHEN_GUESSING: u32 = 8;

/// The demand of a team that is one parallel region of no particular size.
pub const ANY_NUMBER: u32 = u32::MAX;

/// A team's demand, 0 at first, after a region with `num_threads(asked)`, or with no clause if 0.
pub fn demand_after_region(before: u32, asked: u32) -> u32 {
    match (before, asked) {
        (0, 0) => ANY_NUMBER,
        // Region after region is cheapest with no other thread to wait for.
        (ANY_NUMBER, _) => asked.max(1),
        _ => before.max(asked),
    }
}

pub struct Request {
    /// 0: our choice.
    pub teams: u32,
    pub thread_limit: u32,
    /// The threads that a team is expected to call for; at least 1.
    pub demand: u32,
    pub demand_is_guess: bool,
    /// Of the distributed loop. 0: unknown.
    pub trip_count: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct League {
    pub teams: u32,
    pub at_once: u32,
    /// For a region with no `num_threads`.
    pub threads: u32,
}

impl Request {
    pub fn fit(&self, cores: u32) -> League {
        let demand = if self.demand == ANY_NUMBER && self.teams > 0 { 1 } else { self.demand };
        let room = (cores / demand.min(self.thread_limit)).max(1);
        let most = if self.demand_is_guess && room > 1 { room * TEAMS_PER_CORE_WHEN_GUESSING } else { room };
        let teams = match (self.teams, self.trip_count) {
            (0, 0) => room,
            (0, trips) => trips.min(most.into()) as u32,
            (asked, _) => asked,
        };
        let at_once = teams.min(room);
        League { teams, at_once, threads: cores / at_once }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_64_cores(teams: u32, thread_limit: u32, regions: &[u32], trip_count: u64) -> (u32, u32, u32) {
        let demand = regions.iter().copied().fold(0, demand_after_region).max(1);
        let league = Request { teams, thread_limit, demand, demand_is_guess: false, trip_count }.fit(64);
        (league.teams, league.at_once, league.threads)
    }

    #[test]
    fn every_shape_of_kernel_fills_the_cores_once() {
        assert_eq!(on_64_cores(0, 1024, &[], 1000), (64, 64, 1), "teams distribute");
        assert_eq!(on_64_cores(0, 1024, &[0], 1000), (1, 1, 64), "teams distribute parallel for");
        assert_eq!(on_64_cores(0, 1024, &[0, 0, 0], 1000), (64, 64, 1), "a region in each iteration");
        assert_eq!(on_64_cores(0, 1024, &[0, 0], 4), (4, 4, 16), "few iterations");
        assert_eq!(on_64_cores(0, 8, &[0], 1000), (8, 8, 8), "thread_limit(8)");
        assert_eq!(on_64_cores(0, 16, &[16], 1000), (4, 4, 16), "num_threads(16)");
        assert_eq!(on_64_cores(1000, 256, &[0], 1000), (1000, 64, 1), "a GPU's geometry");
        assert_eq!(on_64_cores(2, 1024, &[0], 1000), (2, 2, 32), "num_teams(2)");
        assert_eq!(on_64_cores(9, 128, &[128], 0), (9, 1, 64), "more threads than cores");
    }

    #[test]
    fn a_guess_leaves_teams_over_to_balance_the_load() {
        let request = Request { teams: 0, thread_limit: 1024, demand: 1, demand_is_guess: true, trip_count: 1000 };
        assert_eq!(request.fit(64), League { teams: 512, at_once: 64, threads: 1 });
        assert_eq!(request.fit(1), League { teams: 1, at_once: 1, threads: 1 });
    }
}
