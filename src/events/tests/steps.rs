//! An event's steps, on a paused clock.

use std::time::Duration;

use super::*;
use crate::events::backlog::Backlog;

const SETTLED: Duration = Duration::from_millis(5002);
const RETRIED: Duration = Duration::from_millis(100);

fn backlog(group: &str, events: &[Option<String>]) -> Backlog {
    let mut backlog = Backlog::new(&settings(&format!("group = '{group}'")));
    for (offset, event) in (0..).zip(events) {
        backlog.push(0, offset, Some(b"1"), event.as_deref().map(str::as_bytes));
    }
    backlog
}

fn sink_with_a_place_in_paris() -> Recorder {
    let sink = Recorder::default();
    sink.places.lock().insert("1".into(), Some(PARIS));
    sink
}

async fn offset_after(wait: Duration, backlog: &mut Backlog, sink: &Recorder) -> Option<i64> {
    tokio::time::advance(wait).await;
    let progress = backlog.step(sink).await;
    progress.outcome.unwrap();
    progress.offsets.get(&0).copied()
}

#[tokio::test(start_paused = true)]
async fn a_move_is_committed_only_after_its_second_delete() {
    let (mut backlog, sink) = (backlog("a", &[Some(moved(1, LIMA))]), sink_with_a_place_in_paris());
    let deletes = || [PARIS, LIMA, OSLO].map(|at| sink.deletes(&search_at(at)));
    assert_eq!(offset_after(Duration::ZERO, &mut backlog, &sink).await, None);
    assert_eq!(offset_after(Duration::from_millis(4990), &mut backlog, &sink).await, None);
    // A sidecar that is given the event again would still find Paris.
    assert_eq!((deletes(), sink.place("1")), ([1, 1, 0], Some(PARIS)));
    assert_eq!(offset_after(SETTLED, &mut backlog, &sink).await, Some(1));
    assert_eq!((deletes(), sink.deletes("place:1"), sink.place("1")), ([2, 2, 0], 2, Some(LIMA)));
}

#[tokio::test(start_paused = true)]
async fn a_move_starts_where_an_unsettled_one_ended() {
    let (mut backlog, sink) = (backlog("b", &[Some(moved(1, LIMA))]), sink_with_a_place_in_paris());
    offset_after(Duration::ZERO, &mut backlog, &sink).await;
    backlog.push(0, 1, None, Some(moved(1, OSLO).as_bytes()));
    offset_after(Duration::from_secs(1), &mut backlog, &sink).await;
    assert_eq!([PARIS, LIMA, OSLO].map(|at| sink.deletes(&search_at(at))), [1, 2, 1]);

    assert_eq!(offset_after(Duration::from_millis(4500), &mut backlog, &sink).await, Some(1));
    backlog.push(0, 2, Some(b"1"), None);
    offset_after(Duration::ZERO, &mut backlog, &sink).await;
    assert_eq!(sink.deletes(&search_at(OSLO)), 2);
    assert_eq!(offset_after(SETTLED, &mut backlog, &sink).await, Some(3));
    assert_eq!(sink.place("1"), None);
}

#[tokio::test(start_paused = true)]
async fn a_revoked_partition_is_left_to_its_new_owner() {
    let (mut backlog, sink) = (backlog("c", &[Some(moved(1, LIMA))]), sink_with_a_place_in_paris());
    offset_after(Duration::ZERO, &mut backlog, &sink).await;
    backlog.revoke(0);
    assert_eq!(offset_after(SETTLED, &mut backlog, &sink).await, None);
    backlog.push(0, 0, None, Some(moved(1, LIMA).as_bytes()));
    offset_after(Duration::ZERO, &mut backlog, &sink).await;
    assert_eq!((sink.deletes(&search_at(PARIS)), sink.place("1")), (2, Some(PARIS)));
}

#[tokio::test(start_paused = true)]
async fn a_step_that_fails_is_taken_again_and_each_event_is_counted_once() {
    let events = [Some("nonsense".into()), Some(moved(1, LIMA)), None, None];
    let (mut backlog, sink) = (backlog("counted", &events), Recorder::default());
    for offset in [None, Some(4)] {
        sink.down.store(true, SeqCst);
        tokio::time::advance(SETTLED).await;
        let progress = backlog.step(&sink).await;
        assert!(progress.outcome.is_err() && progress.offsets.is_empty());
        sink.down.store(false, SeqCst);
        assert_eq!(offset_after(RETRIED, &mut backlog, &sink).await, offset);
    }
    assert_eq!(sink.deletes(&search_at(LIMA)), 2);
    let counts = ["events_total", "events_unreadable_total", "events_without_old_position_total"];
    assert_eq!(counts.map(|name| metric(name, "counted").unwrap()), [4.0, 1.0, 2.0]);
}
