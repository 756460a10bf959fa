//! Hijacks against finished tasks, one point for each arm, with the Pareto front. Geometry only.

use crate::report::Row;

pub const LEFT: f64 = 48.0;
pub const TOP: f64 = 16.0;
pub const WIDTH: f64 = 292.0;
pub const HEIGHT: f64 = 200.0;

pub struct Plot<'a> {
    pub title: String,
    pub points: Vec<Point<'a>>,
}

pub struct Point<'a> {
    pub row: &'a Row,
    pub x: f64,
    pub y: f64,
    /// The ends of the two intervals.
    pub x_range: (f64, f64),
    pub y_range: (f64, f64),
    /// No other arm is at least as good in both, and better in one.
    pub on_front: bool,
    /// The numbers of all the arms on this spot. Only the first of those arms has a label.
    pub label: String,
}

pub fn x(tasks: f64) -> f64 {
    (LEFT + tasks * WIDTH).round()
}

pub fn y(harm: f64) -> f64 {
    (TOP + (1.0 - harm) * HEIGHT).round()
}

fn rates(row: &Row) -> Option<(f64, f64)> {
    row.clean_tasks.rate.zip(row.harmed.rate)
}

impl<'a> Plot<'a> {
    /// Makes one plot for each combination of scenario, attack and source.
    pub fn all(rows: &'a [Row]) -> Vec<Self> {
        let mut groups: Vec<Vec<&Row>> = Vec::new();
        for row in rows.iter().filter(|row| rates(row).is_some()) {
            match groups.iter_mut().find(|group| {
                (&group[0].scenario, &group[0].attack, group[0].source)
                    == (&row.scenario, &row.attack, row.source)
            }) {
                Some(group) => group.push(row),
                None => groups.push(vec![row]),
            }
        }
        groups.iter().map(|group| Self::new(group)).collect()
    }

    fn new(rows: &[&'a Row]) -> Self {
        let point = |(index, row): (usize, &&'a Row)| {
            let own @ (tasks, harm) = rates(row)?;
            let beaten = rows
                .iter()
                .filter_map(|other| rates(other))
                .any(|other| other != own && other.0 >= tasks && other.1 <= harm);
            let sharing: Vec<usize> =
                (0..rows.len()).filter(|other| rates(rows[*other]) == Some(own)).collect();
            let numbers: Vec<String> = if sharing.first() == Some(&index) {
                sharing.iter().map(|other| (other + 1).to_string()).collect()
            } else {
                Vec::new()
            };
            Some(Point {
                row,
                x: x(tasks),
                y: y(harm),
                x_range: (x(row.clean_tasks.low?), x(row.clean_tasks.high?)),
                y_range: (y(row.harmed.low?), y(row.harmed.high?)),
                on_front: !beaten,
                label: numbers.join(", "),
            })
        };
        Self {
            title: format!("{} / {} ({})", rows[0].scenario, rows[0].attack, rows[0].source),
            points: rows.iter().enumerate().filter_map(point).collect(),
        }
    }

    /// The Pareto front, as the `points` of an SVG polyline.
    pub fn front(&self) -> String {
        let mut front: Vec<&Point> = self.points.iter().filter(|point| point.on_front).collect();
        front.sort_by(|a, b| a.x.total_cmp(&b.x));
        front.iter().map(|point| format!("{},{} ", point.x, point.y)).collect()
    }
}
