//! A client with switchable flaws.

fn main() {}
