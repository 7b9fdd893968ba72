//! Unix time, as the stored records hold it.

use std::time::{SystemTime, UNIX_EPOCH};

pub(crate) fn now() -> f64 {
    seconds(SystemTime::now())
}

pub(crate) fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
