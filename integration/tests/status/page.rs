//! The page in headless Chromium. Its checks are in `integration/clients/node/status_page.js`.

use harness::{Flavour, Process, Redis};

use super::{TOKEN, herd, in_repository, stampede};
use crate::clients::node;
use crate::support::nearside;

#[test]
fn the_page_shows_live_traffic_and_keeps_key_names_as_text() {
    let redis = Redis::builder(Flavour::any())
        .args(["--maxmemory", "64mb"])
        .start();
    let sidecar = nearside()
        .upstream(redis.url())
        .config("[[rule]]\nname = '<i>rule</i>'\nkeys = '<img*'")
        .env("NEARSIDE_STATUS_TOKEN", TOKEN)
        .env("NEARSIDE_STATUS_AUDITS_PER_SECOND", "50")
        .start();
    stampede(&mut herd(&sidecar), "product:1");
    let mut script = node();
    script
        .arg(in_repository("integration/clients/node/status_page.js"))
        .env("REDIS_URL", sidecar.url())
        .env("ADMIN_URL", format!("http://{}", sidecar.admin()))
        .env("STATUS_TOKEN", TOKEN);
    let mut browser = Process::spawn("the browser", &mut script);
    // Starting a browser on a busy machine can take longer than other waits may.
    harness::within(4 * harness::PATIENCE, "the checks end", || {
        !browser.is_running()
    });
    assert!(browser.wait().success());
}
