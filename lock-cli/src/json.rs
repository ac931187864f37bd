//! Output for scripts.

use std::io::{self, Write};

use humantime::format_rfc3339_millis;
use lock_runtime::{Health, HealthState, HolderInfo, LockInfo, Mode};
use serde_json::{Value, json};

use crate::text::escape_controls;

/// Writes one line. JSON lets DEL and the C1 controls stand as they are, but a terminal would obey them.
pub fn write(out: &mut dyn Write, value: &Value) -> io::Result<()> {
    writeln!(out, "{}", escape_controls(&value.to_string(), |control| format!("\\u{:04x}", u32::from(control))))
}

pub fn lock(lock: &LockInfo) -> Value {
    json!({ "key": lock.key, "waiters": lock.waiters, "holders": lock.holders.iter().map(holder).collect::<Value>() })
}

fn holder(holder: &HolderInfo) -> Value {
    let (mode, permits) = match holder.mode {
        Mode::Write => ("write", None),
        Mode::Read => ("read", None),
        Mode::Permits(count) => ("permit", Some(count)),
    };
    json!({
        "mode": mode,
        "permits": permits,
        "permit": holder.permit,
        "host": holder.host,
        "pid": holder.pid,
        "function": holder.function,
        "since": holder.since.map(|since| format_rfc3339_millis(since).to_string()),
        "lease_left_ms": holder.lease_left.map(|left| left.as_millis()),
        // A string, since many readers of JSON round a number above 2^53.
        "token": holder.token.map(|token| token.to_string()),
        "revoked": holder.revoked,
    })
}

pub fn release(key: &str, revoked: usize) -> Value {
    json!({ "key": key, "revoked": revoked })
}

pub fn health(health: &Health) -> Value {
    let (state, cause, until) = match &health.state {
        HealthState::Ready => ("ready", None, None),
        HealthState::Quiet { until, cause } => {
            ("quiet", Some(cause.clone()), Some(format_rfc3339_millis(*until).to_string()))
        }
        HealthState::Down { cause } => ("down", Some(cause.to_string()), None),
    };
    let warnings = health.warnings.iter().map(|warning| json!({ "problem": warning.problem, "fix": warning.fix }));
    json!({ "state": state, "cause": cause, "until": until, "warnings": warnings.collect::<Value>() })
}
