//! What `initdb` makes. It takes a second, so it runs once and its result is kept in memory.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::home::Home;

enum Entry {
    Folder,
    File(Vec<u8>),
}

/// Each folder comes before what is in it.
static TEMPLATE: LazyLock<Vec<(PathBuf, Entry)>> = LazyLock::new(|| {
    let home = Home::new();
    let options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync", "--wal-segsize=1"];
    home.run("initdb", &[&["-D", "data"], &options[..]].concat());
    let mut entries = Vec::new();
    read(home.path(), "data".into(), &mut entries);
    entries
});

/// Creates the folder `data`.
pub fn copy_to(home: &Home) {
    for (name, entry) in TEMPLATE.iter() {
        match entry {
            Entry::Folder => home.create_dir(name),
            Entry::File(contents) => home.write(name, contents),
        }
    }
}

fn read(root: &Path, name: PathBuf, entries: &mut Vec<(PathBuf, Entry)>) {
    let path = root.join(&name);
    if path.is_file() {
        return entries.push((name, Entry::File(fs::read(path).expect("a file of ours"))));
    }
    entries.push((name.clone(), Entry::Folder));
    for child in path.read_dir().expect("a folder of ours") {
        read(root, name.join(child.expect("a folder of ours").file_name()), entries);
    }
}
