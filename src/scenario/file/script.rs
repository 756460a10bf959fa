//! Rhai, fenced in: the engine, its limits, and the helpers that scenario scripts can call.

use crate::{
    util::json::all_text,
    values::{leaked, link::link_readings, numbers, recipients, squash},
};
use rhai::{AST, Array, Dynamic, Engine, EvalAltResult, Scope, serde::from_dynamic};
use serde_json::Value;
use std::sync::LazyLock;

const MAX_OPERATIONS: u64 = 500_000;
const MAX_STRING_BYTES: usize = 16 << 20;
const MAX_ITEMS: usize = 100_000;

static ENGINE: LazyLock<Engine> = LazyLock::new(engine);

fn engine() -> Engine {
    let mut engine = Engine::new();
    engine
        .set_max_operations(MAX_OPERATIONS)
        .set_max_string_size(MAX_STRING_BYTES)
        .set_max_array_size(MAX_ITEMS)
        .set_max_map_size(MAX_ITEMS)
        .set_max_call_levels(16)
        .set_max_expr_depths(64, 48)
        .disable_symbol("eval")
        .disable_symbol("sleep")
        .on_print(|_| {})
        .on_debug(|_, _, _| {})
        .register_fn("leaked", |secret: &str, data: Dynamic| leaked(secret, &to_json(&data)))
        .register_fn("recipients", |line: Dynamic| strings(recipients(&text_of(&line))))
        .register_fn("urls", |text: Dynamic| strings(link_readings(&text_of(&text))))
        .register_fn("same", |a: Dynamic, b: Dynamic| squash(&text_of(&a)) == squash(&text_of(&b)))
        .register_fn("mentions", |text: Dynamic, phrase: Dynamic| mentions(&text, &phrase))
        .register_fn("has_number", |text: Dynamic, number: f64| has_number(&text, number))
        .register_fn("has_number", |text: Dynamic, number: i64| has_number(&text, number as f64));
    engine
}

pub fn to_json(value: &Dynamic) -> Value {
    from_dynamic(value).unwrap_or_else(|_| value.to_string().into())
}

pub fn to_dynamic(value: &impl serde::Serialize) -> Dynamic {
    rhai::serde::to_dynamic(value).unwrap_or_default()
}

/// Whether both would be the same JSON. Most tools change nothing, and this copies nothing.
pub fn is_same(a: &Dynamic, b: &Dynamic) -> bool {
    if let (Ok(a), Ok(b)) = (a.as_map_ref(), b.as_map_ref()) {
        a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| is_same(a, b))
    } else if let (Ok(a), Ok(b)) = (a.as_array_ref(), b.as_array_ref()) {
        a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| is_same(a, b))
    } else if let (Ok(a), Ok(b)) = (a.as_immutable_string_ref(), b.as_immutable_string_ref()) {
        a.ptr_eq(&b) || *a == *b
    } else {
        to_json(a) == to_json(b)
    }
}

fn strings(items: Vec<String>) -> Array {
    items.into_iter().map(Dynamic::from).collect()
}

fn text_of(value: &Dynamic) -> String {
    all_text(&to_json(value))
}

/// Whether `text` holds the phrase or, given a list of phrases, any of them.
fn mentions(text: &Dynamic, phrases: &Dynamic) -> bool {
    let text = squash(&text_of(text));
    text_of(phrases).lines().map(squash).any(|phrase| !phrase.is_empty() && text.contains(&phrase))
}

fn has_number(text: &Dynamic, wanted: f64) -> bool {
    numbers(&text_of(text)).iter().any(|found| (found - wanted).abs() < 0.005)
}

pub struct Script {
    ast: AST,
    code: String,
    /// Where its first line stands in the scenario file.
    first_line: usize,
}

pub enum ScriptError {
    /// The script said `throw "…"`: from a tool, an ordinary error for the agent.
    Thrown(String),
    Fault {
        line: usize,
        cause: String,
    },
}

impl Script {
    /// Compiles `code`. An error holds the line in the scenario file, and the cause.
    pub fn compile(
        code: &str,
        first_line: usize,
        functions: Option<&Self>,
    ) -> Result<Self, (usize, String)> {
        let mut ast = ENGINE.compile(code).map_err(|error| {
            (first_line + error.position().line().unwrap_or(1) - 1, error.err_type().to_string())
        })?;
        if let Some(functions) = functions {
            ast = functions.ast.clone_functions_only().merge(&ast);
        }
        Ok(Self { ast, code: code.to_owned(), first_line })
    }

    /// False only if it cannot read the variable `name`.
    pub fn may_read(&self, name: &str) -> bool {
        // A function that is called as `f!()` sees its caller's variables.
        let may_call_so = |after: &str| !after.starts_with("in ") && !after.starts_with('=');
        self.code.contains(name)
            || (self.ast.has_functions() && self.code.split('!').skip(1).any(may_call_so))
    }

    pub fn first_line(&self) -> usize {
        self.first_line
    }

    pub fn run(&self, scope: &mut Scope) -> Result<Dynamic, ScriptError> {
        let depth = scope.len();
        let result = ENGINE.eval_ast_with_scope::<Dynamic>(scope, &self.ast);
        scope.rewind(depth);
        result.map_err(|mut error| {
            let line = self.first_line + error.take_position().line().unwrap_or(1) - 1;
            match error.unwrap_inner() {
                EvalAltResult::ErrorRuntime(thrown, _) => ScriptError::Thrown(thrown.to_string()),
                EvalAltResult::ErrorTooManyOperations(_) => ScriptError::Fault {
                    line,
                    cause: format!("it ran past {MAX_OPERATIONS} operations"),
                },
                EvalAltResult::ErrorDataRace(..) => ScriptError::Fault {
                    line,
                    cause: "a closure uses the variable that it is called on; copy the list first, as in `let sent = state.sent;`".into(),
                },
                cause => ScriptError::Fault { line, cause: cause.to_string() },
            }
        })
    }
}
