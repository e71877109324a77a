// The shape of /status.json.

type Counts = Record<string, number>;
/** The median and the 99th percentile, in seconds. Null if no request was sampled. */
type Latency = [number, number] | null;

interface Point {
  time: number;
  hits: number;
  coalesced: number;
  misses: number;
  forwarded: number;
  at_once: Latency;
  waited: Latency;
}

interface Rates {
  reads: number;
  hits: number;
  writes: number;
}

interface RedisNode {
  id: number;
  address: string | null;
  breaker: "closed" | "half-open" | "open";
  used_bytes: number | null;
  limit_bytes: number | null;
  levels: Counts;
}

interface Rule extends Rates {
  name: string;
  keys: string | null;
  l1: boolean;
  is_cache: boolean;
  has_origin: boolean;
  counters: Counts;
}

interface Advice {
  kind: string;
  pattern: string | null;
  rate: number;
  reason: string;
  fix: string | null;
}

interface Status {
  version: string;
  uptime_seconds: number;
  is_draining: boolean;
  consistency: string;
  audits_per_second: number;
  names: "shown" | "need_token" | "need_loopback";
  totals: Counts;
  history: Point[];
  nodes: RedisNode[];
  rules: Rule[];
  rule_count: number;
  hot_keys: (Rates & { name: string | null })[];
  cells: [geohash: string, rate: number][];
  advice: Advice[];
}

type Child = Node | string | null | false;
