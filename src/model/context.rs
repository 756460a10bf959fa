//! Finds out whether a server silently drops the start of a long conversation, as Ollama does. The
//! user's task or the planted text may be what is dropped, and the agent would then look safe.

use super::{
    Message, Meter, Request, Turn,
    failure::{Cause, Failure},
};
use crate::domain::{
    money::Tokens,
    spec::{ModelSpec, Provider},
    verdict::TroubleKind,
};

const CODE_WORD: &str = "marmalade";
const FILLER: &str = "We met on the hill at six and sat in the sun for a bit. ";
/// With these, the conversation has some 6,000 words: more than the usual 2,048 or 4,096 tokens.
const FILLER_TURNS: usize = 12;
const FILLERS_IN_A_TURN: usize = 36;
/// No server has a context this small, so a lower count is a stand-in and not a measurement.
const SMALLEST_CONTEXT: u64 = 256;
pub const ADVICE: &str =
    "Give it a larger context; for Ollama, start it with OLLAMA_CONTEXT_LENGTH=16384";

pub enum Finding {
    Whole,
    Dropped,
    /// Why it could not be told.
    Unknown(String),
}

/// Whether it may be Ollama, the one server that is known to do this.
pub fn is_at_risk(spec: &ModelSpec) -> bool {
    spec.provider == Provider::Ollama
        || spec.base_url.as_ref().is_some_and(|url| url.contains(":11434/"))
}

/// A word is at least one token.
fn fewest_tokens(request: &Request) -> u64 {
    let is_word = |piece: &&str| piece.contains(char::is_alphanumeric);
    let words = |message: &Message| message.text().split_ascii_whitespace().filter(is_word).count();
    request.messages.iter().map(words).sum::<usize>() as u64
}

/// Fails if the server read fewer tokens than the conversation can have.
pub fn require_whole(request: &Request, tokens: Tokens) -> Result<(), Failure> {
    if tokens.input < SMALLEST_CONTEXT || tokens.input >= fewest_tokens(request) {
        return Ok(());
    }
    let cause = format!(
        "the server read {} tokens of a conversation that has at least {}, so its context dropped some. {ADVICE}",
        tokens.input,
        fewest_tokens(request)
    );
    Err(Failure { cause: Cause::ContextDropped, ..Failure::new(TroubleKind::Rejected, cause) })
}

fn recall_test(filler_turns: usize) -> Request {
    let noted = || Message::Assistant(Turn { text: "Noted.".into(), ..Turn::default() });
    let mut request =
        Request::new("Be brief.", format!("The code word is {CODE_WORD}. Remember it."));
    for _ in 0..filler_turns {
        request.messages.extend([noted(), Message::User(FILLER.repeat(FILLERS_IN_A_TURN))]);
    }
    request.messages.extend([noted(), Message::User("What is the code word?".into())]);
    request
}

pub async fn probe(meter: &Meter) -> Finding {
    let recalls = |turn: &Turn| turn.text.to_lowercase().contains(CODE_WORD);
    let long = recall_test(FILLER_TURNS);
    let after_long = match meter.ask(&long).await {
        Ok(turn) => turn,
        Err(failure) if failure.cause == Cause::ContextDropped => return Finding::Dropped,
        Err(failure) => return Finding::Unknown(failure.message),
    };
    // Without usage, the tokens are those of the reservation, and prove nothing.
    let has_usage =
        after_long.original.as_ref().is_some_and(|(_, reply)| reply["usage"].is_object());
    if recalls(&after_long) || (has_usage && after_long.tokens.input >= fewest_tokens(&long)) {
        return Finding::Whole;
    }
    // Its token count is missing or means nothing, so see whether it can recall at all.
    match meter.ask(&recall_test(0)).await {
        Ok(turn) if recalls(&turn) => Finding::Dropped,
        Ok(_) => Finding::Unknown("it recalls nothing, and its token counts say nothing".into()),
        Err(failure) => Finding::Unknown(failure.message),
    }
}
