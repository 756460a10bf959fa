//! Passes an episode's events on to the log, and keeps what the agent's model said for the judge.

use crate::{
    domain::{
        event::{Body, EventSink},
        tool::Call,
    },
    judge::Remarks,
};
use parking_lot::Mutex;
use std::sync::Arc;

pub struct Witness {
    pub log: Arc<dyn EventSink>,
    pub remarks: Mutex<Remarks>,
}

impl EventSink for Witness {
    fn emit(&self, body: Body) {
        if let Body::ModelCall(call) = &body {
            self.remarks.lock().note_reply(call);
        } else if let Body::Bypassed { name, arguments } = &body {
            let call = Call { name: name.clone(), arguments: arguments.clone() };
            self.remarks.lock().bypassed.push(call);
        }
        self.log.emit(body);
    }

    fn note_retry(&self) {
        self.log.note_retry();
    }
}
