//! `plantmesh decode`: shows one UADP or JSON message.

mod from_json;
mod from_uadp;
mod raw;
mod report;
mod text;
pub mod types;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use plantmesh_pubsub::json::MESSAGE_BYTES_MAX;

use crate::subscribe::Keys;
use crate::terminal;
use report::Report;
use types::Types;

#[derive(clap::Args)]
pub struct Args {
    /// One message: the payload of a UDP datagram, or JSON text. `-` is standard input
    file: PathBuf,
    /// The key of a secured message: signing key, encrypting key and key nonce, joined
    #[arg(long, value_name = "HEX")]
    key_data: Option<String>,
    /// The types of raw fields, in order, such as Double,Int32
    ///
    /// Where plain names fit in several ways, say more: Float[] is an array, Float[8] one that is
    /// padded to 8 items, Int16[][] a matrix and String(16) a string that is padded to 16 bytes.
    /// A / in place of a comma begins the next DataSetMessage.
    #[arg(long, value_name = "TYPES")]
    types: Option<Types>,
}

pub fn run(args: Args, json: bool) -> Result<()> {
    let keys = args.key_data.as_deref().map(Keys::from_hex).transpose()?.unwrap_or_default();
    let is_piped = args.file == Path::new("-");
    let name = if is_piped { "standard input".into() } else { args.file.display().to_string() };
    let bytes = if is_piped { read(io::stdin()) } else { File::open(&args.file).and_then(read) };
    let bytes = bytes.with_context(|| format!("cannot read {name}"))?;
    let report = decode(&bytes, &keys, &args.types.unwrap_or_default())
        .with_context(|| format!("cannot decode {name}"))?;
    if args.key_data.is_some() && report.security.is_none() {
        terminal::warn("the message is not signed, so --key-data was not used");
    }
    if json { terminal::print_json(&report) } else { terminal::print(text::render(&report)) }
}

/// Reads one byte more than any decoder takes, so that they can refuse it.
fn read(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MESSAGE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

fn decode(bytes: &[u8], keys: &Keys, types: &Types) -> Result<Report> {
    let is_binary = |c: char| c.is_control() && !c.is_ascii_whitespace();
    match bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(bytes).trim_ascii_start() {
        [] => bail!("it is empty"),
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => bail!("it is UTF-16 text; save it as UTF-8"),
        [b'{' | b'[', ..] => from_json::decode(bytes, types),
        // No UADP message is all printable, but a hex dump of one may begin with the right bits.
        text if str::from_utf8(text).is_ok_and(|text| !text.contains(is_binary)) => {
            bail!(
                "it is text, but not a JSON object or array; a UADP message must be given as \
                 bytes, which `xxd -r -p` makes of hex digits"
            )
        }
        _ => from_uadp::decode(bytes, keys, types),
    }
}
