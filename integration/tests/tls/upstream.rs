//! Every kind of connection to Redis, over TLS.

use harness::{Cluster, Flavour, Redis, Tls, Value, eventually, on_every_flavour};

use super::{assert_serves, in_front_of, secure_redis};
use crate::support::{nearside, warm};

#[test]
fn l1_invalidations_and_pinned_links_work() {
    on_every_flavour(|flavour| {
        let (tls, redis) = secure_redis(flavour);
        let sidecar = in_front_of(&redis, &tls).start();
        assert_serves(&sidecar);
        let (mut app, mut direct) = (sidecar.client(), redis.client());
        direct.ok("SET key new");
        eventually("the write shows", || app.call("GET key") == "new");

        app.send("BLPOP jobs 0");
        direct.call("RPUSH jobs one");
        assert_eq!(app.reply().items()[1], "one");
    });
}

#[test]
fn tls_1_2_works() {
    let tls = Tls::generate();
    let redis = Redis::builder(Flavour::any())
        .tls(&tls)
        .args(["--tls-protocols", "TLSv1.2"])
        .start();
    assert_serves(&in_front_of(&redis, &tls).start());
}

#[test]
fn large_values_and_long_pipelines_pass_with_tls_on_both_sides() {
    let (tls, redis) = secure_redis(Flavour::any());
    let sidecar = in_front_of(&redis, &tls).listen_tls(&tls).start();
    let (mut app, value) = (sidecar.client(), "0123456789abcdef".repeat(500_000));
    app.ok(["SET", "large", &value]);
    for _ in 0..3 {
        assert!(app.call("GET large").text() == value);
    }
    let counts = app.pipeline(["INCR count"].repeat(20_000));
    assert!(counts.iter().map(Value::int).eq(1..=20_000));
}

#[test]
fn a_host_name_and_ipv6_work_with_tls_and_without() {
    let tls = Tls::generate();
    let builder = || Redis::builder(Flavour::any()).args(["--bind", "127.0.0.1", "::1"]);
    let (secure, plain) = (builder().tls(&tls).start(), builder().start());
    for host in ["localhost", "[::1]"] {
        let at = |scheme, redis: &Redis| {
            nearside().upstream(format!("{scheme}://{host}:{}", redis.addr().port()))
        };
        assert_serves(&at("rediss", &secure).upstream_tls(&tls).start());
        assert_serves(&at("redis", &plain).start());
    }
}

#[test]
fn leases_lock_on_a_tls_upstream_and_on_tls_lock_nodes() {
    let (tls, secure) = secure_redis(Flavour::any());
    let plain = Redis::start(Flavour::any());
    let apart = in_front_of(&plain, &tls).args(["--redlock", &secure.url()]);
    for sidecar in [in_front_of(&secure, &tls), apart] {
        let sidecar = sidecar.args(["--cache-keys", "cache:*"]).start();
        let (mut holder, mut direct) = (sidecar.client(), secure.client());
        direct.ok("FLUSHALL");
        assert!(holder.call("GET cache:page").is_nil());
        eventually("the lock is taken", || {
            !direct.call("KEYS nearside:*").items().is_empty()
        });
        holder.ok("SET cache:page filled");
        assert_eq!(sidecar.client().call("GET cache:page"), "filled");
    }
}

#[test]
fn a_clusters_nodes_need_only_a_certificate_for_the_name_in_the_url() {
    let tls = Tls::generate().for_names(&["localhost"]);
    let cluster = Cluster::of(Redis::builder(Flavour::any()).tls(&tls), 2, false);
    let url = format!("rediss://localhost:{}", cluster.nodes[0].addr().port());
    let sidecar = nearside().upstream(url).upstream_tls(&tls).start();
    let mut app = sidecar.client();
    for node in 0..2 {
        let key = cluster.key_on(node, "key");
        app.ok(["SET", &key, "value"]);
        assert_eq!(warm(&mut app, ["GET", &key]), "value");
        assert_eq!(cluster.nodes[node].client().call(["GET", &key]), "value");
    }
}

#[test]
fn the_doctor_speaks_tls_and_names_a_bad_certificate() {
    let (tls, redis) = secure_redis(Flavour::any());
    let examine = |tls| in_front_of(&redis, tls).args(["doctor"]).run_to_exit();
    let (status, report) = examine(&tls);
    assert!(status.success(), "{report}");
    let foreign = Tls::generate();
    let (status, report) = examine(&foreign);
    assert!(
        !status.success() && report.contains("not signed by a trusted CA"),
        "{report}"
    );
}
