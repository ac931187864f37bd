//! The Sentinels: who the primary is, and whether a majority still stands behind it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use async_trait::async_trait;
use futures_util::StreamExt;
use lock_core::{StoreError, StoreErrorKind};
use parking_lot::Mutex;
use redis::cmd;

use super::{
    connection::{Connection, Dialer},
    endpoint::Endpoint,
    error::{self, Refusal},
    peers::Peers,
    primary::{Primary, Witness},
    route::{Direct, Overseer},
    settings::{Options, endpoints},
    shared::Shared,
};
use crate::store::{
    Credentials,
    config::{Config, Login},
};

const PORT: u16 = 26379;

pub(super) struct Sentinels {
    name: String,
    given: BTreeSet<Endpoint>,
    dialer: Dialer,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// The Sentinels that answers have named, so that a majority can be found from a URL with only one.
    others: BTreeSet<Endpoint>,
    /// How many there are. One that has restarted or been reset knows no others, and is not a majority for that.
    size: usize,
    /// The primary of the latest configuration, and its epoch.
    primary: Option<(Endpoint, u64)>,
}

/// What one Sentinel says.
struct Opinion {
    primary: Endpoint,
    epoch: u64,
    healthy: bool,
    /// The ids of the other Sentinels. They also tell this one apart, by whichever name it was reached.
    other_ids: BTreeSet<String>,
    /// Where they all are, this one too.
    all: BTreeSet<Endpoint>,
}

impl Sentinels {
    pub fn new(config: &mut Config, name: &str, options: &Options) -> Result<Arc<Self>, StoreError> {
        if name.is_empty() {
            return Err(StoreError::setting(format!(
                "the store URL lacks the primary's name; write it like `{}://host:{PORT},host:{PORT}/mymaster`",
                config.address.scheme
            )));
        }
        let settings = &mut config.settings;
        let (username, password) = (settings.text("sentinel_username"), settings.text("sentinel_password"));
        let mut dialer = options.dialer.clone();
        (dialer.login, dialer.database) = (Login::Fixed(Credentials { username, password }), 0);
        let given = endpoints(&config.address, PORT)?.into_iter().collect();
        Ok(Arc::new(Self { name: name.to_owned(), given, dialer, known: Mutex::default() }))
    }

    pub fn identity(&self) -> String {
        format!("{:?} {:?}", self.given, self.name)
    }

    pub async fn route(self: &Arc<Self>, shared: &Arc<Shared>) -> Result<Direct, StoreError> {
        let peers = Peers::new(self.dialer.clone(), shared.request_timeout / 3);
        let panel = Panel { sentinels: self.clone(), peers };
        // If this one is out of date, its primary is found out by the first grant.
        let (primary, _) = panel.poll(Until::AnyAnswer).await?;
        Ok(Direct { primary: Primary::connect(shared, &primary).await?, overseer: Some(Box::new(panel)) })
    }

    async fn ask(self: Arc<Self>, connection: Arc<Connection>) -> Result<Opinion, StoreError> {
        type Fields = HashMap<String, String>;
        let query = |what| cmd("SENTINEL").arg(what).arg(&self.name).clone();
        // In a failover, the address is the promoted replica's before the state is.
        let queries = ["GET-MASTER-ADDR-BY-NAME", "MASTER", "SENTINELS"].map(query);
        let (address, state, others): (Option<(String, u16)>, Fields, Vec<Fields>) = tokio::try_join!(
            connection.query(&queries[0]),
            connection.query(&queries[1]),
            connection.query(&queries[2])
        )?;
        let (host, port) = address.ok_or_else(|| error::garbled(&connection.endpoint))?;
        let field = |fields: &Fields, name: &str| fields.get(name).cloned().unwrap_or_default();
        let address =
            |it: &Fields| Some(Endpoint::Tcp { host: field(it, "ip"), port: field(it, "port").parse().ok()? });
        Ok(Opinion {
            primary: Endpoint::Tcp { host, port },
            epoch: field(&state, "config-epoch").parse().unwrap_or(0),
            healthy: field(&state, "flags") == "master",
            other_ids: others.iter().map(|other| field(other, "runid")).collect(),
            all: others.iter().filter_map(address).chain([connection.endpoint.clone()]).collect(),
        })
    }

    fn explain(&self, endpoint: &Endpoint, cause: StoreError) -> StoreError {
        let text = Refusal::of(&cause).map_or("", |refusal| &refusal.text);
        let mistake = if text.contains("No such master") {
            format!("the Sentinel at {endpoint} has no primary named {:?}", self.name)
        } else if text.contains("unknown command") {
            format!("{endpoint} is not a Sentinel; they listen on port {PORT} by default")
        } else if cause.kind() == StoreErrorKind::Setting && cause.to_string().contains("password") {
            format!("the Sentinel at {endpoint} refused the login; check `sentinel_username` and `sentinel_password`")
        } else {
            return cause;
        };
        StoreError::setting(mistake)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Until {
    AnyAnswer,
    Majority,
}

/// One runtime's connections to the Sentinels.
struct Panel {
    sentinels: Arc<Sentinels>,
    peers: Arc<Peers>,
}

impl Panel {
    /// Returns the latest primary that anyone has named, and whether a majority finds it healthy.
    async fn poll(&self, until: Until) -> Result<(Endpoint, bool), StoreError> {
        let sentinels = &self.sentinels;
        let (mut opinions, mut failure) = (Vec::<Opinion>::new(), None);
        let mut asked = BTreeSet::new();
        let mut unasked = &sentinels.given | &sentinels.known.lock().others;
        while !unasked.is_empty() {
            let asker = sentinels.clone();
            let mut answers = self.peers.ask_all(&unasked, move |connection| asker.clone().ask(connection));
            while let Some((endpoint, answer)) = answers.next().await {
                match answer {
                    Ok(opinion) => opinions.push(opinion),
                    Err(cause) if failure.is_none() || cause.kind() == StoreErrorKind::Setting => {
                        failure = Some(sentinels.explain(&endpoint, cause));
                    }
                    Err(_) => {}
                }
                if let Some((primary, has_majority)) = self.weigh(&opinions)
                    && (has_majority || until == Until::AnyAnswer)
                {
                    return Ok((primary, has_majority));
                }
            }
            asked.append(&mut unasked);
            unasked = &sentinels.known.lock().others - &asked;
        }
        self.weigh(&opinions).ok_or_else(|| failure.unwrap_or_else(|| StoreError::unavailable("no Sentinel answers")))
    }

    fn weigh(&self, opinions: &[Opinion]) -> Option<(Endpoint, bool)> {
        let latest = opinions.iter().max_by_key(|opinion| opinion.epoch)?;
        let counted = opinions.iter().map(|opinion| opinion.other_ids.len() + 1).max()?.max(self.sentinels.given.len());
        let agreeing = opinions.iter().filter(|opinion| opinion.healthy && opinion.primary == latest.primary);
        let agreeing = agreeing.map(|opinion| &opinion.other_ids).collect::<BTreeSet<_>>().len();

        let mut known = self.sentinels.known.lock();
        known.size = known.size.max(counted);
        let has_majority = agreeing > known.size / 2;
        // Only a majority can say that there are fewer now.
        if has_majority {
            (known.size, known.others) = (counted, BTreeSet::new());
        }
        known.others.extend(opinions.iter().flat_map(|opinion| opinion.all.clone()));
        // Epochs start again when all the Sentinels are set up anew, so a majority is believed in any case.
        let (primary, _) = match &mut known.primary {
            Some(newer) if newer.1 > latest.epoch && !has_majority => newer,
            older => older.insert((latest.primary.clone(), latest.epoch)),
        };
        Some((primary.clone(), has_majority))
    }
}

#[async_trait]
impl Witness for Panel {
    async fn vouch(&self, primary: &Endpoint) -> Result<(), StoreError> {
        match self.poll(Until::Majority).await? {
            (named, true) if named == *primary => Ok(()),
            _ => Err(StoreError::unavailable("no majority of the Sentinels finds it a healthy primary")),
        }
    }
}

#[async_trait]
impl Overseer for Panel {
    async fn check(&self, primary: &Primary, afresh: bool) -> Result<(), StoreError> {
        if afresh {
            // While no Sentinel answers, none replaces the primary either.
            _ = self.poll(Until::Majority).await;
        }
        let endpoint = &primary.connection.endpoint;
        match &self.sentinels.known.lock().primary {
            Some((named, _)) if named != endpoint => {
                Err(StoreError::unavailable(format!("the Sentinels have replaced {endpoint} with {named}")))
            }
            _ => Ok(()),
        }
    }
}
