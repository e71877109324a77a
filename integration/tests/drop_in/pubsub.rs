//! Subscribers in both protocols.

use harness::{Protocol, eventually};

use crate::differential::in_every_setting;

#[test]
fn channels_patterns_and_shard_channels_deliver_until_unsubscribed() {
    in_every_setting(|twins, protocol| {
        let (mut subscriber, mut publisher) = (twins.pair(protocol), twins.pair(protocol));
        for (change, confirmations, messages) in [
            ("UNSUBSCRIBE", 1, 0),
            ("SUBSCRIBE news sport news", 3, 1),
            ("PSUBSCRIBE n*", 1, 2),
            ("SSUBSCRIBE news", 1, 3),
            ("UNSUBSCRIBE sport nosuch", 2, 3),
            ("UNSUBSCRIBE", 1, 2),
            ("PUNSUBSCRIBE", 1, 1),
            ("SUNSUBSCRIBE", 1, 0),
        ] {
            subscriber.send(change);
            assert_eq!(subscriber.drain().len(), confirmations, "{change}");
            publisher.calls([
                [b"PUBLISH".as_slice(), b"news", b"\0\r\n"],
                [b"SPUBLISH", b"news", b""],
            ]);
            for _ in 0..messages {
                subscriber.frame();
            }
            publisher.calls([
                "PUBSUB NUMSUB news sport",
                "PUBSUB NUMPAT",
                "PUBSUB SHARDCHANNELS",
            ]);
        }
        assert_eq!(
            subscriber.pipeline(["SET key value", "GET key"]),
            ["OK", "value"]
        );
    });
}

#[test]
fn a_subscriber_is_restricted_in_resp2_and_free_in_resp3_even_for_hits() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        pair.ok("SET key value");
        pair.calls(["GET key"; 4]);
        let replies = pair.pipeline([
            "SUBSCRIBE news",
            "GET key",
            "PING",
            "PING text",
            "INCR n",
            "SELECT 0",
            "ECHO text",
            "CLIENT GETNAME",
            "NOSUCH",
        ]);
        assert_eq!(replies[1].is_error(), protocol == Protocol::Resp2);
        pair.pipeline(["MULTI", "EXEC", "UNSUBSCRIBE", "GET key", "PING"]);
    });
}

#[test]
fn hello_changes_how_a_subscriber_gets_messages() {
    in_every_setting(|twins, protocol| {
        let mut subscriber = twins.pair(protocol);
        subscriber.call("SUBSCRIBE news");
        for hello in ["HELLO 3", "HELLO 2"] {
            subscriber.call(hello);
            twins.outsider().call("PUBLISH news text");
            subscriber.frame();
            subscriber.calls(["PING", "GET missing"]);
        }
    });
}

#[test]
fn subscribing_inside_a_transaction_takes_effect_at_exec() {
    in_every_setting(|twins, protocol| {
        let mut subscriber = twins.pair(protocol);
        subscriber.pipeline(["MULTI", "SUBSCRIBE news", "EXEC"]);
        assert_eq!(twins.pair(protocol).call("PUBLISH news text"), 1);
        subscriber.frame();
        subscriber.calls(["GET missing", "UNSUBSCRIBE", "GET missing"]);
    });
}

#[test]
fn a_burst_of_messages_reaches_every_subscriber_in_order() {
    const MESSAGES: usize = 500;
    in_every_setting(|twins, protocol| {
        let mut subscribers = Protocol::BOTH.map(|protocol| twins.pair(protocol));
        for subscriber in &mut subscribers {
            subscriber.call("SUBSCRIBE news");
        }
        twins
            .pair(protocol)
            .pipeline((0..MESSAGES).map(|n| format!("PUBLISH news {n}")));
        for subscriber in &mut subscribers {
            assert_eq!(subscriber.drain().len(), MESSAGES);
        }
    });
}

#[test]
fn a_message_that_looks_like_an_invalidation_is_delivered() {
    in_every_setting(|twins, protocol| {
        let mut subscriber = twins.pair(protocol);
        subscriber.call("SUBSCRIBE invalidate");
        twins.outsider().call("PUBLISH invalidate invalidate");
        assert_eq!(subscriber.frame().items()[2], "invalidate");
    });
}

#[test]
fn a_subscription_ends_with_its_connection() {
    in_every_setting(|twins, protocol| {
        twins.pair(protocol).call("SUBSCRIBE news");
        let mut publisher = twins.sidecar.client();
        eventually("nobody listens", || {
            publisher.call("PUBLISH news text") == 0
        });
    });
}
