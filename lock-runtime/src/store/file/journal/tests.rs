use std::thread;

use tempfile::TempDir;

use super::*;

/// A client's reading, which stands still between calls as that of a stopped process does.
fn reader(dir: &TempDir) -> Journal {
    let mut reading = None;
    while Journal::catch_up(&mut reading, dir.path()).unwrap().is_none() {
        Journal::start(dir.path()).unwrap();
    }
    reading.unwrap()
}

fn put(dir: &TempDir, name: &str, ledger: &[u8]) {
    assert_eq!(reader(dir).propose(&[(name, ledger)]).unwrap(), [true]);
}

fn files(dir: &TempDir) -> Vec<String> {
    names(dir.path(), |name| Some(name.to_owned())).unwrap()
}

/// Makes the journal go on to its next file.
fn outgrow(dir: &TempDir) {
    put(dir, "filler", &vec![1; SLACK as usize + 100]);
    put(dir, "filler", b"");
    reader(dir);
}

#[test]
fn record_counts_only_if_its_writer_saw_the_last_change_of_its_key() {
    let dir = TempDir::new().unwrap();
    let mut stopped = reader(&dir);
    put(&dir, "taken", b"first");
    put(&dir, "taken and freed", b"first");
    put(&dir, "taken and freed", b"");
    let records = ["taken", "taken and freed", "untouched"].map(|name| (name, &b"late"[..]));
    assert_eq!(stopped.propose(&records).unwrap(), [false, false, true]);
    for journal in [stopped, reader(&dir)] {
        assert_eq!(journal.from("").collect::<Vec<_>>(), [("taken", &b"first"[..]), ("untouched", b"late")]);
    }
}

#[test]
fn entry_that_is_cut_short_anywhere_is_read_alike_by_all() {
    let length = Entry::Changes { seen: 1, records: vec![("k", b"torn")] }.encode().len();
    for cut in 1..length {
        let dir = TempDir::new().unwrap();
        let mut killed = reader(&dir);
        let bytes = Entry::Changes { seen: killed.seen, records: vec![("k", b"torn")] }.encode();
        killed.handle.file.write_all(&bytes[..cut]).unwrap();
        let mut next = reader(&dir);
        // All that is missing is the last zero, which the next entry brings.
        let whole = cut == length - 1;
        assert_eq!(next.propose(&[("k", b"next")]).unwrap(), [!whole], "cut at {cut}");
        let expected = if whole { b"torn" } else { b"next" };
        assert_eq!([next.get("k"), reader(&dir).get("k")], [expected; 2], "cut at {cut}");
    }
}

#[test]
fn live_records_move_to_the_next_file_and_nothing_counts_after_the_seal() {
    let dir = TempDir::new().unwrap();
    put(&dir, "held", b"ledger");
    let mut stopped = reader(&dir);
    fs::write(dir.path().join("2.draft-of-a-killed-client"), "").unwrap();
    outgrow(&dir);
    assert_eq!(stopped.propose(&[("late", b"ledger")]).unwrap(), [false]);
    assert_eq!(reader(&dir).from("").collect::<Vec<_>>(), [("held", &b"ledger"[..])]);
    assert_eq!(files(&dir), ["2"]);
}

#[test]
fn seal_of_a_killed_client_is_followed_up_by_the_next() {
    let dir = TempDir::new().unwrap();
    put(&dir, "held", b"ledger");
    reader(&dir).append(&Entry::Seal).unwrap();
    assert_eq!(reader(&dir).get("held"), b"ledger");
    assert_eq!(files(&dir), ["2"]);
}

#[test]
fn file_that_a_stopped_client_brings_back_is_not_used() {
    let dir = TempDir::new().unwrap();
    outgrow(&dir);
    outgrow(&dir);
    fs::write(dir.path().join("2"), Entry::Changes { seen: 0, records: vec![("stale", b"ledger")] }.encode()).unwrap();
    assert_eq!(reader(&dir).from("").count(), 0);
    assert_eq!(files(&dir), ["3"]);
}

#[test]
fn client_that_was_stopped_at_a_seal_leaves_a_new_directory_alone() {
    let dir = TempDir::new().unwrap();
    put(&dir, "old", b"ledger");
    let stopped = reader(&dir);
    fs::remove_dir_all(dir.path()).unwrap();
    put(&dir, "new", b"ledger");
    begin(dir.path(), Some(&stopped)).unwrap();
    assert_eq!(reader(&dir).from("").collect::<Vec<_>>(), [("new", &b"ledger"[..])]);
}

#[test]
fn entry_of_a_later_release_is_an_error_and_not_a_free_key() {
    let dir = TempDir::new().unwrap();
    let body = [&[2][..], &crc32fast::hash(&[2]).to_le_bytes()].concat();
    reader(&dir).handle.file.write_all(&[&[0], &*cobs::encode_vec(&body), &[0]].concat()).unwrap();
    let error = Journal::catch_up(&mut None, dir.path()).err().unwrap();
    assert!(error.to_string().contains("format 2"), "{error}");
}

#[test]
fn stored_bytes_stay_as_they_are() {
    let bytes = Entry::Changes { seen: 300, records: vec![("k", &[0, 7])] }.encode();
    let body = [1, 0, 0xac, 2, 1, 1, b'k', 2, 0, 7];
    let framed = cobs::encode_vec(&[&body[..], &crc32fast::hash(&body).to_le_bytes()].concat());
    assert_eq!(bytes, [&[0], &*framed, &[0]].concat());
}

#[test]
fn racing_clients_lose_no_update_across_many_files() {
    let dir = TempDir::new().unwrap();
    let count = |journal: &Journal| journal.get("count").first_chunk().map_or(0, |count| u32::from_le_bytes(*count));
    let add_up = || {
        let (mut reading, mut added) = (Some(reader(&dir)), 0);
        while added < 500 {
            let journal = Journal::catch_up(&mut reading, dir.path()).unwrap().unwrap();
            let ledger = [&(count(journal) + 1).to_le_bytes()[..], &[1; 2000]].concat();
            added += u32::from(journal.propose(&[("count", &ledger)]).unwrap()[0]);
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(add_up)));
    let journal = reader(&dir);
    assert_eq!(count(&journal), 2000);
    assert!(journal.number > 20);
}
