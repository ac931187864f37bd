//! `file://`: the conformance suite, and what is particular to it.

use std::{
    fs::{self, File},
    os::unix::fs::{FileTypeExt, MetadataExt, chown, symlink},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use lock_runtime::{ConnectError, LockManager};
use lock_tests::{PATIENCE, Scratch, eventually, soon};
use tokio::time::sleep;

use crate::suite::{Fixture, Test, conformance};

conformance!(start, processes);

/// The most bytes in the journal of a directory whose keys are all free.
const SMALL: u64 = 128 * 1024;
/// Generations of tokens follow the clock in steps of 16 ms.
const TICKS: Duration = Duration::from_millis(50);

fn start() -> Fixture {
    let dir = Scratch::new();
    Fixture::new(format!("file://{}", dir.path().display())).keep(dir)
}

async fn connect(dir: &Path) -> LockManager {
    connect_to(&format!("file://{}", dir.display())).await
}

async fn connect_to(url: &str) -> LockManager {
    LockManager::builder(url).wait(PATIENCE).request_timeout(PATIENCE).connect().await.unwrap()
}

fn files_in(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn journal_bytes(dir: &Path) -> u64 {
    files_in(&dir.join("lock-runtime/journal")).iter().flat_map(fs::metadata).map(|file| file.len()).sum()
}

async fn is_busy(manager: &LockManager, key: &str) -> bool {
    manager.lock(key).wait(Duration::ZERO).run(async {}).await.is_err_and(|error| error.is_busy())
}

async fn token(manager: &LockManager) -> i64 {
    manager.lock("k").run(async { lock_runtime::current().unwrap().token() }).await.unwrap()
}

#[tokio::test]
async fn call_does_not_wait_on_its_own_chain_through_two_managers() {
    let dir = Scratch::new();
    let (a, b) = (connect(dir.path()).await, connect(dir.path()).await);
    let outcome = a.lock("x").run(b.lock("y").run(a.lock_all(["x", "y"]).run(async {}))).await;
    assert!(matches!(outcome, Ok(Ok(Err(lock_runtime::LockError::Conflict { .. })))), "{outcome:?}");
}

#[tokio::test]
async fn spellings_of_one_missing_directory_share_its_locks() {
    let scratch = Scratch::new();
    let dir = scratch.path().join("new/my löcks");
    let _guard = connect(&dir).await.lock("k").acquire().await.unwrap();
    assert!(journal_bytes(&dir) > 0);
    for spelling in ["file://{}/new/my%20l%C3%B6cks/", "file://localhost{}//new/./my löcks"] {
        let url = spelling.replace("{}", scratch.path().to_str().unwrap());
        assert!(is_busy(&connect_to(&url).await, "k").await, "{url}");
    }
}

#[tokio::test]
async fn call_reenters_through_a_symbolic_link_to_its_directory() {
    let scratch = Scratch::new();
    let (real, link) = (scratch.path().join("real"), scratch.path().join("link"));
    fs::create_dir(&real).unwrap();
    symlink(&real, &link).unwrap();
    // The first finds its directory missing.
    let (a, b) = (connect(&link.join("locks")).await, connect(&real.join("locks")).await);
    a.lock("k").run(b.lock("k").wait(Duration::ZERO).run(async {})).await.unwrap().unwrap();
}

#[tokio::test]
async fn unusable_path_is_a_wrong_setting_that_names_its_cause() {
    let scratch = Scratch::new();
    fs::write(scratch.path().join("plain"), "").unwrap();
    let beneath_a_file = format!("file://{}/plain", scratch.path().display());
    let relative = ["file://locks", "file://./locks", "file://var/locks", "file://"].map(|url| (url, "three slashes"));
    for (url, cause) in relative.into_iter().chain([(&*beneath_a_file, "plain/lock-runtime\": Not a directory")]) {
        let error = LockManager::builder(url).request_timeout(PATIENCE).connect().await.unwrap_err();
        assert!(matches!(error, ConnectError::Setting { .. }) && error.to_string().contains(cause), "{url}: {error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn path_too_long_for_a_socket_works_by_polling() {
    let scratch = Scratch::new();
    let dir = scratch.path().join("x".repeat(120));
    let tokens = Arc::new(Mutex::new(Vec::new()));
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..3 {
        let (manager, tokens) = (connect(&dir).await, tokens.clone());
        eventually("health names the polling", async || !manager.health().await.warnings.is_empty()).await;
        tasks.spawn(async move {
            for _ in 0..100 {
                let guard = manager.lock("k").acquire().await.unwrap();
                tokens.lock().unwrap().push(guard.token());
                tokio::task::yield_now().await;
                tokens.lock().unwrap().push(guard.token());
            }
        });
    }
    tasks.join_all().await;
    assert!(tokens.lock().unwrap().is_sorted());
}

#[tokio::test(flavor = "multi_thread")]
async fn process_that_is_stopped_at_any_point_of_its_calls_keeps_no_reader_out() {
    let t = Test::new(&FIXTURE);
    let (mut worker, manager) = tokio::join!(t.worker(), t.manager());
    for round in 0..100 {
        (0..50).for_each(|_| worker.call("k, read, for=0ms"));
        std::thread::sleep(Duration::from_micros(round * 20));
        worker.process.pause();
        manager.lock("k").mode(lock_runtime::Mode::Read).wait(Duration::ZERO).run(async {}).await.unwrap();
        worker.process.resume();
    }
}

#[tokio::test]
async fn tokens_rise_after_a_power_cut_with_the_clock_set_back() {
    let dir = Scratch::new();
    let generations = dir.path().join("lock-runtime/tokens");
    fs::create_dir_all(&generations).unwrap();
    // As a clock in the year 2122 would have left it.
    File::create(generations.join("300000000000")).unwrap();
    let before = token(&connect(dir.path()).await).await;
    assert!(before > 300_000_000_000 << 24);

    files_in(&generations).iter().for_each(|unsynced| fs::write(unsynced, "").unwrap());
    assert!(token(&connect(dir.path()).await).await > before);
    assert_eq!(files_in(&generations).len(), 1);
}

#[tokio::test]
async fn tokens_rise_between_old_and_new_clients() {
    let dir = Scratch::new();
    let (mut managers, mut tokens) = (Vec::new(), Vec::new());
    for _ in 0..4 {
        managers.push(connect(dir.path()).await);
        for manager in managers.iter().rev() {
            tokens.push(token(manager).await);
        }
    }
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[tokio::test]
async fn clients_exclude_each_other_again_after_the_directory_is_moved_or_deleted() {
    for deleted in [false, true] {
        let scratch = Scratch::new();
        let (dir, gone) = (scratch.path().join("locks"), scratch.path().join("gone"));
        let survivor = connect(&dir).await;
        let doomed = survivor.lock("doomed").lease(Duration::from_millis(300)).acquire().await.unwrap();
        let before = token(&survivor).await;
        sleep(TICKS).await;
        fs::rename(&dir, &gone).unwrap();
        eventually("it is deleted", async || !deleted || fs::remove_dir_all(&gone).is_ok()).await;

        soon("the holder is told", doomed.lost()).await;
        let newcomer = connect(&dir).await;
        let guard = survivor.lock("k").acquire().await.unwrap();
        assert!(guard.token() > before && is_busy(&newcomer, "k").await);
    }
}

#[tokio::test]
async fn only_an_acquisition_makes_a_deleted_directory_again() {
    let scratch = Scratch::new();
    let dir = scratch.path().join("locks");
    let manager = connect(&dir).await;
    let released = manager.lock("released").acquire().await.unwrap();
    let renewed = manager.lock("renewed").lease(Duration::from_millis(300)).acquire().await.unwrap();
    fs::rename(&dir, scratch.path().join("gone")).unwrap();

    released.release().await;
    soon("the holder is told", renewed.lost()).await;
    renewed.release().await;
    assert!(manager.inspect("renewed").await.unwrap().is_none());
    assert_eq!(manager.force_release("renewed").await.unwrap(), 0);
    // Long enough for a sweep, and for the listener to miss its socket.
    sleep(Duration::from_millis(3500)).await;
    assert!(!dir.exists(), "{:?}", files_in(&dir));

    let _guard = manager.lock("k").acquire().await.unwrap();
    let sockets = || files_in(&dir).into_iter().flat_map(fs::metadata).filter(|file| file.file_type().is_socket());
    eventually("it listens again", async || sockets().count() == 1).await;
    assert!(is_busy(&connect(&dir).await, "k").await);
}

#[tokio::test]
async fn tokens_rise_after_their_file_alone_is_deleted() {
    let dir = Scratch::new();
    let survivor = connect(dir.path()).await;
    sleep(TICKS).await;
    fs::remove_dir_all(dir.path().join("lock-runtime/tokens")).unwrap();
    assert!(token(&connect(dir.path()).await).await < token(&survivor).await);
}

#[tokio::test]
async fn new_files_belong_to_the_owner_of_their_folder() {
    let dir = Scratch::new();
    let first = connect(dir.path()).await;
    token(&first).await;
    let folders = ["clients", "journal", "tokens"].map(|folder| dir.path().join("lock-runtime").join(folder));
    let old = files_in(dir.path());
    // Only root can give them away, and only root could lock their owner out. Others keep what they make.
    let own = folders[0].metadata().unwrap().uid();
    let owner = if own == 0 { 12345 } else { own };
    folders.iter().for_each(|folder| chown(folder, Some(owner), None).unwrap());

    let visitor = connect(dir.path()).await;
    visitor.lock_all((0..200).map(|key| format!("{key:01000}"))).run(async {}).await.unwrap();
    token(&visitor).await;
    for folder in folders {
        let made = files_in(&folder).into_iter().filter(|path| !old.contains(path)).flat_map(fs::metadata);
        let owners: Vec<_> = made.filter(|file| file.is_file()).map(|file| file.uid()).collect();
        assert!(owners.contains(&owner), "{folder:?}: {owners:?}");
    }
}

#[tokio::test]
async fn held_locks_need_no_descriptors_and_leave_a_small_journal() {
    let dir = Scratch::new();
    let guard = connect(dir.path()).await.lock_all(0..10_000).acquire().await.unwrap();
    assert!(journal_bytes(dir.path()) > 4 * SMALL);
    if cfg!(target_os = "linux") {
        let open = fs::read_dir("/proc/self/fd").unwrap().flatten().flat_map(|fd| fs::read_link(fd.path()));
        assert!(open.filter(|path| path.starts_with(dir.path())).count() < 10);
    }
    guard.release().await;
    eventually("the records are gone", async || journal_bytes(dir.path()) <= SMALL).await;
}

#[tokio::test]
async fn later_client_clears_away_what_an_earlier_one_left() {
    let dir = Scratch::new();
    let first = connect(dir.path()).await;
    let keys = (0..200).map(|key| format!("{key:01000}"));
    first.lock_all(keys).min_hold(Duration::from_secs(1)).wait(PATIENCE).run(async {}).await.unwrap();
    let remains = files_in(&dir.path().join("lock-runtime/clients"));
    drop(first);

    let _second = connect(dir.path()).await;
    let cleared = async || journal_bytes(dir.path()) <= SMALL && remains.iter().all(|path| !path.exists());
    eventually("nothing is left of the first", cleared).await;
}
