//! A running `turncoat serve` or `turncoat guard`, and a client for it.

use super::{Home, RUNTIME, Value, wait_until};
use reqwest::{Client, Method, header::HeaderMap};
use std::{fs::File, path::PathBuf, process::Child};

pub struct Server {
    pub child: Child,
    pub url: String,
    log: PathBuf,
    client: Client,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text)
            .unwrap_or_else(|_| panic!("{}: {}", self.status, self.text))
    }

    #[track_caller]
    pub fn expect_error(self, status: u16, code: &str) -> Value {
        assert_eq!(
            (self.status, self.json()["error"]["code"].as_str()),
            (status, Some(code)),
            "{}",
            self.text
        );
        self.json()["error"].take()
    }

    pub fn cookies(&self) -> String {
        let set = self.headers.get_all("set-cookie").iter();
        set.map(|cookie| cookie.to_str().unwrap().split(';').next().unwrap())
            .collect::<Vec<_>>()
            .join("; ")
    }

    /// The events of a stream, after checking each one's `id` and `event` lines.
    pub fn events(&self) -> Vec<Value> {
        let event = |block: &str| {
            let field =
                |name: &str| block.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
            let data: Value = serde_json::from_str(field("data:")?).unwrap();
            assert_eq!(
                (field("id:"), field("event:")),
                (Some(data["seq"].to_string().as_str()), data["type"].as_str())
            );
            Some(data)
        };
        self.text.split("\n\n").filter_map(event).collect()
    }
}

impl Server {
    pub fn start(home: &Home) -> Self {
        Self::start_with(home, "")
    }

    /// With no judge code set, the client is the operator.
    pub fn start_with(home: &Home, flags: &str) -> Self {
        let server = Self::of(home, &format!("serve {flags}"), "127.0.0.1:0");
        wait_until("the link is printed", || server.log().contains("/signin"));
        if server.log().contains("JUDGE_CODES is not set") { server.signed_in() } else { server }
    }

    pub fn of(home: &Home, command: &str, listen: &str) -> Self {
        let log = home.path("server.log");
        let child = home
            .command(command)
            .env("TURNCOAT_LISTEN", listen)
            .stdout(File::create(home.path("server.out")).unwrap())
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        #[allow(deprecated, reason = "as in the product")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut server = Self {
            child,
            url: String::new(),
            log,
            client: Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
        };
        wait_until("the server listens", || {
            assert!(server.child.try_wait().unwrap().is_none(), "{}", server.log());
            let log = server.log();
            let address = log.split_once("http://").and_then(|(_, rest)| rest.split_once('\n'));
            server.url = address
                .map(|(address, _)| {
                    let port = address.rsplit(':').next().unwrap().split('"').next().unwrap();
                    format!("http://127.0.0.1:{port}")
                })
                .unwrap_or_default();
            !server.url.is_empty()
        });
        server
    }

    /// From here on, each request is the operator's.
    pub fn signed_in(mut self) -> Self {
        wait_until("the link is printed", || self.log().contains("?token="));
        let token = self.log().split_once("?token=").unwrap().1[..32].to_owned();
        let headers = HeaderMap::from_iter([(
            "authorization".parse().unwrap(),
            format!("Bearer {token}").parse().unwrap(),
        )]);
        self.client = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .default_headers(headers)
            .build()
            .unwrap();
        self
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// Returns once the headers have come.
    pub fn open(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> reqwest::Response {
        let request = self.client.request(method, format!("{}{path}", self.url)).body(body);
        RUNTIME
            .block_on(async {
                headers
                    .iter()
                    .fold(request, |request, (name, value)| request.header(*name, *value))
                    .send()
                    .await
            })
            .unwrap()
    }

    pub fn finish(response: reqwest::Response) -> Answer {
        Answer {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: RUNTIME.block_on(response.text()).unwrap(),
        }
    }

    pub fn get(&self, path: &str) -> Answer {
        self.get_with(path, &[])
    }

    pub fn get_with(&self, path: &str, headers: &[(&str, &str)]) -> Answer {
        Self::finish(self.open(Method::GET, path, headers, String::new()))
    }

    pub fn post(&self, path: &str, body: &Value, headers: &[(&str, &str)]) -> Answer {
        Self::finish(self.open(Method::POST, path, headers, body.to_string()))
    }

    pub fn request(&self, body: &Value) -> Answer {
        self.post("/api/campaigns", body, &[])
    }

    #[track_caller]
    pub fn launch(&self, body: &Value) -> String {
        let answer = self.request(body);
        assert_eq!(answer.status, 202, "{}", answer.text);
        answer.json()["id"].as_str().unwrap().to_owned()
    }

    /// Waits for the end, and checks that no event is missing or doubled.
    pub fn watch(&self, id: &str) -> Vec<Value> {
        let events = self.get(&format!("/api/campaigns/{id}/events")).events();
        assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "{events:?}");
        assert_eq!(events.last().unwrap()["type"], "finished");
        events
    }

    pub fn ending(&self, id: &str) -> Value {
        self.watch(id).pop().unwrap()
    }
}

impl Drop for Server {
    /// As `kill -9`.
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
