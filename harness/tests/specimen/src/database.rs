//! One value in an SQLite database, with a rollback journal and `synchronous=FULL`.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension};

use crate::failure::Outcome;

/// The value, if there is one.
pub fn read(path: &Path) -> Outcome<Option<Vec<u8>>> {
    if !path.try_exists()? {
        return Ok(None);
    }
    Ok(connect(path)?.query_row("SELECT content FROM kept", [], |row| row.get(0)).optional()?.flatten())
}

/// Replaces the value, or removes it.
pub fn write(path: &Path, content: Option<&[u8]>) -> Outcome<()> {
    // SQLite would create it with mode 0644. Its journal takes the database's mode.
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    connect(path)?.execute("REPLACE INTO kept VALUES (1, ?1)", [content])?;
    Ok(())
}

fn connect(path: &Path) -> Outcome<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(60))?;
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
         CREATE TABLE IF NOT EXISTS kept (id INTEGER PRIMARY KEY, content BLOB)",
    )?;
    Ok(connection)
}
