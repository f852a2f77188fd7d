//! A yes or no that the user gives, through the client, and that the model has no way to give.

use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction, ElicitationSchema};

use crate::engine::Vm;
use crate::error::{Error, Kind};
use crate::{safe, store};

const FIELD: &str = "approve";

pub struct Question {
    text: String,
    /// A yes counts only for a question with the same key.
    pub key: String,
}

impl Question {
    /// `subject` is whatever must not change while the question waits, beside its text.
    pub fn new(text: &str, subject: &str) -> Self {
        Self { text: safe::text(text), key: store::digest(&[text.as_bytes(), subject.as_bytes()]) }
    }

    pub fn about(vm: &Vm, text: &str) -> Self {
        Self::new(text, &vm.record.id.to_string())
    }

    /// With a field, since some clients accept an empty form without showing it.
    pub fn form(&self) -> ElicitRequestParams {
        let requested_schema = ElicitationSchema::builder()
            .required_bool_with(FIELD, |field| field.title("Go ahead").with_default(false))
            .build_unchecked();
        ElicitRequestParams::FormElicitationParams { meta: None, message: self.text.clone(), requested_schema }
    }
}

pub fn is_yes(answer: &ElicitResult) -> bool {
    answer.action == ElicitationAction::Accept && answer.content.as_ref().is_some_and(|form| form[FIELD] == true)
}

pub fn declined() -> Error {
    Error::new(Kind::Cancelled, "the user did not approve, so nothing was done")
}

pub fn cannot_ask() -> Error {
    Error::new(Kind::NeedsApproval, "this needs the user's approval, and the client cannot ask for it")
        .hint("the user can do it with bothy in a terminal, or use a client that supports MCP elicitation")
}
