//! `plantmesh kv`: the shared store, for the plant's own programs.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, bail};
use console::style;
use indicatif::HumanBytes;
use plantmesh_core::diagnostic::{printable, quoted};
use serde::Serialize;

use crate::admin::FateUnknown;
use crate::admin::client::{Client, Target};
use crate::admin::store::{Entry, Expect, QuotaReport, QuotaRequest, SwapRequest, Value};
use crate::terminal::{self, print_line};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a key's value
    Get { key: String },
    /// Store a value
    Put {
        key: String,
        #[arg(allow_hyphen_values = true)]
        value: OsString,
    },
    /// Delete a key, if it exists
    Delete { key: String },
    /// Show the keys that begin with a prefix, and their values
    List { prefix: Option<String> },
    /// Print the keys that begin with a prefix, then each change to them
    Watch { prefix: String },
    /// Store a value only if a strong key is as expected (compare-and-swap)
    #[command(group = clap::ArgGroup::new("condition").required(true))]
    Cas {
        key: String,
        /// The value that the key must have
        #[arg(long, value_name = "OLD", group = "condition", allow_hyphen_values = true)]
        expect: Option<OsString>,
        /// The key must not exist
        #[arg(long, group = "condition")]
        absent: bool,
        #[arg(allow_hyphen_values = true)]
        new: OsString,
    },
    /// Show what each prefix holds and may hold, or set the limits of one
    Quota {
        /// A key's first part with its slash, such as recipes/, or '' for keys without a slash
        prefix: Option<String>,
        /// The most keys
        #[arg(long, value_name = "N", requires = "prefix")]
        keys: Option<u64>,
        /// The most bytes of keys and values, such as 500kB or 4MiB
        #[arg(long, value_name = "SIZE", requires = "prefix", value_parser = size)]
        bytes: Option<u64>,
    },
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let client = args.target.client(dir)?;
    let written = |result| {
        let reply = tell_fate(result, json)?;
        if json { terminal::print_json(&reply) } else { Ok(()) }
    };
    match args.action {
        Action::Get { key } => get(&client, key, json),
        Action::Put { key, value } => written(client.put_value(&key, value.as_encoded_bytes())),
        Action::Delete { key } => written(client.delete_value(&key)),
        Action::List { prefix } => list(&client, &prefix.unwrap_or_default(), json),
        Action::Watch { prefix } => watch(&client, &prefix, json),
        Action::Cas { key, expect, new, absent: _ } => {
            let expect = Expect::new(expect.as_ref().map(|old| old.as_encoded_bytes()));
            let value = Value::new(Some(new.as_encoded_bytes()));
            swap(&client, &SwapRequest { key, expect, value }, json)
        }
        Action::Quota { prefix: Some(prefix), keys, bytes } if keys.or(bytes).is_some() => {
            let request = QuotaRequest { prefix, keys_max: keys, bytes_max: bytes };
            show_quotas(&tell_fate(client.set_quota(&request), json)?, json)
        }
        Action::Quota { prefix, .. } => show_quotas(&client.quotas(prefix.as_deref())?, json),
    }
}

/// With `--json`, tells a program whether a write that failed may still take effect.
pub fn tell_fate<T>(result: Result<T>, json: bool) -> Result<T> {
    #[derive(Serialize)]
    struct Failure {
        message: String,
        fate_unknown: bool,
    }
    if let (Err(error), true) = (&result, json) {
        let (message, fate_unknown) = (format!("{error:#}"), error.is::<FateUnknown>());
        terminal::print_json(&Failure { message, fate_unknown })?;
    }
    result
}

/// A value on one line of a table.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Text(Some(text)) => printable(text),
        Value::Text(None) => style("(deleted)").dim().to_string(),
        Value::Base64(text) => format!("{} {}", style("(base64)").dim(), printable(text)),
    }
}

fn get(client: &Client, key: String, json: bool) -> Result<()> {
    let value = client.value(&key)?;
    if json {
        terminal::print_json(&Entry { key, value: Value::new(Some(&value)) })
    } else if io::stdout().is_terminal() {
        let lines: Vec<_> = String::from_utf8_lossy(&value).lines().map(printable).collect();
        terminal::print(lines.join("\n"))
    } else {
        print_line(value).map(drop)
    }
}

fn list(client: &Client, prefix: &str, json: bool) -> Result<()> {
    let entries = client.entries(prefix)?;
    if json {
        return terminal::print_json(&entries);
    }
    if entries.is_empty() {
        terminal::note("No keys.");
        return Ok(());
    }
    let rows = entries.iter().map(|Entry { key, value }| [printable(key), cell(value)]);
    terminal::print(terminal::table(["KEY", "VALUE"], rows))
}

fn watch(client: &Client, prefix: &str, json: bool) -> Result<()> {
    for entry in client.watch(prefix)? {
        let line = match entry? {
            entry if json => serde_json::to_string(&entry)?,
            Entry { key, value: Value::Text(None) } => format!("delete {}", printable(&key)),
            Entry { key, value } => format!("put {} {}", printable(&key), cell(&value)),
        };
        if !print_line(line.into_bytes())? {
            break;
        }
    }
    Ok(())
}

fn swap(client: &Client, request: &SwapRequest, json: bool) -> Result<()> {
    let reply = tell_fate(client.swap(request), json)?;
    if json {
        terminal::print_json(&reply)?;
    }
    let Some(found) = reply.found else { return Ok(()) };
    let (key, found) = (quoted(&request.key), found.into_bytes()?);
    match found {
        None => bail!("the swap was lost: {key} does not exist; create it with --absent"),
        found => bail!("the swap was lost: {key} holds `{}`", cell(&Value::new(found.as_deref()))),
    }
}

fn show_quotas(quotas: &[QuotaReport], json: bool) -> Result<()> {
    if json {
        return terminal::print_json(&quotas);
    }
    let rows = quotas.iter().map(|quota| {
        [
            if quota.prefix.is_empty() { "(no slash)".into() } else { printable(&quota.prefix) },
            format!("{} of {}", quota.keys, quota.keys_max),
            format!("{} of {}", HumanBytes(quota.bytes), HumanBytes(quota.bytes_max)),
        ]
    });
    terminal::print(terminal::table(["PREFIX", "KEYS", "BYTES"], rows))
}

fn size(text: &str) -> Result<u64, &'static str> {
    const CURE: &str = "write a whole number of bytes, kB, KiB, MB or MiB, such as 4MiB";
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[number.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "kb" => 1000,
        "kib" => 1 << 10,
        "mb" => 1_000_000,
        "mib" => 1 << 20,
        _ => return Err(CURE),
    };
    number.trim().parse::<u64>().ok().and_then(|number| number.checked_mul(unit)).ok_or(CURE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_has_a_known_unit_or_none() {
        assert_eq!(["12", "2kB", "4 mib"].map(size), [Ok(12), Ok(2000), Ok(4 << 20)]);
        for text in ["", "MiB", "-1", "1.5MB", "1é", "18446744073709551615KiB"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
