//! What Redis's errors mean for a caller.

use std::time::{Duration, Instant};

use lock_core::{StoreError, StoreErrorKind};
use redis::{ErrorKind, RedisError};

use super::endpoint::Endpoint;

/// What a full server says to a new connection, whatever that asks.
const TOO_MANY_CLIENTS: &str = "max number of clients";

/// An error reply.
#[derive(Debug, thiserror::Error)]
#[error("Redis at {endpoint} answered \"{text}\"{}", hint(text))]
pub(super) struct Refusal {
    pub endpoint: Endpoint,
    /// The whole reply, which starts with its code.
    pub text: String,
}

impl Refusal {
    pub fn of(error: &StoreError) -> Option<&Self> {
        error.cause().downcast_ref()
    }

    /// Whether the error says that the server lacks the command, denies it or rejects its arguments. Any other
    /// may pass.
    pub fn rules_out(error: &StoreError) -> bool {
        let has_code = |text: &str| matches!(text.split(' ').next(), Some("ERR" | "NOPERM"));
        Self::of(error).is_some_and(|Self { text, .. }| has_code(text) && !text.contains(TOO_MANY_CLIENTS))
    }
}

/// One of several servers has not answered in time.
#[derive(Debug, thiserror::Error)]
#[error("Redis at {endpoint} did not answer within {limit:.0?}")]
pub(super) struct Silence {
    endpoint: Endpoint,
    limit: Duration,
    at: Instant,
}

impl Silence {
    /// Whether the error is a silence so recent that the server is likely to be silent still.
    pub fn lasts(error: &StoreError) -> bool {
        error.cause().downcast_ref().is_some_and(|silence: &Self| silence.at.elapsed() < silence.limit * 5)
    }
}

pub(crate) fn silence(endpoint: &Endpoint, limit: Duration) -> StoreError {
    StoreError::unavailable(Silence { endpoint: endpoint.clone(), limit, at: Instant::now() })
}

/// Within a script, each version of Redis words a denial differently.
fn is_denial(text: &str) -> bool {
    ["NOPERM", "ACL failure", "The user executing the script"].iter().any(|sign| text.contains(sign))
}

fn hint(text: &str) -> &'static str {
    if text.starts_with("NOAUTH") {
        "; give a password, as in `redis://:password@host`"
    } else if is_denial(text) {
        "; docs/stores/redis.md has the ACL line that locks need"
    } else if text.contains("READONLY") {
        "; it is a replica, and locks need the primary"
    } else {
        ""
    }
}

pub(super) fn refused(endpoint: &Endpoint, text: impl Into<String>) -> StoreError {
    let text = text.into();
    let is_setting = text.starts_with("NOAUTH") || text.starts_with("DENIED") || is_denial(&text);
    let kind = if is_setting { StoreErrorKind::Setting } else { StoreErrorKind::Unavailable };
    StoreError::new(kind, Refusal { endpoint: endpoint.clone(), text })
}

pub(super) fn failed(endpoint: &Endpoint, cause: &RedisError) -> StoreError {
    let text = cause.to_string();
    // The server's own words are left out: one that lacks AUTH quotes the command's arguments.
    if cause.kind() == ErrorKind::AuthenticationFailed {
        return match text {
            _ if text.contains(TOO_MANY_CLIENTS) => refused(endpoint, format!("ERR {TOO_MANY_CLIENTS} reached")),
            _ if text.contains("without any password configured") => {
                StoreError::setting(format!("Redis at {endpoint} has no password, and one was given"))
            }
            _ => StoreError::setting(format!("Redis at {endpoint} refused the username or password")),
        };
    }
    match cause.code() {
        Some(code) => refused(endpoint, format!("{code} {}", cause.detail().unwrap_or_default())),
        None => StoreError::unavailable(format!("the connection to Redis at {endpoint} failed: {text}")),
    }
}

/// A TLS session has ended before its first reply. The server's alert is often lost in the reset that follows it.
pub(super) fn shut_out(endpoint: &Endpoint, cause: &RedisError) -> StoreError {
    let has_alert = cause.to_string().contains("received fatal alert");
    let message = format!(
        "Redis at {endpoint} ended the TLS session at once ({cause}); it may want a client certificate that it \
         trusts, in `tls_cert` and `tls_key`"
    );
    if has_alert { StoreError::setting(message) } else { StoreError::unavailable(message) }
}

pub(super) fn restless_mark(endpoint: &Endpoint) -> StoreError {
    StoreError::unavailable(format!("other clients keep changing the mark on {endpoint}"))
}

pub(super) fn garbled(endpoint: &Endpoint) -> StoreError {
    StoreError::unavailable(format!("Redis at {endpoint} gave a reply that does not fit the request"))
}
