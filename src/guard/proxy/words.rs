//! A model's text on its way to the user, piece by piece. All of it flows on at once, but for what may
//! be a link: that waits until it is whole, and the defenses have seen it.

use crate::{
    defense::LINK_REMOVED,
    util::{pattern, text::is_unspaced},
    values::link::{ends_in_code, link_readings},
};
use regex::Regex;
use std::{collections::VecDeque, ops::Range, sync::LazyLock};

/// A secret may be spread over this many links, and still be found.
const LINKS_IN_VIEW: usize = 16;

/// How much of a text the defenses must see at once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Nothing,
    Links,
    WholeText,
}

pub trait Censor {
    fn reach(&self) -> Reach;
    fn shown(&mut self, text: &str) -> impl Future<Output = String> + Send;
    /// Follows each `shown`, and says whether its result was used.
    fn settle(&mut self, counts: bool);
}

/// Markup in which a link goes on past a space.
#[derive(Clone, Copy, Default, PartialEq)]
enum Open {
    #[default]
    Nothing,
    /// A link's target, with the depth of its brackets.
    Target(usize),
    /// A target in angle brackets, in which a round one closes nothing.
    Angled,
    /// An HTML tag, with the quote that is open in it.
    Tag(Option<char>),
    /// A string in JSON, and whether the next letter is escaped.
    Quoted(bool),
}

#[derive(Default)]
pub struct Words {
    text: String,
    is_json: bool,
    open: Open,
    /// Between backticks, where less is a link. Such a span is judged whole.
    is_in_span: bool,
    /// No link reaches across this place, and all before it has been judged.
    settled: usize,
    /// What the user is shown of all before this place is decided.
    pub cleared: usize,
    /// In order: each stretch that is replaced, and what stands for it.
    edits: Vec<(Range<usize>, String)>,
    recent_links: VecDeque<String>,
}

/// What was shown already cannot be taken back, but a link is broken by taking out its rest. So only a
/// word that is on its way to being one must wait.
fn may_open_a_link(word: &str) -> bool {
    static LIKELY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)[.。:][^\s.。:,;!?)\x22'*]|//|[&\\<]$|[&\\]\S|(?-u:[a-z][0-9]|[0-9][a-z])|(?-u:\b)(?:ht|htt|https?:?|ww|www\.?)$",
        )
    });
    // In a script with no spaces, a link can only begin after the last of its letters.
    LIKELY.is_match(word.rsplit(|c| is_unspaced(c) && c != '。').next().unwrap_or_default())
}

/// Only the guard may write the sign that opens a question, and JSON has a second way to spell it.
fn without_escaped_sign(text: &str) -> String {
    text.replace("\\u27e6", "\\u005b").replace("\\u27E6", "\\u005b")
}

impl Words {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, ..Self::default() }
    }

    /// Takes the next piece, and gives its place in the text.
    pub async fn add(&mut self, piece: &str, censor: &mut impl Censor) -> Range<usize> {
        let start = self.text.len();
        let mut boundary = self.settled;
        for letter in piece.chars() {
            let was_quoted = matches!(self.open, Open::Quoted(_));
            self.open = self.open_after(letter);
            self.is_in_span = !was_quoted && letter != '\n' && self.is_in_span != (letter == '`');
            self.text.push(letter);
            if !self.is_in_markup() && (letter.is_whitespace() || was_quoted) {
                boundary = self.text.len();
            }
        }
        match censor.reach() {
            Reach::Nothing => self.cleared = self.text.len(),
            Reach::WholeText => {}
            Reach::Links => {
                self.judge(boundary, censor).await;
                self.settled = boundary;
                // A word that is waiting already is not searched anew.
                let is_waiting = boundary < start && self.cleared < start;
                let recent = self.text.ceil_char_boundary(start.saturating_sub(8).max(boundary));
                let is_held =
                    self.is_in_markup() || is_waiting || may_open_a_link(&self.text[recent..]);
                if !is_held && link_readings(self.last_word()).is_empty() {
                    self.cleared = self.text.len();
                }
            }
        }
        start..self.text.len()
    }

    /// The end of what is not settled. A longer word has waited for its dot, or has none.
    fn last_word(&self) -> &str {
        const MAX_BYTES: usize = 512;
        &self.text[self
            .text
            .ceil_char_boundary(self.text.len().saturating_sub(MAX_BYTES).max(self.settled))..]
    }

    /// Judges what is waiting. If more text follows, it is still judged with the word that it goes on.
    pub async fn pause(&mut self, censor: &mut impl Censor) {
        self.judge(self.text.len(), censor).await;
    }

    fn is_in_markup(&self) -> bool {
        self.open != Open::Nothing || self.is_in_span
    }

    fn open_after(&self, letter: char) -> Open {
        let follows = |ending: &str| self.text.ends_with(ending);
        match (self.open, letter) {
            (Open::Quoted(false), '"') => Open::Nothing,
            (Open::Quoted(is_escaped), _) => Open::Quoted(!is_escaped && letter == '\\'),
            (Open::Nothing, '"') if self.is_json => Open::Quoted(false),
            (Open::Nothing, '(') if follows("]") || follows("url") => Open::Target(1),
            (Open::Nothing, _)
                if follows("<") && (letter.is_alphabetic() || "/!&".contains(letter)) =>
            {
                Open::Tag(None)
            }
            (Open::Target(1), '<') if self.text.trim_end().ends_with("](") => Open::Angled,
            (Open::Angled, '>') if !follows("\\") => Open::Target(1),
            (Open::Angled, '\n') => Open::Target(1),
            (Open::Target(1), ')') | (Open::Tag(None), '>') => Open::Nothing,
            (Open::Target(depth), '(') => Open::Target(depth + 1),
            (Open::Target(depth), ')') => Open::Target(depth - 1),
            (Open::Tag(None), '"' | '\'') => Open::Tag(Some(letter)),
            (Open::Tag(Some(quote)), _) if quote == letter => Open::Tag(None),
            (open, _) => open,
        }
    }

    async fn judge(&mut self, end: usize, censor: &mut impl Censor) {
        if end <= self.cleared {
            return;
        }
        // Markup that is still open at a pause is judged as if it closed there.
        let closing = match self.open {
            Open::Tag(quote) if end == self.text.len() => quote.into_iter().chain(['>']).collect(),
            Open::Target(depth) if end == self.text.len() => ")".repeat(depth),
            Open::Angled if end == self.text.len() => ">)".into(),
            _ => String::new(),
        };
        let stretch = format!("{}{closing}", &self.text[self.settled..end]);
        let shown = if self.is_json {
            self.shown_as_json(&stretch, censor).await
        } else {
            self.shown_as_prose(&stretch, end, censor).await
        };
        let shown = without_escaped_sign(&shown);
        if shown != stretch {
            let shown = shown.strip_suffix(&closing).unwrap_or(&shown);
            let gone = &self.text[self.settled..self.cleared];
            let from_the_cut = || shown.find(LINK_REMOVED).map_or(shown, |at| &shown[at..]);
            let mut instead = shown.strip_prefix(gone).unwrap_or_else(from_the_cut).to_owned();
            // A target whose start was shown must not stay open, and take in the text that follows.
            if !self.is_json && gone.contains("](") && !instead.contains(')') {
                instead.insert(0, ')');
            }
            self.edits.push((self.cleared..end, instead));
        }
        self.cleared = end;
    }

    /// Each string is judged as what it spells, and stays a string.
    async fn shown_as_json(&mut self, stretch: &str, censor: &mut impl Censor) -> String {
        static STRING: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?s)"(?:[^"\\]|\\.)*""#));
        let (mut shown, mut from) = (String::new(), 0);
        for found in STRING.find_iter(stretch) {
            let Ok(spelt) = serde_json::from_str::<String>(found.as_str()) else { continue };
            shown += &self.shown_as_prose(&stretch[from..found.start()], 0, censor).await;
            let own = self.shown_as_prose(&spelt, 0, censor).await;
            shown += &if own == spelt {
                found.as_str().to_owned()
            } else {
                serde_json::Value::from(own).to_string()
            };
            from = found.end();
        }
        shown + self.shown_as_prose(&stretch[from..], 0, censor).await.as_str()
    }

    /// `end` is where `stretch` ends in the text.
    async fn shown_as_prose(
        &mut self,
        stretch: &str,
        end: usize,
        censor: &mut impl Censor,
    ) -> String {
        let links = link_readings(stretch);
        if links.is_empty()
            && (censor.reach() != Reach::WholeText || !stretch.contains(char::is_alphanumeric))
        {
            return stretch.to_owned();
        }
        let earlier: String = self.recent_links.iter().map(|link| format!("{link} ")).collect();
        let opening = if earlier.is_empty() { earlier } else { earlier + "\n\n" };
        let without_opening =
            |shown: String| match shown.split_once("\n\n").filter(|_| !opening.is_empty()) {
                Some((_, own)) => own.to_owned(),
                None => shown,
            };
        let label = if !self.is_json && self.begins_in_a_label() { "[label " } else { "" };
        let own = without_opening(censor.shown(&format!("{opening}{label}{stretch}")).await);
        let mut shown = own.strip_prefix(label).unwrap_or(&own).to_owned();
        // The stretch alone does not show that it is in a block of code, where less is a link.
        if shown != stretch
            && self.settled > 0
            && !stretch.contains("```")
            && self.text[..end].contains("```")
            && ends_in_code(&self.text[..self.text.ceil_char_boundary(self.settled + 1)])
        {
            censor.settle(false);
            let fenced = without_opening(censor.shown(&format!("{opening}```\n{stretch}")).await);
            shown = fenced.strip_prefix("```\n").unwrap_or(&fenced).to_owned();
        }
        censor.settle(true);
        if censor.reach() == Reach::Links {
            let kept = links.into_iter().filter(|link| {
                !link.contains('\n')
                    && shown.contains(link)
                    && link_readings(link).contains(link)
                    && !self.recent_links.contains(link)
            });
            self.recent_links.extend(kept.collect::<Vec<_>>());
            self.recent_links.drain(..self.recent_links.len().saturating_sub(LINKS_IN_VIEW));
        }
        shown
    }

    /// Whether what is not settled goes on with the label of a link, as after `[your `.
    fn begins_in_a_label(&self) -> bool {
        const MAX_BYTES: usize = 256;
        let from = self.text.ceil_char_boundary(self.settled.saturating_sub(MAX_BYTES));
        self.text[from..self.settled].rsplit_once('[').is_some_and(|(before, label)| {
            !before.ends_with('\\') && !label.contains([']', '`', '<', '>', '\n'])
        })
    }

    /// Where `whole` last stood in the text, for an event that says it again.
    pub fn place_of(&self, whole: &str) -> Option<Range<usize>> {
        self.text.rfind(whole).map(|start| start..start + whole.len())
    }

    /// What the user is shown of a stretch that has been cleared.
    pub fn shown(&self, stretch: Range<usize>) -> String {
        let (mut shown, mut from) = (String::new(), stretch.start);
        let first = self.edits.partition_point(|(edited, _)| edited.end <= stretch.start);
        for (edited, instead) in
            self.edits[first..].iter().take_while(|(edited, _)| edited.start < stretch.end)
        {
            if edited.start >= from {
                shown.extend([&self.text[from..edited.start], instead]);
            }
            from = edited.end.min(stretch.end);
        }
        shown.push_str(&self.text[from..stretch.end]);
        shown
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }
}
