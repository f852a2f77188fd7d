//! Masks secrets in a stream, in one pass however many there are.

use std::collections::BTreeSet;
use std::ops::Range;

use super::secrets::Secrets;

/// This much of a secret's possible beginning is shown when the output pauses, so that a prompt appears whole.
const HARMLESS_BYTES: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Flowing,
    Paused,
    Ended,
}

#[derive(Default)]
pub struct Mask {
    secrets: Secrets,
    matcher: Matcher,
    /// The end of the stream, which may be a secret's beginning.
    held: Vec<u8>,
    /// How much of that the matcher has seen, and the node to which it led.
    scanned: usize,
    node: usize,
    /// The secrets in it, in order and apart.
    spans: Vec<Range<usize>>,
    /// How much of it is out already, and whether that ended in a secret.
    shown: usize,
    is_masking: bool,
    text: Vec<u8>,
}

impl Mask {
    /// Adds the secrets that the guest holds now. What was revoked stays masked.
    pub fn learn(&mut self, was_delivered: bool) {
        if self.secrets.refresh(was_delivered) {
            (self.matcher, self.scanned, self.node) = (Matcher::new(&self.secrets.forms), 0, 0);
            // All others are found again.
            self.spans.retain(|span| span.start == 0);
        }
    }

    pub fn waits_for_a_pause(&self) -> bool {
        self.shown < self.held.len() && self.held.len() <= HARMLESS_BYTES
    }

    /// What can be shown after these bytes. A secret's possible beginning waits, unless it is harmless or the stream
    /// has ended. The rest of that secret is masked even then.
    pub fn pass<'a>(&'a mut self, bytes: &'a [u8], stream: Stream) -> &'a [u8] {
        if self.matcher.nodes.is_empty() {
            return bytes;
        }
        self.held.extend_from_slice(bytes);
        let unfinished = self.scan();
        let is_harmless = stream == Stream::Paused && self.held.len() - unfinished <= HARMLESS_BYTES;
        let end = if is_harmless || stream == Stream::Ended { self.held.len() } else { unfinished };
        self.text.clear();
        for span in self.spans.iter().chain([&(end..end)]) {
            let (start, stop) = (span.start.min(end), span.end.min(end));
            if self.shown < start {
                self.text.extend_from_slice(&self.held[self.shown..start]);
                (self.shown, self.is_masking) = (start, false);
            }
            if self.shown < stop {
                self.text.extend_from_slice(if self.is_masking { b"" } else { b"***" });
                (self.shown, self.is_masking) = (stop, true);
            }
        }
        self.held.drain(..unfinished);
        (self.scanned, self.shown) = (self.held.len(), self.shown - unfinished);
        self.spans.retain_mut(|span| {
            *span = span.start.saturating_sub(unfinished)..span.end.saturating_sub(unfinished);
            span.end > 0
        });
        &self.text
    }

    /// Notes the secrets in what is new, and returns where an unfinished one may begin.
    fn scan(&mut self) -> usize {
        let (mut at, mut node) = (self.scanned, self.node);
        let Self { matcher, held, spans, .. } = self;
        while at < held.len() {
            if node == 0 {
                at += matcher.skippable(&held[at..]);
            }
            node = matcher.step(node, held[at]);
            at += 1;
            if let length @ 1.. = matcher.nodes[node].longest_form as usize {
                let mut span = at - length..at;
                while let Some(touched) = spans.pop_if(|last| last.end >= span.start) {
                    span = touched.start.min(span.start)..touched.end.max(span.end);
                }
                spans.push(span);
            }
        }
        while node != 0 && matcher.nodes[node].children.is_empty() {
            node = matcher.nodes[node].fallback as usize;
        }
        self.node = node;
        self.held.len() - self.matcher.nodes[node].depth as usize
    }
}

/// An Aho-Corasick automaton: a tree of the forms' beginnings, breadth first.
#[derive(Default)]
struct Matcher {
    nodes: Vec<Node>,
    /// The byte that leads to each node.
    bytes: Vec<u8>,
    /// By `hash`, whether a form may begin with those three bytes. Most output never gets to the tree.
    beginnings: Vec<bool>,
}

#[derive(Default)]
struct Node {
    children: Range<u32>,
    depth: u32,
    /// The node of its longest proper suffix.
    fallback: u32,
    /// The length of the longest form that ends here.
    longest_form: u32,
}

fn hash(bytes: &[u8]) -> usize {
    (u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0]).wrapping_mul(0x9e37_79b1) >> 16) as usize
}

impl Matcher {
    /// No form is shorter than three bytes.
    fn new(forms: &BTreeSet<Vec<u8>>) -> Self {
        let forms = Vec::from_iter(forms.iter().map(Vec::as_slice));
        let mut this = Self { nodes: vec![Node::default()], bytes: vec![0], beginnings: vec![false; 1 << 16] };
        for form in &forms {
            this.beginnings[hash(form)] = true;
        }
        let mut waiting = std::collections::VecDeque::from([(0, &forms[..])]);
        while let Some((parent, below)) = waiting.pop_front() {
            let (first, Node { depth, fallback, .. }) = (this.nodes.len() as u32, &this.nodes[parent]);
            let (depth, suffix) = (*depth as usize, *fallback as usize);
            for group in below.chunk_by(|one, other| one[depth] == other[depth]) {
                let (byte, is_whole) = (group[0][depth], group[0].len() == depth + 1);
                let fallback = if parent == 0 { 0 } else { this.step(suffix, byte) };
                let depth = depth as u32 + 1;
                let longest_form = if is_whole { depth } else { this.nodes[fallback].longest_form };
                waiting.push_back((this.nodes.len(), &group[is_whole as usize..]));
                this.nodes.push(Node { children: 0..0, depth, fallback: fallback as u32, longest_form });
                this.bytes.push(byte);
            }
            this.nodes[parent].children = first..this.nodes.len() as u32;
        }
        this
    }

    /// How many bytes begin no form. It cannot tell that of the last two.
    fn skippable(&self, text: &[u8]) -> usize {
        text.windows(3).position(|three| self.beginnings[hash(three)]).unwrap_or(text.len().saturating_sub(2))
    }

    fn step(&self, mut node: usize, byte: u8) -> usize {
        loop {
            let Node { children, fallback, .. } = &self.nodes[node];
            match self.bytes[children.start as usize..children.end as usize].binary_search(&byte) {
                Ok(index) => return children.start as usize + index,
                Err(_) if node == 0 => return 0,
                Err(_) => node = *fallback as usize,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};

    use super::*;

    proptest::proptest! {
        #[test]
        fn any_cutting_of_a_stream_masks_what_a_plain_search_finds(
            forms in btree_set(vec(b'a'..b'd', 3..8), 1..6),
            writes in vec(vec(b'a'..b'e', 0..12), 0..12),
        ) {
            let whole = writes.concat();
            let covers = |at: usize, start: usize| {
                forms.iter().any(|form| whole[start..].starts_with(form) && at < start + form.len())
            };
            let byte = |at| if (0..=at).any(|start| covers(at, start)) { '*' } else { whole[at] as char };
            let mut expected = Vec::from_iter((0..whole.len()).map(byte));
            expected.dedup_by(|one, other| (*one, *other) == ('*', '*'));

            let (mut mask, mut text) = (Mask { matcher: Matcher::new(&forms), ..Mask::default() }, Vec::new());
            for bytes in &writes {
                text.extend(mask.pass(bytes, Stream::Flowing));
            }
            text.extend(mask.pass(&[], Stream::Ended));
            assert_eq!(String::from_utf8(text).unwrap(), String::from_iter(expected).replace('*', "***"));
        }
    }
}
