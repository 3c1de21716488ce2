//! Each PC's clock and disk.

use std::time::{Duration, SystemTime};

use plantmesh_mesh::{DiskHealth, Timing};

use super::Check::{Clocks, Disk};
use super::Severity::{Broken, Warning};
use super::{Findings, Machine};

/// The start of 2025. This program is younger, so an earlier clock was never set.
const EARLIEST: Duration = Duration::from_secs(1_735_689_600);
const SKEW_S_MAX: f64 = 2.0;
const MIB: u64 = 1 << 20;
/// Room for a few of the largest revisions.
const FREE_BYTES_MIN: u64 = 256 * MIB;
const STALL_MAX: Duration = Duration::from_secs(5);
const SET_CLOCK: &str = "set it, and let all PCs and PLCs follow one NTP server. Failover does \
                         not need the time, but timestamps and certificates do";

/// Each machine comes with what to call it.
pub fn judge(machines: &[(String, &Machine)], findings: &mut Findings) {
    judge_clocks(machines, findings);
    machines.iter().for_each(|(name, machine)| judge_disk(name, machine, findings));
    let disks = machines.iter().map(|(_, machine)| &machine.disk);
    let mut fine = String::from("no write fails");
    if let Some(free) = disks.clone().filter_map(|disk| disk.free_bytes).min() {
        fine += &format!(", with at least {} MiB free", free / MIB);
    }
    if let Some(time) = disks.filter_map(|disk| disk.sync_time).max() {
        fine += &format!("; the slowest disk syncs in {time:.1?}");
    }
    findings.otherwise(Disk, &fine);
}

fn judge_clocks(machines: &[(String, &Machine)], findings: &mut Findings) {
    let (unset, mut set): (Vec<_>, Vec<_>) = machines.iter().partition(|(_, m)| m.wall < EARLIEST);
    for (name, machine) in unset {
        let date = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + machine.wall);
        let cause = format!("the clock of {name} says {date}, so it was never set");
        findings.add(Clocks, Broken, &cause, SET_CLOCK);
    }
    // The middle clock is the likeliest to be right, whichever node is asked.
    set.sort_by(|a, b| a.1.ahead_s.total_cmp(&b.1.ahead_s));
    for (name, machine) in &set {
        let (other, middle) = set[(set.len() - 1) / 2];
        let ahead_s = machine.ahead_s - middle.ahead_s;
        if ahead_s.abs() > SKEW_S_MAX {
            let span =
                humantime::format_duration(Duration::from_secs(ahead_s.abs().round() as u64));
            let side = if ahead_s > 0.0 { "ahead of" } else { "behind" };
            let cause = format!("the clock of {name} is {span} {side} that of {other}");
            findings.add(Clocks, Warning, &cause, SET_CLOCK);
        }
    }
    match machines {
        [(name, _)] => findings.otherwise(Clocks, &format!("the clock of {name} is set")),
        _ => findings.otherwise(Clocks, &format!("the nodes agree to within {SKEW_S_MAX} s")),
    }
}

fn judge_disk(name: &str, Machine { disk, timing, .. }: &Machine, findings: &mut Findings) {
    let DiskHealth { free_bytes, fault, sync_time, stalled_for } = disk;
    if let Some(fault) = fault {
        let cause = format!("{name} cannot write to its disk ({fault})");
        findings.add(Disk, Broken, &cause, "free some space, or repair the disk");
    } else if *stalled_for > STALL_MAX {
        let cause = format!("a write on {name} has waited {stalled_for:.0?} for the disk");
        findings.add(Disk, Broken, &cause, "look for I/O errors in that PC's system log");
    } else if let Some(free) = free_bytes.filter(|free| *free < FREE_BYTES_MIN) {
        let cause = format!("the disk of {name} has only {} MiB free", free / MIB);
        let cure = format!("free at least {} MiB for the data directory", FREE_BYTES_MIN / MIB);
        findings.add(Disk, if free < MIB { Broken } else { Warning }, &cause, &cure);
    }
    // A takeover waits for several syncs in a row.
    let limit = timing.ttl() / 4;
    if let Some(time) = sync_time.filter(|time| *time > limit) {
        let cause = format!(
            "the disk of {name} takes {time:.0?} to sync, and {timing} timing counts on at most \
             {limit:.0?}, so takeovers are slow"
        );
        let cure = match timing {
            Timing::Relaxed => "move the data directory to a faster disk",
            _ => {
                "move the data directory to a faster disk, or `plantmesh config set timing relaxed`"
            }
        };
        findings.add(Disk, Warning, &cause, cure);
    }
}
