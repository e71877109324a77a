//! Against an HTTP server on loopback.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use axum::{
    Router,
    extract::Path,
    http::{HeaderMap, Method, Uri},
    routing::{any, get},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::*;

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    (listener, base)
}

async fn serve(routes: Router) -> String {
    let (listener, base) = listen().await;
    tokio::spawn(axum::serve(listener, routes).into_future());
    base
}

async fn echo() -> String {
    let echo = |method: Method, uri: Uri, headers: HeaderMap, body: String| async move {
        let tag = headers.get("tag").map_or("", |tag| tag.to_str().unwrap());
        format!("{method} {uri} {tag} {body}")
    };
    serve(Router::new().fallback(any(echo))).await
}

fn try_origin(keys: &str, url: &str, more: &str) -> Result<Origin, SetupError> {
    Origin::new(&OriginSettings::parse(keys, &format!("url = '{url}'\n{more}")).unwrap().unwrap())
}

fn origin(url: &str, more: &str) -> Origin {
    try_origin("k:{a}", url, &format!("timeout = '30s'\n{more}")).unwrap()
}

fn value(text: &str) -> Loaded {
    Loaded::Value(text.to_owned().into())
}

#[tokio::test]
async fn a_geohash_is_sent_as_its_centre() {
    let url = echo().await + "/near?lat={lat}&lon={lon}";
    let more = "body = '{\"r\":\"{radius}m\",\"size\":{limit}}'\nheaders = ['Tag: {key}']";
    let origin = try_origin("geo:{geohash}:{radius}:{limit}", &url, more).unwrap();
    let sent = r#"POST /near?lat=22.5&lon=-67.5 geo:d:10:5 {"r":"10m","size":5}"#;
    assert_eq!(origin.load(b"geo:d:10:5").await, value(sent));
    assert!(!origin.accepts(b"geo:a:10:5"));
}

#[tokio::test]
async fn parts_are_escaped_for_their_place() {
    let origin = origin(&(echo().await + "/p/{a}?q={a}"), r#"body = '{"a":"{a}"}'"#);
    let sent = r#"POST /p/%22%3F%26%23%25%20%C3%A9?q=%22%3F%26%23%25%20%C3%A9  {"a":"\"?&#% é"}"#;
    assert_eq!(origin.load("k:\"?&#% é".as_bytes()).await, value(sent));
}

#[tokio::test]
async fn parts_that_cannot_be_escaped_are_not_sent() {
    let base = echo().await;
    for (path, more, key) in [
        ("/p/{a}", "", &b"k:.."[..]),
        ("/p/{a}", "", b"k:a/b"),
        ("/p/{a}", "", b"other"),
        ("/?q={a}", "", b"k:\xff"),
        ("/?q={a}", "", b"k:a\r\nb"),
        ("/", "headers = 'Tag: {a}'", b"k:a, b"),
        ("/", "body = '[{a}]'", b"k:1,2"),
    ] {
        let loaded = origin(&format!("{base}{path}"), more).load(key).await;
        assert!(matches!(loaded, Loaded::Failed(Failure::BadKey(_))), "{loaded:?}");
    }
}

#[tokio::test]
async fn a_template_that_lets_a_key_choose_a_name_is_refused() {
    let base = echo().await;
    for (path, more) in [
        ("/?{a}=1", ""),
        ("/?x=1&y{a}", ""),
        ("/", r#"body = '{"x{a}" : 1}'"#),
        ("/", r#"body = '{"x": {a}'"#),
        ("/", "body = '{a}=1'\nheaders = 'Content-Type: application/x-www-form-urlencoded'"),
    ] {
        assert!(try_origin("k:{a}", &format!("{base}{path}"), more).is_err(), "{path} {more}");
    }
}

#[tokio::test]
async fn a_json_path_picks_the_value_without_rewriting_it() {
    let reply = r#"{"hits":[{"id":"a","n":1.10},{"id":"b","n":18446744073709551617}],"no":null}"#;
    let base = serve(Router::new().fallback(get(move || async move { reply }))).await;
    for (path, expected) in [
        ("$.hits[*].id", value(r#"["a","b"]"#)),
        ("hits[*].n", value("[1.10,18446744073709551617]")),
        ("hits[1].id", value("b")),
        ("no", Loaded::NotFound),
        ("hits[*].other", Loaded::Failed(Failure::NoSuchPath)),
    ] {
        assert_eq!(origin(&base, &format!("json_path = '{path}'")).load(b"k:1").await, expected);
    }
}

#[tokio::test]
async fn only_200_is_a_value_and_a_redirect_is_not_followed() {
    let answer = |Path(status): Path<u16>| async move {
        (StatusCode::from_u16(status).unwrap(), [("location", "/200")], "body")
    };
    let origin = origin(&(serve(Router::new().route("/{status}", get(answer))).await + "/{a}"), "");
    assert_eq!(origin.load(b"k:200").await, value("body"));
    assert_eq!(origin.load(b"k:404").await, Loaded::NotFound);
    for status in [206, 302, 503] {
        let loaded = origin.load(format!("k:{status}").as_bytes()).await;
        assert_eq!(loaded, Loaded::Failed(Failure::Status(status)));
    }
}

/// Answers one request with `reply`, and then hangs up or stays silent.
async fn broken(reply: &'static str, hangs_up: bool, more: &str) -> Failure {
    let (listener, base) = listen().await;
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
        socket.write_all(format!("HTTP/1.1 200 OK\r\n{reply}").as_bytes()).await.unwrap();
        if !hangs_up {
            std::future::pending::<()>().await;
        }
    });
    match try_origin("k:{a}", &(base + "/{a}"), more).unwrap().load(b"k:secret").await {
        Loaded::Failed(failure) => failure,
        loaded => panic!("{loaded:?}"),
    }
}

#[tokio::test]
async fn a_reply_that_is_too_large_stalls_or_is_cut_short_is_a_failure() {
    let small = "max_size = '4B'\ntimeout = '30s'";
    assert_eq!(broken("content-length: 5\r\n\r\n", false, small).await, Failure::TooLarge);
    assert_eq!(broken("\r\n12345", false, small).await, Failure::TooLarge);
    let partial = "content-length: 4\r\n\r\n12";
    assert_eq!(broken(partial, false, "timeout = '50ms'").await, Failure::Timeout);
    let cut = broken(partial, true, small).await;
    assert!(matches!(&cut, Failure::Unreachable(cause) if !cause.contains("secret")), "{cut}");
}

#[tokio::test]
async fn calls_beyond_the_cap_wait_their_turn() {
    let running = Arc::new(AtomicUsize::new(0));
    let count = move || async move {
        let others = running.fetch_add(1, SeqCst);
        tokio::time::sleep(Duration::from_millis(5)).await;
        running.fetch_sub(1, SeqCst);
        others.to_string()
    };
    let origin = origin(&serve(Router::new().fallback(get(count))).await, "concurrency = 1");
    let loaded = tokio::join!(origin.load(b"k:1"), origin.load(b"k:2"), origin.load(b"k:3"));
    assert_eq!(loaded, (value("0"), value("0"), value("0")));
}
