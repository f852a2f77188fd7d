use std::io::{self, BufReader};
use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;
use tokio::io::{AsyncWriteExt, duplex, split};
use tokio::sync::mpsc;

use super::frame::{self, Frame, MAX_PAYLOAD};
use super::mux::{FIRST_WINDOW, MAX_GUEST_STREAMS, Mux, Side, Stream};
use super::request::{Address, Reply};
use super::run::Event;
use super::{greeting, message};

fn read_again<T: serde::Serialize + serde::de::DeserializeOwned>(said: &[u8]) -> io::Result<Vec<u8>> {
    message::read::<T>(&mut &*said).and_then(|it| message::encode(&it))
}

fn block_on<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(120), test).await }).expect("it hangs")
}

/// The host's side, and the streams that it opens as the guest gets them.
fn linked() -> (Mux, mpsc::UnboundedReceiver<Stream>) {
    let ((near, far), (accept, accepted)) = (duplex(4096), mpsc::unbounded_channel());
    let (host, carrying) = Mux::new(Side::Host, split(near), |_, _| {});
    tokio::spawn(carrying);
    tokio::spawn(Mux::new(Side::Guest, split(far), move |_, stream| drop(accept.send(stream))).1);
    (host, accepted)
}

async fn read_all(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let mut all = Vec::new();
    while let Some(bytes) = stream.receiver.receive(usize::MAX).await? {
        all.extend(bytes);
    }
    Ok(all)
}

fn encoded(frames: impl IntoIterator<Item = (u32, Frame)>) -> Vec<u8> {
    block_on(async {
        let mut bytes = Vec::new();
        for (stream, frame) in frames {
            frame::write(&mut bytes, stream, &frame).await.unwrap();
        }
        bytes
    })
}

/// Has a host read all that a guest says. Returns how the link ended, and what each stream that it accepted held.
fn told(said: &[u8]) -> (io::Error, Vec<usize>) {
    block_on(async {
        let mut streams = Vec::new();
        let (_, carrying) = Mux::new(Side::Host, (said, tokio::io::sink()), |_, stream| streams.push(stream));
        let (ended, mut held) = (carrying.await.unwrap_err(), Vec::new());
        for mut stream in streams {
            held.push(0);
            while let Ok(Some(bytes)) = stream.receiver.receive(usize::MAX).await {
                *held.last_mut().unwrap() += bytes.len();
            }
        }
        (ended, held)
    })
}

#[test]
fn a_stream_that_nobody_reads_holds_up_no_other_and_loses_nothing() {
    block_on(async {
        let (host, mut accepted) = linked();
        let bytes = Bytes::from_iter((0..5 << 20).map(|count: u32| (count % 251) as u8));
        let mut sending = Vec::new();
        for _ in 0..2 {
            let (mut stream, bytes) = (host.open().await.unwrap(), bytes.clone());
            sending.push(tokio::spawn(async move { stream.sender.send(bytes).await.and(stream.sender.end().await) }));
        }
        let (mut unread, mut read) = (accepted.recv().await.unwrap(), accepted.recv().await.unwrap());
        assert!(read_all(&mut read).await.unwrap() == bytes);
        assert!(!sending[0].is_finished());
        assert!(read_all(&mut unread).await.unwrap() == bytes);
    });
}

#[test]
fn a_stream_that_is_dropped_is_no_whole_one() {
    block_on(async {
        let (host, mut accepted) = linked();
        host.open().await.unwrap().sender.send("half".into()).await.unwrap();
        let mut stream = accepted.recv().await.unwrap();
        assert_eq!(stream.receiver.receive(9).await.unwrap().unwrap(), "half");
        assert!(stream.receiver.receive(9).await.is_err() && stream.sender.send("late".into()).await.is_err());
    });
}

#[test]
fn a_socket_that_has_finished_writing_still_gets_its_answer() {
    block_on(async {
        let ((host, mut accepted), (mut client, socket)) = (linked(), duplex(64));
        tokio::spawn(host.open().await.unwrap().splice(socket));
        client.write_all(b"question").await.and(client.shutdown().await).unwrap();
        let mut server = accepted.recv().await.unwrap();
        assert_eq!(read_all(&mut server).await.unwrap(), b"question");
        server.sender.send(vec![7; 10_000].into()).await.and(server.sender.end().await).unwrap();
        drop(server);
        assert_eq!(tokio::io::copy(&mut client, &mut tokio::io::sink()).await.unwrap(), 10_000);
    });
}

#[test]
fn a_guest_gets_no_more_streams_or_room_than_the_limits() {
    let opened = (0..MAX_GUEST_STREAMS as u32 + 50).map(|number| (number * 2, Frame::Open));
    assert_eq!(told(&encoded(opened)).1.len(), MAX_GUEST_STREAMS);

    let flood = std::iter::repeat_n((0, Frame::Data("x".into())), FIRST_WINDOW);
    let (ended, held) = told(&encoded([(0, Frame::Open)].into_iter().chain(flood)));
    assert!(ended.kind() == io::ErrorKind::InvalidData && (1..FIRST_WINDOW / 100).contains(&held[0]), "{ended}");
    for frames in [vec![(1, Frame::Open)], vec![(0, Frame::Open), (0, Frame::Open)]] {
        assert_eq!(told(&encoded(frames)).0.kind(), io::ErrorKind::InvalidData);
    }
}

#[test]
fn a_hello_spoils_an_unfinished_frame_and_no_payload_can_pass_for_one() {
    let forged = [&[b' '; MAX_PAYLOAD - 20][..], b"\nforged 1\n\n"].concat();
    let frames = encoded([(1, Frame::Data(vec![b' '; MAX_PAYLOAD].into())), (1, Frame::Data(forged.into()))]);
    for cut in (1..20).chain([MAX_PAYLOAD, MAX_PAYLOAD + 9]) {
        let said = [&frames[..cut], &greeting::hello("real")].concat();
        let mut rest = &said[..];
        assert!(block_on(frame::read(&mut rest)).is_err(), "{cut}");
        assert_eq!(greeting::await_hello(&mut &rest[greeting::READ_AHEAD..]).unwrap(), "real");
    }
    let said = [frames, greeting::hello("real")].concat();
    assert_eq!(greeting::await_hello(&mut BufReader::with_capacity(4096, &said[..])).unwrap(), "real");
}

#[test]
fn the_shell_agents_answer_names_no_build() {
    let answer = |said: &str| greeting::await_answer(&mut said.as_bytes(), "t0k").ok();
    assert_eq!(answer(&format!("old 1-a\n  {}", greeting::answer("t0k", "2-b"))).as_deref(), Some("2-b"));
    assert_eq!(answer("\n\nt0k\n\nt0k 0\n").as_deref(), Some(""));
    assert_eq!(answer("other 2-b\n"), None);
}

fn any_frame() -> impl Strategy<Value = (u32, Frame)> {
    let data = prop_oneof![1..40_usize, 1..=MAX_PAYLOAD].prop_map(|length| Frame::Data(vec![0; length].into()));
    let frame = prop_oneof![
        3 => Just(Frame::Open),
        6 => data,
        1 => any::<u32>().prop_map(Frame::Grant),
        1 => Just(Frame::End),
        1 => Just(Frame::Close),
    ];
    ((0..6_u32).prop_map(|number| number * 2), frame)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn damaged_frames_end_the_link_and_fill_no_memory(
        frames in prop::collection::vec(any_frame(), 1..24),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3),
    ) {
        let mut said = encoded(frames);
        for (place, byte) in damage {
            // Mostly in the first headers.
            let place = place.index(said.len().min(200));
            said[place] = byte;
        }
        prop_assert!(told(&said).1.into_iter().all(|held| held < FIRST_WINDOW));
    }

    #[test]
    fn any_bytes_are_a_message_no_larger_than_they_are_or_an_error(body in prop::collection::vec(any::<u8>(), 0..40), kind in 0..5_u8) {
        let said = [&(body.len() as u32 + 1).to_le_bytes()[..], &[kind], &body].concat();
        let readers = [
            read_again::<Event>,
            read_again::<Reply>,
            read_again::<Address>,
            read_again::<super::gateway::Errand>,
            read_again::<super::tree::Entry>,
            read_again::<Option<super::workspace::Found>>,
            read_again::<Option<super::workspace::Fact>>,
            read_again::<Option<super::setup::Sighting>>,
            read_again::<Vec<super::task::Listed>>,
        ];
        let lengths = readers.map(|read_again| read_again(&said));
        prop_assert!(lengths.into_iter().flatten().all(|again| again.len() <= said.len()));
        prop_assert!(message::read::<Event>(&mut &[&[0xff; 4][..], &body].concat()[..]).is_err());
    }
}
