//! A Redis that does not let the sidecar run INFO.

use harness::{Flavour, eventually};

use super::{OOM, fill, limited, patient};

#[test]
fn an_oom_error_starts_the_shedding_and_it_ends_by_itself() {
    for refused in ["SET order:1 v", "GET cache:needs-a-lock"] {
        let redis = limited(Flavour::any(), "noeviction");
        let mut direct = redis.client();
        direct.ok("ACL SETUSER default -info");
        let sidecar = patient(redis.url(), "").start();
        let mut app = sidecar.client();
        assert!(fill(&mut app, &redis, "cache:before", 1, 10));
        eventually("it says so", || sidecar.log().contains("gets no INFO"));

        direct.ok("CONFIG SET maxmemory 1");
        let reply = app.call(refused);
        assert!(reply.is_nil() || reply.error() == OOM);
        direct.ok("CONFIG SET maxmemory 16mb");
        assert!(!fill(&mut app, &redis, "cache:during", 1, 10));
        eventually("fills are kept again", || {
            fill(&mut app, &redis, "cache:after", 1, 10)
        });
    }
}
