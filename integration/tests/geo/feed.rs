//! Writes patch tiles when they can, and drop them when they cannot.

use harness::{Client, Flavour, Redis, Sidecar, eventually, on_every_flavour};

use super::{Mode, counter, is_answered_by_tiles, load_tiles, nearby};
use crate::support::sidecar;

const CHANNEL: &str = "nearside:geo@0:places";

/// Two sidecars that hold tiles, and a client of each.
fn fleet(flavour: Flavour) -> (Redis, [Sidecar; 2], [Client; 2]) {
    let (redis, first) = Mode::Feed.stack(flavour);
    let sidecars = [first, sidecar(redis.url())];
    let mut clients = sidecars.each_ref().map(Sidecar::client);
    clients.iter_mut().for_each(load_tiles);
    (redis, sidecars, clients)
}

/// Repeats a move until the reader's tiles are patched with it. Just after it has subscribed, a
/// sidecar cannot tell an announcement from a copy of an older one.
pub fn await_patches(writer: &mut Client, reader: &mut Client) {
    eventually("a write is patched", || {
        load_tiles(reader);
        let before = counter(reader, "geo_patches");
        writer.call(format!("GEOADD places {} 0 far", fastrand::f64()));
        load_tiles(reader);
        counter(reader, "geo_patches") > before
    });
}

/// By promise 3, a search after a reply from Redis sees every earlier write.
pub fn nearby_now(client: &mut Client) -> String {
    client.call("PING");
    nearby(client)
}

#[test]
fn a_write_through_one_sidecar_patches_anothers_tiles_and_loads_none() {
    on_every_flavour(|flavour| {
        let (redis, _sidecars, [mut writer, mut reader]) = fleet(flavour);
        await_patches(&mut writer, &mut reader);
        load_tiles(&mut writer);
        let loads = redis.calls("zrangebyscore");
        for (write, reply, expected) in [
            ("GEOADD places 13.404 52.5 a 13.4 52.5 d", 1, "d b c a"),
            ("GEOADD places NX 13.41 52.5 d", 0, "d b c a"),
            ("GEOADD places XX 13.41 52.5 e", 0, "d b c a"),
            ("GEOADD places XX CH 13.41 52.5 d", 1, "b c a d"),
            ("GEOADD places 13.41 52.5 d", 0, "b c a d"),
            ("GEOADD places 2.3 48.8 b", 0, "c a d"),
            ("ZREM places a nobody", 1, "c d"),
            ("ZREM places a", 0, "c d"),
        ] {
            assert_eq!(writer.call(write), reply, "{write}");
            assert_eq!(nearby(&mut writer), expected, "{write}");
            assert_eq!(nearby_now(&mut reader), expected, "{write}");
        }
        assert_eq!(redis.calls("zrangebyscore"), loads);
        assert!(is_answered_by_tiles(&mut reader));
    });
}

#[test]
fn a_sidecar_that_only_writes_announces_too() {
    let (redis, holder) = Mode::Feed.stack(Flavour::any());
    let (writer, mut reader) = (sidecar(redis.url()), holder.client());
    await_patches(&mut writer.client(), &mut reader);
    assert_eq!(writer.info().number("geo_members"), 0);
}

#[test]
fn other_sorted_sets_pay_nothing() {
    let (redis, sidecar) = Mode::Feed.stack(Flavour::any());
    let mut app = sidecar.client();
    load_tiles(&mut app);
    app.call("ZADD ranks 1 a 2 b");
    assert_eq!(app.call("ZREM ranks a"), 1);
    assert_eq!(redis.calls("publish"), 0);
    assert_eq!(app.call("ZREM places a"), 1);
    assert_eq!(redis.calls("publish"), 2);
}

#[test]
fn switching_events_off_and_on_is_noticed_and_never_undone() {
    let (redis, sidecar) = Mode::Feed.stack(Flavour::any());
    let (mut app, mut direct) = (sidecar.client(), redis.client());
    load_tiles(&mut app);
    direct.ok(["CONFIG", "SET", "notify-keyspace-events", "Kz"]);
    app.call("GEOADD places 13.405 52.5 a");
    assert_eq!(nearby(&mut app), "b c a");
    direct.call("DEL places");
    eventually("the write shows", || nearby(&mut app).is_empty());
    eventually("the feed is closed", || counter(&mut app, "geo_feeds") == 0);

    super::seed(&mut direct);
    direct.ok("CONFIG SET notify-keyspace-events KEA");
    eventually("the feed is back", || {
        is_answered_by_tiles(&mut app) && counter(&mut app, "geo_feeds") == 1
    });
    assert_eq!(redis.calls("config|set"), 2);
}

#[test]
fn without_config_a_test_key_shows_whether_events_are_on() {
    on_every_flavour(|flavour| {
        let hosted = ["--rename-command", "CONFIG", "PROVIDER"];
        let redis = Mode::Feed.server(flavour).args(hosted).start();
        let (sidecar, mut direct) = (sidecar(redis.url()), redis.client());
        let (mut writer, mut reader) = (sidecar.client(), sidecar.client());
        super::seed(&mut direct);
        await_patches(&mut writer, &mut reader);

        // All but the class that SUNIONSTORE is in.
        direct.ok("PROVIDER SET notify-keyspace-events Kg$lhzxet");
        direct.call("SADD names x");
        direct.call("SUNIONSTORE places names");
        eventually("the write shows", || reader.call(super::NEARBY).is_error());
        direct.call("DEL places names");
        super::seed(&mut direct);
        load_tiles(&mut reader);
        eventually("the feed is closed", || {
            counter(&mut reader, "geo_feeds") == 0
        });
        assert_eq!(direct.call("KEYS *canary*").items().len(), 0);
    });
}

#[test]
fn a_full_server_treats_an_announced_write_as_it_would_a_plain_one() {
    on_every_flavour(|flavour| {
        let (redis, sidecar) = Mode::Feed.stack(flavour);
        let (mut app, mut direct) = (sidecar.client(), redis.client());
        direct.ok("CONFIG SET maxmemory 20mb");
        std::thread::sleep(std::time::Duration::from_millis(600));
        load_tiles(&mut app);
        direct.call("SETRANGE ballast 30000000 x");
        let refusal = direct.call("GEOADD places 13.4 52.5 d");
        assert!(refusal.error().starts_with("OOM"));
        let replies = app.pipeline(["GEOADD places 13.4 52.5 d", "ZREM places a", "ZCARD places"]);
        assert_eq!(replies[0], refusal);
        assert_eq!(replies[1..], [1, 2]);
        assert_eq!(nearby(&mut app), "b c");
        assert!(counter(&mut app, "geo_announcements") > 0);
    });
}

#[test]
fn a_listener_cannot_read_an_announcement_and_a_copy_moves_nothing() {
    let (redis, _sidecars, [mut writer, mut reader]) = fleet(Flavour::any());
    await_patches(&mut writer, &mut reader);
    let (mut listener, mut direct) = (redis.client(), redis.client());
    listener.call(["SUBSCRIBE", CHANNEL]);
    writer.call("GEOADD places 13.4 52.5 private-name");
    let [begin, end] = [(); 2].map(|()| listener.read().items()[2].bytes().to_vec());
    assert!(memchr::memmem::find(&begin, b"private-name").is_none());
    writer.call("ZREM places private-name");

    for announcement in [&begin[..], b"no seal"] {
        load_tiles(&mut reader);
        direct.call([b"PUBLISH", CHANNEL.as_bytes(), announcement]);
        direct.call("PUBLISH __keyspace@0__:places zadd");
        direct.call([b"PUBLISH", CHANNEL.as_bytes(), &end]);
        assert_eq!(nearby_now(&mut reader), "a b c");
    }
}

#[test]
fn sidecars_agree_on_a_new_secret_when_the_old_one_is_lost() {
    let (redis, _old, [mut writer, _]) = fleet(Flavour::any());
    assert_eq!(redis.client().call("DEL nearside:geo:secret"), 1);
    let newcomer = sidecar(redis.url());
    await_patches(&mut writer, &mut newcomer.client());
}

#[test]
fn without_the_feed_a_busy_key_is_forwarded_until_it_calms_down() {
    let (redis, sidecar) = Mode::NoFeed.stack(Flavour::any());
    let mut app = sidecar.client();
    let mut churn = || {
        app.call(format!("GEOADD places {} 0 far", fastrand::f64()));
        assert_eq!(nearby(&mut app), "a b c");
    };
    let advice = || sidecar.log().matches("notify-keyspace-events KA").count();
    eventually("the setting is advised", || {
        churn();
        advice() > 0
    });
    let fetches = sidecar.info().number("geo_fetches");
    (0..100).for_each(|_| churn());
    assert!(sidecar.info().number("geo_fetches") - fetches < 50);
    load_tiles(&mut app);
    assert_eq!(advice(), 1);
    assert_eq!(redis.client().call("DBSIZE"), 1);
}
