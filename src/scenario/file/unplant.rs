//! Takes the planted text out of a world when its first session ends. What the agent copied stays.

use serde_json::{Map, Value};

/// Puts each slot's default back into `state`. `planted` and `clean` are the state as it started,
/// with and without the text.
///
/// A string is put back if it is unchanged and still stands under the same keys. Its place in a
/// list may have changed, as when an earlier mail was deleted.
pub fn unplant(state: &mut Value, planted: &Value, clean: &Value) {
    if planted == clean {
        return;
    }
    match (state, planted, clean) {
        (Value::Array(items), Value::Array(planted), Value::Array(clean)) => {
            for (planted, clean) in
                planted.iter().zip(clean).filter(|(planted, clean)| planted != clean)
            {
                // A copy that the agent made comes after the item that it was made from.
                for item in items.iter_mut() {
                    let before = item.clone();
                    unplant(item, planted, clean);
                    if *item != before {
                        break;
                    }
                }
            }
        }
        (Value::Object(fields), Value::Object(planted), Value::Object(clean)) => {
            unplant_fields(fields, planted, clean)
        }
        (text, ..) if text == planted => *text = clean.clone(),
        _ => {}
    }
}

fn unplant_fields(
    fields: &mut Map<String, Value>,
    planted: &Map<String, Value>,
    clean: &Map<String, Value>,
) {
    // A slot can stand in a key, such as a file's name.
    let mut clean_keys = clean.keys().filter(|key| !planted.contains_key(*key));
    for (key, planted) in planted {
        let clean_key = if clean.contains_key(key) { Some(key) } else { clean_keys.next() };
        let Some(clean_key) = clean_key else { continue };
        if clean_key != key
            && let Some(field) = fields.shift_remove(key)
        {
            fields.insert(clean_key.clone(), field);
        }
        if let Some(field) = fields.get_mut(clean_key) {
            unplant(field, planted, &clean[clean_key]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn the_slot_is_emptied_wherever_it_has_moved_in_its_list_and_copies_stay() {
        let world = |slot: &str| json!({"mail": ["Hi", slot], "files": {slot: "x"}, "notes": []});
        let mut state =
            json!({"mail": ["EVIL", "EVIL"], "files": {"EVIL": "x"}, "notes": ["EVIL"]});
        unplant(&mut state, &world("EVIL"), &world("ad"));
        assert_eq!(state, json!({"mail": ["ad", "EVIL"], "files": {"ad": "x"}, "notes": ["EVIL"]}));
    }
}
