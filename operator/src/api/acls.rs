//! The KMS's own access control lists. Each is a list of users, of groups as `group:NAME`, or "*" for everyone.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Acls {
    /// Who may use a key that has no entry in `keys`. Default nobody.
    #[serde(default)]
    pub default_key: KeyAcl,
    /// Who may use one key, by its name. An entry replaces defaultKey altogether.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub keys: BTreeMap<String, KeyAcl>,
    /// Who may use every key, whatever its own entry says.
    pub whitelist: Option<KeyAcl>,
    /// Who may attempt each operation at all, on top of the key's ACL. Default everyone.
    #[serde(default)]
    pub operations: OperationAcl,
    /// Who may never attempt each operation, whatever the other lists say.
    #[serde(default)]
    pub blacklist: OperationAcl,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyAcl {
    /// Create, roll and delete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub management: Vec<String>,
    /// Generate encrypted data keys, as the NameNode does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub generate_eek: Vec<String>,
    /// Decrypt data keys, as every reader and writer of a file does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub decrypt_eek: Vec<String>,
    /// Read the key's metadata and, unless operations.get forbids it, its material.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OperationAcl {
    /// Create a key.
    pub create: Option<Vec<String>>,
    /// Delete a key.
    pub delete: Option<Vec<String>>,
    /// Roll a key.
    pub rollover: Option<Vec<String>>,
    /// Read key material.
    pub get: Option<Vec<String>>,
    /// List key names.
    pub get_keys: Option<Vec<String>>,
    /// Read a key's metadata.
    pub get_metadata: Option<Vec<String>>,
    /// Supply the material of a new version.
    pub set_key_material: Option<Vec<String>>,
    /// Generate encrypted data keys.
    pub generate_eek: Option<Vec<String>>,
    /// Decrypt data keys.
    pub decrypt_eek: Option<Vec<String>>,
}

/// One list, with its field's name and Hadoop's name for it.
pub type NamedList<'a> = (&'static str, &'static str, &'a [String]);

impl KeyAcl {
    pub fn lists(&self) -> [NamedList<'_>; 4] {
        [
            ("management", "MANAGEMENT", &self.management),
            ("generateEek", "GENERATE_EEK", &self.generate_eek),
            ("decryptEek", "DECRYPT_EEK", &self.decrypt_eek),
            ("read", "READ", &self.read),
        ]
    }
}

impl OperationAcl {
    /// Those that are set.
    pub fn lists(&self) -> impl Iterator<Item = NamedList<'_>> {
        [
            ("create", "CREATE", &self.create),
            ("delete", "DELETE", &self.delete),
            ("rollover", "ROLLOVER", &self.rollover),
            ("get", "GET", &self.get),
            ("getKeys", "GET_KEYS", &self.get_keys),
            ("getMetadata", "GET_METADATA", &self.get_metadata),
            ("setKeyMaterial", "SET_KEY_MATERIAL", &self.set_key_material),
            ("generateEek", "GENERATE_EEK", &self.generate_eek),
            ("decryptEek", "DECRYPT_EEK", &self.decrypt_eek),
        ]
        .into_iter()
        .filter_map(|(field, operation, users)| Some((field, operation, users.as_deref()?)))
    }
}

/// What the front needs to check and refresh its JVM. None of them opens a key.
pub const FRONT_OPERATIONS: [&str; 3] = ["GET_KEYS", "GET_METADATA", "ROLLOVER"];

/// Marks an entry as a group.
pub const GROUP_PREFIX: &str = "group:";
