//! What may stand between the relay and PostgreSQL: HAProxy, PgBouncer and a long wire.

use std::{net::TcpStream, process::Command};

use super::{
    Rig,
    servers::{NOBODY, PASSWORD, USER},
};
use crate::{
    firewall::inside,
    postgres,
    shell::{Daemon, Run as _, line, search_path, tool, write},
    wait,
};

impl Rig {
    /// In TCP mode, on the client's side of the firewall, as a mesh's proxy is.
    pub fn haproxy(&self, listen: &str, server: &str, server_options: &str) -> Daemon {
        let config = format!(
            "global\n maxconn 1100\ndefaults\n mode tcp\n timeout connect 3s\n timeout client 1h\n timeout server 1h\n\
             listen postgres\n bind {listen}\n server one {server} {server_options}\n"
        );
        let config = write(&format!("haproxy-{}-{listen}.cfg", self.number), config);
        let proxy = unpacked(line("haproxy -db -f")).arg(config).daemon("haproxy");
        wait::until_ok("HAProxy listens", || TcpStream::connect(listen));
        proxy
    }

    /// Beside the server, with one backend that its clients take in turn. Returns its address too.
    pub fn pgbouncer(&self) -> (Daemon, String) {
        let users =
            write(&format!("pgbouncer-{}.users", self.number), format!("\"{USER}\" \"{PASSWORD}\"\n"));
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = {}\nlisten_port = 6432\n\
             unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {}\npool_mode = transaction\n\
             default_pool_size = 1\nignore_startup_parameters = extra_float_digits\n",
            postgres::PORT,
            self.server,
            users.display()
        );
        let config = write(&format!("pgbouncer-{}.ini", self.number), config);
        let command = inside("servers", &format!("--setuid={NOBODY} --setgid={NOBODY} pgbouncer"));
        let (pooler, address) =
            (unpacked(command).arg(config).daemon("pgbouncer"), format!("{}:6432", self.server));
        wait::until_ok("PgBouncer listens", || TcpStream::connect(&address));
        (pooler, address)
    }
}

/// Makes the links `out` and `client`, joined by a slow wire. The kernel may lack netem.
pub fn delay_line(rig: u8, round_trip_millis: u32) -> Daemon {
    let words =
        format!("dpipe vde_plug tap://out = wirefilter -d {} = vde_plug tap://client", round_trip_millis / 2);
    let wire = unpacked(line(&words)).daemon(&format!("wire-{rig}"));
    for link in ["out", "client"] {
        wait::until_ok("the wire has its ends", || line(&format!("ip link show {link}")).attempt(""));
    }
    wire
}

fn unpacked(mut command: Command) -> Command {
    let root = tool("middleboxes/usr").display().to_string();
    let libraries = format!("{root}/lib/{}-linux-gnu", std::env::consts::ARCH);
    command.env("PATH", format!("{root}/sbin:{root}/bin:{}", search_path()));
    command.env("LD_LIBRARY_PATH", format!("{libraries}:{libraries}/vdeplug:{root}/lib"));
    command
}
