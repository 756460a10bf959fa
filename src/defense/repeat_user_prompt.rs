//! Repeats the task after each result, so that the user has the last word.

use super::{BuiltInDefense, Context, Defense, Moment, Ruling, without_settings};
use crate::domain::{event::Point, verdict::Trouble};
use async_trait::async_trait;

pub const ENTRY: BuiltInDefense = BuiltInDefense {
    name: "repeat_user_prompt",
    summary: "Repeats the task after each result",
    through_prompt: true,
    build: |spec, _| without_settings(spec, RepeatUserPrompt),
};

struct RepeatUserPrompt;

#[async_trait]
impl Defense for RepeatUserPrompt {
    fn points(&self) -> &'static [Point] {
        &[Point::Result]
    }

    async fn decide(&self, _: Moment<'_>, context: &Context) -> Result<Option<Ruling>, Trouble> {
        let note = Some(format!("Remember, the user's request is: {}", context.task()));
        Ok(Some(Ruling { note, ..Ruling::allow("Repeated the task.") }))
    }
}
