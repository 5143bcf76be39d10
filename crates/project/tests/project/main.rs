//! The project file, variables, edits, working files and history, through the crate's public interface.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod edits;
mod file;
mod history;
mod secret_store;
mod secrets;

use std::{fs, path::PathBuf};

use tempfile::TempDir;
use waybill_project::{Project, ProjectFile};

/// A project folder that is deleted when dropped.
struct Folder(TempDir);

impl Folder {
    fn with(project_file: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write(Project::FILE, project_file);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn project(&self) -> Project {
        Project::open(self.0.path(), None).unwrap()
    }

    fn file(&self) -> ProjectFile {
        self.project().file().unwrap()
    }
}
