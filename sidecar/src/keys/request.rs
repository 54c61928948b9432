//! Reads a key write, and refuses what Ranger's table cannot hold. Ranger would find that out only
//! after it had changed its memory.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::front::route::{KeyUse, MAX_ALIAS_CHARS, is_plain};

/// Leaves room in the alias for `@` and a version number.
const MAX_NAME_CHARS: usize = MAX_ALIAS_CHARS - 7;
const MAX_CIPHER_CHARS: usize = 255;
const MAX_DESCRIPTION_CHARS: usize = 512;
const MAX_KEY_BITS: i64 = 4096;
/// Cipher, description and attributes are also sealed together into a column of 2,048 base64
/// characters. This is what fits beside Java's serialization and a six-digit version count.
const MAX_SEALED_BYTES: usize = 880;
const KEY_ACL_ATTRIBUTE: &str = "key.acl.name";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Roll,
    Delete,
}

impl Operation {
    pub const ALL: [Self; 3] = [Self::Create, Self::Roll, Self::Delete];

    pub fn label(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Roll => "roll",
            Self::Delete => "delete",
        }
    }

    /// As it appears in a thread dump.
    pub fn java_name(self) -> &'static str {
        match self {
            Self::Create => "createKey",
            Self::Roll => "rollNewVersion",
            Self::Delete => "deleteKey",
        }
    }
}

#[derive(Debug)]
pub struct Write {
    pub operation: Operation,
    pub target: KeyUse,
}

impl Write {
    /// Rewrites the body from what was understood, so that the JVM cannot read another name in it.
    pub fn create(body: &mut Bytes) -> Result<Self, String> {
        let fields = object(body)?;
        let name = text(&fields, "name", MAX_NAME_CHARS)?.ok_or("name is missing; give the key a name")?;
        let write = Self::new(Operation::Create, name)?;
        let cipher = text(&fields, "cipher", MAX_CIPHER_CHARS)?.unwrap_or("AES/CTR/NoPadding");
        let description = text(&fields, "description", MAX_DESCRIPTION_CHARS)?.unwrap_or_default();
        text(&fields, "material", usize::MAX)?;
        if fields
            .get("length")
            .is_some_and(|bits| !bits.as_i64().is_some_and(|n| (0..=MAX_KEY_BITS).contains(&n)))
        {
            return Err(format!("length must be a number of bits up to {MAX_KEY_BITS}, such as 128 or 256"));
        }
        let mut attributes = match fields.get("attributes") {
            None | Some(Value::Null) => Map::new(),
            Some(Value::Object(attributes)) if attributes.values().all(Value::is_string) => {
                attributes.clone()
            }
            Some(_) => return Err("attributes must be an object whose values are strings".to_owned()),
        };
        if attributes.get(KEY_ACL_ATTRIBUTE).is_none_or(|acl| acl == "") {
            attributes.insert(KEY_ACL_ATTRIBUTE.to_owned(), name.into());
        }
        let sealed: usize =
            [cipher.into(), description.into(), attributes.into()].iter().map(java_json_bytes).sum();
        if sealed > MAX_SEALED_BYTES {
            return Err(format!(
                "the name, cipher, description and attributes take {sealed} bytes together, and Ranger's table \
                 holds {MAX_SEALED_BYTES}; shorten the description or the attributes"
            ));
        }
        *body = Value::Object(fields).to_string().into();
        Ok(write)
    }

    pub fn roll(name: &str, body: &[u8]) -> Result<Self, String> {
        text(&object(body)?, "material", usize::MAX)?;
        Self::new(Operation::Roll, name)
    }

    pub fn delete(name: &str) -> Result<Self, String> {
        Self::new(Operation::Delete, name)
    }

    fn new(operation: Operation, name: &str) -> Result<Self, String> {
        if name.contains('@') || !is_plain(name) {
            return Err("a key's name takes letters, digits, - and _, and no version".to_owned());
        }
        Ok(Self { operation, target: KeyUse::name(name) })
    }
}

/// The key in the path, and each version that the batch names.
pub fn versions_in_batch(key: &KeyUse, body: &[u8]) -> Result<Vec<KeyUse>, String> {
    #[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
    struct Entry {
        #[serde(rename = "versionName")]
        version: String,
    }
    let entries: std::collections::BTreeSet<Entry> =
        serde_json::from_slice(body).map_err(|_| "the body must be a JSON array of encrypted keys")?;
    let versions = entries.iter().map(|entry| KeyUse::version(&entry.version));
    let uses: Vec<_> = versions.chain([key.clone()]).collect();
    if uses.iter().any(|named| named.spelling != key.spelling) {
        return Err("every versionName must be a version of the key in the path".to_owned());
    }
    Ok(uses)
}

/// serde's own message could quote key material.
fn object(body: &[u8]) -> Result<Map<String, Value>, String> {
    serde_json::from_slice(body).map_err(|error| {
        format!("the body must be a JSON object; see line {}, column {}", error.line(), error.column())
    })
}

fn text<'a>(fields: &'a Map<String, Value>, name: &str, max_chars: usize) -> Result<Option<&'a str>, String> {
    match fields.get(name) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) if text.contains('\0') => Err(format!("{name} contains NUL; remove it")),
        Some(Value::String(text)) if text.chars().count() > max_chars => {
            Err(format!("{name} is too long; Ranger's table holds {max_chars} characters"))
        }
        Some(Value::String(text)) => Ok(Some(text)),
        Some(_) => Err(format!("{name} must be a string")),
    }
}

/// Java's writer also escapes the two Unicode line separators, from three bytes to six.
fn java_json_bytes(value: &Value) -> usize {
    let json = value.to_string();
    json.len() + 3 * json.matches(['\u{2028}', '\u{2029}']).count()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_the_table_cannot_hold_is_refused_by_field() {
        for (body, field) in [
            (json!({"name": "k", "description": "d".repeat(513)}), "description is too long"),
            (json!({"name": "k", "description": "漢".repeat(400)}), "shorten the description"),
            (json!({"name": "k", "description": "a\0b"}), "description contains NUL"),
            (json!({"name": "k", "attributes": {"a": "v".repeat(1100)}}), "the attributes"),
            (json!({"name": "k", "attributes": {"a": 1}}), "attributes must be"),
            (json!({"name": "k".repeat(254)}), "name is too long"),
            (json!({"name": "k@0"}), "no version"),
            (json!({"name": "k", "length": "128"}), "length must be"),
            (json!([]), "JSON object"),
        ] {
            let refusal = Write::create(&mut body.to_string().into()).unwrap_err();
            assert!(refusal.contains(field), "{refusal}");
        }
    }

    #[test]
    fn the_jvm_sees_the_name_that_we_saw() {
        let mut body = Bytes::from(r#"{"name": "decoy", "n\u0061me": "Real"}"#);
        assert_eq!(Write::create(&mut body).unwrap().target.key, "real");
        assert_eq!(body, r#"{"name":"Real"}"#);
    }

    #[test]
    fn a_batch_names_versions_of_one_key() {
        let batch = |version| {
            versions_in_batch(&KeyUse::name("k"), json!([{"versionName": version}]).to_string().as_bytes())
        };
        assert_eq!(batch("k@3").unwrap(), [KeyUse::version("k@3"), KeyUse::name("k")]);
        assert!(batch("other@0").is_err());
    }
}
