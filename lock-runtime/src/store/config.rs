//! What a built-in store is made from.

use std::{collections::BTreeMap, error::Error, fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use lock_core::StoreError;

use super::{Client, address::Address};

/// A user name and a password for the store.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    /// The user, or `None` for the store's default.
    pub username: Option<String>,
    /// The password or access token.
    pub password: Option<String>,
}

impl Credentials {
    /// Credentials for a named user.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { username: Some(username.into()), password: Some(password.into()) }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("username", &self.username).finish_non_exhaustive()
    }
}

type Provider = dyn Fn() -> BoxFuture<'static, Result<Credentials, Box<dyn Error + Send + Sync>>> + Send + Sync;

/// Where credentials come from. A store asks on every connect.
#[derive(Clone)]
pub(crate) enum Login {
    Fixed(Credentials),
    Provided(Arc<Provider>),
}

impl Login {
    pub async fn credentials(&self) -> Result<Credentials, StoreError> {
        match self {
            Self::Fixed(credentials) => Ok(credentials.clone()),
            Self::Provided(provider) => provider()
                .await
                .map_err(|cause| StoreError::unavailable(format!("the credentials provider failed: {cause}"))),
        }
    }
}

/// Named settings from the URL's query and the builder. Whatever nobody takes is a mistake.
#[derive(Default)]
pub(crate) struct Settings {
    given: BTreeMap<String, String>,
    known: Vec<&'static str>,
}

impl Settings {
    pub fn new(given: BTreeMap<String, String>) -> Self {
        Self { given, known: Vec::new() }
    }

    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.given.remove(name)
    }

    pub fn parsed<T>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, StoreError> {
        let value = self.text(name).map(|text| parse(&text)).transpose();
        value.map_err(|cause| StoreError::setting(format!("the setting `{name}` is wrong: {cause}")))
    }

    pub fn switch(&mut self, name: &'static str) -> Result<Option<bool>, StoreError> {
        self.parsed(name, |text| match text.trim().to_lowercase().as_str() {
            "on" | "true" | "yes" | "1" => Ok(true),
            "off" | "false" | "no" | "0" => Ok(false),
            _ => Err(format!("{text:?} is neither `on` nor `off`")),
        })
    }

    /// Refuses a setting that nobody took.
    pub fn finish(self) -> Result<(), StoreError> {
        let Some((name, value)) = self.given.first_key_value() else { return Ok(()) };
        if value.contains('@') {
            // The name may be the middle of a password with a bare `?`.
            return Err(StoreError::setting(
                "the store URL has an `@` in an unknown setting; write a password's `?` as `%3F`",
            ));
        }
        let known = self.known.join(", ");
        Err(StoreError::setting(format!("this store has no setting {name:?}; it has {known}")))
    }
}

/// All that a built-in store is made from. Making one does no I/O.
pub(crate) struct Config {
    pub address: Address,
    pub settings: Settings,
    pub client: Client,
    pub login: Login,
    pub prefix: String,
    /// The manager's default lease. A call may name another.
    pub lease: Duration,
    pub request_timeout: Duration,
}
