//! Restricted users get the answers that Redis gives them, before and after their rights change.

use harness::{Client, Flavour, Protocol, Sidecar, on_every_flavour};

use super::{ADMIN_PASSWORD, Backend, logged_in, new_search, until_rises};
use crate::promises::relayed::wait_out_the_bound;
use crate::support::sidecar;

/// Each user may search `open:T:places` and read `open:T:text`. Its last column is then added.
const USERS: [(&str, &str, &str); 7] = [
    ("keys", "~open:* &open:* +@all", "resetkeys ~shut:*"),
    (
        "modes",
        "%R~open:* %W~shut:* &* +@all",
        "resetkeys %W~open:* %R~shut:*",
    ),
    (
        "commands",
        "~* &* +@all -mget -hgetall -geodist -georadius -publish -multi -eval",
        "-get -geosearch -exists +mget",
    ),
    ("reader", "~* +@read +@connection", "-@read +get"),
    (
        "selectors",
        "+@connection (~open:* &* +@all) (~shut:* +@all)",
        "clearselectors",
    ),
    (
        "mixed",
        "~* &* +@all -get -geosearch (~open:* +get +geosearch)",
        "clearselectors (~shut:* +get +geosearch)",
    ),
    (
        "whole",
        "~* &* +@all",
        "resetkeys resetchannels -mget (~open:* +mget) (~shut:* +mget)",
    ),
];

const DATA: [&str; 5] = [
    "SET K:text value",
    "HSET K:hash field value",
    "SADD K:set member",
    "RPUSH K:list item",
    "GEOADD K:places 13.401 52.5 a 13.402 52.5 b",
];

/// None changes a value, so each can go to the sidecar and then to the same server.
const READS: [&str; 19] = [
    "GET K:text",
    "GET K:missing",
    "MGET K:text",
    "MGET K:text K:missing",
    "MGET open:T:text shut:T:text",
    "EXISTS open:T:text shut:T:text",
    "SINTER open:T:set shut:T:set",
    "STRLEN K:text",
    "TYPE K:text",
    "HGET K:hash field",
    "HGETALL K:hash",
    "SMEMBERS K:set",
    "LRANGE K:list 0 -1",
    "ZSCORE K:places a",
    "GEODIST K:places a b",
    "GEOHASH K:places a",
    "GEORADIUS K:places 13.4 52.5 5 km ASC",
    "GEORADIUSBYMEMBER_RO K:places a 5 km ASC",
    "GEOSEARCH K:places FROMMEMBER a BYRADIUS 5 km ASC",
];
const OTHERS: [&str; 9] = [
    "SET K:text value",
    "SET K:text value GET",
    "DEL K:missing",
    "GEOADD K:places 13.401 52.5 a",
    "BLPOP K:text 1",
    "EVAL return(redis.call('GET',KEYS[1])) 1 K:text",
    "MULTI;GET K:text;SET K:text value;EXEC",
    "WATCH K:text;UNWATCH",
    "SPUBLISH K:news text",
];

/// One user's connections: to the sidecar, and to the node that has the tag.
struct Twins {
    user: &'static str,
    tag: String,
    app: Client,
    direct: Client,
}

fn spelt(request: &str, side: &str, tag: &str) -> String {
    let request = request.replace("K:", &format!("{side}:T:"));
    request.replace(":T:", &format!(":{tag}:"))
}

impl Twins {
    #[track_caller]
    fn compare(&mut self, requests: &str) {
        for side in ["open", "shut"] {
            let requests = spelt(requests, side, &self.tag);
            let [got, expected] =
                [&mut self.app, &mut self.direct].map(|one| one.pipeline(requests.split(';')));
            assert_eq!(got, expected, "{}: {requests}", self.user);
        }
    }

    /// Often enough that the last of them are from L1, if they may be.
    fn compare_reads(&mut self) {
        for _ in 0..3 {
            self.compare(&[&READS[..], &[&new_search("K:places")]].concat().join(";"));
        }
        READS.iter().for_each(|read| self.compare(read));
    }

    fn compare_others(&mut self) {
        OTHERS.iter().for_each(|request| self.compare(request));
        self.compare("PUBLISH K:news text");
    }

    fn warm(&mut self, sidecar: &Sidecar) {
        let key = spelt("K:places", "open", &self.tag);
        until_rises(sidecar, "hits", || drop(self.app.call(new_search(&key))));
        let read = spelt("GET K:text", "open", &self.tag);
        until_rises(sidecar, "hits", || drop(self.app.call(&read)));
    }
}

fn assert_answers_match(backend: &Backend) {
    for (user, rights, _) in USERS {
        backend.everywhere(&format!("ACL SETUSER {user} on >password {rights}"));
    }
    let sidecar = sidecar(backend.url("default", ADMIN_PASSWORD));
    let mut all = Vec::new();
    for (node, tag) in backend.tags() {
        for side in ["open", "shut"] {
            node.client()
                .pipeline(DATA.map(|write| spelt(write, side, &tag)));
        }
        for ((user, ..), protocol) in USERS.into_iter().zip(Protocol::BOTH.into_iter().cycle()) {
            let [app, direct] = [sidecar.client(), node.client()]
                .map(|client| logged_in(client, user).speaking(protocol));
            all.push(Twins {
                user,
                tag: tag.clone(),
                app,
                direct,
            });
        }
    }
    all.iter_mut().for_each(Twins::compare_others);
    for twins in &mut all {
        twins.warm(&sidecar);
        twins.compare_reads();
    }
    for (user, _, change) in USERS {
        backend.everywhere(&format!("ACL SETUSER {user} {change}"));
    }
    wait_out_the_bound();
    all.iter_mut().for_each(Twins::compare_reads);
    all.iter_mut().for_each(Twins::compare_others);
}

#[test]
fn restricted_users_get_redis_s_answers_from_l1_and_tiles() {
    on_every_flavour(|flavour| assert_answers_match(&Backend::single(flavour)));
}

#[test]
fn they_do_through_a_cluster_too() {
    assert_answers_match(&Backend::cluster(Flavour::any()));
}

#[test]
fn channels_are_judged_by_redis_and_a_revoked_one_ends_its_subscription() {
    for backend in [Backend::single, Backend::cluster].map(|start| start(Flavour::any())) {
        backend.everywhere("ACL SETUSER app on >password &open:* +@all");
        let sidecar = sidecar(backend.url("default", ADMIN_PASSWORD));
        let mut clients =
            [sidecar.client(), backend.nodes()[0].client()].map(|one| logged_in(one, "app"));
        for request in [
            "SUBSCRIBE shut:a",
            "PSUBSCRIBE *",
            "SSUBSCRIBE shut:a",
            "SUBSCRIBE open:a",
        ] {
            let [got, expected] = clients.each_mut().map(|client| client.call(request));
            assert_eq!(got, expected, "{request}");
        }
        backend.everywhere("ACL SETUSER app resetchannels");
        clients
            .iter_mut()
            .for_each(|client| drop(client.read_until_closed()));
    }
}

#[test]
fn a_user_that_one_node_lacks_gets_nothing_from_that_node() {
    let backend = Backend::cluster(Flavour::any());
    let tags = backend.tags();
    for (node, tag) in &tags {
        node.client().ok(["SET", tag, "value"]);
    }
    for (node, _) in &tags[..2] {
        node.client().ok("ACL SETUSER app on >password ~* +@all");
    }
    let sidecar = sidecar(backend.url("default", ADMIN_PASSWORD));
    let mut app = logged_in(sidecar.client(), "app");
    assert_eq!(app.call(["GET", &tags[1].1]), "value");
    let reply = app.call(["GET", &tags[2].1]);
    assert!(reply.error().starts_with("WRONGPASS"), "{reply:?}");
}

#[test]
fn mget_is_served_from_l1_only_if_selectors_are_ruled_out() {
    let backend = Backend::single(Flavour::any());
    backend.everywhere("ACL SETUSER app on >password ~open:* +@all -@admin");
    let read = "MGET open:a open:b";
    let told = sidecar(backend.url("default", ADMIN_PASSWORD));
    let mut app = logged_in(told.client(), "app");
    until_rises(&told, "hits", || drop(app.call(read)));

    let untold = sidecar(backend.url("app", "password"));
    let mut app = logged_in(untold.client(), "app");
    harness::eventually("the log says why", || {
        assert!(!app.call(read).is_error());
        untold.log().contains("ACL GETUSER")
    });
    app.pipeline([read; 10]);
    assert_eq!(untold.metric("nearside_hits_total"), 0.0);
}

#[test]
fn a_read_across_slots_is_refused_whole_if_any_of_its_keys_is() {
    let backend = Backend::cluster(Flavour::any());
    backend.everywhere("ACL SETUSER app on >password ~open:* +@all");
    let sidecar = sidecar(backend.url("default", ADMIN_PASSWORD));
    let tags = backend.tags();
    let [mut app, mut direct] =
        [sidecar.client(), tags[0].0.client()].map(|one| logged_in(one, "app"));
    for command in ["MGET", "EXISTS"] {
        let read = format!("{command} open:{} shut:{}", tags[0].1, tags[1].1);
        assert_eq!(app.pipeline([&read; 5]), direct.pipeline([&read; 5]));
    }
}
