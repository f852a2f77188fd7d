//! A bare MCP client. The server's PATH has git alone, so that an approved plan stops at the missing programs.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use serde_json::{Value, json};

use crate::World;

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    /// With a handshake, and questions as requests from the server.
    Handshake,
    /// 2026-07-28: questions are results, and the call is repeated with the answer.
    Stateless,
}

pub struct Client {
    pub server: Child,
    lines: Receiver<String>,
    protocol: Protocol,
    capabilities: Value,
    last_id: u64,
    /// Gives the answer to each question.
    pub user: Box<dyn FnMut() -> Value>,
    pub questions: Vec<String>,
}

pub fn yes() -> Value {
    json!({"action": "accept", "content": {"approve": true}})
}

impl Client {
    pub fn start(world: &World, arguments: &str) -> Self {
        Self::speaking(Protocol::Handshake, json!({"elicitation": {}}), world, arguments)
    }

    pub fn speaking(protocol: Protocol, capabilities: Value, world: &World, arguments: &str) -> Self {
        if std::fs::create_dir(world.path("bin")).is_ok() {
            std::os::unix::fs::symlink(which::which("git").unwrap(), world.path("bin/git")).unwrap();
        }
        let mut command = Command::new(env!("CARGO_BIN_EXE_bothy"));
        command.arg("mcp").args(arguments.split_whitespace()).current_dir(world.path("shop")).env_clear();
        command.env("BOTHY_ACCEL", "tcg");
        command.env("HOME", world.path("")).env("BOTHY_HOME", world.path("bothy")).env("PATH", world.path("bin"));
        command.env("BOTHY_BACKEND", "qemu").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = command.spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(server.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || output.lines().try_for_each(|line| sender.send(line.unwrap())));

        let user = Box::new(|| panic!("no question was due"));
        let mut client = Self { server, lines, protocol, capabilities, last_id: 0, user, questions: Vec::new() };
        if protocol == Protocol::Handshake {
            let (capabilities, info) = (&client.capabilities, json!({"name": "test", "version": "1"}));
            let hello = json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": info});
            assert_eq!(client.request("initialize", hello)["result"]["serverInfo"]["name"], "bothy");
            client.send(json!({"method": "notifications/initialized"}));
        }
        client
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        writeln!(self.server.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    /// `None` once the server has ended. Any line that is not the protocol's fails the test.
    pub fn receive(&mut self) -> Option<Value> {
        let line = match self.lines.recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Disconnected) => return None,
            line => line.unwrap(),
        };
        let message: Value = serde_json::from_str(&line).expect(&line);
        assert_eq!(message["jsonrpc"], "2.0");
        Some(message)
    }

    /// Returns the request's id.
    pub fn begin(&mut self, method: &str, mut params: Value) -> u64 {
        if self.protocol == Protocol::Stateless {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.clone();
        }
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        loop {
            let message = self.receive().unwrap();
            if message["method"] == "elicitation/create" {
                let answer = self.answer(&message);
                self.send(json!({"id": message["id"], "result": answer}));
            } else if message["id"] == id {
                return message;
            }
        }
    }

    fn answer(&mut self, question: &Value) -> Value {
        self.questions.push(question["params"]["message"].as_str().unwrap().to_owned());
        (self.user)()
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let mut params = json!({"name": tool, "arguments": arguments});
        loop {
            let mut response = self.request("tools/call", params.clone());
            let Some(questions) = response["result"]["inputRequests"].as_object() else {
                assert!(response["result"].is_object(), "{response}");
                return response["result"].take();
            };
            let answers = questions.iter().map(|(name, question)| (name.clone(), self.answer(question)));
            params["inputResponses"] = Value::Object(answers.collect());
            params["requestState"] = response["result"]["requestState"].clone();
        }
    }

    #[track_caller]
    pub fn succeeds(&mut self, tool: &str, arguments: Value) -> Value {
        let mut result = self.call(tool, arguments);
        assert!(result["isError"] == false && result["structuredContent"]["version"] == 1, "{result}");
        result["structuredContent"].take()
    }

    /// Returns all that the error says.
    #[track_caller]
    pub fn fails(&mut self, tool: &str, arguments: Value, words: &str) -> String {
        let result = self.call(tool, arguments);
        let said = result["structuredContent"]["error"].to_string();
        assert!(result["isError"] == true && said.contains(words), "{tool}: {words:?} is not in {result}");
        said
    }

    pub fn list(&mut self, what: &str) -> Vec<Value> {
        self.request(&format!("{what}/list"), json!({}))["result"][what].as_array().unwrap().clone()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        while self.receive().is_some() {}
        self.server.wait().unwrap().code()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
