//! Output for people. All text from a store is escaped before it reaches the terminal.

use std::{
    fmt::Display,
    io::{self, Write},
    time::{Duration, SystemTime},
};

use humantime::{format_duration, format_rfc3339_seconds};
use lock_runtime::{Health, HealthState, HolderInfo, LockInfo, Mode, StoreErrorKind};
use unicode_width::UnicodeWidthStr;

const HEADINGS: [&str; 9] = ["KEY", "MODE", "HELD", "LEASE", "WAITERS", "TOKEN", "HOST", "PID", "FUNCTION"];
/// A longer cell is printed whole, but does not widen its column.
const MAX_COLUMN: usize = 48;

/// Tells the user something, on standard error.
pub fn say(message: impl Display) {
    _ = io::stderr().write_all(format!("lockctl: {}\n", sentence(message)).as_bytes());
}

pub fn escape_controls(text: &str, escape: impl Fn(char) -> String) -> String {
    text.chars().fold(String::new(), |mut escaped, character| {
        if character.is_control() {
            escaped += &escape(character);
        } else {
            escaped.push(character);
        }
        escaped
    })
}

/// A message, in which keys are quoted already.
fn sentence(message: impl Display) -> String {
    escape_controls(&message.to_string(), |control| control.escape_debug().to_string())
}

/// A key or a name. Backslashes and invisible characters are escaped too, so that no two look the same.
fn name(text: &str) -> String {
    text.escape_debug().to_string().replace("\\'", "'").replace("\\\"", "\"")
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |value| name(&value.to_string()))
}

fn span(span: Duration) -> String {
    match span.as_secs() {
        0..60 => format!("{:.1}s", span.as_secs_f64()),
        seconds => format_duration(Duration::from_secs(seconds)).to_string().replace(' ', ""),
    }
}

fn age(since: SystemTime) -> String {
    span(since.elapsed().unwrap_or_default())
}

fn mode(holder: &HolderInfo) -> String {
    let mode = match (holder.mode, holder.permit) {
        (Mode::Permits(count), Some(index)) => format!("permit:{index}/{count}"),
        (mode, _) => mode.to_string(),
    };
    if holder.revoked { mode + ",revoked" } else { mode }
}

/// A row for each holder, written a part at a time. Columns only ever grow.
#[derive(Default)]
pub struct Table {
    widths: Option<[usize; HEADINGS.len()]>,
}

impl Table {
    pub fn write(&mut self, out: &mut dyn Write, locks: &[LockInfo]) -> io::Result<()> {
        let mut rows = Vec::from_iter(self.widths.is_none().then(|| HEADINGS.map(String::from)));
        for lock in locks {
            rows.extend(lock.holders.is_empty().then(|| row(lock, None)));
            rows.extend(lock.holders.iter().map(|holder| row(lock, Some(holder))));
        }
        let widths = self.widths.get_or_insert_default();
        for (column, width) in widths.iter_mut().enumerate() {
            *width = rows.iter().map(|row| row[column].width()).filter(|&w| w <= MAX_COLUMN).fold(*width, usize::max);
        }
        for [cells @ .., last] in &rows {
            for (cell, width) in cells.iter().zip(&*widths) {
                write!(out, "{cell}{:gap$}", "", gap = width.saturating_sub(cell.width()) + 2)?;
            }
            writeln!(out, "{last}")?;
        }
        Ok(())
    }
}

fn row(lock: &LockInfo, holder: Option<&HolderInfo>) -> [String; HEADINGS.len()] {
    let nobody = HolderInfo::default();
    let HolderInfo { since, lease_left, token, host, pid, function, .. } = holder.unwrap_or(&nobody);
    [
        name(&lock.key),
        or_dash(holder.map(mode)),
        or_dash(since.map(age)),
        or_dash(lease_left.map(span)),
        lock.waiters.to_string(),
        or_dash(*token),
        or_dash(host.as_ref()),
        or_dash(*pid),
        or_dash(function.as_ref()),
    ]
}

pub fn lock(out: &mut dyn Write, lock: &LockInfo) -> io::Result<()> {
    writeln!(out, "key       {}", name(&lock.key))?;
    writeln!(out, "holders   {}", lock.holders.len())?;
    writeln!(out, "waiters   {}", lock.waiters)?;
    for holder in &lock.holders {
        let since = holder.since.map(|since| format!("{} ({} ago)", format_rfc3339_seconds(since), age(since)));
        writeln!(out, "\nmode      {}", mode(holder))?;
        writeln!(out, "host      {}", or_dash(holder.host.as_ref()))?;
        writeln!(out, "pid       {}", or_dash(holder.pid))?;
        writeln!(out, "function  {}", or_dash(holder.function.as_ref()))?;
        writeln!(out, "since     {}", or_dash(since))?;
        writeln!(out, "lease     {}", or_dash(holder.lease_left.map(|left| span(left) + " left")))?;
        writeln!(out, "token     {}", or_dash(holder.token))?;
    }
    Ok(())
}

/// `holders` are those of just after the revocation, if they could be read.
pub fn release(out: &mut dyn Write, key: &str, revoked: usize, holders: Option<&[HolderInfo]>) -> io::Result<()> {
    if revoked == 0 {
        let why = match holders {
            Some([]) => "nobody holds it",
            Some([HolderInfo { token: None, .. }]) => "another library holds it",
            _ => "no holder has that token",
        };
        return writeln!(out, "revoked no holder of {key:?}: {why}");
    }
    let leases = holders.map(|holders| holders.iter().filter(|h| h.revoked).map(|holder| holder.lease_left).max());
    let next = match leases {
        Some(None) => "and has let go".to_owned(),
        Some(Some(Some(left))) => format!("and will have let go within {}", span(left)),
        _ => "and will let go on hearing of it".to_owned(),
    };
    let who = if revoked == 1 { "the holder".to_owned() } else { format!("each of {revoked} holders") };
    writeln!(out, "{who} of {key:?} is revoked, {next}")
}

pub fn health(out: &mut dyn Write, health: &Health) -> io::Result<()> {
    match &health.state {
        HealthState::Ready => writeln!(out, "ready: the store grants locks")?,
        HealthState::Quiet { until, cause } => {
            let left = span(until.duration_since(SystemTime::now()).unwrap_or_default());
            writeln!(out, "quiet: {}\n  fix: none is needed; it grants again in {left}", sentence(cause))?;
        }
        HealthState::Down { cause } => {
            let fix = match cause.kind() {
                StoreErrorKind::Unavailable => "check that the server runs, and that this host reaches the URL's port",
                _ => "check the URL, its password and what that user may do",
            };
            writeln!(out, "down: {}\n  fix: {fix}", sentence(cause))?;
        }
    }
    for warning in &health.warnings {
        writeln!(out, "\nwarning: {}\n  fix: {}", sentence(&warning.problem), sentence(&warning.fix))?;
    }
    Ok(())
}
