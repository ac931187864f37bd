//! Who is alive. Each client keeps one file locked, and the OS unlocks it when the client dies.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
};

use smallvec::SmallVec;
use uuid::Uuid;

use super::{
    counter::Counter,
    handle::{self, Handle},
    layout::Layout,
};
use crate::store::ledger::{Ledger, Micros};

/// What a client needs before it makes a claim.
pub(super) struct Presence {
    pub counter: Counter,
    alive: Handle,
    /// systemd-tmpfiles leaves a locked directory alone.
    _root: File,
}

impl Presence {
    pub fn establish(layout: &Layout, client: Uuid) -> io::Result<Self> {
        // Under its real name the file must never be seen unlocked.
        let (folder, draft) = (layout.client_folder(), format!("{}.new", Uuid::new_v4().simple()));
        fs::create_dir_all(&folder)?;
        // Its owner is then the same as that of the other folders, whoever writes first.
        fs::create_dir_all(layout.journal())?;
        let alive = handle::create(&folder, &draft)?;
        alive.try_lock()?;
        fs::rename(folder.join(draft), layout.client(client))?;
        let root = File::open(layout.root())?;
        _ = root.try_lock_shared();
        Ok(Self {
            counter: Counter::open(layout.tokens())?,
            alive: Handle::new(alive, layout.client(client))?,
            _root: root,
        })
    }

    /// Whether others can still see that we live. They cannot if the directory was deleted or moved.
    pub fn stands(&self) -> bool {
        matches!(self.alive.length_in_place(), Ok(Some(_)))
    }
}

/// Tells the living from the dead, with one look at each client.
pub(super) struct Census<'a> {
    layout: &'a Layout,
    dead: SmallVec<[(Uuid, bool); 8]>,
}

impl<'a> Census<'a> {
    pub fn new(layout: &'a Layout, own: Uuid) -> Self {
        Self { layout, dead: SmallVec::from_slice(&[(own, false)]) }
    }

    /// Ends the claims of dead clients, and says whether there were any.
    pub fn bury(&mut self, ledger: &mut Ledger, now: Micros) -> bool {
        let mut dead = ledger.clients();
        dead.retain(|client| self.is_dead(*client));
        dead.iter().for_each(|client| ledger.bury(*client, now));
        !dead.is_empty()
    }

    fn is_dead(&mut self, client: Uuid) -> bool {
        if let Some((_, dead)) = self.dead.iter().find(|(known, _)| *known == client) {
            return *dead;
        }
        let dead = is_dead(self.layout, client);
        self.dead.push((client, dead));
        dead
    }
}

/// In doubt, a client lives.
fn is_dead(layout: &Layout, client: Uuid) -> bool {
    match File::open(layout.client(client)) {
        Ok(file) => file.try_lock_shared().is_ok(),
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

/// Removes the files of dead clients.
pub(super) fn clear_away(layout: &Layout) -> io::Result<()> {
    for client in layout.clients()?.into_iter().filter(|client| is_dead(layout, *client)) {
        // The bell goes first, since only the other file leads to it.
        _ = fs::remove_file(layout.bell(client));
        _ = fs::remove_file(layout.client(client));
    }
    Ok(())
}
