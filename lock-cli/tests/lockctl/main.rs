//! `lockctl` as a real process.

#![cfg(target_os = "linux")]

mod commands;
mod rig;
mod run;
mod stores;
mod terminal;
