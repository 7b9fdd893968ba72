//! `grantlab serve` under a long load.

use std::time::Instant;

use anyhow::Result;

use crate::login::RUNTIME;
use crate::refreshes;
use crate::servers::Issuer;
use crate::table::{self, mebibytes, time};

pub fn million_refreshes() -> Result<()> {
    const EARLY: u32 = 100_000;
    const ALL: u32 = 1_000_000;

    let server = Issuer::Grantlab.start()?;
    let chains = Issuer::Grantlab.chains()?;
    let (mut first, began) = (chains[0].clone(), Instant::now());
    let chains = refreshes::follow(chains, EARLY)?;
    let early = server.peak()?;
    let mut chains = refreshes::follow(chains, ALL - EARLY)?;
    let (late, wall) = (server.peak()?, began.elapsed());

    let mut refusals = [&mut first, &mut chains[0]].into_iter().map(|chain| RUNTIME.block_on(chain.refresh()).err());
    let mut says = |words| refusals.next().flatten().is_some_and(|error| error.to_string().contains(words));
    let is_detected = says("used before") && says("has been revoked");

    let reuse = if is_detected { "is refused, and revokes its grant" } else { "goes unnoticed" };
    table::heading(["A million refreshes", "Peak memory after 100,000", "After all", "Reuse of the first token"]);
    table::row([&time(wall), &mebibytes(early), &mebibytes(late), reuse]);
    let growth = late as f64 / early as f64;
    let work = "`serve`: a million refreshes";
    table::target(work, "at most 1.5× the memory of 100,000", format!("{growth:.2}×"), growth <= 1.5);
    table::target(work, "reuse of the first token is detected", reuse.to_owned(), is_detected);
    Ok(())
}
