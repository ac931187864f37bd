//! The figures of a run, as Markdown.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use crate::{
    check::Verdict,
    log::{Event, Time, entries, faults},
    worker::HOT,
};

const SHOWN_VIOLATIONS: usize = 10;

pub struct Report {
    name: &'static str,
    log: PathBuf,
    verdict: Verdict,
    bodies: usize,
    losses: usize,
    kinds: BTreeMap<String, Kind>,
}

#[derive(Default)]
struct Kind {
    count: usize,
    /// For each fault that came alone: the longest that the hot key went without a new holder, from the
    /// strike to the first grant after the healing. Sorted.
    stalls: Vec<Time>,
}

impl Report {
    pub fn new(name: &'static str, log: PathBuf, events: &[Event], verdict: Verdict) -> Self {
        let mut grants: Vec<_> = entries(events).filter(|entry| entry.has(HOT)).map(|entry| entry.entered).collect();
        grants.sort_unstable();
        let mut kinds = BTreeMap::<_, Kind>::new();
        for fault in faults(events) {
            let kind = kinds.entry(fault.name.clone()).or_default();
            kind.count += 1;
            let [first, last] = [fault.struck, fault.healed].map(|time| grants.partition_point(|at| *at <= time));
            if let Some(grants) = grants.get(first..=last).filter(|_| !fault.combined) {
                let before = std::iter::once(&fault.struck).chain(grants);
                kind.stalls.extend(grants.iter().zip(before).map(|(grant, before)| grant - before).max());
                kind.stalls.sort_unstable();
            }
        }
        let losses = events.iter().filter(|event| matches!(event, Event::Lost { .. })).count();
        Self { name, log, verdict, bodies: entries(events).count(), losses, kinds }
    }

    pub fn passed(&self) -> bool {
        self.verdict.violations.is_empty()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, log, verdict: Verdict { violations, updates, fenced }, bodies, losses, kinds } = self;
        let faults: usize = kinds.values().map(|kind| kind.count).sum();
        writeln!(f, "## {name}: {faults} faults, {} violations\n", violations.len())?;
        writeln!(f, "{bodies} bodies, {losses} lost locks, {updates} counter updates, {fenced} fenced off.\n")?;
        writeln!(f, "| Fault | Injected | Next grant, median | Worst |\n|---|---|---|---|")?;
        let seconds = |time: Option<&Time>| time.map_or("-".to_owned(), |time| format!("{:.1} s", *time as f64 / 1e6));
        for (name, Kind { count, stalls }) in kinds {
            let (median, worst) = (seconds(stalls.get(stalls.len() / 2)), seconds(stalls.last()));
            writeln!(f, "| {name} | {count} | {median} | {worst} |")?;
        }
        if !violations.is_empty() {
            writeln!(f, "\nThe log is {}.\n", log.display())?;
        }
        violations.iter().take(SHOWN_VIOLATIONS).try_for_each(|violation| writeln!(f, "- {violation}"))
    }
}
