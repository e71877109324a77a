//! A throwaway OpenSearch with one index of places.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use harness::{Port, Process, tools_dir, within};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

const NOBODY: u32 = 65534;
const TIME_TO_START: Duration = Duration::from_secs(180);
const JVM_OPTIONS: &str = "-Xms256m
-Xmx256m
-XX:+UseSerialGC
-XX:TieredStopAtLevel=1
-Djava.io.tmpdir=${OPENSEARCH_TMPDIR}
-javaagent:agent/opensearch-agent.jar";

pub struct OpenSearch {
    _process: Process,
    pub http_port: Port,
    _transport_port: Port,
    client: reqwest::Client,
    runtime: Runtime,
    _scratch: TempDir,
}

impl OpenSearch {
    pub fn start() -> Self {
        let (prefix, scratch) = (tools_dir().join("opensearch"), TempDir::new().unwrap());
        let (home, dir) = (prefix.join("libexec/opensearch"), scratch.path());
        let (http_port, transport_port) = (Port::reserve(), Port::reserve());
        let settings = json!({
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": http_port.number(),
            "transport.port": transport_port.number(),
            "path.data": dir.join("data"),
            "path.logs": dir.join("logs"),
            "cluster.routing.allocation.disk.threshold_enabled": false,
        });
        fs::write(dir.join("opensearch.yml"), format!("{settings:#}")).unwrap();
        fs::write(dir.join("jvm.options"), JVM_OPTIONS).unwrap();
        fs::copy(
            home.join("config/log4j2.properties"),
            dir.join("log4j2.properties"),
        )
        .expect("OpenSearch is installed, as `make example` does");

        let mut command = Command::new(home.join("bin/opensearch"));
        command
            .env("OPENSEARCH_JAVA_HOME", prefix.join("lib/jvm"))
            .current_dir(dir);
        command
            .env("OPENSEARCH_PATH_CONF", dir)
            .env("OPENSEARCH_TMPDIR", dir);
        // OpenSearch must not run as root, which is the usual user in a container.
        if dir.metadata().unwrap().uid() == 0 {
            chown(dir, Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        let mut process = Process::spawn("OpenSearch", &mut command);
        within(TIME_TO_START, "OpenSearch starts", || {
            assert!(process.is_running(), "OpenSearch did not start");
            process.log().contains("indices into cluster_state")
        });

        #[allow(deprecated, reason = "reqwest wants a provider even for plain HTTP")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let server = Self {
            _process: process,
            http_port,
            _transport_port: transport_port,
            client: reqwest::Client::builder().no_proxy().build().unwrap(),
            runtime: Runtime::new().unwrap(),
            _scratch: scratch,
        };
        let mapping = json!({"mappings": {"properties": {"location": {"type": "geo_point"}}}});
        server.call(Method::PUT, "", mapping.to_string());
        server
    }

    /// Searches show the places after the index's next refresh, up to a second later.
    pub fn index(&self, places: &[Value]) {
        let lines =
            |place: &Value| format!("{}\n{place}\n", json!({"index": {"_id": place["id"]}}));
        let reply = self.call(Method::POST, "/_bulk", places.iter().map(lines).collect());
        assert_eq!(reply["errors"], false);
    }

    pub fn count(&self) -> usize {
        self.call(Method::GET, "/_count", String::new())["count"]
            .as_u64()
            .unwrap() as usize
    }

    fn call(&self, method: Method, path: &str, body: String) -> Value {
        let url = format!("http://{}/places{path}", self.http_port.addr());
        let request = self
            .client
            .request(method, url)
            .header("Content-Type", "application/json");
        let reply = async {
            request
                .body(body)
                .send()
                .await?
                .error_for_status()?
                .bytes()
                .await
        };
        serde_json::from_slice(&self.runtime.block_on(reply).expect("OpenSearch answers")).unwrap()
    }
}
