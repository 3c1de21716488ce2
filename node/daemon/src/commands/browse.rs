//! `plantmesh browse`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use futures_util::StreamExt;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::plant::Security;
use plantmesh_core::plant::catalogue::{Catalogue, Request};

use crate::adapters::plc::{Dialer, Progress, offered_modes};
use crate::admin::browse::{Step, steps};
use crate::admin::client::Target;
use crate::terminal::{self, counted};

/// Between lines of progress where there is no terminal to redraw.
const LINE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// The server, such as opc.tcp://192.168.0.10:4840
    #[arg(value_name = "URL")]
    endpoint: String,

    /// With `none` and no user, this needs no running node [default: sign-and-encrypt; without a
    /// user, `none` where only that can work]
    #[arg(long, value_name = "MODE", value_parser = security_mode())]
    security: Option<Security>,

    /// The user name on the server [default: anonymous]
    #[arg(long, requires = "password_secret")]
    user: Option<String>,

    /// The name under which `plantmesh secret set` stored the user's password
    #[arg(long, value_name = "SECRET", requires = "user")]
    password_secret: Option<String>,

    /// List only what is below this node, such as "ns=3;s=DataBlocks" [default: Objects]
    #[arg(long, value_name = "NODE")]
    root: Option<String>,

    /// List properties too, such as a variable's unit and range
    #[arg(long)]
    properties: bool,

    #[command(flatten)]
    target: Target,
}

pub(super) fn security_mode() -> impl TypedValueParser<Value = Security> {
    PossibleValuesParser::new(Security::ALL.map(Security::name))
        .try_map(|name| Security::named(&name).ok_or("no such mode"))
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let Args { endpoint, security, user, password_secret, root, properties, target } = args;
    let may_be_unsecured = security.is_none() && user.is_none();
    let security = security.unwrap_or_default();
    let request = Request { endpoint, security, user, password_secret, root, properties };
    let request =
        request.checked().map_err(|problem| anyhow!("{}; {}", problem.cause, problem.cure))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let here = || {
        let _inside = runtime.enter();
        let request = Request { security: Security::None, ..request.clone() };
        let mut steps = Box::pin(steps(Dialer::default(), request));
        follow(std::iter::from_fn(|| runtime.block_on(steps.next()).map(Ok)))
    };
    let unsecured = |reason: &str| {
        terminal::note(format_args!(
            "Browsing without security, since {reason}. To read it in the same way, give `import` \
             the flag `--security none`."
        ));
        here()
    };
    // An anonymous browse gives nothing away, so it may take the server's unsigned word.
    let offered = may_be_unsecured.then(|| runtime.block_on(offered_modes(&request.endpoint)));
    let catalogue = match offered {
        None if request.security.is_none() && request.user.is_none() => here(),
        Some(Ok(modes)) if !modes.is_empty() && modes.iter().all(|mode| mode.is_none()) => {
            unsecured("the server offers no other way")
        }
        offered => match (target.client(dir).and_then(|client| client.browse(&request)), offered) {
            (Ok(steps), _) => follow(steps),
            (Err(_), Some(Err(unreachable))) => {
                Err(anyhow!(printable(&format!("{unreachable:#}"))))
            }
            (Err(error), Some(Ok(modes))) if modes.contains(&Security::None) => {
                unsecured(&format!("no node would browse it securely ({error:#})"))
            }
            (Err(error), _) => {
                Err(error.context("a browse with security or a user runs on a node"))
            }
        },
    }?;

    catalogue.describe_skipped().for_each(terminal::note);
    ensure!(
        !catalogue.tags.is_empty(),
        "the server shows no variables here; check --root, that the PLC program makes its tags \
         visible to OPC UA, and the user's rights"
    );
    terminal::note(format_args!("Found {}.", counted(catalogue.tags.len(), "tag")));
    match json {
        true => terminal::print_json(&catalogue),
        false => terminal::print(catalogue.to_csv().trim_end_matches('\n')),
    }
}

fn follow(steps: impl Iterator<Item = Result<Step>>) -> Result<Catalogue> {
    let spinner = terminal::spinner("Connecting").with_finish(indicatif::ProgressFinish::AndClear);
    let mut next_line = Instant::now();
    for step in steps {
        match step? {
            Step::Done(catalogue) => return Ok(catalogue),
            Step::Failed(reason) => bail!(printable(&reason)),
            Step::Progress(progress) if !spinner.is_hidden() => {
                spinner.set_message(describe(progress));
            }
            Step::Progress(progress) if next_line <= Instant::now() => {
                terminal::note(describe(progress));
                next_line = Instant::now() + LINE_INTERVAL;
            }
            Step::Progress(_) => {}
        }
    }
    bail!("the browse was cut short, because the node stopped or the token was revoked")
}

fn describe(progress: Progress) -> String {
    match progress {
        Progress { nodes: 0, typed: 0, .. } => "Connecting".to_owned(),
        Progress { nodes, variables, typed: 0 } => {
            format!("Browsing: {nodes} nodes, {variables} variables")
        }
        Progress { variables, typed, .. } => format!("Reading types: {typed} of {variables}"),
    }
}
