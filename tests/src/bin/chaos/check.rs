//! What a log proves.
//!
//! A worker can be paused between the library's check of its lock and its next line in the log, so the
//! order of the lines proves no overlap. Two readings of the clock do, wherever a pause falls:
//!
//! - `entered` is read inside the body, so the hold began no later.
//! - `polled` is read before the check that let the body go on, so the hold ended no sooner.
//!
//! If each of two holds began before the other ended, the library let both in at once.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
};

use crate::log::{Entry, Event, Injected, Share, Time, entries, faults};

/// Stores time a `min_hold` by the wall clock, in whole milliseconds.
const CLOCK_SLACK: Time = 5_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    SecondHolder,
    TokenOrder,
    LostUpdate,
    PermitIndex,
    MinHold,
    MaxHold,
    Surprise,
    Progress,
    Leftover,
}

#[derive(Debug)]
pub struct Violation {
    pub rule: Rule,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.detail)
    }
}

#[derive(Default)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    /// The counter's writes that went through.
    pub updates: usize,
    /// Those that it refused, since a later holder had read it.
    pub fenced: usize,
}

/// One call's hold on one key.
#[derive(Clone, Copy)]
struct Hold<'a> {
    entry: &'a Entry,
    token: i64,
    /// The last `polled`.
    until: Time,
}

impl fmt::Display for Hold<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Entry { call, worker, share, entered, .. }, Self { token, until, .. }) = (self.entry, self);
        write!(f, "call {call} of worker {worker} ({share:?}, token {token}, from {entered} to {until})")
    }
}

pub fn check(events: &[Event]) -> Verdict {
    let mut verdict = Verdict::default();
    let losses: Vec<_> = faults(events).filter(|fault| fault.loses_data).collect();
    for (key, holds) in holds_by_key(events) {
        verdict.check_exclusion(key, &holds);
        verdict.check_tokens(key, &holds);
        verdict.check_options(key, &holds, &losses);
    }
    verdict.replay_counters(events);
    for event in events {
        if let Event::Surprise { error } = event {
            verdict.report(Rule::Surprise, error.clone());
        }
    }
    verdict
}

/// Each key's holds, in the order of `entered`.
fn holds_by_key(events: &[Event]) -> BTreeMap<&str, Vec<Hold<'_>>> {
    let step = |event: &Event| if let Event::Step { call, polled } = *event { Some((call, polled)) } else { None };
    let last_steps: HashMap<_, _> = events.iter().filter_map(step).collect();
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for entry in entries(events) {
        let until = last_steps.get(&entry.call).copied().unwrap_or(entry.polled);
        for (key, token) in &entry.keys {
            keys.entry(key.as_str()).or_default().push(Hold { entry, token: *token, until });
        }
    }
    keys.values_mut().for_each(|holds| holds.sort_by_key(|hold| hold.entry.entered));
    keys
}

fn go_together(one: Share, other: Share) -> bool {
    match (one, other) {
        (Share::Read, Share::Read) => true,
        (Share::Permit { .. }, Share::Permit { .. }) => one != other,
        _ => false,
    }
}

impl Verdict {
    pub fn report(&mut self, rule: Rule, detail: String) {
        self.violations.push(Violation { rule, detail });
    }

    fn check_exclusion(&mut self, key: &str, holds: &[Hold]) {
        for (index, first) in holds.iter().enumerate() {
            for second in holds[index + 1..].iter().take_while(|second| second.entry.entered < first.until) {
                if first.entry.entered < second.until && !go_together(first.entry.share, second.entry.share) {
                    self.report(Rule::SecondHolder, format!("{key:?} was held by {first} and by {second}"));
                }
            }
        }
    }

    /// A writer that began before another hold ended came first, so it must have the lower token.
    fn check_tokens(&mut self, key: &str, holds: &[Hold]) {
        let writers: Vec<_> = holds.iter().filter(|hold| hold.entry.share == Share::Write).collect();
        let mut by_token = writers.clone();
        by_token.sort_by_key(|hold| hold.token);
        for pair in by_token.windows(2).filter(|pair| pair[0].token == pair[1].token) {
            self.report(Rule::TokenOrder, format!("{key:?} gave one token to {} and to {}", pair[0], pair[1]));
        }

        let mut by_end: Vec<_> = holds.iter().collect();
        by_end.sort_by_key(|hold| hold.until);
        let (mut writers, mut highest) = (writers.into_iter().peekable(), None::<&Hold>);
        for hold in by_end {
            while let Some(writer) = writers.next_if(|writer| writer.entry.entered < hold.until) {
                highest = highest.filter(|highest| highest.token > writer.token).or(Some(writer));
            }
            if let Some(earlier) = highest.filter(|highest| highest.token > hold.token) {
                self.report(Rule::TokenOrder, format!("{key:?} went to {hold} after {earlier}"));
            }
        }
    }

    fn check_options(&mut self, key: &str, holds: &[Hold], losses: &[&Injected]) {
        for hold in holds {
            let entry = hold.entry;
            if matches!(entry.share, Share::Permit { index, of } if index >= of) {
                self.report(Rule::PermitIndex, format!("{key:?} was held by {hold}"));
            }
            if entry.max_hold.is_some_and(|most| hold.until > entry.entered + most) {
                self.report(Rule::MaxHold, format!("{key:?} was held by {hold}"));
            }
            let Some(least) = entry.min_hold else { continue };
            let early = holds.iter().take_while(|next| next.entry.entered + CLOCK_SLACK < entry.asked + least);
            for next in early.filter(|next| next.token > hold.token) {
                // A server that forgets a finished call's `min_hold` has nobody to remind it.
                if !losses.iter().any(|loss| loss.struck < next.entry.entered && entry.asked < loss.healed) {
                    self.report(Rule::MinHold, format!("{key:?} went to {next} too soon after {hold}"));
                }
            }
        }
    }

    /// Plays a database that gets the writers' reads and writes in the order of the log, and refuses a
    /// write whose token is below one that it has seen. This uses no clock.
    fn replay_counters(&mut self, events: &[Event]) {
        #[derive(Default)]
        struct Counter {
            value: usize,
            fence: i64,
        }
        let (mut counters, mut reads) = (HashMap::<&str, Counter>::new(), HashMap::<u64, Vec<_>>::new());
        for event in events {
            match event {
                Event::Enter(entry) if entry.share == Share::Write => {
                    for (key, token) in &entry.keys {
                        let counter = counters.entry(key).or_default();
                        counter.fence = counter.fence.max(*token);
                        reads.entry(entry.call).or_default().push((key.as_str(), *token, counter.value));
                    }
                }
                Event::Write { call } => {
                    for (key, token, read) in reads.remove(call).unwrap_or_default() {
                        let counter = counters.entry(key).or_default();
                        if token < counter.fence {
                            self.fenced += 1;
                        } else if std::mem::replace(&mut counter.value, read + 1) == read {
                            self.updates += 1;
                        } else {
                            self.report(Rule::LostUpdate, format!("call {call} overwrote an update of {key:?}"));
                        }
                    }
                }
                _ => {}
            }
        }
    }
}
