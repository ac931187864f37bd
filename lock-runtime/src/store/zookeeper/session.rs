//! A session with one node, and what it tells of time.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use lock_core::StoreError;
use parking_lot::Mutex;
use uuid::Uuid;
use zookeeper_client::{Acl, Acls, Client, CreateMode, CreateOptions, Error, MultiWriteError, Stat};

use super::{
    failure,
    layout::{BUCKETS, Layout},
};
use crate::store::{
    Credentials,
    line::{Connection, Entry, State, Transport},
};

pub(super) struct Recipe {
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    pub transport: Transport,
    pub layout: Layout,
    pub client: Uuid,
    pub session_timeout: Duration,
}

pub(super) struct Session {
    pub zookeeper: Client,
    pub layout: Layout,
    /// The root's, which every node below it gets.
    pub acl: Vec<Acl>,
    /// The ephemeral node that says that this client lives.
    presence: String,
    /// The leader's time in milliseconds, and a moment that came after it.
    clock: Mutex<(i64, Instant)>,
}

impl Recipe {
    pub async fn connect(
        self: Arc<Self>,
        endpoint: String,
        credentials: Credentials,
    ) -> Result<Arc<dyn Connection>, StoreError> {
        // Detached, so that the presence node outlasts a change of connection.
        let mut connector =
            Client::connector().with_session_timeout(self.session_timeout).with_detached().with_fail_eagerly();
        let mut access = Acls::anyone_all();
        match (credentials.username, credentials.password) {
            (Some(username), Some(password)) => {
                connector = connector.with_auth("digest", format!("{username}:{password}").as_bytes());
                access = Acls::creator_all();
            }
            (None, None) => {}
            _ => return Err(StoreError::setting("ZooKeeper needs both a user name and a password, or neither")),
        }
        let zookeeper = match () {
            #[cfg(feature = "tls")]
            () if self.transport.is_secure() => {
                super::tunnel::connect(connector, self.transport.connect(&endpoint, &[]).await?).await?
            }
            () => connector.connect(&endpoint).await.map_err(failure)?,
        };
        Ok(Arc::new(self.enter(zookeeper, access).await.map_err(failure)?))
    }

    /// Makes the fixed nodes, and returns the root's ACL. `access` is for the root, if that is missing.
    async fn prepare(&self, zookeeper: &Client, access: Acls<'_>) -> Result<Vec<Acl>, Error> {
        let layout = &self.layout;
        let (root, base) = tokio::join!(zookeeper.get_acl(&layout.root), zookeeper.check_stat(&layout.base()));
        let (acl, _) = match root {
            Err(Error::NoNode) => {
                zookeeper.mkdir(&layout.root, &CreateMode::Persistent.with_acls(access)).await?;
                zookeeper.get_acl(&layout.root).await?
            }
            found => found?,
        };
        if base?.is_none() {
            let mut multi = zookeeper.new_multi_writer();
            for path in [layout.base(), layout.clients()].into_iter().chain((0..BUCKETS).map(|at| layout.bucket(at))) {
                multi.add_create(&path, &[], &CreateMode::Persistent.with_acls(Acls::new(&acl)))?;
            }
            match multi.commit().await {
                Ok(_) | Err(MultiWriteError::OperationFailed { source: Error::NodeExists, .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(acl)
    }

    async fn enter(&self, zookeeper: Client, access: Acls<'_>) -> Result<Session, Error> {
        let acl = self.prepare(&zookeeper, access).await?;
        let layout = self.layout.clone();
        let presence = format!("{}/{}-{}", layout.clients(), self.client.simple(), zookeeper.session_id());
        let (stat, _) = zookeeper.create(&presence, &[], &CreateMode::Ephemeral.with_acls(Acls::new(&acl))).await?;
        Ok(Session { zookeeper, layout, acl, presence, clock: Mutex::new((stat.mtime, Instant::now())) })
    }
}

impl Session {
    pub fn persistent(&self) -> CreateOptions<'_> {
        CreateMode::Persistent.with_acls(Acls::new(&self.acl))
    }

    /// A write. It needs a majority, brings this node up to date, and reads the leader's clock.
    pub async fn touch(&self) -> Result<(), Error> {
        self.zookeeper.set_data(&self.presence, &[], None).await.map(|stat| self.set_clock(&stat))
    }

    /// Takes the leader's time from a node that was just written.
    pub fn set_clock(&self, written: &Stat) {
        *self.clock.lock() = (written.mtime, Instant::now());
    }

    fn left(&self, entry: &Entry) -> Duration {
        let (time, at) = *self.clock.lock();
        // The millisecond is for the rounding of the two times.
        let age = time - entry.stamp - 1 + i64::try_from(at.elapsed().as_millis()).unwrap_or(0);
        entry.record.life.saturating_sub(Duration::from_millis(age.try_into().unwrap_or(0)))
    }

    /// Sets what is left of each entry's life, and whether it is overdue.
    ///
    /// The leader's clock can jump, so it never ends a holder whose client still has a session. It ends
    /// nothing unless it has been read `since` the exchange began.
    pub async fn date(&self, lines: &mut [Vec<Entry>], since: Instant) -> Result<(), Error> {
        lines.iter_mut().flatten().for_each(|entry| entry.left = Some(self.left(entry)));
        let suspects: Vec<_> = lines.iter_mut().flatten().filter(|entry| entry.left == Some(Duration::ZERO)).collect();
        if suspects.is_empty() {
            return Ok(());
        }
        if self.clock.lock().1 <= since {
            self.touch().await?;
        }
        let sessions = self.zookeeper.list_children(&self.layout.clients()).await?;
        let alive: Vec<_> = sessions.iter().filter_map(|name| Uuid::try_parse(name.split('-').next()?).ok()).collect();
        for entry in suspects {
            let may_run = entry.record.state == State::Holding && alive.contains(&entry.record.claim.client);
            entry.overdue = !may_run && self.left(entry).is_zero();
        }
        Ok(())
    }
}
