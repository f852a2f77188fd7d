//! As much of a Dockerfile as the host has to know: which images it names, and which files it takes.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::{Captures, Regex};

use crate::error::{Error, Result};
use crate::host::Arch;
use crate::project::check_image;

const MAX_IMAGES: usize = 16;
const MAX_NAME_BYTES: usize = 4096;

#[derive(Debug, Default)]
pub struct Dockerfile {
    /// In place of the name of image N it has `localhost/image-N`, so that the builder pulls nothing.
    pub text: String,
    pub images: Vec<String>,
    /// The number of the one on which the result rests.
    pub base: Option<usize>,
    /// The context's files that it may read have paths that begin with one of these.
    pub sources: Vec<String>,
    stages: Vec<Stage>,
    /// Those that stand before the first stage.
    arguments: BTreeMap<String, String>,
}

#[derive(Debug, Default)]
struct Stage {
    name: String,
    base: Option<usize>,
    /// The numbers of the stages that it begins with or takes files from.
    needs: Vec<usize>,
}

pub struct Instruction {
    line: usize,
    /// In capitals.
    pub word: String,
    /// On one line.
    pub rest: String,
    here_documents: String,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

pub fn instructions(text: &str) -> Vec<Instruction> {
    let (mut lines, mut found) = (text.lines().zip(1..), Vec::new());
    let (is_blank, opener) = (pattern(r"^\s*(#|$)"), pattern(r#"(?:^|\s)\d*<<(-?)["']?([A-Za-z_][\w.-]*)["']?"#));
    let quoted = pattern(r#"(^|[^<-])("[^"]*"|'[^']*')"#);
    while let Some((first, line)) = lines.find(|(text, _)| !is_blank.is_match(text)) {
        let (mut text, mut here_documents) = (first.trim_start().to_owned(), String::new());
        while let Some(length) = text.trim_end().strip_suffix('\\').map(str::len) {
            text.truncate(length);
            let Some((next, _)) = lines.find(|(text, _)| !is_blank.is_match(text)) else { break };
            text += next;
        }
        for document in opener.captures_iter(&quoted.replace_all(&text, "$1")) {
            let is_its_end =
                |line: &str| &document[2] == if document[1].is_empty() { line } else { line.trim_start_matches('\t') };
            for (line, _) in lines.by_ref() {
                here_documents.extend([line, "\n"]);
                if is_its_end(line) {
                    break;
                }
            }
        }
        let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((&text, ""));
        found.push(Instruction { line, word: word.to_ascii_uppercase(), rest: rest.trim().to_owned(), here_documents });
    }
    found
}

impl Dockerfile {
    /// What the stage `target` is made of. Errors begin with their line.
    pub fn parse(text: &str, given: &BTreeMap<String, String>, target: Option<&str>, arch: Arch) -> Result<Self> {
        let (instructions, mut needed) = (instructions(text), BTreeSet::new());
        let stages = Self::of_stages(&instructions, given, target, arch, |_| true)?.stages;
        needed.insert(stages.len() - 1);
        for (number, stage) in stages.iter().enumerate().rev() {
            if needed.contains(&number) {
                needed.extend(&stage.needs);
            }
        }
        Self::of_stages(&instructions, given, target, arch, |number| needed.contains(&number))
    }

    /// The other stages are left empty, since a stage can be named by its number.
    fn of_stages(
        instructions: &[Instruction],
        given: &BTreeMap<String, String>,
        target: Option<&str>,
        arch: Arch,
        is_needed: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let (mut file, arch) = (Self::default(), arch.debian_name());
        for side in ["BUILD", "TARGET"] {
            let values = [("ARCH", arch.to_owned()), ("OS", "linux".to_owned()), ("PLATFORM", format!("linux/{arch}"))];
            file.arguments.extend(values.map(|(name, value)| (format!("{side}{name}"), value)));
        }
        let is_done =
            |file: &Self| file.stages.last().zip(target).is_some_and(|(stage, it)| stage.name.eq_ignore_ascii_case(it));
        let (variable, from) =
            (pattern(r"\$(?:(\w+)|\{(\w+)(?::?([-+])([^}]*))?\})"), pattern(r"(^--|\s--|[,=])from=([^\s,]+)"));
        for Instruction { line, word, rest, here_documents } in instructions {
            let rest = match &**word {
                "FROM" if is_done(&file) => break,
                "FROM" if is_needed(file.stages.len()) => file.begin_stage(rest, &variable),
                "FROM" => file.begin_stage("scratch", &variable),
                _ if file.stages.len().checked_sub(1).is_some_and(|number| !is_needed(number)) => continue,
                "ARG" if file.stages.is_empty() => file.declare(rest, given, &variable).map(|()| rest.to_owned()),
                "COPY" | "ADD" | "RUN" => file.note_inputs(word, rest, (&variable, &from)),
                _ => Ok(rest.to_owned()),
            };
            file.text +=
                &format!("{word} {}\n{here_documents}", rest.map_err(|it| it.context(format_args!("line {line}")))?);
        }
        match target {
            _ if file.stages.is_empty() => Err(Error::usage("it has no FROM")),
            Some(target) if !is_done(&file) => Err(Error::usage(format!("it has no stage named {target}"))),
            _ => Ok(file),
        }
    }

    fn expand(&self, text: &str, variable: &Regex) -> Result<String> {
        let mut room = MAX_NAME_BYTES.checked_sub(text.len());
        let value = |found: &Captures| {
            let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
            let value =
                match (found.get(3).map(|sign| sign.as_str()), self.arguments.get(name).map_or("", String::as_str)) {
                    (Some("-"), "") => &found[4],
                    (Some("+"), value) if !value.is_empty() => &found[4],
                    (_, value) => value,
                };
            room = room.and_then(|room| room.checked_sub(value.len()));
            room.map_or("", |_| value).to_owned()
        };
        let expanded = variable.replace_all(text, value).into_owned();
        room.map(|_| expanded).ok_or_else(|| Error::usage(format!("a value is longer than {MAX_NAME_BYTES} bytes")))
    }

    fn declare(&mut self, rest: &str, given: &BTreeMap<String, String>, variable: &Regex) -> Result<()> {
        for word in shlex::split(rest).unwrap_or_default() {
            let (name, usual) = word.split_once('=').map_or((&*word, None), |(name, usual)| (name, Some(usual)));
            let usual = usual.map(|usual| self.expand(usual, variable)).transpose()?;
            self.arguments.extend(given.get(name).cloned().or(usual).map(|value| (name.to_owned(), value)));
        }
        Ok(())
    }

    /// What the builder calls this stage or image, and the number of the image on which it rests.
    fn refer_to(&mut self, word: &str, variable: &Regex) -> Result<(String, Option<usize>)> {
        let name = self.expand(word, variable)?.replace(['"', '\''], "");
        let named = self.stages.iter().rposition(|stage| !name.is_empty() && stage.name.eq_ignore_ascii_case(&name));
        if let Some(number) = named.or(name.parse().ok()) {
            self.stages.last_mut().into_iter().for_each(|own| own.needs.push(number));
            return Ok((name.to_lowercase(), self.stages.get(number).and_then(|stage| stage.base)));
        } else if name == "scratch" {
            return Ok((name, None));
        }
        check_image(&name)?;
        let number = self.images.iter().position(|known| *known == name).unwrap_or(self.images.len());
        if number == MAX_IMAGES {
            return Err(Error::usage(format!("it names more than {MAX_IMAGES} images")));
        }
        self.images.extend((number == self.images.len()).then_some(name));
        Ok((format!("localhost/image-{number}"), Some(number)))
    }

    fn begin_stage(&mut self, rest: &str, variable: &Regex) -> Result<String> {
        // Every image is pulled for the guests' own platform.
        let words = Vec::from_iter(rest.split_whitespace().skip_while(|word| word.starts_with("--")));
        let number = self.stages.len();
        self.stages.push(Stage::default());
        let (name, base) = self.refer_to(words.first().unwrap_or(&""), variable)?;
        let stage = words.get(2).filter(|_| words[1].eq_ignore_ascii_case("as")).map(|stage| stage.to_lowercase());
        self.base = base;
        (self.stages[number].name, self.stages[number].base) = (stage.clone().unwrap_or_default(), base);
        Ok(name + &stage.map(|stage| format!(" AS {stage}")).unwrap_or_default())
    }

    fn note_inputs(&mut self, word: &str, mut rest: &str, (variable, from): (&Regex, &Regex)) -> Result<String> {
        let (mut flags, mut reads_the_context) = (String::new(), word != "RUN");
        while rest.starts_with("--") {
            let (flag, later) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
            let (mut flag, options) =
                (flag.to_owned(), flag.strip_prefix("--mount=").map(|it| Vec::from_iter(it.split(','))));
            if let Some(other) = from.captures(&flag).and_then(|found| found.get(2)).map(|it| it.range()) {
                flag.replace_range(other.clone(), &self.refer_to(&flag[other], variable)?.0);
                reads_the_context = false;
            } else if let Some(options) =
                options.filter(|it| it.iter().all(|it| !it.starts_with("type=") || *it == "type=bind"))
            {
                let source = options.iter().find_map(|it| it.strip_prefix("source=").or(it.strip_prefix("src=")));
                self.note_source(source.unwrap_or_default());
            }
            // It is about caching only, and Debian's buildah does not know it.
            if flag.split('=').next() != Some("--link") {
                flags = flags + &flag + " ";
            }
            rest = later.trim_start();
        }
        let paths = serde_json::from_str::<Vec<String>>(rest).ok().or_else(|| shlex::split(rest)).unwrap_or_default();
        let sources = paths.iter().rev().skip(1).filter(|it| !it.starts_with("<<") && !it.contains("://"));
        sources.filter(|_| reads_the_context).for_each(|source| self.note_source(source));
        Ok(flags + rest)
    }

    fn note_source(&mut self, source: &str) {
        let certain = source.split(['*', '?', '[', '$']).next().unwrap_or_default();
        let parts = Vec::from_iter(certain.split('/').filter(|part| !["", "."].contains(part)));
        let beginning = if parts.contains(&"..") { String::new() } else { parts.join("/") };
        // `app` must not stand for `apple`.
        let is_whole = (certain == source || certain.ends_with('/')) && !beginning.is_empty();
        self.sources.push(beginning + if is_whole { "/" } else { "" });
    }

    pub fn may_read(&self, path: &str) -> bool {
        let path = format!("{path}/");
        // It may be a link on the way to a source.
        self.sources.iter().any(|source| path.starts_with(source) || source.starts_with(&path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str, target: Option<&str>) -> Result<Dockerfile> {
        Dockerfile::parse(text, &[("GIVEN".to_owned(), "24".to_owned())].into(), target, Arch::of_guests())
    }

    #[test]
    fn each_image_is_found_once_and_replaced() {
        let text = "# syntax=x\nARG GIVEN=20 KIND\nfrom --platform=$BUILDPLATFORM node:${GIVEN}-${KIND:-slim} as Build\n\
            RUN <<'END' cat\nfrom os import path\n  END\nEND\nRUN echo '<<NOT' \\\n  # note\n\n  more\n\
            FROM build AS last\nCOPY --link --chown=1 --from=acme/uv:1 /uv /bin/\n\
            RUN --mount=type=bind,from=node:24-slim,target=/n --mount=from=Build,target=/b true\nFROM scratch";
        let file = parse(text, Some("LAST")).unwrap();
        assert_eq!((&file.images[..], file.base), (&["node:24-slim", "acme/uv:1"].map(String::from)[..], Some(0)));
        assert_eq!(
            file.text,
            "ARG GIVEN=20 KIND\nFROM localhost/image-0 AS build\nRUN <<'END' cat\nfrom os import path\n  END\nEND\n\
             RUN echo '<<NOT'   more\nFROM build AS last\nCOPY --chown=1 --from=localhost/image-1 /uv /bin/\n\
             RUN --mount=type=bind,from=localhost/image-0,target=/n --mount=from=build,target=/b true\n"
        );
        assert!(file.sources.is_empty() && parse(text, None).unwrap().base.is_none());
    }

    #[test]
    fn a_stage_that_the_last_does_not_need_has_no_image_and_reads_nothing() {
        let text = "FROM a\nFROM b AS for-s390x\nCOPY x /\nFROM c AS for-24\nARG GIVEN\nFROM for-24\nCOPY --from=0 y /";
        let file = parse(text, None).unwrap();
        assert_eq!((file.images.join(" "), file.base, file.may_read("x")), ("a c".to_owned(), Some(1), false));
        assert!(file.text.starts_with("FROM localhost/image-0\nFROM scratch\nFROM localhost/image-1 AS for-24\n"));
    }

    #[test]
    fn only_what_it_copies_or_mounts_counts_of_the_context() {
        let text = "FROM a\nCOPY ./app package*.json /\nADD [\"my dir/x\", \"https://a.test/y\", \"/\"]\n\
            RUN --mount=type=cache,target=/c --mount=source=lib/$X,target=/l cp other /";
        let file = parse(text, None).unwrap();
        let read = |paths: &str| Vec::from_iter(paths.split(',').map(|path| file.may_read(path)));
        assert_eq!(read("app,app/a,package-lock.json,my dir/x,my dir,lib/z"), [true; 6]);
        assert_eq!(read("apple,other,my dir/y,library,README"), [false; 5]);
        for whole in ["COPY . .", "COPY $X /", "COPY a/../b /", "RUN --mount=target=/s make"] {
            assert!(parse(&format!("FROM a\n{whole}"), None).unwrap().may_read("any/file"), "{whole}");
        }
    }

    #[test]
    fn what_cannot_be_built_is_named_with_its_line() {
        let doubling = "ARG A=a\n".to_owned() + &"ARG A=$A$A\n".repeat(99);
        let many = String::from_iter((0..17).map(|number| format!("FROM a:{number}\n")));
        for (text, expected) in
            [("RUN true", "no FROM"), ("\nFROM $NONE", "line 2"), (&doubling, "longer than"), (&many, "more than 16")]
        {
            assert!(parse(text, None).unwrap_err().message.contains(expected), "{expected}");
        }
        assert!(parse("FROM a AS b", Some("c")).unwrap_err().message.contains("no stage named c"));
    }
}
