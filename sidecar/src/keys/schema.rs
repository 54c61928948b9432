//! The tables and the guard.

/// Taken by every transaction that changes the schema, since `IF NOT EXISTS` does not survive a race.
pub const LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('kms_operator_schema'), 0);";

pub const RANGER_TABLES: &str = include_str!("sql/ranger_tables.sql");
pub const OWN_TABLES: &str = include_str!("sql/own_tables.sql");
pub const GUARD: &str = include_str!("sql/guard.sql");
/// Takes the triggers with it.
pub const LIFT_GUARD: &str = "DROP FUNCTION IF EXISTS kms_operator_guard() CASCADE;";

/// An SQL expression.
pub const IS_GUARDED: &str = "(SELECT count(*) = 3 FROM pg_trigger WHERE tgrelid = to_regclass('ranger_keystore') \
    AND tgname LIKE 'kms\\_operator\\_guard%' AND tgenabled <> 'D')";
