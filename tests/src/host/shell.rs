//! Runs the lab's programs.

use std::{
    fs::{self, File},
    io::{BufReader, Write as _},
    os::unix::process::CommandExt as _,
    path::{Path, PathBuf},
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
};

use crate::host::{sandbox, unsandboxed};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the lab is in a workspace")
}

/// Cargo's target directory: we run from its `debug` or `debug/deps`.
pub fn target() -> PathBuf {
    let program = std::env::current_exe().expect("own path");
    let profile = program.ancestors().find(|dir| dir.ends_with("debug") || dir.ends_with("release"));
    profile.and_then(Path::parent).expect("run the lab with cargo").to_owned()
}

/// The product's programs. Tests set `KMS_LAB_PROFILE` to `debug`, which saves them a second build.
pub fn programs() -> PathBuf {
    target().join(std::env::var_os("KMS_LAB_PROFILE").unwrap_or("release".into()))
}

/// Under the directory that `tests/scripts/install.sh` fills.
pub fn tool(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("KMS_LAB_TOOLS").unwrap_or("/var/cache/kms-operator-lab".into()))
        .join(path)
}

/// With `KMS_LAB_OLDEST`, it has the oldest Kubernetes that we support.
pub fn search_path() -> String {
    let oldest = std::env::var_os("KMS_LAB_OLDEST").map(|_| tool("oldest/bin"));
    let own = oldest.into_iter().chain([programs(), tool("conda/bin"), tool("debian/usr/bin")]);
    let own: Vec<_> = own.map(|dir| dir.display().to_string()).collect();
    format!("/usr/sbin:/sbin:{}:/usr/bin:/bin", own.join(":"))
}

/// With a clean environment, so that no proxy or kubeconfig of the user's is picked up.
pub fn command(program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(repository()).env_clear().env("PATH", search_path());
    command
        .env("HOME", sandbox::path("home"))
        .env("KUBECONFIG", sandbox::path("kubeconfig"))
        // Kubernetes' programs then collect garbage a third as often, which leaves more of the cores to the pods.
        .env("GOGC", "300")
        .env("LC_ALL", "C.UTF-8");
    command
}

/// A command line with no quoting in it.
pub fn line(words: &str) -> Command {
    let words: Vec<_> = words.split_whitespace().collect();
    command(words[0], &words[1..])
}

/// Lets a command find the programs and libraries of the Debian packages unpacked in `tool(directory)`.
pub(crate) fn unpacked(directory: &str, mut command: Command) -> Command {
    let root = tool(directory).join("usr").display().to_string();
    let libraries = format!("{root}/lib/{}-linux-gnu", std::env::consts::ARCH);
    command.env("PATH", format!("{root}/sbin:{root}/bin:{}", search_path()));
    command.env("LD_LIBRARY_PATH", format!("{libraries}:{libraries}/vdeplug:{root}/lib"));
    command
}

/// Writes a file in the lab's directory.
pub fn write(name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = sandbox::path(name);
    fs::create_dir_all(path.parent().expect("a directory")).expect("the lab's directory is writable");
    fs::write(&path, contents).expect("the lab's directory is writable");
    path
}

pub trait Run {
    /// Standard output, or on failure standard error.
    fn attempt(&mut self, input: &str) -> Result<String, String>;

    fn output_text(&mut self) -> String;

    /// Starts a server. It logs to `target/lab-logs`, and ends with the lab at the latest.
    fn daemon(&mut self, name: &str) -> Daemon;

    /// Starts a program that answers its input on its output. Only its errors go to the log.
    fn interactive(&mut self, name: &str) -> (Daemon, ChildStdin, BufReader<ChildStdout>);
}

impl Run for Command {
    fn attempt(&mut self, input: &str) -> Result<String, String> {
        let piped = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {}: {error}", self.get_program().display()));
        let _ = child.stdin.take().expect("piped").write_all(input.as_bytes());
        let output = child.wait_with_output().expect("a child of ours");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() {
            Ok(text(&output.stdout))
        } else {
            Err(text(&output.stderr) + &text(&output.stdout))
        }
    }

    #[track_caller]
    fn output_text(&mut self) -> String {
        match self.attempt("") {
            Ok(output) => output,
            Err(error) => panic!("{} {:?} failed: {error}", self.get_program().display(), self.get_args()),
        }
    }

    fn daemon(&mut self, name: &str) -> Daemon {
        Daemon::spawn(self.stdin(Stdio::null()).stdout(log_file(name)), name)
    }

    fn interactive(&mut self, name: &str) -> (Daemon, ChildStdin, BufReader<ChildStdout>) {
        let mut daemon = Daemon::spawn(self.stdin(Stdio::piped()).stdout(Stdio::piped()), name);
        let (input, output) = daemon.0.stdin.take().zip(daemon.0.stdout.take()).expect("piped");
        (daemon, input, BufReader::new(output))
    }
}

/// Where the daemons of that name log.
pub fn log_path(name: &str) -> PathBuf {
    sandbox::logs().join(format!("{name}.log"))
}

pub fn log_file(name: &str) -> File {
    fs::create_dir_all(sandbox::logs()).expect("a log directory");
    File::options().create(true).append(true).open(log_path(name)).expect("a log file")
}

/// Stopped when dropped.
pub struct Daemon(Child);

impl Daemon {
    fn spawn(command: &mut Command, name: &str) -> Self {
        if !sandbox::is_inside() {
            command.process_group(unsandboxed::process_group());
        }
        let child = command.stderr(log_file(name)).spawn();
        Self(child.unwrap_or_else(|error| {
            panic!("cannot start {name} with {}: {error}", command.get_program().display())
        }))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Leaves it running until the lab ends.
    pub fn detach(self) {
        std::mem::forget(self);
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
