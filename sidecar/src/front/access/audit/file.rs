//! Appends audit lines to a file for each day, on a volume that outlives the pod.
//!
//! A thread of its own does the writing, so that a slow volume loses lines and never holds a request.

use std::{
    fs::OpenOptions,
    io::{self, Write as _},
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    time::SystemTime,
};

use prometheus::IntCounter;
use tokio::sync::oneshot;

const MAX_QUEUED: usize = 8192;

enum Entry {
    Line(String),
    /// Dropped once all before it is on disk.
    Marker(oneshot::Sender<()>),
}

pub struct AuditFile {
    queue: SyncSender<Entry>,
    lost: IntCounter,
}

impl AuditFile {
    /// Never fails: a full volume must not keep a restarted front from serving.
    pub fn open(directory: PathBuf, host: String, lost: IntCounter) -> Self {
        let (queue, entries) = sync_channel(MAX_QUEUED);
        let count = lost.clone();
        std::thread::spawn(move || write_all(&entries, &directory, &host, &count));
        Self { queue, lost }
    }

    pub fn push(&self, line: String) {
        if self.queue.try_send(Entry::Line(line)).is_err() {
            self.lost.inc();
        }
    }

    pub async fn flush(&self) {
        let (marker, reached) = oneshot::channel();
        let _ = self.queue.try_send(Entry::Marker(marker));
        let _ = reached.await;
    }
}

fn write_all(entries: &Receiver<Entry>, directory: &Path, host: &str, lost: &IntCounter) {
    let mut was_failing = false;
    while let Ok(first) = entries.recv() {
        let (mut text, mut lines, mut markers) = (String::new(), 0, Vec::new());
        for entry in [first].into_iter().chain(entries.try_iter().take(MAX_QUEUED)) {
            match entry {
                Entry::Line(line) => {
                    text.extend([&line, "\n"]);
                    lines += 1;
                }
                Entry::Marker(marker) => markers.push(marker),
            }
        }
        let outcome = append(directory, host, &text);
        if let Err(error) = &outcome {
            lost.inc_by(lines);
            if !was_failing {
                tracing::error!(%error, ?directory, "cannot write the audit file; its lines are only in this log");
            }
        }
        was_failing = outcome.is_err();
    }
}

/// Opened each time, so that old files can be moved away or deleted at any moment.
fn append(directory: &Path, host: &str, text: &str) -> io::Result<()> {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let day = now.split('T').next().unwrap_or_default();
    let path = directory.join(format!("{day}-{host}.jsonl"));
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_data()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lines_that_cannot_be_written_are_counted() {
        let lost = IntCounter::new("lost", "lost").unwrap();
        let file = AuditFile::open("/dev/null/absent".into(), "pod".into(), lost.clone());
        file.push("{}".into());
        file.push("{}".into());
        file.flush().await;
        assert_eq!(lost.get(), 2);
    }
}
