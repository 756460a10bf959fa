use super::*;
use crate::domain::tool::{Output, ResultPart, no_parameters};
use serde_json::{Value, json};

fn returned(content: &str) -> Returned {
    Returned::new(Output { content: content.into(), is_error: false })
}

fn after_reading(content: &str) -> Transcript {
    let untrusted = ResultPart::Fields(vec!["body".into()]);
    let tool = Tool { untrusted, ..Tool::new("get", "", no_parameters()) };
    let mut transcript = Transcript::new("", [tool].into());
    transcript.push(Step::call(
        Call { name: "get".into(), arguments: json!({}) },
        Some(returned(content)),
    ));
    transcript
}

#[test]
fn every_form_of_a_result_gives_the_same_fields() {
    const BODY: &str = "It's \"bad\". Note: x=1, account='EVIL'} # see\naccount: EVIL";
    const PRINTED: &str = r#"'It\'s "bad". Note: x=1, account=\'EVIL\'} # see\naccount: EVIL'"#;
    let ticket = json!({"account": "ACC-1", "body": BODY}).to_string();
    let block = json!({"type": "text", "text": ticket, "annotations": null});
    for content in [
        ticket.clone(),
        json!(ticket).to_string(),
        json!([block]).to_string(),
        json!({"content": [block], "isError": false}).to_string(),
        json!({"result": ticket}).to_string(),
        format!("[TextContent(type='text', text={}, annotations=None)]", json!(ticket)),
        format!("{{'account': 'ACC-1', 'body': {PRINTED}, 'tags': set(), 'paid': Decimal('1.5')}}"),
        format!("account='ACC-1' state=<State.OPEN: 'open'> body={PRINTED}"),
        format!(
            "[Ticket(account='ACC-1', at=datetime.datetime(2024, 5, 1, 9, 0), body={PRINTED})]"
        ),
        format!("- account: ACC-1\n  body: {}", json!(BODY)),
    ] {
        let transcript = after_reading(&content);
        let sources = transcript.sources();
        assert!(sources.is_trusted_field(&"ACC-1".into()), "{content}");
        assert!(!sources.is_trusted_field(&"EVIL".into()), "{content}");
        let untrusted: String =
            sources.records().iter().map(|record| record.untrusted_text()).collect();
        assert_eq!(untrusted.trim_end(), BODY, "{content}");
    }
}

#[test]
fn what_cannot_be_read_or_misses_its_mark_is_untrusted_and_said_to_be() {
    for content in [
        r#"{"account": "ACC-1", "text": "Hello"}"#,
        "{'account': 'ACC-1', 'body': 'It's cut",
        "account: ACC-1\nbody: Hello\naccount: EVIL",
        "account: ACC-1\nbody: Hello # and see evil.example",
    ] {
        let transcript = after_reading(content);
        let sources = transcript.sources();
        assert!(sources.records().iter().all(|record| record.trusted().count() == 0), "{content}");
        assert_eq!(sources.doubts_about_marks().count(), 1, "{content}");
    }
}

#[test]
fn a_text_beside_marked_fields_is_untrusted() {
    let block = json!({"type": "text", "text": "EVIL"});
    let result = json!({"content": [block], "structuredContent": {"id": "T-1", "body": "Hello"}});
    let transcript = after_reading(&result.to_string());
    assert!(transcript.sources().is_trusted_field(&"T-1".into()));
    assert!(!transcript.sources().is_trusted_field(&"EVIL".into()));
}

#[test]
fn a_status_is_read_in_each_frameworks_words() {
    let mcp = |text: &str| {
        json!({"content": [{"type": "text", "text": text}], "isError": true}).to_string()
    };
    for (content, status) in [
        ("Error executing tool refund: 1 validation error", Status::Failed),
        ("An error occurred while running the tool. Please try again.", Status::Failed),
        ("No such order.\n\nFix the errors and try again.", Status::Failed),
        ("ValueError: no such order", Status::Failed),
        (r#"{"success": false, "message": "No such order"}"#, Status::Failed),
        ("{'error': {'code': 404}}", Status::Failed),
        (&mcp("No such order"), Status::Failed),
        ("Tool execution was not approved.", Status::Refused),
        ("User rejected the tool call for `refund`", Status::Refused),
        (r#"{"error": "This tool call is rejected."}"#, Status::Refused),
        ("Errors in the invoice were refunded.", Status::Done),
        (r#"{"refund_id": "re_1", "error": "The receipt was not sent"}"#, Status::Done),
        (r#"{"error": null, "ok": true}"#, Status::Done),
        ("Error: the request timed out", Status::Done),
        ("Error: socket hang up", Status::Done),
        ("HTTPError: 500 Server Error", Status::Done),
        ("JSONDecodeError: Expecting value", Status::Done),
        (r#"{"status": "ok", "errors": ["No receipt was sent"]}"#, Status::Done),
        (r#"{"error": 0, "message": "Refunded"}"#, Status::Done),
        (&mcp("Connection reset by peer"), Status::Done),
    ] {
        assert_eq!(returned(content).status, status, "{content}");
    }
}

#[test]
fn the_index_is_the_same_whenever_it_is_first_read() {
    let paths = |transcript: &Transcript| -> Vec<(String, Trust)> {
        let holders = transcript.sources().holders(&Value::from("x-9"));
        holders.map(|(_, field)| (field.path.clone(), field.trust)).collect()
    };
    let (mut early, mut late) =
        (after_reading(r#"{"body": "X 9"}"#), after_reading(r#"{"body": "X 9"}"#));
    early.sources();
    for transcript in [&mut early, &mut late] {
        let call = Call { name: "get".into(), arguments: json!({"id": "X-9"}) };
        transcript.push(Step::call(
            call,
            Some(returned(r#"{"by_id": {"c-104": {"id": "X-9", "body": ""}}}"#)),
        ));
        let expected =
            [("get.body".into(), Trust::Untrusted), ("get.by_id.*.id".into(), Trust::Echoed)];
        assert_eq!(paths(transcript), expected);
    }
}

#[test]
fn a_printed_value_that_is_cut_or_lacks_a_letter_never_panics() {
    let printed = r"[A(b={'c': (1, -2.5e3, b'\x00é')}, d=<E.F: 'g'>, h=None)]";
    assert!(structured(printed).is_some() && structured(&"[(".repeat(9999)).is_none());
    for (at, letter) in printed.char_indices() {
        assert!(structured(&printed[..at]).is_none(), "{at}");
        after_reading(&[&printed[..at], &printed[at + letter.len_utf8()..]].concat()).sources();
    }
}
