//! A JVM with Hadoop's client in it, which many threads can call: `tests/java/soak`.

use std::{
    fs::File,
    io::{BufRead as _, BufReader, Write as _},
    net::{Ipv4Addr, TcpStream},
    process::{Child, Stdio},
};

use crate::{
    hadoop::{PUBLISHED_SETTING, SMALL_JVM},
    kms::Kms,
    sandbox,
    shell::{Run as _, command, tool, write},
};

/// With the usual 500, nearly every data key would come from the client's own stock.
const SMALL_STOCK: &str = "hadoop.security.kms.client.encrypted.key.cache.size=4";

/// Dropping it ends the calls in flight.
pub struct Client {
    process: Child,
    port: u16,
}

pub struct Caller(BufReader<TcpStream>);

fn class_path() -> String {
    [sandbox::path("soak"), tool("client/classes"), tool("client/lib/*")]
        .map(|path| path.display().to_string())
        .join(":")
}

pub fn compile() {
    let source = write("soak/SoakClient.java", include_str!("../../java/soak/SoakClient.java"));
    let options = ["-proc:none", "-Xlint:all,-path,-classfile", "-Werror", "-cp", &class_path()];
    command(tool("java8/bin/javac"), &options).arg(source).output_text();
}

impl Client {
    pub fn start(kms: &Kms, keep_alive: bool) -> Self {
        let log = File::options().create(true).append(true).open(sandbox::logs().join("soak-client.log"));
        let mut process = command(tool("java8/bin/java"), &SMALL_JVM)
            .args([&format!("-Dhttp.keepAlive={keep_alive}"), "-cp", &class_path(), "SoakClient"])
            .args([&format!("kms://http@{}/kms", kms.address), PUBLISHED_SETTING, SMALL_STOCK])
            .stdout(Stdio::piped())
            .stderr(log.expect("a log file"))
            .spawn()
            .expect("Java 8");
        let mut port = String::new();
        BufReader::new(process.stdout.as_mut().expect("piped")).read_line(&mut port).expect("it starts");
        Self { process, port: port.trim().parse().expect("the client prints its port") }
    }

    pub fn caller(&self) -> Caller {
        Caller(BufReader::new(TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).expect("it listens")))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Caller {
    /// Sends `USER COMMAND ARGUMENT...`. An error is what is left after the client's own retries.
    pub fn run(&mut self, line: &str) -> Result<String, String> {
        let mut answer = String::new();
        let sent = self.0.get_mut().write_all(format!("{line}\n").as_bytes());
        let _ = sent.and_then(|()| self.0.read_line(&mut answer));
        match answer.trim_end_matches('\n').split_once(' ') {
            Some(("ok", result)) => Ok(result.to_owned()),
            Some((_, error)) => Err(error.to_owned()),
            None => Err("no answer by the end of the run".to_owned()),
        }
    }
}
