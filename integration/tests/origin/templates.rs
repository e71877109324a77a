//! From a key to a request, and from a reply to a value.

use super::{Rig, Server, assert_miss, with_origin};

#[test]
fn a_geohash_gives_the_centre_of_its_cell() {
    let url = "ORIGIN/near?lat={lat}&lon={lon}&r={radius}&k={key}";
    let keys = "geo:{geohash}:{radius}";
    let mut rig = Rig::start(&format!("keys = '{keys}'; origin.url = '{url}'"));
    assert_eq!(rig.app.call("GET geo:d:500"), "v1");
    let call = rig.origin.last_call();
    assert_eq!(call.method, "GET");
    assert_eq!(
        call.target,
        "/near?lat=22.5&lon=-67.5&r=500&k=geo%3Ad%3A500"
    );
    assert_miss(&mut rig.app, "geo:invalid:500");
    assert_eq!(rig.origin.count(), 1);
}

#[test]
fn awkward_parts_are_escaped_in_the_path_and_the_query() {
    let mut rig = Rig::start("origin.url = 'ORIGIN/items/{id}/x?id={id}&fixed=1'");
    for (part, escaped) in [
        ("a b+c", "a%20b%2Bc"),
        ("1?fixed=2&b#c", "1%3Ffixed%3D2%26b%23c"),
        ("%2e%2e%2f", "%252e%252e%252f"),
        ("@a;{id}", "%40a%3B%7Bid%7D"),
        ("Zürich", "Z%C3%BCrich"),
    ] {
        assert_eq!(rig.app.call(["GET", &format!("item:{part}")]), "v1");
        let target = format!("/items/{escaped}/x?id={escaped}&fixed=1");
        assert_eq!(rig.origin.last_call().target, target);
    }
}

#[test]
fn a_key_that_cannot_be_sent_safely_is_a_miss_and_costs_other_keys_nothing() {
    let mut rig = Rig::start("");
    let long = [b'x'; 1020];
    for part in [&b".."[..], b".", b"a/b", b"a\\b", b"a\r\nb", b"\xff", &long] {
        let reply = rig.app.call([&b"GET"[..], &[b"item:", part].concat()]);
        assert!(reply.is_nil(), "{reply:?}");
    }
    assert_eq!(rig.origin.count(), 0);
    assert_eq!(rig.app.call("GET item:1"), "v1");
}

#[test]
fn headers_and_a_json_body_keep_their_structure() {
    let mut rig = Rig::start(
        r#"keys = 'find:{tenant}:{text}:{limit}'; origin.url = 'ORIGIN/search';
           origin.headers = ['X-Tenant: t-{tenant}'];
           origin.body = '{"match": "{text}", "size": {limit}}'"#,
    );
    assert_eq!(rig.app.call(["GET", r#"find:acme:a", "b\:20"#]), "v1");
    let call = rig.origin.last_call();
    assert_eq!(call.method, "POST");
    assert_eq!(call.body, r#"{"match": "a\", \"b\\", "size": 20}"#);
    for header in ["x-tenant: t-acme", "content-type: application/json"] {
        assert!(call.headers.iter().any(|sent| sent == header), "{call:?}");
    }
    for key in ["find:acme:a:1,2", "find:acme:a:true", "find:a, b:a:1"] {
        assert_miss(&mut rig.app, key);
    }
    assert_eq!(rig.origin.count(), 1);
}

#[test]
fn a_form_is_escaped_as_a_form() {
    let mut rig = Rig::start(
        "origin.method = 'put'; origin.body = 'id={id}&n=1';
         origin.headers = ['Content-Type: application/x-www-form-urlencoded']",
    );
    assert_eq!(rig.app.call("GET item:a&n=2"), "v1");
    let call = rig.origin.last_call();
    assert_eq!([call.method, call.body], ["PUT", "id=a%26n%3D2&n=1"]);
}

#[test]
fn a_json_path_picks_the_stored_value() {
    let mut rig = Rig::start("origin.json_path = 'hits.hits[*]._id'");
    let hits = r#"{"took": 3, "hits": {"hits": [{"_id": "a", "n": 1}, {"_id": "b"}]}}"#;
    rig.origin.answer(200, hits);
    assert_eq!(rig.app.call("GET item:1"), r#"["a","b"]"#);
    assert_eq!(rig.stored("item:1"), r#"["a","b"]"#);
    rig.origin.answer(200, r#"{"hits": {"hits": []}}"#);
    assert_eq!(rig.app.call("GET item:2"), "[]");
    for (key, body) in [("item:3", r#"{"error": 1}"#), ("item:4", "<html>")] {
        rig.origin.answer(200, body);
        assert_miss(&mut rig.app, key);
        rig.assert_not_stored(key);
    }
    assert_eq!(rig.count("origin_failures"), 2);
}

#[test]
fn check_and_start_up_refuse_a_bad_template() {
    let origin = Server::start();
    let check = |fields| {
        let sidecar = with_origin(&origin, fields).args(["check", "--standalone"]);
        sidecar.run_to_exit()
    };
    for (fields, cause) in [
        ("origin.url = 'ORIGIN{id}/'", "fixed host"),
        ("origin.url = 'ORIGIN/{name}'", "{name} is not a part"),
        ("origin.url = 'ORIGIN/{lat}'", "{lat} is not a part"),
        ("origin.url = 'ORIGIN/?t=hunter2&{id}=1'", "after name="),
        ("origin.url = 'ORIGIN999999/'", "not a valid URL"),
        (r#"origin.body = '{"{id}": 1}'"#, "must be a value"),
        ("origin.body = 'hunter2 {id}'", "is not JSON"),
        ("cache = false", "must be true"),
    ] {
        let start = with_origin(&origin, fields).args(["--standalone"]);
        for (status, output) in [check(fields), start.run_to_exit()] {
            assert!(!status.success() && output.contains(cause), "{output}");
            assert!(!output.contains("hunter2"), "{output}");
        }
    }
    let (status, output) = check("origin.headers = ['X-Key: hunter2']; origin.warm = ['item:1']");
    assert!(status.success() && !output.contains("hunter2"), "{output}");
    assert_eq!(origin.count(), 0);
}
