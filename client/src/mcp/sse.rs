//! The framing of an event stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use reqwest::Response;
use sse_stream::{Sse, SseByteStream};

use super::LARGEST_MESSAGE;
use super::message::on_one_line;
use crate::error::{Error, Result, error};
use crate::net;

/// The events in a response, of which none may be larger than a message.
///
/// Some servers leave out the blank line after the last event, or send bare JSON under this media type.
pub(crate) fn events(response: Response) -> impl Stream<Item = Result<Sse>> {
    let url = response.url().clone();
    let (unparsed, has_ended) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let (counted, ended, mut is_bare_json) = (unparsed.clone(), has_ended.clone(), None);
    let chunks = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|cause| net::transport_error(&cause, &url))?;
        if counted.fetch_add(chunk.len(), Ordering::Relaxed) > LARGEST_MESSAGE {
            return Err(net::too_large(&url, LARGEST_MESSAGE));
        }
        let field = if is_bare_json.is_none() { "data:" } else { "" };
        Ok(match *is_bare_json.get_or_insert(chunk.starts_with(b"{")) {
            true => [field.as_bytes(), &on_one_line(&chunk)].concat().into(),
            false => chunk,
        })
    });
    let last_line = stream::once(async move {
        ended.store(true, Ordering::Relaxed);
        Ok(Bytes::from_static(b"\n\n"))
    });
    SseByteStream::new(chunks.chain(last_line)).map(move |event| {
        unparsed.store(0, Ordering::Relaxed);
        match event.map_err(|cause| stream_error(&cause))? {
            // It may have been cut short. Then its data is no JSON, and resuming after its id would lose it.
            event if has_ended.load(Ordering::Relaxed) => Ok(Sse { id: None, retry: None, ..event }),
            event => Ok(event),
        }
    })
}

fn stream_error(cause: &sse_stream::Error) -> Error {
    match cause {
        sse_stream::Error::Body(cause) => cause.downcast_ref::<Error>().cloned(),
        _ => None,
    }
    .unwrap_or_else(|| error!(Protocol, "the server's event stream is malformed: {cause}"))
}
