//! Redis compares an option word only up to a NUL, so `BLOCK\0` is `BLOCK`.

use harness::{Flavour, on_every_flavour};

use crate::promises::relayed::{admitted, await_blocked, catch_up, new_user, read_often};
use crate::support::stack;

#[test]
fn a_second_auth_in_hello_does_not_vouch_for_the_first() {
    on_every_flavour(|flavour| {
        let (redis, sidecar) = stack(flavour);
        let mut direct = redis.client();
        direct.ok("SET secret value");
        direct.ok("ACL SETUSER guest on >g");
        let mut app = new_user(&mut direct, &sidecar, "app", "~* +@all");
        assert_eq!(read_often(&mut app, "GET secret"), "value");
        direct.ok("ACL SETUSER app off resetpass");
        let [expected, got] = [redis.client(), sidecar.client()].map(|mut client| {
            let greeting = client.call("HELLO 2 AUTH app password AUTH\0 guest g");
            (greeting.is_error(), client.call("GET secret"))
        });
        assert_eq!(got, expected);
    });
}

#[test]
fn a_stream_read_that_blocks_holds_up_nobody() {
    let (redis, sidecar) = stack(Flavour::any());
    let (mut reader, mut other) = (admitted(&sidecar), admitted(&sidecar));
    reader.send("XREAD BLOCK\0 0 STREAMS stream $");
    await_blocked(&mut redis.client(), 1);
    assert_eq!(other.call("XADD stream 1-1 field value"), "1-1");
    assert_eq!(reader.reply().items()[0].items()[0], "stream");
}

#[test]
fn a_sort_that_reads_other_keys_sees_them_change() {
    let (redis, sidecar) = stack(Flavour::any());
    let (mut app, mut direct) = (sidecar.client(), redis.client());
    direct.call("RPUSH list 1");
    for weight in ["old", "new"] {
        direct.ok(["SET", "weight:1", weight]);
        catch_up(&mut app);
        let sorted = read_often(&mut app, "SORT_RO list GET\0 weight:*");
        assert_eq!(sorted.items(), [weight]);
    }
}
