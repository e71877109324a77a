//! `/status.json`: everything that the page shows.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use axum::{
    Json, Router,
    extract::{ConnectInfo, State},
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
    routing::get,
};
use serde_json::{Map, Value, json};
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{history::History, page::HEADERS, probes::is_draining, viewer::Names};
use crate::{
    clock::Time,
    config::Rules,
    dispatch::{Dispatcher, Services},
    insight::{self, Advice, Rates, Report},
    telemetry::Snapshot,
};

/// The busiest rules are listed.
const MOST_RULES: usize = 100;

/// However many ask, reports take one thread, and not the one that serves clients.
static REPORTER: Semaphore = Semaphore::const_new(1);

pub(super) fn routes(history: Arc<History>) -> Router<Arc<Dispatcher>> {
    let status = async move |State(dispatcher): State<Arc<Dispatcher>>,
                             ConnectInfo(peer): ConnectInfo<SocketAddr>,
                             headers: HeaderMap| {
        let (services, turn) = (dispatcher.services(), REPORTER.acquire().await);
        let token = services.settings.status.token.as_ref();
        let names = Names::for_request(token, peer.ip(), &headers);
        let response = spawn_blocking(move || {
            let _turn = turn;
            (HEADERS, Json(describe(&services, &history, names))).into_response()
        });
        response.await.or(Err(StatusCode::SERVICE_UNAVAILABLE))
    };
    Router::new().route("/status.json", get(status))
}

fn describe(services: &Services, history: &History, names: Names) -> Value {
    let (settings, snapshot, is_shown) =
        (&services.settings, Snapshot::take(), names == Names::Shown);
    let Report { hot_keys, rules, cells, advice } = insight::report();
    let key =
        |rates: &Rates| with_rates(json!({ "name": is_shown.then_some(&rates.name) }), Some(rates));
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "uptime_seconds": Time::now().since(Time::default()).as_secs(),
        "is_draining": is_draining(),
        "consistency": settings.consistency.to_string(),
        "audits_per_second": settings.status.audits_per_second,
        "names": names.word(),
        "totals": snapshot.totals(),
        "history": history.to_json(),
        "nodes": nodes(services, &snapshot, is_shown),
        "rules": by_rule(&settings.rules, &rules, &snapshot, is_shown),
        "rule_count": settings.rules.iter().count(),
        "hot_keys": Value::from_iter(hot_keys.iter().map(key)),
        "cells": if is_shown { cells } else { Vec::new() },
        "advice": Value::from_iter(advice.iter().map(|advice| advise(advice, is_shown))),
    })
}

fn with_rates(mut row: Value, rates: Option<&Rates>) -> Value {
    let rates = rates.map_or([0.0; 3], |rates| [rates.reads, rates.hits, rates.writes]);
    for (name, rate) in ["reads", "hits", "writes"].into_iter().zip(rates) {
        row[name] = rate.into();
    }
    row
}

fn advise(advice: &Advice, is_shown: bool) -> Value {
    let text = advice.text(is_shown);
    json!({
        "kind": advice.kind(),
        "pattern": is_shown.then_some(&advice.pattern),
        "rate": advice.rate,
        "reason": text.first(),
        "fix": text.get(1),
    })
}

/// Each value of `label`, with the metrics that have it.
fn grouped(snapshot: &Snapshot, label: &str) -> HashMap<String, Map<String, Value>> {
    let mut groups = HashMap::<_, Map<_, _>>::new();
    for series in snapshot.series() {
        if let Some(group) = series.label(label) {
            groups.entry(group).or_default().insert(series.name.to_owned(), series.value.into());
        }
    }
    groups
}

fn nodes(services: &Services, snapshot: &Snapshot, is_shown: bool) -> Value {
    let mut levels = grouped(snapshot, "node");
    let nodes = services.topology.primaries().into_iter().map(|(_, shard)| {
        let (node, id) = (&shard.node, shard.node.id());
        let (used, limit) = node.admission().headroom(Time::now());
        json!({
            "id": id,
            "address": is_shown.then(|| node.dialer().address().to_string()),
            "breaker": node.health().state().to_string(),
            "used_bytes": used.filter(|_| node.health().is_closed()),
            "limit_bytes": limit,
            "levels": levels.remove(&id.to_string()).unwrap_or_default(),
        })
    });
    nodes.collect()
}

fn by_rule(rules: &Rules, ranked: &[Rates], snapshot: &Snapshot, is_shown: bool) -> Value {
    let mut counters = grouped(snapshot, "rule");
    let ranks: HashMap<_, _> =
        ranked.iter().zip(0..).map(|(rates, rank)| (&rates.name, rank)).collect();
    let mut rules: Vec<_> =
        rules.iter().map(|rule| (ranks.get(&rule.name).copied(), rule)).collect();
    if rules.len() > MOST_RULES {
        rules.sort_by_key(|(rank, _)| rank.unwrap_or(usize::MAX));
    }
    let rows = rules.into_iter().take(MOST_RULES).map(|(rank, rule)| {
        let row = json!({
            "name": rule.name,
            "keys": is_shown.then(|| rule.keys.text()),
            "l1": rule.l1,
            "is_cache": rule.cache.is_some(),
            "has_origin": rule.origin.is_some(),
            "counters": counters.remove(&rule.name).unwrap_or_default(),
        });
        with_rates(row, rank.map(|rank| &ranked[rank]))
    });
    rows.collect()
}
