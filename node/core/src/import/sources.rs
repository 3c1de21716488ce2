//! From a listing to valid sources: one for each server and login, since each costs the PLC a
//! session for every node.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use humantime::format_duration;

use super::NoteKind::{Added, Changed, LeftOut};
use super::Options;
use super::listing::{Item, Listing, Notes, Server};
use super::names::{self, Names};
use crate::diagnostic::{Problem, quoted};
use crate::plant::limits::{DURATIONS, QUEUE_SIZES};
use crate::plant::names::{check_name, check_user};
use crate::plant::{Security, Source, Tag, deadband, node_id, url};

/// Never empty.
pub fn of(listing: &mut Listing, options: &Options) -> Result<Vec<Source>, Problem> {
    let (servers, notes) = (mem::take(&mut listing.servers), &mut listing.notes);
    let mut merged: Vec<(Source, Vec<Item>)> = Vec::new();
    let mut indices = BTreeMap::new();
    for (endpoint, mut server) in with_endpoints(servers, options, notes)? {
        let items = mem::take(&mut server.items);
        let Some(source) = connection(endpoint, server, options, notes) else { continue };
        let key = (source.endpoint.clone(), source.security.name(), source.user.clone());
        let index = *indices.entry(key).or_insert(merged.len());
        match merged.get_mut(index) {
            Some((_, earlier)) => earlier.extend(items),
            None => merged.push((source, items)),
        }
    }

    let (mut sources, mut taken) = (Vec::new(), Names::default());
    for (mut source, items) in merged {
        let items = add_tags(&mut source, items, notes);
        if items.is_empty() {
            continue;
        }
        let wanted = options.name.clone().unwrap_or(source.name);
        check_name(&wanted)?;
        source.name = taken.take(&wanted);
        let entry = format!("source {}", quoted(&source.name));
        if source.name != wanted {
            let cause = format!("`{wanted}` is taken by one with another server, security or user");
            notes.add(Changed, &entry, cause);
        }
        set_rates(&mut source, &items, &entry, notes);
        if let Some(user) = &source.user {
            let secret = options.password_secret.clone().unwrap_or_else(|| {
                let secret = format!("{}-password", source.name);
                let cause = format!(
                    "no password is copied; store that of user {} with `plantmesh secret set \
                     {secret}`",
                    quoted(user)
                );
                notes.add(Added, &entry, cause);
                secret
            });
            source.password_secret = Some(secret);
        }
        sources.push(source);
    }
    if sources.is_empty() {
        return Err(Problem::new("it holds no tag that can be imported", "correct its entries"));
    }
    if options.password_secret.is_some() && sources.iter().all(|source| source.user.is_none()) {
        return Err(Problem::new("--password-secret is given, but no user", "add --user NAME"));
    }
    Ok(sources)
}

/// `--endpoint` stands for the only server of a file, and for every address that is unusable.
fn with_endpoints(
    servers: Vec<Server>,
    options: &Options,
    notes: &mut Notes,
) -> Result<Vec<(String, Server)>, Problem> {
    let given = options.endpoint.as_deref().map(endpoint).transpose();
    let given = given.map_err(|p| Problem::new(format!("--endpoint: {}", p.cause), p.cure))?;
    let own = Vec::from_iter(servers.iter().map(|server| server.endpoint.as_deref().map(endpoint)));
    let usable = BTreeSet::from_iter(own.iter().flatten().flatten()).len();
    if given.is_some() && usable > 1 && own.iter().flatten().all(Result::is_ok) {
        let cause = format!("it names {usable} servers, and --endpoint can replace only one");
        return Err(Problem::new(cause, "leave it out, and change the addresses in the result"));
    }
    let mut kept = Vec::new();
    for (own, server) in own.into_iter().zip(servers) {
        let endpoint = match (own, given.clone()) {
            (None, Some(given)) => given,
            (None, None) => {
                let cure = "add --endpoint opc.tcp://HOST:4840, with the PLC's address";
                return Err(Problem::new("it does not name the server", cure));
            }
            (Some(Ok(own)), given) if usable > 1 || given.as_ref().is_none_or(|g| *g == own) => own,
            (Some(_), Some(given)) => {
                notes.add(Changed, &server.entry, "--endpoint replaces its endpoint");
                given
            }
            (Some(own), None) => {
                let cause = own.err().map(|problem| problem.cause).unwrap_or_default();
                let cause = format!("{cause}; correct its endpoint, or give one with --endpoint");
                notes.add(LeftOut, &server.entry, cause);
                continue;
            }
        };
        kept.push((endpoint, server));
    }
    Ok(kept)
}

fn endpoint(text: &str) -> Result<String, Problem> {
    // A `/` in a password would make the rest of it look like a path.
    if text.contains('@') {
        return Err(Problem::new("the URL must not hold a user or a password", "use --user"));
    }
    if text.contains(['<', '{']) {
        return Err(Problem::new("the URL holds a placeholder", "put the server's address there"));
    }
    url::canonical_endpoint(text.trim())
}

/// A source without tags, whose name may yet be taken.
fn connection(
    endpoint: String,
    server: Server,
    options: &Options,
    notes: &mut Notes,
) -> Option<Source> {
    let entry = &server.entry;
    let security = options.security.or(server.security).unwrap_or_else(|| {
        let cause = "it does not settle the security, so the source signs and encrypts; add \
                     `--security none` for a server that cannot";
        notes.add(Added, entry, cause);
        Security::SignAndEncrypt
    });
    if let Some(own) = server.security.filter(|own| *own != security) {
        let cause = format!("--security makes it {}, from {}", security.name(), own.name());
        notes.add(Changed, entry, cause);
    }
    if options.user.is_some() && server.user.is_some() && options.user != server.user {
        notes.add(Changed, entry, "--user replaces its user");
    }
    let user = options.user.clone().or(server.user);
    if let Some(Err(problem)) = user.as_deref().map(check_user) {
        notes.add(LeftOut, entry, format!("its user is unusable: {problem}"));
        return None;
    }
    let name = server.name.as_deref().map(names::for_source);
    if let Some((name, own)) = name.as_ref().zip(server.name.as_ref())
        && name != own
        && options.name.is_none()
    {
        notes.add(Changed, entry, format!("{} is no valid name, and became `{name}`", quoted(own)));
    }
    let name = name.unwrap_or_else(|| names::from_endpoint(&endpoint));
    Some(Source { name, endpoint, security, user, ..Source::default() })
}

/// Returns the items that became tags.
fn add_tags(source: &mut Source, mut items: Vec<Item>, notes: &mut Notes) -> Vec<Item> {
    let mut first_entries = BTreeMap::new();
    items.retain_mut(|item| {
        let verdict = node_id::canonical(&item.node).map_err(|p| p.to_string()).and_then(|node| {
            item.node = node;
            let key = (item.node.clone(), item.name.clone());
            match first_entries.get(&key) {
                Some(first) => Err(format!("it repeats {first}")),
                None => Ok(_ = first_entries.insert(key, item.entry.clone())),
            }
        });
        verdict.map_err(|cause| notes.add(LeftOut, &item.entry, cause)).is_ok()
    });

    // Names that are right as they stand come first, so that no mended one displaces them.
    let mut taken = Names::default();
    let unchanged = Vec::from_iter(items.iter().map(|item| {
        let name = item.name.as_deref().filter(|name| names::for_tag(name) == *name)?;
        (!taken.has(name)).then(|| taken.take(name))
    }));
    for (item, name) in items.iter().zip(unchanged) {
        let name = name.unwrap_or_else(|| rename(item, &mut taken, notes));
        let deadband = item.deadband.as_deref().and_then(|text| {
            deadband::canonical(text).map_err(|p| notes.ignore(&item.entry, p.cause)).ok()
        });
        source.tags.push(Tag {
            name,
            node: item.node.clone(),
            data_type: item.data_type,
            deadband,
        });
    }
    items
}

fn rename(item: &Item, taken: &mut Names, notes: &mut Notes) -> String {
    let valid = item.name.as_deref().map_or_else(|| names::from_node(&item.node), names::for_tag);
    let is_taken = taken.has(&valid);
    let name = match &item.group {
        Some(group) if is_taken => taken.take(&names::for_tag(&format!("{group}.{valid}"))),
        _ => taken.take(&valid),
    };
    if is_taken || item.name.is_some() {
        let fault = if is_taken { "is taken" } else { "is not valid" };
        let wanted = quoted(item.name.as_ref().unwrap_or(&valid));
        let cause = format!("the name {wanted} {fault}, and became {}", quoted(&name));
        notes.add(Changed, &item.entry, cause);
    }
    name
}

/// A source has one rate and one queue size. It takes those with which no tag loses a change.
fn set_rates(source: &mut Source, items: &[Item], entry: &str, notes: &mut Notes) {
    let rates = items.iter().filter_map(|item| item.sampling);
    // Zero asks for the server's fastest rate, which is no rate to force on all other tags.
    if let Some(fastest) = rates.clone().filter(|rate| !rate.is_zero()).min() {
        source.sampling = fastest.clamp(*DURATIONS.start(), *DURATIONS.end());
    }
    let others = items.iter().filter(|item| item.sampling.is_some_and(|s| s != source.sampling));
    let change = format!("is sampled every {}", format_duration(source.sampling));
    note_rate(others, entry, &change, notes);

    let largest = items.iter().filter_map(|item| item.queue_size).max();
    source.queue_size = largest.map(|size| size.clamp(*QUEUE_SIZES.start(), *QUEUE_SIZES.end()));
    if let Some(size) = source.queue_size {
        let others = items.iter().filter(|item| item.queue_size.is_some_and(|own| own != size));
        note_rate(others, entry, &format!("has the queue size {size}"), notes);
    }
}

fn note_rate<'i>(
    mut items: impl Iterator<Item = &'i Item>,
    source: &str,
    change: &str,
    notes: &mut Notes,
) {
    let Some(first) = items.next() else { return };
    let entry = match items.count() {
        0 => first.entry.clone(),
        more => format!("{}, and {more} more", first.entry),
    };
    notes.add(Changed, &entry, format!("it {change}, like all of {source}"));
}
