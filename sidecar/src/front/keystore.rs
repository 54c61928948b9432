//! Makes Hadoop KMS's writes durable. It replaces its keystore file and deletes the old one without
//! ever syncing, so a node that loses power soon after can lose every key.

use std::{fs, io, path::PathBuf, time::Duration};

use hyper::StatusCode;

use super::reply::{self, Reply};

const DEADLINE: Duration = Duration::from_secs(30);

/// Passes a success on only once the directory and its files are on disk.
pub async fn once_synced(directory: PathBuf, reply: Reply) -> Reply {
    if !reply.status().is_success() {
        return reply;
    }
    let syncing = tokio::task::spawn_blocking(move || {
        for entry in fs::read_dir(&directory)? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                fs::File::open(entry.path())?.sync_all()?;
            }
        }
        fs::File::open(&directory)?.sync_all()
    });
    let error = match tokio::time::timeout(DEADLINE, syncing).await {
        Ok(Ok(Ok(()))) => return reply,
        Ok(Ok(Err(error))) => error,
        _ => io::ErrorKind::TimedOut.into(),
    };
    let message =
        format!("the KMS made this change, but it may not be on disk: {error}; check the keystore's volume");
    tracing::error!("{message}");
    reply::exception(StatusCode::INTERNAL_SERVER_ERROR, "java.io.IOException", &message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_write_that_cannot_be_synced_is_no_success() {
        let here = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
        assert_eq!(once_synced(here.join("absent"), Reply::default()).await.status(), 500);
        assert_eq!(once_synced(here, Reply::default()).await.status(), 200);
    }
}
