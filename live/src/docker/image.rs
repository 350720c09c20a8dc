//! An image that holds this binary and the libraries that it loads, and so pulls nothing.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const BINARY: &str = "/usr/bin/homafab";
/// Where the files go in somebody else's image, whose own libraries may be older.
const APART: &str = "/opt/homafab";

/// The libraries that were copied, the dynamic loader among them.
pub(super) struct Files(Vec<PathBuf>);

/// Fills the folder `root` of a build context.
pub(super) fn copy_binary(context: &Path) -> io::Result<Files> {
    let binary = std::env::current_exe()?;
    let listed = Command::new("ldd").arg(&binary).output();
    let listed = listed.map_err(|error| io::Error::other(format!("cannot run ldd to list our libraries: {error}")))?;
    let listed = String::from_utf8_lossy(&listed.stdout).into_owned();
    let libraries: Vec<PathBuf> =
        listed.split_whitespace().filter(|word| word.starts_with('/')).map(Into::into).collect();
    for (from, to) in libraries.iter().map(|path| (path, path.as_path())).chain([(&binary, Path::new(BINARY))]) {
        let to = context.join("root").join(to.strip_prefix("/").unwrap_or(to));
        to.parent().map(fs::create_dir_all).transpose()?;
        fs::copy(from, to)?;
    }
    let files = Files(libraries);
    let wrapper = context.join("homafab");
    fs::write(&wrapper, format!("#!/bin/sh\nexec {} \"$@\"\n", files.command_apart().join(" ")))?;
    fs::set_permissions(wrapper, fs::Permissions::from_mode(0o755))?;
    Ok(files)
}

impl Files {
    /// What runs the binary with our own loader and libraries.
    fn command_apart(&self) -> Vec<String> {
        let apart = |path: &Path| format!("{APART}{}", path.display());
        let is_loader =
            |path: &&PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("ld-"));
        let folders: std::collections::BTreeSet<_> =
            self.0.iter().filter_map(|path| path.parent()).map(apart).collect();
        let search = Vec::from_iter(folders).join(":");
        let loader = self.0.iter().find(is_loader).map(|loader| [apart(loader), "--library-path".into(), search]);
        loader.into_iter().flatten().chain([apart(Path::new(BINARY))]).collect()
    }

    pub(super) fn dockerfile(&self, base: Option<&str>) -> io::Result<String> {
        let Some(base) = base else {
            return Ok(format!("FROM scratch\nCOPY root/ /\nENTRYPOINT [\"{BINARY}\"]\n"));
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
        if !base.starts_with(char::is_alphanumeric) || !base.chars().all(is_plain) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("{base:?} is not the name of an image")));
        }
        let entrypoint = serde_json::to_string(&self.command_apart())?;
        Ok(format!("FROM {base}\nUSER 0\nCOPY root/ {APART}/\nCOPY homafab /usr/local/bin/\nENTRYPOINT {entrypoint}\n"))
    }
}
