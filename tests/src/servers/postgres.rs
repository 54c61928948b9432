//! PostgreSQL, behind the firewall. The lab itself reaches it through its Unix socket.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::chown,
    path::PathBuf,
    process::Command,
};

use postgres::{Client, NoTls, SimpleQueryMessage};

use crate::{
    host::{
        network::{SERVERS, inside},
        process::NOBODY,
        sandbox::path,
        shell::{Run as _, command, line},
    },
    servers::pki::Certificate,
    wait,
};

pub const PORT: u16 = 5432;
pub const USER: &str = "rangerkms";
/// `Cluster::audit` looks for its first word in logs.
pub const PASSWORD: &str = "dbS3cret <&> \"password\" $x";
const USERS_CONNECTIONS: usize = 200;
/// Kept for the superuser. There are enough that a few sessions more or less leave a full server full.
const RESERVED_CONNECTIONS: usize = 20;
/// A standby refuses to start with fewer than its primary has.
pub(crate) const MAX_CONNECTIONS: usize = USERS_CONNECTIONS + RESERVED_CONNECTIONS;

pub struct Postgres(());

/// A file system of a few megabytes, which holds one database.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    /// Until the result is dropped.
    pub fn fill(&self) -> impl Drop {
        let ballast = self.0.join("ballast");
        let error = io::copy(&mut io::repeat(0), &mut File::create(&ballast).expect("room for a file"));
        assert_eq!(error.expect_err("it has an end").kind(), io::ErrorKind::StorageFull);
        scopeguard::guard(ballast, |ballast| fs::remove_file(ballast).expect("our own file"))
    }
}

impl Postgres {
    pub fn start() -> Self {
        let home = path("postgres");
        fs::create_dir(&home)
            .and_then(|()| chown(&home, Some(NOBODY), Some(NOBODY)))
            .expect("a data directory");
        let home = home.display();
        as_owner(&format!("initdb -D {home}/data -U postgres -E UTF8 --no-sync --auth-local=trust"))
            .output_text();
        fs::write(
            format!("{home}/data/pg_hba.conf"),
            "local all all trust\nhost all all all scram-sha-256\n",
        )
        .expect("pg_hba.conf");
        let server = Self(());
        server.start_again();
        server.sql("postgres", &format!("CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'"));
        server
    }

    /// With no checkpoint, so that the next start has to recover.
    pub fn crash(&self) {
        as_owner(&format!("pg_ctl stop -m immediate -D {}", path("postgres/data").display())).output_text();
    }

    /// Crashes, and starts again when the result is dropped.
    pub fn begin_outage(&self) -> impl Drop {
        self.crash();
        scopeguard::guard(self, Self::start_again)
    }

    /// Returns once it answers.
    pub fn start_again(&self) {
        let home = path("postgres").display().to_string();
        let limits = format!(
            "--max_connections={MAX_CONNECTIONS} --superuser_reserved_connections={RESERVED_CONNECTIONS}"
        );
        as_owner(&format!("postgres -D {home}/data -k {home} -h * {limits}")).daemon("postgres").detach();
        wait::until_ok("PostgreSQL answers", || connect("postgres", "postgres"));
    }

    /// Restarts as a hot standby. It is promoted when the result is dropped.
    pub fn become_standby(&self) -> impl Drop {
        let data = path("postgres/data");
        as_owner(&format!("pg_ctl stop -m fast -D {}", data.display())).output_text();
        as_owner(&format!("touch {}/standby.signal", data.display())).output_text();
        self.start_again();
        assert_eq!(self.sql("postgres", "SELECT pg_is_in_recovery()"), ["t"]);
        scopeguard::guard(self, |server| assert_eq!(server.sql("postgres", "SELECT pg_promote()"), ["t"]))
    }

    /// Every session, old or new, until the result is dropped.
    pub fn become_read_only(&self) -> impl Drop {
        let set = |value: &str| {
            self.sql("postgres", &format!("ALTER SYSTEM SET default_transaction_read_only = {value}"));
            self.sql("postgres", "SELECT pg_reload_conf()");
            wait::until("PostgreSQL has reloaded", || {
                self.sql("postgres", "SHOW transaction_read_only") == [value]
            });
        };
        set("on");
        scopeguard::guard((), move |()| set("off"))
    }

    /// Only the superuser can connect while these sessions last.
    pub fn use_up_connections(&self) -> Vec<Client> {
        let used = self.sql("postgres", "SELECT FROM pg_stat_activity WHERE backend_type = 'client backend'");
        (used.len()..USERS_CONNECTIONS + RESERVED_CONNECTIONS / 2).map(|_| self.session("postgres")).collect()
    }

    /// Of the KMS's user, until the result is dropped.
    pub fn limit_connections(&self, limit: i32) -> impl Drop {
        let set = |limit: i32| self.sql("postgres", &format!("ALTER ROLE {USER} CONNECTION LIMIT {limit}"));
        set(limit);
        scopeguard::guard((), move |()| drop(set(-1)))
    }

    /// Serves TLS with the certificate, and trusts clients of the same authority.
    pub fn enable_tls(&self, certificate: &Certificate) {
        let files = certificate.save();
        self.enable_tls_from(&files.authority, &files.chain, &files.key);
    }

    pub(crate) fn enable_tls_from(&self, authority: &str, chain: &str, key: &str) {
        let settings =
            [("ssl_ca_file", authority), ("ssl_cert_file", chain), ("ssl_key_file", key), ("ssl", "on")];
        for (setting, value) in settings {
            self.sql("postgres", &format!("ALTER SYSTEM SET {setting} = '{value}'"));
        }
        self.sql("postgres", "SELECT pg_reload_conf()");
        wait::until("PostgreSQL offers TLS", || self.sql("postgres", "SHOW ssl") == ["on"]);
    }

    pub fn create_database(&self, name: &str) {
        self.sql("postgres", &format!("CREATE DATABASE \"{name}\" OWNER {USER}"));
    }

    /// The disk is mounted in the lab's own namespace, and goes with it.
    pub fn create_database_on_small_disk(&self, name: &str) -> SmallDisk {
        let disk = path(&format!("disk-{name}"));
        fs::create_dir(&disk).expect("a new directory");
        line(&format!("mount -t tmpfs -o size=24m,mode=700,uid={NOBODY} tmpfs {}", disk.display()))
            .output_text();
        self.sql(
            "postgres",
            &format!("CREATE TABLESPACE \"{name}\" OWNER {USER} LOCATION '{}'", disk.display()),
        );
        self.create_database(name);
        // Not the catalogs too: whether a login then needs room depends on when a vacuum last ran.
        self.sql("postgres", &format!("ALTER DATABASE \"{name}\" SET default_tablespace = \"{name}\""));
        SmallDisk(disk)
    }

    /// As the superuser. Returns each row with its columns joined by `|`.
    #[track_caller]
    pub fn sql(&self, database: &str, sql: &str) -> Vec<String> {
        let messages =
            self.session(database).simple_query(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}"));
        let text = |message: &SimpleQueryMessage| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            Some(
                (0..row.len())
                    .map(|column| row.get(column).unwrap_or_default())
                    .collect::<Vec<_>>()
                    .join("|"),
            )
        };
        messages.iter().filter_map(text).collect()
    }

    pub fn session(&self, database: &str) -> Client {
        connect(database, "postgres").expect("PostgreSQL answers")
    }

    /// A shell whose PostgreSQL tools reach the server through the firewall, as the KMS's user.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = command("bash", &["-euc", script]);
        shell.current_dir(path("")).envs([("PGHOST", SERVERS), ("PGUSER", USER), ("PGPASSWORD", PASSWORD)]);
        shell
    }
}

/// Runs a command line beside the server, as its user.
pub(crate) fn as_owner(words: &str) -> Command {
    let mut program = inside("servers", &format!("--setuid={NOBODY} --setgid={NOBODY} {words}"));
    program.current_dir("/");
    program
}

fn connect(database: &str, user: &str) -> Result<Client, postgres::Error> {
    Client::configure().host_path(path("postgres")).user(user).dbname(database).connect(NoTls)
}
