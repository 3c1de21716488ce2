//! Telegraf's `[[inputs.opcua]]`, which polls, and `[[inputs.opcua_listener]]`, which subscribes.

use std::time::Duration;

use serde_json::Value;

use super::NoteKind::{Changed, LeftOut};
use super::listing::{Item, Listing, Notes, Server, whole};
use super::object::{Fault, Object};
use super::sheet::Lines;
use crate::diagnostic::{Place, Problem, parse_duration, quoted};
use crate::plant::{PLANT_FILE_BYTES_MAX, Security};

const DEFAULT_ENDPOINT: &str = "opc.tcp://localhost:4840";
const DEFAULT_POLL: Duration = Duration::from_secs(10);
const DEFAULT_SUBSCRIPTION: Duration = Duration::from_millis(100);

/// What a group gives to the nodes that do not say.
#[derive(Clone, Default)]
struct Defaults {
    entry: String,
    group: Option<String>,
    namespace: Option<String>,
    identifier_type: Option<String>,
    sampling: Duration,
}

pub fn read(text: &str, listing: &mut Listing) -> Result<(), Problem> {
    if text.len() > PLANT_FILE_BYTES_MAX {
        return Err(super::too_large(PLANT_FILE_BYTES_MAX));
    }
    // The error's own text would show the line, and with it perhaps a password.
    let root: Value = toml::from_str(text).map_err(|error| {
        let place = Place::default().plus(error.span().map_or(0, |span| span.start));
        let cause = format!("{} is not TOML: {}", Lines::of(text).entry(place), error.message());
        Problem::new(cause, "correct it there, and put the value in place of any $VARIABLE")
    })?;
    let malformed = |fault| Problem::new(fault, "give Telegraf's configuration file");
    let mut root = Object::new("the file", root).map_err(malformed)?;
    let mut agent = root.child("agent").map_err(malformed)?;
    let poll = agent.setting("interval", &mut listing.notes, duration).unwrap_or(DEFAULT_POLL);
    let mut inputs = root.child("inputs").map_err(malformed)?;
    let plugins = [
        ("opcua", "interval", poll),
        ("opcua_listener", "subscription_interval", DEFAULT_SUBSCRIPTION),
    ];
    for (plugin, interval, default) in plugins {
        for (value, number) in inputs.list(plugin).into_iter().zip(1..) {
            let entry = format!("inputs.{plugin} {number}");
            let input = Object::new(&entry, value)
                .and_then(|input| server(input, (interval, default), &mut listing.notes));
            match input {
                Ok((server, groups)) => add(server, groups, listing)?,
                Err(fault) => {
                    listing.count_tag()?;
                    listing.notes.add(LeftOut, &entry, fault);
                }
            }
        }
    }
    inputs.entry = "inputs".into();
    [inputs, agent, root].into_iter().for_each(|rest| rest.finish(&mut listing.notes));
    Ok(())
}

type Groups = Vec<(Defaults, Vec<Value>)>;

fn add(mut server: Server, groups: Groups, listing: &mut Listing) -> Result<(), Problem> {
    for (defaults, nodes) in groups {
        let texts = [&defaults.group, &defaults.namespace, &defaults.identifier_type];
        let bytes = texts.into_iter().flatten().map(String::len).sum();
        for (value, number) in nodes.into_iter().zip(1..) {
            listing.count_repeated(bytes)?;
            listing.count_tag()?;
            let (entry, notes) = (format!("{}, node {number}", defaults.entry), &mut listing.notes);
            match Object::new(&entry, value).and_then(|node| item(node, &defaults, notes)) {
                Ok(item) => server.items.push(item),
                Err(fault) => notes.add(LeftOut, &entry, fault),
            }
        }
    }
    listing.servers.push(server);
    Ok(())
}

fn server(
    mut input: Object,
    (interval, default): (&str, Duration),
    notes: &mut Notes,
) -> Result<(Server, Groups), Fault> {
    let entry = input.entry.clone();
    let sampling = input.setting(interval, notes, duration).unwrap_or(default);
    let own = Defaults { entry: entry.clone(), sampling, ..Defaults::default() };
    let mut groups = vec![(own, input.list("nodes"))];
    for (value, number) in input.list("group").into_iter().zip(1..) {
        let mut group = Object::new(&format!("{entry}, group {number}"), value)?;
        let defaults = Defaults {
            entry: group.entry.clone(),
            group: group.text("name")?,
            namespace: namespace(&mut group)?,
            identifier_type: group.word("identifier_type")?,
            sampling: self::sampling(&mut group, notes).unwrap_or(sampling),
        };
        groups.push((defaults, group.list("nodes")));
        group.finish(notes);
    }
    if input.take("events").is_some() {
        notes.add(LeftOut, &format!("{entry}, `events`"), "plantmesh reads only values");
    }
    if groups.iter().all(|(_, nodes)| nodes.is_empty()) {
        return Err("it lists no `nodes`".into());
    }

    let (mode, policy) = (input.word("security_mode")?, input.word("security_policy")?);
    let (mode, policy) = (mode.as_deref().unwrap_or("auto"), policy.as_deref().unwrap_or("auto"));
    let security = match (mode, policy) {
        ("sign", _) => Some(Security::Sign),
        ("signandencrypt", _) => Some(Security::SignAndEncrypt),
        ("none", "none" | "auto") | ("auto", "none") => Some(Security::None),
        _ => None,
    };
    if !["auto", "none"].contains(&policy) {
        notes.ignore(&entry, "`security_policy`: plantmesh chooses the policy");
    }
    input.take("password");
    let user = match (input.word("auth_method")?.as_deref(), input.text("username")?) {
        (None | Some("anonymous"), None) => None,
        (None | Some("username"), Some(user)) if !has_variable(&user) => Some(user),
        (Some("anonymous"), Some(_)) => {
            notes.ignore(&entry, "its user, since `auth_method` is Anonymous");
            None
        }
        _ => {
            let cause = "it logs in without a readable user name, so the source is anonymous; \
                         add --user if the server refuses that";
            notes.ignore(&entry, cause);
            None
        }
    };
    let endpoint = input.text("endpoint")?.unwrap_or_else(|| {
        notes.add(Changed, &entry, format!("it has no `endpoint`, so it means {DEFAULT_ENDPOINT}"));
        DEFAULT_ENDPOINT.into()
    });
    let (name, endpoint) = (input.text("name")?, Some(endpoint));
    input.finish(notes);
    Ok((Server { entry, name, endpoint, security, user, items: Vec::new() }, groups))
}

fn item(mut node: Object, defaults: &Defaults, notes: &mut Notes) -> Result<Item, Fault> {
    let id = match node.text("id")? {
        Some(id) => id,
        None => {
            let namespace = namespace(&mut node)?.or(defaults.namespace.clone());
            let kind = node.word("identifier_type")?.or(defaults.identifier_type.clone());
            format!(
                "{};{}={}",
                namespace.ok_or("neither it nor its group has a `namespace`")?,
                kind.ok_or("neither it nor its group has an `identifier_type`")?,
                node.text("identifier")?.ok_or("it has no `identifier`")?
            )
        }
    };
    if has_variable(&id) {
        return Err(format!("{} holds a variable; put its value there", quoted(&id)));
    }
    let mut monitoring = node.child("monitoring_params")?;
    let mut filter = monitoring.child("data_change_filter")?;
    let item = Item {
        entry: node.entry.clone(),
        name: node.text("name")?,
        group: defaults.group.clone(),
        node: id,
        data_type: None,
        sampling: Some(sampling(&mut monitoring, notes).unwrap_or(defaults.sampling)),
        deadband: filter.deadband(["deadband_type", "deadband_value"], notes),
        queue_size: monitoring.setting("queue_size", notes, whole),
    };
    [node, monitoring, filter].into_iter().for_each(|rest| rest.finish(notes));
    Ok(item)
}

fn namespace(table: &mut Object) -> Result<Option<String>, Fault> {
    let by_index = table.text("namespace")?.map(|index| format!("ns={index}"));
    let by_uri = table.text("namespace_uri")?.map(|uri| format!("nsu={}", uri.replace(';', "%3B")));
    Ok(by_uri.or(by_index))
}

/// Zero stands for "not set".
fn sampling(table: &mut Object, notes: &mut Notes) -> Option<Duration> {
    table.setting("sampling_interval", notes, duration).filter(|span| !span.is_zero())
}

/// A bare number counts seconds.
fn duration(text: &str) -> Option<Duration> {
    let seconds = text.parse().ok().and_then(|count| Duration::try_from_secs_f64(count).ok());
    seconds.or_else(|| parse_duration(text))
}

/// Of the environment, or of a secret store.
fn has_variable(text: &str) -> bool {
    text.contains("${") || text.contains("@{")
}
