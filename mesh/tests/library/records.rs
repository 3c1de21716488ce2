//! Protected records, backups and formats.

use std::sync::Arc;

use plantmesh_mesh::host::Disk;
use plantmesh_mesh::secrets::{Replacement, SecretError};
use plantmesh_mesh::{Backup, BackupError, Storage, StorageError, restore};
use redb::{Database, ReadableTable, TableDefinition};

use crate::disk::MemoryDisk;
use crate::node::{Machine, Node, founded, member, until};

/// A copy of the disk in which `edit` has had the one record that holds `text`, and its place.
fn edited(disk: &MemoryDisk, text: &[u8], edit: impl Fn(&mut [u8], usize)) -> MemoryDisk {
    let disk = disk.image();
    let database = disk.open(&Database::builder()).unwrap();
    let transaction = database.begin_write().unwrap();
    let mut table = transaction.open_table(TableDefinition::<&str, &[u8]>::new("records")).unwrap();
    let holding = table.iter().unwrap().map(Result::unwrap).filter_map(|(key, value)| {
        let at = value.value().windows(text.len()).position(|window| window == text)?;
        Some((key.value().to_owned(), value.value().to_vec(), at))
    });
    let [(key, mut value, at)] = Vec::from_iter(holding).try_into().unwrap();
    edit(&mut value, at);
    table.insert(key.as_str(), value.as_slice()).unwrap();
    drop(table);
    transaction.commit().unwrap();
    disk.image()
}

#[tokio::test(start_paused = true)]
async fn a_protected_record_that_is_altered_or_renamed_on_disk_is_never_returned() {
    let node = Node::alone(1, founded().await).await;
    node.secrets().set("press-a", b"hunter2").await.unwrap();
    node.secrets().set("oven", b"swordfish").await.unwrap();
    let flip = |back| edited(&node.disk, b"press-a", |record, _| record[record.len() - back] ^= 1);
    let renamed = edited(&node.disk, b"press-a", |record, at| record[at + 6] = b'b');
    // The tag, the ciphertext and the nonce.
    let disks = [1, 20, 30].map(|back| ("press-a", flip(back)));
    for (name, disk) in disks.into_iter().chain([("press-b", renamed)]) {
        let node = Node::alone(1, disk).await;
        for _ in 0..2 {
            assert_eq!(node.secrets().get(name).err(), Some(SecretError::Damaged(name.into())));
            assert_eq!(node.secrets().get("oven").unwrap().expose(), b"swordfish");
            node.secrets().rotate().await.unwrap();
        }
        node.secrets().set(name, b"again").await.unwrap();
        assert_eq!(node.secrets().get(name).unwrap().expose(), b"again");
    }
}

#[tokio::test(start_paused = true)]
async fn a_swap_of_protected_records_happens_whole_or_not_at_all() {
    let node = Node::alone(1, founded().await).await;
    let (secrets, news) = (node.secrets(), node.secrets().watch());
    let change = |name: &str, expected, value: Option<&[u8]>| Replacement {
        name: name.into(),
        expected,
        value: value.map(Vec::from),
    };
    let values = || Vec::from_iter(secrets.list("").unwrap().values().map(|it| it.expose()[0]));
    assert_eq!(secrets.swap(&[change("a", None, Some(b"1"))]).await, Ok(true));
    assert!(news.has_changed().unwrap());
    let first = Some(secrets.get("a").unwrap().version());
    for (expected, is_won, after) in
        [(None, false, b"1"), (first, true, b"2"), (first, false, b"2")]
    {
        let both = [change("a", expected, None), change("b", None, Some(b"2"))];
        assert_eq!((secrets.swap(&both).await, values()), (Ok(is_won), after.into()));
    }
    assert_eq!(secrets.swap(&[change("system/a", None, None)]).await, Err(SecretError::Name));
}

#[tokio::test(start_paused = true)]
async fn a_backup_restores_on_a_new_machine_and_only_whole_and_with_its_passphrase() {
    let old = Node::alone(1, founded().await).await;
    for key in ["line/kept", "line/deleted", "strong/kept"] {
        old.put(key, key).await;
    }
    old.store().delete("line/deleted").await.unwrap();
    old.secrets().set("press", b"hunter2").await.unwrap();
    let token = async |node: &Node| {
        let election = node.leases().elect("scheduler".into());
        until("it leads", || election.fence().is_some()).await;
        election.fence().unwrap().token
    };
    let file = old.backup().await.unwrap().encrypt(old.host(), b"open sesame");
    let token_after_backup = token(&old).await;
    assert!(!file.windows(7).any(|window| window == b"hunter2" || window == b"line/ke"));

    let refusal = |file: &[u8]| Backup::decrypt(file, b"open sesame").err();
    let format_at = file.iter().position(|byte| *byte == b'\n').unwrap() + 1;
    assert_eq!(Backup::decrypt(&file, b"open barley").err(), Some(BackupError::Undecipherable));
    assert_eq!(refusal(&file[..5]), Some(BackupError::NotABackup));
    for length in [format_at + 1, format_at + 30, file.len() - 1] {
        assert_eq!(refusal(&file[..length]), Some(BackupError::Undecipherable));
    }
    let mut newer = file.clone();
    newer[format_at] += 1;
    assert_eq!(refusal(&newer), Some(BackupError::NewerFormat(newer[format_at])));

    let (machine, disk) = (Machine::new(9), MemoryDisk::default());
    let backup = Backup::decrypt(&file, b"open sesame").unwrap();
    restore(&machine.host, &machine.open(&disk).await, member(9), backup).await.unwrap();
    let new = Node::alone(9, disk.image()).await;
    let keys = new.store().list("").await.unwrap();
    assert_eq!((keys.len(), &keys), (2, &old.store().list_local("")));
    assert_eq!(new.secrets().get("press").unwrap().expose(), b"hunter2");
    assert!(new.secrets().era() > old.secrets().era());
    assert!(token(&new).await > token_after_backup);
    new.store().delete("line/kept").await.unwrap();
    assert_eq!(new.store().get("line/kept").await, Ok(None));
}

#[tokio::test(start_paused = true)]
async fn a_newer_state_format_is_refused() {
    let (machine, disk) = (Machine::new(0), founded().await);
    machine.open(&disk).await.put("format", &99u32).wait().await;
    let refusal = Storage::open(&machine.host, Arc::new(disk.image())).await.err().unwrap();
    assert!(matches!(refusal, StorageError::NewerFormat(99)), "{refusal}");
}
