//! How the types of other parts that an engine's answers hold are written and read.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use crate::error::{Error, Kind};
use crate::host::programs::Program;
use crate::project::Presence;

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.kind, &self.message, &self.detail, &self.hints).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Error {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use Kind::*;
        let (kind, message, detail, hints): (Value, _, _, _) = Deserialize::deserialize(deserializer)?;
        let kinds = [Failed, Usage, NeedsApproval, NotFound, InTheWay, Cancelled];
        Ok(Self { kind: one_of(kinds, kind).map_err(D::Error::custom)?, message, detail, hints })
    }
}

impl Serialize for Program {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}

impl<'de> Deserialize<'de> for Program {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use Program::*;
        let all = [Qemu, QemuImg, UefiFirmware, Ssh, Git, Limactl, Mmdebstrap, Mke2fs, Fakeroot, Newuidmap, Virtiofsd];
        one_of(all, deserializer)
    }
}

impl<'de> Deserialize<'de> for Presence {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        one_of([Self::Here, Self::Replaced, Self::Gone, Self::Disconnected], deserializer)
    }
}

fn one_of<'de, T: Serialize, D: Deserializer<'de>>(all: impl IntoIterator<Item = T>, from: D) -> Result<T, D::Error> {
    let value = Value::deserialize(from)?;
    all.into_iter().find(|each| json!(each) == value).ok_or_else(|| D::Error::custom(format!("{value} is unknown")))
}
