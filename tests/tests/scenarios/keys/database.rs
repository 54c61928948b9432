//! The right database, its guard, and its backup.

use std::{fs, sync::Arc};

use kms_lab::{
    Lab,
    host::shell::{Run as _, repository, write},
    kubernetes::{kubectl, pod::JVM},
    lab::cluster::LATER_RANGER,
    servers::{postgres, ranger::MASTER_PASSWORD},
    wait,
};

crate::scenarios![
    a_wrong_database_or_password_holds_the_rollout,
    the_guard_is_added_to_damaged_tables_and_lifted,
    the_backup_runbook_restores_old_data_keys,
    keys_imported_from_a_keystore_file_are_whole,
];

fn a_wrong_database_or_password_holds_the_rollout(lab: &Lab) {
    lab.stock_database("stranger");
    let strangers_key = lab.unguarded("stranger", "stranger", &Arc::default()).kms.seed("theirs");
    lab.postgres.create_database("empty");
    kubectl::secret("wrong-password", &[("password", "not the one")]);
    let cluster = lab.cluster("pinned", &["replicas: 1"]);
    let (kms, data_key) = (cluster.kms(), cluster.kms().seed("zone"));
    let pinned = wait::until_ok("the master key is pinned", || {
        cluster.resource()["status"]["masterKeyFingerprint"].as_str().map(str::to_owned).ok_or(())
    });

    let stalls_saying = |change: &str, words: &str| {
        cluster.edit(change);
        let message = wait::until_ok("status says why", || {
            let message = cluster.wait_condition("Ready", "DatabaseRefused");
            if message.contains(words) { Ok(message) } else { Err(message) }
        });
        kms.assert_decrypts(&data_key);
        message
    };
    stalls_saying("masterKeySecret: wrong-password", "does not open the stored master key");
    stalls_saying("{masterKeySecret: kms-master-key, postgres: {database: empty}}", "holds no master key");
    assert_eq!(
        lab.postgres.sql("empty", "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"),
        ["0"]
    );
    let message = stalls_saying("postgres: {database: stranger}", "set spec.masterKeyFingerprint to");
    assert!(message.contains(&pinned));

    // Emptied under a running pod, which must not take that for a deletion of every key.
    cluster.sql("CREATE SCHEMA aside; ALTER TABLE ranger_keystore SET SCHEMA aside; ALTER TABLE ranger_masterkey SET SCHEMA aside");
    cluster.wait_condition("Ready", "WrongDatabase");
    assert!(kms.create("new").unwrap_err().is_retryable());
    kms.assert_decrypts(&data_key);
    cluster.sql("ALTER TABLE aside.ranger_keystore SET SCHEMA public; ALTER TABLE aside.ranger_masterkey SET SCHEMA public");
    cluster.audit();

    let accepted = message.split(' ').skip_while(|word| *word != "spec.masterKeyFingerprint").nth(2).unwrap();
    cluster.edit(&format!("masterKeyFingerprint: '{accepted}'"));
    cluster.wait_ready();
    cluster.pods()[0].kms.assert_decrypts(&strangers_key);
    wait::until("the accepted key is pinned", || {
        cluster.resource()["status"]["masterKeyFingerprint"] == accepted
    });
}

fn the_guard_is_added_to_damaged_tables_and_lifted(lab: &Lab) {
    lab.stock_database("guard");
    let cluster = lab.apply_cluster("guard", &[LATER_RANGER, "replicas: 1"]);
    cluster.wait_ready();
    cluster.wait_condition("DatabaseGuarded", "GuardMissing");
    cluster.kms().seed("zone");
    cluster.sql("INSERT INTO ranger_keystore (kms_alias, kms_version, kms_encoded) VALUES ('half@0', 1, 'x'), ('twice', 1, 'a'), ('twice', 1, 'b')");
    let table = || cluster.sql("SELECT * FROM ranger_keystore ORDER BY id");
    let before = table();

    let output = lab.prepare_database("guard", &["--guard=keep"]).unwrap();
    assert!(
        output.contains("\"half\" is damaged")
            && output.contains("\"twice\" is damaged")
            && output.contains("guard: absent"),
        "{output}"
    );
    cluster.edit("postgres: {guard: true}");
    cluster.wait_ready();
    cluster.wait_condition("DatabaseGuarded", "GuardPresent");
    assert!(cluster.wait_condition("KeysHealthy", "DamagedKeys").contains("stored twice"));
    assert!(cluster.pods()[0].kms.create("half").unwrap_err().body.contains("damaged"));

    cluster.sql(
        "UPDATE ranger_keystore SET kms_encoded = 'other' WHERE kms_alias = 'zone@0';
         UPDATE ranger_keystore SET kms_alias = 'renamed' WHERE kms_alias = 'zone';
         UPDATE ranger_keystore SET kms_version = 0 WHERE kms_alias = 'zone';
         INSERT INTO ranger_keystore (kms_alias) VALUES ('zone@0')",
    );
    assert!(lab.postgres.session("guard").batch_execute("TRUNCATE ranger_keystore").is_err());
    assert_eq!(table(), before);
    wait::until("each refusal has its Event", || cluster.events("RowSetAside").len() == 4);
    cluster.audit();

    cluster.edit("postgres: {guard: false}");
    cluster.wait_condition("DatabaseGuarded", "GuardMissing");
    assert_eq!(
        cluster.sql(
            "UPDATE ranger_keystore SET kms_encoded = 'new' WHERE kms_alias = 'half@0' RETURNING kms_encoded"
        ),
        ["new"]
    );
}

fn the_backup_runbook_restores_old_data_keys(lab: &Lab) {
    let runbook = fs::read_to_string(repository().join("docs/backup.md")).unwrap();
    let [back_up, restore] = crate::manual::commands(&runbook);
    let original = lab.cluster("original", &["replicas: 1"]);
    let data_key = original.kms().seed("zone");
    lab.postgres.shell(back_up).env("PGDATABASE", "original").output_text();
    let pinned = wait::until_ok("the master key is pinned", || {
        original.resource()["status"]["masterKeyFingerprint"].as_str().map(str::to_owned).ok_or(())
    });
    drop(original);

    lab.postgres.create_database("restored");
    let changes = [
        "{replicas: 1, masterKeySecret: kms-restored-key, postgres: {initialize: false}}",
        &format!("masterKeyFingerprint: '{pinned}'"),
    ];
    write("restored.yaml", lab.manifest("restored", &changes).to_string());
    lab.postgres.shell(restore).env("PGDATABASE", "restored").output_text();
    assert_eq!(
        fs::read_to_string(kms_lab::host::sandbox::path("master-key-password")).unwrap(),
        MASTER_PASSWORD
    );

    let restored = lab.adopt("restored");
    restored.kms().assert_decrypts(&data_key);
    restored.wait_condition("DatabaseGuarded", "GuardPresent");
    restored.kms().seed("new");
    restored.audit();
}

fn keys_imported_from_a_keystore_file_are_whole(lab: &Lab) {
    lab.stock_database("imported");
    let stock = lab.unguarded("importer", "imported", &Arc::default());
    let mut data_keys = vec![stock.kms.seed("single"), stock.kms.seed("rolled")];
    for _ in 0..2 {
        stock.kms.roll("rolled").unwrap();
    }
    // Under a new spelling, Ranger has no data keys of an older version in stock.
    data_keys.push(stock.kms.generate("ROLLED").unwrap());
    assert_eq!(data_keys[2].version, "ROLLED@2");
    drop(stock);
    // As Ranger 2.0's import leaves them: a version's row has its number, and the key's own row has 0.
    let import = "UPDATE ranger_keystore SET kms_version = ('0' || split_part(kms_alias, '@', 2))::int";
    lab.postgres.sql("imported", import);

    let cluster = lab.apply_cluster("imported", &["{replicas: 1, postgres: {guard: true}}"]);
    cluster.wait_ready();
    let [pod] = cluster.replicas();
    let counts = || {
        cluster.sql("SELECT kms_alias, kms_version FROM ranger_keystore WHERE kms_alias !~ '@' ORDER BY 1")
    };
    let assert_usable = || {
        for data_key in &data_keys {
            pod.kms.assert_decrypts(data_key);
        }
        for key in ["single", "rolled"] {
            pod.kms.assert_decrypts(&pod.kms.generate(key).unwrap());
        }
    };
    assert_usable();
    lab.firewall.close_port(postgres::PORT);
    wait::until("the front has lost the database", || pod.front().keys.unwrap().unreachable.is_some());
    assert_usable();
    lab.firewall.heal();
    pod.wait_serving();
    assert_eq!(counts(), ["rolled|0", "single|0"]);
    assert_eq!(pod.front().keys.unwrap().damaged, [""; 0]);

    assert_eq!(pod.kms.roll("single").unwrap(), "single@1");
    assert_eq!(pod.kms.roll("rolled").unwrap(), "rolled@3");
    assert_eq!(counts(), ["rolled|4", "single|2"]);
    assert_usable();
    pod.wait_serving();
    assert_eq!(pod.restarts(JVM), 0);
    cluster.audit();
}
