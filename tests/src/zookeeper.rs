//! One ZooKeeper server, behind the firewall.

use nix::sys::signal::Signal;

use crate::{
    firewall::inside,
    sandbox::path,
    shell::{Daemon, Run as _, signal, tool},
};

pub const PORT: u16 = 2181;

pub struct ZooKeeper(Daemon);

impl ZooKeeper {
    pub fn start() -> Self {
        let (java, client, data) = (tool("java8/bin/java"), tool("client"), path("zookeeper"));
        let (java, client, data) = (java.display(), client.display(), data.display());
        let words = format!(
            "{java} -Xmx512m -XX:+UseSerialGC -XX:-UsePerfData -Dzookeeper.admin.enableServer=false \
             -cp {client}/classes:{client}/lib/* org.apache.zookeeper.server.ZooKeeperServerMain {PORT} {data} 2000"
        );
        Self(inside("servers", &words).daemon("zookeeper"))
    }

    /// Its kernel still accepts and acknowledges.
    pub fn freeze(&self) {
        signal(self.0.pid(), Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        signal(self.0.pid(), Signal::SIGCONT);
    }
}
