//! The host's two pipes, each on a thread of its own, so that a host that stalls cannot stall a refresh.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::thread;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use crate::mcp::LARGEST_MESSAGE;

/// The lines that are not blank. One that is too long is skipped, and comes as nothing.
pub(super) fn read_lines(input: impl Read + Send + 'static) -> io::Result<mpsc::Receiver<Option<Bytes>>> {
    let (sender, lines) = mpsc::channel(QUEUED);
    let mut input = BufReader::with_capacity(BUFFER, input);
    let read = move || -> io::Result<()> {
        loop {
            let mut line = Vec::new();
            let line = match input.by_ref().take(LARGEST_MESSAGE as u64 + 1).read_until(b'\n', &mut line)? {
                0 => return Ok(()),
                length if length > LARGEST_MESSAGE && !line.ends_with(b"\n") => {
                    input.skip_until(b'\n').map(|_| None)?
                }
                _ if line.trim_ascii().is_empty() => continue,
                _ => Some(line.into()),
            };
            if sender.blocking_send(line).is_err() {
                return Ok(());
            }
        }
    };
    thread::Builder::new().spawn(read).map(|_| lines)
}

/// Also returns a signal that comes when the last sender has gone and all is written.
pub(super) fn write_lines(
    output: impl Write + Send + 'static,
) -> io::Result<(mpsc::Sender<Bytes>, oneshot::Receiver<io::Result<()>>)> {
    let (sender, mut lines) = mpsc::channel::<Bytes>(QUEUED);
    let (done, written) = oneshot::channel();
    let mut output = BufWriter::with_capacity(BUFFER, output);
    let mut write = move || {
        while let Some(line) = lines.blocking_recv() {
            output.write_all(&line)?;
            output.write_all(b"\n")?;
            output.flush()?;
        }
        Ok(())
    };
    thread::Builder::new().spawn(move || done.send(write())).map(|_| (sender, written))
}

const QUEUED: usize = 16;
const BUFFER: usize = 64 << 10;
