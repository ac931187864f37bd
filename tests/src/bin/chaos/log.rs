//! The log of one run: a file of JSON lines that the workers and the schedule all append to.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    path::Path,
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Microseconds on the machine's monotonic clock, which all processes share.
pub type Time = u64;

pub fn now() -> Time {
    micros(clock_gettime(ClockId::Monotonic).try_into().expect("the monotonic clock is negative"))
}

pub fn micros(span: Duration) -> Time {
    span.as_micros() as Time
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Event {
    /// A body has started, and reads the counter of each of its keys.
    Enter(Entry),
    /// A body was polled again. `polled` was read *before* the library checked the lock.
    Step { call: u64, polled: Time },
    /// A body writes back each counter that it read, plus one.
    Write { call: u64 },
    /// A call ended in `Lost`.
    Lost { error: String },
    /// A call ended in an error that no fault explains.
    Surprise { error: String },
    /// A call that the store failed. It explains a lack of progress.
    Unavailable { error: String },
    /// A fault has been healed.
    Fault(Injected),
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Entry {
    pub call: u64,
    pub worker: usize,
    /// Each key, and its token.
    pub keys: Vec<(String, i64)>,
    pub share: Share,
    /// Read before the call.
    pub asked: Time,
    /// As in [`Event::Step`].
    pub polled: Time,
    /// Read inside the body.
    pub entered: Time,
    pub min_hold: Option<Time>,
    pub max_hold: Option<Time>,
}

/// What a holder has of its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Share {
    #[default]
    Write,
    Read,
    Permit {
        index: u32,
        of: u32,
    },
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Injected {
    pub name: String,
    pub struck: Time,
    pub healed: Time,
    /// Whether a server may have forgotten what it had confirmed.
    pub loses_data: bool,
    /// Whether another fault was in force for some of the time.
    pub combined: bool,
}

pub struct Writer(File);

impl Writer {
    pub fn open(path: &Path) -> Self {
        Self(File::options().append(true).open(path).expect("cannot open the log"))
    }

    /// One `write` for each line, so the file puts the events of all processes in one order.
    pub fn log(&self, event: &Event) {
        let mut line = serde_json::to_vec(event).expect("an event is plain data");
        line.push(b'\n');
        (&self.0).write_all(&line).expect("cannot write the log");
    }
}

/// Follows a log as it grows.
pub struct Reader {
    file: BufReader<File>,
    line: String,
    events: Vec<Event>,
}

impl Reader {
    pub fn open(path: &Path) -> Self {
        let file = BufReader::new(File::open(path).expect("cannot open the log"));
        Self { file, line: String::new(), events: Vec::new() }
    }

    /// All the events so far.
    pub fn events(&mut self) -> &[Event] {
        while self.file.read_line(&mut self.line).expect("cannot read the log") > 0 && self.line.ends_with('\n') {
            // A kill can cut a write short at the end of a page, and the next line then follows the stump.
            let mut starts = self.line.match_indices('{').map(|(start, _)| &self.line[start..]);
            self.events.push(starts.find_map(|rest| serde_json::from_str(rest).ok()).expect("the log is garbled"));
            self.line.clear();
        }
        &self.events
    }
}

pub fn entries(events: &[Event]) -> impl DoubleEndedIterator<Item = &Entry> {
    events.iter().filter_map(|event| if let Event::Enter(entry) = event { Some(entry) } else { None })
}

pub fn faults(events: &[Event]) -> impl Iterator<Item = &Injected> {
    events.iter().filter_map(|event| if let Event::Fault(fault) = event { Some(fault) } else { None })
}

impl Entry {
    pub fn has(&self, key: &str) -> bool {
        self.keys.iter().any(|(held, _)| held == key)
    }
}
