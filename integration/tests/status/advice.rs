//! What the sample of traffic shows.

use harness::{Client, Cluster, Flavour, Redis, eventually, eventually_some};

use super::{advice, herd, stampede, status};
use crate::support::{nearside, sidecar, stack};

#[track_caller]
fn first_advice(client: &mut Client) -> String {
    eventually_some("there is advice", || advice(client).into_iter().next())
}

#[test]
fn a_stampede_is_named_with_a_value_of_cache_keys_that_ends_it() {
    let (redis, plain) = stack(Flavour::any());
    stampede(&mut herd(&plain), "product:17:page");
    let line = first_advice(&mut plain.client());
    assert!(
        line.starts_with("kind=stampede,keys=product:{id}:page,"),
        "{line}"
    );
    assert!(line.contains("About 12 requests"), "{line}");
    assert_eq!(plain.metric("nearside_stampeding_patterns"), 1.0);
    assert_eq!(
        status(&plain)["advice"][0]["fix"],
        "--cache-keys 'product:{id}:page'"
    );

    let value = line.split('\'').nth(1).unwrap();
    let cured = nearside()
        .upstream(redis.url())
        .args(["--cache-keys", value])
        .start();
    let (mut first, mut second) = (cured.client(), cured.client());
    assert!(first.call("GET product:18:page").is_nil());
    second.send("GET product:18:page");
    eventually("it waits", || {
        cured.metric("nearside_lease_waits_total") > 0.0
    });
    first.ok("SET product:18:page once EX 60");
    assert_eq!(second.reply().text(), "once");
}

#[test]
fn a_herd_on_one_multiplexed_connection_is_found_in_a_cluster_too() {
    let cluster = Cluster::start(Flavour::any());
    let sidecar = sidecar(cluster.url());
    let mut client = sidecar.client();
    eventually("the cluster is found", || {
        client.call("GET other");
        sidecar.metric("nearside_nodes") == 3.0
    });
    client.pipeline(["GET feed:9"; 20]);
    client.pipeline(["SETEX feed:9 60 value"; 20]);
    assert!(first_advice(&mut client).starts_with("kind=stampede,keys=feed:{id},"));
    assert_eq!(status(&sidecar)["nodes"].as_array().unwrap().len(), 3);
}

#[test]
fn sessions_locks_and_plain_misses_are_not_called_stampedes() {
    let (_redis, sidecar) = stack(Flavour::any());
    let mut clients = herd(&sidecar);
    for (n, client) in clients.iter_mut().enumerate() {
        client.call("GET session:1");
        client.ok("SET session:1 cart EX 60");
        client.call(format!("GET item:{n}"));
        client.ok(format!("SET item:{n} value EX 60"));
        client.call("GET lock:1");
    }
    for client in &mut clients {
        client.call("SET lock:1 mine NX EX 60");
    }
    // Once this later one has been judged, so have those.
    stampede(&mut clients, "real:1");
    first_advice(&mut clients[0]);
    let lines = advice(&mut clients[0]);
    assert!(
        lines.len() == 1 && lines[0].contains("keys=real:{id},"),
        "{lines:?}"
    );
}

#[test]
fn a_stampede_under_a_rule_is_told_to_change_that_rule() {
    let redis = Redis::start(Flavour::any());
    let config = "[[rule]]\nname = 'pages'\nkeys = 'page:*'\nl1_ttl = '5s'";
    let sidecar = nearside().upstream(redis.url()).config(config).start();
    stampede(&mut herd(&sidecar), "page:1");
    assert!(first_advice(&mut sidecar.client()).contains("the rule pages"));
    assert_eq!(status(&sidecar)["advice"][0]["fix"], "cache = true");
}

#[test]
fn each_pattern_that_l1_cannot_help_gets_its_reason() {
    let redis = Redis::start(Flavour::any());
    let config = "l1.size = '64KiB'\n[[rule]]\nkeys = 'off:*'\nl1 = false";
    let sidecar = nearside().upstream(redis.url()).config(config).start();
    let (mut client, mut elsewhere) = (sidecar.client(), redis.client());
    elsewhere.ok(["SET", "blob:1", &"x".repeat(40_000)]);
    let mut expected = [
        "kind=arguments_differ,keys=due:{id}",
        "kind=changed_elsewhere,keys=price:{id}",
        "kind=command,keys=stream:{id}",
        "kind=read_once,keys=scan:{id}",
        "kind=rewritten,keys=session:{id}",
        "kind=rule,keys=off:{id}",
        "kind=too_large,keys=blob:{id}",
        "kind=transaction,keys=account:{id}",
    ];
    expected.sort_unstable();
    for n in 0..160 {
        elsewhere.call("INCR price:1");
        client.call(format!("ZRANGEBYSCORE due:1 0 {n}"));
        client.call(format!("GET scan:{n}"));
        client.pipeline(["MULTI", "GET account:1", "EXEC"]);
        for line in [
            "GET price:1",
            "XLEN stream:1",
            "GET off:1",
            "GET blob:1",
            "GET fine:1",
        ] {
            client.call(line);
        }
        client.call("GET session:1");
        client.ok("SET session:1 cart");
    }
    let lines = advice(&mut client);
    let mut found: Vec<_> = lines
        .iter()
        .filter_map(|line| line.split(",text=").next())
        .collect();
    found.sort_unstable();
    assert_eq!(found, expected);
}

#[test]
fn hot_keys_rules_and_cells_are_ranked_by_their_traffic() {
    let redis = Redis::start(Flavour::any());
    let config = "[[rule]]\nname = 'near \"me\"'\nkeys = 'geo:{geohash}:{radius}'\ncache = true";
    let sidecar = nearside().upstream(redis.url()).config(config).start();
    let mut client = sidecar.client();
    client.call("GEOADD places 13.4 52.52 tower");
    client.ok("SET geo:gcpvj0d:500 london");
    for n in 0..60 {
        client.pipeline(["GET hot"; 4]);
        client.pipeline(["GEOSEARCH places FROMLONLAT 13.4 52.52 BYRADIUS 1 km"; 2]);
        client.call("GET geo:gcpvj0d:500");
        client.call(format!("GET cold:{n}"));
    }
    let status = status(&sidecar);
    let names = [0, 1, 2].map(|rank| &status["hot_keys"][rank]["name"]);
    assert_eq!(names, ["hot", "places", "geo:gcpvj0d:500"]);
    assert_eq!(
        [0, 1].map(|rank| &status["cells"][rank][0]),
        ["u33dbb", "gcpvj0"]
    );
    for row in [
        &status["hot_keys"][0],
        &status["hot_keys"][1],
        &status["rules"][0],
    ] {
        let [reads, hits] = ["reads", "hits"].map(|rate| row[rate].as_f64().unwrap());
        assert!(hits > reads / 2.0 && hits < reads, "{row}");
    }
    assert_eq!(status["rules"][0]["counters"]["leases_won"], 0.0);
    for answer in ["at_once", "waited"] {
        let series = format!("nearside_reply_seconds_count{{answer=\"{answer}\"}}");
        assert!(sidecar.metric(&series) > 30.0);
    }
}
