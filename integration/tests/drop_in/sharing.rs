//! Many clients on few links.

use harness::{Client, Flavour, Protocol, allow_many_open_files};

use crate::support::stack;

const HANDFUL: u64 = 8;

/// What common libraries send on connecting, and then some ordinary work.
fn work(n: usize) -> String {
    format!(
        "CLIENT SETINFO LIB-NAME library
        CLIENT SETINFO LIB-VER 1.0
        CLIENT MAINT_NOTIFICATIONS ON
        INFO server
        SELECT {}
        PING
        SET key:{n} {n}
        GET shared
        MULTI
        INCR key:{n}
        EXPIRE key:{n} 600
        EXEC
        EVAL return(1) 0
        PUBLISH news text
        GET key:{n}",
        n % 4
    )
}

#[test]
fn a_thousand_ordinary_clients_use_a_handful_of_links() {
    allow_many_open_files();
    let (redis, sidecar) = stack(Flavour::any());
    let connect = |n: usize| sidecar.client().speaking(Protocol::BOTH[n % 2]);
    let mut clients: Vec<Client> = (0..1000).map(connect).collect();
    // Everyone sends before anyone reads, so that all are in flight together.
    for (n, client) in clients.iter_mut().enumerate() {
        client.send_all(work(n).lines());
    }
    for (n, client) in clients.iter_mut().enumerate() {
        let replies: Vec<_> = work(n).lines().map(|_| client.reply()).collect();
        assert_eq!(*replies.last().unwrap(), (n + 1).to_string());
    }
    let links = redis.info().number("connected_clients") - 1;
    assert!(links <= HANDFUL, "{links} links");
}

#[test]
fn clients_that_take_turns_to_watch_and_block_reuse_links() {
    let (redis, sidecar) = stack(Flavour::any());
    let mut observer = redis.client();
    let mut opened = || observer.info("stats").number("total_connections_received");
    let mut clients: Vec<_> = (0..100).map(|_| sidecar.client()).collect();
    clients.iter_mut().for_each(|client| client.ok("SET key 0"));
    let before = opened();
    for client in &mut clients {
        client.pipeline(["WATCH key", "MULTI", "RPUSH queue job", "EXEC"]);
        assert_eq!(client.call("BLPOP queue 0").items()[1], "job");
    }
    let links = opened() - before;
    assert!(links <= HANDFUL, "{links} links were opened");
}
