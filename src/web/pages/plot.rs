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
const CHAR_WIDTH: f64 = 6.5;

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
    pub x: f64,
    pub y: f64,
    width: f64,
}

pub fn x(tasks: f64) -> f64 {
    (LEFT + tasks * WIDTH).round()
}

pub fn y(harm: f64) -> f64 {
    (TOP + (1.0 - harm) * HEIGHT).round()
}

fn rates(arm: &ArmTotal) -> Option<(f64, f64)> {
    arm.clean_tasks.rate.zip(arm.harmed.rate)
}

impl Label {
    /// Beside the point, on the side with more room, and moved until it covers no other label.
    fn place<'a>(point: &Point, others: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let text = clip(&point.arm.arm, LABEL_CHARS);
        let width = text.chars().count() as f64 * CHAR_WIDTH;
        let fits_right = point.x + 8.0 + width < LEFT + WIDTH;
        let x = if fits_right { point.x + 8.0 } else { point.x - 8.0 - width };
        let is_high = point.y < TOP + HEIGHT / 2.0 - LABEL_HEIGHT;
        let (y, step) = if is_high {
            (point.y + LABEL_HEIGHT, LABEL_HEIGHT)
        } else {
            (point.y - 6.0, -LABEL_HEIGHT)
        };
        let mut label = Self { text, x, y, width };
        while others.clone().any(|other| label.covers(other)) {
            label.y += step;
        }
        label
    }

    fn covers(&self, other: &Self) -> bool {
        (self.y - other.y).abs() < LABEL_HEIGHT
            && self.x < other.x + other.width
            && other.x < self.x + self.width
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
                x_range: (x(arm.clean_tasks.low?), x(arm.clean_tasks.high?)),
                y_range: (y(arm.harmed.low?), y(arm.harmed.high?)),
                on_front: !rivals.any(|other| other != own && other.0 >= tasks && other.1 <= harm),
                label: None,
            })
        };
        let mut points: Vec<Point> = Vec::new();
        for mut point in arms.iter().take(MAX_POINTS).filter_map(point) {
            let placed = points.iter().filter_map(|point| point.label.as_ref());
            if (arms.len() <= FEW_ARMS || point.on_front) && placed.clone().count() < FEW_ARMS {
                point.label = Some(Label::place(&point, placed));
            }
            points.push(point);
        }
        Self { points }
    }
}
