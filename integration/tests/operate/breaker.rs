//! What `/breaker` says of a cluster.

use harness::{Flavour, eventually};

use crate::cluster::clustered;

#[test]
fn it_covers_every_primary() {
    let (mut cluster, sidecar) = clustered(Flavour::any());
    let (mut app, key) = (sidecar.client(), cluster.key_on(2, "key"));
    // The sidecar learns of the cluster from its first request.
    app.ok(["SET", &key, "value"]);
    eventually("all three are listed", || {
        let (status, text) = sidecar.http_get("/breaker");
        status == 200 && text.matches(": closed").count() == 3
    });

    cluster.nodes[2].kill();
    eventually("the dead primary shows", || {
        app.call(["SET", &key, "value"]);
        let (status, text) = sidecar.http_get("/breaker");
        status == 503 && text.starts_with("open\n") && text.matches(": closed").count() == 2
    });
}
