//! Servers that end with the test process, and the ZooKeeper that most tests share.

use std::{
    net::{SocketAddr, TcpListener},
    os::unix::process::CommandExt as _,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

/// The shell waits on a pipe that closes when the tests end, however they end.
const SUPERVISOR: &str = r#"directory=$1; shift
"$@" >"$directory/log" 2>&1 &
server=$!
read -r _
kill -9 "$server"; wait "$server"; rm -rf "$directory""#;

pub struct Server {
    pub address: SocketAddr,
    pub directory: PathBuf,
    _supervisor: Child,
}

pub static SERVER: LazyLock<Server> = LazyLock::new(|| zookeeper("", &[]));

pub fn tool(path: &str) -> PathBuf {
    let tools = std::env::var_os("KMS_LAB_TOOLS").unwrap_or_else(|| "/var/cache/kms-operator-lab".into());
    let tool = PathBuf::from(tools).join(path);
    assert!(tool.exists(), "{} is missing; run tests/scripts/install.sh", tool.display());
    tool
}

impl Server {
    /// `prepare` is given a free address and an empty directory, and gives the server's command.
    pub fn start(prepare: impl FnOnce(SocketAddr, &Path) -> Command) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let directory =
            std::env::temp_dir().join(format!("kms-tokens-{}-{}", std::process::id(), address.port()));
        std::fs::create_dir(&directory).unwrap();
        let command = prepare(address, &directory);
        let supervisor = Command::new("sh")
            .args(["-c", SUPERVISOR, "sh"])
            .args([directory.as_os_str(), command.get_program()])
            .args(command.get_args())
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of a Ctrl-C, which would end the shell before it has cleaned up.
            .process_group(0)
            .spawn()
            .unwrap();
        Self { address, directory, _supervisor: supervisor }
    }
}

pub fn zookeeper(more_configuration: &str, java_options: &[String]) -> Server {
    let (mut java, jars) = (Command::new(tool("java8/bin/java")), tool("client/lib"));
    Server::start(|address, directory| {
        let configuration = format!(
            "clientPortAddress=127.0.0.1\nclientPort={}\ndataDir={}\nmaxClientCnxns=0\npreAllocSize=1024\n\
             tickTime=500\nmaxSessionTimeout=60000\nadmin.enableServer=false\n{more_configuration}",
            address.port(),
            directory.display(),
        );
        std::fs::write(directory.join("zoo.cfg"), configuration).unwrap();
        java.args(java_options).args(["-Xmx1g", "-XX:-UsePerfData", "-cp"]).arg(jars.join("*"));
        java.arg("org.apache.zookeeper.server.ZooKeeperServerMain").arg(directory.join("zoo.cfg"));
        java
    })
}
