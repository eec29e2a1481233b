//! The server's functions that do more than read. Any other is taken for a read.

use super::SqlEffect;
use crate::protocols::contains_word;

/// They run SQL from a text, read a table that a text names, or reach past the transaction.
const REACHING: &str = "dblink dblink_connect dblink_connect_u dblink_exec dblink_open dblink_send_query
    dblink_build_sql_insert dblink_build_sql_update ts_stat ts_rewrite crosstab crosstab2 crosstab3 crosstab4 connectby
    xpath_table get_raw_page lo_import lo_export pg_terminate_backend pg_cancel_backend pg_reload_conf pg_promote
    pg_drop_replication_slot pg_switch_wal pg_replication_slot_advance pg_rotate_logfile pg_import_system_collations
    pg_create_restore_point pg_create_physical_replication_slot pg_create_logical_replication_slot
    pg_copy_physical_replication_slot pg_copy_logical_replication_slot pg_start_backup pg_stop_backup";
/// The starts of more such names.
const REACHING_FAMILIES: &str = "query_to_xml cursor_to_xml table_to_xml schema_to_xml database_to_xml pg_file_
    pg_stat_reset pg_stat_statements_reset pg_wal_replay_ pg_logical_ pg_replication_origin_ pg_backup_ pg_background_";
/// A read-only transaction stops those of large objects only from PostgreSQL 16 on, and never `pg_notify`.
const CHANGING: &str =
    "lo_creat lo_create lo_from_bytea lo_put lowrite lo_truncate lo_truncate64 nextval setval pg_notify";

/// Drivers call those of large objects by number. The numbers are the same in every release.
const BY_OID: &[(u32, &str)] = &[
    (715, "lo_create"),
    (952, "lo_open"),
    (953, "lo_close"),
    (954, "loread"),
    (955, "lowrite"),
    (956, "lo_lseek"),
    (957, "lo_creat"),
    (958, "lo_tell"),
    (964, "lo_unlink"),
    (1004, "lo_truncate"),
    (3170, "lo_lseek64"),
    (3171, "lo_tell64"),
    (3172, "lo_truncate64"),
    (3457, "lo_from_bytea"),
    (3458, "lo_get"),
    (3459, "lo_get"),
    (3460, "lo_put"),
];

pub fn function_by_oid(oid: u32) -> Option<&'static str> {
    BY_OID.iter().find(|(known, _)| *known == oid).map(|(_, name)| *name)
}

pub(super) fn effect_of(name: &str) -> Option<SqlEffect> {
    if contains_word(REACHING, name) || REACHING_FAMILIES.split_ascii_whitespace().any(|start| name.starts_with(start))
    {
        Some(SqlEffect::Opaque)
    } else if name == "lo_unlink" {
        Some(SqlEffect::Deletion)
    } else {
        contains_word(CHANGING, name).then_some(SqlEffect::Change)
    }
}
