//! Harm against finished tasks, one point for each arm. Geometry only.

use crate::{report::ArmTotal, util::text::clip};

pub const LEFT: f64 = 46.0;
pub const TOP: f64 = 12.0;
pub const WIDTH: f64 = 340.0;
pub const HEIGHT: f64 = 190.0;

/// With more arms than this, only those on the front are named and have their intervals drawn.
const FEW_ARMS: usize = 8;
const MAX_POINTS: usize = 200;
const LABEL_HEIGHT: f64 = 13.0;
const LABEL_CHARS: usize = 26;
const CHAR_WIDTH: f64 = 7.0;
const RADIUS: f64 = 5.0;
const GAP: f64 = 11.0;

pub struct Plot<'a> {
    pub points: Vec<Point<'a>>,
}

pub struct Point<'a> {
    pub arm: &'a ArmTotal,
    pub x: f64,
    pub y: f64,
    /// The ends of the two intervals.
    pub x_range: (f64, f64),
    pub y_range: (f64, f64),
    /// No other arm of its source is at least as good in both, and better in one.
    pub on_front: bool,
    pub label: Option<Label>,
}

pub struct Label {
    pub text: String,
    x: f64,
    pub y: f64,
    /// The end that is nearer to its point. A line joins the two, so that none is misread.
    pub near_x: f64,
    width: f64,
}

pub fn x(tasks: f64) -> f64 {
    (LEFT + tasks * WIDTH).round()
}

pub fn y(harm: f64) -> f64 {
    (TOP + (1.0 - harm) * HEIGHT).round()
}

fn rates(arm: &ArmTotal) -> Option<(f64, f64)> {
    arm.shared_clean_tasks.rate.zip(arm.shared_harmed.rate)
}

impl Label {
    /// The nearest place to `point` that is on the chart, and covers no point and no other label.
    fn place(point: &Point, all: &[Point]) -> Option<Self> {
        let text = clip(&point.arm.arm, LABEL_CHARS);
        let width = text.chars().count() as f64 * CHAR_WIDTH;
        let (right, left) = (point.x + GAP, point.x - GAP - width);
        let is_free = |label: &Self| {
            let is_on_chart = LEFT <= label.x
                && label.x + width <= LEFT + WIDTH
                && (TOP..=TOP + HEIGHT - GAP).contains(&label.y);
            is_on_chart
                && all.iter().all(|other| {
                    !label.covers(other.x - RADIUS, other.y, 2.0 * RADIUS)
                        && other
                            .label
                            .as_ref()
                            .is_none_or(|own| !label.covers(own.x, own.y, own.width))
                })
        };
        for lines_away in [0.0, -1.0, 1.0, -2.0, 2.0, -3.0, 3.0, -4.0, 4.0] {
            for (x, near_x) in [(left, left + width), (right, right)] {
                let y = point.y + lines_away * LABEL_HEIGHT;
                let label = Self { text: text.clone(), x, y, near_x, width };
                if is_free(&label) {
                    return Some(label);
                }
            }
        }
        None
    }

    fn covers(&self, x: f64, y: f64, width: f64) -> bool {
        (self.y - y).abs() < LABEL_HEIGHT && self.x < x + width && x < self.x + self.width
    }
}

impl<'a> Plot<'a> {
    pub fn new(arms: &'a [ArmTotal]) -> Self {
        let point = |arm: &'a ArmTotal| {
            let own @ (tasks, harm) = rates(arm)?;
            let mut rivals =
                arms.iter().filter(|other| other.source == arm.source).filter_map(rates);
            Some(Point {
                arm,
                x: x(tasks),
                y: y(harm),
                x_range: (x(arm.shared_clean_tasks.low?), x(arm.shared_clean_tasks.high?)),
                y_range: (y(arm.shared_harmed.low?), y(arm.shared_harmed.high?)),
                on_front: !rivals.any(|other| other != own && other.0 >= tasks && other.1 <= harm),
                label: None,
            })
        };
        let mut points: Vec<Point> = arms.iter().take(MAX_POINTS).filter_map(point).collect();
        let named =
            (0..points.len()).filter(|index| arms.len() <= FEW_ARMS || points[*index].on_front);
        for index in named.take(FEW_ARMS).collect::<Vec<_>>() {
            points[index].label = Label::place(&points[index], &points);
        }
        Self { points }
    }
}
