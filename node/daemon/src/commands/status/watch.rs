//! `plantmesh status --watch`.

use std::io::{self, IsTerminal};
use std::time::{Instant, SystemTime};

use anyhow::Result;
use console::{Term, style, truncate_str};
use plantmesh_core::diagnostic::printable;
use plantmesh_core::events::Event;
use plantmesh_core::report::{DeploymentReport, NodeState, Status};

use super::changes::{Changes, word};
use crate::admin::client::{Client, Events};
use crate::terminal::print_line;

/// Ends when the node goes away, or when nothing reads the output any more.
pub fn run(client: &Client, json: bool) -> Result<()> {
    let events = client.events();
    if !json && io::stdout().is_terminal() {
        return redraw(&events);
    }
    let mut changes = Changes::default();
    loop {
        let time = || humantime::format_rfc3339_millis(SystemTime::now());
        let lines = match events.next()? {
            None => continue,
            Some(event) if json => vec![serde_json::to_string(&event)?],
            Some(event) => changes.of(&event).iter().map(|it| format!("{} {it}", time())).collect(),
        };
        for line in lines {
            if !print_line(line.into_bytes())? {
                return Ok(());
            }
        }
    }
}

fn redraw(events: &Events) -> Result<()> {
    let (screen, mut status, mut deployment) = (Term::buffered_stdout(), None, None);
    screen.clear_screen()?;
    loop {
        match events.next()? {
            Some(Event::Status(new)) => status = Some((new, Instant::now())),
            Some(Event::Deployment(new)) => deployment = Some(new),
            Some(Event::Redundancy(_)) | None => {}
        }
        if let Some((status, received)) = &status {
            let sections = [
                Some(super::render(&aged(status.clone(), *received))),
                deployment.as_ref().map(progress),
            ];
            draw(&screen, &sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))?;
        }
    }
}

/// The node sends nothing merely because time has passed.
fn aged(mut status: Status, received: Instant) -> Status {
    for node in &mut status.nodes {
        let is_silent = |ms: u64| match node.state {
            NodeState::Alive => false,
            NodeState::Dead => true,
            NodeState::Stale | NodeState::Maintenance => ms >= 1000,
        };
        if let Some(ms) = node.last_heard_ms.as_mut().filter(|ms| is_silent(**ms)) {
            *ms += received.elapsed().as_millis() as u64;
        }
    }
    status
}

fn progress(report: &DeploymentReport) -> String {
    let nodes = report.nodes.iter().map(|(name, progress)| format!("{name} {}", word(progress)));
    let nodes = nodes.collect::<Vec<_>>().join(", ");
    let text = format!("{} by {}: {} ({nodes})", report.id, report.author, word(&report.outcome));
    format!("{} {}", style("Deployment").bold(), printable(&text))
}

/// Overwrites the screen line by line, so that it neither flickers nor scrolls.
fn draw(screen: &Term, text: &str) -> io::Result<()> {
    let (rows, columns) = screen.size();
    let room = usize::from(rows).saturating_sub(2);
    let hidden = text.lines().count().saturating_sub(room);
    let more = (hidden > 0).then(|| format!("({hidden} more lines; enlarge the window)"));
    screen.move_cursor_to(0, 0)?;
    for line in text.lines().take(room).chain(more.as_deref()) {
        screen.clear_line()?;
        screen.write_line(&truncate_str(line, columns.into(), "…"))?;
    }
    screen.clear_to_end_of_screen()?;
    screen.flush()
}
