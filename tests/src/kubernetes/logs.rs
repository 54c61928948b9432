//! Containers' logs, from the kubelet's own files. Unlike `kubectl logs`, these include a container's
//! earlier runs.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use serde_json::Value;

use crate::{host::sandbox, json::text, kubernetes::pod::container_statuses};

/// Of every container that has started. It is an error if one cannot be read, or if nothing was logged.
pub(crate) fn read(pods: &[Value]) -> anyhow::Result<String> {
    let mut logs = String::new();
    for pod in pods {
        let name = ["namespace", "name", "uid"].map(|field| text(&pod["metadata"][field])).join("_");
        for container in container_statuses(&pod["status"]).filter(|status| status["containerID"].is_string())
        {
            let directory = sandbox::logs().join("pods").join(&name).join(text(&container["name"]));
            let files: Vec<_> =
                fs::read_dir(&directory).with_context(|| directory.display().to_string())?.collect();
            ensure!(!files.is_empty(), "{} is empty", directory.display());
            for file in files {
                logs += &String::from_utf8_lossy(&fs::read(file?.path())?);
            }
        }
    }
    ensure!(!logs.is_empty(), "{} pods have logged nothing", pods.len());
    Ok(logs)
}

/// Links every container's log into `kept`, since the kubelet deletes those of old runs and pods.
pub(crate) fn keep_in(kept: &Path) {
    let entries = |directory: PathBuf| {
        fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let pods = sandbox::logs().join("pods");
    for file in entries(pods.clone()).flat_map(entries).flat_map(entries) {
        let link = kept.join(file.strip_prefix(&pods).expect("it was found there"));
        fs::create_dir_all(link.parent().expect("a container's directory"))
            .expect("the log directory is writable");
        // It may be linked already, or have just gone.
        let _ = fs::hard_link(&file, link);
    }
}
