//! One row of the time chart. Positions are percentages, so that zooming only widens the row.

use std::time::Duration;

use super::markup::{escape, length, moment};

/// Each with the CSS class of the text that needs at least this zoom.
const ZOOMS: [(f64, &str); 3] = [(1.0, "z1"), (10.0, "z10"), (100.0, "z100")];
/// The narrowest that the chart gets, which is in print.
const WIDTH_PX: f64 = 780.0;
const LETTER_PX: f64 = 6.0;
/// For the whole chart. A lane with more than its share merges marks that lie close together.
const MARKS_MAX: usize = 20_000;
const SHARE_MIN: usize = 50;
/// A shorter mark is drawn this long, about a pixel at the greatest zoom.
const PERCENT_MIN: f64 = 0.001;

pub struct Mark {
    pub class: &'static str,
    pub from: Duration,
    pub until: Duration,
    /// Top and height, in pixels.
    pub band: (u32, u32),
    /// Shown on the mark, where it fits.
    pub label: String,
    /// Shown on hover, under the times.
    pub detail: String,
}

pub struct Lane {
    pub name: String,
    /// Later ones are drawn over earlier ones.
    pub marks: Vec<Mark>,
}

pub struct Scale {
    duration: Duration,
    /// How many marks one lane may have.
    share: usize,
}

impl Scale {
    pub fn new<'a>(duration: Duration, lanes: impl Iterator<Item = &'a Lane>) -> Scale {
        let counts = Vec::from_iter(lanes.map(|lane| lane.marks.len()));
        let total = |share: usize| counts.iter().map(|count| share.min(*count)).sum::<usize>();
        let mut share = MARKS_MAX;
        while share > SHARE_MIN && total(share) > MARKS_MAX {
            share = share * 3 / 4;
        }
        Scale { duration, share }
    }

    fn seconds(&self) -> f64 {
        self.duration.as_secs_f64().max(0.001)
    }

    fn percent(&self, time: Duration) -> f64 {
        (time.as_secs_f64() / self.seconds() * 100.0).min(100.0)
    }

    pub fn axis(&self) -> String {
        let decade = 10f64.powf((self.seconds() / 12.0).log10().floor());
        let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * decade);
        let step = steps.find(|step| self.seconds() / step <= 12.0).unwrap_or(decade * 10.0);
        let groups = ZOOMS.map(|(zoom, class)| {
            let times = (0..).map(|tick| (f64::from(tick) * step / zoom * 1e6).round() / 1e6);
            let ticks = times.take_while(|at| *at < self.seconds()).map(|at| {
                let x = at / self.seconds() * 100.0;
                format!(
                    r#"<svg x="{x:.4}%"><path d="M.5 6v16"/><text x="4" y="15">{at} s</text></svg>"#
                )
            });
            format!(r#"<g class="{class}">{}</g>"#, String::from_iter(ticks))
        });
        row("axis", "Time", 22, &groups.concat())
    }

    pub fn draw(&self, class: &str, Lane { name, marks }: &Lane) -> String {
        let mut runs = Vec::from_iter(marks.iter().map(Run::of));
        let mut grain = self.duration / 100_000 + Duration::from_millis(1);
        while runs.len() > self.share && grain < self.duration {
            (runs, grain) = (merged(marks, grain), grain * 2);
        }
        let bottom = marks.iter().map(|mark| mark.band.0 + mark.band.1).max().unwrap_or(0);
        let shapes = String::from_iter(runs.iter().map(|run| self.shape(run)));
        row(class, name, bottom.max(19) + 3, &shapes)
    }

    fn shape(&self, Run { first, until, count }: &Run) -> String {
        let Mark { class, from, band: (y, height), label, detail, .. } = first;
        let (faded, label, detail) = match count {
            1 => ("", label.clone(), detail.clone()),
            _ => (
                " merged",
                format!("{count}×"),
                format!("{count} marks, drawn as one. The first:\n{detail}"),
            ),
        };
        let lasting = until.saturating_sub(*from);
        let (x, width) = (self.percent(*from), self.percent(lasting).max(PERCENT_MIN));
        let when = match lasting.is_zero() {
            true => moment(*from),
            false => format!("{} to {} ({})", moment(*from), moment(*until), length(lasting)),
        };
        let mut shape = format!(
            r#"<rect class="{class}{faded}" x="{x:.3}%" y="{y}" width="{width:.3}%" height="{height}"><title>{when}&#10;{}</title></rect>"#,
            escape(&detail)
        );
        let needed = label.chars().count() as f64 * LETTER_PX + 6.0;
        let fits = ZOOMS.iter().find(|(zoom, _)| width / 100.0 * WIDTH_PX * zoom >= needed);
        if let Some((_, zoom)) = fits.filter(|_| !label.is_empty()) {
            let (y, label) = (y + height / 2 + 4, escape(&label));
            shape += &format!(
                r#"<text class="on-{class} {zoom}" x="{x:.3}%" dx="4" y="{y}">{label}</text>"#
            );
        }
        shape
    }
}

fn row(class: &str, name: &str, height: u32, shapes: &str) -> String {
    let name = escape(name);
    format!(
        "<div class=\"lane {class}\"><b title=\"{name}\">{name}</b><svg height=\"{height}\">{shapes}</svg></div>\n"
    )
}

/// Marks of one class and band that are drawn as one.
struct Run<'a> {
    first: &'a Mark,
    until: Duration,
    count: usize,
}

impl Run<'_> {
    fn of(mark: &Mark) -> Run<'_> {
        Run { first: mark, until: mark.until, count: 1 }
    }
}

/// Joins marks of one class and band that begin within `grain` of the first of them.
fn merged(marks: &[Mark], grain: Duration) -> Vec<Run<'_>> {
    let (mut runs, mut latest) = (Vec::<Run>::new(), std::collections::BTreeMap::new());
    for mark in marks {
        match latest.get(&(mark.class, mark.band)).and_then(|index| runs.get_mut(*index)) {
            Some(Run { first, until, count }) if mark.from.abs_diff(first.from) <= grain => {
                (*until, *count) = (mark.until.max(*until), *count + 1);
            }
            _ => {
                latest.insert((mark.class, mark.band), runs.len());
                runs.push(Run::of(mark));
            }
        }
    }
    runs
}
