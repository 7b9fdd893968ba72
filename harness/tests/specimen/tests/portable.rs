//! What the harness makes of the specimen where it has only what every Unix offers. That is a choice of the whole
//! process, so it has a test program of its own.

mod hosted;

#[tokio::test(flavor = "multi_thread")]
async fn the_portable_fallback_judges_rightly() {
    grantlab::platform::use_portable();
    hosted::assert_judged_rightly("adapter = [SPECIMEN]").await;
}
