//! The command line.

use std::{ffi::OsString, time::Duration};

use clap::{Parser, Subcommand, ValueEnum, ValueHint};
use lock_core::{parse_duration, parse_wait};

use crate::exit::{self, Failure};

/// List, inspect and revoke distributed locks, or run a command under one.
#[derive(Parser)]
#[command(name = "lockctl", version, after_help = exit::HELP, max_term_width = 110)]
pub struct Args {
    /// Where the locks are, as in your services: redis://host:6379?prefix=shop: or file:///var/lock/shop
    #[arg(long, global = true, env = "LOCK_URL", hide_env_values = true, value_name = "URL", display_order = 100)]
    store: Option<String>,
    /// Print JSON, one object a line (list, show, release, doctor)
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Option<Command>,
}

impl Args {
    pub fn url(&self) -> Result<&str, Failure> {
        let advice = "pass --store URL or set LOCK_URL, to redis://127.0.0.1:6379 or file:///tmp/locks for example";
        match self.store.as_deref().unwrap_or_default().trim() {
            "" => Err(Failure::new(exit::USAGE, format!("no store is named: {advice}"))),
            url if url.to_lowercase().starts_with("memory:") => {
                Err(Failure::new(exit::USAGE, format!("no other process sees a memory:// store: {advice}")))
            }
            url => Ok(url),
        }
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// List the locks that are held or waited for
    #[command(visible_alias = "ls")]
    List {
        /// Only the keys that start with this text, which is not a pattern
        #[arg(default_value = "", hide_default_value = true)]
        prefix: String,
    },
    /// Show who holds a key, and since when
    Show {
        /// The key as `list` shows it, without the store's prefix
        key: String,
    },
    /// Revoke a key's holders: it is free once they let go or their leases end
    Release {
        /// The key as `list` shows it, without the store's prefix
        key: String,
        /// Only the holder with this token, so that a later one is never hit
        #[arg(long)]
        token: Option<i64>,
    },
    /// Check that the store grants locks, and list what weakens it
    Doctor,
    /// Run a command while holding a key, as flock does on one host
    #[cfg(unix)]
    #[command(after_help = exit::RUN_HELP)]
    Run(Job),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, clap::Args)]
#[cfg_attr(not(unix), allow(dead_code))]
pub struct Job {
    /// The key to hold
    pub key: String,
    /// Another key to hold; all are taken or none
    #[arg(long, value_name = "KEY")]
    pub also: Vec<String>,
    /// How long to wait for other holders: 0s tries once, forever also waits through outages [default: 3s]
    #[arg(long, short, value_parser = parse_wait, value_name = "DURATION")]
    pub wait: Option<Duration>,
    /// How long a dead holder blocks others; it is renewed while the command runs [default: 10s]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    pub lease: Option<Duration>,
    /// Count the lock as lost after this long
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    pub max_hold: Option<Duration>,
    /// Keep the key taken for this long from the start, so that a scheduled job runs once; --wait is then 0s
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    pub min_hold: Option<Duration>,
    /// Readers share the key [default: write]
    #[arg(long)]
    pub mode: Option<Mode>,
    /// Let up to N commands hold the key, each with its own index
    #[arg(long, value_name = "N")]
    pub permits: Option<u32>,
    /// Enter in strict order of arrival
    #[arg(long)]
    pub fair: bool,
    /// Exit with this code, and say nothing, if the key is busy
    #[arg(long, value_name = "CODE")]
    pub on_busy: Option<u8>,
    /// If the lock is lost: stop the command, or let it finish unprotected
    #[arg(long, default_value = "cancel", value_name = "ACTION")]
    pub on_lost: OnLost,
    /// What to do with processes that outlive the command: hold the key until they end, stop them, or
    /// leave them running without it
    #[arg(long, default_value = "wait", value_name = "ACTION")]
    pub leftovers: Leftovers,
    /// The longest time from SIGTERM to SIGKILL; less if the lease would end sooner
    #[arg(long, value_parser = parse_duration, default_value = "5s", value_name = "DURATION")]
    pub kill_after: Duration,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Mode {
    Write,
    Read,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OnLost {
    Cancel,
    Finish,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Leftovers {
    Wait,
    Stop,
    Leave,
}
