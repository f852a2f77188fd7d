//! From what the guest has seen `setup` do, to its inputs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use super::view::{ABSENT, Aspect, View, of_content};
use super::{INPUTS_FILE, Input, Inputs, Name};
use crate::error::{Error, Result};
use crate::guest::tool::Conversation;
use crate::host::process::run;
use crate::protocol::Tool;
use crate::protocol::setup::{Copy, Remains, Request, Sighting, Use};
use crate::protocol::workspace::{read_answer, write_answer};
use crate::store::{self, record};
use crate::workspace::Workspace;
use crate::workspace::sent::Sent;

const DOUBTS_OF_GIT: [Aspect; 3] = [Aspect::Branch, Aspect::Settings, Aspect::Refs];

/// A run of `setup` that is being watched.
pub struct Watch {
    guest: BufReader<Box<dyn Conversation>>,
    /// As it was at the start.
    sent: Sent,
    /// What the host's repositories have by the end may differ.
    of_git: BTreeMap<(PathBuf, Aspect), String>,
}

impl Workspace<'_> {
    /// `None` unless the folder is a copy of a checkout.
    pub fn watch_setup(&self, personal_folders: Vec<String>) -> Result<Option<Watch>> {
        let Some(sent) = self.record_of(self.name())? else { return Ok(None) };
        let (top, repositories) = (self.guest_top(&sent).display().to_string(), sent.heads.keys().cloned().collect());
        let request = Request::Observe(Copy { top, repositories, personal_folders });
        let mut guest = BufReader::new(self.shell.converse(&Tool::Setup(request))?);
        let told = write_answer(&mut std::io::BufWriter::new(guest.get_mut()), sent.files.keys());
        let (view, mut of_git) = (View::of_record(&sent), BTreeMap::new());
        for (path, aspect) in sent.heads.keys().flat_map(|path| DOUBTS_OF_GIT.map(|aspect| (path, aspect))) {
            of_git.insert((path.into(), aspect), view.value(path.as_ref(), aspect)?);
        }
        match told.and_then(|()| read_answer::<()>(&mut guest)) {
            Ok(_) => Ok(Some(Watch { guest, sent, of_git })),
            Err(error) => guest.get_mut().finish().and(Err(error.into())),
        }
    }

    /// After a run that has succeeded. In a VM that `is_new`, every file was as it was sent.
    pub fn note_inputs(&self, Watch { mut guest, sent, of_git }: Watch, script: &str, is_new: bool) -> Result<Remains> {
        let heard = write_answer(guest.get_mut(), None::<()>)
            .and_then(|()| Ok((read_answer::<Sighting>(&mut guest)?, read_answer::<Remains>(&mut guest)?.pop())));
        guest.get_mut().finish()?;
        let (sightings, remains) = heard?;
        let changed = sightings.iter().filter(|it| it.kind == Use::Changed || (it.kind == Use::Opened && !is_new));
        let changed = BTreeSet::from_iter(changed.map(|it| &it.path).filter(|path| sent.files.contains_key(*path)));
        let found = match changed.is_empty() {
            true => Vec::new(),
            false => self.visit(&self.guest_top(&sent), |guest| guest.describe(&Vec::from_iter(&changed)))?,
        };
        let own_values = found.iter().map(|found| found.content().map_or(ABSENT.to_owned(), of_content));
        let own_values = BTreeMap::from_iter(changed.iter().map(Path::new).zip(own_values));

        let (file, script) = (self.state_dir.join(INPUTS_FILE), store::digest(&[script.as_bytes()]));
        // A second run reads less, having kept what the first has made.
        let earlier = record::read::<Inputs>(&file).ok().flatten().filter(|earlier| earlier.script == script);
        let earlier =
            earlier.into_iter().flat_map(|it| it.inputs).map(|it| ((it.path.path().into(), it.aspect), it.is_doubt));
        let mut asked = BTreeMap::new();
        for (question, is_doubt) in sightings.iter().flat_map(questions).chain(earlier) {
            *asked.entry(question).or_insert(true) &= is_doubt;
        }
        let view = View::of_record(&sent);
        let input = |(question, is_doubt): ((PathBuf, Aspect), bool)| {
            let value = of_git.get(&question).cloned().map_or_else(|| view.value(&question.0, question.1), Ok)?;
            let own_value = own_values.get(&*question.0).filter(|own| question.1 == Aspect::Content && **own != value);
            Ok(Input { own_value: own_value.cloned(), path: Name::of(question.0), aspect: question.1, value, is_doubt })
        };
        record::write(&file, &Inputs { script, inputs: asked.into_iter().map(input).collect::<Result<_>>()? })?;
        remains.ok_or_else(crate::workspace::guest_copy::nonsense)
    }

    /// Puts what a cached `setup` has made into the copy.
    pub fn adopt_outputs(&self) -> Result<()> {
        let sent = self.record_of(self.name())?.ok_or_else(|| Error::failed("the VM has no copy of the checkout"))?;
        let request = Request::Adopt(self.guest_top(&sent).display().to_string());
        run(&mut self.shell.tool(&Tool::Setup(request))).limit(crate::host::git::BULK_LIMIT).text().map(drop)
    }
}

/// Each with whether it is only a doubt.
pub(super) fn questions(Sighting { path, kind }: &Sighting) -> Vec<((PathBuf, Aspect), bool)> {
    let path = Path::new(path);
    let git_folder = path.ancestors().filter(|above| above.ends_with(".git")).last();
    let (path, aspects): (_, &[_]) = match (git_folder.filter(|folder| *folder != path), kind) {
        (None, Use::Glanced) => (path, &[Aspect::Presence]),
        (None, Use::LookedFor) => (path, &[Aspect::Presence, Aspect::Size]),
        (None, Use::Listed) if git_folder.is_none() => (path, &[Aspect::Names]),
        (None, Use::Opened | Use::Changed) => (path, &[Aspect::Content]),
        (Some(git), Use::Opened | Use::Changed) => {
            let is_in = |name| path.starts_with(git.join(name));
            let aspects: &[_] = match () {
                () if is_in("HEAD") => &[Aspect::Branch],
                () if ["config", "hooks", "info"].into_iter().any(is_in) => &[Aspect::Settings],
                () => &[Aspect::Branch, Aspect::Commit, Aspect::Refs],
            };
            (git.parent().unwrap_or(git), aspects)
        }
        // Every copy's `.git` has the same shape.
        _ => return Vec::new(),
    };
    let is_doubt = |aspect| *kind == Use::Glanced || aspect == Aspect::Size || DOUBTS_OF_GIT.contains(&aspect);
    aspects.iter().map(|&aspect| ((path.to_owned(), aspect), is_doubt(aspect))).collect()
}
